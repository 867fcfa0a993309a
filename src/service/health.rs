//! How the node is doing, for whoever runs it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Service;
use crate::metrics::{Breakdown, Detail, tenant_label};
use crate::store::{Filter, StoreError};
use crate::tenants::{Principal, Role};

const COUNT_TIME: Duration = Duration::from_secs(2);
/// Counting millions of jobs is slow, so a count is reused for this many times as long as it took.
const COUNT_REUSE_FACTOR: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Ready,
    Stopping,
    DatabaseUnavailable,
}

impl Service {
    pub fn readiness(&self) -> Readiness {
        if self.is_leaving.load(Relaxed) || self.engine.stopping.is_cancelled() {
            Readiness::Stopping
        } else if self.engine.is_ready() {
            Readiness::Ready
        } else {
            Readiness::DatabaseUnavailable
        }
    }

    /// Makes the node report that it is stopping, while it still does all of its work.
    pub fn announce_stop(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// In the OpenMetrics text format.
    pub async fn metrics(&self, caller: &Principal) -> String {
        self.metrics.ready.set((self.readiness() == Readiness::Ready).into());
        self.metrics.tenants_file_ok.set(self.tenants.is_file_good().into());
        let is_operator = caller.role() == Role::Metrics || caller.key().is_none();
        if !is_operator && self.tenants.may_be_several() {
            let counts = tokio::time::timeout(COUNT_TIME, self.summary(caller, &Filter::default())).await;
            return self.metrics.render_for_tenant(&counts.ok().and_then(Result::ok).unwrap_or_default());
        }
        let mut fresh_until = self.counts_fresh_until.lock().await;
        if Instant::now() >= *fresh_until {
            // The other metrics matter most when the database is away, so the counts are then left as they were.
            let began = Instant::now();
            tokio::time::timeout(COUNT_TIME, self.count_in_database()).await.ok();
            *fresh_until = Instant::now() + began.elapsed() * COUNT_REUSE_FACTOR;
        }
        self.metrics.render(if is_operator { Detail::ByTenantAndUpstream } else { Detail::Totals })
    }

    async fn count_in_database(&self) -> Result<(), StoreError> {
        let (backlog, oldest) = self.store.events().webhook_backlog().await?;
        self.metrics.webhook_backlog.set(backlog);
        self.metrics.webhook_backlog_age.set(oldest.map_or(0, |ended| self.clock.now().since(ended) as i64));
        for (state, count) in self.store.search().count_by_state(None).await? {
            self.metrics.jobs.get_or_create(&[("state", state.as_str())]).set(count);
        }
        match &self.metrics.breakdown {
            Some(breakdown) => self.count_quotas(breakdown).await,
            None => Ok(()),
        }
    }

    async fn count_quotas(&self, breakdown: &Breakdown) -> Result<(), StoreError> {
        let mut counts = Vec::new();
        for (tenant, quota) in self.tenants.quotas() {
            counts.push((tenant_label(&tenant), self.store.jobs().count_active(&tenant).await?, quota));
        }
        // A reload may have taken quotas away.
        breakdown.active_jobs.clear();
        breakdown.max_active_jobs.clear();
        for (label, active, quota) in counts {
            breakdown.active_jobs.get_or_create(&label).set(active);
            breakdown.max_active_jobs.get_or_create(&label).set(quota.into());
            // Prometheus sees no increase in a counter that first appears above zero.
            breakdown.quota_refusals.get_or_create(&label).inc_by(0);
        }
        Ok(())
    }
}
