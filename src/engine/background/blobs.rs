//! Keeping the blob store tidy, and noticing when it has room again.

use std::time::Duration;

use tokio::time::sleep;

use super::BackgroundService;
use crate::store::{BlobStore, Result};

/// Listing a bucket is paid for by the request, and orphans are rare.
const ORPHANS_PERIOD: Duration = Duration::from_secs(6 * 3600);

pub struct EraseBlobs(pub BlobStore);

impl BackgroundService for EraseBlobs {
    const PURPOSE: &str = "erase the bytes of deleted parts and files";

    async fn run_once(&mut self) -> Result<()> {
        self.0.erase_released().await
    }

    async fn wait(&mut self, _: Duration) {
        sleep(Duration::from_secs(1)).await;
    }
}

pub struct EraseOrphans {
    pub blobs: BlobStore,
    pub next_wait: Duration,
}

impl BackgroundService for EraseOrphans {
    const PURPOSE: &str = "erase the objects that no part or file has";

    async fn run_once(&mut self) -> Result<()> {
        self.blobs.erase_orphans().await
    }

    async fn wait(&mut self, _: Duration) {
        sleep(std::mem::replace(&mut self.next_wait, ORPHANS_PERIOD)).await;
    }
}

pub struct CheckRoom(pub BlobStore);

impl BackgroundService for CheckRoom {
    const PURPOSE: &str = "check the disks and the storage";

    async fn run_once(&mut self) -> Result<()> {
        self.0.check_room().await;
        Ok(())
    }

    async fn wait(&mut self, _: Duration) {
        sleep(Duration::from_secs(1)).await;
    }
}
