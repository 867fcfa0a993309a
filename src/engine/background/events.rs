//! Publishing the progress that was held back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::BackgroundService;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::store::{Result, Store};

pub struct ReleaseHeldProgress {
    pub store: Arc<Store>,
    pub clock: Clock,
    /// Of the earliest held event, as the last pass found it.
    pub next_due: Option<Time>,
}

impl BackgroundService for ReleaseHeldProgress {
    const PURPOSE: &str = "publish the progress that was held back";

    async fn run_once(&mut self) -> Result<()> {
        self.next_due = None;
        self.next_due = self.store.release_held_progress().await?;
        Ok(())
    }

    async fn wait(&mut self, _: Duration) {
        // The least wait lets the events of many jobs share a commit.
        let (least, most) = (Duration::from_millis(50), Duration::from_millis(500));
        sleep(self.next_due.map_or(most, |due| self.clock.until(due)).clamp(least, most)).await;
    }
}
