//! Wakes the requests that wait for a job to end.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::watch;

#[derive(Default)]
pub struct Waiters(Mutex<HashMap<i64, watch::Sender<()>>>);

impl Waiters {
    /// Subscribe before reading the job, so that an ending in between is not missed.
    pub fn subscribe(&self, key: i64) -> watch::Receiver<()> {
        crate::lock(&self.0).entry(key).or_default().subscribe()
    }

    pub fn wake(&self, key: i64) {
        crate::lock(&self.0).remove(&key);
    }

    /// The jobs that someone still waits for.
    pub fn keys(&self) -> Vec<i64> {
        let mut waiters = crate::lock(&self.0);
        waiters.retain(|_, sender| !sender.is_closed());
        waiters.keys().copied().collect()
    }
}
