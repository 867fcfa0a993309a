//! What `/metrics` shows. Every label value is one of polld's own words, never a tenant's.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

const SECONDS: [f64; 15] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

pub struct Metrics {
    registry: Registry,
    pub jobs: Family<Labels<1>, Gauge>,
    pub registered: Counter,
    pub ended: Family<Labels<3>, Counter>,
    pub requests: Family<Labels<2>, Counter>,
    pub lateness: Histogram,
    pub upstream_latency: Histogram,
    pub webhook_tries: Family<Labels<1>, Counter>,
    pub webhook_backlog: Gauge,
    pub webhook_backlog_age: Gauge,
    pub commit: Histogram,
    pub database_errors: Counter,
    pub ready: Gauge,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let mut registry = Registry::with_prefix("polld");
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Default::default())
            };
            ($name:literal, $help:literal, $new:expr) => {
                register(&mut registry, $name, $help, $new)
            };
        }
        let seconds = || Histogram::new(SECONDS);
        Metrics {
            jobs: metric!("jobs", "Jobs in the database, by state; the same on every node"),
            registered: metric!("jobs_registered", "Jobs registered through this node"),
            ended: metric!("jobs_ended", "Jobs that this node ended, by state, outcome and error code"),
            requests: metric!("requests", "Requests to upstreams, by phase and verdict"),
            lateness: metric!("schedule_lateness_seconds", "How long after its time a job's request began", seconds()),
            upstream_latency: metric!("upstream_latency_seconds", "How long a request to an upstream took", seconds()),
            webhook_tries: metric!("webhook_tries", "Webhook tries, by the state that they left the delivery in"),
            webhook_backlog: metric!("webhook_backlog", "Webhooks still to be delivered; the same on every node"),
            webhook_backlog_age: metric!("webhook_backlog_age_seconds", "The age of the oldest of them"),
            commit: metric!("commit_seconds", "How long a write took, from begin to commit", seconds()),
            database_errors: metric!("database_errors", "Database operations that failed"),
            ready: metric!("ready", "1 while /readyz is 200"),
            registry,
        }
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

impl Metrics {
    pub fn render(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a String cannot fail");
        text
    }
}
