//! The scheduler's state, its round, and what each event does to it.

mod rows;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::mem;
use std::time::Duration;

use super::HORIZON;
use super::backlog::{STARTED_PER_NEW, Waiter};
use super::claim_plan::{ClaimPlan, lead_after};
use super::lane::LaneState;
use super::ledger::Ledger;
use super::messages::{ClaimedRow, Command, Conditions, SchedulerEvent, SlotRequester};
use super::serve::NodeState;
use crate::base::time::Time;
use crate::domain::pacing::Signal;
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::engine::budget::fairness::FairShares;
use crate::store::ClaimOrder;

const MAX_LANES_PER_CLAIM: usize = 256;
const MAX_ROWS_PER_CLAIM: usize = 1024;
/// A job that joins a paused lane has its deadline looked at after this, together with those that come meanwhile.
const EXPIRE_NEW_JOBS_AFTER: Duration = Duration::from_millis(500);

/// A claimed row that is not due yet.
struct Timer<Item> {
    lane: Lane,
    row: ClaimedRow,
    item: Item,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// Only these count towards the lane's claim plan.
    JustClaimed,
    KeptAfterRun,
}

pub struct Scheduler<Item, Requester> {
    node: NodeState<Item, Requester>,
    lanes: HashMap<Lane, LaneState<Item, Requester>>,
    /// Every upstream that has limits or a pace, whether or not it has work here.
    upstreams: HashMap<Lane, Upstream>,
    forget_upstreams_at: Time,
    /// By due time, and then in the order that they were set.
    timers: BTreeMap<(Time, u64), Timer<Item>>,
    timers_set: u64,
    /// Where in `timers` each row is that has kept its claim after a run.
    kept_timers: HashMap<i64, (Time, u64)>,
    lane_wakeups: BTreeSet<(Time, Lane)>,
    /// Lanes in which something has happened in this round.
    to_serve: Vec<Lane>,
    epoch: u64,
    // Of each of these commands only one is under way at a time. What gathers meanwhile shares the next.
    claiming_since: Option<Time>,
    is_reloading: bool,
    is_syncing: bool,
    is_expiring: bool,
}

impl<Item, Requester: SlotRequester> Scheduler<Item, Requester> {
    /// `slots` is for requests in flight, and `memory` for the bytes of claimed rows.
    pub fn new(slots: FairShares, memory: FairShares, epoch: u64) -> Self {
        Scheduler {
            node: NodeState::new(slots, Ledger::new(memory)),
            lanes: HashMap::new(),
            upstreams: HashMap::new(),
            forget_upstreams_at: Time(0),
            timers: BTreeMap::new(),
            timers_set: 0,
            kept_timers: HashMap::new(),
            lane_wakeups: BTreeSet::new(),
            to_serve: Vec::new(),
            epoch,
            claiming_since: None,
            is_reloading: false,
            is_syncing: false,
            is_expiring: false,
        }
    }

