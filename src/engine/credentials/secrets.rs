//! Credentials and signing secrets, kept in memory for a moment so that a request costs no query.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::cache::Cache;
use super::tokens::{HeldCredential, TokenFetcher};
use crate::clock::Clock;
use crate::domain::credential::{Authority, Credential, StoredCredential, Token};
use crate::domain::events::signature::SigningSecret;
use crate::domain::http::answer::Fault;
use crate::domain::keywords::ErrorCode;
use crate::engine::retry::retry_while_unavailable;
use crate::outbound::Outbound;
use crate::store::{Result, Store, StoreError};

/// A change made through another node is seen after this at most.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// A credential, with the token that one request is to use.
pub struct Authorization {
    held: Arc<HeldCredential>,
    token: Option<Token>,
}

impl Authorization {
    pub fn authority(&self) -> Authority<'_> {
        Authority { credential: &self.held.credential, token: self.token.as_ref() }
    }

    /// The upstream has refused the token, so the next request is to have a new one.
    pub fn drop_token(&self) {
        if let Some(token) = &self.token {
            crate::lock(&self.held.tokens).note_refusal(token);
        }
    }
}

pub struct Secrets {
    store: Arc<Store>,
    tokens: Arc<TokenFetcher>,
    credentials: Cache<Option<Arc<HeldCredential>>>,
    signing: Cache<Arc<[SigningSecret]>>,
}

impl Secrets {
    pub fn new(store: Arc<Store>, outbound: Arc<Outbound>, clock: Clock) -> Secrets {
        let tokens = Arc::new(TokenFetcher { store: store.clone(), outbound, clock, renewals: TaskTracker::new() });
        Secrets { store, tokens, credentials: Cache::new(), signing: Cache::new() }
    }

    /// Loads the credential of this name, if a job names one, and gets a token for it if it needs one.
    pub async fn authorize(&self, tenant: &str, name: Option<&str>) -> Result<Option<Authorization>, Fault> {
        let Some(name) = name else { return Ok(None) };
        let lost =
            |why: &str| Fault::Fatal(ErrorCode::CredentialError.because(format!("the credential \"{name}\" {why}")));
        let held = match self.credential(tenant, name, FRESH_FOR).await {
            // That ends a job, and it may just have been stored again through another node.
            Ok(None) => self.credential(tenant, name, Duration::ZERO).await,
            found => found,
        };
        let held = held.map_err(|_| lost("cannot be read"))?;
        let held = held.ok_or_else(|| lost("has been deleted; store it again, then resume"))?;
        let token = self.tokens.token(&held).await?;
        Ok(Some(Authorization { held, token }))
    }

    /// Reads the credential afresh, and says whether another has replaced it.
    pub async fn is_replaced(&self, refused: &Authorization) -> bool {
        let current = self.credential(&refused.held.tenant, &refused.held.name, Duration::ZERO).await.ok().flatten();
        current.is_some_and(|current| !Arc::ptr_eq(&current, &refused.held))
    }

    /// The same `Arc` as before, and so the same token, unless the credential was replaced.
    async fn credential(&self, tenant: &str, name: &str, max_age: Duration) -> Result<Option<Arc<HeldCredential>>> {
        let load = |old: Option<Option<Arc<HeldCredential>>>| async move {
            let stored = retry_while_unavailable(|| self.store.secrets().credential(tenant, name)).await?;
            let Some(stored) = stored.map(StoredCredential::without_shared_state) else { return Ok(None) };
            if let Some(unchanged) = old.flatten().filter(|old| old.stored == stored) {
                return Ok(Some(unchanged));
            }
            let credential = Credential::open(&stored).map_err(|invalid| StoreError::rejected(invalid.to_string()))?;
            let (tenant, name) = (tenant.to_owned(), name.to_owned());
            Ok(Some(Arc::new(HeldCredential { tenant, name, stored, credential, tokens: Default::default() })))
        };
        self.credentials.get(&format!("{tenant}/{name}"), max_age, load).await
    }

    pub fn forget_credential(&self, tenant: &str, name: &str) {
        self.credentials.forget(&format!("{tenant}/{name}"));
    }

    /// Waits for the renewals that are under way, each of which may be about to store a rotated refresh token.
    pub async fn finish_renewals(&self) {
        self.tokens.renewals.close();
        self.tokens.renewals.wait().await;
    }

    pub async fn signing(&self, tenant: &str) -> Result<Arc<[SigningSecret]>> {
        let load =
            |_| async { retry_while_unavailable(|| self.store.secrets().signing_secrets(tenant)).await.map(Arc::from) };
        self.signing.get(tenant, FRESH_FOR, load).await
    }

    pub fn forget_signing(&self, tenant: &str) {
        self.signing.forget(tenant);
    }
}
