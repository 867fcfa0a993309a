//! Seals everything again with the current key, beside nodes that go on running.
//!
//! Each page of rows is a transaction of its own, and the old keys are retired last, so it can stop at any moment.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use aws_lc_rs::aead::NONCE_LEN;

use super::keyring::{Keyring, SecretKeys};
use crate::base::time::Time;
use crate::clock::Clock;
use crate::store::db::access::Purpose;
use crate::store::db::row::FromRow;
use crate::store::db::sql::{Param, Rows, params};
use crate::store::db::transactions::Db;
use crate::store::migrations::Migration;
use crate::store::{OpenError, Result, Timeouts, open};

const PAGE_ROWS: i64 = 1000;
const PAGE_BYTES: i64 = 8 << 20;
/// A little more than the longest time between a node's heartbeats.
const HEARTBEAT_WAIT: Duration = Duration::from_millis(1200);
const TRIES_PER_PAGE: u32 = 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A table's sealed column, and the columns of its primary key.
struct SealedColumn {
    table: &'static str,
    column: &'static str,
    key: KeyShape,
}

enum KeyShape {
    Number(&'static str),
    TwoNumbers(&'static str),
    FourNumbers(&'static str),
    Bytes(&'static str),
    Text(&'static str),
    TwoTexts(&'static str),
}

/// A test compares this with the columns that the migrations mark as sealed.
const SEALED: &[SealedColumn] = &[
    SealedColumn { table: "credentials", column: "fields", key: KeyShape::TwoTexts("tenant, name") },
    SealedColumn { table: "presets", column: "sealed", key: KeyShape::TwoTexts("tenant, name") },
    SealedColumn { table: "signing_secrets", column: "secrets", key: KeyShape::Text("tenant") },
    SealedColumn { table: "blobs", column: "checkpoint", key: KeyShape::Number("id") },
    SealedColumn { table: "files", column: "description", key: KeyShape::Text("id") },
    SealedColumn { table: "plans", column: "sealed", key: KeyShape::Bytes("digest") },
    SealedColumn { table: "jobs", column: "inputs", key: KeyShape::Number("id") },
    SealedColumn { table: "starts", column: "sealed", key: KeyShape::Number("job_id") },
    SealedColumn { table: "replies", column: "sealed_body", key: KeyShape::TwoNumbers("job_id, slot") },
    SealedColumn { table: "schedule", column: "progress", key: KeyShape::Number("id") },
    SealedColumn { table: "schedule", column: "reply_head", key: KeyShape::Number("id") },
    SealedColumn { table: "replies", column: "head", key: KeyShape::TwoNumbers("job_id, slot") },
    SealedColumn { table: "parts", column: "head", key: KeyShape::FourNumbers("job_id, entry, item, page") },
    SealedColumn { table: "job_groups", column: "receiver", key: KeyShape::Number("id") },
    SealedColumn { table: "deliveries", column: "receiver", key: KeyShape::Number("id") },
];

/// The columns of an update's batch, by the width of the table's key.
const BATCH_COLUMNS: [&str; 4] = [
    "key1, old_nonce, resealed",
    "key1, key2, old_nonce, resealed",
    "key1, key2, key3, old_nonce, resealed",
    "key1, key2, key3, key4, old_nonce, resealed",
];

/// Gives a parameter for each column of a key.
type Bind<K> = fn(&K) -> Vec<Param<'_>>;

/// Such as `$3, $4`.
fn numbered(prefix: &str, numbers: RangeInclusive<usize>) -> String {
    numbers.map(|number| format!("{prefix}{number}")).collect::<Vec<_>>().join(", ")
}

/// What a pass over the database has found so far.
#[derive(Clone, Copy, Default)]
pub struct RekeyProgress {
    /// How many rows there were to check as the pass began.
    pub total: u64,
    pub checked: u64,
    pub resealed: u64,
    /// No key opens these, so they are left as they are.
    pub damaged: u64,
}

struct Rekey<'a> {
    db: &'a Db,
    keyring: Keyring,
    progress: RekeyProgress,
    report: &'a (dyn Fn(RekeyProgress) + Sync),
}

/// Gives the last pass's findings, with the number resealed in all passes.
pub async fn rekey(
    url: &str,
    keys: SecretKeys,
    report: &(dyn Fn(RekeyProgress) + Sync),
) -> Result<RekeyProgress, OpenError> {
    let database =
        open::connect(url, &keys, Purpose::Maintain, Timeouts::default(), Clock::default(), Default::default()).await?;
    let db = &database.db;
    let key_file = database.key_file.as_deref();
    let mut tx = Migration { db, keys: &keys, key_file, is_alone: false }.run().await?;
    let keyring = Keyring::unlock(&mut tx, &keys, key_file).await?;
    tx.commit().await?;
    let outcome = Rekey { db, keyring, progress: RekeyProgress::default(), report }.run().await;
    db.close().await;
    outcome
}

impl Rekey<'_> {
    async fn run(mut self) -> Result<RekeyProgress, OpenError> {
        let stopped = |error| OpenError(format!("{error}; nothing is lost, so run `polld rekey` again"));
        self.await_nodes_with_other_keys().await?;
        self.record_current_key().await.map_err(stopped)?;
        // A node may copy a sealed value to a row that a pass has been through, so the last pass must find nothing.
        let mut resealed = 0;
        loop {
            self.pass().await.map_err(stopped)?;
            if self.progress.resealed == 0 {
                break;
            }
            resealed += self.progress.resealed;
        }
        self.await_nodes_with_other_keys().await?;
        if !self.retire_old_keys().await.map_err(stopped)? {
            return Err(OpenError("a node started with an old key meanwhile; run `polld rekey` again".into()));
        }
        Ok(RekeyProgress { resealed, ..self.progress })
    }

    /// Such a node could not read what is resealed, or would go on sealing with its key. The row of one that has died
    /// runs out; one that renews its row is an error.
    async fn await_nodes_with_other_keys(&self) -> Result<(), OpenError> {
        let sql = "SELECT id, expires_at FROM nodes WHERE expires_at > $1 AND key_id <> $2";
        let key_id = self.keyring.sealer.current.key_id;
        let read = async || self.db.query::<(i64, Time)>(sql, &params![self.db.now(), key_id]).await;
        let first = read().await?;
        let mut live = first.clone();
        while !live.is_empty() {
            if live.iter().any(|node| !first.contains(node)) {
                return Err(OpenError(
                    "a running node seals with another key; first restart every node with this --secret-key, and \
                     with the former one as --old-secret-key"
                        .into(),
                ));
            }
            tokio::time::sleep(HEARTBEAT_WAIT).await;
            live = read().await?;
        }
        Ok(())
    }

    async fn record_current_key(&self) -> Result<()> {
        let mut tx = self.db.write().await?;
        self.keyring.record_use(&mut tx).await?;
        tx.commit().await
    }

    /// False if one of them has come into use again.
    async fn retire_old_keys(&self) -> Result<bool> {
        let mut tx = self.db.write().await?;
        for row in &self.keyring.old_rows {
            tx.execute("DELETE FROM key_check WHERE sealed = $1", &params![row]).await?;
        }
        let left = tx.query::<Vec<u8>>("SELECT sealed FROM key_check", &[]).await?;
        tx.commit().await?;
        Ok(left.into_iter().all(|row| self.keyring.sealer.current.open(row).is_some()))
    }

    async fn pass(&mut self) -> Result<()> {
        self.progress = RekeyProgress::default();
        for SealedColumn { table, .. } in SEALED {
            let count = self.db.query_optional::<i64>(&format!("SELECT count(*) FROM {table}"), &[]).await?;
            self.progress.total += count.unwrap_or(0) as u64;
        }
        for sealed in SEALED {
            self.reseal_table(sealed).await?;
        }
        Ok(())
    }

    async fn reseal_table(&mut self, sealed: &SealedColumn) -> Result<()> {
        const MIN: i64 = i64::MIN;
        match sealed.key {
            KeyShape::Number(key) => self.reseal_column(sealed, key, MIN, |id| params![*id].into()).await,
            KeyShape::TwoNumbers(key) => {
                self.reseal_column(sealed, key, (MIN, MIN), |id| params![id.0, id.1].into()).await
            }
            KeyShape::FourNumbers(key) => {
                self.reseal_column(sealed, key, (MIN, MIN, MIN, MIN), |id| params![id.0, id.1, id.2, id.3].into()).await
            }
            KeyShape::Bytes(key) => self.reseal_column(sealed, key, Vec::<u8>::new(), |id| params![id].into()).await,
            KeyShape::Text(key) => self.reseal_column(sealed, key, String::new(), |id| params![id].into()).await,
            KeyShape::TwoTexts(key) => {
                let before_all = (String::new(), String::new());
                self.reseal_column(sealed, key, before_all, |id| params![&id.0, &id.1].into()).await
            }
        }
    }

    async fn reseal_column<K: FromRow>(
        &mut self,
        sealed: &SealedColumn,
        key: &str,
        mut after: K,
        bind: Bind<K>,
    ) -> Result<()> {
        let mut failures = 0;
        loop {
            match self.reseal_page(sealed, key, &after, bind).await {
                Ok(None) => return Ok(()),
                Ok(Some(last)) => {
                    after = last;
                    failures = 0;
                    (self.report)(self.progress);
                }
                Err(error) if error.is_transient() && failures < TRIES_PER_PAGE => {
                    failures += 1;
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives the page's last key, or `None` past the end of the table.
    async fn reseal_page<K: FromRow>(
        &mut self,
        SealedColumn { table, column, .. }: &SealedColumn,
        key: &str,
        after: &K,
        bind: Bind<K>,
    ) -> Result<Option<K>> {
        let width = bind(after).len();
        let rest = format!("FROM {table} WHERE ({key}) > ({})", numbered("$", 1..=width));
        let sizes = format!("SELECT {key}, CAST(length({column}) AS bigint) {rest} ORDER BY {key} LIMIT {PAGE_ROWS}");
        let mut bytes = 0;
        let mut last = None;
        for (key, size) in self.db.query::<(K, Option<i64>)>(&sizes, &bind(after)).await? {
            last = Some(key);
            bytes += size.unwrap_or(0);
            if bytes > PAGE_BYTES {
                break;
            }
        }
        let Some(last) = last else { return Ok(None) };

        let end = numbered("$", width + 1..=2 * width);
        let page = format!("SELECT {key}, {column} {rest} AND ({key}) <= ({end}) ORDER BY {key}");
        let sealer = &self.keyring.sealer;
        let mut progress = self.progress;
        let mut changes = Vec::new();
        for (key, value) in self.db.query::<(K, Option<Vec<u8>>)>(&page, &[bind(after), bind(&last)].concat()).await? {
            progress.checked += 1;
            let Some(value) = value else { continue };
            if let Some(plain) = sealer.open_with_old_key(&value) {
                changes.push((key, value[value.len() - NONCE_LEN..].to_vec(), sealer.current.seal(plain)));
            } else if sealer.current.open(value).is_none() {
                progress.damaged += 1;
            }
        }
        if !changes.is_empty() {
            // The nonce is new with each sealing, so a value that a node has written since is left alone.
            let batch_key = numbered("v.key", 1..=width);
            let update = format!(
                "UPDATE {table} SET {column} = v.resealed FROM v WHERE ({key}) = ({batch_key}) \
                 AND substr({table}.{column}, length({table}.{column}) - {NONCE_LEN} + 1) = v.old_nonce"
            );
            let values =
                changes.iter().flat_map(|(key, nonce, resealed)| bind(key).into_iter().chain(params![nonce, resealed]));
            let rows = Rows { columns: BATCH_COLUMNS[width - 1], width: width + 2, values: values.collect() };
            let began = Instant::now();
            let mut tx = self.db.write().await?;
            progress.resealed += tx.execute_batch(&rows, &update).await?;
            tx.commit().await?;
            tracing::debug!(table, values = changes.len(), "a page was resealed");
            // Running nodes get at least half of the database's time, which on SQLite they could not take by themselves.
            tokio::time::sleep(began.elapsed()).await;
        }
        self.progress = progress;
        Ok(Some(last))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_sealed_column_is_resealed() {
        let pattern = r"(?:CREATE|ALTER) TABLE (\w+)|(\w+) +bytea.*-- sealed|RENAME COLUMN (\w+) TO (\w+)";
        let statement = regex::Regex::new(pattern).unwrap();
        let mut marked = BTreeSet::new();
        let mut table = "";
        let scripts = crate::store::migrations::STEPS.iter().filter_map(|step| step.postgres_script());
        for found in scripts.flat_map(|script| statement.captures_iter(script)) {
            match [1, 2, 3, 4].map(|group| found.get(group).map(|name| name.as_str())) {
                [Some(name), ..] => table = name,
                [_, _, Some(old), Some(new)] if marked.remove(&(table, old)) => marked.extend([(table, new)]),
                [_, column, ..] => marked.extend(column.map(|column| (table, column))),
            }
        }
        let scripts: String =
            crate::store::migrations::STEPS.iter().filter_map(|step| step.postgres_script()).collect();
        marked.retain(|(table, _)| {
            scripts.rfind(&format!("DROP TABLE {table};")) < scripts.rfind(&format!("CREATE TABLE {table} "))
        });
        assert_eq!(SEALED.iter().map(|sealed| (sealed.table, sealed.column)).collect::<BTreeSet<_>>(), marked);
    }
}
