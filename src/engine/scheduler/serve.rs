//! Serving one lane: starting what may start, and noting what the lane needs from the database.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use super::HORIZON;
use super::backlog::Waiter;
use super::claim_plan::{ClaimPlan, SHORTEST_LEAD};
use super::gathering::{Member, SharingKey};
use super::lane::LaneState;
use super::ledger::Ledger;
use super::messages::{ClaimedRow, Command, Conditions, SharedRow, Slot, SlotRequester};
use super::parking::Parking;
use crate::base::time::Time;
use crate::domain::pacing::{MaySend, Report, Signal};
use crate::domain::upstream::{Lane, Priority};
use crate::engine::budget::fairness::FairShares;

/// Requests start in small groups, between which replies are read. A node that is busy then has no more in flight than
/// it can see to, and their data stays in the processor's cache.
const STARTS_PER_ROUND: usize = 16;
/// Outcomes that wait to be recorded hold memory, so a slow database slows the sending too.
const MAX_UNRECORDED_OUTCOMES: usize = 1024;
/// A reply that waits for memory fills its socket's buffers. Hundreds would use up what the kernel allows all sockets.
const MAX_SLOTS_WHEN_OUT_OF_MEMORY: usize = 32;
/// A request that has not left this long after it got its slot queues for another, if its lane has a rate. Several
/// nodes could otherwise each send a backlog of them at the full rate.
const PACED_SLOT_LIFE: Duration = Duration::from_millis(250);
/// Nothing announces that other lanes have given memory back.
const RETRY_CLAIM_AFTER: Duration = Duration::from_millis(250);
/// A paused lane knows its next deadline, and learns of the jobs that this node stores. This is how soon it notices
/// those of a node that has died.
const EXPIRE_AT_LEAST_EVERY: Duration = Duration::from_secs(30);
/// When the upstream's pauses end this soon after they began, no job times out in them: each gets its poll afterwards.
const SHORT_PAUSE: Duration = Duration::from_secs(10);

/// What the lanes of one node share.
pub struct NodeState<Item, Requester> {
    slots: FairShares,
    pub ledger: Ledger,
    pub parking: Parking,
    pub running: usize,
    /// The lease holds, and the node is not stopping.
    pub may_send: bool,
    is_recording_in_time: bool,
    starts_left: usize,
    /// Longest first.
    pub awaiting_slot: VecDeque<Lane>,
    pub awaiting_claim: VecDeque<Lane>,
    /// How long before a row is due it is claimed.
    pub claim_lead: Duration,
    pub reports: Vec<(Lane, Report)>,
    /// Paused lanes, and when their pauses began.
    pub to_expire: BTreeMap<Lane, Time>,
    pub commands: Vec<Command<Item, Requester>>,
}

impl<Item, Requester: SlotRequester> NodeState<Item, Requester> {
    pub fn new(slots: FairShares, ledger: Ledger) -> Self {
        NodeState {
            slots,
            ledger,
            parking: Parking::default(),
            running: 0,
            may_send: false,
            is_recording_in_time: true,
            starts_left: STARTS_PER_ROUND,
            awaiting_slot: VecDeque::new(),
            awaiting_claim: VecDeque::new(),
            claim_lead: SHORTEST_LEAD,
            reports: Vec::new(),
            to_expire: BTreeMap::new(),
            commands: Vec::new(),
        }
    }

    pub fn begin_round(&mut self, conditions: &Conditions) {
        self.may_send = conditions.has_lease && !conditions.is_stopping;
        self.is_recording_in_time = conditions.unrecorded_outcomes < MAX_UNRECORDED_OUTCOMES;
        self.starts_left = STARTS_PER_ROUND;
    }

    pub fn has_used_all_starts(&self) -> bool {
        self.starts_left == 0
    }

    pub fn slots_used(&self) -> usize {
        self.slots.used()
    }

    pub fn can_start_any(&self) -> bool {
        self.may_send && self.is_recording_in_time && self.starts_left > 0 && self.slots.used() < self.slots.total()
    }

    pub fn take_slot_back(&mut self, state: &mut LaneState<Item, Requester>, slot: &Slot, signal: Signal, now: Time) {
        self.slots.give_back(slot.lane.tenant(), 1);
        state.slots_held -= 1;
        state.limiter.observe(slot.key, slot.given_at, signal, now);
    }

    /// Gives back the claims of the lane's due rows, and refuses the running rows that wait to send.
    pub fn release_waiters(&mut self, state: &mut LaneState<Item, Requester>, now: Time) {
        while let Some((slot, _)) = state.ready_to_send.pop_front() {
            self.take_slot_back(state, &slot, Signal::NotSent, now);
        }
        for waiter in state.backlog.take_all_ready() {
            if let Waiter::Row(row, _) = waiter {
                self.ledger.release(&mut state.account, row);
            }
        }
        for row in state.gatherings.take_all() {
            self.ledger.release(&mut state.account, row);
        }
    }

