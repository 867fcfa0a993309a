//! Brings a database to the current format.
//!
//! Each step, and each page of a step that converts rows, is a transaction that also notes how far the migration has
//! come. It can therefore be killed at any moment, and the next start goes on from there.

mod blobs;
mod deliveries;
mod format1;
mod older_nodes;
mod page;
mod plans;
mod progress;
mod step_replies;
mod steps;

use std::path::Path;
use std::time::{Duration, Instant};

use self::page::PagedTable;
pub(super) use self::steps::STEPS;
use self::steps::{Convert, MigrationStep, MigrationWork};
use super::crypto::keyring::{Keyring, SecretKeys};
use super::db::sql::{Access, Tx, params};
use super::db::transactions::Db;
use super::{OpenError, Result, StoreError};

/// The format that this version reads and writes.
pub(super) const FORMAT: u32 = 3;
const LOG_PERIOD: Duration = Duration::from_secs(2);

/// `migrations` has a row for each format from its first step on, which keeps older versions from starting.
/// `migration_steps` has one for each step that has begun; `last_key` is null once the step is done.
const BOOKKEEPING: &str = "CREATE TABLE IF NOT EXISTS migrations (version bigint PRIMARY KEY); \
                           CREATE TABLE IF NOT EXISTS migration_steps (name text PRIMARY KEY, last_key text)";
/// Up to this format, a migration was one transaction and noted no steps.
const LAST_FORMAT_WITHOUT_STEPS: u32 = 2;

pub(super) struct Migration<'a> {
    pub db: &'a Db,
    pub keys: &'a SecretKeys,
    pub key_file: Option<&'a Path>,
    /// This process holds the lock on a SQLite file, so no other runs its jobs.
    pub is_alone: bool,
}

/// How far the database has come.
struct Position {
    /// Zero for an empty database.
    format: u32,
    /// The first step that is not done, and the last key that it has converted.
    next: Option<(&'static MigrationStep, Option<String>)>,
}

impl<'a> Migration<'a> {
    /// Gives a transaction in which the format is current, and which no other starting node shares.
    pub async fn run(&self) -> Result<Tx<'a>, OpenError> {
        let mut log = Log::default();
        loop {
            match self.advance(&mut log).await {
                Ok(Some(mut tx)) => {
                    keep_scratch_in(&mut tx, "MEMORY").await?;
                    return Ok(tx);
                }
                Ok(None) => {}
                Err(MigrationError::Store(error)) if error.is_about_locks() => {
                    tracing::warn!(%error, "the schema waits for another session, such as a backup or a migration");
                    tokio::time::sleep(self.db.timeouts.prompt).await;
                }
                Err(MigrationError::Store(error)) => return Err(error.into()),
                Err(MigrationError::Refused(error)) => return Err(error),
            }
        }
    }

    /// Does one transaction's worth of work. If none is left, it gives that transaction.
    async fn advance(&self, log: &mut Log) -> Result<Option<Tx<'a>>, MigrationError> {
        let mut tx = self.db.begin(Access::Migration).await?;
        // Indexing or rewriting every job takes scratch space in proportion to their number.
        keep_scratch_in(&mut tx, "FILE").await?;
        let Position { format, next } = read_position(&mut tx).await?;
        if format > FORMAT {
            return Err(MigrationError::Refused(OpenError(format!(
                "the database has format {format}, and this polld knows only {FORMAT}; run a newer polld"
            ))));
        }
        let Some((step, last_key)) = next else {
            log.finish();
            return Ok(Some(tx));
        };
        if format == 0 {
            create(&mut tx).await?;
            return Ok(Some(tx));
        }
        // A wrong key must change nothing, so that the former version can still be started.
        let keyring = Keyring::unlock(&mut tx, self.keys, self.key_file).await?;
        if format < FORMAT && !self.is_alone && older_nodes::any_holds_a_lease(&mut tx).await? {
            tx.commit().await?;
            older_nodes::wait_until_gone(self.db, format).await?;
            return Ok(None);
        }
        keyring.record_use(&mut tx).await?;
        log.begin(step);
        let last_key = match &step.action {
            MigrationWork::Sql(scripts) => tx.script(scripts.for_database_of(&tx)).await.map(|()| None)?,
            MigrationWork::Rows(table, convert) => {
                convert_page(&mut tx, &keyring, table, *convert, last_key, log).await?
            }
        };
        note(&mut tx, step, last_key.as_deref()).await?;
        tx.commit().await?;
        Ok(None)
    }
}

