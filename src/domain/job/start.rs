//! Starting the upstream's job: the `prepare` steps, then the submit. Any of them may cost money, so each is sent again
//! only when it surely was not taken.

use http::Method;

use super::effects::Effects;
use super::progress::{PollLink, ReplyKind, Sending, Start};
use super::retry::fit;
use super::stage::{Polling, Stage, Starting, Tries, UpstreamCancel};
use super::{Decision, Inputs, Job, Task};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange, Fault};
use crate::domain::keywords::{ErrorCode, Failure, Outcome, Phase, Verdict};
use crate::domain::spec::{StartRequest, link};
use crate::domain::verdict::judge::{Finding, Judged, http_error, is_refusal_in_body, judge_refusal, redirect_target};
use crate::domain::verdict::quote::with_quote;
use crate::expression::{Name, Scope};
use crate::formats::reply::Reply;

const POLL_URL_HEADERS: [&str; 4] = ["azure-asyncoperation", "operation-location", "location", "content-location"];

const RETRY_AFTER_HEADERS: [&str; 3] = ["retry-after", "retry-after-ms", "x-ms-retry-after-ms"];

impl Job {
    fn current_start(&self) -> Option<&StartRequest> {
        self.spec.start.get(self.progress.start.step)
    }

    fn is_at_submit(&self) -> bool {
        self.spec.is_submit(self.progress.start.step)
    }

    /// A step that only reads is as safe to repeat as a poll.
    pub(super) fn start_only_reads(&self) -> bool {
        !self.is_at_submit() && self.current_start().is_some_and(|step| step.request.method == Method::GET)
    }

    /// `message`, under the name of the `prepare` step that it is about, if it is about one.
    pub(super) fn naming_step(&self, message: &str) -> String {
        match self.current_start().filter(|_| !self.is_at_submit()) {
            Some(step) => format!("the prepare step \"{}\": {message}", excerpt(&step.name)),
            None => message.to_owned(),
        }
    }

    /// Notes the intent to send a request that may go at most once. It must be stored before the request leaves.
    pub fn begin_sending(&mut self, now: Time) {
        let sending = &mut self.progress.start.sending;
        *sending = Sending::InFlight { since: now, was_in_doubt: sending.is_in_doubt() };
    }

    /// Takes that intent back, for a request that has not left after all.
    pub fn withdraw_sending(&mut self) {
        let sending = &mut self.progress.start.sending;
        *sending = if sending.is_in_doubt() { Sending::InDoubt } else { Sending::NotTaken };
    }

    pub(super) fn skip_unwanted_steps(&mut self, now: Time) -> Result<(), Failure> {
        while let Some(when) = self.current_start().and_then(|step| step.when.as_ref())
            && !when.eval(&self.scope(now))?.is_true()
        {
            self.progress.start = Start { step: self.progress.start.step + 1, sending: Sending::NotTaken };
        }
        Ok(())
    }

    pub(super) fn after_start(
        &mut self,
        mut starting: Starting,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let now = inputs.now;
        let is_submit = self.is_at_submit();
        let mut judged = self.read_start_reply(exchange, &starting.tries, inputs, effects);
        retry_without_content_type(&mut starting, &mut judged, exchange);
        match judged.finding.clone() {
            Finding::Pending if is_submit => self.begin_polling(&mut judged, exchange, now),
            Finding::Pending => self.begin_next_step(&mut judged, exchange, now),
            Finding::Ended(outcome) => {
                self.progress.since = Some(now);
                self.conclude(outcome, &judged.reason, now);
            }
            Finding::Fatal(failure) => self.end(Some(failure), now),
            Finding::Transient | Finding::Throttled | Finding::Outdated => {
                if let Some(due) = self.retry_or_end(&mut judged, &mut starting.tries, exchange, inputs) {
                    self.progress.stage = Stage::Starting(Starting { due, ..starting });
                }
            }
        }
        judged
    }

    /// Takes the outcome of a request whose claim was lost meanwhile, because it may name paid work.
    pub fn decide_late(&mut self, step: usize, exchange: &Exchange, inputs: &mut Inputs) -> Option<Decision> {
        let start = self.progress.start;
        let is_of_earlier_work = self.progress.latest_rerun.is_some_and(|run| exchange.run < run);
        if is_of_earlier_work || start.step != step || start.sending == Sending::Taken {
            return None;
        }
        match &self.progress.stage {
            Stage::Starting(starting) => {
                let is_news = start.sending.in_flight_since() == Some(exchange.at)
                    || self.judge_start(exchange, &starting.tries, inputs.now).1 == Sending::Taken;
                is_news.then(|| self.decide(Task::Start(step), exchange, inputs))
            }
            Stage::Ended(_) => Some(self.note_reply_after_ending(step, exchange, inputs)),
            Stage::Queued | Stage::Polling(_) | Stage::Fetching(_) => None,
        }
    }

