//! Each tenant's quota of active jobs.

use std::collections::{BTreeSet, HashMap};

use super::JobStore;
use crate::store::Result;
use crate::store::db::sql::{Tx, params};
use crate::store::db::transactions::Access;

/// Counting stops at `$2`, so it costs no more than the quota allows, even just after a quota is lowered.
const COUNT_ACTIVE: &str = "SELECT count(*) FROM (SELECT 1 FROM jobs WHERE tenant = $1 \
                            AND state IN ('submitting', 'polling', 'fetching') LIMIT $2) active";

/// How many more jobs each tenant with a quota may have. It holds until the transaction ends.
pub struct FreePlaces(HashMap<String, i64>);

impl FreePlaces {
    pub fn is_unlimited(&self) -> bool {
        self.0.is_empty()
    }

    /// False if the tenant has no place left.
    pub fn take(&mut self, tenant: &str) -> bool {
        let Some(free) = self.0.get_mut(tenant) else { return true };
        *free -= 1;
        *free >= 0
    }
}

impl JobStore {
    /// Makes all others who add active jobs for these tenants wait for `tx`. Call it before any row is locked.
    pub(super) async fn lock_quotas(&self, tx: &mut Tx<'_>, tenants: BTreeSet<&str>) -> Result<FreePlaces> {
        let mut places = HashMap::new();
        for tenant in tenants {
            let Some(quota) = self.tenants.max_active_jobs(tenant) else { continue };
            tx.lock_name(&format!("quota {tenant}")).await?;
            let active: i64 = tx.query_one(COUNT_ACTIVE, &params![tenant, quota]).await?;
            places.insert(tenant.to_owned(), i64::from(quota) - active);
        }
        Ok(FreePlaces(places))
    }

    pub async fn count_active(&self, tenant: &str) -> Result<i64> {
        Ok(self.db.query_as(Access::Search, COUNT_ACTIVE, &params![tenant, i64::MAX]).await?.pop().unwrap_or(0))
    }
}
