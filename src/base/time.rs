//! Moments as plain numbers, so that the rules can run on a real clock or a simulated one.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A century. Longer waits are cut to this, which keeps every moment printable.
const LONGEST_WAIT: f64 = 100.0 * 365.0 * 86_400.0;

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    /// This moment, `seconds` later (or earlier, if negative).
    pub fn plus(self, seconds: f64) -> Time {
        Time(self.0.saturating_add((seconds.clamp(-LONGEST_WAIT, LONGEST_WAIT) * 1e6).round() as i64))
    }

    /// Seconds from `earlier` to this moment.
    pub fn since(self, earlier: Time) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e6
    }

    /// Zero if `earlier` is in fact later.
    pub fn duration_since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    pub fn unix_millis(self) -> i64 {
        self.0.div_euclid(1_000)
    }

    pub fn parse_rfc3339(text: &str) -> Option<Time> {
        text.parse::<jiff::Timestamp>().ok().map(|moment| Time(moment.as_microsecond()))
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(micros(duration)))
    }
}

/// RFC 3339 in UTC, with milliseconds.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moment = jiff::Timestamp::from_millisecond(self.unix_millis()).unwrap_or(jiff::Timestamp::MAX);
        write!(f, "{moment:.3}")
    }
}

/// A moment, written as RFC 3339.
#[derive(Clone, Copy)]
pub struct Stamp(pub Time);

impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Stamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Stamp, D::Error> {
        let time = Time::parse_rfc3339(&String::deserialize(deserializer)?);
        time.map(Stamp).ok_or_else(|| serde::de::Error::custom("a time is not RFC 3339"))
    }
}
