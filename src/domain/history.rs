//! A job's requests, packed so that a routine poll adds a dozen bytes to a row that is written anyway.

use serde::{Deserialize, Serialize};

use super::keywords::{Phase, Verdict};
use super::time::Time;

/// At least this many of a job's latest steps are kept.
pub const STEPS_KEPT: i64 = 100;

/// Past this, the recent steps leave the job's row for a page of their own.
const PAGE_BYTES: usize = 1000;

/// One request, and what was made of it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub at: Time,
    pub phase: Phase,
    pub url: String,
    pub code: Option<u16>,
    pub status: Option<String>,
    pub verdict: Verdict,
    pub delay: Option<f64>,
    pub reason: String,
}

/// A step, then for each of its repeats the milliseconds since that step, and the delay.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run(Step, Vec<(i64, Option<f64>)>);

impl Run {
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let Run(first, repeats) = self;
        let repeat =
            |&(millis, delay): &(i64, _)| Step { at: Time(first.at.0 + millis * 1000), delay, ..first.clone() };
        [first.clone()].into_iter().chain(repeats.iter().map(repeat))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// Of all steps ever, those in pages included.
    pub count: i64,
    pub recent: Vec<Run>,
}

impl History {
    pub fn push(&mut self, step: &Step) {
        self.count += 1;
        let is_like = |other: &Step| {
            (other.phase, other.code, other.verdict) == (step.phase, step.code, step.verdict)
                && (&other.status, &other.reason, &other.url) == (&step.status, &step.reason, &step.url)
        };
        match self.recent.last_mut() {
            Some(Run(first, repeats)) if is_like(first) => {
                repeats.push((step.at.unix_millis() - first.at.unix_millis(), step.delay));
            }
            _ => self.recent.push(Run(step.clone(), Vec::new())),
        }
    }

    /// Takes the recent steps out, if they have grown to a page.
    pub fn take_page(&mut self) -> Option<Vec<Run>> {
        let bytes = |Run(step, repeats): &Run| {
            100 + step.url.len() + step.reason.len() + step.status.as_ref().map_or(0, String::len) + 18 * repeats.len()
        };
        (self.recent.iter().map(bytes).sum::<usize>() > PAGE_BYTES).then(|| std::mem::take(&mut self.recent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_loses_no_step() {
        let step = |n: i64| Step {
            at: Time(n * 1_234_000),
            phase: Phase::Poll,
            url: "https://a.example/job".into(),
            code: Some(if n % 50 == 7 { 502 } else { 200 }),
            status: Some("running".into()),
            verdict: Verdict::Pending,
            delay: Some(n as f64 / 8.0),
            reason: "pending".into(),
        };
        let (mut history, mut pages) = (History::default(), Vec::new());
        for n in 0..300 {
            history.push(&step(n));
            pages.extend(history.take_page());
        }
        assert!((5..20).contains(&pages.len()) && history.count == 300);
        let unpacked: Vec<_> = pages.iter().flatten().chain(&history.recent).flat_map(Run::steps).collect();
        assert_eq!(unpacked, (0..300).map(step).collect::<Vec<_>>());
    }
}
