//! Exports a span for each job and each request, by OTLP over HTTP.
//!
//! A job outlives processes and moves between nodes, so no span is kept open: each is built whole when it ends. A span
//! holds only ids, names, hosts and codes. Paths, headers and messages stay out, since they may hold secrets.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderValue, Method};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceState};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    self as sdk, BatchConfigBuilder, BatchSpanProcessor, SamplingDecision, ShouldSample, SpanData, SpanProcessor,
};
use url::Url;

use crate::base::time::Time;
use crate::base::trace::{JobTrace, TraceParent};
use crate::domain::keywords::State;
use crate::domain::upstream::Lane;
use crate::domain::view::JobView;

const ENDPOINT_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
const EXPORT_TIME: Duration = Duration::from_secs(10);
/// The multiplier of Fibonacci hashing.
const SPREAD_BITS: u128 = 0x9e37_79b9_7f4a_7c15;

/// By default it exports nothing.
#[derive(Default)]
pub struct Traces {
    export: Option<Export>,
}

struct Export {
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
}

/// A request that is about to be sent.
pub struct RequestSpan<'a> {
    /// `None` if the span is not exported.
    processor: Option<&'a BatchSpanProcessor>,
    job: JobTrace,
    own: TraceParent,
    began: Time,
}

impl Traces {
    /// Exports if the standard variables name an endpoint. `roots` are PEM certificates to trust besides the system's.
    pub fn from_environment(roots: Option<&[u8]>) -> Result<Traces, String> {
        let is_set = |name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
        let says = |name, word| std::env::var(name).is_ok_and(|value| value.trim().eq_ignore_ascii_case(word));
        let is_off = says("OTEL_SDK_DISABLED", "true") || says("OTEL_TRACES_EXPORTER", "none");
        if is_off || !ENDPOINT_VARIABLES.into_iter().any(is_set) {
            return Ok(Traces::default());
        }
        // The blocking client starts a runtime of its own, which it may not do from inside a task.
        let exporter = tokio::task::block_in_place(|| exporter(roots))
            .map_err(|error| format!("cannot export traces to OTEL_EXPORTER_OTLP_ENDPOINT: {error}"))?;
        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let has_name = std::env::var("OTEL_RESOURCE_ATTRIBUTES").is_ok_and(|pairs| pairs.contains("service.name="));
        if !has_name && !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name("polld");
        }
        let exporter = LoggingExporter { inner: exporter, is_failing: AtomicBool::new(false) };
        let mut processor = BatchSpanProcessor::new(exporter, BatchConfigBuilder::default().build());
        processor.set_resource(&resource.build());
        // The default settings are read from `OTEL_TRACES_SAMPLER` and its `_ARG`.
        Ok(Traces { export: Some(Export { processor, sampler: sdk::Config::default().sampler }) })
    }

    pub fn begin_request(&self, job: JobTrace, now: Time) -> RequestSpan<'_> {
        let processor = self.processor_for(job);
        let own = match job.parent {
            // A span that is never exported would leave a gap in the caller's trace.
            Some(parent) if processor.is_none() => parent,
            _ => TraceParent { span_id: rand::random_range(1..=u64::MAX), ..sampled(job.span()) },
        };
        RequestSpan { processor, job, own, began: now }
    }

    /// `run` is the job as the run ended.
    pub fn export_run(&self, job: JobTrace, lane: &Lane, began: Time, run: &JobView) {
        let Some(processor) = self.processor_for(job) else { return };
        let mut span = span_data(sampled(job.span()), began, run.finished_at.map_or(began, |stamp| stamp.0));
        span.name = "job".into();
        span.span_kind = SpanKind::Consumer;
        if let Some(parent) = job.parent {
            span.parent_span_id = parent.span_id.into();
            span.parent_span_is_remote = true;
        }
        span.attributes = vec![
            KeyValue::new("polld.job.id", job.job_id.to_string()),
            KeyValue::new("polld.job.run", i64::from(job.run)),
            KeyValue::new("polld.job.state", run.state.as_str()),
            KeyValue::new("polld.job.attempts", i64::from(run.attempts)),
            KeyValue::new("polld.tenant", lane.tenant().to_owned()),
            KeyValue::new("polld.upstream", lane.name().to_owned()),
        ];
        if let Some(error) = run.error.as_ref().filter(|_| run.state != State::Canceled) {
            mark_failed(&mut span, error.code.to_string());
        }
        processor.on_end(span);
    }

    /// Blocks until the spans that are still waiting have been sent.
    pub fn flush(&self) {
        if let Some(export) = &self.export {
            export.processor.shutdown().ok();
        }
    }

    /// `None` unless the job is sampled. That depends only on its ids, so all nodes agree on all of its spans.
    fn processor_for(&self, job: JobTrace) -> Option<&BatchSpanProcessor> {
        let Export { processor, sampler } = self.export.as_ref()?;
        let parent = job.parent.map(|parent| Context::new().with_remote_span_context(span_context(parent, true)));
        // A ratio goes by the low 64 bits of the id. In one made from a job's id, some of those never vary.
        let trace_id = match job.parent {
            Some(parent) => parent.trace_id,
            None => job.span().trace_id.wrapping_mul(SPREAD_BITS),
        };
        let result = sampler.should_sample(parent.as_ref(), trace_id.into(), "job", &SpanKind::Consumer, &[], &[]);
        (result.decision == SamplingDecision::RecordAndSample).then_some(processor)
    }
}

