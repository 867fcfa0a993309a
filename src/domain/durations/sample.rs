//! A bounded, fair choice of recent jobs.
//!
//! Keeping the jobs that ended last would favour the slow ones of a batch, and keeping those that started last would
//! favour the quick ones of a stream. So each job draws a lot, which does not depend on how long it takes, and the lot
//! is added to its start: the sample is the latest jobs when they are few, and a random choice when they are many.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::distribution::{Distribution, Evidence, place};
use crate::base::time::Time;

/// How many ended jobs are kept, and as many that have not been seen to end.
const KEPT: usize = 200;

/// With fewer endings than this, the backoff applies.
pub const LEAST_ENDINGS: usize = 20;

/// The mean lot, in long durations. Jobs that have had time to end then outnumber those that have not.
const LOT_SCALE: f64 = 3.0;

/// What the polls of one job have shown. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// The key of the job's id.
    pub job: i64,
    pub started: Time,
    /// It was still running this many seconds after it started.
    pub after: f32,
    /// It had ended by then. `None` for a job that still runs, or that polld stopped following.
    pub by: Option<f32>,
}

impl Observation {
    /// Exponentially distributed with a mean of 1, and the same on every node.
    fn lot(&self) -> f64 {
        // Multiplying by 2^64 over the golden ratio spreads consecutive keys evenly.
        let spread = (self.job as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        -((spread as f64 + 1.0) / u64::MAX as f64).ln()
    }
}

/// The latest to start come first. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    jobs: Vec<Observation>,
}

/// A kind's durations, for showing. This is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    /// How many ended jobs it rests on.
    pub jobs: usize,
    /// The seconds by which 2%, 4% and so on up to 98% of jobs have ended.
    pub quantiles: Vec<f32>,
}

impl Summary {
    const STEP: usize = 2;

    pub fn percentile(&self, percent: usize) -> f64 {
        let seconds = self.quantiles.get(percent / Summary::STEP - 1).copied().unwrap_or_default();
        (f64::from(seconds) * 1000.0).round() / 1000.0
    }

    /// The share of jobs that have ended by then, leaving out the quickest and the slowest 2%.
    pub fn ended_by(&self, seconds: f64) -> f64 {
        let quantiles: Vec<f64> = self.quantiles.iter().copied().map(f64::from).collect();
        place(&quantiles, seconds) * Summary::STEP as f64 / 100.0
    }

    pub fn is_enough(&self) -> bool {
        self.jobs >= LEAST_ENDINGS
    }
}

impl Sample {
    /// Stands for earlier jobs of which only the durations are known, in seconds.
    pub fn of_durations(durations: &[f64]) -> Sample {
        let exact = |(job, &seconds): (i64, &f64)| Observation {
            job,
            started: Time(0),
            after: seconds as f32,
            by: Some(seconds as f32),
        };
        Sample { jobs: (0..).zip(durations).map(exact).collect() }
    }

    /// Takes constant time on average, since the sample is trimmed only when it has grown well past its size.
    pub fn add(&mut self, observation: Observation) {
        self.jobs.push(observation);
        if self.jobs.len() > 4 * KEPT {
            self.trim();
        }
    }

    /// The order of merging, and merging the same twice, make no difference to what is known of a job.
    pub fn merge(&mut self, other: &Sample) {
        self.jobs.extend(&other.jobs);
        self.trim();
    }

    pub fn endings(&self) -> usize {
        self.jobs.iter().filter(|job| job.by.is_some()).count()
    }

    /// `None` if no job has ended.
    pub fn summary(&self) -> Option<Summary> {
        let distribution = (self.endings() > 0).then(|| Distribution::fit(&self.evidence()))?;
        let percents = (Summary::STEP..100).step_by(Summary::STEP);
        let quantiles = percents.map(|percent| distribution.quantile(percent as f64 / 100.0) as f32).collect();
        Some(Summary { jobs: self.endings(), quantiles })
    }

    /// A job's weight falls evenly with the number of ended jobs that started after it.
    pub(super) fn evidence(&self) -> Vec<Evidence> {
        let mut later_endings = 0;
        let weigh = |job: &Observation| {
            let weight = 1.0 - later_endings as f64 / KEPT as f64;
            later_endings += usize::from(job.by.is_some());
            Evidence { after: job.after.into(), by: job.by.map(f64::from), weight }
        };
        self.jobs.iter().map(weigh).collect()
    }

    fn trim(&mut self) {
        // Of a job's observations, the one that says the most is kept.
        self.jobs
            .sort_by(|a, b| (a.job, a.by.is_none()).cmp(&(b.job, b.by.is_none())).then(b.after.total_cmp(&a.after)));
        self.jobs.dedup_by_key(|job| job.job);

        let mean_lot = LOT_SCALE * self.long_duration();
        self.jobs.sort_by_cached_key(|job| Reverse(job.started.plus(mean_lot * job.lot())));
        let mut endings = 0;
        let mut others = 0;
        self.jobs.retain(|job| {
            // A running job that ranks below every ending that is kept would not be kept if it ended.
            let has_place = endings < KEPT && (job.by.is_some() || others < KEPT);
            *(if job.by.is_some() { &mut endings } else { &mut others }) += 1;
            has_place
        });
        self.jobs.sort_by_key(|job| Reverse(job.started));
    }

    /// The time that a tenth of the jobs are known to pass.
    fn long_duration(&self) -> f64 {
        let mut durations: Vec<f32> = self.jobs.iter().map(|job| job.by.unwrap_or(job.after)).collect();
        durations.sort_by(f32::total_cmp);
        durations.get(durations.len() * 9 / 10).copied().unwrap_or_default().into()
    }
}
