//! A resume loses nothing and mixes nothing.

use crate::harness::*;

on_both_databases!(
    earlier_downloads_and_their_result_stay_until_a_run_replaces_them,
    other_work_uses_no_reply_of_the_old_and_replaces_its_parts_only_with_a_verdict,
    a_reply_that_could_not_be_kept_is_kept_by_the_resume,
    a_resume_asks_for_the_last_page_again_and_keeps_it_once,
);

fn resume(polld: &Api, id: &str, changes: Value) -> Response {
    polld.post(&format!("/v1/jobs/{id}/resume"), &changes)
}

fn page(status: &str, row: &str, next: Option<&str>) -> Reply {
    Reply::json(json!({"status": status, "rows": [row], "next": next}))
}

fn rows(polld: &Api, job: &Value) -> Value {
    polld.parts(job).iter().map(|part| serde_json::from_str::<Value>(part).unwrap()["rows"][0].clone()).collect()
}

/// A webhook is rendered before its ending is stored, and must show the result and the parts as they are after that.
fn assert_told(receiver: &Mock, job: &Value) {
    let told = eventually(PATIENCE, || {
        let mut jobs = receiver.seen("/hook").into_iter().map(|hook| hook.json()["data"].take());
        jobs.find(|told| told["run"] == job["run"]).ok_or_else(|| format!("no webhook for {job}"))
    });
    assert_eq!(told, *job);
}

/// It follows the work `a`, page by page.
fn paging(upstream: &Mock) -> Value {
    job(json!({
        "base_url": upstream.url, "remote_id": "a", "keep_replies": "body.rows",
        "poll": {"url": "{{ poll.body.next or '/q/' ~ remote_id }}"},
    }))
}

fn earlier_downloads_and_their_result_stay_until_a_run_replaces_them(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let large = "x".repeat(1_200_000);
    upstream.on("/0", [Reply::text(&large), code(403), Reply::text("A")]);
    upstream.on("/1", [Reply::text("b"), Reply::text("fewer"), Reply::text("B")]);
    upstream.on("/2", [code(403), code(403), Reply::text("C")]);
    let url = upstream.on("/job", [done(), running(), code(404), word("expired"), done()]);
    let fetch = json!([{"name": "file", "for_each": "range(3)", "request": {"url": "{{ '/' ~ item }}"}}]);
    let receiver = Mock::start();
    let first = polld.run_to("fetch_failed", &polling(url).with(json!({"fetch": fetch})).with(receiver.as_receiver()));
    for expected in ["http_error", "upstream_failed", "fetch_failed"] {
        polld.act(&first.id(), "resume").ok();
        let job = polld.assert_ends(&first.id(), expected);
        assert!(polld.parts(&job) == [large.as_str(), "b"] && job["part_count"] == 2, "after {expected}");
        assert_eq!(job["response"] == first["response"], expected != "upstream_failed", "after {expected}");
        assert_told(&receiver, &job);
    }
    polld.act(&first.id(), "resume").ok();
    assert_eq!(polld.parts(&polld.assert_ends(&first.id(), "succeeded")), ["A", "B", "C"]);
    assert_told(&receiver, &polld.job(&first.id()));
}

fn other_work_uses_no_reply_of_the_old_and_replaces_its_parts_only_with_a_verdict(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/q/a", [page("running", "a1", Some("/a2"))]);
    upstream.on("/a2", [code(400), page("done", "a2", None)]);
    upstream.on("/q/b", [page("running", "b1", Some("/b2"))]);
    upstream.on("/b2", [code(400), page("done", "b2", None)]);
    let receiver = Mock::start();
    let id = polld.run_to("http_error", &paging(&upstream).with(receiver.as_receiver())).id();
    resume(&polld, &id, json!({"remote_id": "b"})).ok();
    assert_eq!(rows(&polld, &polld.assert_ends(&id, "http_error")), json!(["a1"]));
    assert_told(&receiver, &polld.job(&id));
    resume(&polld, &id, json!({"remote_id": "b"})).ok();
    assert_told(&receiver, &polld.ended(&id));
    assert_eq!(rows(&polld, &polld.assert_ends(&id, "succeeded")), json!(["b1", "b2"]));
    assert_eq!((upstream.count("/a2"), upstream.count("/q/b")), (1, 1));
}

