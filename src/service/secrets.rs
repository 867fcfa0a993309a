//! A tenant's credentials, and the secret that signs its webhooks.

use super::{Error, Service};
use crate::domain::credential::{Credential, CredentialFields, CredentialView, StoredCredential};
use crate::domain::events::signature::SigningSecret;
use crate::domain::input::require;
use crate::domain::spec::BLOCKED;
use crate::tenants::{Permission, Principal};

const NO_SUCH_CREDENTIAL: Error = Error::NotFound("credential");

fn view(name: String, stored: &StoredCredential) -> Result<CredentialView, Error> {
    Ok(CredentialView::new(name, &Credential::open(stored)?))
}

impl Service {
    pub async fn put_credential(
        &self,
        caller: &Principal,
        name: String,
        fields: CredentialFields,
    ) -> Result<CredentialView, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let (stored, credential) = fields.check()?;
        if let Some((field, token_url)) = credential.token_url() {
            require(self.tenants.addresses(tenant).allows_url(token_url), field, BLOCKED)?;
        }
        self.store.secrets().put_credential(tenant, &name, &stored).await?;
        self.engine.secrets.forget_credential(tenant, &name);
        Ok(CredentialView::new(name, &credential))
    }

    pub async fn credential(&self, caller: &Principal, name: String) -> Result<CredentialView, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let stored = self.store.secrets().credential(tenant, &name).await?.ok_or(NO_SUCH_CREDENTIAL)?;
        view(name, &stored)
    }

    pub async fn credentials(&self, caller: &Principal) -> Result<Vec<CredentialView>, Error> {
        let stored = self.store.secrets().credentials(caller.tenant_for(Permission::Read)?).await?;
        stored.into_iter().map(|(name, stored)| view(name, &stored)).collect()
    }

    /// The refresh token that one of the tenant's credentials was given, and the one that has taken its place.
    /// Only for a command that runs jobs in its own process.
    pub async fn rotated_refresh_token(&self, caller: &Principal) -> Result<Option<(String, String)>, Error> {
        let stored = self.store.secrets().credentials(caller.tenant_for(Permission::Write)?).await?;
        Ok(stored.iter().find_map(|(_, stored)| stored.rotation()))
    }

    pub async fn delete_credential(&self, caller: &Principal, name: &str) -> Result<(), Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let existed = self.store.secrets().delete_credential(tenant, name).await?;
        self.engine.secrets.forget_credential(tenant, name);
        if existed { Ok(()) } else { Err(NO_SUCH_CREDENTIAL) }
    }

    /// The secrets that sign now, the current one first. Whoever has one can forge a webhook, so a reader may not.
    pub async fn signing_secrets(&self, caller: &Principal) -> Result<Vec<SigningSecret>, Error> {
        Ok(self.store.secrets().signing_secrets(caller.tenant_for(Permission::Write)?).await?)
    }

    /// Gives the secrets that sign from now on, the new one first.
    pub async fn rotate_signing_secret(&self, caller: &Principal) -> Result<Vec<SigningSecret>, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let secrets = self.store.secrets().rotate_signing_secret(tenant).await?;
        self.engine.secrets.forget_signing(tenant);
        Ok(secrets)
    }
}
