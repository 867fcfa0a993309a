//! The node's right to the work that it has claimed, renewed by a heartbeat.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::store::{Result, Store};

/// A node that was given up for dead may still commit one last claim. So dead nodes' claims are looked for until this
/// long after the last peer was seen.
const WATCH_AFTER_LAST_PEER: Duration = Duration::from_secs(60);
/// A node may start just as the database returns. It leaves the live nodes this long to renew their rows.
const GRACE_AT_START: Duration = Duration::from_secs(3);

pub struct Lease {
    pub node: i64,
    length: Duration,
    state: Mutex<State>,
}

struct State {
    valid_until: Instant,
    epoch: u64,
    has_peers: bool,
    /// After an outage of the database every node looks dead, so each gets the time to come back.
    take_over_from: Instant,
    take_over_until: Instant,
}

#[derive(Clone, Copy)]
pub struct LeaseStatus {
    /// A node whose lease has lapsed sends nothing, since another may have taken its work.
    pub is_valid: bool,
    /// Changes when the node has been given up for dead, and so has lost all its claims.
    pub epoch: u64,
    /// Other nodes share the database.
    pub has_peers: bool,
}

impl Lease {
    pub async fn take(store: &Store, length: Duration) -> Result<Lease> {
        let now = Instant::now();
        let state = State {
            valid_until: now + length,
            epoch: 0,
            has_peers: false,
            take_over_from: now + GRACE_AT_START.min(length),
            take_over_until: now,
        };
        let lease = Lease { node: rand::random_range(1..i64::MAX), length, state: Mutex::new(state) };
        lease.renew(store).await?;
        if !lease.status().has_peers {
            store.queue().release_claims_of_dead_nodes(lease.node).await?;
        }
        Ok(lease)
    }

    pub fn status(&self) -> LeaseStatus {
        let state = crate::lock(&self.state);
        LeaseStatus { is_valid: Instant::now() < state.valid_until, epoch: state.epoch, has_peers: state.has_peers }
    }

    pub fn heartbeat_period(&self) -> Duration {
        (self.length / 8).min(Duration::from_secs(1))
    }

    pub async fn renew(&self, store: &Store) -> Result<()> {
        // Others look once a period, so the row expires that much early for them to take over within the lease.
        let life = self.length - self.heartbeat_period();
        let began = Instant::now();
        let heartbeat = store.queue().heartbeat(self.node, life).await;
        let now = Instant::now();
        let mut state = crate::lock(&self.state);
        if heartbeat.is_err() || now > state.valid_until {
            state.take_over_from = now + life;
        }
        let heartbeat = heartbeat?;
        state.valid_until = began + life;
        state.has_peers = heartbeat.has_peers;
        state.epoch += u64::from(!heartbeat.was_known);
        if heartbeat.has_peers {
            state.take_over_until = now + WATCH_AFTER_LAST_PEER;
        }
        Ok(())
    }

    pub fn may_take_over(&self) -> bool {
        let state = crate::lock(&self.state);
        (state.take_over_from..state.take_over_until.min(state.valid_until)).contains(&Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::tests::on_both_databases;

    const LONG: Duration = Duration::from_secs(3600);

    on_both_databases!(a_lease_that_is_not_renewed_lapses, a_node_that_was_given_up_begins_a_new_epoch);

    async fn a_lease_that_is_not_renewed_lapses(store: Arc<Store>) {
        let length = Duration::from_millis(50);
        let (short, long) = (Lease::take(&store, length).await.unwrap(), Lease::take(&store, LONG).await.unwrap());
        tokio::time::sleep(length).await;
        assert!(!short.status().is_valid && !short.may_take_over());
        assert!(long.status().is_valid && long.status().has_peers);
    }

    async fn a_node_that_was_given_up_begins_a_new_epoch(store: Arc<Store>) {
        let lease = Lease::take(&store, LONG).await.unwrap();
        let first = lease.status().epoch;
        lease.renew(&store).await.unwrap();
        assert_eq!(lease.status().epoch, first);
        assert!(!lease.may_take_over(), "it has never had a peer");

        store.queue().leave(lease.node).await.unwrap();
        lease.renew(&store).await.unwrap();
        assert_eq!(lease.status().epoch, first + 1);
    }
}
