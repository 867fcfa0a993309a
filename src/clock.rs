//! The time that all nodes agree on: the database's.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::domain::time::Time;

/// A smaller difference is left alone, so that the noise of measuring it never moves the clock.
const TOLERANCE_MICROS: i64 = 10_000;

#[derive(Clone, Default)]
pub struct Clock {
    offset_micros: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> Time {
        let system = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Time(system.as_micros() as i64 + self.offset_micros.load(Relaxed))
    }

    /// The database read `theirs` at some moment between `asked` and now.
    pub fn follow(&self, theirs: Time, asked: Time) {
        let now = self.now();
        if theirs.0 < asked.0 - TOLERANCE_MICROS || theirs.0 > now.0 + TOLERANCE_MICROS {
            self.offset_micros.fetch_add(theirs.0 - asked.0.midpoint(now.0), Relaxed);
        }
    }

    pub fn until(&self, moment: Time) -> Duration {
        Duration::from_micros(moment.0.saturating_sub(self.now().0).max(0) as u64)
    }
}
