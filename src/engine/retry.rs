//! Waiting out trouble with the database.

use std::time::Duration;

use tokio::time::sleep;

use crate::store::{Result, StoreError};

pub const RETRY_STORE_AFTER: Duration = Duration::from_millis(500);

/// For work that is tried again. The store logs an outage once, so that is not repeated for each try.
pub fn log_failure(purpose: &str, error: &StoreError) {
    if error.is_transient() {
        tracing::debug!(%error, "cannot {purpose}");
    } else {
        tracing::error!(%error, "cannot {purpose}");
    }
}

/// Tries until the database is there again.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(operation: impl Fn() -> F) -> Result<T> {
    loop {
        match operation().await {
            Err(StoreError::Unavailable(_)) => sleep(RETRY_STORE_AFTER).await,
            settled => return settled,
        }
    }
}
