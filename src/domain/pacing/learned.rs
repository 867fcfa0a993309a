//! The rate that an upstream accepts, learned from its refusals.
//!
//! Every refusal costs a pause, so the controller makes the most of each instead of sawing up and down. A *run* lasts
//! from the end of one pause to the next refusal. The first run searches, with a rate that grows quickly. Each run
//! gives an estimate of the limit; the next holds just under that for a while, and then climbs ever faster. The hold is
//! short until something bears the estimate out, so that a poor one is not kept for long.
//!
//! Lengths of time are in seconds here, as they are terms in formulas with rates.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;

/// A search starts no lower than this, which is as fast as one job can poll.
pub(super) const LEAST_SEARCH_RATE: f64 = 10.0;
const LEAST_RATE: f64 = 0.01;
const GREATEST_RATE: f64 = 1e6;
/// The share of the estimate that a run starts at.
const MARGIN: f64 = 0.94;
/// Two rates bear each other out if they differ by less than this factor.
const AGREEMENT: f64 = 1.12;
/// A hold under an estimate that is borne out lasts this many times the last pause, and for at least this many requests.
/// Pauses then take a small share of the time, and refusals a small share of the requests.
const HOLD_PER_PAUSE: f64 = 24.0;
const REQUESTS_PER_HOLD: f64 = 40.0;
const LONGEST_HOLD: f64 = 60.0;
/// A hold that tries out a new estimate lasts this many times the last pause.
const TRIAL_PER_PAUSE: f64 = 4.0;
const SHORTEST_HOLD: f64 = 5.0;
/// After a hold, the rate doubles in 0.75 of this time and is tenfold in 1.2. A shorter hold has a climb to match.
const LONGEST_CLIMB: f64 = 15.0;
/// Seconds for which a rate is kept after it last held a request back.
const MEMORY: f64 = 30.0;
/// The same for a search, which has found no limit to remember.
const SEARCH_MEMORY: f64 = 5.0;
/// Fewer requests than this, sent at their own pace, say nothing about a limit.
const FEWEST_REQUESTS_TO_JUDGE: f64 = 20.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Learned {
    /// The rate that this run started at. Zero until the first pause is over.
    base: f64,
    /// Seconds that this run takes to reach the estimate. None in a search.
    hold: Option<f64>,
    /// Seconds' worth of send times handed out in this run: a rate climbs only as far as it is used.
    used: f64,
    /// What the upstream took in the second before its first refusal, which is taken for the burst that it allows.
    burst: f64,
    /// Runs in a row that *missed*: they were refused well before they reached the estimate.
    misses: u8,
    accepted: f64,
    started_at: Time,
    /// The refusal before this run.
    previous_refusal: Time,
    /// The refusal that ended this run. It is judged after the pause, when every node has reported.
    refusal: Option<Time>,
    /// The latest send time that a request had to wait for.
    binding_until: Time,
}

impl Learned {
    /// The way back from an outage: a search from the bottom, unless the outage was a run of refusals to learn from.
    pub fn after_outage(self, now: Time) -> Learned {
        if self.refusal.is_some() {
            return self;
        }
        Learned { base: LEAST_SEARCH_RATE, burst: self.burst, ..Learned::default() }.starting(now, now)
    }

    pub fn rate(&self) -> f64 {
        self.rate_after(self.used)
    }

    fn rate_after(&self, seconds: f64) -> f64 {
        let growth = match self.hold {
            None => seconds,
            // Gains the margin by the end of the hold, and then grows with the cube of the time.
            Some(hold) => {
                let climbed = (seconds - hold).max(0.0) / hold.min(LONGEST_CLIMB);
                -MARGIN.ln() * (seconds / hold + 20.0 * climbed.powi(3))
            }
        };
        (self.base.max(LEAST_RATE) * growth.exp()).min(GREATEST_RATE)
    }

    pub fn forgotten_at(&self, paused_until: Time) -> Time {
        let memory = if self.hold.is_some() { MEMORY } else { SEARCH_MEMORY };
        self.binding_until.max(self.started_at).max(paused_until).plus(memory)
    }

    pub fn count_accepted(&mut self, requests: f64) {
        self.accepted += requests;
    }

    pub fn refused(&mut self, sent_at: Time) {
        // A straggler from before the pause has been learned from already.
        if sent_at >= self.started_at {
            self.refusal = self.refusal.max(Some(sent_at));
        }
    }

    /// Notes that `count` send times were handed out, and the last of them if it kept a request waiting.
    pub fn spend(&mut self, count: usize, kept_waiting: Option<Time>) {
        // At a very low rate one send time would otherwise leap over the whole climb.
        let longest_step = self.hold.map_or(1.0, |hold| hold.min(LONGEST_CLIMB));
        self.used += (count as f64 / self.rate()).min(longest_step);
        self.binding_until = self.binding_until.max(kept_waiting.unwrap_or_default());
    }

