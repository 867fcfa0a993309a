//! A node of an older format would misread what a migration writes, so none may be alive.

use std::time::Duration;

use crate::base::time::Time;
use crate::store::db::sql::{Tx, params};
use crate::store::db::transactions::Db;
use crate::store::{OpenError, Result};

/// A live node renews its row at least once a second.
const CHECK_PERIOD: Duration = Duration::from_millis(250);

/// No node can take or renew a lease until the transaction ends.
pub async fn any_holds_a_lease(tx: &mut Tx<'_>) -> Result<bool> {
    if tx.is_postgres() {
        tx.script("LOCK TABLE nodes").await?;
    }
    Ok(!leases(tx).await?.is_empty())
}

/// The lease of a node that has died runs out. One that is renewed is an error.
pub async fn wait_until_gone(db: &Db, format: u32) -> Result<(), OpenError> {
    let read = async || {
        let mut tx = db.read().await?;
        let leases = leases(&mut tx).await?;
        tx.commit().await.map(|()| leases)
    };
    tracing::warn!(format, "a node of an older format holds a lease; the migration waits for that to run out");
    let first = read().await?;
    loop {
        tokio::time::sleep(CHECK_PERIOD).await;
        let live = read().await?;
        if live.is_empty() {
            return Ok(());
        }
        if live.iter().any(|lease| !first.contains(lease)) {
            return Err(OpenError(format!(
                "an older polld is running on this database, which has format {format}; nothing was migrated. Stop \
                 every older node, then start this one again"
            )));
        }
    }
}

/// Each node whose lease has not run out, and when it will.
async fn leases(tx: &mut Tx<'_>) -> Result<Vec<(i64, Time)>> {
    let now: Time = tx.database_time().await?;
    tx.query("SELECT id, expires_at FROM nodes WHERE expires_at > $1", &params![now]).await
}
