//! What passes between a node's gate and the shared pace.

use super::outage::Failure;
use crate::domain::time::Time;

/// How long after its moment a slot may still be used. Late slots bunch up with punctual ones, so this is the burst:
/// half of the tenth of a second that is allowed, with the other half left for the network.
pub(super) const SLOT_LIFE: f64 = 0.05;

/// What a node has seen since its last report, and what it wants.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) seen: Seen,
    /// Requests that are due and have no slot yet.
    pub(super) wanted: usize,
    /// Seconds before which a slot would expire on its way to the node.
    pub(super) lead: f64,
    /// The end of the node's last reservation, if it went unused.
    pub(super) unused: Option<Slots>,
    /// The expiry, and so the identity, of a probe that the node has no request for.
    pub(super) unused_probe: Option<Time>,
    /// When the latest request that got an answer was sent.
    pub(super) answered: Time,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// Requests sent, less those refused.
    pub accepted: f64,
    pub refusal: Option<Refusal>,
    pub failures: Vec<Failure>,
    pub last_job: Option<i64>,
    pub several_jobs: bool,
}

/// One or more replies that asked for a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    /// When the latest refused request was sent.
    pub sent_at: Time,
    pub until: Time,
}

impl Seen {
    pub fn note_job(&mut self, job: i64) {
        self.several_jobs |= self.last_job.is_some_and(|last| last != job);
        self.last_job = Some(job);
    }

    pub fn note_refusal(&mut self, new: Refusal) {
        let old = self.refusal.unwrap_or(new);
        self.refusal = Some(Refusal { sent_at: old.sent_at.max(new.sent_at), until: old.until.max(new.until) });
    }

    /// Takes back the contents of a report that was not delivered.
    pub fn restore(&mut self, earlier: Seen) {
        self.accepted += earlier.accepted;
        if let Some(refusal) = earlier.refusal {
            self.note_refusal(refusal);
        }
        self.failures.retain(|failure| earlier.failures.iter().all(|other| other.job != failure.job));
        self.failures.extend(earlier.failures);
        self.several_jobs |= earlier.several_jobs || self.last_job.zip(earlier.last_job).is_some_and(|(a, b)| a != b);
        self.last_job = self.last_job.or(earlier.last_job);
    }
}

/// The answer to a [`Report`].
#[derive(Clone, Debug)]
pub struct Grant {
    pub(super) view: View,
    pub(super) made_at: Time,
    pub(super) slots: Option<Slots>,
    /// This node may send the one probe, before the moment given.
    pub(super) probe: Option<Time>,
}

/// As much of the shared pace as a gate goes by.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub revision: u64,
    pub mode: Mode,
    pub set_rate: Option<f64>,
    pub paused_until: Time,
    pub timeline: u64,
    pub failures: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Mode {
    #[default]
    Free,
    /// Each request needs a slot.
    Paced { rate: f64 },
    /// Only a probe may go, and the next one is not to be had before `next_probe`.
    Down { next_probe: Time },
}

/// Evenly spaced moments to send at, the last of them one `interval` before `end`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slots {
    pub end: Time,
    pub interval: f64,
    pub count: usize,
}

impl Slots {
    pub fn first(&self) -> Time {
        self.end.plus(-self.interval * self.count as f64)
    }

    pub fn last(&self) -> Time {
        self.end.plus(-self.interval)
    }
}
