//! The upstreams that a tenant's jobs share: their limits and their present state.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Service};
use crate::base::time::Time;
use crate::domain::durations::{JobKind, Sample, Summary};
use crate::domain::spec::PublicSpec;
use crate::domain::upstream::{DEFAULT_MAX_CONCURRENT, Lane, LimitsChange, Upstream};
use crate::domain::view::Stamp;
use crate::store::UpstreamLoad;
use crate::tenants::{Permission, Principal};

/// An upstream's limits and its present state.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Upstream)]
pub struct UpstreamView {
    pub name: String,
    /// The set rate, over all nodes.
    pub requests_per_second: Option<f64>,
    /// On each node.
    pub max_concurrent: u32,
    pub max_active_jobs: Option<u32>,
    /// Paused through its limits.
    pub paused: bool,
    /// The end of a pause that the upstream caused, by throttling or by an outage.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_until: Option<Stamp>,
    /// The rate that polld has learned since it was throttled.
    pub learned_requests_per_second: Option<f64>,
    /// Jobs with a request to come, not counting the queued ones.
    pub active_jobs: i64,
    /// Jobs that wait, unsubmitted, for a place under `max_active_jobs`.
    pub queued_jobs: i64,
    /// The polls that shared ones have made needless, on this node since it started. Only in a `GET` of this one upstream.
    pub requests_saved: Option<u64>,
    /// How long its adaptive jobs take, for at most 100 kinds. Only in the reply to a `GET` of this one upstream.
    pub kinds: Option<Vec<KindView>>,
}

/// How long the adaptive jobs of one kind take, in seconds from the start of polling.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = KindDurations)]
pub struct KindView {
    /// Absent for the jobs that give no `kind`.
    pub kind: Option<String>,
    /// How many ended jobs the figures rest on, at most 200. Polls are timed by them from 20 on.
    pub jobs: usize,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    #[serde(skip)]
    pub summary: Summary,
}

impl KindView {
    fn new((name, summary): (String, Summary)) -> KindView {
        let [p10, p50, p90] = [10, 50, 90].map(|percent| summary.percentile(percent));
        KindView { kind: Some(name).filter(|name| !name.is_empty()), jobs: summary.jobs, p10, p50, p90, summary }
    }
}

impl UpstreamView {
    fn new(load: UpstreamLoad, now: Time) -> UpstreamView {
        let Upstream { lane, limits, pace, .. } = load.upstream;
        UpstreamView {
            name: lane.name().into(),
            requests_per_second: limits.requests_per_second,
            max_concurrent: limits.max_concurrent.unwrap_or(DEFAULT_MAX_CONCURRENT),
            max_active_jobs: limits.max_active_jobs,
            paused: limits.paused,
            paused_until: pace.paused_until(now).map(Stamp),
            learned_requests_per_second: pace.learned_rate(now).map(|rate| (rate * 1e3).round() / 1e3),
            active_jobs: load.active_jobs,
            queued_jobs: load.queued_jobs,
            requests_saved: None,
            kinds: None,
        }
    }
}

fn unused(lane: Lane) -> UpstreamLoad {
    UpstreamLoad { upstream: Upstream::unrestricted(lane), active_jobs: 0, queued_jobs: 0 }
}

pub struct UpstreamListing {
    /// Only upstreams whose names come after this one. Empty for the first page.
    pub after: String,
    pub limit: usize,
}

pub struct UpstreamPage {
    pub upstreams: Vec<UpstreamView>,
    /// The `after` of the next page, if there is one.
    pub continues_after: Option<String>,
}

impl Service {
    /// `None` if it has no limits, no jobs, no learned durations and no requests saved.
    pub async fn upstream(&self, caller: &Principal, name: &str) -> Result<Option<UpstreamView>, Error> {
        let lane = Lane::new(caller.tenant_for(Permission::Read)?, name);
        let kinds: Vec<_> = self.store.upstreams().kinds(&lane).await?.into_iter().map(KindView::new).collect();
        let requests_saved = self.metrics.requests_saved_at(&lane);
        let load = self
            .store
            .upstreams()
            .find_upstream(lane.clone())
            .await?
            .or_else(|| (!kinds.is_empty() || requests_saved.is_some()).then(|| unused(lane)));
        Ok(load.map(|load| UpstreamView {
            kinds: Some(kinds),
            requests_saved,
            ..UpstreamView::new(load, self.clock.now())
        }))
    }

    /// Learns as if earlier jobs of this job's kind had taken that many seconds.
    pub async fn learn_durations(&self, caller: &Principal, job: &PublicSpec, durations: &[f64]) -> Result<(), Error> {
        let kind = JobKind::of(job, &Lane::new(caller.tenant_for(Permission::Write)?, &job.upstream));
        Ok(self.store.upstreams().add_to_sample(&kind, &Sample::of_durations(durations), self.clock.now()).await?)
    }

    pub async fn upstreams(&self, caller: &Principal, listing: &UpstreamListing) -> Result<UpstreamPage, Error> {
        let page = self
            .store
            .upstreams()
            .list_upstreams(caller.tenant_for(Permission::Read)?, &listing.after, listing.limit)
            .await?;
        let now = self.clock.now();
        let upstreams = page.loads.into_iter().map(|load| UpstreamView::new(load, now)).collect();
        Ok(UpstreamPage { upstreams, continues_after: page.continues_after })
    }

    pub async fn change_limits(
        &self,
        caller: &Principal,
        name: &str,
        change: LimitsChange,
    ) -> Result<UpstreamView, Error> {
        let lane = Lane::new(caller.tenant_for(Permission::Write)?, name);
        change.check()?;
        self.store.queue().change_limits(&lane, &change).await?;
        let load = self.store.upstreams().find_upstream(lane.clone()).await?.unwrap_or_else(|| unused(lane));
        Ok(UpstreamView::new(load, self.clock.now()))
    }
}
