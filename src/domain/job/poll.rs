//! What a poll's reply does to a job, and when the next poll goes out.

use super::effects::Effects;
use super::progress::ReplyKind;
use super::retry::fit;
use super::stage::{Etag, PlannedPoll, Polling, Stage, Tries};
use super::{Inputs, Job};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange, Fault};
use crate::domain::input::compact;
use crate::domain::keywords::{ErrorCode, Failure, Outcome, Phase};
use crate::domain::spec::{LEAST_WAIT, link};
use crate::domain::verdict::detect::Detected;
use crate::domain::verdict::judge::{Finding, Judged, http_error, unwanted_page};
use crate::domain::verdict::until;
use crate::expression::{Name, Scope};
use crate::formats::reply::Reply;

const NOT_FOUND_GRACE_AFTER_SUBMIT: f64 = 10.0;
const MAX_ETAG_BYTES: usize = 1024;
const MAX_PROGRESS_BYTES: usize = 1024;

impl Job {
    pub(super) fn after_poll(
        &mut self,
        mut polling: Polling,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        polling.last_sent = Some(exchange.at);
        if let Some(share) = &exchange.shared {
            return self.after_shared_poll(polling, exchange, share, inputs, effects);
        }
        let judged = match &exchange.result {
            Ok(answer) => self.read_poll_reply(&mut polling, exchange, answer, inputs, effects),
            Err(fault) => self.judge_poll_fault(fault),
        };
        polling.owes_own_poll &= judged.finding != Finding::Pending;
        self.act_on_poll(polling, judged, exchange, inputs, effects)
    }

    pub(super) fn judge_poll_fault(&self, fault: &Fault) -> Judged {
        if self.spec.until.is_some() { until::judge_fault(fault) } else { Judged::of_fault(fault) }
    }

    /// Ends the polling, or plans the next poll.
    pub(super) fn act_on_poll(
        &mut self,
        mut polling: Polling,
        mut judged: Judged,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let postponed = polling.postponed.take().filter(|planned| planned.due > exchange.at);
        let latest = self.spec.until.as_ref().map(|_| judged.reason.clone());
        if matches!(judged.finding, Finding::Pending | Finding::Ended(_)) {
            self.progress.attempts = self.progress.attempts.saturating_add(1);
        }
        polling.hinted_until = self.end_of_hint(exchange, &judged, inputs.now);
        effects.observation = self.observe(&mut polling, &judged, exchange.at, inputs);
        match (judged.finding.clone(), postponed) {
            (Finding::Ended(outcome), _) => self.conclude(outcome, &judged.reason, inputs.now),
            (Finding::Fatal(failure), _) => self.end(Some(failure), inputs.now),
            (_, Some(planned)) => self.return_to_plan(polling, planned, &mut judged, exchange, inputs),
            (Finding::Pending, None) => self.plan_poll(polling, &mut judged, exchange, inputs),
            (Finding::Transient | Finding::Throttled | Finding::Outdated, None) => {
                if let Some(due) = self.retry_or_end(&mut judged, &mut polling.tries, exchange, inputs) {
                    self.progress.stage = Stage::Polling(Polling { due, ..polling });
                }
            }
        }
        if let (Some(latest), Stage::Ended(ended)) = (latest, &mut self.progress.stage)
            && let Some(error) = ended.error.as_mut().filter(|_| judged.finding == Finding::Pending)
        {
            *error = error.code.because(format!("{}; the last poll: {latest}", error.message));
        }
        judged
    }

    /// Judges the reply, and keeps what it tells.
    pub(super) fn read_poll_reply(
        &mut self,
        polling: &mut Polling,
        exchange: &Exchange,
        answer: &Answer,
        inputs: &Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let reply = &answer.reply;
        let mut scope = self.scope(inputs.now);
        let found = self.read_status(answer, &mut scope);
        let mut judged = self.judge_poll(polling, exchange, answer, &found, &scope, inputs.now);
        // An error page's `status` is about the request, not about the job.
        if judged.status.is_none() && (judged.rule.is_some() || reply.is_2xx()) {
            judged.status.clone_from(&scope.status);
        }
        if reply.code == 304 {
            return judged;
        }
        // An error that `until` waits through has no progress, rows or cursor to take.
        let is_waited_through =
            self.spec.until.is_some() && judged.rule.is_none() && (!reply.is_2xx() || answer.cut.is_some());
        let is_good =
            matches!(judged.finding, Finding::Ended(_)) || (judged.finding == Finding::Pending && !is_waited_through);
        if judged.status.is_some() && (is_good || reply.is_2xx()) {
            self.progress.remote.last_status.clone_from(&judged.status);
        }
        let verdict = if let Finding::Ended(outcome) = judged.finding { Some(outcome) } else { None };
        if verdict.is_some() {
            self.save_cursor(effects);
        }
        self.set_response(if is_good { ReplyKind::Poll } else { ReplyKind::Other }, reply, effects);
        if !is_good {
            return judged;
        }
        self.note_good_poll(polling, reply);
        self.note_status_places(&found);
        self.read_progress(&scope);
        match self.keep_reply(answer, verdict, &scope, inputs.limits, effects) {
            Ok(()) => judged,
            Err(failure) => Judged { status: judged.status, ..Judged::fatal(failure) },
        }
    }

