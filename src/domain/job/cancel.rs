//! Telling the upstream to stop. An ended job stays on its upstream's schedule until that is done.

use rand::Rng;

use super::judge::{Finding, Judged, RETRY_WINDOW};
use super::progress::{Submission, Tries, UpstreamCancel};
use super::{Answer, Fault, Job, Task};
use crate::domain::keywords::Outcome;
use crate::domain::time::Time;

/// How long after its timeout a submit's reply may still be on its way into the database.
const LATE_REPLY_MARGIN: f64 = 30.0;

impl Job {
    /// Schedules the `cancel` request, if there is one and the upstream may have work to stop.
    pub(super) fn owe_cancel(&mut self, now: Time) {
        if self.spec.cancel.is_none() || self.progress.outcome.is_some() || self.progress.upstream_cancel.is_some() {
            return;
        }
        let submit_timeout = self.spec.submit.as_ref().map(|submit| submit.timeout);
        let (owed, due) = match (submit_timeout, self.progress.submitting_since) {
            (Some(timeout), Some(since)) => (UpstreamCancel::AwaitingSubmit, since.plus(timeout + LATE_REPLY_MARGIN)),
            (Some(_), None) if self.progress.submission == Submission::NotTaken => return,
            _ => match self.request(Task::Cancel, now) {
                Ok(_) => (UpstreamCancel::OwedSince(now), now),
                Err(failure) => {
                    if let Some(error) = self.progress.error.as_mut().filter(|_| self.changes.any) {
                        *error = error
                            .code
                            .because(format!("{}; no cancel could be sent: {}", error.message, failure.message));
                    }
                    return;
                }
            },
        };
        (self.progress.upstream_cancel, self.progress.due) = (Some(owed), Some(due));
        (self.progress.tries, self.changes.any) = (Tries::default(), true);
    }

    pub(super) fn settle_cancel(&mut self) {
        (self.progress.upstream_cancel, self.progress.due) = (Some(UpstreamCancel::Sent), None);
    }

    pub(super) fn after_cancel(&mut self, result: &Result<Answer, Fault>, now: Time, rng: &mut impl Rng) -> Judged {
        let mut tries = self.progress.tries;
        let mut judged = result.as_ref().map_or_else(Judged::of_fault, |answer| {
            let taken = || Judged::new(Finding::Ended(Outcome::Canceled), "the upstream took the cancel");
            self.judge_by_code(answer, &tries).unwrap_or_else(taken)
        });
        let since = match self.progress.upstream_cancel {
            Some(UpstreamCancel::OwedSince(since)) => since,
            _ => now,
        };
        self.settle_cancel();
        if !matches!(judged.finding, Finding::Ended(_) | Finding::Fatal(_))
            && let Ok(due) = self.plan_retry(&mut judged, &mut tries, result, Some(since.plus(RETRY_WINDOW)), now, rng)
        {
            (self.progress.upstream_cancel, self.progress.due) = (Some(UpstreamCancel::OwedSince(since)), Some(due));
            self.progress.tries = tries;
        }
        judged
    }
}
