//! A registration's trace goes on to upstreams and receivers, and spans are exported by OTLP.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::harness::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER_SPAN: &str = "b7ad6b7169203331";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE_ID}-{CALLER_SPAN}-{flags}")
}

fn spans_in(exports: &[Arc<Request>]) -> Vec<Span> {
    let decoded = exports.iter().map(|export| ExportTraceServiceRequest::decode(&export.body[..]).unwrap());
    let scopes = decoded.flat_map(|export| export.resource_spans).flat_map(|resource| resource.scope_spans);
    scopes.flat_map(|scope| scope.spans).collect()
}

#[test]
fn a_trace_reaches_trusted_origins_and_the_webhook_across_a_restart_and_a_resume() {
    let site = Site::sqlite();
    let [upstream, stranger, receiver] = [(); 3].map(|()| Mock::start());
    let listing = Reply::json(json!({"status": "done", "link": stranger.on("/file", [Reply::text("data")])}));
    let fields = json!({
        "submit": {"url": upstream.on("/start", [code(202)])},
        "fetch": [{"name": "file", "request": {"url": "{{ poll.body.link }}"}}],
        "idempotency_key": "once",
    });
    let job = polling(upstream.on("/job", [failed(), listing])).with(fields).with(receiver.as_receiver());
    let polld = site.start();
    let batch = polld.with_header("traceparent", &traceparent("01")).post("/v1/jobs/batch", &json!({"jobs": [job]}));
    let id = batch.ok()["items"][0]["job"].id();
    polld.delivery(&id, "delivered");
    assert_eq!(polld.post("/v1/jobs", &job).ok().id(), id, "the header is no part of idempotency");
    polld.stop();

    let polld = site.start();
    polld.act(&id, "resume").ok();
    polld.assert_ends(&id, "succeeded");
    for request in [upstream.seen("/start"), upstream.wait_for("/job", 2), receiver.wait_for("/hook", 2)].concat() {
        assert_eq!(request.header("traceparent"), Some(&*traceparent("01")), "{}", request.path);
    }
    assert_eq!(stranger.first("/file").header("traceparent"), None);

    polld.with_header("traceparent", "00-nonsense").run(&polling(upstream.on("/plain", [done()])));
    assert_eq!(upstream.first("/plain").header("traceparent"), None);
}

#[test]
fn a_span_is_exported_for_each_job_and_each_request() {
    let [upstream, receiver] = [(); 2].map(|()| Mock::start());
    // Jobs may not reach this address.
    let collector = Mock::start_at([127, 0, 0, 2].into());
    collector.on("POST /v1/traces", [code(200)]);
    let site = Site::sqlite().with_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let polld = site.with_env("OTEL_BSP_SCHEDULE_DELAY", "50").start_with(&["--no-auth", "--allow-network=127.0.0.1"]);

    polld.with_header("traceparent", &traceparent("00")).run(&polling(upstream.on("/unsampled", [done()])));
    let url = upstream.on("/hush-in-path", [code(500), done()]);
    let fields = json!({"headers": {"X-Key": "hush-in-header"}, "retry": {"base_delay_seconds": 0.1}});
    let job = polling(format!("{url}?key=hush-in-query")).with(fields).with(receiver.as_receiver());
    let id = polld.with_header("traceparent", &traceparent("01")).run(&job).id();
    let untraced = polld.run(&polling(upstream.on("/untraced", [failed()]))).id();
    until("all spans are exported", || spans_in(&collector.seen("/v1/traces")).len() >= 6);
    polld.stop();

    let exports = collector.seen("/v1/traces");
    assert!(exports.iter().all(|export| !String::from_utf8_lossy(&export.body).contains("hush")));
    let (traced, own): (Vec<_>, Vec<_>) =
        spans_in(&exports).into_iter().partition(|span| hex::encode(&span.trace_id) == TRACE_ID);
    let has_failed = |span: &Span| span.status.as_ref().is_some_and(|status| status.code == 2);
    let outline = |spans: &[Span]| {
        let mut outline: Vec<_> = spans.iter().map(|span| (span.name.clone(), has_failed(span))).collect();
        outline.sort();
        json!(outline)
    };
    assert_eq!(outline(&traced), json!([["job", false], ["poll", false], ["poll", true], ["webhook", false]]));
    assert_eq!(outline(&own), json!([["job", true], ["poll", false]]));

    for (spans, job_id, parent) in [(&traced, id, CALLER_SPAN), (&own, untraced, "")] {
        let job = spans.iter().find(|span| span.name == "job").unwrap();
        assert_eq!(hex::encode(&job.parent_span_id), parent);
        assert!(format!("{:?}", job.attributes).contains(&job_id) && job.start_time_unix_nano < job.end_time_unix_nano);
        let mut requests = spans.iter().filter(|span| span.name != "job");
        assert!(requests.all(|span| span.parent_span_id == job.span_id && span.trace_id == job.trace_id));
    }
    let sent = upstream.first("/hush-in-path");
    let is_its_span = |span: &Span| sent.header("traceparent").unwrap().contains(&hex::encode(&span.span_id));
    assert!(traced.iter().any(|span| is_its_span(span) && has_failed(span)));
    assert_eq!(upstream.first("/untraced").header("traceparent"), None);
}

/// The spans and the log of a node that has run `jobs` jobs of one poll each, and stopped.
fn export_under(variables: &[(&str, &str)], collector_code: u16, jobs: usize) -> (Vec<Span>, String) {
    let [upstream, collector] = [(); 2].map(|()| Mock::start());
    collector.on("POST /v1/traces", [code(collector_code)]);
    let site = Site::sqlite().with_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let polld = variables.iter().fold(site, |site, (name, value)| site.with_env(name, value)).start();
    polld.assert_all_end(&polld.add_all(vec![polling(upstream.on("/job", [done()])); jobs]), "succeeded");
    let log = polld.stop();
    (spans_in(&collector.seen("/v1/traces")), log)
}

#[test]
fn each_standard_switch_turns_the_export_off() {
    assert_eq!(export_under(&[("OTEL_SDK_DISABLED", "false")], 200, 1).0.len(), 2);
    for switch in
        [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_SAMPLER", "always_off")]
    {
        assert_eq!(export_under(&[switch], 200, 1).0.len(), 0, "{switch:?}");
    }
}

#[test]
fn a_ratio_samples_that_share_of_the_jobs_with_all_of_their_spans() {
    let (spans, _) =
        export_under(&[("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")], 200, 200);
    let jobs = spans.iter().filter(|span| span.name == "job").count();
    assert!((15..=90).contains(&jobs) && spans.len() == 2 * jobs, "{jobs} jobs in {} spans", spans.len());
}

#[test]
fn the_log_says_that_the_collector_refuses_spans() {
    let (_, log) = export_under(&[], 401, 1);
    assert!(log.lines().any(|line| line.contains("the collector takes no spans") && line.contains("401")), "{log}");
}
