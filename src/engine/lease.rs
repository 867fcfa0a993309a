//! The node's right to the work that it has claimed, renewed by a heartbeat.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::store::{Result, Store};

pub struct Lease {
    pub node: i64,
    length: Duration,
    /// Until when it holds, and how many times the node has joined.
    state: Mutex<(Instant, u64)>,
    has_company: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Standing {
    /// A node whose lease has lapsed sends nothing, since another may have taken its work.
    pub is_valid: bool,
    /// Changes when the node has been given up for dead, and so has lost all its claims.
    pub epoch: u64,
}

impl Lease {
    pub async fn take(store: &Store, length: Duration) -> Result<Lease> {
        let state = Mutex::new((Instant::now(), 0));
        let lease = Lease { node: rand::random_range(1..i64::MAX), length, state, has_company: AtomicBool::new(false) };
        lease.renew(store, true).await.map(|_| lease)
    }

    pub fn standing(&self) -> Standing {
        let (until, epoch) = *crate::lock(&self.state);
        Standing { is_valid: Instant::now() < until, epoch }
    }

    /// Whether other nodes share the database.
    pub fn has_company(&self) -> bool {
        self.has_company.load(Relaxed)
    }

    fn beat(&self) -> Duration {
        (self.length / 8).min(Duration::from_secs(1))
    }

    /// True if work was taken back from a dead node.
    async fn renew(&self, store: &Store, reap: bool) -> Result<bool> {
        // Others look once a beat, so the row expires that much early for them to take over within the lease.
        let (began, life) = (Instant::now(), self.length - self.beat());
        let beat = store.heartbeat(self.node, life.as_secs_f64(), reap).await?;
        self.has_company.store(beat.has_company, Relaxed);
        let mut state = crate::lock(&self.state);
        *state = (began + life, state.1 + u64::from(!beat.was_known));
        Ok(beat.freed_work)
    }

    /// Runs until it is dropped. `look` is told when there is work to find.
    pub async fn keep(self: Arc<Self>, store: Arc<Store>, look: Arc<Notify>) {
        let mut reap_from = Instant::now();
        loop {
            tokio::time::sleep(self.beat()).await;
            let began = Instant::now();
            let renewal = self.renew(&store, began >= reap_from && self.standing().is_valid).await;
            match renewal {
                Ok(true) => look.notify_one(),
                Ok(false) => {}
                // After an outage of the database every node looks dead, so each gets the time to come back.
                Err(_) => reap_from = Instant::now() + self.length,
            }
        }
    }
}