fn a_reply_that_could_not_be_kept_is_kept_by_the_resume(site: &Site) {
    let (polld, upstream) = (site.start_with(&["--max-fetch-bytes", "60"]), Mock::start());
    upstream.on("/q/a", [page("running", "1", Some("/2"))]);
    upstream.on("/2", [page("running", "2", Some("/3")), code(410)]);
    upstream.on("/3", [page("done", "3", None)]);
    let id = polld.run_to("too_large", &paging(&upstream)).id();
    assert!(polld.act(&id, "resume").problem(409, "conflict")["detail"].text().contains("--max-fetch-bytes"));
    polld.stop();

    let polld = site.start();
    polld.act(&id, "resume").ok();
    let job = polld.assert_ends(&id, "succeeded");
    assert_eq!(rows(&polld, &job), json!(["1", "2", "3"]));
    assert_eq!(job["parts"][1]["content_type"], job["parts"][0]["content_type"]);
}

fn a_resume_asks_for_the_last_page_again_and_keeps_it_once(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/q/a", [page("running", "1", Some("/2"))]);
    upstream.on("/2", [page("failed", "half of 2", None), page("done", "2", None)]);
    let log = upstream.on("/log", [code(403), page("done", "log", None)]);
    let job = paging(&upstream).with(json!({"fetch": [{"name": "log", "request": {"url": log}}]}));
    let id = polld.run_to("upstream_failed", &job).id();
    for (expected, kept) in [("fetch_failed", json!(["1", "2"])), ("succeeded", json!(["1", "2", "log"]))] {
        polld.act(&id, "resume").ok();
        assert_eq!(rows(&polld, &polld.assert_ends(&id, expected)), kept);
    }
    assert_eq!(upstream.count("/q/a"), 1);
}

#[test]
fn a_poll_url_names_other_work_unless_it_is_made_from_the_submit_or_holds_the_id() {
    let (polld, upstream) = (polld(), Mock::start());
    let submit = upstream.on("/start", [Reply::json(json!({"id": "7", "link": "/v2/status"}))]);
    let submitting = job(json!({
        "base_url": upstream.url, "submit": {"url": submit}, "remote_id": "{{ submit.body.id }}",
        "poll": {"url": upstream.on("/typo", [code(400)])},
        "output": {"id": "{{ remote_id }}", "link": "{{ submit.body.link }}"},
    }));
    for (url, path, output) in [
        ("{{ submit.body.link }}", "/v2/status", json!({"id": "7", "link": "/v2/status"})),
        ("v2/{{ remote_id }}", "/v2/7", json!({"id": "7", "link": "/v2/status"})),
        ("jobs/7/status", "/jobs/7/status", json!({"id": "7"})),
        ("teams/7/jobs/8", "/teams/7/jobs/8", Value::Null),
    ] {
        upstream.on(path, [done()]);
        let id = polld.run_to("http_error", &submitting).id();
        resume(&polld, &id, json!({"poll": {"url": url}})).ok();
        assert_eq!(polld.assert_ends(&id, "succeeded")["output"], output, "{url}");
    }
    let id = polld.run_to("http_error", &submitting).id();
    assert!(
        resume(&polld, &id, json!({"remote_id": "8"})).problem(409, "conflict")["detail"].text().contains("poll.url")
    );
}

#[test]
fn a_new_origin_gets_only_the_secrets_that_the_resume_gives() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    let job = polling(upstream.on("/job", [code(404)])).with(json!({
        "headers": {"X-Key": "old", "Authorization": "Bearer {{ vars.token }}", "Accept": "application/json"},
        "vars": {"token": "old", "unused": "old"},
        "poll": {"url": upstream.at("/job"), "query": {"sig": "old"}},
    }));
    let id = polld.run_to("http_error", &job).id();
    let url = other.on("/job", [done()]);
    for adding in [json!({"poll": {"url": url}}), json!({"trusted_origins": [other.url]})] {
        let detail = resume(&polld, &id, adding).problem(422, "invalid_field")["detail"].text().to_owned();
        assert!(
            ["headers.X-Key", "vars.token", "poll.query.sig"].iter().all(|field| detail.contains(field)),
            "{detail}"
        );
        assert!(!detail.contains("Accept") && !detail.contains("unused"), "{detail}");
    }
    let given =
        json!({"headers": {"x-key": "new"}, "vars": {"token": "new"}, "poll": {"url": url, "query": {"sig": "new"}}});
    resume(&polld, &id, given).ok();
    polld.assert_ends(&id, "succeeded");
    let poll = other.first("/job");
    assert_eq!((poll.header("x-key"), poll.header("authorization")), (Some("new"), Some("Bearer new")));
}
