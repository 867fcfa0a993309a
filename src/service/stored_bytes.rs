//! Each tenant's quota of stored bytes.
//!
//! A running sum would be a row that all of a tenant's commits queue for. The bytes are counted on demand instead, in
//! no more than a twentieth of the time, so the count of a tenant with very many jobs lags a little.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Service;

const REST_FACTOR: u32 = 20;
/// A caller waits no longer for a new count, and is then judged by the last.
const PATIENCE: Duration = Duration::from_millis(500);

impl Service {
    /// The tenant's `max_stored_bytes`, if it stores more than that.
    pub(super) async fn exceeded_storage_quota(&self, tenant: &str) -> Option<u64> {
        let quota = self.tenants.max_stored_bytes(tenant)?;
        let count = crate::lock(&self.stored_bytes.0).entry(tenant.to_owned()).or_default().clone();
        if let Ok(mut fresh_until) = count.fresh_until.try_lock_owned()
            && fresh_until.is_none_or(|until| until <= Instant::now())
        {
            let (blobs, tenant, bytes) = (self.store.blobs().clone(), tenant.to_owned(), count.bytes.clone());
            let counting = tokio::spawn(async move {
                let began = Instant::now();
                match blobs.stored_bytes(&tenant).await {
                    Ok(counted) => bytes.store(counted, Relaxed),
                    Err(error) => tracing::warn!(%error, tenant, "cannot count a tenant's stored bytes"),
                }
                *fresh_until = Some(began + began.elapsed() * REST_FACTOR);
            });
            tokio::time::timeout(PATIENCE, counting).await.ok();
        }
        (count.bytes.load(Relaxed) > quota).then_some(quota)
    }
}
