//! What a poll's reply means, and when the next poll goes out.

use rand::Rng;

use super::detect::{Detected, detect, plain_body, stray_kind};
use super::judge::{Finding, Judged, fit, hint_of, http_error};
use super::progress::{Slot, Submission, Tries};
use super::{Answer, Fault, Job};
use crate::domain::expression::{Name, Scope};
use crate::domain::keywords::{ErrorCode, Failure, Outcome, RulePhase};
use crate::domain::reply::Reply;
use crate::domain::spec::{LEAST_WAIT, Meaning, link};
use crate::domain::text::{clean, excerpt};
use crate::domain::time::Time;

const NOT_FOUND_GRACE_AFTER_SUBMIT: f64 = 10.0;
const MAX_ETAG_BYTES: usize = 1024;

/// A reply's status word, and how it was come by.
pub enum Reading {
    /// By `status.from`. A failure counts only if judging gets as far as the word.
    Given(Result<Option<String>, Failure>),
    Found(Detected),
}

impl Reading {
    fn word(&self) -> Option<String> {
        match self {
            Reading::Given(word) => word.clone().ok().flatten(),
            Reading::Found(found) => found.words.first().map(|word| word.text.clone()),
        }
    }
}

impl Job {
    /// Puts `answer` in hand, with its status word.
    pub(super) fn take_in_hand(&self, answer: &Answer, scope: &mut Scope) -> Reading {
        scope.reply = Some(answer.reply.clone());
        let reading = match &self.spec.status.from {
            Some(from) => Reading::Given(
                from.eval(scope)
                    .map(|value| value.to_text().map(|text| clean(text.trim())).filter(|word| !word.is_empty())),
            ),
            None => Reading::Found(detect(&answer.reply)),
        };
        scope.status = reading.word();
        reading
    }

    pub(super) fn after_poll(&mut self, result: &Result<Answer, Fault>, now: Time, rng: &mut impl Rng) -> Judged {
        let mut judged = result.as_ref().map_or_else(Judged::of_fault, |answer| self.judge_poll(answer, now));
        let is_good = matches!(judged.finding, Finding::Pending | Finding::Ended(_));
        if let Some(answer) = result.as_ref().ok().filter(|answer| answer.reply.code != 304) {
            self.keep(if is_good { Slot::Poll } else { Slot::Other }, &answer.reply);
            if is_good {
                self.note_good_poll(&answer.reply);
            }
            if judged.status.is_some() && (is_good || answer.reply.is_2xx()) {
                self.progress.last_status.clone_from(&judged.status);
            }
        }
        let attempt = self.progress.attempts;
        if is_good {
            (self.progress.attempts, self.progress.tries) = (attempt.saturating_add(1), Tries::default());
        }
        match judged.finding.clone() {
            Finding::Pending => {
                let hint = hint_of(result, &judged.finding, now);
                self.plan_poll(&mut judged, attempt, hint, now, rng);
            }
            Finding::Ended(outcome) => self.conclude(outcome, &judged.reason, now),
            Finding::Fatal(failure) => self.end(Some(failure), now),
            Finding::Transient | Finding::Throttled | Finding::Outdated => {
                self.retry_or_end(&mut judged, result, now, rng);
            }
        }
        judged
    }

    fn note_good_poll(&mut self, reply: &Reply) {
        self.progress.last_good_code = Some(reply.code);
        self.progress.etag = reply.header("etag").filter(|etag| etag.len() <= MAX_ETAG_BYTES).map(Into::into);
        if let Some(current) = self.progress.poll_link.as_mut().filter(|link| link.from_location && reply.code == 202)
            && let Some(Ok(moved)) = reply.header("location").map(|text| link::follow(Some(&reply.url), text))
            && moved.as_str() != current.url
        {
            (current.url, self.progress.etag) = (moved.into(), None);
        }
    }

    fn judge_poll(&self, answer: &Answer, now: Time) -> Judged {
        let mut scope = self.scope(now);
        let reading = self.take_in_hand(answer, &mut scope);
        let judged = self
            .judge_by_rules(RulePhase::Poll, answer, &scope)
            .or_else(|| self.judge_poll_code(answer, now))
            .unwrap_or_else(|| match reading {
                Reading::Given(word) => self.judge_given(&answer.reply, word),
                Reading::Found(found) => self.judge_found(answer, &found),
            });
        // An error page's `status` is about the request, not about the job.
        let is_about_job = judged.by_rule || answer.reply.is_2xx();
        Judged { status: judged.status.clone().or(scope.status.filter(|_| is_about_job)), ..judged }
    }

    fn judge_poll_code(&self, answer: &Answer, now: Time) -> Option<Judged> {
        let is_fresh = self.progress.submission == Submission::Accepted && self.progress.run == 1;
        let grace = self.spec.retry.not_found_grace.or(is_fresh.then_some(NOT_FOUND_GRACE_AFTER_SUBMIT));
        match answer.reply.code {
            304 if self.progress.attempts == 0 => Some(Judged::fatal(http_error(answer))),
            304 => {
                let unchanged = Judged::new(Finding::Pending, "HTTP 304: unchanged, so still pending");
                Some(Judged { status: self.progress.last_status.clone(), ..unchanged })
            }
            404 if grace.is_some_and(|grace| self.progress.elapsed(now) < grace) => {
                Some(Judged::new(Finding::Transient, "HTTP 404 is transient while the job is new"))
            }
            _ => self.judge_by_code(answer, &self.progress.tries),
        }
    }

