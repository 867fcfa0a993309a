//! Registering, reading, changing and deleting jobs.

pub mod asks;
pub mod change;
pub mod codec;
pub mod erase;
pub mod plans;
pub mod quota;
pub mod read;
pub mod record;
pub mod register;
pub mod replies;
pub mod result;
pub mod specs;
mod withdraw;

use std::sync::Arc;

use self::plans::PlanCache;
use super::blobs::BlobStore;
use super::crypto::seal::Sealer;
use super::db::transactions::Db;
use super::events::EventStore;
use super::notices::Announcer;
use super::search::SearchStore;
use crate::tenants::Tenants;

#[derive(Clone)]
pub struct JobStore {
    pub(super) db: Arc<Db>,
    pub(super) sealer: Arc<Sealer>,
    pub(super) announcer: Announcer,
    pub(super) tenants: Arc<Tenants>,
    pub(super) plans: Arc<PlanCache>,
    /// What the links in messages start with.
    pub(super) public_url: Arc<str>,
    pub(super) blobs: BlobStore,
    pub(super) search: SearchStore,
    pub(super) events: EventStore,
}
