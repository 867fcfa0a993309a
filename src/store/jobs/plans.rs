//! The plans that jobs share. A plan's row counts the jobs that use it, and goes with the last of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use crate::domain::spec::{CompiledPlan, Plan};
use crate::store::crypto::seal::Sealer;
use crate::store::db::error::Result;
use crate::store::db::sql::{Rows, Tx, params};

/// The cache is emptied once its plans' text comes to this much. Compiled, they take a few times the room.
const CACHE_BYTES: usize = 2 << 20;
const MAX_CACHED_PLAN_BYTES: usize = CACHE_BYTES / 8;

pub struct NewPlan {
    /// It covers the tenant, so no two tenants share a plan.
    pub digest: Vec<u8>,
    pub sealed: Vec<u8>,
}

impl NewPlan {
    pub fn new(sealer: &Sealer, tenant: &str, plan: &Plan) -> NewPlan {
        let json = serde_json::to_vec(plan).expect("stored types have string keys");
        NewPlan { digest: sealer.digest(tenant, &json), sealed: sealer.current.seal(json) }
    }
}

/// Counts a use for each of `added`, and one less for each digest in `dropped`.
pub async fn change_uses(tx: &mut Tx<'_>, added: &[&NewPlan], dropped: &[Vec<u8>]) -> Result<()> {
    // One statement, in the order of the digests, so that all writers lock the rows in the same order.
    let mut changes: BTreeMap<&[u8], (i64, &[u8])> = BTreeMap::new();
    for plan in added {
        changes.entry(&plan.digest).or_insert((0, &plan.sealed)).0 += 1;
    }
    for digest in dropped {
        changes.entry(digest).or_default().0 -= 1;
    }
    let rows = changes.iter().map(|(digest, (uses, sealed))| params![*digest, *uses, *sealed]);
    let rows = Rows::new("digest, uses, sealed", rows);
    let count = "INSERT INTO plans (digest, uses, sealed) SELECT * FROM v WHERE true \
                 ON CONFLICT (digest) DO UPDATE SET uses = plans.uses + excluded.uses";
    tx.execute_batch(&rows, count).await?;
    let fewer = changes.iter().filter(|(_, (uses, _))| *uses < 0).map(|(digest, _)| params![*digest]);
    let fewer = Rows::new("digest", fewer);
    tx.execute_batch(&fewer, "DELETE FROM plans WHERE digest IN (SELECT digest FROM v) AND uses <= 0").await.map(drop)
}

pub struct LoadedPlan {
    pub plan: Plan,
    pub compiled: Arc<CompiledPlan>,
}

/// By digest. A plan never changes, so no entry can be out of date.
#[derive(Default)]
pub struct PlanCache(Mutex<Cached>);

#[derive(Default)]
struct Cached {
    plans: HashMap<Vec<u8>, Arc<LoadedPlan>>,
    bytes: usize,
}

impl PlanCache {
    pub fn get(&self, digest: &[u8]) -> Option<Arc<LoadedPlan>> {
        crate::lock(&self.0).plans.get(digest).cloned()
    }

    pub fn insert(&self, digest: &[u8], plan: Arc<LoadedPlan>, bytes: usize) {
        if bytes > MAX_CACHED_PLAN_BYTES {
            return;
        }
        let mut cached = crate::lock(&self.0);
        if cached.bytes + bytes > CACHE_BYTES {
            *cached = Cached::default();
        }
        cached.bytes += bytes;
        cached.plans.insert(digest.to_vec(), plan);
    }
}
