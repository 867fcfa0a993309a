//! Spreading out the answers to a flood of callbacks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The time between the answers to one tenant's callbacks, once a burst is used up.
const SPACING: Duration = Duration::from_millis(2);

const BURST: u32 = 100;

/// Well under the time after which senders give up.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// A flood that was answered at once would come again at once, and take the threads that all tenants share. So each
/// callback takes effect without delay, but the answers to a flood are spread out.
#[derive(Default)]
pub struct AnswerPace {
    /// By tenant. Callbacks that name no job are counted together, under `None`.
    booked_until: HashMap<Option<String>, Instant>,
}

impl AnswerPace {
    pub fn delay_for(&mut self, tenant: Option<String>, now: Instant) -> Duration {
        let booked_until = self.booked_until.entry(tenant).or_insert(now);
        let backlog = booked_until.saturating_duration_since(now).min(SPACING * BURST + LONGEST_DELAY);
        *booked_until = now + backlog + SPACING;
        backlog.saturating_sub(SPACING * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_answers_to_a_flood_are_held_back_and_never_for_long() {
        let (mut pace, now) = (AnswerPace::default(), Instant::now());
        let delays: Vec<_> = (0..5000).map(|_| pace.delay_for(Some("busy".into()), now)).collect();
        assert_eq!([delays[100], delays[101], delays[4999]], [Duration::ZERO, SPACING, LONGEST_DELAY]);
        assert_eq!(pace.delay_for(Some("calm".into()), now), Duration::ZERO);
        assert_eq!(pace.delay_for(Some("busy".into()), now + LONGEST_DELAY + SPACING), Duration::ZERO);
    }
}
