//! A job's turn at its upstream: its priority, its place under `max_active_jobs`, and what waiting costs it.

use super::effects::Effects;
use super::progress::{Progress, Sending, Turn};
use super::stage::{Stage, Starting};
use super::{Inputs, Job};
use crate::base::time::Time;
use crate::domain::http::answer::Exchange;
use crate::domain::upstream::Priority;
use crate::domain::verdict::judge::Judged;

impl Progress {
    /// That of the next request.
    pub fn priority(&self) -> Priority {
        match self.stage {
            Stage::Starting(_) if self.turn.has_begun => Priority::Continue,
            Stage::Queued | Stage::Starting(_) => Priority::Begin,
            Stage::Polling(_) => Priority::Poll,
            Stage::Fetching(_) => Priority::Download,
            Stage::Ended(_) => Priority::Cancel,
        }
    }

    /// False while the job is active, and an upstream surely has taken none of its requests.
    pub fn has_begun(&self) -> bool {
        match self.stage {
            Stage::Queued | Stage::Starting(_) => self.start.step > 0 || self.start.sending != Sending::NotTaken,
            // One with no submit starts here.
            Stage::Polling(_) => self.history.count > 0 || self.start.sending != Sending::NotTaken,
            Stage::Fetching(_) | Stage::Ended(_) => true,
        }
    }

    /// Makes the job wait for a place under `max_active_jobs`. False if the upstream may have taken its request.
    pub fn join_queue(&mut self) -> bool {
        let (Stage::Starting(starting), Sending::NotTaken) = (&self.stage, self.start.sending) else { return false };
        let set_aside = self.turn.has_begun.then_some((starting.due, starting.tries));
        self.turn = Turn { set_aside, ..Turn::default() };
        self.stage = Stage::Queued;
        self.since = None;
        self.retrying = None;
        true
    }

    /// False if it was not queued.
    pub fn leave_queue(&mut self, now: Time) -> bool {
        let leaves = self.is_queued();
        if leaves {
            let (due, tries) = self.turn.set_aside.unwrap_or_default();
            self.turn = Turn { has_place: true, ..Turn::default() };
            self.stage = Stage::Starting(Starting { tries, ..Starting::at(due.max(now)) });
            self.since = Some(now);
        }
        leaves
    }
}

impl Job {
    /// For a job whose upstream has `max_active_jobs`. One whose request was in flight when that was set could not be
    /// queued then, and must not pass the queue now that the request is over.
    pub fn join_queue_unless_placed(&mut self) -> Option<Effects> {
        let before = self.listing();
        let joins = !self.progress.turn.has_place && self.progress.join_queue();
        joins.then(|| self.effects_since(&before, Effects::default()))
    }

    /// Judges a step or the submit. The time for which it was held back does not count toward `max_wait`.
    pub(super) fn after_turn(
        &mut self,
        starting: Starting,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let held = exchange.at.since(starting.due).max(0.0);
        self.progress.since = self.progress.since.map(|since| since.plus(held));
        let judged = self.after_start(starting, exchange, inputs, effects);
        self.progress.turn = match self.progress.stage {
            Stage::Starting(_) => Turn { has_begun: true, ..self.progress.turn },
            _ => Turn::default(),
        };
        judged
    }

    /// A job that has yet to submit is only waiting its turn, however long the pause.
    pub fn time_out_in_pause(&mut self, now: Time) -> Option<Effects> {
        let is_late = self.deadline().is_some_and(|deadline| deadline <= now);
        let is_polling = matches!(self.progress.stage, Stage::Polling(_));
        (is_late && is_polling).then(|| self.change(|job| job.time_out("the upstream was paused until past", now)))
    }
}
