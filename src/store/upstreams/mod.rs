//! What all nodes share about upstreams: limits, paces and learned durations.

pub mod kinds;
pub mod limits;
pub mod state;

use std::sync::Arc;

use super::db::transactions::Db;
use super::notices::Announcer;

#[derive(Clone)]
pub struct UpstreamStore {
    pub(super) db: Arc<Db>,
    pub(super) announcer: Announcer,
}
