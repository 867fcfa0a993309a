//! What polld puts on the wire, and how it takes redirects, validators and broken connections.

use crate::harness::*;

#[test]
fn a_request_has_its_method_query_headers_and_body() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("*", [done()]);
    let sent = |poll: Value| {
        polld.run_to(
            "succeeded",
            &job(json!({"base_url": upstream.at("/v2/"), "headers": {"X-A": "job", "X-B": "job"}, "poll": poll})),
        );
        upstream.seen("*").pop().unwrap()
    };

    let plain = sent(json!({"url": "/jobs/é?a=1", "query": {"b": "x&y=z é", "n": 5}, "headers": {"x-b": "own"}}));
    assert_eq!((plain.method.as_str(), plain.path.as_str()), ("GET", "/v2/jobs/%C3%A9"));
    assert_eq!(plain.query, json!({"a": "1", "b": "x&y=z é", "n": "5"}));
    assert_eq!(plain.header("x-a"), Some("job"));
    assert_eq!(plain.headers.get_all("x-b").iter().collect::<Vec<_>>(), ["own"]);

    let as_json = sent(json!({"url": "jobs", "method": "Put", "json": {"a": [1, null]}}));
    assert_eq!((as_json.method.as_str(), as_json.path.as_str()), ("PUT", "/v2/jobs"));
    assert_eq!((as_json.header("content-type"), as_json.json()), (Some("application/json"), json!({"a": [1, null]})));

    let as_form = sent(json!({"url": "jobs", "method": "POST", "form": {"q": "1+1=2&"}}));
    assert_eq!(as_form.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(as_form.form(), json!({"q": "1+1=2&"}));

    let as_text =
        sent(json!({"url": "jobs", "method": "POST", "text": "<a/>", "headers": {"Content-Type": "text/xml"}}));
    assert_eq!((as_text.header("content-type"), &as_text.body[..]), (Some("text/xml"), &b"<a/>"[..]));

    let with_password = sent(json!({"url": format!("http://ann:p%40ss@{}/job", upstream.name)}));
    assert_eq!(with_password.header("authorization"), Some("Basic YW5uOnBAc3M="));
}

#[test]
fn ten_redirects_are_followed_and_are_not_steps() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.answer("/hop/*", |request, _| match request.path["/hop/".len()..].parse::<usize>().unwrap() {
        0 => done(),
        left => code([301, 302, 307, 308][left % 4]).header("location", &(left - 1).to_string()),
    });
    let job = polld.run_to("succeeded", &polling(upstream.at("/hop/10?key=k")));
    assert_eq!((polld.history(&job.id()).len(), upstream.count("*")), (1, 11));
    assert!(upstream.seen("*").iter().all(|request| request.header("referer").is_none()));
    polld.run_to("http_error", &polling(upstream.at("/hop/11")));
    polld.run_to("http_error", &polling(upstream.on("/odd", [code(302).header("location", "mailto:a@vendor.test")])));
}

#[test]
fn a_303_leads_to_the_result_with_a_get() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("GET /rows", [Reply::json(json!([1, 2]))]);
    let url = upstream.on("POST /job", [running(), code(303).header("location", "rows")]);
    let job = polld.run_to("succeeded", &job(json!({"poll": {"url": url, "method": "POST", "json": {"id": 1}}})));
    assert_eq!(job["response"]["json"], json!([1, 2]));
    assert!(upstream.first("/rows").body.is_empty());
}

#[test]
fn a_304_repeats_the_verdict_and_keeps_the_response() {
    let (polld, upstream) = (polld(), Mock::start());
    let replies = [running().header("etag", "\"1\""), code(304), word("busy").header("etag", "W/\"2\""), code(304)];
    let four_polls = polling(upstream.on("/job", replies)).with(json!({"strategy": {"max_attempts": 4}}));
    let job = polld.run_to("max_attempts", &four_polls);
    assert_has(&job, json!({"last_status": "busy", "response": {"code": 200, "json": {"status": "busy"}}}));
    let validators: Value = upstream.seen("/job").iter().map(|poll| json!(poll.header("if-none-match"))).collect();
    assert_eq!(validators, json!([null, "\"1\"", "\"1\"", "W/\"2\""]));
}

#[test]
fn trouble_on_the_wire_is_transient() {
    let (polld, upstream) = (polld(), Mock::start());
    let replies = [
        Reply::dropped(),
        Reply::hang(),
        done().broken_off(),
        Reply::bytes("application/json", "not gzip at all").header("content-encoding", "gzip"),
        done(),
    ];
    let url = upstream.on("/job", replies);
    let job = polld.run_to("succeeded", &job(json!({"poll": {"url": url, "timeout": 2}})));
    assert_eq!(column(&polld.history(&job.id()), "verdict"), json!(["retry", "retry", "retry", "retry", "succeeded"]));
    assert_eq!(job["attempts"], 1);
}
