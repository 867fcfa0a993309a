//! What every phase shares in judging a reply: rules, codes, retries, and the fit of a wait to the deadline.

use rand::Rng;

use super::progress::Tries;
use super::{Answer, Auth, Fault, Job};
use crate::domain::expression::Scope;
use crate::domain::hint::{says_throttled, wait_hint};
use crate::domain::keywords::{ErrorCode, Failure, Outcome, RulePhase, State, Verdict};
use crate::domain::pacing::Signal;
use crate::domain::spec::LEAST_WAIT;
use crate::domain::text::{authority, excerpt};
use crate::domain::time::Time;

/// Retries in a row for a job that has never had a good reply, and does not say.
const DEFAULT_MAX_RETRIES: u32 = 5;

/// One job's retry policy must not silence its whole upstream for longer than a hint could.
const LONGEST_PAUSE: f64 = 24.0 * 3600.0;

/// For how long a part, or a cancel, is retried.
pub const RETRY_WINDOW: f64 = 3600.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Pending,
    Ended(Outcome),
    Transient,
    Throttled,
    /// A 401 to a credential that has been renewed since: worth one more try.
    Outdated,
    /// polld cannot tell what became of the work.
    Fatal(Failure),
}

pub struct Judged {
    pub finding: Finding,
    pub reason: String,
    pub status: Option<String>,
    /// A rule of the job's decided, so the code does not mean what it usually does.
    pub by_rule: bool,
    /// The wait that was chosen.
    pub delay: Option<f64>,
    /// For how long the upstream wants to be left alone, whether or not this job goes on.
    pub pause: Option<f64>,
}

impl Judged {
    pub fn new(finding: Finding, reason: impl Into<String>) -> Judged {
        Judged { finding, reason: reason.into(), status: None, by_rule: false, delay: None, pause: None }
    }

    pub fn fatal(failure: Failure) -> Judged {
        Judged::new(Finding::Fatal(failure.clone()), failure.message)
    }

    pub fn of_fault(fault: &Fault) -> Judged {
        match fault {
            Fault::NotConnected(why) | Fault::Broken(why) | Fault::NoToken(why) => Judged::new(Finding::Transient, why),
            Fault::Fatal(failure) => Judged::fatal(failure.clone()),
        }
    }

    pub fn add(&mut self, more: &str) {
        self.reason.extend(["; ", more]);
    }

    pub fn verdict(&self) -> Verdict {
        match self.finding {
            Finding::Pending => Verdict::Pending,
            Finding::Ended(outcome) => outcome.into(),
            Finding::Transient | Finding::Outdated => Verdict::Retry,
            Finding::Throttled => Verdict::Throttled,
            Finding::Fatal(_) => Verdict::Failed,
        }
    }

    pub fn signal(&self, result: &Result<Answer, Fault>) -> Signal {
        let code = match result {
            Ok(answer) => answer.reply.code,
            Err(Fault::NotConnected(_) | Fault::Broken(_)) => return Signal::Failed,
            Err(Fault::NoToken(_) | Fault::Fatal(_)) => return Signal::NotSent,
        };
        match (&self.finding, self.pause) {
            (Finding::Throttled, Some(pause)) => Signal::Throttled { pause },
            (_, Some(pause)) => Signal::Unavailable { pause },
            (Finding::Transient | Finding::Fatal(_), None) if code >= 500 => Signal::Failed,
            _ => Signal::Answered,
        }
    }
}

/// Why no further try is made.
pub enum Stop {
    Exhausted(Failure),
    OutOfTime,
}

pub fn hint_of(result: &Result<Answer, Fault>, finding: &Finding, now: Time) -> Option<f64> {
    wait_hint(&result.as_ref().ok()?.reply.headers, *finding == Finding::Throttled, now)
}

/// `wait`, if it ends by the deadline. With `final_poll`, what is left of the time, unless a hint forbids it.
pub fn fit(wait: f64, hint: Option<f64>, deadline: Option<Time>, final_poll: bool, now: Time) -> Option<f64> {
    match deadline {
        Some(deadline) if now.plus(wait) > deadline => {
            Some(deadline.since(now)).filter(|&left| final_poll && left > 0.0 && left >= hint.unwrap_or(0.0))
        }
        _ => Some(wait),
    }
}

pub fn http_error(answer: &Answer) -> Failure {
    let (code, url) = (answer.reply.code, &answer.reply.url);
    match (code, answer.auth) {
        (401 | 403, Auth::Withheld) => ErrorCode::HttpError.because(format!(
            "HTTP {code} from {}, which is not a trusted origin and so got a bare request; if it should get the \
             job's headers, add it to trusted_origins (or to the credential's origins)",
            authority(url)
        )),
        (401, Auth::Credential | Auth::Outdated) => {
            ErrorCode::CredentialError.because("HTTP 401: the upstream refused the credential; replace it, then resume")
        }
        _ => {
            let name = http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
            ErrorCode::HttpError.because(format!("HTTP {code} {}", name.unwrap_or_default()).trim_end())
        }
    }
}