    /// Takes what has happened since the last round, and gives what is to be done.
    pub fn round(
        &mut self,
        events: impl IntoIterator<Item = SchedulerEvent<Item, Requester>>,
        conditions: &Conditions,
    ) -> std::vec::Drain<'_, Command<Item, Requester>> {
        let now = conditions.now;
        self.node.begin_round(conditions);
        for event in events {
            self.apply(event, now);
        }
        let has_lost_claims = mem::replace(&mut self.epoch, conditions.epoch) != conditions.epoch;
        if has_lost_claims || conditions.is_stopping {
            self.release_all_waiting(now);
        }
        // The rows that a stopping node has parked are given back when it leaves.
        if has_lost_claims || conditions.has_peers {
            self.node.ledger.to_release.extend(self.node.parking.take_all());
        }
        self.fire_timers(now);
        self.serve_lanes_awaiting_slot(conditions);
        self.serve_touched_lanes(conditions);
        self.order_claim(now);
        self.serve_touched_lanes(conditions);
        self.order_database_work();
        self.forget_idle_upstreams(now);
        self.node.commands.drain(..)
    }

    /// When the next round is needed if no event comes. It may be in the past.
    pub fn next_round_at(&self) -> Option<Time> {
        if self.node.has_used_all_starts() {
            return Some(Time(0));
        }
        let timer = self.timers.keys().next().map(|(due, _)| *due);
        let wakeup = self.lane_wakeups.first().map(|(at, _)| *at);
        timer.into_iter().chain(wakeup).min()
    }

    /// Whether a node that is stopping has something to wait for.
    pub fn is_busy(&self) -> bool {
        self.node.running > 0 || self.claiming_since.is_some() || self.is_syncing
    }

    pub fn parked_rows(&self) -> usize {
        self.node.parking.count()
    }

    /// The state of a lane in which something happens, and which is therefore served in this round.
    fn touch(&mut self, lane: Lane, now: Time) -> (&mut LaneState<Item, Requester>, &mut NodeState<Item, Requester>) {
        let new = |lane: &Lane| LaneState::new(lane.clone(), self.upstreams.get(lane), now);
        let state = self.lanes.entry(lane).or_insert_with_key(new);
        if !mem::replace(&mut state.is_to_be_served, true) {
            self.to_serve.push(state.lane().clone());
        }
        (state, &mut self.node)
    }

    fn lane(&mut self, lane: Lane, now: Time) -> &mut LaneState<Item, Requester> {
        self.touch(lane, now).0
    }

    fn apply(&mut self, event: SchedulerEvent<Item, Requester>, now: Time) {
        match event {
            SchedulerEvent::Due(_, _, due) if due > now + HORIZON => {}
            SchedulerEvent::Due(lane, priority, due) => {
                let state = self.lane(lane, now);
                state.note_unclaimed(priority, due, now);
                state.expire_at = state.expire_at.min(now + EXPIRE_NEW_JOBS_AFTER);
            }
            SchedulerEvent::Discovered(lanes) => {
                lanes.into_iter().for_each(|(lane, priority, due)| self.note_discovered(lane, priority, due, now));
            }
            SchedulerEvent::Revoked(key, claim) => {
                self.node.ledger.revoke(key, claim);
                self.node.parking.remove(key, claim);
            }
            SchedulerEvent::Asked(key, claim) => self.note_ask(key, claim, now),
            SchedulerEvent::UpstreamsChanged(upstreams) => {
                upstreams.into_iter().for_each(|upstream| self.update_upstream(upstream, now));
            }
            SchedulerEvent::AllUpstreams { upstreams, as_of } => self.replace_upstreams(upstreams, as_of, now),
            SchedulerEvent::Claimed { lanes, claim, epoch } => {
                if let Some(ordered_at) = self.claiming_since.take() {
                    self.node.claim_lead = lead_after(now.duration_since(ordered_at));
                }
                lanes.into_iter().for_each(|claimed| self.accept_claimed(claimed, claim, epoch, now));
            }
            SchedulerEvent::ClaimFailed(orders) => {
                self.claiming_since = None;
                for order in orders {
                    let state = self.lane(order.lane, now);
                    state.is_claiming = false;
                    state.note_unclaimed(order.priority, now, now);
                }
            }
            SchedulerEvent::Reloaded(rows) => {
                self.is_reloading = false;
                rows.into_iter().for_each(|(lane, row, read)| self.accept_reloaded(lane, row, read, now));
            }
            SchedulerEvent::ClaimedOnWrite { lane, row, claim, epoch } => {
                self.accept_claimed_on_write(lane, row, claim, epoch, now);
            }
            SchedulerEvent::Synced(grants) => {
                self.is_syncing = false;
                grants.into_iter().for_each(|(lane, grant)| self.lane(lane, now).limiter.granted(grant, now));
            }
            SchedulerEvent::SyncFailed(reports) => {
                self.is_syncing = false;
                reports.into_iter().for_each(|(lane, report)| self.lane(lane, now).limiter.sync_failed(report, now));
            }
            SchedulerEvent::Expired(next_deadlines) => {
                self.is_expiring = false;
                for (lane, deadline) in next_deadlines {
                    let state = self.lane(lane, now);
                    state.expire_at = state.expire_at.min(deadline);
                }
            }
            SchedulerEvent::SlotRequested { lane, priority, key, requester } => {
                self.lane(lane, now).backlog[priority].ready.push_back(Waiter::SlotRequest(key, requester));
            }
            SchedulerEvent::ReadyToSend { slot, requester } => {
                self.lane(slot.lane.clone(), now).ready_to_send.push_back((slot, requester));
            }
            SchedulerEvent::SlotReturned { slot, signal } => {
                let (state, node) = self.touch(slot.lane.clone(), now);
                node.take_slot_back(state, &slot, signal, now);
                if signal == Signal::Answered && !state.is_paused(now) {
                    state.paused_since = None;
                }
            }
            SchedulerEvent::RunEnded { lane, row, after } => self.end_run(lane, row, after, now),
        }
    }

    fn note_discovered(&mut self, lane: Lane, priority: Priority, due: Time, now: Time) {
        // Each discovery names the same idle and paused lanes again, and serving them would change nothing.
        if let Some(state) = self.lanes.get_mut(&lane)
            && state.backlog[priority]
                .unclaimed_due
                .is_some_and(|known| known <= due && (known > now || state.is_paused(now)))
        {
            state.unclaimed_seen_at = now;
        } else {
            self.lane(lane, now).note_unclaimed(priority, due, now);
        }
    }

    /// Moves the rows whose time has come into their lanes, and wakes the lanes that asked for it.
    fn fire_timers(&mut self, now: Time) {
        while let Some(entry) = self.timers.first_entry().filter(|entry| entry.key().0 <= now) {
            let timer = entry.remove();
            self.make_ready(timer, now);
        }
        while self.lane_wakeups.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, lane)) = self.lane_wakeups.pop_first()
        {
            self.lane(lane, now).wake_at = None;
        }
    }

    /// For a node that is stopping, or that was given up for dead and has lost its claims.
    fn release_all_waiting(&mut self, now: Time) {
        for timer in mem::take(&mut self.timers).into_values() {
            self.make_ready(timer, now);
        }
        let has_waiters = |state: &&LaneState<Item, Requester>| {
            state.backlog.ready_count() > 0 || !state.ready_to_send.is_empty() || !state.gatherings.is_empty()
        };
        let lanes: Vec<_> = self.lanes.values().filter(has_waiters).map(|state| state.lane().clone()).collect();
        for lane in lanes {
            let (state, node) = self.touch(lane, now);
            node.release_waiters(state, now);
        }
    }

    fn update_upstream(&mut self, upstream: Upstream, now: Time) {
        let known = self.upstreams.get(&upstream.lane);
        if known.is_some_and(|known| known.changed_at >= upstream.changed_at) {
            return;
        }
        let is_same =
            |known: &Upstream| known.limits == upstream.limits && known.pace.revision() == upstream.pace.revision();
        if !known.is_some_and(is_same) && self.lanes.contains_key(&upstream.lane) {
            self.lane(upstream.lane.clone(), now).apply_shared(&upstream, now);
        }
        self.upstreams.insert(upstream.lane.clone(), upstream);
    }

    fn replace_upstreams(&mut self, mut upstreams: Vec<Upstream>, as_of: Time, now: Time) {
        let stored: HashSet<_> = upstreams.iter().map(|upstream| upstream.lane.clone()).collect();
        let deleted = self.upstreams.values().filter(|known| known.changed_at < as_of && !stored.contains(&known.lane));
        let reset = |known: &Upstream| Upstream { changed_at: as_of, ..Upstream::unrestricted(known.lane.clone()) };
        upstreams.extend(deleted.map(reset));
        upstreams.into_iter().for_each(|upstream| self.update_upstream(upstream, now));
    }

    fn forget_idle_upstreams(&mut self, now: Time) {
        if now >= self.forget_upstreams_at {
            self.upstreams.retain(|_, upstream| upstream.idle_at().is_none_or(|idle_at| idle_at > now));
            self.forget_upstreams_at = now + HORIZON;
        }
    }

    fn serve_lanes_awaiting_slot(&mut self, conditions: &Conditions) {
        // Lanes that have waited for a slot come first. One that gets some and wants more goes behind all the others.
        let mut wanting_more = VecDeque::new();
        for _ in 0..self.node.awaiting_slot.len() {
            if !self.node.can_start_any() {
                break;
            }
            let Some(lane) = self.node.awaiting_slot.pop_front() else { break };
            let Some(state) = self.lanes.get_mut(&lane) else { continue };
            state.is_awaiting_slot = false;
            state.is_to_be_served = true;
            let slots_before = self.node.slots_used();
            self.serve(&lane, conditions);
            if self.node.slots_used() > slots_before && self.node.awaiting_slot.back() == Some(&lane) {
                wanting_more.extend(self.node.awaiting_slot.pop_back());
            }
        }
        self.node.awaiting_slot.append(&mut wanting_more);
    }

    fn serve_touched_lanes(&mut self, conditions: &Conditions) {
        let mut to_serve = mem::take(&mut self.to_serve);
        to_serve.drain(..).for_each(|lane| self.serve(&lane, conditions));
        self.to_serve = to_serve;
    }

    /// Serves the lane unless that has been done in this round, and forgets it if it is idle.
    fn serve(&mut self, lane: &Lane, conditions: &Conditions) {
        let Some(state) = self.lanes.get_mut(lane).filter(|state| state.is_to_be_served) else { return };
        state.is_to_be_served = false;
        let mut wake_at = self.node.serve(state, conditions);
        let idle_at = state.limiter.idle_at().filter(|_| !state.has_work());
        let is_idle = idle_at.is_some_and(|idle_at| idle_at <= conditions.now);
        wake_at = wake_at.into_iter().chain(idle_at).min().filter(|_| !is_idle);
        let earlier = mem::replace(&mut state.wake_at, wake_at);
        if earlier != wake_at {
            if let Some(earlier) = earlier {
                self.lane_wakeups.remove(&(earlier, lane.clone()));
            }
            self.lane_wakeups.extend(wake_at.map(|at| (at, lane.clone())));
        }
        if is_idle {
            self.lanes.remove(lane);
        }
    }

    /// One claim for the lanes that want one. They share it equally, so that a small one is not kept behind large ones.
    fn order_claim(&mut self, now: Time) {
        if self.claiming_since.is_some() || !self.node.may_send {
            return;
        }
        let mut orders = Vec::new();
        while orders.is_empty() && !self.node.awaiting_claim.is_empty() {
            let sharers = self.node.awaiting_claim.len().min(MAX_LANES_PER_CLAIM);
            for lane in self.node.awaiting_claim.drain(..sharers) {
                let Some(state) = self.lanes.get_mut(&lane) else { continue };
                state.is_awaiting_claim = false;
                let bytes = self.node.ledger.claimable_bytes(&state.account) / sharers;
                let own = orders_of(state, MAX_ROWS_PER_CLAIM / sharers, bytes, self.node.claim_lead, now);
                if !own.is_empty() {
                    state.is_claiming = true;
                    own.iter().for_each(|order| state.backlog[order.priority].unclaimed_due = None);
                    orders.extend(own);
                } else if !mem::replace(&mut state.is_to_be_served, true) {
                    // Its plan has changed while it waited, so it needs a new time to wake at.
                    self.to_serve.push(lane);
                }
            }
        }
        if !orders.is_empty() {
            self.claiming_since = Some(now);
            self.node.commands.push(Command::Claim { orders, epoch: self.epoch });
        }
    }

    fn order_database_work(&mut self) {
        let node = &mut self.node;
        if !self.is_reloading && !node.parking.to_reload.is_empty() {
            self.is_reloading = true;
            node.commands.push(Command::Reload(mem::take(&mut node.parking.to_reload)));
        }
        if !self.is_syncing && !node.reports.is_empty() {
            self.is_syncing = true;
            node.commands.push(Command::SyncPaces(mem::take(&mut node.reports)));
        }
        if !self.is_expiring && !node.to_expire.is_empty() {
            self.is_expiring = true;
            node.commands.push(Command::ExpirePausedJobs(mem::take(&mut node.to_expire).into_iter().collect()));
        }
        if !node.ledger.to_release.is_empty() {
            node.commands.push(Command::Release(mem::take(&mut node.ledger.to_release)));
        }
    }
}

/// An order for each priority that the lane is short of. They share the bytes as they share the requests.
fn orders_of<Item, Requester>(
    state: &LaneState<Item, Requester>,
    most_rows: usize,
    bytes: usize,
    lead: Duration,
    now: Time,
) -> Vec<ClaimOrder> {
    let order = |priority| match state.claim_plan(priority, lead, now) {
        ClaimPlan::Now { count, due_by } => {
            Some(ClaimOrder { lane: state.lane().clone(), priority, count: count.min(most_rows), bytes, due_by })
        }
        ClaimPlan::At(_) | ClaimPlan::Nothing => None,
    };
    let unclaimed = Priority::ALL.into_iter().filter(|&priority| !state.backlog[priority].is_parked_first());
    let mut orders: Vec<_> = unclaimed.filter_map(order).collect();
    let weight = |order: &ClaimOrder| if order.priority.is_started_work() { STARTED_PER_NEW } else { 1 };
    let total: usize = orders.iter().map(weight).sum();
    orders.iter_mut().for_each(|order| order.bytes = bytes / total * weight(order));
    orders
}
