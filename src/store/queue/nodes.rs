//! One row for each live node. A node's claims last as long as its row.

use std::time::Duration;

use super::QueueStore;
use super::claims::{Queue, RELEASED};
use crate::store::Result;
use crate::store::db::distinct::distinct;
use crate::store::db::sql::{Access, Tx, params};
use crate::store::migrations::FORMAT;

/// A node may have held far more claims than one statement could free within its time limit.
pub const RELEASED_PER_COMMIT: usize = 2048;

pub struct Heartbeat {
    /// False if the node had been given up for dead, and its claims are gone.
    pub was_known: bool,
    pub has_peers: bool,
}

impl QueueStore {
    /// Keeps `node` alive for `life` more, and sets the clock by the database.
    pub async fn heartbeat(&self, node: i64, life: Duration) -> Result<Heartbeat> {
        let mut tx = self.db.begin(Access::Heartbeat).await?;
        self.db.follow_clock(&mut tx).await?;
        let renewal = params![node, self.db.now() + life];
        let was_known = tx.execute("UPDATE nodes SET expires_at = $2 WHERE id = $1", &renewal).await? == 1;
        if !was_known {
            let row = [renewal[0], renewal[1], self.sealer.current.key_id.into(), FORMAT.into()];
            tx.execute("INSERT INTO nodes (id, expires_at, key_id, format) VALUES ($1, $2, $3, $4)", &row).await?;
        }
        let has_peers = tx.exists("SELECT 1 FROM nodes WHERE id <> $1 LIMIT 1", &params![node]).await?;
        tx.commit().await.map(|()| Heartbeat { was_known, has_peers })
    }

    /// Frees the claims of every dead node but `own`. True if there were any.
    ///
    /// A frozen node may hold locks for a while. Those rows are passed over, for a later call.
    pub async fn release_claims_of_dead_nodes(&self, own: i64) -> Result<bool> {
        let mut has_released = false;
        while self.release_some_dead_claims(own).await? {
            has_released = true;
        }
        Ok(has_released)
    }

    async fn release_some_dead_claims(&self, own: i64) -> Result<bool> {
        let mut tx = self.db.write().await?;
        let locking = tx.locking("FOR UPDATE SKIP LOCKED");
        let mut released = 0;
        let expired = format!("SELECT id FROM nodes WHERE expires_at < $1 AND id <> $2 {locking}");
        tx.execute(&format!("DELETE FROM nodes WHERE id IN ({expired})"), &params![self.db.now(), own]).await?;
        for table in Queue::ALL.map(Queue::table) {
            let dead = format!(
                "{} SELECT value FROM hops WHERE value IS NOT NULL AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = value)",
                distinct(table, "node", "node IS NOT NULL")
            );
            for node in tx.query::<i64>(&dead, &[]).await? {
                released += release_some(&mut tx, table, node).await?;
            }
        }
        tx.commit().await.map(|()| released > 0)
    }

    /// Hands the node's work over at once. Its row goes first, so whoever comes next frees what this has no time for.
    pub async fn leave(&self, node: i64) -> Result<()> {
        let mut tx = self.db.write().await?;
        tx.execute("DELETE FROM nodes WHERE id = $1", &params![node]).await?;
        loop {
            let mut may_have_more = false;
            for table in Queue::ALL.map(Queue::table) {
                may_have_more |= release_some(&mut tx, table, node).await? == RELEASED_PER_COMMIT as u64;
            }
            tx.commit().await?;
            if !may_have_more {
                return Ok(());
            }
            tx = self.db.write().await?;
        }
    }
}

/// Gives how many of the node's claims it has freed. Rows that are locked are passed over.
async fn release_some(tx: &mut Tx<'_>, table: &str, node: i64) -> Result<u64> {
    let locking = tx.locking("FOR UPDATE SKIP LOCKED");
    let some = format!("SELECT id FROM {table} WHERE node = $1 LIMIT {RELEASED_PER_COMMIT} {locking}");
    tx.execute(&format!("UPDATE {table} SET {RELEASED} WHERE id IN ({some})"), &params![node]).await
}