    fn judge_poll(
        &self,
        polling: &Polling,
        exchange: &Exchange,
        answer: &Answer,
        found: &Detected,
        scope: &Scope,
        now: Time,
    ) -> Judged {
        if let Some(why) = answer.cut.as_ref().filter(|_| answer.reply.is_2xx()) {
            return Judged::new(if self.spec.until.is_some() { Finding::Pending } else { Finding::Transient }, why);
        }
        let judged = self
            .judge_by_rules(Phase::Poll, answer, &polling.tries, scope)
            .or_else(|| self.judge_by_until(answer, &polling.tries, scope))
            .or_else(|| self.judge_poll_code(polling, answer, now))
            .unwrap_or_else(|| self.judge_status(answer, found));
        match self.why_no_result(exchange, &judged) {
            Some(why) if self.progress.remote.last_good_code.is_some() => Judged::new(Finding::Transient, why),
            Some(why) => Judged::fatal(ErrorCode::HttpError.because(why)),
            None => judged,
        }
    }

    /// A success that went by the code alone does not stand on a reply that cannot be what was asked for.
    pub(super) fn why_no_result(&self, exchange: &Exchange, judged: &Judged) -> Option<String> {
        let rule = self.deciding_rule(judged).filter(|_| judged.finding == Finding::Ended(Outcome::Succeeded))?;
        unwanted_page(exchange, exchange.reply().filter(|_| !rule.reads_markup())?)
    }

    fn judge_poll_code(&self, polling: &Polling, answer: &Answer, now: Time) -> Option<Judged> {
        let grace = self.spec.retry.not_found_grace.or(polling.follows_submit.then_some(NOT_FOUND_GRACE_AFTER_SUBMIT));
        match answer.reply.code {
            304 if self.progress.attempts == 0 => Some(Judged::fatal(http_error(answer))),
            304 => {
                let unchanged = Judged::new(Finding::Pending, "HTTP 304: unchanged, so still pending");
                Some(Judged { status: self.progress.remote.last_status.clone(), ..unchanged })
            }
            404 if grace.is_some_and(|grace| self.progress.elapsed(now) < grace) => {
                Some(Judged::new(Finding::Transient, "HTTP 404 is transient while the job is new"))
            }
            code if answer.is_delayed_redirect() => {
                Some(Judged::new(Finding::Pending, format!("HTTP {code} with Retry-After is pending")))
            }
            _ => self.judge_by_code(answer, &polling.tries),
        }
    }

    fn note_good_poll(&mut self, polling: &mut Polling, reply: &Reply) {
        self.progress.remote.last_good_code = Some(reply.code);
        if let Some(current) = self.progress.remote.poll_link.as_mut()
            && current.from_location
            && reply.code == 202
            && let Some(Ok(moved)) = reply.header("location").map(|text| link::follow(Some(&reply.url), text))
        {
            current.url = moved.into();
        }
        // A tag stands for the body alone, so a 304 could hide the header that is waited for.
        let may_be_conditional = !self.spec.until.as_ref().is_some_and(|until| until.inner.reads(Name::Headers));
        let tag = reply.header("etag").filter(|tag| may_be_conditional && tag.len() <= MAX_ETAG_BYTES);
        polling.etag = tag.map(|tag| Etag { url: reply.url.to_string(), tag: tag.into() });
    }

    /// Evaluates `progress` and `keep_replies` over a terminal reply to a step or the submit, which `scope` holds.
    pub(super) fn read_poll_values(
        &mut self,
        answer: &Answer,
        scope: &Scope,
        inputs: &Inputs,
        effects: &mut Effects,
    ) -> Result<(), Failure> {
        self.read_progress(scope);
        self.keep_reply(answer, None, scope, inputs.limits, effects)
    }

    fn read_progress(&mut self, scope: &Scope) {
        let reported = self.spec.progress.as_ref().and_then(|progress| progress.eval(scope).ok());
        let reported = reported.filter(|value| !value.is_absent()).and_then(|value| value.to_json());
        // The bound on its spaced form keeps a huge value from being compacted only to be dropped.
        let reported = reported.filter(|json| json.bytes().len() <= 16 * MAX_PROGRESS_BYTES);
        if let Some(value) = reported.as_ref().map(compact)
            && value.bytes().len() <= MAX_PROGRESS_BYTES
        {
            self.progress.remote.reported_progress = Some(value);
        }
    }

