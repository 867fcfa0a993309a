//! Opens the database: connects to it, migrates it, and unlocks it with the secret keys.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::crypto::keyring::{Keyring, SecretKeys};
use super::db::transactions::Db;
use super::db::{postgres, sqlite};
use super::migrations::Migration;
use super::{Notices, OpenError, Result, Store, Timeouts};
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::tenants::Tenants;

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
        let mut tx = Migration { db: &db, keys: &keys, key_file: key_file.as_deref(), is_alone: file_lock.is_some() }
            .run()
            .await?;
        let keyring = Keyring::unlock(&mut tx, &keys, key_file.as_deref()).await?;
        keyring.record_use(&mut tx).await?;
        if !tx.is_postgres() {
            // The lock shows that the last process is gone, so its claims need not run out.
            tx.script("DELETE FROM nodes").await?;
        }
        tx.commit().await?;
        let (notices, receiver) = mpsc::unbounded_channel();
        Ok((
            Store {
                db,
                sealer: keyring.sealer,
                plans: Default::default(),
                tenants,
                clock,
                metrics,
                notices,
                public_url,
                _file_lock: file_lock,
            },
            receiver,
        ))
    }
}
