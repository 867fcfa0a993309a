//! A node's sole right to a due row. Jobs and webhooks are claimed alike.

use crate::base::time::Time;
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::store::db::row::{Column, FromRow};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Result, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    Jobs,
    Webhooks,
}

impl Queue {
    pub const ALL: [Queue; 2] = [Queue::Jobs, Queue::Webhooks];

    pub(in crate::store) fn table(self) -> &'static str {
        match self {
            Queue::Jobs => "schedule",
            Queue::Webhooks => "deliveries",
        }
    }

    /// The priority of the row `q`, in SQL.
    pub(super) fn priority(self) -> String {
        match self {
            Queue::Jobs => "q.priority".into(),
            Queue::Webhooks => format!("CAST({} AS bigint)", Priority::WEBHOOK as i64),
        }
    }
}

impl Column for Priority {
    type Stored = i64;

    fn from_stored(number: i64) -> Result<Priority> {
        let known = Priority::ALL.into_iter().find(|&priority| priority as i64 == number);
        known.ok_or_else(|| StoreError::rejected(format!("{number} is no priority")))
    }
}

/// The fence on a worker's writes: they take effect only while the row still bears its claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim(pub i64);

impl Column for Claim {
    type Stored = i64;

    fn from_stored(token: i64) -> Result<Claim> {
        Ok(Claim(token))
    }
}

pub trait Claimable: FromRow + Send + 'static {
    const QUEUE: Queue;
    /// The columns that it is read from, then `FROM`, with the queue's table as `q`, and an open `WHERE`.
    const SELECT: &str;

    /// About how much memory it takes while it is held.
    fn bytes(&self) -> usize;
}

/// What to claim of one priority in one lane.
pub struct ClaimOrder {
    pub lane: Lane,
    pub priority: Priority,
    pub count: usize,
    /// No more rows are taken once they weigh this much.
    pub bytes: usize,
    pub due_by: Time,
}

pub struct Claimed<T> {
    /// Each with its key and due time, earliest first.
    pub rows: Vec<(i64, Time, T)>,
    /// When the earliest unclaimed row of that lane and priority is due, or a little sooner.
    pub next_due: Option<Time>,
    /// Read with the rows, so that a limit holds from the moment that it was set, through whichever node.
    pub upstream: Option<Upstream>,
}

pub async fn release(tx: &mut Tx<'_>, queue: Queue, rows: &[(i64, Claim)]) -> Result<()> {
    let table = queue.table();
    let sql = format!("UPDATE {table} SET {RELEASED} FROM v WHERE {table}.id = v.id AND {table}.claim = v.claim");
    let rows = Rows::new("id, claim", rows.iter().map(|(key, claim)| params![*key, claim.0]));
    tx.execute_batch(&rows, &sql).await.map(drop)
}

pub const RELEASED: &str = "wake_at = due_at, node = NULL, claim = NULL";
