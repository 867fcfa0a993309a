//! What can be asked of polld, whether through the API, the dashboard or the command line.

mod actions;
mod register;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::actions::Action;
pub use self::register::Admitted;
use crate::domain::address::AddressRule;
use crate::domain::exchange::ByteLimits;
use crate::domain::id::JobId;
use crate::domain::input::Invalid;
use crate::domain::job::Refusal;
use crate::domain::view::JobView;
use crate::engine::{self, Engine};
use crate::outbound::{Egress, Outbound};
use crate::store::{Batcher, OpenError, Registration, SecretKey, Store, StoreError};

/// The tenant of every request when no keys are set.
pub const DEFAULT_TENANT: &str = "default";

pub struct Settings {
    pub database_url: String,
    pub secret_key: Option<SecretKey>,
    /// What the links in webhooks start with; empty for paths alone.
    pub public_url: String,
    pub egress: Egress,
    pub engine: engine::Settings,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Conflict(String),
    #[error("another job was registered under this idempotency key; use a new key for a new job")]
    IdempotencyConflict,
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
    pub store: Arc<Store>,
    pub engine: Engine,
    pub addresses: AddressRule,
    limits: ByteLimits,
    registrar: Batcher<Registration>,
    latest_key: Mutex<i64>,
}

impl Service {
    /// Opens the database and starts running its jobs.
    pub async fn start(settings: Settings) -> Result<Arc<Service>, OpenError> {
        let outbound = Arc::new(Outbound::new(settings.egress).map_err(OpenError)?);
        let opened =
            Store::open(&settings.database_url, settings.secret_key, settings.public_url, Arc::default()).await?;
        let (store, notices) = (Arc::new(opened.0), opened.1);
        Ok(Arc::new(Service {
            addresses: outbound.addresses.clone(),
            engine: Engine::start(store.clone(), notices, outbound, &settings.engine).await?,
            limits: settings.engine.limits,
            registrar: Batcher::start(store.clone()),
            latest_key: Mutex::default(),
            store,
        }))
    }

    /// The job, once it has ended or `patience` has passed, or at once if the node is stopping.
    pub async fn job(&self, tenant: &str, id: JobId, patience: Duration) -> Result<JobView, Error> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let is_last_look = tokio::time::Instant::now() >= deadline || self.engine.stopping.is_cancelled();
            let ending = (!is_last_look).then(|| self.engine.waiters.subscribe(id.key));
            let view = self.store.view(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
            let Some(mut ending) = ending.filter(|_| !view.state.has_ended()) else { return Ok(view) };
            self.engine.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, ending.changed())).await;
        }
    }
}
