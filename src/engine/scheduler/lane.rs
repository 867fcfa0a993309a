//! What a node knows of one lane.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Backlog;
use super::claim_plan::{ClaimPlan, Demand, MAX_TARGET};
use super::gathering::Gatherings;
use super::ledger::LaneAccount;
use super::messages::{ClaimedRow, Slot};
use crate::base::time::Time;
use crate::domain::pacing::LocalLimiter;
use crate::domain::upstream::{DEFAULT_MAX_CONCURRENT, Lane, Limits, Priority, Upstream};

/// A row keeps its claim for this long at most while others of its lane are overdue in the database.
const LONGEST_CLAIM_IN_A_BACKLOG: Duration = Duration::from_secs(2);
/// A row in the database that is less late than this is only waiting for the next claim.
const OVERDUE_AFTER: Duration = Duration::from_millis(100);
/// Polls that may be shared are claimed this much sooner, so that a request which leaves can take them along.
const TAKE_ALONG_WITHIN: Duration = Duration::from_secs(2);

pub struct LaneState<Item, Requester> {
    pub account: LaneAccount,
    pub limits: Limits,
    pub limiter: LocalLimiter,

    pub backlog: Backlog<Item, Requester>,
    pub gatherings: Gatherings<Item>,
    /// When the database last showed that the lane has an unclaimed row.
    pub unclaimed_seen_at: Time,
    /// Requests that have a slot, and wait for their moment to leave.
    pub ready_to_send: VecDeque<(Slot, Requester)>,
    pub slots_held: usize,

    /// The start of the present run of pauses, which ends when the upstream answers again.
    pub paused_since: Option<Time>,
    /// When to look for jobs that have run out of time, if the lane is paused then.
    pub expire_at: Time,

    /// When to serve the lane again if nothing happens in it.
    pub wake_at: Option<Time>,
    // These three say which of the scheduler's queues the lane is in.
    pub is_to_be_served: bool,
    pub is_awaiting_slot: bool,
    pub is_awaiting_claim: bool,
    /// The database is working on a claim for it.
    pub is_claiming: bool,
}

impl<Item, Requester> LaneState<Item, Requester> {
    pub fn new(lane: Lane, upstream: Option<&Upstream>, now: Time) -> Self {
        let mut state = LaneState {
            account: LaneAccount { lane, bytes: 0 },
            limits: Limits::default(),
            limiter: LocalLimiter::default(),
            backlog: Backlog::new(),
            gatherings: Gatherings::new(),
            unclaimed_seen_at: now,
            ready_to_send: VecDeque::new(),
            slots_held: 0,
            paused_since: None,
            expire_at: now,
            wake_at: None,
            is_to_be_served: false,
            is_awaiting_slot: false,
            is_awaiting_claim: false,
            is_claiming: false,
        };
        if let Some(upstream) = upstream {
            state.apply_shared(upstream, now);
        }
        // The pause began before this node knew the lane, and a paused upstream's row is seldom written again.
        state.paused_since = upstream.filter(|_| state.is_paused(now)).map(|upstream| upstream.changed_at);
        state
    }

    pub fn lane(&self) -> &Lane {
        &self.account.lane
    }

    pub fn apply_shared(&mut self, upstream: &Upstream, now: Time) {
        self.limits = upstream.limits;
        self.limiter.apply_shared(&upstream.pace, self.limits.requests_per_second, now);
    }

    pub fn is_paused(&self, now: Time) -> bool {
        self.limits.paused || self.limiter.paused_until(now).is_some()
    }

    pub fn max_concurrent(&self) -> usize {
        self.limits.max_concurrent.unwrap_or(DEFAULT_MAX_CONCURRENT) as usize
    }

    pub fn note_unclaimed(&mut self, priority: Priority, due: Time, now: Time) {
        let known = &mut self.backlog[priority].unclaimed_due;
        *known = Some(known.map_or(due, |known| known.min(due)));
        self.unclaimed_seen_at = now;
    }

    pub fn may_keep_claim(&self, row: &ClaimedRow, now: Time) -> bool {
        now < row.claimed_at + LONGEST_CLAIM_IN_A_BACKLOG || !self.has_stored_backlog(now)
    }

    /// A row that is claimed on writing must not pass a backlog, or add to one that other nodes cannot reach.
    pub fn is_behind(&self, now: Time) -> bool {
        self.has_stored_backlog(now) || self.backlog.ready_count() >= 2 * MAX_TARGET
    }

    fn has_stored_backlog(&self, now: Time) -> bool {
        self.backlog.earliest_stored().is_some_and(|due| due + OVERDUE_AFTER <= now)
    }

    pub fn claim_plan(&self, priority: Priority, lead: Duration, now: Time) -> ClaimPlan {
        let tier = &self.backlog[priority];
        let Some(next_due) = tier.stored_due() else { return ClaimPlan::Nothing };
        let must_wait = self.is_claiming && !tier.is_parked_first();
        if must_wait || self.is_paused(now) || self.limits.queueing_since.is_some() {
            return ClaimPlan::Nothing;
        }
        let ready = tier.ready.len() + tier.reloading;
        if priority == Priority::SharedPoll {
            // The lane's limits count requests, each of which may be for hundreds of rows.
            let (due, early) = self.gatherings.due_and_early(now);
            let demand = Demand { next_due, ready: ready + due, early, rate: None, max_concurrent: MAX_TARGET };
            return demand.plan(lead + TAKE_ALONG_WITHIN, now);
        }
        let demand = Demand {
            next_due,
            ready,
            early: tier.early,
            rate: self.limiter.rate(),
            max_concurrent: self.max_concurrent(),
        };
        demand.plan(lead, now)
    }

    pub fn has_work(&self) -> bool {
        let has_waiters = self.backlog.ready_count() > 0 || self.backlog.earliest_stored().is_some();
        self.account.bytes > 0 || self.slots_held > 0 || has_waiters || self.is_claiming
    }
}