    fn note_reply_after_ending(&mut self, step: usize, exchange: &Exchange, inputs: &Inputs) -> Decision {
        let before = self.listing();
        let mut effects = Effects::default();
        let mut judged = self.read_start_reply(exchange, &Tries::default(), inputs, &mut effects);
        judged.add("the job had ended meanwhile");
        if let Stage::Ended(ended) = &mut self.progress.stage
            && ended.cancel.take_if(|cancel| matches!(cancel, UpstreamCancel::AwaitingSubmit { .. })).is_some()
            && !matches!(judged.finding, Finding::Ended(_))
        {
            self.owe_cancel(inputs.now).ok();
        }
        self.note_in_history(Task::Start(step), exchange, judged, &before, effects)
    }

    /// Judges the reply, and keeps what it tells of the upstream's job.
    fn read_start_reply(
        &mut self,
        exchange: &Exchange,
        tries: &Tries,
        inputs: &Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let (step, is_submit) = (self.progress.start.step, self.is_at_submit());
        let (mut judged, mut taken) = self.judge_start(exchange, tries, inputs.now);
        if let Ok(answer) = &exchange.result {
            self.set_response(
                if is_submit { ReplyKind::Submit } else { ReplyKind::Step(step) },
                &answer.reply,
                effects,
            );
            if let Finding::Ended(_) = judged.finding {
                judged = self.read_as_terminal(judged, answer, inputs, effects);
            } else if is_submit
                && taken == Sending::Taken
                && let Err(failure) = self.learn_job(answer, inputs.now)
                && judged.finding == Finding::Pending
            {
                (judged, taken) = match &answer.cut {
                    Some(why) => self.in_doubt(&format!("the submit was accepted, but {why}")),
                    None => (Judged::fatal(failure.code.because(with_quote(&failure.message, &answer.reply))), taken),
                };
            }
        }
        if !is_submit && judged.finding != Finding::Pending {
            judged.reason = self.naming_step(&judged.reason);
            if let Finding::Fatal(failure) = &mut judged.finding {
                *failure = failure.code.because(&judged.reason);
            }
        }
        let start = &mut self.progress.start;
        *start = match taken {
            Sending::Taken if is_submit => Start { step, sending: Sending::Taken },
            Sending::Taken if judged.finding == Finding::Pending => {
                Start { step: step + 1, sending: Sending::NotTaken }
            }
            Sending::NotTaken if !start.sending.is_in_doubt() => Start { step, sending: Sending::NotTaken },
            _ => Start { step, sending: Sending::InDoubt },
        };
        judged
    }

    /// A rule has ended the job on this reply, so it stands in for the terminal poll reply.
    fn read_as_terminal(&mut self, judged: Judged, answer: &Answer, inputs: &Inputs, effects: &mut Effects) -> Judged {
        self.learn_job(answer, inputs.now).ok();
        self.set_response(ReplyKind::Poll, &answer.reply, effects);
        let mut scope = self.scope(inputs.now);
        self.read_status(answer, &mut scope);
        self.read_poll_values(answer, &scope, inputs, effects).map_or_else(Judged::fatal, |()| judged)
    }

    /// Reads the upstream's name for the job, and where to poll it, from the submit's reply.
    fn learn_job(&mut self, answer: &Answer, now: Time) -> Result<(), Failure> {
        self.progress.remote.poll_link = link_in(&answer.reply);
        let named = self.learn_remote_id(now);
        let mut scope = self.scope(now);
        let url = self.poll_url(&scope);
        // A `poll.url` of the job's own may still be the very `Location` that the reply gives.
        self.progress.remote.poll_link.take_if(|link| url.as_ref().is_ok_and(|url| url.as_str() != link.url));
        let found = self.read_status(answer, &mut scope);
        self.note_status_places(&found);
        named.and(url).map(drop)
    }

    fn in_doubt(&self, why: &str) -> (Judged, Sending) {
        if self.current_start().is_some_and(|step| step.request.idempotent) {
            return (
                Judged::new(Finding::Transient, format!("{why}, but the request is idempotent")),
                Sending::InDoubt,
            );
        }
        let rest = match self.is_at_submit() {
            true => "started the job; polld does not submit it again unless submit.idempotent is true",
            false => "taken it; polld does not send it again unless its request.idempotent is true",
        };
        let message = format!("{why}, so the upstream may or may not have {rest}");
        (Judged::fatal(ErrorCode::SubmitUnknown.because(message)), Sending::InDoubt)
    }

