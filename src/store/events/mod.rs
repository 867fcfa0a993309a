//! The feed of events, their deliveries, and groups of jobs.

pub mod append;
pub mod deliveries;
pub mod feed;
pub mod groups;
pub mod job_events;
pub mod outbox;
pub mod stored;

use std::sync::Arc;

use super::crypto::seal::Sealer;
use super::db::transactions::Db;
use super::notices::Announcer;
use super::search::SearchStore;

#[derive(Clone)]
pub struct EventStore {
    pub(super) db: Arc<Db>,
    pub(super) sealer: Arc<Sealer>,
    pub(super) announcer: Announcer,
    pub(super) search: SearchStore,
}
