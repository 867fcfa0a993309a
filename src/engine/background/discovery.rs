//! Finding the work that other nodes have stored, and the jobs that they have ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::{BackgroundService, lookup_period, wait_between_scans};
use crate::clock::Clock;
use crate::engine::lease::Lease;
use crate::engine::run::runner::Runner;
use crate::engine::scheduler::{HORIZON, SchedulerEvent, SchedulerHandle};
use crate::engine::waiters::Waiters;
use crate::engine::webhooks::deliverer::Deliverer;
use crate::store::{Queue, Result, Store};

pub struct DiscoverDueLanes {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub lease: Arc<Lease>,
    pub jobs: SchedulerHandle<Runner>,
    pub webhooks: SchedulerHandle<Deliverer>,
    /// Asks for a pass at once.
    pub is_needed: Arc<Notify>,
}

impl BackgroundService for DiscoverDueLanes {
    const PURPOSE: &str = "look for due work";

    async fn run_once(&mut self) -> Result<()> {
        let due_by = self.clock.now() + HORIZON;
        self.jobs.send(SchedulerEvent::Discovered(self.store.queue().due_lanes(Queue::Jobs, due_by).await?));
        self.webhooks.send(SchedulerEvent::Discovered(self.store.queue().due_lanes(Queue::Webhooks, due_by).await?));
        Ok(())
    }

    async fn wait(&mut self, last_pass: Duration) {
        tokio::select! {
            () = wait_between_scans(&self.lease, last_pass) => {}
            () = self.is_needed.notified() => {}
        }
    }
}

pub struct WakeWaiters {
    pub store: Arc<Store>,
    pub lease: Arc<Lease>,
    pub waiters: Arc<Waiters>,
}

impl BackgroundService for WakeWaiters {
    const PURPOSE: &str = "look for jobs that ended on other nodes";

    async fn run_once(&mut self) -> Result<()> {
        let keys = self.waiters.keys();
        if !keys.is_empty() {
            self.store.jobs().no_longer_active(&keys).await?.into_iter().for_each(|key| self.waiters.wake(key));
        }
        Ok(())
    }

    async fn wait(&mut self, _: Duration) {
        sleep(lookup_period(&self.lease)).await;
    }
}
