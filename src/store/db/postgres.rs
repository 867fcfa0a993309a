//! What is particular to Postgres: the settings of each transaction, and batches as arrays.
//!
//! Nothing here outlives a transaction, so a pooler in transaction mode can stand in between.

use std::time::Duration;

use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Postgres};

use super::access::Access;
use super::pool::{DatabaseAddress, Pool, Pools};
use super::postgres_url;
use super::row::{RawRow, StatementOutput};
use super::timeouts::within;
use super::values::{Param, Rows};
use crate::store::{OpenError, Result, Timeouts};

/// Every statement is written for an index. Queue tables swing between empty and huge faster than their statistics
/// do, so the planner may neither choose a scan nor keep a plan.
const PLANNER: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                       SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; \
                       SET LOCAL plan_cache_mode = force_custom_plan";

const CONNECTIONS: u32 = 10;

pub async fn open(url: &str, timeouts: &Timeouts) -> Result<Pools, OpenError> {
    let (options, warnings) = postgres_url::parse(url).map_err(|why| OpenError(format!("--database-url: {why}")))?;
    for warning in warnings {
        tracing::warn!("--database-url: {warning}");
    }
    // PgBouncer refuses a client that sets extra_float_digits, and polld stores no floats.
    let options = options.extra_float_digits(None).disable_statement_logging();
    let address = format!("{}:{}", options.get_host(), options.get_port());
    let shared = Pool::new(DatabaseAddress::Postgres(options.clone().into()), CONNECTIONS - 1);
    let first = within(timeouts.statement / 2, shared.connect()).await;
    shared.put_back(first.map_err(|error| OpenError(format!("cannot connect to Postgres at {address}: {error}")))?);
    Ok(Pools::Postgres { shared, heartbeat: Pool::new(DatabaseAddress::Postgres(options.into()), 1) })
}

pub fn begin(access: Access, timeouts: &Timeouts) -> String {
    let isolation = if access.writes() { "READ COMMITTED" } else { "REPEATABLE READ READ ONLY" };
    format!("BEGIN ISOLATION LEVEL {isolation}; {PLANNER}; {}", set_timeouts(access, timeouts, Duration::ZERO))
}

/// Postgres gives a statement up a little before polld does, so that none is left running with nobody to hear of it.
/// It also ends a session that falls silent in a transaction, which frees the locks of a frozen node.
pub fn set_timeouts(access: Access, timeouts: &Timeouts, extra: Duration) -> String {
    let (statement, silence) = match access {
        // Zero is no limit. Other nodes queue behind a migration that waits for a table, so it does not wait long.
        Access::Migration => {
            return format!(
                "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {}; \
                 SET LOCAL idle_in_transaction_session_timeout = {}",
                timeouts.prompt.as_millis(),
                (timeouts.statement + extra).as_millis()
            );
        }
        Access::Heartbeat => (timeouts.prompt, timeouts.prompt),
        Access::Write => (timeouts.statement, timeouts.prompt),
        // A read locks no rows, and its answer may still be on its way when Postgres begins to count.
        Access::Read | Access::CallerRead | Access::Search => (timeouts.statement, timeouts.statement),
    };
    format!(
        "SET LOCAL statement_timeout = {}; SET LOCAL idle_in_transaction_session_timeout = {}",
        (statement.mul_f64(0.9) + extra).as_millis(),
        (silence + extra).as_millis()
    )
}

async fn finish(
    query: Query<'_, Postgres, PgArguments>,
    connection: &mut PgConnection,
    wants_rows: bool,
) -> Result<StatementOutput> {
    Ok(match wants_rows {
        true => StatementOutput {
            rows: query.fetch_all(connection).await?.into_iter().map(RawRow::Postgres).collect(),
            changed: 0,
        },
        false => StatementOutput { rows: Vec::new(), changed: query.execute(connection).await?.rows_affected() },
    })
}

pub async fn run(
    connection: &mut PgConnection,
    sql: &str,
    params: &[Param<'_>],
    wants_rows: bool,
) -> Result<StatementOutput> {
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for &param in params {
        query = match param {
            Param::Int(value) => query.bind(value),
            Param::Text(value) => query.bind(value),
            Param::Blob(value) => query.bind(value),
        };
    }
    finish(query, connection, wants_rows).await
}

pub async fn run_batch(
    connection: &mut PgConnection,
    sql: &str,
    rows: &Rows<'_>,
    wants_rows: bool,
) -> Result<StatementOutput> {
    let arrays = (1..=rows.width).map(|number| format!("${number}")).collect::<Vec<_>>().join(",");
    let sql = format!("WITH v({}) AS (SELECT * FROM unnest({arrays})) {sql}", rows.columns);
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for column in 0..rows.width {
        macro_rules! array_of {
            ($kind:path) => {{
                let cells = rows.values[column..].iter().step_by(rows.width);
                query.bind(cells.map(|cell| if let $kind(value) = *cell { value } else { None }).collect::<Vec<_>>())
            }};
        }
        query = match rows.values[column] {
            Param::Int(_) => array_of!(Param::Int),
            Param::Text(_) => array_of!(Param::Text),
            Param::Blob(_) => array_of!(Param::Blob),
        };
    }
    finish(query, connection, wants_rows).await
}
