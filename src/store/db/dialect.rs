//! What the two databases need to be told differently. The verbs say what they want, and do not ask which one they have.

use super::error::Result;
use super::sql::{Rows, Tx, params};
use crate::base::time::Time;
use crate::clock::system_time;

impl Tx<'_> {
    /// Whether other nodes may write to the database. A SQLite file serves one process.
    pub fn is_shared(&self) -> bool {
        self.is_postgres()
    }

    /// Whether an update rewrites the index of each column that it names, even where the value stays the same.
    pub fn reindexes_unchanged_columns(&self) -> bool {
        !self.is_postgres()
    }

    /// SQLite has no clock but the machine's.
    pub async fn database_time(&mut self) -> Result<Time> {
        match self.is_postgres() {
            true => self.query_one("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint", &[]).await,
            false => Ok(system_time()),
        }
    }

    /// A locking clause. SQLite needs none: its writer is alone.
    pub fn locking(&self, clause: &'static str) -> &'static str {
        if self.is_postgres() { clause } else { "" }
    }

    /// Makes all others who lock this name wait until the transaction ends.
    pub async fn lock_name(&mut self, name: &str) -> Result<()> {
        if self.is_postgres() {
            self.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &params![name]).await?;
        }
        Ok(())
    }

    /// Locks the rows in the order of their keys. An update would lock them in no particular order.
    pub async fn lock_in_order(&mut self, table: &str, keys: &Rows<'_>) -> Result<()> {
        if self.is_postgres() {
            let sql =
                format!("SELECT t.id FROM v CROSS JOIN {table} t WHERE t.id = v.id ORDER BY t.id FOR UPDATE OF t");
            self.execute_batch(keys, &sql).await?;
        }
        Ok(())
    }

    /// The condition that one text holds another.
    pub fn contains(&self, text: &str, piece: &str) -> String {
        format!("{}({text}, {piece}) > 0", if self.is_postgres() { "strpos" } else { "instr" })
    }

    /// A batch statement that gives, for each row of `v`, at least the first `v.most` rows `q` of the table.
    ///
    /// `select` ends in an open `WHERE`, and `matching` is a condition on `q` and `v` with an `ORDER BY`.
    pub fn first_of_each(&self, table: &str, select: &str, matching: &str, locking: &str) -> String {
        if self.is_postgres() {
            return format!("SELECT hit.* FROM v CROSS JOIN LATERAL ({select} {matching} LIMIT v.most {locking}) hit");
        }
        // SQLite has no lateral join, and its limit cannot differ from one row of `v` to the next.
        let keys = format!("SELECT q.id FROM {table} q WHERE {matching} LIMIT (SELECT max(most) FROM v)");
        format!("{select} q.id IN (SELECT hit.id FROM v CROSS JOIN {table} hit WHERE hit.id IN ({keys}))")
    }

    /// The condition and the order that walk an index on `(column, key)` backwards, over the entries that have this
    /// value and a key from `first` to before `end`.
    pub fn backwards_along(&self, column: &str, key: &str, value: &str, first: &str, end: &str) -> (String, String) {
        if self.is_postgres() {
            // Given an equality, Postgres may walk the primary key instead, past a million newer rows.
            let span = format!("({column}, {key}) >= ({value}, {first}) AND ({column}, {key}) < ({value}, {end})");
            return (span, format!("{column} DESC, {key} DESC"));
        }
        (format!("{column} = {value} AND {key} >= {first} AND {key} < {end}"), format!("{key} DESC"))
    }
}