    /// For a row whose poll may be shared. It needs no slot until it is known with whom.
    pub fn prepare(&mut self, state: &mut LaneState<Item, Requester>, row: ClaimedRow, item: Item) {
        self.running += 1;
        state.gatherings.preparing.insert(row.key);
        self.commands.push(Command::Prepare { lane: state.lane().clone(), row, item });
    }

    /// Lets go of the gathered rows that were canceled or have an ask on them, and queues the turns that the rest want.
    fn gather(&mut self, state: &mut LaneState<Item, Requester>, now: Time) {
        let ledger = &mut self.ledger;
        for row in state.gatherings.remove_if(|row| ledger.claim_on(row.key) != Some(row.claim)) {
            ledger.remove(&mut state.account, &row);
        }
        for row in state.gatherings.remove_if(|row| ledger.asked.contains(&row.key)) {
            ledger.release(&mut state.account, ClaimedRow { due: now.min(row.due), ..row });
        }
        let turns = state.gatherings.ask_for_turns(now).into_iter().map(Waiter::Shared);
        state.backlog[Priority::SharedPoll].ready.extend(turns);
    }

    /// Gives the time at which to serve the lane again if nothing happens in it.
    pub fn serve(&mut self, state: &mut LaneState<Item, Requester>, conditions: &Conditions) -> Option<Time> {
        let now = conditions.now;
        let wake_times = if state.is_paused(now) {
            // A paused lane holds nothing, so its jobs cost no memory and any node can time them out.
            self.release_waiters(state, now);
            self.parking.release_lane(&mut self.ledger, state);
            [state.limiter.paused_until(now), self.plan_expiry(state, now), None]
        } else if state.limits.queueing_since.is_some() {
            self.release_waiters(state, now);
            [None; 3]
        } else {
            self.gather(state, now);
            [self.confirm_sends(state, now), self.start_ready(state, conditions), self.plan_claim(state, conditions)]
        };
        // Send times are reserved only for requests that nothing else holds back.
        let lacks_slot = state.is_awaiting_slot && !self.has_used_all_starts();
        let waiting = if lacks_slot || is_full(state, conditions) { 0 } else { state.backlog.ready_count() };
        if let Some(report) = state.limiter.report(waiting, now) {
            self.reports.push((state.lane().clone(), report));
        }
        wake_times
            .into_iter()
            .chain([state.limiter.next_report_at(waiting), state.gatherings.next_change(now)])
            .flatten()
            .min()
    }

    /// Gives the time at which to look for jobs that have run out of time.
    fn plan_expiry(&mut self, state: &mut LaneState<Item, Requester>, now: Time) -> Option<Time> {
        if state.paused_since.is_none() {
            state.expire_at = now;
        }
        let paused_since = *state.paused_since.get_or_insert(now);
        // No claim is made that would show that the rows are gone, but discovery would have named them by now.
        if state.unclaimed_seen_at + 2 * HORIZON < now {
            state.backlog.forget_unclaimed();
        }
        state.backlog.earliest_unclaimed()?;
        if !state.limits.paused && state.limiter.paused_until(now) <= Some(paused_since + SHORT_PAUSE) {
            return None;
        }
        if state.expire_at <= now {
            self.to_expire.insert(state.lane().clone(), paused_since);
            state.expire_at = now + EXPIRE_AT_LEAST_EVERY;
        }
        Some(state.expire_at)
    }

    /// Lets requests leave that are ready to. Gives the time at which the next one may.
    fn confirm_sends(&mut self, state: &mut LaneState<Item, Requester>, now: Time) -> Option<Time> {
        while let Some((slot, requester)) = state.ready_to_send.pop_front() {
            let has_expired = state.limiter.rate().is_some() && slot.given_at + PACED_SLOT_LIFE < now;
            if has_expired || !self.may_send || self.ledger.claim_on(slot.key).is_none() {
                self.take_slot_back(state, &slot, Signal::NotSent, now);
                state.backlog[slot.priority].ready.push_front(Waiter::SlotRequest(slot.key, requester));
            } else if let Some(later) = state.limiter.space_send(state.limits.requests_per_second, now) {
                state.ready_to_send.push_front((slot, requester));
                return Some(later);
            } else {
                let slot = Slot { given_at: now, is_confirmed: true, ..slot };
                self.commands.push(Command::GiveSlot { slot, requester });
            }
        }
        None
    }

    /// Gives the time at which the lane's pace allows more.
    fn start_ready(&mut self, state: &mut LaneState<Item, Requester>, conditions: &Conditions) -> Option<Time> {
        loop {
            let priority = state.backlog.whose_turn()?;
            if self.is_void(state, state.backlog[priority].ready.front()?, conditions.now) {
                match state.backlog[priority].ready.pop_front()? {
                    Waiter::Row(row, _) => self.ledger.remove(&mut state.account, &row),
                    Waiter::Shared(key) => state.gatherings.drop_turn(&key),
                    Waiter::SlotRequest(..) => {}
                }
                continue;
            }
            if is_full(state, conditions) {
                return None;
            }
            if !self.can_start_any() || self.slots.headroom(state.lane().tenant(), state.slots_held) == 0 {
                if !mem::replace(&mut state.is_awaiting_slot, true) {
                    self.awaiting_slot.push_back(state.lane().clone());
                }
                return None;
            }
            match state.limiter.try_send(conditions.now) {
                MaySend::Now => {}
                MaySend::At(time) => return Some(time),
                MaySend::AfterSync => return None,
            }
            let waiter = state.backlog.take_turn(priority)?;
            self.start(state, priority, waiter, conditions.now);
        }
    }

