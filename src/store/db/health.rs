//! Whether the database is taking writes, and what the metrics and the log say of it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::access::Access;
use super::error::StoreError;
use crate::metrics::Metrics;

/// After a failed write, the node is not ready until this has passed without another.
const RECOVERY_TIME: Duration = Duration::from_millis(1500);

pub struct Health {
    metrics: Arc<Metrics>,
    /// When a write last failed, until one has succeeded a while after it.
    failed_at: Mutex<Option<Instant>>,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>) -> Health {
        Health { metrics, failed_at: Mutex::default() }
    }

    pub fn is_taking_writes(&self) -> bool {
        crate::lock(&self.failed_at).is_none()
    }

    pub fn note_failure(&self, error: StoreError, access: Access) -> StoreError {
        self.metrics.database_errors.inc();
        tracing::debug!(%error, "a database operation failed");
        let is_outage = error.is_transient() && matches!(access, Access::Write | Access::Heartbeat);
        if is_outage && crate::lock(&self.failed_at).replace(Instant::now()).is_none() {
            tracing::error!(%error, "the database is not taking writes; jobs wait until it does");
        }
        error
    }

    pub fn note_commit(&self, took: Duration) {
        self.metrics.commit.observe(took.as_secs_f64());
        if crate::lock(&self.failed_at).take_if(|failed| failed.elapsed() > RECOVERY_TIME).is_some() {
            tracing::info!("the database is taking writes again");
        }
    }
}
