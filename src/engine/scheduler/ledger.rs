//! The claims that this node holds, and the memory that their rows take.

use std::collections::{HashMap, HashSet};

use super::messages::ClaimedRow;
use crate::domain::upstream::Lane;
use crate::engine::budget::fairness::FairShares;
use crate::store::Claim;

/// What a claimed row takes beyond its own data.
pub const ROW_OVERHEAD_BYTES: usize = 1500;

/// The claimed rows of one lane, whether they wait or run.
pub struct LaneAccount {
    pub lane: Lane,
    pub bytes: usize,
}

pub struct Ledger {
    /// The claims that stand, as far as this node knows.
    claims: HashMap<i64, Claim>,
    /// Those of them that are not to be kept after a run, because their rows have an ask on them.
    pub asked: HashSet<i64>,
    memory: FairShares,
    /// Claims that have yet to be given back in the database.
    pub to_release: Vec<(Lane, ClaimedRow)>,
}

impl Ledger {
    pub fn new(memory: FairShares) -> Ledger {
        Ledger { claims: HashMap::new(), asked: HashSet::new(), memory, to_release: Vec::new() }
    }

    pub fn claim_on(&self, key: i64) -> Option<Claim> {
        self.claims.get(&key).copied()
    }

    pub fn add(&mut self, account: &mut LaneAccount, row: &ClaimedRow) {
        self.claims.insert(row.key, row.claim);
        self.resize(account, 0, row.bytes);
    }

    pub fn resize(&mut self, account: &mut LaneAccount, before: usize, after: usize) {
        account.bytes = account.bytes + after - before;
        if after > before {
            self.memory.take(account.lane.tenant(), after - before);
        } else if after < before {
            self.memory.give_back(account.lane.tenant(), before - after);
        }
    }

    /// For a row whose claim is gone from the database.
    pub fn remove(&mut self, account: &mut LaneAccount, row: &ClaimedRow) {
        self.revoke(row.key, row.claim);
        self.resize(account, row.bytes, 0);
    }

    /// For a row that still bears its claim in the database.
    pub fn release(&mut self, account: &mut LaneAccount, row: ClaimedRow) {
        self.remove(account, &row);
        self.to_release.push((account.lane.clone(), row));
    }

    /// Keeps the row from starting, unless it has been claimed anew meanwhile.
    pub fn revoke(&mut self, key: i64, claim: Claim) {
        if self.claim_on(key) == Some(claim) {
            self.claims.remove(&key);
            self.asked.remove(&key);
        }
    }

    pub fn is_within_share(&self, account: &LaneAccount) -> bool {
        self.memory.headroom(account.lane.tenant(), account.bytes) > 0
    }

    /// The bytes that a lane may claim at once: half the way to its limit, as other lanes claim at the same time. One
    /// that holds nothing still gets a row, until the budget is overdrawn by as much again.
    pub fn claimable_bytes(&self, account: &LaneAccount) -> usize {
        let gets_one_row = account.bytes == 0 && self.memory.used() < 2 * self.memory.total();
        let fair_share = self.memory.headroom(account.lane.tenant(), account.bytes) / 4;
        fair_share.max(usize::from(gets_one_row))
    }
}
