//! Connections that are kept for reuse.
//!
//! sqlx's own pool pings each connection that comes back, with no time limit, so one silent connection can keep its
//! permit for ever. It also reports a server's refusal as a timeout.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, PgConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::Result;
use super::sqlite_connection::SqliteConnection;

/// Postgres connections are replaced at this age, so that they follow a change of address and free their caches.
const MAX_AGE: Duration = Duration::from_secs(30 * 60);

pub enum DatabaseAddress {
    Sqlite { path: PathBuf, pragmas: &'static str },
    Postgres(Box<PgConnectOptions>),
}

pub enum Backend {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

pub struct Connection {
    pub driver: Backend,
    opened: Instant,
}

impl Connection {
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        match &mut self.driver {
            Backend::Sqlite(connection) => connection.script(sql).await,
            Backend::Postgres(connection) => {
                Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop)?)
            }
        }
    }

    /// Gives back the memory that a large statement took.
    pub fn shrink(&mut self) {
        if let Backend::Postgres(connection) = &mut self.driver {
            connection.shrink_buffers();
        }
    }

    pub async fn close(self) {
        match self.driver {
            Backend::Sqlite(connection) => connection.close().await,
            // The connection is gone either way.
            Backend::Postgres(connection) => _ = connection.close().await,
        }
    }
}

pub struct Pool {
    target: DatabaseAddress,
    size: u32,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub fn new(target: DatabaseAddress, size: u32) -> Arc<Pool> {
        Arc::new(Pool { target, size, permits: Arc::new(Semaphore::new(size as usize)), idle: Mutex::default() })
    }

    /// The right to use one connection. `None` once the pool is closed.
    pub async fn permit(&self) -> Option<OwnedSemaphorePermit> {
        self.permits.clone().acquire_owned().await.ok()
    }

    pub fn take_idle(&self) -> Option<Connection> {
        let mut idle = crate::lock(&self.idle);
        idle.retain(|connection| {
            matches!(self.target, DatabaseAddress::Sqlite { .. }) || connection.opened.elapsed() < MAX_AGE
        });
        idle.pop()
    }

    pub fn forget_idle(&self) {
        crate::lock(&self.idle).clear();
    }

    pub async fn connect(&self) -> Result<Connection> {
        let driver = match &self.target {
            DatabaseAddress::Sqlite { path, pragmas } => {
                Backend::Sqlite(SqliteConnection::open(path.clone(), pragmas).await?)
            }
            DatabaseAddress::Postgres(options) => Backend::Postgres(options.connect().await?),
        };
        Ok(Connection { driver, opened: Instant::now() })
    }

    /// The connection must be outside any transaction.
    pub fn put_back(&self, connection: Connection) {
        crate::lock(&self.idle).push(connection);
    }

    /// Waits for the connections that are in use.
    pub async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        self.permits.close();
        while let Some(connection) = self.take_idle() {
            connection.close().await;
        }
    }
}

pub enum Pools {
    /// The writer's pool has one connection.
    Sqlite { writer: Arc<Pool>, readers: Arc<Pool> },
    /// The heartbeat has a connection to itself, so that a busy node is not taken for dead.
    Postgres { shared: Arc<Pool>, heartbeat: Arc<Pool> },
}

/// A connection, and the permits that it holds until it is put back or closed.
pub struct Borrowed {
    pub connection: Connection,
    pub pool: Arc<Pool>,
    pub _permits: Vec<OwnedSemaphorePermit>,
}
