//! Finding and counting jobs.

pub mod filter;
pub mod list;
pub mod lookup;

use std::sync::Arc;

use super::crypto::seal::Sealer;
use super::db::transactions::Db;

#[derive(Clone)]
pub struct SearchStore {
    pub(super) db: Arc<Db>,
    pub(super) sealer: Arc<Sealer>,
}
