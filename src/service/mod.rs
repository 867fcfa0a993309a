//! What can be asked of polld, whether through the API, the dashboard or the command line.
//!
//! The store and the engine are private to this module. Each operation takes the [`Principal`] that it is done for,
//! and reaches data only through the tenant that `Principal::tenant_for` grants.

mod actions;
mod answer_pace;
mod byte_counts;
mod callbacks;
mod details;
mod downloads;
mod events;
mod files;
mod groups;
mod health;
mod jobs;
mod links;
mod presets;
mod previews;
mod register;
mod secrets;
mod sessions;
mod stored_bytes;
mod upstreams;
mod withdraw;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

pub use self::actions::{Action, BulkCount, Remedies};
use self::answer_pace::AnswerPace;
use self::byte_counts::StoredBytes;
pub use self::details::JobDetails;
pub use self::downloads::StoredBody;
pub use self::events::EventQuery;
pub use self::files::NewFile;
pub use self::health::Readiness;
pub use self::jobs::{ListedJobs, NewerJobs, WantedPage};
pub use self::register::{Admitted, Defaults};
pub use self::upstreams::{KindView, UpstreamListing, UpstreamView};
use crate::clock::Clock;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::input::Invalid;
use crate::domain::job::Refusal;
use crate::domain::spec::Presets;
use crate::domain::upstream::Lane;
pub use crate::engine::MemoryPermit;
use crate::engine::{self, Engine, MemoryUse};
use crate::metrics::{Detail, Metrics, tenant_label};
use crate::outbound::{Egress, Outbound};
use crate::storage::Storage;
use crate::store::{
    BadCursor, Batcher, FirstPartRead, IncomingCallback, OpenError, Registration, Store, StoreError, Timeouts,
};
pub use crate::store::{Filter, RekeyProgress, SecretKey, SecretKeys, rekey};
use crate::tenants::{Forbidden, Principal, Tenants};
use crate::traces::Traces;

/// Each preview keeps a thread busy.
const PREVIEWS_AT_ONCE: usize = 4;
const CLOSE_TIME: Duration = Duration::from_millis(700);

pub struct ServiceSettings {
    pub database_url: String,
    pub database_timeout: Duration,
    pub storage_url: Option<String>,
    pub min_free_bytes: u64,
    pub secret_keys: SecretKeys,
    pub presets: Presets,
    /// Where callers reach polld, if the operator has said.
    pub public_url: Option<url::Url>,
    pub tenants: Arc<Tenants>,
    /// The most that `/metrics` shows to anyone.
    pub metrics: Detail,
    pub max_file_bytes: u64,
    pub egress: Egress,
    pub engine: engine::EngineSettings,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("another job was registered under this idempotency key; use a new key for a new job")]
    IdempotencyConflict,
    #[error("retention has removed events after this cursor; list the jobs to catch up, and go on from after=now")]
    CursorExpired,
    #[error("is not a cursor of this feed; start without it")]
    UnknownCursor,
    #[error("the tenant has all the active jobs that it may (max_active_jobs is {0}); try again once some have ended")]
    QuotaExceeded(u32),
    #[error("the tenant stores more than it may (max_stored_bytes is {0}); delete some jobs or files")]
    StorageQuotaExceeded(u64),
    #[error("{0}")]
    Invalid(Invalid),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Error {
        Error::Invalid(invalid)
    }
}

impl From<BadCursor> for Error {
    fn from(cursor: BadCursor) -> Error {
        match cursor {
            BadCursor::Expired => Error::CursorExpired,
            BadCursor::Ahead => Error::UnknownCursor,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        match refusal {
            Refusal::Conflict(why) => Error::Conflict(why),
            Refusal::Invalid(invalid) => Error::Invalid(invalid),
        }
    }
}

pub const NO_SUCH_JOB: Error = Error::NotFound("job");

pub struct Service {
    pub clock: Clock,
    pub presets: Presets,
    pub tenants: Arc<Tenants>,
    /// The path of the public URL, with no slash at its end. Every path that polld gives out starts with it.
    pub path_prefix: Arc<str>,
    /// With no slash at its end.
    public_url: Option<String>,
    store: Arc<Store>,
    engine: Engine,
    metrics: Arc<Metrics>,
    /// Until when the metrics that are counted in the database need no new count.
    counts_fresh_until: tokio::sync::Mutex<Instant>,
    /// Set when a stop is announced, which may be some time before it begins.
    is_leaving: AtomicBool,
    limits: ByteLimits,
    max_file_bytes: u64,
    previews: Semaphore,
    registrar: Batcher<Registration>,
    callback_batcher: Batcher<IncomingCallback>,
    first_parts: Batcher<FirstPartRead>,
    callback_pace: Mutex<AnswerPace>,
    stored_bytes: StoredBytes,
    /// That of the latest job registered here, so that the next one sorts after it.
    latest_key: Mutex<i64>,
}

impl Service {
    /// Opens the database and starts running its jobs.
    pub async fn start(settings: ServiceSettings) -> Result<Arc<Service>, OpenError> {
        Service::start_after(settings, async |_| Ok(())).await
    }

