//! The node's whole budget for the memory that jobs use, with a share for each tenant and each lane.
//!
//! Bytes are counted as they come, so a permit grows while it is held. Holders that all waited to grow would wait on
//! each other for ever. One permit at a time may therefore overdraw a share, and so finish and free what it holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::fairness::FairShares;
use crate::domain::upstream::Lane;

/// For rows that are claimed and wait for their turn. Each scheduler counts its own, and claims no more past it.
pub const CLAIMED_ROWS_BYTES: usize = 64 << 20;
/// For all that has a [`MemoryUse`].
const WORKING_BYTES: usize = 144 << 20;
/// A permit this small is not counted: the limits on requests and connections bound how many there are.
pub const UNCOUNTED_BYTES: usize = 128 << 10;

/// Each purpose overdraws by itself. A job that holds memory may wait for a slot, which a reply that waits for memory
/// holds, so a reply must never have to wait for a job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemoryUse {
    /// A running job's spec, its stored replies and its request's body.
    Job,
    /// An upstream's reply.
    Reply,
    /// The body of a request to polld's API.
    ApiBody,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Share {
    Lane(Lane),
    Tenant(String),
    Node,
}

/// Permits are numbered in the order in which they are first counted.
type PermitId = u64;

struct Holder {
    lane: Lane,
    purpose: MemoryUse,
    bytes: usize,
    /// How many more bytes it waits for, and who is to be told.
    wants: Option<(usize, oneshot::Sender<()>)>,
}

struct PermitBook {
    holders: BTreeMap<PermitId, Holder>,
    accounts: Accounts,
    latest_id: PermitId,
}

struct Accounts {
    shares: FairShares,
    by_lane: HashMap<Lane, usize>,
    overdrawn_by: HashMap<(Share, MemoryUse), PermitId>,
}

impl Accounts {
    fn has_headroom(&self, lane: &Lane) -> bool {
        self.shares.headroom(lane.tenant(), self.by_lane.get(lane).copied().unwrap_or(0)) > 0
    }

    /// To overdraw a share, a permit takes the right to overdraw the narrower ones too. It then only ever waits for a
    /// wider share, so no circle of waits can form.
    fn try_overdraw(&mut self, id: PermitId, holder: &Holder) -> bool {
        let mut shares = vec![Share::Lane(holder.lane.clone())];
        if self.shares.headroom(holder.lane.tenant(), 0) == 0 {
            shares.push(Share::Tenant(holder.lane.tenant().to_owned()));
        }
        if self.shares.used() >= self.shares.total() {
            shares.push(Share::Node);
        }
        let rights: Vec<_> = shares.into_iter().map(|share| (share, holder.purpose)).collect();
        let are_free = rights.iter().all(|right| self.overdrawn_by.get(right).is_none_or(|other| *other == id));
        if are_free {
            self.overdrawn_by.extend(rights.into_iter().map(|right| (right, id)));
        }
        are_free
    }

    fn add(&mut self, holder: &mut Holder, bytes: usize) {
        holder.bytes += bytes;
        self.shares.take(holder.lane.tenant(), bytes);
        *self.by_lane.entry(holder.lane.clone()).or_default() += bytes;
    }

    fn remove(&mut self, id: PermitId, holder: &Holder) {
        self.overdrawn_by.retain(|_, overdrawer| *overdrawer != id);
        self.shares.give_back(holder.lane.tenant(), holder.bytes);
        match self.by_lane.get_mut(&holder.lane) {
            Some(used) if *used > holder.bytes => *used -= holder.bytes,
            _ => drop(self.by_lane.remove(&holder.lane)),
        }
    }
}

impl PermitBook {
    /// The oldest go first, so that under pressure a few replies are read to their end and not many to their middle.
    fn serve_waiters(&mut self) {
        for (&id, holder) in &mut self.holders {
            let Some((bytes, granted)) = holder.wants.take() else { continue };
            if self.accounts.has_headroom(&holder.lane) || self.accounts.try_overdraw(id, holder) {
                self.accounts.add(holder, bytes);
                granted.send(()).ok();
            } else {
                holder.wants = Some((bytes, granted));
            }
        }
    }
}

#[derive(Clone)]
pub struct MemoryBudget(Arc<Mutex<PermitBook>>);

impl MemoryBudget {
    pub fn new(has_several_tenants: bool) -> MemoryBudget {
        let shares = FairShares::new(WORKING_BYTES, has_several_tenants);
        let accounts = Accounts { shares, by_lane: HashMap::new(), overdrawn_by: HashMap::new() };
        MemoryBudget(Arc::new(Mutex::new(PermitBook { holders: BTreeMap::new(), accounts, latest_id: 0 })))
    }

    /// An empty permit, which costs nothing until it grows.
    pub fn permit(&self, lane: &Lane, purpose: MemoryUse) -> MemoryPermit {
        MemoryPermit { budget: self.clone(), lane: lane.clone(), purpose, id: None }
    }

    /// Whether a large reply from this lane would have to wait.
    pub fn is_used_up(&self, lane: &Lane) -> bool {
        let accounts = &crate::lock(&self.0).accounts;
        let reply_overdraws = || accounts.overdrawn_by.contains_key(&(Share::Lane(lane.clone()), MemoryUse::Reply));
        !accounts.has_headroom(lane) && reply_overdraws()
    }
}

