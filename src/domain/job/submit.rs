//! Starting the upstream's job. A submit costs money, so it is sent again only when it surely was not taken.

use rand::Rng;

use super::judge::{Finding, Judged, fit, hint_of, http_error};
use super::progress::{PollLink, Slot, Submission, Tries, UpstreamCancel};
use super::{Answer, Decision, Exchange, Fault, Job, Task};

use crate::domain::keywords::{ErrorCode, Failure, RulePhase, State};
use crate::domain::spec::link;
use crate::domain::time::Time;

const POLL_URL_HEADERS: [&str; 4] = ["azure-asyncoperation", "operation-location", "location", "content-location"];

const RETRY_AFTER_HEADERS: [&str; 3] = ["retry-after", "retry-after-ms", "x-ms-retry-after-ms"];

impl Job {
    /// This must be stored before the submit is sent: whoever finds it without an outcome knows not to send again.
    pub fn begin_submit(&mut self, now: Time) {
        self.progress.submitting_since = Some(now);
        self.changes.any = true;
    }

    pub(super) fn after_submit(&mut self, result: &Result<Answer, Fault>, now: Time, rng: &mut impl Rng) -> Judged {
        let (mut judged, noted) = self.note_submit(result, now);
        match (judged.finding.clone(), result) {
            (Finding::Pending, _) => {
                self.enter(State::Polling);
                (self.progress.since, self.progress.tries) = (Some(now), Tries::default());
                match noted.and_then(|()| self.poll_url(&self.scope(now))) {
                    Ok(_) => {
                        let hint = hint_of(result, &judged.finding, now);
                        self.plan_first_poll(&mut judged, hint, now);
                    }
                    Err(failure) => {
                        judged.add(&failure.message);
                        self.end(Some(failure), now);
                    }
                }
            }
            (Finding::Ended(outcome), Ok(answer)) => {
                self.keep(Slot::Poll, &answer.reply);
                self.progress.since = Some(now);
                self.conclude(outcome, &judged.reason, now);
            }
            (Finding::Fatal(failure), _) => self.end(Some(failure), now),
            _ => self.retry_or_end(&mut judged, result, now, rng),
        }
        judged
    }

    /// Takes the outcome of a submit whose claim was lost meanwhile, because it may name paid work.
    pub fn decide_late_submit(&mut self, exchange: Exchange, now: Time, rng: &mut impl Rng) -> Option<Decision> {
        if self.progress.submission == Submission::Accepted {
            return None;
        }
        if self.progress.state == State::Submitting {
            let is_news = self.progress.submitting_since == Some(exchange.at)
                || self.judge_submit(&exchange.result, now).1 == Submission::Accepted;
            return is_news.then(|| self.decide(Task::Submit, exchange, now, rng));
        }
        if !self.progress.state.has_ended() {
            return None;
        }
        let (mut judged, _) = self.note_submit(&exchange.result, now);
        judged.add("the job had ended meanwhile");
        if self.progress.upstream_cancel == Some(UpstreamCancel::AwaitingSubmit) {
            (self.progress.upstream_cancel, self.progress.due) = (None, None);
            if !matches!(judged.finding, Finding::Ended(_)) {
                self.owe_cancel(now);
            }
        }
        Some(self.record(Task::Submit, exchange, judged))
    }