    /// When the wait that the upstream asks for runs out, for a job whose callback or shared poll could undercut it.
    pub(super) fn end_of_hint(&self, exchange: &Exchange, judged: &Judged, now: Time) -> Option<Time> {
        if self.progress.callback.is_none() && self.spec.poll_many.is_none() {
            return None;
        }
        self.least_wait(exchange, judged, now).map(|least| now.plus(least.seconds))
    }

    /// After a poll that a callback asked for, and that has not ended the job.
    fn return_to_plan(
        &mut self,
        mut polling: Polling,
        planned: PlannedPoll,
        judged: &mut Judged,
        exchange: &Exchange,
        inputs: &mut Inputs,
    ) {
        let now = inputs.now;
        let is_pending = judged.finding == Finding::Pending;
        if !is_pending {
            // The callback may have been the only word of the ending, so its poll is tried again while that is sooner.
            let mut tries = polling.tries;
            let mut retry = Judged { rule: judged.rule, ..Judged::new(judged.finding.clone(), &judged.reason) };
            let due = self.plan_retry(&mut retry, &mut tries, exchange, Some(planned.due), inputs);
            judged.pause = retry.pause;
            if let Ok(due) = due {
                self.progress.stage = Stage::Polling(Polling { due, tries, postponed: Some(planned), ..polling });
                *judged = Judged { status: judged.status.take(), refuses_token: judged.refuses_token, ..retry };
                return;
            }
        }
        let least = self.least_wait(exchange, judged, now);
        let wait = planned.due.since(now).max(least.map_or(0.0, |least| least.seconds));
        let deadline = self.deadline().map(|deadline| deadline.max(planned.due));
        judged.delay = fit(wait, least, deadline, false, now);
        judged.add("a callback asked for this poll, so the plan stands");
        match judged.delay {
            Some(delay) => {
                polling.due = now.plus(delay);
                polling.tries = if is_pending { Tries::default() } else { planned.tries };
                polling.extra_polls += u32::from(is_pending);
                self.progress.stage = Stage::Polling(polling);
            }
            None => self.time_out("the wait that the upstream asks for would pass", now),
        }
    }

    /// After a pending reply, which `attempts` already counts.
    fn plan_poll(&mut self, polling: Polling, judged: &mut Judged, exchange: &Exchange, inputs: &mut Inputs) {
        let now = inputs.now;
        let spec = self.spec.clone();
        let strategy = &spec.public.strategy;
        let counted = self.progress.attempts - polling.extra_polls;
        if let Some(most) = strategy.max_attempts.filter(|&most| u64::from(counted) >= most) {
            judged.add("max_attempts is reached");
            let message = format!("{}, which is max_attempts ({most}){}", self.standing(), self.advice_on_timeout());
            return self.end(Some(ErrorCode::MaxAttempts.because(message)), now);
        }
        let learned = self.learned_sleep(inputs);
        let sleep = match self.choose_sleep(counted - 1, learned, judged, inputs) {
            Ok(sleep) => sleep,
            Err(failure) => {
                judged.add(&format!("strategy.function ended the job: {}", failure.message));
                return self.end(Some(failure), now);
            }
        };
        let least = self.least_wait(exchange, judged, now);
        let binding = least.filter(|least| least.seconds > sleep);
        let wait = binding.map_or(sleep, |least| least.seconds);
        judged.delay = fit(wait, least, self.deadline(), strategy.final_poll, now);
        match (judged.delay, binding) {
            (None, _) => judged.add("the next poll would pass max_wait"),
            (Some(delay), _) if delay < wait => judged.add("the wait is cut for a final poll at max_wait"),
            (_, Some(least)) => judged.add(&format!("{} sets the wait", least.origin)),
            _ if spec.function.is_some() => judged.add("strategy.function sets the wait"),
            _ if learned.is_some() => judged.add("the learned schedule sets the wait"),
            _ if strategy.jitter => judged.add("the backoff, with jitter, sets the wait"),
            _ => judged.add("the backoff sets the wait"),
        }
        match judged.delay {
            Some(delay) => {
                self.progress.stage =
                    Stage::Polling(Polling { due: now.plus(delay), tries: Tries::default(), ..polling });
            }
            None => self.time_out("the next would pass", now),
        }
    }

    /// After pending reply number `attempt`, from 0.
    fn choose_sleep(
        &self,
        attempt: u32,
        learned: Option<f64>,
        judged: &Judged,
        inputs: &mut Inputs,
    ) -> Result<f64, Failure> {
        let interval = learned.unwrap_or_else(|| self.spec.public.strategy.interval(attempt, &mut inputs.rng));
        let Some(function) = &self.spec.function else { return Ok(interval) };
        let scope =
            Scope { attempt, status: judged.status.clone(), interval: Some(interval), ..self.scope(inputs.now) };
        match function.eval(&scope)?.as_number() {
            Some(seconds) => Ok(seconds.max(LEAST_WAIT)),
            None => Err(function.failure(format!("`{}` gave no number of seconds", excerpt(function.inner.source())))),
        }
    }
}
