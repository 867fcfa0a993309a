//! Telling the upstream to stop. An ended job stays on its upstream's schedule until that is done.

use super::progress::{Sending, Start};
use super::retry::RETRY_WINDOW;
use super::stage::{Ended, Stage, Tries, UpstreamCancel};
use super::{Inputs, Job, Task};
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::keywords::{Failure, Outcome, Phase};
use crate::domain::verdict::judge::{Finding, Judged};

/// How long after its timeout a submit's reply may still be on its way into the database.
const LATE_REPLY_MARGIN: f64 = 30.0;

impl Job {
    /// Schedules the `cancel` request of an ended job, if there is one and the upstream may have work to stop.
    /// The failure is that of rendering it.
    pub(super) fn owe_cancel(&mut self, now: Time) -> Result<(), Failure> {
        if self.spec.cancel.is_none() || self.progress.outcome().is_some() || self.progress.upstream_cancel().is_some()
        {
            return Ok(());
        }
        let Start { step, sending } = self.progress.start;
        let cancel = match (self.spec.start.get(step), sending) {
            (Some(current), Sending::InFlight { since, .. }) => {
                UpstreamCancel::AwaitingSubmit { until: since.plus(current.request.timeout + LATE_REPLY_MARGIN) }
            }
            (_, Sending::NotTaken) if step == 0 && self.spec.has_submit() => return Ok(()),
            _ => {
                self.request(Task::Cancel, now)?;
                UpstreamCancel::Owed { since: now, due: now, tries: Tries::default() }
            }
        };
        self.set_cancel(cancel);
        Ok(())
    }

    /// For a job that has just ended, so that its error can still be added to.
    pub(super) fn owe_cancel_or_say_why_not(&mut self, now: Time) {
        if let Err(failure) = self.owe_cancel(now)
            && let Stage::Ended(ended) = &mut self.progress.stage
            && let Some(error) = &mut ended.error
        {
            *error = error.code.because(format!("{}; no cancel could be sent: {}", error.message, failure.message));
        }
    }

    fn set_cancel(&mut self, cancel: UpstreamCancel) {
        if let Stage::Ended(ended) = &mut self.progress.stage {
            ended.cancel = Some(cancel);
        }
    }

    pub(super) fn settle_cancel(&mut self) {
        self.set_cancel(UpstreamCancel::Sent);
    }

    pub(super) fn after_cancel(&mut self, ended: Ended, exchange: &Exchange, inputs: &mut Inputs) -> Judged {
        let (since, mut tries) = match ended.cancel {
            Some(UpstreamCancel::Owed { since, tries, .. }) => (since, tries),
            _ => (inputs.now, Tries::default()),
        };
        let mut judged = match &exchange.result {
            Ok(answer) => self.judge_cancel(answer, &tries, inputs.now),
            Err(fault) => Judged::of_fault(fault),
        };
        self.settle_cancel();
        if matches!(judged.finding, Finding::Transient | Finding::Throttled | Finding::Outdated)
            && let Ok(due) = self.plan_retry(&mut judged, &mut tries, exchange, Some(since.plus(RETRY_WINDOW)), inputs)
        {
            self.set_cancel(UpstreamCancel::Owed { since, due, tries });
        }
        judged
    }

    fn judge_cancel(&self, answer: &Answer, tries: &Tries, now: Time) -> Judged {
        let mut scope = self.scope(now);
        self.read_status(answer, &mut scope);
        self.judge_by_rules(Phase::Cancel, answer, tries, &scope)
            .or_else(|| self.judge_by_code(answer, tries))
            .unwrap_or_else(|| Judged::new(Finding::Ended(Outcome::Canceled), "the upstream took the cancel"))
    }
}
