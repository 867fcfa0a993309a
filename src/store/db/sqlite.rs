//! What is particular to SQLite: one process, one writer, and batches as `VALUES` lists.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use super::access::{CALLER_CONNECTIONS, Purpose};
use super::pool::{Pool, Pools, Target};
use super::row::{Output, RawRow};
use super::values::{Param, Rows};
use crate::store::OpenError;

/// For the engine, beside those that callers may take.
const ENGINE_READERS: u32 = 2;
const ROWS_PER_STATEMENT: usize = 128;

/// A file that belongs beside the database, such as `polld.db.key`.
pub fn sibling(database: &Path, extension: &str) -> PathBuf {
    database.with_added_extension(extension)
}

/// Gives the pools, the file's real path, and the lock that keeps other processes out.
pub async fn open(url: &str, purpose: Purpose) -> Result<(Pools, PathBuf, Option<File>), OpenError> {
    if url.contains(":memory:") || url.contains("mode=memory") {
        return Err(OpenError("--database-url must name a file: jobs in memory would not outlive polld".into()));
    }
    let options: SqliteConnectOptions = url.parse().map_err(|error| OpenError(format!("--database-url: {error}")))?;
    let given = options.get_filename();
    let cannot = |error: std::io::Error| OpenError(format!("cannot open the database {}: {error}", given.display()));
    if purpose == Purpose::RunJobs && !given.exists() {
        private_file().create(true).open(given).map_err(cannot)?;
    }
    let path = given.canonicalize().map_err(cannot)?;
    let lock = if purpose == Purpose::RunJobs { Some(lock_out_others(&path)?) } else { None };

    let options = (options.filename(&path).disable_statement_logging())
        .synchronous(SqliteSynchronous::Full)
        .statement_cache_capacity(256)
        .row_buffer_size(1024)
        .pragma("temp_store", "MEMORY");
    let writing = (options.clone().journal_mode(SqliteJournalMode::Wal))
        .pragma("cache_size", "-16000")
        .pragma("wal_autocheckpoint", "4000")
        .pragma("journal_size_limit", "33554432");
    let writer = Pool::new(Target::Sqlite(writing), 1);
    let first = writer.connect().await;
    writer.put_back(first.map_err(|error| OpenError(format!("cannot open the database {}: {error}", path.display())))?);
    let readers = Pool::new(Target::Sqlite(options.pragma("query_only", "ON")), CALLER_CONNECTIONS + ENGINE_READERS);
    Ok((Pools::Sqlite { writer, readers }, path, lock))
}

fn lock_out_others(path: &Path) -> Result<File, OpenError> {
    let cannot = |error: std::io::Error| OpenError(format!("cannot lock the database {}: {error}", path.display()));
    let lock = private_file().create(true).open(sibling(path, "lock")).map_err(cannot)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::Error(error) => cannot(error),
        TryLockError::WouldBlock => OpenError(format!(
            "another polld is using {}; one SQLite file serves one process, so use Postgres for several",
            path.display()
        )),
    })?;
    // The last holder may have left its mark: `polld local` fills the file once it is stopping.
    lock.set_len(0).map_err(cannot)?;
    Ok(lock)
}

/// For files that only their owner may read.
pub fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

pub async fn run(
    connection: &mut SqliteConnection,
    sql: &str,
    params: &[Param<'_>],
    wants_rows: bool,
) -> sqlx::Result<Output> {
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for &param in params {
        query = match param {
            Param::Int(value) => query.bind(value),
            Param::Text(value) => query.bind(value),
            Param::Blob(value) => query.bind(value),
        };
    }
    Ok(match wants_rows {
        true => {
            Output { rows: query.fetch_all(connection).await?.into_iter().map(RawRow::Sqlite).collect(), changed: 0 }
        }
        false => Output { rows: Vec::new(), changed: query.execute(connection).await?.rows_affected() },
    })
}

pub async fn run_batch(
    connection: &mut SqliteConnection,
    sql: &str,
    rows: &Rows<'_>,
    wants_rows: bool,
) -> sqlx::Result<Output> {
    let mut output = Output::default();
    let row = format!("({}?)", "?,".repeat(rows.width - 1));
    for values in rows.values.chunks(ROWS_PER_STATEMENT * rows.width) {
        // Padding with null rows leaves a few sizes of statement, which stay prepared.
        let size = (values.len() / rows.width).next_power_of_two();
        let mut params = values.to_vec();
        params.resize(size * rows.width, Param::Int(None));
        let (columns, list) = (rows.columns, vec![row.as_str(); size].join(","));
        let sql = format!("WITH v({columns}) AS (SELECT * FROM (VALUES {list}) WHERE column1 IS NOT NULL) {sql}");
        let more = run(connection, &sql, &params, wants_rows).await?;
        output.rows.extend(more.rows);
        output.changed += more.changed;
    }
    Ok(output)
}