    fn judge_word(&self, word: &str) -> Judged {
        let quoted = excerpt(word);
        match self.spec.status.meaning(word) {
            Meaning::Pending => Judged::new(Finding::Pending, format!("the status \"{quoted}\" is pending")),
            Meaning::Ended(outcome) => Judged::new(Finding::Ended(outcome), format!("the upstream says \"{quoted}\"")),
            Meaning::Unknown => Judged::fatal(ErrorCode::UnknownStatus.because(format!(
                "the status \"{quoted}\" is in none of status.pending, succeeded, failed and canceled; add it to one"
            ))),
        }
    }

    fn judge_given(&self, reply: &Reply, word: Result<Option<String>, Failure>) -> Judged {
        let reads_body = self.spec.status.from.as_ref().is_some_and(|from| from.inner.reads(Name::Body));
        if reads_body && reply.code != 202 && reply.json().is_none() && !plain_body(reply).is_empty() {
            return Judged::new(Finding::Transient, "status.from reads the body, but the reply is not JSON");
        }
        match word {
            Ok(Some(word)) => self.judge_word(&word),
            Ok(None) => Judged::new(Finding::Pending, "status.from finds no word, which is pending"),
            Err(failure) => Judged::fatal(failure),
        }
    }

    fn judge_found(&self, answer: &Answer, found: &Detected) -> Judged {
        let meaning = |word: &str| self.spec.status.meaning(word);
        let is_bad_news = |word: &str| matches!(meaning(word), Meaning::Ended(Outcome::Failed | Outcome::Canceled));
        if answer.reply.code == 202 && !found.words.iter().any(|word| is_bad_news(&word.text)) {
            return Judged::new(Finding::Pending, "HTTP 202 is pending");
        }
        let ambiguous = |clash: String| {
            Judged::fatal(
                ErrorCode::AmbiguousStatus.because(format!("{clash}; say which counts, with status.from or rules")),
            )
        };
        let judged = match found.words.split_first() {
            None => self.judge_wordless(answer),
            Some((first, others)) => match others.iter().find(|other| meaning(&other.text) != meaning(&first.text)) {
                None => self.judge_word(&first.text),
                Some(other) => {
                    let [one, two] =
                        [first, other].map(|word| format!("{} is \"{}\"", word.place, excerpt(&word.text)));
                    ambiguous(format!("{one} but {two}"))
                }
            },
        };
        match (&judged.finding, &found.doubt) {
            (Finding::Ended(Outcome::Succeeded), Some(doubt)) => {
                let place = found.words.first().map_or("the reply", |word| &word.place);
                ambiguous(format!("{place} looks like success, but {doubt} says otherwise"))
            }
            _ => judged,
        }
    }

    fn judge_wordless(&self, answer: &Answer) -> Judged {
        let progress = &self.progress;
        let had_word = progress.last_status.is_some();
        let promised = !had_word && progress.poll_link.as_ref().is_some_and(|link| link.promises_result);
        let succeeded = |why| Judged::new(Finding::Ended(Outcome::Succeeded), why);
        match stray_kind(&answer.reply) {
            Some(kind) if progress.last_good_code.is_some() => {
                Judged::new(Finding::Transient, format!("the reply is {kind}, with no status"))
            }
            None if progress.last_good_code == Some(202) => {
                succeeded("a reply with no status after a 202 is the result")
            }
            None if answer.after_303 => succeeded("a 303 led to the result"),
            None if promised => succeeded("the submit reply's Location has the result"),
            None if had_word => Judged::new(Finding::Transient, "the reply has no status, although earlier ones had"),
            _ => Judged::fatal(ErrorCode::NoStatus.because(
                "the reply has no status word where polld looks for one; say where it is with status.from, or use \
                 the preset \"http\" if any 2xx but 202 means done",
            )),
        }
    }

    /// After pending reply number `attempt`, from 0.
    fn plan_poll(&mut self, judged: &mut Judged, attempt: u32, hint: Option<f64>, now: Time, rng: &mut impl Rng) {
        let spec = self.spec.clone();
        let strategy = &spec.shown.strategy;
        if let Some(most) = strategy.max_attempts.filter(|&most| u64::from(attempt) + 1 >= most) {
            judged.add("max_attempts is reached");
            let message = format!("{}, which is max_attempts ({most})", self.standing());
            return self.end(Some(ErrorCode::MaxAttempts.because(message)), now);
        }
        let interval = strategy.interval(attempt, rng);
        let sleep = spec.function.as_ref().map_or(Ok(interval), |function| {
            let status = judged.status.clone();
            let seconds = function.eval(&Scope { attempt, status, interval: Some(interval), ..self.scope(now) })?;
            let seconds = seconds.as_number().filter(|seconds| seconds.is_finite());
            seconds.map(|seconds| seconds.max(LEAST_WAIT)).ok_or_else(|| {
                function.failure(format!("`{}` gave no number of seconds", excerpt(function.inner.source())))
            })
        });
        let sleep = match sleep {
            Ok(sleep) => sleep,
            Err(failure) => {
                judged.add(&format!("strategy.function ended the job: {}", failure.message));
                return self.end(Some(failure), now);
            }
        };
        let wait = sleep.max(hint.unwrap_or(0.0));
        judged.delay = fit(wait, hint, self.deadline(), strategy.final_poll, now);
        judged.add(match judged.delay {
            None => "the next poll would pass max_wait",
            Some(delay) if delay < wait => "the wait is cut for a final poll at max_wait",
            Some(_) if wait > sleep => "the upstream's hint sets the wait",
            Some(_) if spec.function.is_some() => "strategy.function sets the wait",
            Some(_) if strategy.jitter => "the backoff, with jitter, sets the wait",
            Some(_) => "the backoff sets the wait",
        });
        match judged.delay {
            Some(delay) => self.progress.due = Some(now.plus(delay)),
            None => self.time_out("the next would pass", now),
        }
    }
}
