//! Telling an upstream that is down from a few jobs that are broken.

use serde::{Deserialize, Serialize};

use crate::domain::time::Time;

/// This many different jobs failing in a row are an outage.
pub(super) const FAILING_JOBS: usize = 10;
pub(super) const FIRST_PAUSE: f64 = 1.0;
const LONGEST_PAUSE: f64 = 60.0;
/// The least time that a probe has to itself. After that it may be hanging, or its node dead.
const PROBE_PATIENCE: f64 = 10.0;
/// Seconds after which a failure, or an outage that nobody probes, says nothing about the present.
/// Longer than the longest request, since a failure is dated by when it was sent.
pub(super) const MEMORY: f64 = 900.0;

/// "In a row" is by the order of sending: timeouts come in long after the answers that were sent among them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub job: i64,
    pub sent_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Outage {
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
        Outage::pausing((self.pause * 2.0).clamp(FIRST_PAUSE, LONGEST_PAUSE), now)
    }

    fn pausing(pause: f64, now: Time) -> Outage {
        Outage { pause, probes_from: now.plus(pause), next_probe: now.plus(pause) }
    }

    /// Hands out the probe if nobody has it, and says when it expires.
    pub fn take_probe(&mut self, now: Time) -> Option<Time> {
        (now >= self.next_probe).then(|| {
            self.next_probe = now.plus(self.pause.max(PROBE_PATIENCE));
            self.next_probe
        })
    }

    pub fn forgotten_at(&self) -> Time {
        self.next_probe.plus(MEMORY)
    }
}