    /// The state to go on with when the pause ends: the next run, if this one was refused.
    pub fn resumed(&self, paused_until: Time, now: Time) -> Learned {
        let Some(refusal) = self.refusal else { return self.clone() };
        let was_binding = self.binding_until > self.started_at;
        let next = if self.base == 0.0 || (!was_binding && self.accepted < FEWEST_REQUESTS_TO_JUDGE) {
            let burst = self.accepted.max(0.0);
            Learned { base: (burst / 2.0).max(LEAST_SEARCH_RATE), burst, ..Learned::default() }
        } else if self.accepted < 1.0 {
            // Refused from the first request on: the pause was too short, whatever the rate.
            Learned { used: 0.0, ..self.clone() }
        } else {
            self.holding(refusal, paused_until.since(refusal))
        };
        next.starting(refusal, now)
    }

    fn starting(self, previous_refusal: Time, now: Time) -> Learned {
        Learned { accepted: 0.0, refusal: None, started_at: now, previous_refusal, ..self }
    }

    /// The run that holds under the limit shown by this one, which ended at `refusal`.
    fn holding(&self, refusal: Time, pause: f64) -> Learned {
        let length = refusal.since(self.started_at).max(0.001);
        let refused_rate = self.rate_after(length.min(self.used));
        let missed = self.hold.is_some_and(|hold| self.used < hold / 2.0);
        let estimate = self.estimate(refusal, length, missed).min(refused_rate);
        let agrees = |other: f64| (1.0 / AGREEMENT..AGREEMENT).contains(&(estimate / other));
        let is_borne_out = agrees(refused_rate) || (self.hold.is_some() && agrees(self.base / MARGIN));
        let hold = if is_borne_out {
            (pause * HOLD_PER_PAUSE).max(REQUESTS_PER_HOLD / estimate)
        } else {
            pause * TRIAL_PER_PAUSE
        };
        Learned {
            base: (estimate * MARGIN).max(LEAST_RATE),
            hold: Some(hold.clamp(SHORTEST_HOLD, LONGEST_HOLD)),
            burst: self.burst,
            misses: if missed { self.misses.saturating_add(1) } else { 0 },
            ..Learned::default()
        }
    }

    fn estimate(&self, refusal: Time, length: f64, missed: bool) -> f64 {
        // The allowance was spent at both refusals, so all that was accepted between them was earned between them.
        let proven = self.accepted / refusal.since(self.previous_refusal).max(length);
        let presumed = match self.hold {
            // Most limits are so many a second, with a burst of the same size.
            None => self.burst.min(self.accepted),
            // A window can take two bursts in a row, which makes an estimate too high.
            Some(_) if missed && self.burst < self.base => self.burst.max(self.halved_for_each_miss() / 2.0),
            // One short run may be chance, and costs only the margin.
            Some(_) if missed => self.halved_for_each_miss(),
            // The last estimate has stood for a good while.
            Some(hold) => self.rate_after(self.used.min(hold)),
        };
        // The burst is a guess. Each miss in a row puts less trust in what follows from it.
        let trust = if missed { 0.7_f64.powi(self.misses.into()) } else { 1.0 };
        let ceiling = self.rate() * trust;
        self.steepest_stretch(length).max(presumed).min(ceiling).max(proven)
    }

    /// This run's base, halved for each miss before it.
    fn halved_for_each_miss(&self) -> f64 {
        self.base * 0.5_f64.powi(self.misses.into())
    }

    /// In any stretch of time an upstream accepts at most its burst plus its rate times the stretch. This is the
    /// highest rate that follows from that, over the stretches that end with the last accepted request.
    fn steepest_stretch(&self, length: f64) -> f64 {
        const STEPS: u8 = 32;
        let length = length - 1.0 / self.rate();
        if length <= 0.0 || self.accepted < 2.0 {
            return 0.0;
        }
        let step = length / f64::from(STEPS);
        let starts = (0..STEPS).map(|index| f64::from(index) * step);
        let allowed_from = |from: f64| self.rate_after(from + step / 2.0) * step;
        // Some send times go unused, as when a commit is slow. They are taken to be spread evenly over the run.
        let share_sent = (self.accepted / starts.clone().map(allowed_from).sum::<f64>()).min(1.0);
        let mut beyond_burst = self.accepted - self.burst;
        let mut steepest = 0.0_f64;
        for from in starts {
            steepest = steepest.max(beyond_burst / (length - from));
            beyond_burst -= share_sent * allowed_from(from);
        }
        steepest
    }
}
