//! Telling an upstream that is down from a few jobs that are broken.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;

/// This many different jobs failing in a row are an outage.
pub(super) const FAILING_JOBS: usize = 10;
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The least time that a probe has to itself. After that it may be hanging, or its node dead.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a failure, or an outage that nobody probes, says nothing about the present.
/// Longer than the longest request, since a failure is dated by when it was sent.
pub(super) const MEMORY: Duration = Duration::from_secs(900);

/// "In a row" is by the order of sending: timeouts come in long after the answers that were sent among them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FailedRequest {
    pub job: i64,
    pub sent_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Outage {
    /// The length of the latest pause, in seconds.
    pause: f64,
    /// The end of the pause. Only requests sent from then on say whether the upstream is back.
    pub probes_from: Time,
    /// When a probe may next be handed out.
    pub next_probe: Time,
}

impl Outage {
    pub fn begin(now: Time) -> Outage {
        Outage::pausing(FIRST_PAUSE, now)
    }

    pub fn after_failed_probe(&self, now: Time) -> Outage {
        Outage::pausing(self.pause().saturating_mul(2).clamp(FIRST_PAUSE, LONGEST_PAUSE), now)
    }

    fn pause(&self) -> Duration {
        Duration::try_from_secs_f64(self.pause).unwrap_or(FIRST_PAUSE)
    }

    fn pausing(pause: Duration, now: Time) -> Outage {
        Outage { pause: pause.as_secs_f64(), probes_from: now + pause, next_probe: now + pause }
    }

    /// Hands out the probe if nobody has it, and says when it expires.
    pub fn take_probe(&mut self, now: Time) -> Option<Time> {
        (now >= self.next_probe).then(|| {
            self.next_probe = now + self.pause().max(PROBE_TIMEOUT);
            self.next_probe
        })
    }

    pub fn forgotten_at(&self) -> Time {
        self.next_probe + MEMORY
    }
}