    /// Also gives what this one try says about whether the upstream took the request.
    fn judge_start(&self, exchange: &Exchange, tries: &Tries, now: Time) -> (Judged, Sending) {
        let answer = match &exchange.result {
            Ok(answer) => answer,
            Err(fault) if self.start_only_reads() => return (Judged::of_fault(fault), Sending::NotTaken),
            Err(Fault::Broken(why)) => return self.in_doubt(why),
            Err(fault @ Fault::Fatal(Failure { code: ErrorCode::TooLarge | ErrorCode::InternalError, .. })) => {
                return (Judged::of_fault(fault), Sending::InDoubt);
            }
            Err(fault) => return (Judged::of_fault(fault), Sending::NotTaken),
        };
        let phase = self.phase(Task::Start(self.progress.start.step));
        if let Some(why) = answer.cut.as_ref().filter(|_| self.needs_whole_reply(phase, answer.reply.code)) {
            return if self.start_only_reads() {
                (Judged::new(Finding::Transient, why), Sending::NotTaken)
            } else {
                self.in_doubt(why)
            };
        }
        let scope = self.start_reply_scope(answer, now);
        match self.judge_by_rules(phase, answer, tries, &scope) {
            Some(judged) => match self.why_no_result(exchange, &judged) {
                Some(why) => (Judged::fatal(ErrorCode::HttpError.because(why)), Sending::InDoubt),
                None => {
                    let taken = self.taken_by_rule(&judged, answer.reply.code);
                    (judged, taken)
                }
            },
            None if self.start_only_reads() => match self.judge_by_code(answer, tries) {
                Some(judged) => (judged, Sending::NotTaken),
                None => (Judged::new(Finding::Pending, "the step was answered"), Sending::Taken),
            },
            None => self.judge_start_code(answer, tries),
        }
    }

    /// Whether a reply that may have been an acceptance cannot be judged, or used, without its body.
    fn needs_whole_reply(&self, phase: Phase, code: u16) -> bool {
        let mut rules = self.spec.rules.iter().filter(|rule| rule.concerns(phase, code));
        let is_read =
            rules.any(|rule| [Name::Body, Name::Text, Name::Xml].into_iter().any(|name| rule.when_reads(name)));
        code < 400 && (is_read || phase == Phase::Prepare)
    }

    fn start_reply_scope(&self, answer: &Answer, now: Time) -> Scope {
        let mut scope = self.scope(now);
        self.read_status(answer, &mut scope);
        match self.current_start().filter(|_| !self.is_at_submit()) {
            Some(step) => scope.steps.push((step.name.clone(), answer.reply.clone())),
            None => scope.submit = Some(answer.reply.clone()),
        }
        scope
    }

    fn taken_by_rule(&self, judged: &Judged, code: u16) -> Sending {
        let is_refusal = matches!(code, 400..500) && code != 408;
        match (&judged.finding, self.deciding_rule(judged).map(|rule| rule.then)) {
            (Finding::Pending | Finding::Ended(Outcome::Succeeded), _) => Sending::Taken,
            (Finding::Transient | Finding::Throttled | Finding::Outdated, _) => Sending::NotTaken,
            (Finding::Fatal(_), Some(Verdict::Error | Verdict::Renew)) => Sending::NotTaken,
            _ if is_refusal => Sending::NotTaken,
            (Finding::Ended(_), _) => Sending::Taken,
            _ if matches!(code, 200..300) => Sending::Taken,
            _ => Sending::InDoubt,
        }
    }

