//! How much of a lane to claim, and when. Each priority has its own plan, as any one may get all of the requests.
//!
//! A lane is claimed only as fast as it is served, so a backlog stays in the database, where it costs no memory and any
//! node can take it. Its *target* is the number of claimed rows that keeps it busy from one claim to the next: what its
//! rate sends in 0.7 s (the half second that a claim looks ahead, and time for the claim itself), or two rounds of its
//! concurrent requests, whichever is less. The spare rows on top keep a very slow or narrow lane from needing a claim
//! for each request. The next claim is made when half of the target is used up, so that it is back before the rest is.

use std::time::Duration;

use crate::base::time::Time;

pub const MAX_TARGET: usize = 512;
const RATE_SPAN: Duration = Duration::from_millis(700);
const SPARE_ROWS_AT_A_RATE: usize = 4;
const SPARE_ROWS_AT_A_CONCURRENCY: usize = 16;

/// Rows are claimed once the first is due within the *lead*, together with those that are due this soon after that.
const CLAIM_SPAN: Duration = Duration::from_millis(250);
pub const SHORTEST_LEAD: Duration = Duration::from_millis(250);
const LONGEST_LEAD: Duration = Duration::from_secs(1);
/// Both of these, for a lane that has its target already, in rows that are not due yet.
const CLAIM_JUST_IN_TIME: Duration = Duration::from_millis(20);

/// A lane may have to wait for the claim that is under way and then for its own, so a slow or distant database needs a
/// longer lead.
pub fn lead_after(claim_took: Duration) -> Duration {
    (3 * claim_took).clamp(SHORTEST_LEAD, LONGEST_LEAD)
}

#[derive(Debug, PartialEq)]
pub enum ClaimPlan {
    Now {
        count: usize,
        due_by: Time,
    },
    /// Plan again then.
    At(Time),
    /// Plan again when something has happened in the lane.
    Nothing,
}

pub struct Demand {
    /// When the earliest unclaimed row is due.
    pub next_due: Time,
    /// Claimed rows that are due.
    pub ready: usize,
    /// Rows that were claimed ahead of their time, and are not due yet.
    pub early: usize,
    /// Requests a second, if the lane has a rate.
    pub rate: Option<f64>,
    pub max_concurrent: usize,
}

impl Demand {
    pub fn plan(&self, lead: Duration, now: Time) -> ClaimPlan {
        let target = self.target();
        let claimed = self.ready + self.early;
        if self.next_due > now + lead {
            ClaimPlan::At(self.next_due - lead)
        } else if claimed <= target / 2 {
            ClaimPlan::Now { count: target - claimed, due_by: now + lead + CLAIM_SPAN }
        } else if self.next_due > now + CLAIM_JUST_IN_TIME {
            ClaimPlan::At(self.next_due - CLAIM_JUST_IN_TIME)
        } else if self.ready <= target / 2 {
            // Rows that were claimed early must not keep out one that is due before them.
            ClaimPlan::Now { count: target - self.ready, due_by: now + 2 * CLAIM_JUST_IN_TIME }
        } else {
            ClaimPlan::Nothing
        }
    }

    fn target(&self) -> usize {
        let at_rate = |rate: f64| (rate * RATE_SPAN.as_secs_f64()) as usize + SPARE_ROWS_AT_A_RATE;
        let at_concurrency = 2 * self.max_concurrent + SPARE_ROWS_AT_A_CONCURRENCY;
        self.rate.map_or(MAX_TARGET, at_rate).min(at_concurrency).min(MAX_TARGET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_claims_what_it_can_serve_shortly_before_it_is_due() {
        let at = |millis: i64| Time(millis * 1000);
        let now = |count, due_by| ClaimPlan::Now { count, due_by: at(due_by) };
        for (next_due, ready, early, rate, max_concurrent, expected) in [
            (1000, 0, 0, None, 256, ClaimPlan::At(at(750))),
            (250, 0, 0, None, 256, now(512, 500)),
            (0, 0, 0, Some(10.0), 256, now(11, 500)),
            (0, 9, 0, None, 1, now(9, 500)),
            (0, 10, 0, None, 1, ClaimPlan::Nothing),
            (100, 0, 18, None, 1, ClaimPlan::At(at(80))),
            (0, 0, 18, None, 1, now(18, 40)),
        ] {
            let demand = Demand { next_due: at(next_due), ready, early, rate, max_concurrent };
            assert_eq!(demand.plan(SHORTEST_LEAD, at(0)), expected, "due at {next_due}, {ready} ready, {early} early");
        }
    }
}
