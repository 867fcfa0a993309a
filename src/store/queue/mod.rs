//! Whose turn it is: live nodes, their claims on due rows, and the jobs that wait to begin.

pub mod claims;
pub mod expiry;
pub mod nodes;
pub mod queued;
mod take;

use std::sync::Arc;

use super::crypto::seal::Sealer;
use super::db::transactions::Db;
use super::jobs::JobStore;
use super::notices::Announcer;
use super::search::SearchStore;
use super::upstreams::UpstreamStore;

#[derive(Clone)]
pub struct QueueStore {
    pub(super) db: Arc<Db>,
    pub(super) sealer: Arc<Sealer>,
    pub(super) announcer: Announcer,
    pub(super) search: SearchStore,
    pub(super) jobs: JobStore,
    pub(super) upstreams: UpstreamStore,
}
