//! The presets that tenants have saved. They are sealed, since a fixed var is often a key.

use super::SecretStore;
use crate::domain::spec::Preset;
use crate::store::Result;
use crate::store::db::sql::params;

impl SecretStore {
    /// False if the tenant has `most` presets of other names already.
    pub async fn put_preset(&self, tenant: &str, preset: &Preset, most: i64) -> Result<bool> {
        let name = preset.name.to_ascii_lowercase();
        let mut tx = self.db.write().await?;
        tx.lock_name(&format!("presets {tenant}")).await?;
        let count = "SELECT count(*) FROM presets WHERE tenant = $1 AND name <> $2";
        let others: i64 = tx.query_one(count, &params![tenant, &name]).await?;
        if others < most {
            let put = "INSERT INTO presets (tenant, name, sealed) VALUES ($1, $2, $3) \
                       ON CONFLICT (tenant, name) DO UPDATE SET sealed = excluded.sealed";
            tx.execute(put, &params![tenant, &name, &self.sealer.seal(preset)]).await?;
        }
        tx.commit().await.map(|()| others < most)
    }

    pub async fn preset(&self, tenant: &str, name: &str) -> Result<Option<Preset>> {
        let name = name.to_ascii_lowercase();
        let sql = "SELECT sealed FROM presets WHERE tenant = $1 AND name = $2";
        self.db.query_optional(sql, &params![tenant, &name]).await?.map(|sealed| self.sealer.open(sealed)).transpose()
    }

    pub async fn presets(&self, tenant: &str) -> Result<Vec<Preset>> {
        let sql = "SELECT sealed FROM presets WHERE tenant = $1 ORDER BY name";
        let rows: Vec<Vec<u8>> = self.db.query(sql, &params![tenant]).await?;
        rows.into_iter().map(|sealed| self.sealer.open(sealed)).collect()
    }

    pub async fn delete_preset(&self, tenant: &str, name: &str) -> Result<bool> {
        let name = name.to_ascii_lowercase();
        Ok(self.db.execute("DELETE FROM presets WHERE tenant = $1 AND name = $2", &params![tenant, &name]).await? > 0)
    }
}
