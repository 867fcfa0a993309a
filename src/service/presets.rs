//! The presets that a tenant's jobs can name: the server's, and those that it has saved.
//!
//! A saved one goes first, so that a later release or `--presets-dir` cannot send a tenant's jobs to another vendor.

use super::{Error, Service};
use crate::domain::input::{self, Invalid, require};
use crate::domain::spec::{BLOCKED, Preset, Presets, link};
use crate::domain::upstream::check_name;
use crate::formats::json::Json;
use crate::store::StoreError;
use crate::tenants::{Permission, Principal};
use crate::threads::run_job_code;

const MAX_SAVED: i64 = 100;
const MAX_SAVED_BYTES: usize = 64 * 1024;
const NO_SUCH_PRESET: Error = Error::NotFound("preset");

impl Service {
    /// With their fixed vars masked, as in all that this module gives to callers.
    pub async fn list_presets(&self, caller: &Principal) -> Result<Vec<Preset>, Error> {
        let saved = self.store.secrets().presets(caller.tenant_for(Permission::Read)?).await?;
        let mut all = self.presets.clone();
        saved.into_iter().for_each(|preset| all.insert(preset));
        Ok(all.into_iter().map(Preset::masked).collect())
    }

    pub async fn preset(&self, caller: &Principal, name: &str) -> Result<Preset, Error> {
        let saved = self.saved_preset(caller.tenant_for(Permission::Read)?, name).await?;
        Ok(saved.or_else(|| self.presets.find(name).cloned()).ok_or(NO_SUCH_PRESET)?.masked())
    }

    pub async fn put_preset(&self, caller: &Principal, name: &str, json: &Json) -> Result<Preset, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        self.refuse_servers_preset(name, "save yours under another name")?;
        let bytes = input::compact(json).bytes().len();
        if bytes > MAX_SAVED_BYTES {
            return Err(Error::TooLarge("a saved preset may be at most 64 KiB; pass large values as vars".into()));
        }
        let preset: Preset = input::read(json)?;
        require(preset.name.eq_ignore_ascii_case(name), "name", "must be the name in the request's path")?;
        let has_mask = preset.vars.iter().any(|var| var.is_masked());
        let earlier = if has_mask { self.saved_preset(tenant, name).await? } else { None };
        let check = || {
            let mut preset = preset.clone();
            match &earlier {
                Some(earlier) => preset.check_edit(earlier)?,
                None => preset.check()?,
            }
            Ok::<_, Invalid>(preset)
        };
        let preset = run_job_code(tenant, bytes, check).await?;
        let base_url = preset.job.base_url.as_deref().and_then(|url| link::absolute(url).ok());
        require(base_url.is_none_or(|url| self.tenants.addresses(tenant).allows_url(&url)), "job.base_url", BLOCKED)?;
        let credential = self.check_credential(tenant, preset.job.credential.as_deref()).await?;
        credential.map_err(|invalid| invalid.within("job"))?;
        if !self.store.secrets().put_preset(tenant, &preset, MAX_SAVED).await? {
            return Err(Error::Conflict(format!("a tenant may save at most {MAX_SAVED} presets; delete one first")));
        }
        Ok(preset.masked())
    }

    pub async fn delete_preset(&self, caller: &Principal, name: &str) -> Result<(), Error> {
        if self.store.secrets().delete_preset(caller.tenant_for(Permission::Write)?, name).await? {
            return Ok(());
        }
        self.refuse_servers_preset(name, "only saved ones can be deleted")?;
        Err(NO_SUCH_PRESET)
    }

    fn refuse_servers_preset(&self, name: &str, mend: &str) -> Result<(), Error> {
        match self.presets.find(name) {
            Some(own) => Err(Error::Conflict(format!("`{}` is one of the server's own presets; {mend}", own.name))),
            None => Ok(()),
        }
    }

    async fn saved_preset(&self, tenant: &str, name: &str) -> Result<Option<Preset>, StoreError> {
        let Ok(name) = check_name(name, "preset") else { return Ok(None) };
        self.store.secrets().preset(tenant, &name).await
    }

    /// What a job that names this preset is to be admitted with, if not the server's presets.
    pub(super) async fn saved_presets_for(&self, tenant: &str, name: &str) -> Result<Option<Presets>, StoreError> {
        Ok(self.saved_preset(tenant, name).await?.map(Presets::only))
    }

    /// The same for a preview, which shows what it renders, and to readers too.
    pub(super) async fn masked_presets_for(&self, caller: &Principal, name: &str) -> Result<Option<Presets>, Error> {
        match self.preset(caller, name).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => Ok(Some(Presets::only(found?))),
        }
    }
}
