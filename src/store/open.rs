//! Opens the database: connects to it, migrates it, and unlocks it with the secret keys.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::blobs::BlobStore;
use super::crypto::SecretStore;
use super::crypto::keyring::{Keyring, SecretKeys};
use super::db::access::Purpose;
use super::db::transactions::Db;
use super::db::{postgres, sqlite};
use super::events::EventStore;
use super::jobs::JobStore;
use super::migrations::Migration;
use super::notices::Announcer;
use super::queue::QueueStore;
use super::search::SearchStore;
use super::upstreams::UpstreamStore;
use super::{Notices, OpenError, Result, Store, Timeouts};
use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::tenants::Tenants;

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
    clock: Clock,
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
    Ok(Database { db: Db::new(pools, timeouts, clock, metrics), key_file, file_lock })
}

pub struct StoreSettings {
    pub url: String,
    pub keys: SecretKeys,
    pub timeouts: Timeouts,
    /// What the links in webhooks start with.
    pub public_url: String,
    pub tenants: Arc<Tenants>,
    /// Downloads wait while a local disk has less free.
    pub min_free_bytes: u64,
}

impl Store {
    /// On Postgres, the store keeps `clock` in step with the database's.
    pub async fn open(
        settings: StoreSettings,
        clock: Clock,
        metrics: Arc<Metrics>,
    ) -> Result<(Store, Notices), OpenError> {
        let StoreSettings { url, keys, timeouts, public_url, tenants, min_free_bytes } = settings;
        let Database { db, key_file, file_lock } =
            connect(&url, &keys, Purpose::RunJobs, timeouts, clock, metrics).await?;
        let mut tx = Migration { db: &db, keys: &keys, key_file: key_file.as_deref(), is_alone: file_lock.is_some() }
            .run()
            .await?;
        let keyring = Keyring::unlock(&mut tx, &keys, key_file.as_deref()).await?;
        keyring.record_use(&mut tx).await?;
        if !tx.is_shared() {
            // The lock shows that the last process is gone, so its claims need not run out.
            tx.script("DELETE FROM nodes").await?;
        }
        tx.commit().await?;
        let (db, sealer) = (Arc::new(db), Arc::new(keyring.sealer));
        let public_url: Arc<str> = public_url.into();
        let (announcer, notices) = Announcer::new();
        // The key file is beside the database, and so on its disk.
        let blobs = BlobStore::new(db.clone(), sealer.clone(), key_file, min_free_bytes);
        let search = SearchStore { db: db.clone(), sealer: sealer.clone() };
        let upstreams = UpstreamStore { db: db.clone(), announcer: announcer.clone() };
        let events =
            EventStore { db: db.clone(), sealer: sealer.clone(), announcer: announcer.clone(), search: search.clone() };
        let jobs = JobStore {
            blobs: blobs.clone(),
            db: db.clone(),
            sealer: sealer.clone(),
            announcer: announcer.clone(),
            tenants,
            plans: Arc::default(),
            public_url: public_url.clone(),
            search: search.clone(),
            events: events.clone(),
        };
        let queue = QueueStore {
            db: db.clone(),
            sealer: sealer.clone(),
            announcer: announcer.clone(),
            search: search.clone(),
            jobs: jobs.clone(),
            upstreams: upstreams.clone(),
        };
        let secrets = SecretStore { db: db.clone(), sealer: sealer.clone(), public_url };
        Ok((Store { db, blobs, jobs, queue, search, events, upstreams, secrets, _file_lock: file_lock }, notices))
    }
}