    fn is_void(&self, state: &LaneState<Item, Requester>, waiter: &Waiter<Item, Requester>, now: Time) -> bool {
        match waiter {
            Waiter::Row(row, _) => self.ledger.claim_on(row.key) != Some(row.claim),
            Waiter::Shared(key) => !state.gatherings.wants_turn(key, now),
            Waiter::SlotRequest(key, requester) => requester.has_given_up() || self.ledger.claim_on(*key).is_none(),
        }
    }

    fn start(
        &mut self,
        state: &mut LaneState<Item, Requester>,
        priority: Priority,
        waiter: Waiter<Item, Requester>,
        now: Time,
    ) {
        state.slots_held += 1;
        self.slots.take(state.lane().tenant(), 1);
        self.starts_left -= 1;
        let needs_confirming = state.limits.requests_per_second.is_some();
        let lane = state.lane().clone();
        let slot = |key| Slot { lane, priority, key, given_at: now, needs_confirming, is_confirmed: false };
        let command = match waiter {
            Waiter::SlotRequest(key, requester) => Command::GiveSlot { slot: slot(key), requester },
            Waiter::Row(row, item) => self.run(state, row, item, slot(row.key)),
            Waiter::Shared(key) => self.run_gathered(state, &key, slot, now),
        };
        self.commands.push(command);
    }

    fn may_keep_claim(&self, state: &LaneState<Item, Requester>, row: &ClaimedRow, now: Time) -> bool {
        state.may_keep_claim(row, now) && self.ledger.is_within_share(&state.account)
    }

    fn run(
        &mut self,
        state: &LaneState<Item, Requester>,
        row: ClaimedRow,
        item: Item,
        slot: Slot,
    ) -> Command<Item, Requester> {
        self.running += 1;
        let may_keep_claim = self.may_keep_claim(state, &row, slot.given_at);
        Command::Run { row, item, slot, may_keep_claim, is_capped: state.limits.max_active_jobs.is_some() }
    }

    /// A lone job sends its own poll.
    fn run_gathered(
        &mut self,
        state: &mut LaneState<Item, Requester>,
        key: &SharingKey,
        slot: impl FnOnce(i64) -> Slot,
        now: Time,
    ) -> Command<Item, Requester> {
        let members = state.gatherings.take_turn(key, now);
        let slot = slot(members.first().expect("a gathering that wants a turn has a job to send").row.key);
        // The length of the URL may have left some behind.
        self.gather(state, now);
        let members = match <[Member<Item>; 1]>::try_from(members) {
            Ok([Member { row, item, .. }]) => return self.run(state, row, item, slot),
            Err(members) => members,
        };
        self.running += members.len();
        let split = |Member { row, item, .. }: Member<Item>| {
            (SharedRow { row, may_keep_claim: self.may_keep_claim(state, &row, now) }, item)
        };
        let (rows, items) = members.into_iter().map(split).unzip();
        Command::RunShared { rows, items, slot }
    }

    /// Gives the time at which to plan again.
    fn plan_claim(&mut self, state: &mut LaneState<Item, Requester>, conditions: &Conditions) -> Option<Time> {
        let priorities = Priority::ALL.into_iter().filter(|_| !conditions.is_stopping);
        priorities.filter_map(|priority| self.plan_claim_of(state, priority, conditions.now)).min()
    }

    fn plan_claim_of(&mut self, state: &mut LaneState<Item, Requester>, priority: Priority, now: Time) -> Option<Time> {
        match state.claim_plan(priority, self.claim_lead, now) {
            ClaimPlan::Now { .. } if self.ledger.claimable_bytes(&state.account) == 0 => Some(now + RETRY_CLAIM_AFTER),
            ClaimPlan::Now { count, due_by } if state.backlog[priority].is_parked_first() => {
                self.parking.reload(&mut self.ledger, state, priority, count, due_by);
                // The lane is served again when those rows come. If there were none, nothing else would wake it.
                (state.backlog[priority].reloading == 0).then(|| self.plan_claim_of(state, priority, now)).flatten()
            }
            ClaimPlan::Now { .. } => {
                if !mem::replace(&mut state.is_awaiting_claim, true) {
                    self.awaiting_claim.push_back(state.lane().clone());
                }
                None
            }
            ClaimPlan::At(time) => Some(time),
            ClaimPlan::Nothing => None,
        }
    }
}

fn is_full<Item, Requester>(state: &LaneState<Item, Requester>, conditions: &Conditions) -> bool {
    state.slots_held >= state.max_concurrent()
        || (state.slots_held >= MAX_SLOTS_WHEN_OUT_OF_MEMORY && (conditions.is_out_of_memory)(state.lane()))
}
