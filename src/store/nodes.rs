//! One row for each live node. A node's claims last as long as its row.

use super::claims::{Queue, RELEASED, distinct};
use super::sql::{Access, Tx, params};
use super::{Result, Store};
use crate::domain::time::Time;

pub struct Beat {
    /// False if the node had been given up for dead, and its claims are gone.
    pub was_known: bool,
    pub has_company: bool,
    /// Work was taken back from a dead node.
    pub freed_work: bool,
}

impl Store {
    /// Keeps `node` alive for `seconds` more. With `reap`, also frees the claims of nodes that are not.
    pub async fn heartbeat(&self, node: i64, seconds: f64, reap: bool) -> Result<Beat> {
        let mut tx = self.db.begin(Access::Heartbeat).await?;
        if tx.is_postgres() {
            let asked = self.clock.now();
            for row in tx.query("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint", &[]).await? {
                self.clock.follow(Time(row.get(0)?), asked);
            }
        }
        let now = self.clock.now();
        let renewal = params![node, now.plus(seconds)];
        let was_known = tx.execute("UPDATE nodes SET expires_at = $2 WHERE id = $1", &renewal).await? == 1;
        if !was_known {
            tx.execute("INSERT INTO nodes (id, expires_at) VALUES ($1, $2)", &renewal).await?;
        }
        let others = tx.query("SELECT expires_at FROM nodes WHERE id <> $1", &params![node]).await?;
        let has_expired = others.iter().any(|row| row.get(0).is_ok_and(|expiry| Time(expiry) < now));
        tx.commit().await?;
        let mut freed_work = false;
        if reap && (has_expired || !was_known) {
            let mut tx = self.db.write().await?;
            let locking = tx.locking("FOR UPDATE SKIP LOCKED");
            let sql = format!("DELETE FROM nodes WHERE id IN (SELECT id FROM nodes WHERE expires_at < $1 {locking})");
            tx.execute(&sql, &params![now]).await?;
            freed_work = release_orphans(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(Beat { was_known, has_company: !others.is_empty(), freed_work })
    }

    /// A node that was given up may have committed one last claim before it died.
    pub async fn release_orphans(&self) -> Result<()> {
        let mut tx = self.db.write().await?;
        release_orphans(&mut tx).await?;
        tx.commit().await
    }

    /// Hands the node's work over at once.
    pub async fn leave(&self, node: i64) -> Result<()> {
        let mut tx = self.db.write().await?;
        tx.execute("DELETE FROM nodes WHERE id = $1", &params![node]).await?;
        release_orphans(&mut tx).await?;
        tx.commit().await
    }
}

async fn release_orphans(tx: &mut Tx<'_>) -> Result<bool> {
    let mut released = 0;
    for table in Queue::ALL.map(Queue::table) {
        let holders = distinct(table, "node", "node IS NOT NULL");
        let sql = format!(
            "{holders} SELECT value FROM hops WHERE value IS NOT NULL AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = value)"
        );
        for row in tx.query(&sql, &[]).await? {
            let dead: i64 = row.get(0)?;
            released += tx.execute(&format!("UPDATE {table} SET {RELEASED} WHERE node = $1"), &params![dead]).await?;
        }
    }
    Ok(released > 0)
}
