//! Keeps one tenant's flood of calls out of the queue for the database's connections.
//!
//! That queue is served in order of arrival. A call that must first have its tenant's turn waits here instead, so that
//! jobs and other tenants are never behind more than one call of each tenant.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use crate::store::{Result, StoreError};

/// The next call of the tenant goes on when this is dropped.
pub type TenantTurn = OwnedMutexGuard<()>;

pub struct Turns {
    by_tenant: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    longest_wait: Duration,
}

impl Turns {
    pub fn new(longest_wait: Duration) -> Turns {
        Turns { by_tenant: Mutex::default(), longest_wait }
    }

    pub async fn take(&self, tenant: &str) -> Result<TenantTurn> {
        let turn = tokio::time::timeout(self.longest_wait, self.queue_of(tenant).lock_owned()).await;
        turn.map_err(|_| StoreError::Unavailable("too many calls of this tenant are waiting for the database".into()))
    }

    fn queue_of(&self, tenant: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut by_tenant = crate::lock(&self.by_tenant);
        by_tenant.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            by_tenant.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::default();
            by_tenant.insert(tenant.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_waits_only_for_its_own_tenant_and_not_for_ever() {
        let turns = Turns::new(Duration::from_millis(5));
        let first = turns.take("busy").await.unwrap();
        assert!(turns.take("calm").await.is_ok());
        assert!(matches!(turns.take("busy").await, Err(StoreError::Unavailable(_))));
        drop(first);
        assert!(turns.take("busy").await.is_ok());
    }
}