    /// The same, but the jobs that have not begun are withdrawn before any can be sent.
    pub async fn start_with_begun_jobs(settings: ServiceSettings) -> Result<Arc<Service>, OpenError> {
        Service::start_after(settings, withdraw::withdraw_all).await
    }

    async fn start_after(
        settings: ServiceSettings,
        prepare: impl AsyncFnOnce(&Store) -> Result<(), StoreError>,
    ) -> Result<Arc<Service>, OpenError> {
        let public_url = settings.public_url.as_ref();
        let link_base = public_url.map_or("", |url| url.as_str().trim_end_matches('/')).to_owned();
        let path_prefix = public_url.map_or("", |url| url.path().trim_end_matches('/')).into();
        let traces = Traces::from_environment(settings.egress.roots.as_deref()).map_err(OpenError)?;
        let open_storage = |url: String| match Storage::open(&url, settings.egress.roots.as_deref()) {
            Ok(storage) => Ok((url, storage)),
            Err(why) => Err(OpenError(format!("--storage-url {why}"))),
        };
        let storage = settings.storage_url.map(open_storage).transpose()?;
        let outbound = Arc::new(Outbound::new(settings.egress, settings.tenants.clone()).map_err(OpenError)?);
        let clock = Clock::default();
        let metrics = Arc::new(Metrics::new(settings.metrics, traces));
        let database = crate::store::StoreSettings {
            min_free_bytes: settings.min_free_bytes,
            url: settings.database_url,
            keys: settings.secret_keys,
            timeouts: Timeouts::new(settings.database_timeout),
            public_url: link_base.clone(),
            tenants: settings.tenants.clone(),
        };
        let (store, notices) = Store::open(database, clock.clone(), metrics.clone()).await?;
        match storage {
            Some((url, storage)) => store.blobs().attach(&url, storage).await?,
            None => store.blobs().check_no_storage_is_needed().await?,
        }
        store.blobs().check_room().await;
        prepare(&store).await?;
        let store = Arc::new(store);
        Ok(Arc::new(Service {
            engine: Engine::start(store.clone(), notices, outbound, clock.clone(), metrics.clone(), &settings.engine)
                .await?,
            clock,
            presets: settings.presets,
            tenants: settings.tenants,
            path_prefix,
            public_url: Some(link_base).filter(|base| !base.is_empty()),
            metrics,
            counts_fresh_until: Instant::now().into(),
            is_leaving: AtomicBool::new(false),
            limits: settings.engine.limits,
            max_file_bytes: settings.max_file_bytes,
            previews: Semaphore::new(PREVIEWS_AT_ONCE),
            registrar: Batcher::start(store.jobs().clone()),
            callback_batcher: Batcher::start(store.jobs().clone()),
            first_parts: Batcher::start(store.blobs().clone()),
            callback_pace: Mutex::default(),
            stored_bytes: StoredBytes::default(),
            latest_key: Mutex::default(),
            store,
        }))
    }

    /// For a service that was started with no storage: large parts go into this folder from now on.
    pub async fn store_parts_in(&self, folder: &std::path::Path) -> Result<(), OpenError> {
        let storage = Storage::in_folder(folder).map_err(OpenError)?;
        self.store.blobs().attach(&folder.to_string_lossy(), storage).await
    }

    /// An empty permit, to grow as the body of the caller's request comes in.
    pub fn memory_for_body(&self, caller: &Principal) -> MemoryPermit {
        self.engine.memory.permit(&Lane::new(caller.tenant_name(), ""), MemoryUse::ApiBody)
    }

    fn count_quota_refusal(&self, tenant: &str) {
        if let Some(breakdown) = &self.metrics.breakdown {
            breakdown.quota_refusals.get_or_create(&tenant_label(tenant)).inc();
        }
    }

    fn refuse_over_storage_quota(&self, tenant: &str, quota: u64) -> Error {
        self.count_quota_refusal(tenant);
        Error::StorageQuotaExceeded(quota)
    }

    fn refuse_over_quota(&self, tenant: &str) -> Error {
        self.count_quota_refusal(tenant);
        Error::QuotaExceeded(self.tenants.max_active_jobs(tenant).unwrap_or_default())
    }

    /// Stops running jobs, once the requests in flight have finished. Callers are still answered.
    pub async fn drain(&self) {
        self.engine.stop().await;
    }

    /// Sends the last spans and closes the database, after which no caller can be answered.
    pub async fn close(&self) {
        let metrics = self.metrics.clone();
        let flushing = tokio::task::spawn_blocking(move || metrics.traces.flush());
        tokio::time::timeout(CLOSE_TIME, futures_util::future::join(self.store.close(), flushing)).await.ok();
    }
}
