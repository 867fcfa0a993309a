//! What `/metrics` shows.
//!
//! The totals cover all tenants, so a tenant's key gets them only where there is no other. The breakdown names tenants
//! and their upstreams, and is only for the operator.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::domain::keywords::{ErrorCode, Outcome, Phase, State, Verdict};
use crate::domain::upstream::Lane;
use crate::traces::Traces;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Upstreams past this many are counted together, since each one costs Prometheus a dozen series.
const MAX_NAMED_UPSTREAMS: usize = 200;
/// The requests saved at any further upstream count only toward the total.
const MAX_UPSTREAMS_WITH_SAVINGS: usize = 10_000;

const SECONDS: [f64; 15] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

const READY_HELP: &str = "1 while /readyz is 200";
const TENANTS_FILE_HELP: &str = "0 while the tenants file is bad and an earlier one is in use";

pub struct Metrics {
    registry: Registry,
    pub jobs: Family<Labels<1>, Gauge>,
    pub registered: Counter,
    ended: Family<Labels<3>, Counter>,
    requests: Family<Labels<2>, Counter>,
    pub shared_polls: Counter,
    requests_saved: Counter,
    saved_by_upstream: Mutex<HashMap<Lane, u64>>,
    pub lateness: Histogram,
    pub upstream_latency: Histogram,
    pub webhook_tries: Family<Labels<1>, Counter>,
    pub webhook_backlog: Gauge,
    pub webhook_backlog_age: Gauge,
    pub commit: Histogram,
    pub database_errors: Counter,
    pub ready: Gauge,
    pub tenants_file_ok: Gauge,
    /// `None` where nobody could ask for it.
    pub breakdown: Option<Breakdown>,
    /// Kept here because spans are made wherever requests and endings are counted.
    pub traces: Traces,
}

