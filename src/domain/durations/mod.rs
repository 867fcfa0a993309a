//! Learned pacing: how long the jobs of one kind take, and when to poll the next one.
//!
//! Polls give [`Observation`]s. A [`Sample`] keeps a bounded number of them, and is what nodes share. A [`Forecast`] is
//! worked out from a sample once, and then answers each decision from tables.

mod distribution;
mod forecast;
mod sample;
mod schedule;
#[cfg(test)]
mod tests;

pub use self::forecast::Forecast;
pub use self::sample::{LEAST_ENDINGS, Observation, Sample, Summary};
use super::input::{Invalid, require};
use super::spec::PublicSpec;
use super::upstream::Lane;

/// The jobs that are learned from together: those of one tenant and upstream that have the same `kind`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct JobKind {
    pub lane: Lane,
    /// Empty for the jobs that give no `kind`.
    pub name: String,
}

impl JobKind {
    pub fn of(job: &PublicSpec, lane: &Lane) -> JobKind {
        JobKind { lane: lane.clone(), name: job.kind.clone().unwrap_or_default() }
    }
}

/// Checks the seconds that a caller gives for earlier jobs.
pub fn check_durations(durations: &[f64]) -> Result<(), Invalid> {
    require(durations.len() <= 10_000, "durations", "may list at most 10,000")?;
    match durations.iter().position(|seconds| !(0.0..=1e9).contains(seconds)) {
        Some(index) => Err(Invalid::new(format!("durations[{index}]"), "must be a number of seconds, from 0 to 1e9")),
        None => Ok(()),
    }
}
