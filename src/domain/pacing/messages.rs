//! What passes between a node's limiter and the shared pace.

use std::time::Duration;

use super::outage::FailedRequest;
use crate::base::time::Time;

/// How long after its moment a send time may still be used. Late requests bunch up with punctual ones, so this is the
/// largest burst.
pub(super) const SEND_TIME_LIFE: Duration = Duration::from_millis(50);

/// A set rate spreads each second's requests over this much more than a second. An upstream that counts the requests in
/// any one second then stays within the rate, though some requests leave late and others travel faster.
const SET_RATE_MARGIN: Duration = Duration::from_millis(60);

/// The rate at which requests are sent so that `set_rate` is never passed.
pub(super) fn with_margin(set_rate: f64) -> f64 {
    let margin_per_request = SET_RATE_MARGIN.as_secs_f64() / set_rate.max(1.0);
    1.0 / (1.0 / set_rate + margin_per_request)
}

/// What a node has seen since its last report, and what it wants.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) seen: Seen,
    /// Requests that are due and have no send time yet.
    pub(super) wanted: usize,
    /// A send time that is nearer than this would expire on its way to the node.
    pub(super) lead: Duration,
    /// The end of the node's last reservation, if it went unused.
    pub(super) unused: Option<SendTimes>,
    /// The expiry, and so the identity, of a probe that the node has no request for.
    pub(super) unused_probe: Option<Time>,
    /// When the latest request that got an answer was sent.
    pub(super) answered: Time,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// Requests sent, less those refused.
    pub accepted: f64,
    pub refusal: Option<Throttling>,
    pub failures: Vec<FailedRequest>,
    pub last_job: Option<i64>,
    pub several_jobs: bool,
}

/// One or more replies that asked for a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Throttling {
    /// When the latest refused request was sent.
    pub sent_at: Time,
    pub until: Time,
}

impl Seen {
    pub fn note_job(&mut self, job: i64) {
        self.several_jobs |= self.last_job.is_some_and(|last| last != job);
        self.last_job = Some(job);
    }

    pub fn note_refusal(&mut self, new: Throttling) {
        let old = self.refusal.unwrap_or(new);
        self.refusal = Some(Throttling { sent_at: old.sent_at.max(new.sent_at), until: old.until.max(new.until) });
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
    pub(super) send_times: Option<SendTimes>,
    /// This node may send the one probe, before the moment given.
    pub(super) probe: Option<Time>,
}

/// As much of the shared pace as a limiter goes by.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub revision: u64,
    pub mode: Mode,
    pub set_rate: Option<f64>,
    pub paused_until: Time,
    pub timeline: u64,
    pub failures: Vec<FailedRequest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Mode {
    #[default]
    Free,
    /// Each request needs a send time.
    Paced { rate: f64 },
    /// Only a probe may go, and the next one is not to be had before `next_probe`.
    Down { next_probe: Time },
}

/// Evenly spaced moments to send at, the last of them one `interval` before `end`.
#[derive(Clone, Copy, Debug)]
pub(super) struct SendTimes {
    pub end: Time,
    /// In seconds.
    pub interval: f64,
    pub count: usize,
}

impl SendTimes {
    pub fn first(&self) -> Time {
        self.end.plus(-self.interval * self.count as f64)
    }

    pub fn last(&self) -> Time {
        self.end.plus(-self.interval)
    }
}