    /// Keeps what the reply tells of the upstream's job. The failure is that of `remote_id`.
    fn note_submit(&mut self, result: &Result<Answer, Fault>, now: Time) -> (Judged, Result<(), Failure>) {
        let (judged, submission) = self.judge_submit(result, now);
        self.progress.submitting_since = None;
        if submission != Submission::NotTaken {
            self.progress.submission = submission;
        }
        let Ok(Answer { reply, .. }) = result else { return (judged, Ok(())) };
        self.keep(Slot::Submit, reply);
        if submission != Submission::Accepted {
            return (judged, Ok(()));
        }
        let given = POLL_URL_HEADERS.into_iter().find_map(|name| Some((name, reply.header(name)?)));
        self.progress.poll_link = given.and_then(|(name, text)| {
            let url = link::follow(Some(&reply.url), text).ok()?.into();
            let from_location = name == "location";
            Some(PollLink { url, from_location, promises_result: from_location && reply.code == 202 })
        });
        let noted = self.learn_remote_id(now);
        // A `poll.url` of the job's own may still be the very `Location` that the reply gives.
        if self.spec.poll.has_url() {
            let own = self.poll_url(&self.scope(now)).ok();
            self.progress.poll_link.take_if(|link| own.is_none_or(|own| own.as_str() != link.url));
        }
        (judged, noted)
    }

    fn judge_submit(&self, result: &Result<Answer, Fault>, now: Time) -> (Judged, Submission) {
        let unknown = |why: &str| {
            let judged = match self.spec.submit.as_ref().is_some_and(|submit| submit.idempotent) {
                true => Judged::new(Finding::Transient, format!("{why}, but the submit is idempotent")),
                false => Judged::fatal(ErrorCode::SubmitUnknown.because(format!(
                    "{why}, so the upstream may or may not have started the job; polld does not submit it again \
                     unless submit.idempotent is true"
                ))),
            };
            (judged, Submission::MaybeTaken)
        };
        let answer = match result {
            Ok(answer) => answer,
            Err(Fault::Broken(why)) => return unknown(why),
            Err(fault @ Fault::Fatal(Failure { code: ErrorCode::TooLarge | ErrorCode::InternalError, .. })) => {
                return (Judged::of_fault(fault), Submission::MaybeTaken);
            }
            Err(fault) => return (Judged::of_fault(fault), Submission::NotTaken),
        };
        let mut scope = self.scope(now);
        self.take_in_hand(answer, &mut scope);
        scope.submit = scope.reply.clone();
        let ruled = self.judge_by_rules(RulePhase::Submit, answer, &scope);
        if let Some(judged) = ruled.or_else(|| Self::judge_refusal(answer, &self.progress.tries)) {
            let submission = match judged.finding {
                Finding::Pending | Finding::Ended(_) => Submission::Accepted,
                Finding::Fatal(_) if answer.reply.is_2xx() => Submission::Accepted,
                Finding::Fatal(_) => Submission::MaybeTaken,
                Finding::Transient | Finding::Throttled | Finding::Outdated => Submission::NotTaken,
            };
            return (judged, submission);
        }
        let headers = &answer.reply.headers;
        match answer.reply.code {
            200..300 | 303 => (Judged::new(Finding::Pending, "the submit was accepted"), Submission::Accepted),
            503 if RETRY_AFTER_HEADERS.iter().any(|name| headers.contains_key(*name)) => {
                (Judged::new(Finding::Transient, "HTTP 503 with Retry-After: not taken"), Submission::NotTaken)
            }
            code @ (408 | 500..) => unknown(&format!("the submit got HTTP {code}")),
            _ => (Judged::fatal(http_error(answer)), Submission::NotTaken),
        }
    }

    fn plan_first_poll(&mut self, judged: &mut Judged, hint: Option<f64>, now: Time) {
        let initial_delay = self.spec.shown.strategy.initial_delay;
        let hint = hint.filter(|&hint| hint > initial_delay);
        judged.delay = hint.map_or(Some(initial_delay), |hint| fit(hint, Some(hint), self.deadline(), false, now));
        judged.add(match (judged.delay, hint) {
            (None, _) => "the upstream's hint would pass max_wait",
            (_, Some(_)) => "the upstream's hint sets the wait",
            _ if initial_delay > 0.0 => "initial_delay sets the wait",
            _ => "polling at once",
        });
        match judged.delay {
            Some(delay) => self.progress.due = Some(now.plus(delay)),
            None => self.time_out("the wait that the upstream asks for would pass", now),
        }
    }
}
