//! Making links to an ended job's downloads, and opening them for whoever has one.

use super::{Error, NO_SUCH_JOB, Service, StoredBody};
use crate::base::id::JobId;
use crate::domain::links::{Links, LinksRequest};
use crate::domain::view::JobView;
use crate::tenants::{AccessMode, DEFAULT_TENANT, Permission, Principal};

/// The one answer to every link that does not open, so that it tells a stranger nothing about the job.
const NO_SUCH_LINK: Error = Error::NotFound("link, or it has expired");

impl Service {
    pub async fn links(&self, caller: &Principal, id: JobId, request: &LinksRequest) -> Result<Links, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let lifetime = request.lifetime()?;
        let found = self.store.jobs().find(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
        let job = JobView::new(id, found.spec, &found.progress, self.clock.now());
        if !job.state.has_ended() {
            let state = job.state;
            return Err(Error::Conflict(format!(
                "the job is still {state}; wait for it with GET /v1/jobs/{id}?wait=60"
            )));
        }
        Ok(self.store.secrets().links(tenant, &job, lifetime))
    }

    /// `token` is the last segment of the link.
    pub async fn open_link(&self, token: &str) -> Result<StoredBody, Error> {
        let target =
            self.store.secrets().link_target(token).filter(|target| self.serves(&target.tenant)).ok_or(NO_SUCH_LINK)?;
        let bearer = Principal::trusted(&target.tenant);
        let opening = async {
            let download = match target.part {
                Some(index) => self.part(&bearer, target.job, index).await?,
                None => self.result(&bearer, target.job).await?,
            };
            // Asked last, since a resume may come at any moment, and a run's number only grows.
            let is_same_run = self.details(&bearer, target.job).await?.run == target.run;
            if is_same_run { Ok(download) } else { Err(NO_SUCH_LINK) }
        };
        opening.await.map_err(|error| match error {
            Error::NotFound(_) | Error::Conflict(_) => NO_SUCH_LINK,
            other => other,
        })
    }

    /// A tenant that has lost all of its keys loses its links with them.
    fn serves(&self, tenant: &str) -> bool {
        match self.tenants.mode {
            AccessMode::Keys => self.tenants.names().iter().any(|name| **name == *tenant),
            AccessMode::Local | AccessMode::Gateway => tenant == DEFAULT_TENANT,
        }
    }
}
