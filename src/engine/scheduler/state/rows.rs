//! The way of a claimed row: from its claim to a timer or its lane's queue, and on from the end of its run.

use std::time::Duration;

use super::{Origin, Scheduler, Timer};
use crate::base::time::Time;
use crate::domain::upstream::{Lane, Priority};
use crate::engine::scheduler::HORIZON;
use crate::engine::scheduler::backlog::Waiter;
use crate::engine::scheduler::gathering::Member;
use crate::engine::scheduler::ledger::ROW_OVERHEAD_BYTES;
use crate::engine::scheduler::messages::{AfterRun, ClaimedLane, ClaimedRow, Command, NewRow, SlotRequester};
use crate::store::Claim;

/// Once a lane is behind, no row is claimed on writing for this long.
const REFUSE_CLAIMED_ROWS_FOR: Duration = Duration::from_secs(1);

impl<Item, Requester: SlotRequester> Scheduler<Item, Requester> {
    pub(super) fn accept_claimed(&mut self, claimed: ClaimedLane<Item>, claim: Claim, epoch: u64, now: Time) {
        let ClaimedLane { lane, priority, rows, next_due, upstream } = claimed;
        if let Some(upstream) = upstream {
            self.update_upstream(upstream, now);
        }
        let state = self.lane(lane.clone(), now);
        state.is_claiming = false;
        if let Some(due) = next_due.filter(|&due| due <= now + HORIZON) {
            state.note_unclaimed(priority, due, now);
        }
        for new in rows {
            let row = claimed_row(&new, priority, claim, now);
            if epoch == self.epoch {
                self.accept_row(lane.clone(), row, new.item, now);
            } else {
                self.node.ledger.to_release.push((lane.clone(), row));
            }
        }
    }

    pub(super) fn accept_claimed_on_write(
        &mut self,
        lane: Lane,
        new: NewRow<Item>,
        claim: Claim,
        epoch: u64,
        now: Time,
    ) {
        let row = claimed_row(&new, Priority::WEBHOOK, claim, now);
        let (state, node) = self.touch(lane.clone(), now);
        let is_behind = state.is_behind(now) || node.ledger.claimable_bytes(&state.account) == 0;
        if is_behind {
            node.commands.push(Command::RefuseClaimedRowsUntil(now + REFUSE_CLAIMED_ROWS_FOR));
        }
        if epoch == self.epoch && !is_behind {
            self.accept_row(lane, row, new.item, now);
        } else {
            self.node.ledger.to_release.push((lane, row));
        }
    }

    pub(super) fn accept_reloaded(&mut self, lane: Lane, parked: ClaimedRow, read: Option<NewRow<Item>>, now: Time) {
        let (state, node) = self.touch(lane.clone(), now);
        state.backlog[parked.priority].reloading -= 1;
        let Some(new) = read.filter(|_| node.ledger.claim_on(parked.key) == Some(parked.claim)) else {
            return node.ledger.release(&mut state.account, parked);
        };
        let row = claimed_row(&new, parked.priority, parked.claim, now);
        // It was woken for an ask that its last run had taken already.
        if row.due > parked.due {
            return self.park_in(lane.clone(), lane, parked, row, now);
        }
        node.ledger.resize(&mut state.account, parked.bytes, 0);
        self.accept_row(lane, row, new.item, now);
    }

    fn accept_row(&mut self, lane: Lane, row: ClaimedRow, item: Item, now: Time) {
        let (state, node) = self.touch(lane.clone(), now);
        node.ledger.add(&mut state.account, &row);
        if row.priority == Priority::SharedPoll {
            node.prepare(state, row, item);
        } else if row.due <= now {
            state.backlog[row.priority].ready.push_back(Waiter::Row(row, item));
        } else {
            state.backlog[row.priority].early += 1;
            self.set_timer(Timer { lane, row, item, origin: Origin::JustClaimed });
        }
    }

