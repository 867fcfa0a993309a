//! Beginning transactions: who gets which connection.
//!
//! # The order of locks
//!
//! A transaction on Postgres locks rows in this order, and those of one table by their key: a tenant's quota,
//! `upstreams`, `schedule`, `job_groups`, `plans`, `deliveries`, `events`, `feeds`. A job's `schedule` row stands for the whole
//! job, so its rows in other tables are changed only under that lock. Work that may pass over a row uses `SKIP LOCKED`.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use super::access::Access;
use super::access::CALLER_CONNECTIONS;
use super::health::Health;
use super::pool::{Backend, Borrowed, Connection, Pool, Pools};
use super::postgres;
use super::row::FromRow;
use super::sql::{Param, Tx};
use super::timeouts::within;
use super::turns::Turns;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::store::{Result, StoreError, Timeouts};

/// One fewer for searches, so that slow lists do not hold up the reading of one job.
const SEARCH_CONNECTIONS: u32 = CALLER_CONNECTIONS - 1;

pub struct Db {
    pools: Pools,
    caller_permits: Arc<Semaphore>,
    search_permits: Arc<Semaphore>,
    pub(in crate::store) upload_turns: Turns,
    pub(in crate::store) feed_turns: Turns,
    pub(in crate::store) timeouts: Timeouts,
    health: Health,
    clock: Clock,
}

impl Db {
    pub fn new(pools: Pools, timeouts: Timeouts, clock: Clock, metrics: Arc<Metrics>) -> Db {
        let permits = |count: u32| Arc::new(Semaphore::new(count as usize));
        Db {
            pools,
            caller_permits: permits(CALLER_CONNECTIONS),
            search_permits: permits(SEARCH_CONNECTIONS),
            upload_turns: Turns::new(timeouts.statement),
            feed_turns: Turns::new(timeouts.statement),
            timeouts,
            health: Health::new(metrics),
            clock,
        }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.pools, Pools::Postgres { .. })
    }

    pub fn is_healthy(&self) -> bool {
        self.health.is_taking_writes()
    }

    /// The database's time, as far as this node has followed it.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub async fn follow_clock(&self, tx: &mut Tx<'_>) -> Result<()> {
        let asked = self.now();
        self.clock.follow(tx.database_time().await?, asked);
        Ok(())
    }

    pub async fn read(&self) -> Result<Tx<'_>> {
        self.begin(Access::Read).await
    }

    pub async fn read_for_caller(&self) -> Result<Tx<'_>> {
        self.begin(Access::CallerRead).await
    }

    pub async fn write(&self) -> Result<Tx<'_>> {
        self.begin(Access::Write).await
    }

    pub async fn begin(&self, access: Access) -> Result<Tx<'_>> {
        self.borrow(access, true).await
    }

    async fn borrow(&self, access: Access, begins: bool) -> Result<Tx<'_>> {
        // Boxed, because every storage operation would otherwise hold this large future.
        Box::pin(self.try_borrow(access, begins)).await.map_err(|error| self.health.note_failure(error, access))
    }

    async fn try_borrow(&self, access: Access, begins: bool) -> Result<Tx<'_>> {
        let pool = match (&self.pools, access) {
            (Pools::Sqlite { writer, .. }, _) if access.writes() => writer,
            (Pools::Sqlite { readers, .. }, _) => readers,
            (Pools::Postgres { heartbeat, .. }, Access::Heartbeat) => heartbeat,
            (Pools::Postgres { shared, .. }, _) => shared,
        };
        let time_limit = if self.is_postgres() { self.timeouts.prompt } else { self.timeouts.statement };
        let permits = tokio::time::timeout(self.timeouts.statement, self.take_permits(pool, access)).await;
        let permits =
            permits.map_err(|_| StoreError::Unavailable("every connection to the database is busy".into()))?;
        let permits = permits.ok_or_else(|| StoreError::Unavailable("the database is closed".into()))?;

        let tx_on = |connection, permits| {
            Tx::new(&self.health, self.timeouts, access, Borrowed { connection, pool: pool.clone(), _permits: permits })
        };
        if let Some(mut connection) = pool.take_idle() {
            if !begins {
                return Ok(tx_on(connection, permits));
            }
            match within(time_limit, self.begin_on(&mut connection, access)).await {
                Ok(()) => return Ok(tx_on(connection, permits)),
                // Whatever cut this connection while it was idle has probably cut the others too.
                Err(_) if self.is_postgres() => pool.forget_idle(),
                Err(error) => return Err(error),
            }
        }
        let mut connection = within(time_limit, pool.connect()).await?;
        if begins {
            within(time_limit, self.begin_on(&mut connection, access)).await?;
        }
        Ok(tx_on(connection, permits))
    }

    async fn begin_on(&self, connection: &mut Connection, access: Access) -> Result<()> {
        match &connection.driver {
            Backend::Sqlite(sqlite) if !access.writes() => sqlite.queue("BEGIN"),
            Backend::Sqlite(sqlite) => sqlite.script("BEGIN IMMEDIATE").await?,
            Backend::Postgres(_) => connection.script(&postgres::begin(access, &self.timeouts)).await?,
        }
        Ok(())
    }

    async fn take_permits(&self, pool: &Pool, access: Access) -> Option<Vec<OwnedSemaphorePermit>> {
        let mut permits = Vec::new();
        if access == Access::Search {
            permits.push(self.search_permits.clone().acquire_owned().await.ok()?);
        }
        if matches!(access, Access::Search | Access::CallerRead) {
            permits.push(self.caller_permits.clone().acquire_owned().await.ok()?);
        }
        permits.push(pool.permit().await?);
        Some(permits)
    }

    /// One statement in a transaction of its own.
    pub async fn query_as<T: FromRow>(&self, access: Access, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        // SQLite makes that of a lone read by itself, which spares waking its thread twice more.
        let begins = access.writes() || self.is_postgres();
        let mut tx = self.borrow(access, begins).await?;
        let rows = tx.query(sql, params).await?;
        match begins {
            true => tx.commit().await?,
            false => tx.give_connection_back(),
        }
        Ok(rows)
    }

    /// One read for the engine, in a transaction of its own.
    pub async fn query<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        self.query_as(Access::Read, sql, params).await
    }

    /// As `query`, for a statement that gives at most one row.
    pub async fn query_optional<T: FromRow>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.query(sql, params).await?.pop())
    }

    /// One write in a transaction of its own.
    pub async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let mut tx = self.write().await?;
        let count = tx.execute(sql, params).await?;
        tx.commit().await.map(|()| count)
    }

    pub async fn close(&self) {
        let in_order = match &self.pools {
            // The last connection to close folds the log into the file, which only the writer can do.
            Pools::Sqlite { writer, readers } => [readers, writer],
            Pools::Postgres { shared, heartbeat } => [shared, heartbeat],
        };
        for pool in in_order {
            pool.close().await;
        }
    }
}
