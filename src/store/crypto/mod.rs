//! Sealing with the secret keys, and the secrets that tenants store.

pub mod keyring;
pub mod links;
pub mod rekey;
pub mod seal;
pub mod secrets;
