//! Opens the database: connects to it, migrates it, and unlocks it with the secret keys.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::db::Db;
use super::keyring::{Keyring, SecretKeys};
use super::sql::{Access, Tx, params};
use super::{Notices, OpenError, Result, Store, Timeouts, postgres, sqlite};
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::tenants::Tenants;

/// For SQLite and for Postgres. A released migration is never edited.
pub(super) const MIGRATIONS: [(&str, &str); 3] = [
    (
        include_str!("../../migrations/sqlite/0001_initial.sql"),
        include_str!("../../migrations/postgres/0001_initial.sql"),
    ),
    (
        include_str!("../../migrations/sqlite/0002_events_and_groups.sql"),
        include_str!("../../migrations/postgres/0002_events_and_groups.sql"),
    ),
    (
        include_str!("../../migrations/sqlite/0003_priorities.sql"),
        include_str!("../../migrations/postgres/0003_priorities.sql"),
    ),
];

/// Why a process opens the database.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It makes a SQLite file if there is none, and is the only one to run that file's jobs.
    RunJobs,
    /// It works on an existing database, beside whoever runs the jobs.
    Maintain,
}

pub(super) struct Database {
    pub db: Db,
    /// On SQLite, where the secret key is kept if none is given.
    pub key_file: Option<PathBuf>,
    file_lock: Option<File>,
}

pub(super) async fn connect(
    url: &str,
    keys: &SecretKeys,
    purpose: Purpose,
    timeouts: Timeouts,
    metrics: Arc<Metrics>,
) -> Result<Database, OpenError> {
    let (pools, key_file, file_lock) = match url.split_once(':').unwrap_or_default().0 {
        "sqlite" => {
            let (pools, path, lock) = sqlite::open(url, purpose).await?;
            (pools, Some(sqlite::sibling(&path, "key")), lock)
        }
        "postgres" | "postgresql" if keys.current.is_some() => (postgres::open(url, &timeouts).await?, None, None),
        "postgres" | "postgresql" => {
            return Err(OpenError(
                "Postgres needs --secret-key (or POLLD_SECRET_KEY), the same on every node; `polld keygen` makes one"
                    .into(),
            ));
        }
        _ => return Err(OpenError("--database-url must start with sqlite:// or postgres://".into())),
    };
    Ok(Database { db: Db::new(pools, timeouts, metrics), key_file, file_lock })
}

pub struct Settings {
    pub url: String,
    pub keys: SecretKeys,
    pub timeouts: Timeouts,
    /// What the links in webhooks start with.
    pub public_url: String,
    pub tenants: Arc<Tenants>,
}

impl Store {
    /// On Postgres, the store keeps `clock` in step with the database's.
    pub async fn open(settings: Settings, clock: Clock, metrics: Arc<Metrics>) -> Result<(Store, Notices), OpenError> {
        let Settings { url, keys, timeouts, public_url, tenants } = settings;
        let Database { db, key_file, file_lock } =
            connect(&url, &keys, Purpose::RunJobs, timeouts, metrics.clone()).await?;
        let mut tx = begin_migrated(&db).await?;
        let keyring = Keyring::unlock(&mut tx, keys, key_file.as_deref()).await?;
        keyring.record_use(&mut tx).await?;
        if !tx.is_postgres() {
            // The lock shows that the last process is gone, so its claims need not run out.
            tx.script("DELETE FROM nodes").await?;
        }
        tx.commit().await?;
        let (notices, receiver) = mpsc::unbounded_channel();
        Ok((
            Store { db, sealer: keyring.sealer, tenants, clock, metrics, notices, public_url, _file_lock: file_lock },
            receiver,
        ))
    }
}

/// Gives a transaction in which the schema is up to date, and which no other starting node shares.
pub(super) async fn begin_migrated(db: &Db) -> Result<Tx<'_>, OpenError> {
    loop {
        let mut tx = db.begin(Access::Migration).await?;
        match migrate(&mut tx).await {
            Ok(version) if version > MIGRATIONS.len() => {
                return Err(OpenError(format!(
                    "the database has schema version {version}, and this polld knows only {}; run a newer polld",
                    MIGRATIONS.len()
                )));
            }
            Ok(_) => return Ok(tx),
            Err(error) if error.is_about_locks() => {
                tracing::warn!(%error, "the schema waits for another session, such as a backup or a migration");
                drop(tx);
                // Running nodes get their tables back meanwhile.
                tokio::time::sleep(db.timeouts.prompt).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Gives the version that the schema had.
async fn migrate(tx: &mut Tx<'_>) -> Result<usize> {
    if tx.is_postgres() {
        // Nodes that start together take turns. The number spells "polld".
        tx.script("SELECT pg_advisory_xact_lock(482906040420)").await?;
    }
    tx.script("CREATE TABLE IF NOT EXISTS migrations (version bigint PRIMARY KEY)").await?;
    let applied = tx.query_one("SELECT count(*) FROM migrations", &[]).await?;
    for (version, (for_sqlite, for_postgres)) in (1u32..).zip(MIGRATIONS).skip(applied) {
        if applied > 0 {
            tracing::info!(version, "migrating the database");
        }
        tx.script(if tx.is_postgres() { for_postgres } else { for_sqlite }).await?;
        tx.execute("INSERT INTO migrations (version) VALUES ($1)", &params![version]).await?;
    }
    Ok(applied)
}
