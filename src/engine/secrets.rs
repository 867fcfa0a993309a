//! Credentials and signing secrets, kept in memory for a moment so that a request costs no query.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::patiently;
use crate::domain::credential::{Credential, CredentialFields};
use crate::domain::signature::SigningSecret;
use crate::outbound::Tokens;
use crate::store::{Result, Store, StoreError};

/// A change made through another node is seen after this at most.
const FRESH_FOR: Duration = Duration::from_millis(500);
const UNUSED_AFTER: Duration = Duration::from_secs(2 * 3600);

pub struct LiveCredential {
    fields: CredentialFields,
    pub credential: Credential,
    pub tokens: Tokens,
}

struct Cache<T>(Mutex<HashMap<String, (Instant, T)>>);

impl<T: Clone> Cache<T> {
    /// Whoever finds the value stale reloads it, while the others go on with it.
    fn fresh(&self, key: &str) -> Option<T> {
        let mut entries = crate::lock(&self.0);
        let (checked, value) = entries.get_mut(key)?;
        if checked.elapsed() > FRESH_FOR {
            *checked = Instant::now();
            return None;
        }
        Some(value.clone())
    }

    /// An old value that `is_same` stays, with whatever it has gathered.
    fn put(&self, key: String, value: T, is_same: impl Fn(&T) -> bool) -> T {
        let mut entries = crate::lock(&self.0);
        if !entries.contains_key(&key) {
            entries.retain(|_, (checked, _)| checked.elapsed() < UNUSED_AFTER);
        }
        let value = entries.remove(&key).map(|(_, old)| old).filter(is_same).unwrap_or(value);
        entries.insert(key, (Instant::now(), value.clone()));
        value
    }

    fn forget(&self, key: &str) {
        crate::lock(&self.0).remove(key);
    }
}

pub struct Secrets {
    store: Arc<Store>,
    credentials: Cache<Arc<LiveCredential>>,
    signing: Cache<Arc<[SigningSecret]>>,
}

impl Secrets {
    pub fn new(store: Arc<Store>) -> Secrets {
        Secrets { store, credentials: Cache(Mutex::default()), signing: Cache(Mutex::default()) }
    }

    pub async fn credential(&self, tenant: &str, name: &str) -> Result<Option<Arc<LiveCredential>>> {
        match self.credentials.fresh(&format!("{tenant}/{name}")) {
            Some(live) => Ok(Some(live)),
            None => self.reload_credential(tenant, name).await,
        }
    }

    /// The same `Arc` as before, unless the credential was replaced.
    pub async fn reload_credential(&self, tenant: &str, name: &str) -> Result<Option<Arc<LiveCredential>>> {
        let Some(fields) = Box::pin(patiently(|| self.store.credential(tenant, name))).await? else {
            self.forget_credential(tenant, name);
            return Ok(None);
        };
        let credential = Credential::new(&fields).map_err(|invalid| StoreError::Rejected(invalid.to_string()))?;
        let live = Arc::new(LiveCredential { fields, credential, tokens: Tokens::default() });
        Ok(Some(self.credentials.put(format!("{tenant}/{name}"), live.clone(), |old| old.fields == live.fields)))
    }

    pub fn forget_credential(&self, tenant: &str, name: &str) {
        self.credentials.forget(&format!("{tenant}/{name}"));
    }

    pub async fn signing(&self, tenant: &str) -> Result<Arc<[SigningSecret]>> {
        if let Some(secrets) = self.signing.fresh(tenant) {
            return Ok(secrets);
        }
        let secrets = Box::pin(patiently(|| self.store.signing_secrets(tenant))).await?;
        Ok(self.signing.put(tenant.to_owned(), secrets.into(), |_| false))
    }

    pub fn forget_signing(&self, tenant: &str) {
        self.signing.forget(tenant);
    }
}
