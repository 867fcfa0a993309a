//! Expressions and templates.

use crate::harness::*;

#[test]
fn conditions() {
    let polld = polld();
    let reply = r#"{"n": 7, "digits": "12", "word": "x", "none": null, "id": 170141183460469231731687303715884105727}"#;
    let reply = Reply::bytes("text/plain", reply).header("X-Left", "3");
    for (when, holds) in [
        ("body.n == 7 and code == 200", true),
        ("body.a.b[0].c", false),
        ("not body.a.b", true),
        ("body.a.b is undefined", true),
        ("body.none == null and true and not false", true),
        ("body.digits > 9", true),
        ("100 > body.digits", true),
        ("headers['x-LEFT'] <= 3", true),
        ("body.word >= 0 or body.word < 0", false),
        ("body.none <= 0 or body.none > 0", false),
        ("body.absent < 1 or body.absent >= 1", false),
        ("body.id == 170141183460469231731687303715884105727", true),
        ("body.id == 170141183460469231731687303715884105726", false),
        (r#"text | capture('"digits": "(\\d+)"') == '12'"#, true),
        ("text | capture('(nothing)')", false),
        ("vars.limit == 7 and attempt == 0 and elapsed == 0", true),
    ] {
        let rules = json!([{"when": when, "then": "succeeded"}, {"then": "failed"}]);
        let played = polld.preview(json!({"rules": rules, "vars": {"limit": 7}}), std::slice::from_ref(&reply));
        assert_eq!(ending(&played), if holds { "succeeded" } else { "upstream_failed" }, "{when}");
    }
}

#[test]
fn values_in_a_url() {
    let polld = polld();
    for (url, value, expected) in [
        ("jobs/{{ submit.body.v }}", json!("a/b c?d#é%"), Some("/v1/jobs/a%2Fb%20c%3Fd%23%C3%A9%25")),
        ("jobs/{{ submit.body.v | safe }}", json!("a/b"), Some("/v1/jobs/a/b")),
        ("jobs/{{ submit.body.v }}", json!("{{ vars.secret }}"), Some("/v1/jobs/%7B%7B%20vars.secret%20%7D%7D")),
        ("jobs/{{ submit.body.v }}", json!(true), Some("/v1/jobs/true")),
        ("{{ submit.body.v }}", json!("https://vendor.test/a%2Fb/c"), Some("/a%2Fb/c")),
        ("{{ submit.body.v }}", json!("7/status"), Some("/v1/start/7/status")),
        ("{{ submit.body.v }}/status", json!("/root"), Some("/root/status")),
        ("jobs/{{ submit.body.v }}", json!(null), None),
        ("jobs/{{ submit.body.absent }}", json!(1), None),
        ("jobs/{{ submit.body.v }}/status", json!(""), None),
        ("jobs/{{ submit.body.v }}", json!("."), None),
        ("jobs/{{ submit.body.v }}", json!(".."), None),
        ("jobs/{{ submit.body.v | safe }}", json!("a/../../admin"), None),
        ("jobs/{{ submit.body.v + 1 }}", json!({}), None),
    ] {
        let fields = json!({"base_url": "https://vendor.test/v1", "submit": {"url": "start/"}, "poll": {"url": url}});
        let played = polld.preview(fields, &[Reply::json(json!({"v": value})), done()]);
        match expected {
            Some(path) => assert_eq!(played["steps"][1]["url"], format!("https://vendor.test{path}"), "{played}"),
            None => assert_eq!(ending(&played), "expression_error", "{url} with {value}"),
        }
    }
}

#[test]
fn a_lone_value_keeps_its_type_and_is_left_out_when_absent() {
    let (polld, upstream) = (polld(), Mock::start());
    let reply = json!({"n": 4, "tags": ["a"], "on": true, "none": null, "echo": "{{ vars.secret }}"});
    let job = job(json!({
        "vars": {"secret": "s"},
        "submit": {"url": upstream.on("/start", [Reply::json(reply).header("X-Zone", "north")])},
        "poll": {
            "url": upstream.on("/job", [running(), done()]), "method": "POST",
            "query": {"on": "{{ submit.body.on }}", "none": "{{ submit.body.none }}", "try": "{{ attempt }}"},
            "headers": {"X-From": "{{ job_id }} in {{ submit.headers['x-zone'] }}"},
            "json": {
                "n": "{{ submit.body.n }}", "deep": [{"tags": "{{ submit.body.tags }}"}], "gone": "{{ submit.body.x }}",
                "mixed": "{# {% on={{ submit.body.on }}", "echo": "{{ submit.body.echo }}",
                "before": "{{ poll.body.status }}",
            },
        },
    }));
    let id = polld.run_to("succeeded", &job).id();
    let polls = upstream.seen("/job");
    let body = json!({"n": 4, "deep": [{"tags": ["a"]}], "mixed": "{# {% on=true", "echo": "{{ vars.secret }}"});
    assert_eq!(polls[0].json(), body);
    assert_eq!(polls[1].json(), body.with(json!({"before": "running"})));
    assert_eq!(polls[1].query, json!({"on": "true", "try": "1"}));
    assert_eq!(polls[0].header("x-from").unwrap(), format!("{id} in north"));
}

#[test]
fn a_reply_that_breaks_a_template_ends_the_job_and_is_kept() {
    let (polld, upstream) = (polld(), Mock::start());
    let reply = json!({"trace": "a\r\nX-Injected: 1"});
    let base = job(json!({
        "submit": {"url": upstream.on("/start", [Reply::json(reply.clone())])}, "poll": {"url": upstream.at("/job")},
    }));
    for (fields, named) in [
        (json!({"remote_id": "{{ submit.body.ticket }}"}), "submit.body.ticket"),
        (json!({"poll": {"headers": {"X-Trace": "{{ submit.body.trace }}"}}}), "poll.headers"),
    ] {
        let job = polld.run_to("expression_error", &base.with(fields));
        assert!(job["error"]["message"].text().contains(named), "{job}");
        assert_eq!(polld.result(&job.id()).ok(), reply);
    }
    assert_eq!(upstream.count("/job"), 0);
}

#[test]
fn labels_and_metadata_are_never_evaluated() {
    let (polld, upstream) = (polld(), Mock::start());
    let fields = json!({"labels": {"a": "{{ 1 + 1 }}"}, "metadata": {"b": "{{ broken"}});
    assert_has(&polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(fields.clone())), fields);
}

#[test]
fn an_api_in_xml() {
    let (polld, upstream) = (polld(), Mock::start());
    let xml = |body: &'static str| Reply::bytes("application/xml", body);
    let job = job(json!({
        "submit": {"url": upstream.on("/start", [xml("<job><id>751</id></job>")])},
        "remote_id": "{{ submit.text | capture('<id>(.+?)</id>') }}",
        "poll": {"url": upstream.at("/jobs/{{ remote_id }}")},
        "status": {"from": "text | capture('<state>(.+?)</state>')"},
    }));
    upstream.on("/jobs/751", [xml("<job/>"), xml("<state>Queued</state>"), xml("<state>Completed</state>")]);
    let expected = json!({"remote_id": "751", "attempts": 3, "response": {"text": "<state>Completed</state>"}});
    assert_has(&polld.run_to("succeeded", &job), expected);
}
