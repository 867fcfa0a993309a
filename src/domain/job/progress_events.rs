//! Telling of a job's progress, at most once a second. A change that comes sooner is held back until the second is over.

use bytes::Bytes;

use super::progress::{LastTold, Progress};
use super::{Effects, Job};
use crate::base::time::Time;
use crate::domain::view::Event;

const SECONDS_APART: f64 = 1.0;

/// The `progress` value and the status word.
pub(super) type Reported = (Option<Bytes>, Option<String>);

impl Progress {
    /// When a change that is held back may be told. The job is to be run then, though it may have no request to send.
    pub fn held_change_due(&self) -> Option<Time> {
        self.last_told.filter(|told| told.has_changed_since).map(|told| told.at.plus(SECONDS_APART))
    }

    /// An ending says all that the change would have, and nothing may follow it.
    pub(super) fn drop_held_change(&mut self) {
        self.last_told.iter_mut().for_each(|told| told.has_changed_since = false);
    }
}

impl Job {
    /// What progress events tell of. `None` for a job that has no `progress`, and so has no such events.
    pub(super) fn reported(&self) -> Option<Reported> {
        self.spec.progress.as_ref()?;
        let remote = &self.progress.remote;
        Some((remote.reported_progress.as_ref().map(|value| value.bytes().clone()), remote.last_status.clone()))
    }

    /// Tells of a change since `before`, or of one that was held back, if the time allows.
    pub(super) fn tell_progress(&mut self, before: &Option<Reported>, now: Time, effects: &mut Effects) {
        if self.progress.ended().is_none() && self.reported() != *before {
            match &mut self.progress.last_told {
                Some(told) => told.has_changed_since = true,
                None => return self.tell_now(now, effects),
            }
        }
        self.tell_held_change(now, effects);
    }

    pub fn tell_held_change(&mut self, now: Time, effects: &mut Effects) {
        if self.progress.held_change_due().is_some_and(|due| due <= now) {
            self.tell_now(now, effects);
        }
    }

    fn tell_now(&mut self, now: Time, effects: &mut Effects) {
        self.progress.last_told = Some(LastTold { at: now, has_changed_since: false });
        effects.events.push(Event::progress(self, now));
    }
}
