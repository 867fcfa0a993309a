//! Renewing this node's lease, and taking over from nodes that have not renewed theirs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::BackgroundService;
use crate::engine::lease::Lease;
use crate::store::{Result, Store};

pub struct RenewLease {
    pub store: Arc<Store>,
    pub lease: Arc<Lease>,
}

impl BackgroundService for RenewLease {
    const PURPOSE: &str = "renew this node's lease";

    async fn run_once(&mut self) -> Result<()> {
        self.lease.renew(&self.store).await
    }

    async fn wait(&mut self, _: Duration) {
        sleep(self.lease.heartbeat_period()).await;
    }
}

pub struct TakeOverFromDeadNodes {
    pub store: Arc<Store>,
    pub lease: Arc<Lease>,
    /// Told when claims were freed, so that their rows are found at once.
    pub discovery_is_needed: Arc<Notify>,
}

impl BackgroundService for TakeOverFromDeadNodes {
    const PURPOSE: &str = "take over the work of dead nodes";

    async fn run_once(&mut self) -> Result<()> {
        if self.lease.may_take_over() && self.store.queue().release_claims_of_dead_nodes(self.lease.node).await? {
            self.discovery_is_needed.notify_one();
        }
        Ok(())
    }

    async fn wait(&mut self, _: Duration) {
        sleep(self.lease.heartbeat_period()).await;
    }
}
