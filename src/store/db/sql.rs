//! One way to run SQL on both databases, so that each storage operation is written once.
//!
//! Statements use `$1` parameters. A batch statement has none: it reads its input from the table `v`.

use std::time::{Duration, Instant};

pub use super::access::Access;
use super::health::Health;
use super::pool::{Backend, Borrowed};
use super::postgres;
use super::row::{FromRow, RawRow, StatementOutput};
use super::timeouts::{Timeouts, within};
pub(in crate::store) use super::values::params;
pub use super::values::{Param, Parameters, Rows};
use crate::store::{Result, StoreError};

/// Rolls back unless it is committed.
pub struct Tx<'d> {
    health: &'d Health,
    timeouts: Timeouts,
    is_postgres: bool,
    access: Access,
    began: Instant,
    borrowed: Option<Borrowed>,
    condition: Condition,
    /// How much the next statement is known to read.
    expected_bytes: usize,
    /// What Postgres has been told to add to its timeouts.
    extra_time: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    BetweenStatements,
    /// A transaction is dropped in this condition when its caller hangs up.
    Running,
    Failed,
}

#[derive(Clone, Copy)]
enum Input<'i, 'a> {
    Script,
    Params(&'i [Param<'a>]),
    Batch(&'i Rows<'a>),
}

impl<'d> Tx<'d> {
    pub(super) fn new(health: &'d Health, timeouts: Timeouts, access: Access, borrowed: Borrowed) -> Tx<'d> {
        Tx {
            health,
            timeouts,
            is_postgres: matches!(borrowed.connection.driver, Backend::Postgres(_)),
            access,
            began: Instant::now(),
            borrowed: Some(borrowed),
            condition: Condition::BetweenStatements,
            expected_bytes: 0,
            extra_time: Duration::ZERO,
        }
    }

    /// Gives the next statement the time to read this much over a slow link. What it writes is counted anyway.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.expected_bytes = bytes;
    }

    pub fn is_postgres(&self) -> bool {
        self.is_postgres
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        self.run(sql, Input::Script, false).await.map(drop)
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        Ok(self.run(sql, Input::Params(params), false).await?.changed)
    }

    pub async fn query<T: FromRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        self.run(sql, Input::Params(params), true).await?.rows.into_iter().map(RawRow::decode).collect()
    }

    /// For a statement that gives at most one row.
    pub async fn query_optional<T: FromRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        Ok(self.query(sql, params).await?.pop())
    }

    /// For a statement that always gives one row, such as a count.
    pub async fn query_one<T: FromRow>(&mut self, sql: &str, params: &[Param<'_>]) -> Result<T> {
        self.query_optional(sql, params).await?.ok_or_else(|| StoreError::rejected("a statement gave no row"))
    }

    /// Whether the statement gives any row.
    pub async fn exists(&mut self, sql: &str, params: &[Param<'_>]) -> Result<bool> {
        Ok(!self.run(sql, Input::Params(params), true).await?.rows.is_empty())
    }

    pub async fn execute_batch(&mut self, rows: &Rows<'_>, sql: &str) -> Result<u64> {
        Ok(self.run(sql, Input::Batch(rows), false).await?.changed)
    }

    pub async fn query_batch<T: FromRow>(&mut self, rows: &Rows<'_>, sql: &str) -> Result<Vec<T>> {
        self.run(sql, Input::Batch(rows), true).await?.rows.into_iter().map(RawRow::decode).collect()
    }

    pub async fn commit(mut self) -> Result<()> {
        match self.borrowed.as_ref().map(|borrowed| &borrowed.connection.driver) {
            Some(Backend::Sqlite(connection)) if !self.access.writes() => connection.queue("COMMIT"),
            _ => _ = self.send("COMMIT", Input::Script, false).await?,
        }
        self.give_connection_back();
        if self.access.writes() {
            self.health.note_commit(self.began.elapsed());
        }
        Ok(())
    }

    /// No transaction may be open on it.
    pub(super) fn give_connection_back(&mut self) {
        if let Some(Borrowed { connection, pool, _permits }) = self.borrowed.take() {
            pool.put_back(connection);
        }
    }

    async fn run(&mut self, sql: &str, input: Input<'_, '_>, wants_rows: bool) -> Result<StatementOutput> {
        let values = match input {
            Input::Script => &[],
            Input::Params(params) => params,
            Input::Batch(rows) if rows.values.is_empty() => return Ok(StatementOutput::default()),
            Input::Batch(rows) => &rows.values[..],
        };
        let bytes = std::mem::take(&mut self.expected_bytes) + values.iter().map(Param::bytes).sum::<usize>();
        let extra_time = self.timeouts.for_carrying(bytes);
        if std::mem::replace(&mut self.extra_time, extra_time) != extra_time && self.is_postgres() {
            // Postgres counts a statement that is still arriving as silence.
            self.send(&postgres::set_timeouts(self.access, &self.timeouts, extra_time), Input::Script, false).await?;
        }
        self.send(sql, input, wants_rows).await
    }

    fn time_limit(&self) -> Duration {
        match self.access {
            Access::Migration => Duration::MAX,
            Access::Heartbeat if self.is_postgres() => self.timeouts.prompt,
            _ => self.timeouts.statement + self.extra_time,
        }
    }

    async fn send(&mut self, sql: &str, input: Input<'_, '_>, wants_rows: bool) -> Result<StatementOutput> {
        let time_limit = self.time_limit();
        let connection = &mut self.borrowed.as_mut().expect("it is kept until the transaction ends").connection;
        let work = async {
            match (&mut connection.driver, input) {
                (_, Input::Script) => connection.script(sql).await.map(|()| StatementOutput::default()),
                (Backend::Sqlite(db), Input::Params(params)) => db.run(sql, params).await,
                (Backend::Postgres(db), Input::Params(params)) => postgres::run(db, sql, params, wants_rows).await,
                (Backend::Sqlite(db), Input::Batch(rows)) => db.run_batch(sql, rows).await,
                (Backend::Postgres(db), Input::Batch(rows)) => postgres::run_batch(db, sql, rows, wants_rows).await,
            }
        };
        self.condition = Condition::Running;
        // Boxed, because every storage operation would otherwise hold this large future several times over.
        let output = within(time_limit, Box::pin(work)).await;
        self.condition = if output.is_ok() { Condition::BetweenStatements } else { Condition::Failed };
        if !self.extra_time.is_zero() {
            connection.shrink();
        }
        output.map_err(|error| self.health.note_failure(error, self.access))
    }
}

impl Drop for Tx<'_> {
    fn drop(&mut self) {
        let Some(Borrowed { mut connection, pool, _permits: permits }) = self.borrowed.take() else { return };
        let condition = self.condition;
        let timeouts = self.timeouts;
        tokio::spawn(async move {
            // The rollback queues behind a statement that still runs. Its permit stays taken until then, or else
            // callers who hang up could leave any number of statements on the server.
            let is_rolled_back = condition != Condition::Failed
                && within(timeouts.statement, connection.script("ROLLBACK")).await.is_ok();
            if is_rolled_back && condition == Condition::BetweenStatements {
                pool.put_back(connection);
            } else {
                tokio::time::timeout(timeouts.prompt, connection.close()).await.ok();
            }
            drop(permits);
        });
    }
}
