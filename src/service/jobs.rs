//! Reading jobs.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::{JobId, ShortId};
use crate::domain::events::delivery::DeliveryRecord;
use crate::domain::job::history::Step;
use crate::domain::keywords::State;
use crate::domain::view::JobView;
use crate::formats::json::Json;
use crate::store::{Filter, Selection, StoreError};
use crate::tenants::{Permission, Principal};

/// Which jobs to list.
pub struct WantedPage {
    pub filter: Filter,
    /// The key below which the page starts.
    pub before: i64,
    pub limit: usize,
}

pub struct ListedJobs {
    /// Newest first.
    pub jobs: Vec<JobView>,
    /// The `before` of the next page, if there is one.
    pub next: Option<i64>,
}

/// The selected jobs that come before a page.
pub struct NewerJobs {
    pub count: i64,
    /// The `before` of the previous page, unless that is the first.
    pub previous: Option<i64>,
}

impl Service {
    /// The job, once it has ended or `patience` has passed, or at once if the node is stopping.
    pub async fn job(&self, caller: &Principal, id: JobId, patience: Duration) -> Result<JobView, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let deadline = Instant::now() + patience;
        loop {
            let may_wait = Instant::now() < deadline && !self.engine.stopping.is_cancelled();
            let ending = may_wait.then(|| self.engine.waiters.subscribe(id.key));
            let view = self.view(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
            let Some(mut ending) = ending.filter(|_| !view.state.has_ended()) else { return Ok(view) };
            self.engine.stopping.run_until_cancelled(timeout_at(deadline, ending.changed())).await;
        }
    }

    pub(super) async fn view(&self, tenant: &str, id: JobId) -> Result<Option<JobView>, StoreError> {
        let mut view = self.store.jobs().view(tenant, id).await?;
        for part in view.iter_mut().flat_map(|view| &mut view.parts).flatten() {
            part.url.insert_str(0, &self.path_prefix);
        }
        Ok(view)
    }

    /// The job as it runs, with its secrets masked.
    pub async fn spec(&self, caller: &Principal, id: JobId) -> Result<Json, Error> {
        let request = self.store.jobs().request(caller.tenant_for(Permission::Read)?, id).await?.ok_or(NO_SUCH_JOB)?;
        Ok(tokio::task::block_in_place(|| request.masked()))
    }

    pub async fn list(&self, caller: &Principal, listing: &WantedPage) -> Result<ListedJobs, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let mut found = self
            .store
            .search()
            .list(Selection { tenant, filter: &listing.filter }, listing.before, listing.limit + 1)
            .await?;
        let has_more = found.len() > listing.limit;
        found.truncate(listing.limit);
        let next = found.last().filter(|_| has_more).map(|last| last.id.key);
        let now = self.clock.now();
        let jobs = found.into_iter().map(|job| JobView::new(job.id, job.spec, &job.progress, now)).collect();
        Ok(ListedJobs { jobs, next })
    }

    pub async fn newer_than(&self, caller: &Principal, listing: &WantedPage) -> Result<NewerJobs, Error> {
        let selection = Selection { tenant: caller.tenant_for(Permission::Read)?, filter: &listing.filter };
        let (count, previous) = match listing.before {
            i64::MAX => (0, None),
            before => self.store.search().newer_than(selection, before, listing.limit).await?,
        };
        Ok(NewerJobs { count, previous })
    }

    pub async fn job_by_short_id(&self, caller: &Principal, short: &str) -> Result<JobId, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        self.store.search().job_by_short_id(tenant, ShortId::parse(short).ok_or(NO_SUCH_JOB)?).await?.ok_or(NO_SUCH_JOB)
    }

    /// Those of the jobs that the filter `delivery=failing` would select.
    pub async fn with_failing_webhooks(&self, caller: &Principal, jobs: &[JobId]) -> Result<Vec<JobId>, Error> {
        let failing = self.store.search().with_failing_webhooks(caller.tenant_for(Permission::Read)?, jobs).await?;
        Ok(jobs.iter().copied().filter(|id| failing.contains(&id.key)).collect())
    }

    /// How many of the selected jobs are in each state, in the order of `State::ALL`.
    pub async fn summary(&self, caller: &Principal, filter: &Filter) -> Result<Vec<(State, i64)>, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        Ok(self.store.search().count_by_state(Some(Selection { tenant, filter })).await?)
    }

    /// Oldest first.
    pub async fn history(&self, caller: &Principal, id: JobId) -> Result<Vec<Step>, Error> {
        self.store.jobs().history(caller.tenant_for(Permission::Read)?, id).await?.ok_or(NO_SUCH_JOB)
    }

    /// Oldest first.
    pub async fn deliveries(&self, caller: &Principal, id: JobId) -> Result<Vec<DeliveryRecord>, Error> {
        self.store.jobs().find(caller.tenant_for(Permission::Read)?, id).await?.ok_or(NO_SUCH_JOB)?;
        Ok(self.store.events().deliveries(id.key).await?)
    }
}
