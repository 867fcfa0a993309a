//! Deleting what has expired.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::BackgroundService;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::store::{Result, Store};

pub struct PruneJobs {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub retention: Duration,
}

impl BackgroundService for PruneJobs {
    const PURPOSE: &str = "delete the jobs, events, groups and files that are past their retention";

    async fn run_once(&mut self) -> Result<()> {
        let until = self.clock.now() - self.retention;
        while self.store.events().expire_events(until).await? {}
        while self.store.events().expire_groups(until).await? {}
        let mut from = Time(0);
        while let Some(next) = self.store.jobs().prune(from, until).await? {
            from = next;
        }
        self.store.blobs().prune_files(until).await
    }

    /// Each pass reads past all the jobs that their groups keep, which may be many.
    async fn wait(&mut self, took: Duration) {
        sleep((took * 4).clamp(Duration::from_secs(1), Duration::from_secs(60))).await;
    }
}

pub struct ForgetIdleUpstreams {
    pub store: Arc<Store>,
}

impl BackgroundService for ForgetIdleUpstreams {
    const PURPOSE: &str = "delete the rows of idle upstreams";

    async fn run_once(&mut self) -> Result<()> {
        self.store.upstreams().forget_idle_upstreams().await
    }

    async fn wait(&mut self, _: Duration) {
        sleep(Duration::from_secs(30)).await;
    }
}