/// SQLite takes this setting only between transactions, so what has been done so far is committed.
async fn keep_scratch_in(tx: &mut Tx<'_>, place: &str) -> Result<()> {
    if tx.is_postgres() {
        return Ok(());
    }
    tx.script(&format!("COMMIT; PRAGMA temp_store = {place}; BEGIN IMMEDIATE")).await
}

async fn read_position(tx: &mut Tx<'_>) -> Result<Position> {
    if tx.is_postgres() {
        // Nodes that start together take turns. The number spells "polld".
        tx.script("SELECT pg_advisory_xact_lock(482906040420)").await?;
    }
    tx.script(BOOKKEEPING).await?;
    let format = tx.query_one::<i64>("SELECT count(*) FROM migrations", &[]).await? as u32;
    let begun: Vec<(String, Option<String>)> = tx.query("SELECT name, last_key FROM migration_steps", &[]).await?;
    let mut steps = STEPS.iter().filter(|step| step.format > format.min(LAST_FORMAT_WITHOUT_STEPS));
    let next = steps.find_map(|step| match begun.iter().find(|(name, _)| name == step.name) {
        None => Some((step, None)),
        Some((_, last_key)) => last_key.is_some().then(|| (step, last_key.clone())),
    });
    Ok(Position { format, next })
}

/// An empty database has no rows to convert.
async fn create(tx: &mut Tx<'_>) -> Result<()> {
    for step in STEPS {
        if let MigrationWork::Sql(scripts) = &step.action {
            tx.script(scripts.for_database_of(tx)).await?;
        }
        note(tx, step, None).await?;
    }
    Ok(())
}

/// Gives the page's last key, or `None` past the end of the table.
async fn convert_page(
    tx: &mut Tx<'_>,
    keyring: &Keyring,
    table: &PagedTable,
    convert: Convert,
    after: Option<String>,
    log: &mut Log,
) -> Result<Option<String>> {
    let Some(page) = table.page_after(tx, after.as_deref()).await? else { return Ok(None) };
    if log.rows == 0 {
        log.rows_to_do = table.count_from(tx, &page).await?;
    }
    convert(tx, &keyring.sealer, &page).await?;
    log.add_rows(page.rows);
    Ok(Some(page.last_key()))
}

async fn note(tx: &mut Tx<'_>, step: &MigrationStep, last_key: Option<&str>) -> Result<()> {
    tx.execute("INSERT INTO migrations (version) VALUES ($1) ON CONFLICT DO NOTHING", &params![step.format]).await?;
    let sql = "INSERT INTO migration_steps (name, last_key) VALUES ($1, $2) \
               ON CONFLICT (name) DO UPDATE SET last_key = excluded.last_key";
    tx.execute(sql, &params![step.name, last_key]).await.map(drop)
}

enum MigrationError {
    Store(StoreError),
    Refused(OpenError),
}

impl From<StoreError> for MigrationError {
    fn from(error: StoreError) -> MigrationError {
        MigrationError::Store(error)
    }
}

impl From<OpenError> for MigrationError {
    fn from(error: OpenError) -> MigrationError {
        MigrationError::Refused(error)
    }
}

/// What this process has done of the migration, for the operator who waits for it.
#[derive(Default)]
struct Log {
    step: Option<&'static str>,
    rows: usize,
    rows_to_do: usize,
    last_line: Option<Instant>,
}

impl Log {
    fn begin(&mut self, step: &MigrationStep) {
        if self.step != Some(step.name) {
            tracing::info!(format = step.format, step = step.name, "migrating the database");
            *self = Log { step: Some(step.name), ..Log::default() };
        }
    }

    fn add_rows(&mut self, rows: usize) {
        self.rows += rows;
        if self.last_line.is_none_or(|at| at.elapsed() >= LOG_PERIOD) {
            tracing::info!(step = self.step, done = self.rows, of = self.rows_to_do, "converting rows");
            self.last_line = Some(Instant::now());
        }
    }

    fn finish(&self) {
        if self.step.is_some() {
            tracing::info!(format = FORMAT, "the database is migrated");
        }
    }
}
