//! When a request that failed is tried again, and how a wait is fitted to the job's deadline.

use super::stage::{Stage, Tries};
use super::{Inputs, Job};
use crate::base::time::Time;
use crate::domain::http::answer::Exchange;
use crate::domain::http::hint::wait_hint;
use crate::domain::keywords::{ErrorCode, Failure};
use crate::domain::spec::LEAST_WAIT;
use crate::domain::verdict::judge::{Finding, Judged};

/// Retries in a row for a job that has never had a good reply, and does not say.
const DEFAULT_MAX_RETRIES: u32 = 5;

/// One job's retry policy must not silence its whole upstream for longer than a hint could.
const LONGEST_PAUSE: f64 = 24.0 * 3600.0;

/// For how long a part, or a cancel, is retried.
pub const RETRY_WINDOW: f64 = 3600.0;

/// Why no further try is made.
pub enum NoMoreTries {
    Exhausted(Failure),
    OutOfTime,
}

/// A wait that nothing but a caller's poll-now may undercut.
#[derive(Clone, Copy)]
pub struct LeastWait {
    pub seconds: f64,
    /// Who asked for it, for the history.
    pub origin: &'static str,
}

/// `wait`, if it ends by the deadline. With `final_poll`, what is left of the time, unless that is under `least`.
pub fn fit(wait: f64, least: Option<LeastWait>, deadline: Option<Time>, final_poll: bool, now: Time) -> Option<f64> {
    match deadline {
        Some(deadline) if now.plus(wait) > deadline => {
            let left = deadline.since(now);
            (final_poll && left > 0.0 && least.is_none_or(|least| left >= least.seconds)).then_some(left)
        }
        _ => Some(wait),
    }
}

fn hint_of(exchange: &Exchange, judged: &Judged, now: Time) -> Option<f64> {
    wait_hint(&exchange.reply()?.headers, judged.finding == Finding::Throttled, now)
}

impl Job {
    /// The longer of the upstream's hint and the `delay` of the rule that decided.
    pub(super) fn least_wait(&self, exchange: &Exchange, judged: &Judged, now: Time) -> Option<LeastWait> {
        let hinted = hint_of(exchange, judged, now).map(|seconds| LeastWait { seconds, origin: "the upstream's hint" });
        let delay = self.deciding_rule(judged).and_then(|rule| rule.delay);
        let ruled = delay.map(|seconds| LeastWait { seconds, origin: "the rule's delay" });
        ruled.into_iter().chain(hinted).max_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// Counts a failure in `tries`, and gives the time of the next try.
    pub(super) fn plan_retry(
        &self,
        judged: &mut Judged,
        tries: &mut Tries,
        exchange: &Exchange,
        deadline: Option<Time>,
        inputs: &mut Inputs,
    ) -> Result<Time, NoMoreTries> {
        let now = inputs.now;
        if judged.finding == Finding::Outdated {
            tries.note_refused_credential(exchange.at);
            judged.delay = Some(LEAST_WAIT);
            return Ok(now.plus(LEAST_WAIT));
        }
        let code = exchange.reply().map(|reply| reply.code);
        let is_throttled = judged.finding == Finding::Throttled;
        let hint = hint_of(exchange, judged, now);
        let least = self.least_wait(exchange, judged, now);
        let usual = hint.unwrap_or_else(|| self.spec.retry.delay(tries.failures, &mut inputs.rng));
        let binding = least.filter(|least| least.seconds >= usual);
        let wait = binding.map_or(usual, |least| least.seconds);
        judged.pause = (is_throttled || (code == Some(503) && hint.is_some())).then_some(wait.min(LONGEST_PAUSE));

        tries.failures = tries.failures.saturating_add(1);
        tries.throttled = tries.throttled.saturating_add(is_throttled.into());
        tries.renewed &= code.is_none();
        if self.has_no_retry_left(tries) {
            let message =
                format!("gave up after {} failed tries in a row; the last: {}", tries.failures, judged.reason);
            judged.add("no retries are left");
            return Err(NoMoreTries::Exhausted(ErrorCode::RetriesExhausted.because(message)));
        }

        let final_poll = self.spec.public.strategy.final_poll && matches!(self.progress.stage, Stage::Polling(_));
        judged.delay = fit(wait, least, deadline, final_poll, now);
        match (judged.delay, binding) {
            (None, _) => judged.add("there is no time left for a retry"),
            (Some(delay), _) if delay < wait => judged.add("retrying at max_wait"),
            (_, Some(least)) => judged.add(&format!("retrying when {} says", least.origin)),
            _ => judged.add("retrying after the retry delay"),
        }
        judged.delay.map(|delay| now.plus(delay)).ok_or(NoMoreTries::OutOfTime)
    }

    fn has_no_retry_left(&self, tries: &Tries) -> bool {
        match self.spec.retry.max_retries {
            Some(most) => u64::from(tries.failures) > most,
            None if self.spec.poll_many.is_some() && self.progress.attempts > 0 => false,
            None => !self.progress.had_good_reply() && tries.failures - tries.throttled > DEFAULT_MAX_RETRIES,
        }
    }

    /// For a request that starts the work, or a poll. Gives when it is tried again, or `None` if the job has ended.
    pub(super) fn retry_or_end(
        &mut self,
        judged: &mut Judged,
        tries: &mut Tries,
        exchange: &Exchange,
        inputs: &mut Inputs,
    ) -> Option<Time> {
        let cause = judged.reason.clone();
        match self.plan_retry(judged, tries, exchange, self.deadline(), inputs) {
            Ok(due) => return Some(due),
            Err(NoMoreTries::Exhausted(failure)) => self.end(Some(failure), inputs.now),
            Err(NoMoreTries::OutOfTime) => self.time_out(&format!("{cause}, and a retry would pass"), inputs.now),
        }
        None
    }

    /// Ends the job as timed out. `what` begins a sentence that ends in "max_wait", such as "the next would pass".
    pub(super) fn time_out(&mut self, what: &str, now: Time) {
        let max_wait = self.spec.public.strategy.max_wait.unwrap_or_default();
        let message = format!("{}; {what} max_wait ({max_wait} s){}", self.standing(), self.advice_on_timeout());
        self.end(Some(ErrorCode::MaxWait.because(message)), now);
    }
}