impl Job {
    /// `scope` holds the answer as its reply in hand.
    pub(super) fn judge_by_rules(&self, phase: RulePhase, answer: &Answer, scope: &Scope) -> Option<Judged> {
        let rules = self.spec.rules.iter().enumerate().filter(|(_, rule)| rule.concerns(phase, answer.reply.code));
        for (index, rule) in rules {
            match rule.holds(&answer.reply, scope) {
                Ok(false) => continue,
                Err(failure) => return Some(Judged::fatal(failure)),
                Ok(true) => {}
            }
            let finding = match rule.then {
                Verdict::Pending => Finding::Pending,
                Verdict::Succeeded => Finding::Ended(Outcome::Succeeded),
                Verdict::Failed => Finding::Ended(Outcome::Failed),
                Verdict::Canceled => Finding::Ended(Outcome::Canceled),
                Verdict::Retry => Finding::Transient,
                Verdict::Throttled => Finding::Throttled,
            };
            let reason = rule.message(scope).unwrap_or_else(|| format!("rules[{index}] says {}", rule.then));
            return Some(Judged { by_rule: true, ..Judged::new(finding, reason) });
        }
        None
    }

    /// The replies that mean "not now" in every phase.
    pub(super) fn judge_refusal(answer: &Answer, tries: &Tries) -> Option<Judged> {
        let code = answer.reply.code;
        if says_throttled(code, &answer.reply.headers) {
            return Some(Judged::new(Finding::Throttled, format!("HTTP {code} is a rate limit")));
        }
        let is_outdated = code == 401 && answer.auth == Auth::Outdated && !tries.renewed;
        is_outdated.then(|| Judged::new(Finding::Outdated, "HTTP 401 to a credential that is renewed for the next try"))
    }

    /// `None` for a 2xx, which each phase reads in its own way.
    pub(super) fn judge_by_code(&self, answer: &Answer, tries: &Tries) -> Option<Judged> {
        let code = answer.reply.code;
        Self::judge_refusal(answer, tries).or_else(|| match self.spec.retry.covers(code) {
            true => Some(Judged::new(Finding::Transient, format!("HTTP {code} is transient"))),
            false => (!answer.reply.is_2xx()).then(|| Judged::fatal(http_error(answer))),
        })
    }

    /// Counts a failure in `tries`, and gives the time of the next try.
    pub(super) fn plan_retry(
        &self,
        judged: &mut Judged,
        tries: &mut Tries,
        result: &Result<Answer, Fault>,
        deadline: Option<Time>,
        now: Time,
        rng: &mut impl Rng,
    ) -> Result<Time, Stop> {
        if judged.finding == Finding::Outdated {
            (tries.renewed, judged.delay) = (true, Some(LEAST_WAIT));
            return Ok(now.plus(LEAST_WAIT));
        }
        let code = result.as_ref().ok().map(|answer| answer.reply.code);
        let is_throttled = judged.finding == Finding::Throttled;
        let hint = hint_of(result, &judged.finding, now);
        let wait = hint.unwrap_or_else(|| self.spec.retry.delay(tries.failures, rng));
        judged.pause = (is_throttled || (code == Some(503) && hint.is_some())).then_some(wait.min(LONGEST_PAUSE));
        tries.failures = tries.failures.saturating_add(1);
        tries.throttled = tries.throttled.saturating_add(is_throttled.into());
        tries.renewed &= code.is_none();
        let is_exhausted = match self.spec.retry.max_retries {
            Some(most) => u64::from(tries.failures) > most,
            None => !self.progress.had_good_reply() && tries.failures - tries.throttled > DEFAULT_MAX_RETRIES,
        };
        if is_exhausted {
            let message =
                format!("gave up after {} failed tries in a row; the last: {}", tries.failures, judged.reason);
            judged.add("no retries are left");
            return Err(Stop::Exhausted(ErrorCode::RetriesExhausted.because(message)));
        }
        let final_poll = self.spec.shown.strategy.final_poll && self.progress.state == State::Polling;
        judged.delay = fit(wait, hint, deadline, final_poll, now);
        judged.add(match judged.delay {
            None => "there is no time left for a retry",
            Some(delay) if delay < wait => "retrying at max_wait",
            Some(_) if hint.is_some() => "retrying when the upstream's hint says",
            Some(_) => "retrying after the retry delay",
        });
        judged.delay.map(|delay| now.plus(delay)).ok_or(Stop::OutOfTime)
    }

    /// Retries the submit or the poll, or ends the job.
    pub(super) fn retry_or_end(
        &mut self,
        judged: &mut Judged,
        result: &Result<Answer, Fault>,
        now: Time,
        rng: &mut impl Rng,
    ) {
        let (mut tries, cause) = (self.progress.tries, judged.reason.clone());
        match self.plan_retry(judged, &mut tries, result, self.deadline(), now, rng) {
            Ok(due) => (self.progress.due, self.progress.tries) = (Some(due), tries),
            Err(Stop::Exhausted(failure)) => self.end(Some(failure), now),
            Err(Stop::OutOfTime) => self.time_out(&format!("{cause}, and a retry would pass"), now),
        }
    }

    /// `what` leads up to the words "max_wait".
    pub(super) fn time_out(&mut self, what: &str, now: Time) {
        let max_wait = self.spec.shown.strategy.max_wait.unwrap_or_default();
        let message = format!("{}; {what} max_wait ({max_wait} s)", self.standing());
        self.end(Some(ErrorCode::MaxWait.because(message)), now);
    }

    pub(super) fn standing(&self) -> String {
        let polls =
            if self.progress.attempts == 1 { "1 poll".into() } else { format!("{} polls", self.progress.attempts) };
        match &self.progress.last_status {
            _ if self.progress.state == State::Submitting => "not submitted yet".into(),
            Some(word) => format!("still \"{}\" after {polls}", excerpt(word)),
            None => format!("not finished after {polls}"),
        }
    }
}
