//! A job's part in learned pacing: it takes its sleeps from a forecast, and tells what its polls have shown.

use super::stage::{Polling, Stage};
use super::{Inputs, Job};
use crate::base::time::Time;
use crate::domain::durations::{JobKind, Observation};
use crate::domain::spec::LEAST_WAIT;
use crate::domain::upstream::Lane;
use crate::domain::verdict::judge::{Finding, Judged};

impl Job {
    /// The kind whose forecast the next poll's decision wants, and which its observation belongs to.
    pub fn learning_kind(&self, lane: &Lane) -> Option<JobKind> {
        self.learning_since().map(|_| JobKind::of(&self.spec.public, lane))
    }

    /// When an adaptive job began to poll. A resume restarts that clock, which then says nothing of the work's length.
    fn learning_since(&self) -> Option<Time> {
        let is_polling = matches!(self.progress.stage, Stage::Polling(_));
        self.progress.since.filter(|_| self.spec.public.strategy.adaptive && is_polling && self.progress.run == 1)
    }

    /// Notes what a poll that was sent at `sent_at` has shown, before its verdict moves the job on.
    pub(super) fn observe(
        &self,
        polling: &mut Polling,
        judged: &Judged,
        sent_at: Time,
        inputs: &Inputs,
    ) -> Option<Observation> {
        let started = self.learning_since()?;
        let job = self.id.key;
        let elapsed = sent_at.since(started).max(0.0);
        match judged.finding {
            Finding::Pending => {
                polling.pending_after = elapsed as f32;
                let median_end = inputs.forecast.and_then(|forecast| forecast.median_end(elapsed));
                polling.expected_at = median_end.map(|seconds| started.plus(seconds));
                Some(Observation { job, started, after: polling.pending_after, by: None })
            }
            Finding::Ended(_) => {
                let by = polling.pending_after.max(elapsed as f32);
                Some(Observation { job, started, after: polling.pending_after, by: Some(by) })
            }
            _ => None,
        }
    }

    /// `None` where the backoff applies.
    pub(super) fn learned_sleep(&self, inputs: &mut Inputs) -> Option<f64> {
        let elapsed = inputs.now.since(self.learning_since()?);
        let sleep = inputs.forecast?.sleep(elapsed, &self.spec.public.strategy, &mut inputs.rng)?;
        let time_left = self.deadline().map_or(f64::MAX, |deadline| deadline.since(inputs.now));
        (time_left >= LEAST_WAIT).then_some(sleep.min(time_left))
    }
}
