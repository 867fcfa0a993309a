//! A job's requests, packed so that a routine poll adds a dozen bytes to a row that is written anyway.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::domain::keywords::{Phase, Verdict};

/// At least this many of a job's latest steps are kept.
pub const STEPS_KEPT: i64 = 100;

/// Past this, steps leave the job's row for a page of their own. It holds a series of about a dozen polls.
const RECENT_BYTES: usize = 450;

/// One request, and what was made of it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub at: Time,
    pub phase: Phase,
    /// Absent from the steps that format 1 stored.
    pub method: Option<String>,
    pub url: String,
    pub code: Option<u16>,
    pub request_id: Option<String>,
    pub status: Option<String>,
    pub verdict: Verdict,
    pub delay: Option<f64>,
    pub reason: String,
}

/// A step, and those after it that were like it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series(Step, Vec<Repeat>);

/// The milliseconds since the first step of the series, the delay, and the request's id.
#[derive(Clone, Serialize, Deserialize)]
struct Repeat(i64, Option<f64>, #[serde(default, skip_serializing_if = "Option::is_none")] Option<String>);

impl Series {
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let Series(first, repeats) = self;
        let repeat = |Repeat(millis, delay, request_id): &Repeat| Step {
            at: Time(first.at.0 + millis * 1000),
            delay: *delay,
            request_id: request_id.clone(),
            ..first.clone()
        };
        [first.clone()].into_iter().chain(repeats.iter().map(repeat))
    }

    /// About how long its JSON is.
    fn bytes(&self) -> usize {
        let Series(first, repeats) = self;
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let repeats: usize = repeats.iter().map(|Repeat(_, _, request_id)| 18 + length(request_id)).sum();
        115 + first.url.len() + first.reason.len() + length(&first.status) + length(&first.request_id) + repeats
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// Of all steps ever, those in pages included.
    pub count: i64,
    pub recent: Vec<Series>,
}

impl History {
    pub fn push(&mut self, step: &Step) {
        self.count += 1;
        let is_like = |other: &Step| {
            (other.phase, other.code, other.verdict) == (step.phase, step.code, step.verdict)
                && (&other.status, &other.reason, &other.url, &other.method)
                    == (&step.status, &step.reason, &step.url, &step.method)
        };
        match self.recent.last_mut() {
            Some(Series(first, repeats)) if is_like(first) => {
                repeats.push(Repeat(
                    step.at.unix_millis() - first.at.unix_millis(),
                    step.delay,
                    step.request_id.clone(),
                ));
            }
            _ => self.recent.push(Series(step.clone(), Vec::new())),
        }
    }

    /// Takes steps out if the recent ones have grown too many. Gives them with the number of the last.
    pub fn take_page(&mut self) -> Option<(i64, Vec<Series>)> {
        if self.recent.iter().map(Series::bytes).sum::<usize>() <= RECENT_BYTES {
            return None;
        }
        // The latest series stays if it has room, since the next steps probably repeat it.
        let latest = self.recent.pop_if(|latest| latest.bytes() <= RECENT_BYTES);
        let steps_left = latest.as_ref().map_or(0, |Series(_, repeats)| 1 + repeats.len() as i64);
        Some((self.count - steps_left, std::mem::replace(&mut self.recent, Vec::from_iter(latest))))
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
            method: Some("GET".into()),
            url: "https://a.example/job".into(),
            request_id: (n % 9 == 0).then(|| format!("r-{n}")),
            code: Some(if n % 50 == 7 { 502 } else { 200 }),
            status: Some("running".into()),
            verdict: Verdict::Pending,
            delay: Some(n as f64 / 8.0),
            reason: "pending".into(),
        };
        let (mut history, mut pages) = (History::default(), Vec::new());
        for n in 0..300 {
            history.push(&step(n));
            if let Some((last_step, page)) = history.take_page() {
                pages.push(page);
                assert_eq!(pages.iter().flatten().flat_map(Series::steps).count() as i64, last_step);
            }
        }
        assert!((15..45).contains(&pages.len()) && history.count == 300);
        let unpacked: Vec<_> = pages.iter().flatten().chain(&history.recent).flat_map(Series::steps).collect();
        assert_eq!(unpacked, (0..300).map(step).collect::<Vec<_>>());
    }
}
