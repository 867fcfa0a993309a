//! A connection to SQLite, on a thread of its own. A whole batch goes there, and all its rows come back, in one message.

use std::path::PathBuf;
use std::sync::mpsc;

use rusqlite::config::DbConfig;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement};
use tokio::sync::oneshot;

use super::error::{Result, StoreError};
use super::row::{Cell, RawRow, StatementOutput};
use super::values::{Param, Rows};

const CACHED_STATEMENTS: usize = 256;
const ROWS_PER_STATEMENT: usize = 128;

type ThreadWork = Box<dyn FnOnce(&Connection) + Send>;

/// Work is done in the order that it was asked for, even if its caller has stopped waiting.
pub struct SqliteConnection {
    work: mpsc::Sender<ThreadWork>,
    /// Its sender is dropped once the connection is closed.
    closed: oneshot::Receiver<()>,
}

impl SqliteConnection {
    pub async fn open(path: PathBuf, pragmas: &str) -> Result<SqliteConnection> {
        let (work, queue) = mpsc::channel::<ThreadWork>();
        let (opened, opening) = oneshot::channel();
        let (while_open, closed) = oneshot::channel();
        let serve = move || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            // Left alone, SQLite plans many statements anew for each value that is bound to them.
            let keep_plans =
                |new: Connection| new.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map(|_| new);
            match Connection::open_with_flags(path, flags).and_then(keep_plans) {
                Ok(connection) => {
                    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
                    opened.send(Ok(())).ok();
                    queue.into_iter().for_each(|work| work(&connection));
                }
                Err(error) => _ = opened.send(Err(error)),
            }
            drop(while_open);
        };
        let thread = std::thread::Builder::new().name("polld-sqlite".into()).spawn(serve);
        thread.map_err(|error| StoreError::Unavailable(error.into()))?;
        opening.await.map_err(|_| thread_gone())??;
        let connection = SqliteConnection { work, closed };
        connection.script(pragmas).await.map(|()| connection)
    }

    pub async fn close(self) {
        drop(self.work);
        self.closed.await.ok();
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        self.call(move |connection| connection.execute_batch(&sql)).await
    }

    /// For beginning or ending a read. Neither touches the file, so there is nothing to wait for.
    pub fn queue(&self, sql: &'static str) {
        self.work.send(Box::new(move |connection| _ = connection.execute_batch(sql))).ok();
    }

    pub async fn run(&self, sql: &str, params: &[Param<'_>]) -> Result<StatementOutput> {
        let (sql, values) = (sql.to_owned(), owned(params));
        self.call(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            // SQLite takes `$2` for a name, and numbers the names in the order that they first appear.
            for (number, value) in (1..).zip(&values) {
                if let Some(index) = statement.parameter_index(&format!("${number}"))? {
                    statement.raw_bind_parameter(index, value)?;
                }
            }
            let mut output = StatementOutput::default();
            step_through(connection, &mut statement, &mut output).map(|()| output)
        })
        .await
    }

    pub async fn run_batch(&self, sql: &str, rows: &Rows<'_>) -> Result<StatementOutput> {
        let (sql, columns, width, values) = (sql.to_owned(), rows.columns, rows.width, owned(&rows.values));
        self.call(move |connection| {
            let mut output = StatementOutput::default();
            let row = format!("({}?)", "?,".repeat(width - 1));
            for values in values.chunks(ROWS_PER_STATEMENT * width) {
                // Padding with null rows leaves a few sizes of statement, which stay prepared.
                let list = vec![row.as_str(); (values.len() / width).next_power_of_two()].join(",");
                let sql =
                    format!("WITH v({columns}) AS (SELECT * FROM (VALUES {list}) WHERE column1 IS NOT NULL) {sql}");
                let mut statement = connection.prepare_cached(&sql)?;
                // The cache gives a statement with every parameter null.
                for (index, value) in (1..).zip(values).filter(|(_, value)| **value != Value::Null) {
                    statement.raw_bind_parameter::<usize, _>(index, value)?;
                }
                step_through(connection, &mut statement, &mut output)?;
            }
            Ok(output)
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.work.send(Box::new(move |connection| _ = reply.send(work(connection)))).ok();
        Ok(answer.await.map_err(|_| thread_gone())??)
    }
}

fn thread_gone() -> StoreError {
    StoreError::Unavailable("the thread of a connection to SQLite has ended".into())
}

fn owned(params: &[Param<'_>]) -> Vec<Value> {
    let value = |param: &Param<'_>| match *param {
        Param::Int(number) => number.into(),
        Param::Text(text) => text.map(str::to_owned).into(),
        Param::Blob(bytes) => bytes.map(<[u8]>::to_vec).into(),
    };
    params.iter().map(value).collect()
}

fn step_through(
    connection: &Connection,
    statement: &mut Statement<'_>,
    output: &mut StatementOutput,
) -> rusqlite::Result<()> {
    let (width, writes) = (statement.column_count(), !statement.readonly());
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        let mut cells = Vec::with_capacity(width);
        for column in 0..width {
            cells.push(match row.get_ref(column)? {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(number) => Cell::Int(number),
                ValueRef::Real(number) => Cell::Int(number as i64),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
            });
        }
        output.rows.push(RawRow::Sqlite(cells));
    }
    // After a read, SQLite still tells of the write before it.
    output.changed += if writes { connection.changes() } else { 0 };
    Ok(())
}