/// Logs when exports begin to fail, and when they work again. The library's own messages hold no URL, header or body.
#[derive(Debug)]
struct LoggingExporter {
    inner: SpanExporter,
    is_failing: AtomicBool,
}

impl sdk::SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.inner.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%error, "the collector takes no spans; they are dropped until it does")
            }
            (Ok(()), true) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl RequestSpan<'_> {
    /// The request's `traceparent`. Only a job that was registered with one sends one.
    pub fn header(&self) -> Option<HeaderValue> {
        self.job.parent.and_then(|_| self.own.to_string().try_into().ok())
    }

    /// `name` is the request's phase, or `webhook`. `code` is `None` if nothing answered.
    pub fn end(self, name: &'static str, method: &Method, url: &Url, code: Option<u16>, now: Time) {
        let Some(processor) = self.processor else { return };
        let mut span = span_data(self.own, self.began, now);
        span.name = name.into();
        span.parent_span_id = self.job.span().span_id.into();
        span.attributes = vec![
            KeyValue::new("polld.job.id", self.job.job_id.to_string()),
            KeyValue::new("http.request.method", method.to_string()),
            KeyValue::new("server.address", url.host_str().unwrap_or_default().to_owned()),
            KeyValue::new("server.port", i64::from(url.port_or_known_default().unwrap_or_default())),
        ];
        span.attributes.extend(code.map(|code| KeyValue::new("http.response.status_code", i64::from(code))));
        match code {
            Some(..400) => {}
            Some(code) => mark_failed(&mut span, code.to_string()),
            None => mark_failed(&mut span, "no_reply".to_owned()),
        }
        processor.on_end(span);
    }
}

/// The operator chose the endpoint, so the address rule and `--proxy` do not apply to it.
fn exporter(roots: Option<&[u8]>) -> Result<SpanExporter, Box<dyn std::error::Error>> {
    let roots = reqwest::Certificate::from_pem_bundle(roots.unwrap_or_default())?;
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_merge(roots).timeout(EXPORT_TIME).build()?;
    Ok(SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(client).build()?)
}

fn sampled(span: TraceParent) -> TraceParent {
    TraceParent { flags: span.flags | TraceParent::SAMPLED, ..span }
}

fn span_context(span: TraceParent, is_remote: bool) -> SpanContext {
    let flags = TraceFlags::new(span.flags);
    SpanContext::new(span.trace_id.into(), span.span_id.into(), flags, is_remote, TraceState::NONE)
}

fn span_data(own: TraceParent, began: Time, ended: Time) -> SpanData {
    let system_time = |time: Time| -> SystemTime { UNIX_EPOCH + Duration::from_micros(time.0.max(0) as u64) };
    SpanData {
        span_context: span_context(own, false),
        parent_span_id: SpanId::INVALID,
        parent_span_is_remote: false,
        span_kind: SpanKind::Client,
        name: "".into(),
        start_time: system_time(began),
        end_time: system_time(ended.max(began)),
        attributes: Vec::new(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: Status::Unset,
        instrumentation_scope: InstrumentationScope::builder("polld").build(),
    }
}

fn mark_failed(span: &mut SpanData, kind: String) {
    span.status = Status::error(kind.clone());
    span.attributes.push(KeyValue::new("error.type", kind));
}
