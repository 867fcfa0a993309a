//! A tenant's credentials and webhook signing secrets, and the tokens that callers keep.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::SecretStore;
use crate::base::time::Time;
use crate::domain::credential::StoredCredential;
use crate::domain::events::signature::SigningSecret;
use crate::store::Result;
use crate::store::db::sql::params;

/// For how long a replaced secret goes on signing.
const OVERLAP: f64 = 24.0 * 3600.0;
const MAX_SIGNING: usize = 10;
const UPDATE_CREDENTIAL: &str = "UPDATE credentials SET fields = $3 WHERE tenant = $1 AND name = $2";

#[derive(Serialize, Deserialize)]
struct Signing {
    secret: String,
    retires_at: Option<Time>,
}

impl Signing {
    fn generate() -> Signing {
        Signing { secret: SigningSecret::from_bytes(rand::random()).expose(), retires_at: None }
    }
}

impl SecretStore {
    pub async fn put_credential(&self, tenant: &str, name: &str, new: &StoredCredential) -> Result<()> {
        let mut tx = self.db.write().await?;
        let lock = "INSERT INTO credentials (tenant, name, fields) VALUES ($1, $2, $3) \
                    ON CONFLICT (tenant, name) DO UPDATE SET name = excluded.name RETURNING fields";
        let sealed = tx.query_one(lock, &params![tenant, name, &self.sealer.seal(new)]).await?;
        // One that cannot be read can still be replaced.
        let mut stored: StoredCredential = self.sealer.open(sealed).unwrap_or_else(|_| new.clone());
        stored.replace_with(new.clone());
        tx.execute(UPDATE_CREDENTIAL, &params![tenant, name, &self.sealer.seal(&stored)]).await?;
        tx.commit().await
    }

    /// Changes a credential while no other node can. `None` if there is none of this name.
    pub async fn change_credential<T>(
        &self,
        tenant: &str,
        name: &str,
        change: impl FnOnce(&mut StoredCredential) -> T,
    ) -> Result<Option<T>> {
        let mut tx = self.db.write().await?;
        let lock =
            format!("SELECT fields FROM credentials WHERE tenant = $1 AND name = $2 {}", tx.locking("FOR UPDATE"));
        let Some(sealed) = tx.query_optional(&lock, &params![tenant, name]).await? else { return Ok(None) };
        let before: StoredCredential = self.sealer.open(sealed)?;
        let mut after = before.clone();
        let result = change(&mut after);
        if after != before {
            tx.execute(UPDATE_CREDENTIAL, &params![tenant, name, &self.sealer.seal(&after)]).await?;
        }
        tx.commit().await?;
        Ok(Some(result))
    }

    pub async fn credential(&self, tenant: &str, name: &str) -> Result<Option<StoredCredential>> {
        let sql = "SELECT fields FROM credentials WHERE tenant = $1 AND name = $2";
        self.db.query_optional(sql, &params![tenant, name]).await?.map(|fields| self.sealer.open(fields)).transpose()
    }

    pub async fn credentials(&self, tenant: &str) -> Result<Vec<(String, StoredCredential)>> {
        let sql = "SELECT name, fields FROM credentials WHERE tenant = $1 ORDER BY name";
        let rows: Vec<(String, Vec<u8>)> = self.db.query(sql, &params![tenant]).await?;
        rows.into_iter().map(|(name, fields)| Ok((name, self.sealer.open(fields)?))).collect()
    }

    pub async fn delete_credential(&self, tenant: &str, name: &str) -> Result<bool> {
        Ok(self.db.execute("DELETE FROM credentials WHERE tenant = $1 AND name = $2", &params![tenant, name]).await?
            > 0)
    }

    /// The secrets that sign now, the current one first. A tenant's first is made when it is first needed.
    pub async fn signing_secrets(&self, tenant: &str) -> Result<Vec<SigningSecret>> {
        match self.db.query_optional("SELECT secrets FROM signing_secrets WHERE tenant = $1", &params![tenant]).await? {
            Some(sealed) => Ok(self.still_signing(&self.sealer.open::<Vec<_>>(sealed)?)),
            None => self.update_signing(tenant, false).await,
        }
    }

    pub async fn rotate_signing_secret(&self, tenant: &str) -> Result<Vec<SigningSecret>> {
        self.update_signing(tenant, true).await
    }

    async fn update_signing(&self, tenant: &str, rotate: bool) -> Result<Vec<SigningSecret>> {
        let mut tx = self.db.write().await?;
        let lock = "INSERT INTO signing_secrets (tenant, secrets) VALUES ($1, $2) \
                    ON CONFLICT (tenant) DO UPDATE SET tenant = excluded.tenant RETURNING secrets";
        let sealed = tx.query_one(lock, &params![tenant, &self.sealer.seal(&[Signing::generate()])]).await?;
        let mut secrets: Vec<Signing> = self.sealer.open(sealed)?;
        if rotate {
            let retires_at = self.db.now().plus(OVERLAP);
            secrets.iter_mut().for_each(|old| old.retires_at = old.retires_at.or(Some(retires_at)));
            secrets.insert(0, Signing::generate());
            secrets.truncate(MAX_SIGNING);
            let sql = "UPDATE signing_secrets SET secrets = $2 WHERE tenant = $1";
            tx.execute(sql, &params![tenant, &self.sealer.seal(&secrets)]).await?;
        }
        tx.commit().await.map(|()| self.still_signing(&secrets))
    }

    /// Seals a value that a caller keeps, and can neither read nor change.
    pub fn seal_token(&self, value: &impl Serialize) -> Vec<u8> {
        self.sealer.seal(value)
    }

    pub fn open_token<T: DeserializeOwned>(&self, token: Vec<u8>) -> Option<T> {
        self.sealer.open(token).ok()
    }

    fn still_signing(&self, secrets: &[Signing]) -> Vec<SigningSecret> {
        let now = self.db.now();
        let live = secrets.iter().filter(|signing| signing.retires_at.is_none_or(|end| end > now));
        live.filter_map(|signing| SigningSecret::parse(&signing.secret)).collect()
    }
}