/// Held for as long as the bytes are in memory.
pub struct MemoryPermit {
    budget: MemoryBudget,
    lane: Lane,
    purpose: MemoryUse,
    id: Option<PermitId>,
}

impl MemoryPermit {
    /// Waits until the permit covers `total` bytes.
    pub async fn grow_to(&mut self, total: usize) {
        if let Some(granted) = self.ask_for(total) {
            granted.await.ok();
        }
    }

    /// Grows to `total` bytes only if the lane has headroom. It neither waits nor overdraws.
    pub fn try_grow_to(&mut self, total: usize) -> bool {
        self.with_missing(total, |ledger, id, missing| {
            let PermitBook { holders, accounts, .. } = ledger;
            let holder = holders.get_mut(&id)?;
            let fits = accounts.has_headroom(&holder.lane);
            if fits {
                accounts.add(holder, missing);
            }
            Some(fits)
        })
        .unwrap_or(true)
    }

    /// Gives every byte back.
    pub fn clear(&mut self) {
        let Some(id) = self.id.take() else { return };
        let mut ledger = crate::lock(&self.budget.0);
        if let Some(holder) = ledger.holders.remove(&id) {
            ledger.accounts.remove(id, &holder);
            ledger.serve_waiters();
        }
    }

    fn ask_for(&mut self, total: usize) -> Option<oneshot::Receiver<()>> {
        self.with_missing(total, |ledger, id, missing| {
            let (sender, receiver) = oneshot::channel();
            ledger.holders.get_mut(&id)?.wants = Some((missing, sender));
            ledger.serve_waiters();
            Some(receiver)
        })
    }

    /// Calls `grow` with the bytes that the permit lacks of `total`, unless it lacks none.
    fn with_missing<T>(
        &mut self,
        total: usize,
        grow: impl FnOnce(&mut PermitBook, PermitId, usize) -> Option<T>,
    ) -> Option<T> {
        if total <= UNCOUNTED_BYTES {
            return None;
        }
        let mut ledger = crate::lock(&self.budget.0);
        let id = *self.id.get_or_insert_with(|| {
            ledger.latest_id += 1;
            ledger.latest_id
        });
        let new_holder = || Holder { lane: self.lane.clone(), purpose: self.purpose, bytes: 0, wants: None };
        let missing = total.saturating_sub(ledger.holders.entry(id).or_insert_with(new_holder).bytes);
        if missing == 0 { None } else { grow(&mut ledger, id, missing) }
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const MIB: usize = 1 << 20;

    fn lane(tenant: u32, upstream: u32) -> Lane {
        Lane::new(&format!("tenant-{tenant}"), &format!("upstream-{upstream}"))
    }

    /// A permit that has asked for this much, and whether it has got it.
    fn ask(budget: &MemoryBudget, lane: &Lane, purpose: MemoryUse, mib: usize) -> (MemoryPermit, bool) {
        let mut permit = budget.permit(lane, purpose);
        let is_granted = permit.grow_to(mib * MIB).now_or_never().is_some();
        (permit, is_granted)
    }

    #[test]
    fn a_full_lane_makes_only_its_own_permits_wait() {
        let (budget, full) = (MemoryBudget::new(false), lane(0, 0));
        let jobs = [70, 10, 10].map(|mib| ask(&budget, &full, MemoryUse::Job, mib));
        assert_eq!(jobs.each_ref().map(|(_, is_granted)| *is_granted), [true, true, false], "one may overdraw");
        assert!(ask(&budget, &lane(0, 1), MemoryUse::Job, 16).1);
        let reply = ask(&budget, &full, MemoryUse::Reply, 16);
        assert!(reply.1, "a reply never waits for a job");
        assert!(budget.is_used_up(&full) && !budget.is_used_up(&lane(0, 1)));
        assert!(!budget.permit(&full, MemoryUse::Reply).try_grow_to(MIB));
        drop((jobs, reply));
        assert!(!budget.is_used_up(&full) && budget.permit(&full, MemoryUse::Reply).try_grow_to(48 * MIB));
    }

    #[tokio::test]
    async fn any_crowd_of_growing_replies_finishes_within_the_budget() {
        for seed in 0..20 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (budget, in_memory, peak) = (MemoryBudget::new(seed % 2 == 0), Cell::new(0), Cell::new(0));
            let read = async |lane: Lane, mib: usize| {
                let mut permit = budget.permit(&lane, MemoryUse::Reply);
                for so_far in 1..=mib {
                    permit.grow_to(so_far * MIB).await;
                    in_memory.set(in_memory.get() + MIB);
                    peak.set(peak.get().max(in_memory.get()));
                    tokio::task::yield_now().await;
                }
                in_memory.set(in_memory.get() - mib * MIB);
            };
            let crowd =
                (0..100).map(|_| read(lane(rng.random_range(0..3), rng.random_range(0..3)), rng.random_range(1..=16)));
            tokio::time::timeout(std::time::Duration::from_secs(60), join_all(crowd)).await.expect("they are stuck");
            assert!(
                (WORKING_BYTES / 2..=WORKING_BYTES + 17 * MIB).contains(&peak.get()),
                "seed {seed}: {}",
                peak.get()
            );
            let ledger = crate::lock(&budget.0);
            assert!(
                ledger.holders.is_empty() && ledger.accounts.by_lane.is_empty() && ledger.accounts.shares.used() == 0
            );
        }
    }
}
