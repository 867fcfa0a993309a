//! Letting queued jobs begin as places come free under `max_active_jobs`. A queue in which nothing happens gets no write.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{BackgroundService, wait_between_scans};
use crate::domain::upstream::Lane;
use crate::engine::lease::Lease;
use crate::store::{Result, Store};

const LANES_PER_PASS: usize = 64;
const SHORTEST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_millis(200);

/// Which lanes have a queue, and in which of them a job may be able to begin.
#[derive(Default)]
pub struct QueueWatch {
    lanes: Mutex<WatchedLanes>,
    has_lanes_to_try: Notify,
}

#[derive(Default)]
struct WatchedLanes {
    with_queue: HashSet<Lane>,
    /// Longest first.
    to_try: IndexSet<Lane>,
}

impl QueueWatch {
    pub fn note_queued(&self, lane: Lane) {
        crate::lock(&self.lanes).with_queue.insert(lane.clone());
        self.try_soon(lane);
    }

    pub fn note_place_freed(&self, lane: Lane) {
        let has_queue = crate::lock(&self.lanes).with_queue.contains(&lane);
        if has_queue {
            self.try_soon(lane);
        }
    }

    fn try_soon(&self, lane: Lane) {
        crate::lock(&self.lanes).to_try.insert(lane);
        self.has_lanes_to_try.notify_one();
    }

    fn take_lanes_to_try(&self) -> Vec<Lane> {
        let to_try = &mut crate::lock(&self.lanes).to_try;
        let lanes = to_try.drain(..to_try.len().min(LANES_PER_PASS)).collect();
        if !to_try.is_empty() {
            self.has_lanes_to_try.notify_one();
        }
        lanes
    }
}

pub struct StartQueuedJobs {
    pub store: Arc<Store>,
    pub watch: Arc<QueueWatch>,
}

impl BackgroundService for StartQueuedJobs {
    const PURPOSE: &str = "start queued jobs";

    /// The lanes of a pass that fails are found again by [`FindQueues`].
    async fn run_once(&mut self) -> Result<()> {
        let lanes = self.watch.take_lanes_to_try();
        if !lanes.is_empty() {
            self.store.queue().start_queued_jobs(&lanes).await?.into_iter().for_each(|lane| self.watch.try_soon(lane));
        }
        Ok(())
    }

    async fn wait(&mut self, last_pass: Duration) {
        // Every ending in a lane with a queue asks for a pass, and these must not crowd out the other writes.
        sleep((2 * last_pass).clamp(SHORTEST_REST, LONGEST_REST)).await;
        self.watch.has_lanes_to_try.notified().await;
    }
}

/// Finds the queues that other nodes have made, and places that came free with no notice.
pub struct FindQueues {
    pub store: Arc<Store>,
    pub lease: Arc<Lease>,
    pub watch: Arc<QueueWatch>,
}

impl BackgroundService for FindQueues {
    const PURPOSE: &str = "look for queued jobs";

    async fn run_once(&mut self) -> Result<()> {
        let known_before = crate::lock(&self.watch.lanes).with_queue.clone();
        let queues = self.store.queue().queues().await?;
        {
            // A queue that was made during the read may be missing from it.
            let with_queue = &mut crate::lock(&self.watch.lanes).with_queue;
            with_queue.retain(|lane| !known_before.contains(lane));
            with_queue.extend(queues.all);
        }
        queues.with_free_places.into_iter().for_each(|lane| self.watch.try_soon(lane));
        Ok(())
    }

    async fn wait(&mut self, last_pass: Duration) {
        wait_between_scans(&self.lease, last_pass).await;
    }
}
