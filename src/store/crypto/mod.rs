//! Sealing with the secret keys, and the secrets that tenants store.

pub mod keyring;
pub mod links;
pub mod presets;
pub mod rekey;
pub mod seal;
pub mod secrets;

use std::sync::Arc;

use self::seal::Sealer;
use super::db::transactions::Db;

pub struct SecretStore {
    pub(super) db: Arc<Db>,
    pub(super) sealer: Arc<Sealer>,
    /// What links start with.
    pub(super) public_url: Arc<str>,
}