    fn judge_start_code(&self, answer: &Answer, tries: &Tries) -> (Judged, Sending) {
        let reply = &answer.reply;
        if let Some(judged) = judge_refusal(answer, tries.may_renew(answer.auth)) {
            return (judged, Sending::NotTaken);
        }
        let what = if self.is_at_submit() { "the submit" } else { "the step" };
        let got = || with_quote(&format!("{what} got HTTP {}{}", reply.code, redirect_target(reply)), reply);
        match reply.code {
            200..=299 if is_refusal_in_body(reply) => {
                let said = with_quote(&format!("{what} was refused inside an HTTP {}", reply.code), reply);
                (Judged::fatal(ErrorCode::HttpError.because(said)), Sending::NotTaken)
            }
            301 | 307 | 308 => {
                let message = format!("{}; polld follows no redirect from {what}, so give it that URL", got());
                (Judged::fatal(ErrorCode::HttpError.because(message)), Sending::NotTaken)
            }
            200..=299 | 303 => (Judged::new(Finding::Pending, format!("{what} was accepted")), Sending::Taken),
            302 => {
                let message = format!(
                    "{}, which some servers send once the work has begun; if this one does, accept it with a rule: \
                     codes [302], then pending",
                    got()
                );
                (Judged::fatal(ErrorCode::SubmitUnknown.because(message)), Sending::InDoubt)
            }
            409 if self.progress.start.sending.is_in_doubt() => {
                let reason = format!("{}, so an earlier try under its key is still at work", got());
                (Judged::new(Finding::Transient, reason), Sending::NotTaken)
            }
            503 if RETRY_AFTER_HEADERS.iter().any(|name| reply.headers.contains_key(*name)) => (
                Judged::new(Finding::Transient, with_quote("HTTP 503 with Retry-After: not taken", reply)),
                Sending::NotTaken,
            ),
            408 | 500.. => self.in_doubt(&got()),
            _ => (Judged::fatal(http_error(answer)), Sending::NotTaken),
        }
    }

    fn begin_next_step(&mut self, judged: &mut Judged, exchange: &Exchange, now: Time) {
        self.progress.stage = Stage::Starting(Starting::at(now));
        match self.skip_unwanted_steps(now) {
            Ok(()) => {
                if let Some(due) = self.wait_after_start(0.0, judged, exchange, now) {
                    self.progress.stage = Stage::Starting(Starting::at(due));
                }
            }
            Err(failure) => {
                judged.add(&failure.message);
                self.end(Some(failure), now);
            }
        }
    }

    fn begin_polling(&mut self, judged: &mut Judged, exchange: &Exchange, now: Time) {
        self.progress.since = Some(now);
        let hinted_until = self.end_of_hint(exchange, judged, now);
        let polling = Polling { follows_submit: true, hinted_until, ..Polling::at(now) };
        // A timeout's message goes by the stage, so that is set before the wait is known.
        self.progress.stage = Stage::Polling(polling.clone());
        if let Some(due) = self.wait_after_start(self.spec.public.strategy.initial_delay, judged, exchange, now) {
            self.progress.stage = Stage::Polling(Polling { due, ..polling });
        }
    }

    /// When the next request goes out. `None` if the job has timed out instead.
    fn wait_after_start(
        &mut self,
        initial_delay: f64,
        judged: &mut Judged,
        exchange: &Exchange,
        now: Time,
    ) -> Option<Time> {
        let Some(least) = self.least_wait(exchange, judged, now).filter(|least| least.seconds > initial_delay) else {
            judged.delay = Some(initial_delay);
            judged.add(if initial_delay > 0.0 { "initial_delay sets the wait" } else { "going on at once" });
            return Some(now.plus(initial_delay));
        };
        judged.delay = fit(least.seconds, Some(least), self.deadline(), false, now);
        match judged.delay {
            Some(_) => judged.add(&format!("{} sets the wait", least.origin)),
            None => {
                judged.add(&format!("{} would pass max_wait", least.origin));
                self.time_out("the wait that the upstream asks for would pass", now);
            }
        }
        judged.delay.map(|delay| now.plus(delay))
    }
}

fn link_in(reply: &Reply) -> Option<PollLink> {
    let (name, text) = POLL_URL_HEADERS.into_iter().find_map(|name| Some((name, reply.header(name)?)))?;
    let url = link::follow(Some(&reply.url), text).ok()?.into();
    let from_location = name == "location";
    Some(PollLink { url, from_location, promises_result: from_location && reply.code == 202 })
}

/// The older signatures of S3 and of stores like it cover the content type, and the link does not say which it
/// was signed for. A refused upload was not taken, so it is safe to try the other common choice: none.
fn retry_without_content_type(starting: &mut Starting, judged: &mut Judged, exchange: &Exchange) {
    let Some(reply) = exchange.reply().filter(|reply| reply.code == 403 && judged.rule.is_none()) else { return };
    if !starting.omits_content_type
        && exchange.method == Method::PUT
        && reply.text().contains("<Code>SignatureDoesNotMatch</Code>")
    {
        starting.omits_content_type = true;
        let reason =
            with_quote("HTTP 403: the link may be signed for no content type, so the next try has none", reply);
        *judged = Judged::new(Finding::Transient, reason);
    }
}
