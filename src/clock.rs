//! The time that all nodes agree on: the database's.
//!
//! Each heartbeat reads that time, and in between it is carried on by the node's monotonic clock. A step of the node's
//! own wall clock therefore changes nothing on Postgres. SQLite has no clock but that one.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::base::time::Time;

/// A smaller difference is left alone, so that the noise of measuring it never moves the clock.
const TOLERANCE: Duration = Duration::from_millis(10);
/// A larger one is worth a line in the log.
const STEP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Clock {
    anchor: Instant,
    /// The database's time at `anchor`.
    anchor_micros: Arc<AtomicI64>,
}

impl Default for Clock {
    fn default() -> Clock {
        Clock { anchor: Instant::now(), anchor_micros: Arc::new(AtomicI64::new(system_time().0)) }
    }
}

impl Clock {
    pub fn now(&self) -> Time {
        Time(self.anchor_micros.load(Relaxed)) + self.anchor.elapsed()
    }

    /// The database read `theirs` at some moment between `asked` and now.
    pub fn follow(&self, theirs: Time, asked: Time) {
        let now = self.now();
        if (asked - TOLERANCE..=now + TOLERANCE).contains(&theirs) {
            return;
        }
        let ours = Time(asked.0.midpoint(now.0));
        self.anchor_micros.fetch_add(theirs.0 - ours.0, Relaxed);
        if !(asked - STEP..=now + STEP).contains(&theirs) {
            let seconds = theirs.since(ours).round();
            tracing::warn!(seconds, "the clock steps to the database's time; due times and deadlines go by it");
        }
    }

    pub fn until(&self, moment: Time) -> Duration {
        moment.duration_since(self.now())
    }
}

pub fn system_time() -> Time {
    Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_step_either_way_and_ignores_noise() {
        let hour = Duration::from_secs(3600);
        let clock = Clock::default();
        let start = clock.anchor_micros.load(Relaxed);
        clock.follow(clock.now() + TOLERANCE / 2, Time(start));
        assert_eq!(clock.anchor_micros.load(Relaxed), start);
        for theirs in [Time(start) + hour, Time(start) - hour] {
            clock.follow(theirs, clock.now());
            assert!((theirs..theirs + hour / 2).contains(&clock.now()));
        }
    }
}
