//! A job as the dashboard, and the commands that run one in their own process, see it.

use std::ops::Deref;

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::job::stage::{Losses, UpstreamCancel};
use crate::domain::view::JobView;
use crate::tenants::{Permission, Principal};

/// The job as in a list, with what the API does not show of it.
pub struct JobDetails {
    view: JobView,
    /// When its next request is due, of whatever kind.
    pub due: Option<Time>,
    /// The moment from which this run's `max_wait` counts.
    pub since: Option<Time>,
    /// It waits for a place under `max_active_jobs`.
    pub is_queued: bool,
    /// Those that its history has dropped count too.
    pub step_count: i64,
    /// Its upstream has been told to cancel, or is to be.
    pub cancels_upstream: bool,
    /// That cancel waits for the reply to a submit, which names the work.
    pub cancel_awaits_submit: bool,
    pub losses: Option<Losses>,
}

impl Deref for JobDetails {
    type Target = JobView;

    fn deref(&self) -> &JobView {
        &self.view
    }
}

impl Service {
    pub async fn details(&self, caller: &Principal, id: JobId) -> Result<JobDetails, Error> {
        let job = self.store.jobs().find(caller.tenant_for(Permission::Read)?, id).await?.ok_or(NO_SUCH_JOB)?;
        let progress = job.progress;
        Ok(JobDetails {
            view: JobView::new(id, job.spec, &progress, self.clock.now()),
            due: progress.due(),
            since: progress.since,
            is_queued: progress.is_queued(),
            step_count: progress.history.count,
            cancels_upstream: progress.upstream_cancel().is_some(),
            cancel_awaits_submit: matches!(progress.upstream_cancel(), Some(UpstreamCancel::AwaitingSubmit { .. })),
            losses: progress.ended().and_then(|ended| ended.losses.clone()),
        })
    }
}
