//! Rows that keep their claims through a long wait, while their data stays in the database.
//!
//! Giving a claim back and taking it again are two writes to indexes. A *parked* row needs neither: it is read again
//! shortly before it is due, so each poll costs one write, which changes no index. Only a node that has the database to
//! itself parks rows, since other nodes could neither take a share of them nor have one polled early.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem;

use super::lane::LaneState;
use super::ledger::Ledger;
use super::messages::ClaimedRow;
use crate::base::time::Time;
use crate::domain::upstream::{Lane, Priority};
use crate::store::Claim;

/// Each takes about 150 bytes, and a write when the node stops or is found dead.
pub const MAX_PARKED_ROWS: usize = 100_000;

/// The parked rows of all lanes. Each lane also lists their keys by due time, and passes over an entry that is not here.
#[derive(Default)]
pub struct Parking {
    rows: HashMap<i64, (Lane, ClaimedRow)>,
    /// Those that are nearly due, and have yet to be read.
    pub to_reload: Vec<(Lane, ClaimedRow)>,
}

impl Parking {
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// Takes the row out, if it is parked under that claim.
    pub fn remove(&mut self, key: i64, claim: Claim) -> Option<(Lane, ClaimedRow)> {
        self.rows.get(&key).filter(|(_, row)| row.claim == claim)?;
        self.rows.remove(&key)
    }

    /// Earliest first.
    pub fn take_all(&mut self) -> Vec<(Lane, ClaimedRow)> {
        let mut rows: Vec<_> = mem::take(&mut self.rows).into_values().collect();
        rows.sort_unstable_by_key(|(_, row)| row.due);
        rows
    }

    /// The row that an entry of a lane's list stands for, unless it has since moved or gone.
    fn take_listed(&mut self, lane: &Lane, priority: Priority, due: Time, key: i64) -> Option<ClaimedRow> {
        self.rows.get(&key).filter(|(own, row)| (own, row.priority, row.due) == (lane, priority, due))?;
        Some(self.rows.remove(&key)?.1)
    }

    /// The row must not be in the ledger.
    pub fn park<Item, Requester>(&mut self, state: &mut LaneState<Item, Requester>, row: ClaimedRow) {
        state.backlog[row.priority].parked.push(Reverse((row.due, row.key)));
        self.rows.insert(row.key, (state.lane().clone(), row));
    }

    /// Has up to `count` of the lane's earliest parked rows read, as far as they are due by then and fit its memory.
    pub fn reload<Item, Requester>(
        &mut self,
        ledger: &mut Ledger,
        state: &mut LaneState<Item, Requester>,
        priority: Priority,
        count: usize,
        due_by: Time,
    ) {
        let most_bytes = state.account.bytes + ledger.claimable_bytes(&state.account);
        let most_rows = state.backlog[priority].reloading + count;
        while state.backlog[priority].reloading < most_rows
            && state.account.bytes < most_bytes
            && state.backlog[priority].parked_due().is_some_and(|due| due <= due_by)
            && let Some(Reverse((due, key))) = state.backlog[priority].parked.pop()
        {
            // A row that has been claimed anew was parked under a claim that is void, though nothing has said so.
            if let Some(row) = self.take_listed(state.lane(), priority, due, key)
                && ledger.claim_on(key).is_none()
            {
                ledger.add(&mut state.account, &row);
                state.backlog[priority].reloading += 1;
                self.to_reload.push((state.lane().clone(), row));
            }
        }
    }

    pub fn release_lane<Item, Requester>(&mut self, ledger: &mut Ledger, state: &mut LaneState<Item, Requester>) {
        for priority in Priority::ALL {
            for Reverse((due, key)) in mem::take(&mut state.backlog[priority].parked) {
                let row = self.take_listed(state.lane(), priority, due, key);
                ledger.to_release.extend(row.map(|row| (state.lane().clone(), row)));
            }
        }
    }
}
