//! What callers do to jobs that exist, one at a time or by filter, and to the upstreams that they share.

use super::{Error, NO_SUCH_JOB, Service};
use crate::domain::id::JobId;
use crate::domain::job::Refusal;
use crate::domain::keywords::State;
use crate::domain::spec::JobRequest;
use crate::domain::upstream::{Lane, Limits};
use crate::store::{Claim, Filter, Loaded};

const PAGE: usize = 500;

pub enum Action {
    Cancel,
    PollNow,
    /// With fields to lay over the job.
    Resume(Box<JobRequest>),
    Redeliver,
}

impl Service {
    pub async fn act(&self, tenant: &str, id: JobId, action: &Action) -> Result<(), Error> {
        self.store.find(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
        self.check(tenant, action).await?;
        match self.apply(&[id.key], action).await? {
            (0, None) if matches!(action, Action::Redeliver) => {
                Err(Error::Conflict("the job has sent no webhook".into()))
            }
            (_, Some(refusal)) => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// Gives how many of the jobs that `filter` selects the action changed.
    pub async fn act_on_all(&self, tenant: &str, filter: &Filter, action: &Action) -> Result<usize, Error> {
        self.check(tenant, action).await?;
        let (mut before, mut count, mut invalid) = (i64::MAX, 0, None);
        loop {
            let keys = self.store.list_keys(tenant, filter, before, PAGE).await?;
            let Some(&last) = keys.last() else { break };
            let (changed, refusal) = self.apply(&keys, action).await?;
            (before, count) = (last, count + changed);
            invalid = invalid.or(refusal.filter(|refusal| matches!(refusal, Refusal::Invalid(_))));
        }
        // A body that fits no job is the caller's mistake, which a count of 0 would hide.
        invalid.filter(|_| count == 0).map_or(Ok(count), |refusal| Err(refusal.into()))
    }

    async fn check(&self, tenant: &str, action: &Action) -> Result<(), Error> {
        if let Action::Resume(overlay) = action {
            overlay.check_amendment()?;
            self.check_credential(tenant, overlay.credential.as_deref()).await??;
        }
        Ok(())
    }

    /// Gives how many jobs were changed, and the most telling refusal.
    async fn apply(&self, keys: &[i64], action: &Action) -> Result<(usize, Option<Refusal>), Error> {
        if matches!(action, Action::Redeliver) {
            return Ok((self.store.redeliver(keys).await?, None));
        }
        let (mut count, mut refusal) = (0, None);
        let change = |Loaded { job, request }: &mut Loaded, _: &Lane, _: Option<Claim>| {
            let now = self.store.clock.now();
            let result = match (action, request.take()) {
                (Action::Resume(overlay), Some(stored)) => {
                    job.resume((**overlay).clone(), stored, &self.addresses, now)
                }
                (Action::Resume(_), None) => Err(Refusal::Conflict("the stored job cannot be read".into())),
                (Action::PollNow, _) => job.poll_now(now),
                _ => job.cancel(now),
            };
            count += usize::from(job.changes.any);
            if !matches!(refusal, Some(Refusal::Invalid(_))) {
                refusal = result.err().or(refusal.take());
            }
        };
        self.store.change(keys, change).await?;
        Ok((count, refusal))
    }

    pub async fn delete(&self, tenant: &str, id: JobId) -> Result<(), Error> {
        let state = self.store.find(tenant, id).await?.ok_or(NO_SUCH_JOB)?.progress.state;
        match self.store.erase(id.key).await? {
            true => Ok(()),
            false if state.has_ended() => {
                Err(Error::Conflict("the upstream is still being told to cancel; try again later".into()))
            }
            false => Err(Error::Conflict(format!("the job is {state}; cancel it first"))),
        }
    }

    pub async fn set_limits(&self, lane: &Lane, limits: Limits) -> Result<(), Error> {
        limits.check()?;
        let earlier = self.store.upstream(lane.clone()).await?.map(|load| load.upstream.limits).unwrap_or_default();
        if limits.max_active_jobs.is_some() && earlier.max_active_jobs.is_none() {
            // Jobs that have yet to submit join the queue before a pause ends, or they would all go at once.
            self.store.set_limits(lane, Limits { paused: earlier.paused, ..limits.clone() }).await?;
            self.queue_unsubmitted(lane).await?;
        }
        Ok(self.store.set_limits(lane, limits).await?)
    }

    async fn queue_unsubmitted(&self, lane: &Lane) -> Result<(), Error> {
        let filter = Filter { state: Some(State::Submitting), upstream: Some(lane.name().into()), ..Filter::default() };
        let mut before = i64::MAX;
        loop {
            let keys = self.store.list_keys(lane.tenant(), &filter, before, PAGE).await?;
            let Some(&last) = keys.last() else { return Ok(()) };
            self.store.change(&keys, |loaded, _, _| loaded.job.queue()).await?;
            before = last;
        }
    }
}