    /// The job must be read again to see the ask: at once if it waits for a later run, and else after the run.
    pub(super) fn note_ask(&mut self, key: i64, claim: Claim, now: Time) {
        if let Some((lane, row)) = self.node.parking.remove(key, claim) {
            let (state, node) = self.touch(lane, now);
            return node.parking.park(state, ClaimedRow { due: row.due.min(now), ..row });
        }
        if self.node.ledger.claim_on(key) != Some(claim) {
            return;
        }
        let place = self.kept_timers.remove(&key);
        // The timer of a claim that was revoked stays until its time.
        let place = place.filter(|place| self.timers.get(place).is_some_and(|timer| timer.row.claim == claim));
        if let Some(Timer { lane, row, .. }) = place.and_then(|place| self.timers.remove(&place)) {
            let (state, node) = self.touch(lane, now);
            node.ledger.release(&mut state.account, ClaimedRow { due: now, ..row });
        } else {
            self.node.ledger.asked.insert(key);
            // The row may be in a gathering, which lets go of it when its lane is served.
            let gathering = self.lanes.values().filter(|state| !state.gatherings.is_empty());
            for lane in gathering.map(|state| state.lane().clone()).collect::<Vec<_>>() {
                self.touch(lane, now);
            }
        }
    }

    pub(super) fn end_run(&mut self, lane: Lane, row: ClaimedRow, after: AfterRun<Item>, now: Time) {
        let (state, node) = self.touch(lane, now);
        node.running -= 1;
        state.gatherings.preparing.remove(&row.key);
        match after {
            AfterRun::Prepared { item, sharing, bytes } => {
                let prepared = ClaimedRow { bytes: bytes + ROW_OVERHEAD_BYTES, ..row };
                node.ledger.resize(&mut state.account, row.bytes, prepared.bytes);
                match sharing {
                    Some(sharing) => state.gatherings.add(Member { row: prepared, item, sharing }),
                    None => {
                        let lane = state.lane().clone();
                        self.keep_until_due(lane, prepared, item, now);
                    }
                }
            }
            AfterRun::KeepClaim { item, lane, priority, due, bytes } => {
                let kept = ClaimedRow { priority, due, bytes: bytes + ROW_OVERHEAD_BYTES, ..row };
                node.ledger.resize(&mut state.account, row.bytes, 0);
                let (state, node) = self.touch(lane.clone(), now);
                node.ledger.resize(&mut state.account, 0, kept.bytes);
                if priority == Priority::SharedPoll {
                    node.prepare(state, kept, item);
                } else {
                    self.keep_until_due(lane, kept, item, now);
                }
            }
            AfterRun::Park { lane: next_lane, priority, due } => {
                let lane = state.lane().clone();
                self.park_in(lane, next_lane, row, ClaimedRow { priority, due, ..row }, now);
            }
            AfterRun::ClaimGone => node.ledger.remove(&mut state.account, &row),
            AfterRun::ReleaseClaim => node.ledger.release(&mut state.account, row),
        }
    }

    /// Takes `held` out of the ledger of its lane, and parks it as `row` in `next_lane`.
    fn park_in(&mut self, lane: Lane, next_lane: Lane, held: ClaimedRow, row: ClaimedRow, now: Time) {
        let (state, node) = self.touch(lane, now);
        let due = if node.ledger.asked.contains(&row.key) { row.due.min(now) } else { row.due };
        let is_revoked = node.ledger.claim_on(row.key) != Some(row.claim);
        node.ledger.remove(&mut state.account, &held);
        if !is_revoked {
            let (state, node) = self.touch(next_lane, now);
            node.parking.park(state, ClaimedRow { due, ..row });
        }
    }

    fn keep_until_due(&mut self, lane: Lane, row: ClaimedRow, item: Item, now: Time) {
        self.set_timer(Timer { lane, row, item, origin: Origin::KeptAfterRun });
        if self.node.ledger.asked.remove(&row.key) {
            self.note_ask(row.key, row.claim, now);
        }
    }

    fn set_timer(&mut self, timer: Timer<Item>) {
        self.timers_set += 1;
        let place = (timer.row.due, self.timers_set);
        if timer.origin == Origin::KeptAfterRun {
            self.kept_timers.insert(timer.row.key, place);
        }
        self.timers.insert(place, timer);
    }

    pub(super) fn make_ready(&mut self, timer: Timer<Item>, now: Time) {
        self.kept_timers.remove(&timer.row.key);
        let tier = &mut self.lane(timer.lane, now).backlog[timer.row.priority];
        tier.early -= usize::from(timer.origin == Origin::JustClaimed);
        tier.ready.push_back(Waiter::Row(timer.row, timer.item));
    }
}

fn claimed_row<Item>(new: &NewRow<Item>, priority: Priority, claim: Claim, now: Time) -> ClaimedRow {
    ClaimedRow { key: new.key, claim, priority, due: new.due, bytes: new.bytes + ROW_OVERHEAD_BYTES, claimed_at: now }
}