type TenantLabel = [(&'static str, String); 1];

pub struct Breakdown {
    registry: Registry,
    named: Mutex<HashSet<Lane>>,
    requests: Family<[(&'static str, String); 4], Counter>,
    ended: Family<[(&'static str, String); 4], Counter>,
    pub active_jobs: Family<TenantLabel, Gauge>,
    pub max_active_jobs: Family<TenantLabel, Gauge>,
    pub quota_refusals: Family<TenantLabel, Counter>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Totals,
    ByTenantAndUpstream,
}

pub fn tenant_label(tenant: &str) -> TenantLabel {
    [("tenant", tenant.to_owned())]
}

impl Default for Metrics {
    fn default() -> Metrics {
        Metrics::new(Detail::Totals, Traces::default())
    }
}

impl Metrics {
    pub fn new(detail: Detail, traces: Traces) -> Metrics {
        let mut registry = Registry::with_prefix("polld");
        macro_rules! metric {
            ($name:literal, $help:expr) => {
                metric!($name, $help, Default::default())
            };
            ($name:literal, $help:expr, $new:expr) => {
                register(&mut registry, $name, $help, $new)
            };
        }
        let seconds = || Histogram::new(SECONDS);
        Metrics {
            jobs: metric!("jobs", "Jobs in the database, by state; the same on every node"),
            registered: metric!("jobs_registered", "Jobs registered through this node"),
            ended: metric!("jobs_ended", "Jobs that this node ended, by state, outcome and error code"),
            requests: metric!("requests", "Requests to upstreams, by phase and verdict"),
            shared_polls: metric!("shared_polls", "Requests that asked after several jobs"),
            requests_saved: metric!("requests_saved", "Polls that jobs did not have to send, as they shared another's"),
            saved_by_upstream: Mutex::default(),
            lateness: metric!("schedule_lateness_seconds", "How long after its time a job's request began", seconds()),
            upstream_latency: metric!("upstream_latency_seconds", "How long a request to an upstream took", seconds()),
            webhook_tries: metric!("webhook_tries", "Webhook tries, by the state that they left the delivery in"),
            webhook_backlog: metric!("webhook_backlog", "Webhooks still to be delivered; the same on every node"),
            webhook_backlog_age: metric!("webhook_backlog_age_seconds", "The age of the oldest of them"),
            commit: metric!("commit_seconds", "How long a write took, from begin to commit", seconds()),
            database_errors: metric!("database_errors", "Database operations that failed"),
            ready: metric!("ready", READY_HELP),
            tenants_file_ok: metric!("tenants_file_ok", TENANTS_FILE_HELP),
            breakdown: (detail == Detail::ByTenantAndUpstream).then(Breakdown::new),
            traces,
            registry,
        }
    }

    pub fn count_request(&self, lane: &Lane, phase: Phase, verdict: Verdict) {
        self.requests.get_or_create(&[("phase", phase.as_str()), ("verdict", verdict.as_str())]).inc();
        if let Some(breakdown) = &self.breakdown {
            let labels = breakdown.labels(lane, [("phase", phase.as_str()), ("verdict", verdict.as_str())]);
            breakdown.requests.get_or_create(&labels).inc();
        }
    }

    pub fn count_saved_request(&self, lane: &Lane) {
        self.requests_saved.inc();
        let mut saved = self.saved_by_upstream.lock().unwrap_or_else(PoisonError::into_inner);
        if saved.len() < MAX_UPSTREAMS_WITH_SAVINGS || saved.contains_key(lane) {
            *saved.entry(lane.clone()).or_default() += 1;
        }
    }

    pub fn requests_saved_at(&self, lane: &Lane) -> Option<u64> {
        self.saved_by_upstream.lock().unwrap_or_else(PoisonError::into_inner).get(lane).copied()
    }

    pub fn count_ending(&self, lane: &Lane, state: State, outcome: Option<Outcome>, code: Option<ErrorCode>) {
        let state = ("state", state.as_str());
        let code = ("code", code.map_or("none", ErrorCode::as_str));
        self.ended.get_or_create(&[state, ("outcome", outcome.map_or("none", Outcome::as_str)), code]).inc();
        if let Some(breakdown) = &self.breakdown {
            breakdown.ended.get_or_create(&breakdown.labels(lane, [state, code])).inc();
        }
    }

    pub fn render(&self, detail: Detail) -> String {
        let breakdown = self.breakdown.as_ref().filter(|_| detail == Detail::ByTenantAndUpstream);
        encode([&self.registry].into_iter().chain(breakdown.map(|breakdown| &breakdown.registry)))
    }

    /// For one tenant among several: the counts of its own jobs, and what no tenant's work changes.
    pub fn render_for_tenant(&self, counts: &[(State, i64)]) -> String {
        let mut registry = Registry::with_prefix("polld");
        let jobs = Family::<Labels<1>, Gauge>::default();
        for (state, count) in counts {
            jobs.get_or_create(&[("state", state.as_str())]).set(*count);
        }
        registry.register("jobs", "This tenant's jobs, by state; the same on every node", jobs);
        registry.register("ready", READY_HELP, self.ready.clone());
        registry.register("tenants_file_ok", TENANTS_FILE_HELP, self.tenants_file_ok.clone());
        encode([&registry].into_iter())
    }
}

fn encode<'a>(mut registries: impl Iterator<Item = &'a Registry>) -> String {
    let mut text = String::new();
    let written = registries.try_for_each(|registry| encode_registry(&mut text, registry));
    written.and(encode_eof(&mut text)).expect("writing to a String cannot fail");
    text
}

impl Breakdown {
    fn new() -> Breakdown {
        let mut registry = Registry::with_prefix("polld");
        macro_rules! family {
            ($name:literal, $help:literal) => {
                register(&mut registry, $name, $help, Family::default())
            };
        }
        Breakdown {
            named: Mutex::default(),
            requests: family!("upstream_requests", "Requests, by tenant, upstream, phase and verdict"),
            ended: family!(
                "upstream_jobs_ended",
                "Jobs that this node ended, by tenant, upstream, state and error code"
            ),
            active_jobs: family!(
                "tenant_active_jobs",
                "Active jobs of each tenant with a quota; the same on every node"
            ),
            max_active_jobs: family!("tenant_max_active_jobs", "Each tenant's quota"),
            quota_refusals: family!("tenant_quota_refusals", "Registrations and resumes that the quota refused"),
            registry,
        }
    }

    fn labels(&self, lane: &Lane, [first, second]: Labels<2>) -> [(&'static str, String); 4] {
        let mut named = crate::lock(&self.named);
        let is_named = named.contains(lane) || (named.len() < MAX_NAMED_UPSTREAMS && named.insert(lane.clone()));
        let upstream = if is_named { lane.name() } else { "other" };
        [("tenant", lane.tenant()), ("upstream", upstream), first, second].map(|(name, value)| (name, value.to_owned()))
    }
}

fn register<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}
