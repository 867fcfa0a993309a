//! Beginning transactions: who gets which connection, and whether the database is taking writes.
//!
//! # The order of locks
//!
//! A transaction on Postgres locks rows in this order, and those of one table by their key: a tenant's quota,
//! `upstreams`, `schedule`, `job_groups`, `plans`, `deliveries`, `events`, `feeds`. A job's `schedule` row stands for the whole
//! job, so its rows in other tables are changed only under that lock. Work that may pass over a row uses `SKIP LOCKED`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::pool::{Connection, Pool};
use super::postgres;
use super::row::FromRow;
use super::sql::{Param, Tx};
use super::turns::Turns;
use crate::metrics::Metrics;
use crate::store::{Result, StoreError, Timeouts};

/// After a failed write, the node is not ready until this has passed without another.
const RECOVERY_TIME: Duration = Duration::from_millis(1500);

/// Callers' reads take at most this many connections, which leaves the others to the engine.
pub const CALLER_CONNECTIONS: u32 = 4;
/// One fewer for searches, so that slow lists do not hold up the reading of one job.
const SEARCH_CONNECTIONS: u32 = CALLER_CONNECTIONS - 1;

pub enum Pools {
    /// The writer's pool has one connection.
    Sqlite { writer: Arc<Pool>, readers: Arc<Pool> },
    /// The heartbeat has a connection to itself, so that a busy node is not taken for dead.
    Postgres { shared: Arc<Pool>, heartbeat: Arc<Pool> },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// A read that jobs wait for.
    Read,
    /// A short read that a caller asked for.
    CallerRead,
    /// A caller's list or count, which may read many rows.
    Search,
    Write,
    Heartbeat,
    /// Its statements take as long as they need, since they may rewrite or index every job.
    Migration,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Access::Write | Access::Heartbeat | Access::Migration)
    }
}

/// A connection, and the places that it takes up until it is put back or closed.
pub struct Borrowed {
    pub connection: Connection,
    pub pool: Arc<Pool>,
    pub _places: Vec<OwnedSemaphorePermit>,
}

pub struct Db {
    pools: Pools,
    caller_places: Arc<Semaphore>,
    search_places: Arc<Semaphore>,
    pub(in crate::store) upload_turns: Turns,
    pub(in crate::store) feed_turns: Turns,
    pub(in crate::store) timeouts: Timeouts,
    metrics: Arc<Metrics>,
    /// When a write last failed, until one has succeeded a while after it.
    failed_at: Mutex<Option<Instant>>,
}

impl Db {
    pub fn new(pools: Pools, timeouts: Timeouts, metrics: Arc<Metrics>) -> Db {
        let places = |count: u32| Arc::new(Semaphore::new(count as usize));
        Db {
            pools,
            caller_places: places(CALLER_CONNECTIONS),
            search_places: places(SEARCH_CONNECTIONS),
            upload_turns: Turns::new(timeouts.statement),
            feed_turns: Turns::new(timeouts.statement),
            timeouts,
            metrics,
            failed_at: Mutex::default(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.pools, Pools::Postgres { .. })
    }

    pub fn is_healthy(&self) -> bool {
        crate::lock(&self.failed_at).is_none()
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
        // Boxed, because every storage operation would otherwise hold this large future.
        Box::pin(self.try_begin(access)).await.map_err(|error| self.note_failure(error, access))
    }

    async fn try_begin(&self, access: Access) -> Result<Tx<'_>> {
        let pool = match (&self.pools, access) {
            (Pools::Sqlite { writer, .. }, _) if access.writes() => writer,
            (Pools::Sqlite { readers, .. }, _) => readers,
            (Pools::Postgres { heartbeat, .. }, Access::Heartbeat) => heartbeat,
            (Pools::Postgres { shared, .. }, _) => shared,
        };
        let (begin, patience) = match self.pools {
            Pools::Sqlite { .. } if access.writes() => ("BEGIN IMMEDIATE".into(), self.timeouts.statement),
            Pools::Sqlite { .. } => ("BEGIN".into(), self.timeouts.statement),
            Pools::Postgres { .. } => (postgres::begin(access, &self.timeouts), self.timeouts.prompt),
        };
        let places = tokio::time::timeout(self.timeouts.statement, self.take_places(pool, access)).await;
        let places = places.map_err(|_| StoreError::Unavailable("every connection to the database is busy".into()))?;
        let places = places.ok_or_else(|| StoreError::Unavailable("the database is closed".into()))?;

        if let Some(mut connection) = pool.take_idle() {
            match within(patience, connection.script(&begin)).await {
                Ok(()) => {
                    return Ok(Tx::new(self, access, Borrowed { connection, pool: pool.clone(), _places: places }));
                }
                // Whatever cut this connection while it was idle has probably cut the others too.
                Err(_) if self.is_postgres() => pool.forget_idle(),
                Err(error) => return Err(error),
            }
        }
        let mut connection = within(patience, pool.connect()).await?;
        within(patience, connection.script(&begin)).await?;
        Ok(Tx::new(self, access, Borrowed { connection, pool: pool.clone(), _places: places }))
    }

    async fn take_places(&self, pool: &Pool, access: Access) -> Option<Vec<OwnedSemaphorePermit>> {
        let mut places = Vec::new();
        if access == Access::Search {
            places.push(self.search_places.clone().acquire_owned().await.ok()?);
        }
        if matches!(access, Access::Search | Access::CallerRead) {
            places.push(self.caller_places.clone().acquire_owned().await.ok()?);
        }
        places.push(pool.place().await?);
        Some(places)
    }

    /// One statement in a transaction of its own.
    pub async fn query_as<T: FromRow>(&self, access: Access, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        let mut tx = self.begin(access).await?;
        let rows = tx.query(sql, params).await?;
        tx.commit().await.map(|()| rows)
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

    pub(super) fn note_failure(&self, error: StoreError, access: Access) -> StoreError {
        self.metrics.database_errors.inc();
        tracing::debug!(%error, "a database operation failed");
        let is_outage = error.is_passing() && matches!(access, Access::Write | Access::Heartbeat);
        if is_outage && crate::lock(&self.failed_at).replace(Instant::now()).is_none() {
            tracing::error!(%error, "the database is not taking writes; jobs wait until it does");
        }
        error
    }

    pub(super) fn note_commit(&self, took: Duration) {
        self.metrics.commit.observe(took.as_secs_f64());
        if crate::lock(&self.failed_at).take_if(|failed| failed.elapsed() > RECOVERY_TIME).is_some() {
            tracing::info!("the database is taking writes again");
        }
    }
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match tokio::time::timeout(patience, work).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(StoreError::Unavailable(format!("the database did not answer in {patience:.0?}").into())),
    }
}
