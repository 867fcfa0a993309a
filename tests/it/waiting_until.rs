//! `until` waits through anything, and is fooled by nothing.

use crate::harness::*;

fn version(number: &str) -> Reply {
    Reply::json(json!({"version": number, "status": "success"}))
}

#[test]
fn a_job_succeeds_at_the_first_reply_that_bears_until_out() {
    let polld = polld();
    let page = || Reply::bytes("text/html", "<html>Maintenance</html>");
    let error = |status| Reply::json(json!({"error": "no route"})).code(status);
    let noise =
        vec![error(404), code(502), page().code(503), page(), error(400), code(204), version("1"), version("2")];
    let number = |count: Value| Reply::json(json!({"count": count}));
    for (until, replies) in [
        ("body.version == '2'", noise.clone()),
        ("body.version != '1'", noise.clone()),
        ("code == 200 and body.version != '1'", noise),
        ("body.version == '2'", vec![failed(), done(), version("2").code(202)]),
        ("body.version == '2'", [vec![code(500); 9], vec![version("2")]].concat()),
        ("code == 404", vec![done(), code(500), page().code(404)]),
        ("code < 500", vec![code(502), code(404)]),
        ("body.error == 'no route'", vec![done(), error(410)]),
        ("'Maintenance' not in text", vec![page(), code(502), Reply::text("Welcome")]),
        ("body.count + 1 > 3", vec![number(json!({})), number(json!(1)), number(json!(3))]),
    ] {
        let played = polld.preview(json!({"until": until}), &replies);
        assert_eq!((ending(&played), played["attempts"].number()), ("succeeded", replies.len() as f64), "{until}");
    }
}

#[test]
fn rules_throttling_and_refusals_hold_as_ever() {
    let polld = polld();
    let spec = json!({"until": "code != 500", "rules": [{"when": "body.broken", "then": "failed"}]});
    for (reply, ends) in [
        (code(401), "http_error"),
        (code(403), "http_error"),
        (Reply::json(json!({"broken": true})), "upstream_failed"),
    ] {
        assert_eq!(ending(&polld.preview(spec.clone(), &[reply])), ends);
    }
    let played = polld.preview(spec, &[code(429).header("Retry-After", "20"), done()]);
    assert_has(&played["steps"], json!([{"verdict": "throttled"}, {"verdict": "succeeded", "time": 20}]));
}

#[test]
fn a_timeout_tells_of_the_last_poll_and_advises_no_status_list() {
    let played = polld().preview(json!({"until": "body.ok", "strategy": {"max_wait": 5}}), &[word("odd"), code(404)]);
    let message = played["error"]["message"].text();
    assert!(message.starts_with("until was not true in 3 polls") && message.contains("HTTP 404"), "{message}");
    assert!(ending(&played) == "max_wait" && !message.contains("status."), "{message}");
}

#[test]
fn until_and_status_take_each_others_place() {
    let (polld, upstream) = (polld(), Mock::start());
    let spec = polling(upstream.on("/job", [Reply::json(json!({"stage": "late"}))]));
    let both = spec.with(json!({"until": "true", "status": {"from": "body.stage"}}));
    assert_eq!(polld.post("/v1/jobs", &both).expect(422)["field"], "until");
    for (first, second) in [
        (json!({"status": {"from": "body.stage"}}), json!({"until": "body.stage == 'late'"})),
        (json!({"until": "false"}), json!({"status": {"from": "body.stage", "succeeded": ["late"]}})),
    ] {
        let id = polld.run_to("max_attempts", &spec.with(first).with(json!({"strategy": {"max_attempts": 1}}))).id();
        polld.post(&format!("/v1/jobs/{id}/resume"), &second).ok();
        polld.assert_ends(&id, "succeeded");
    }
}

#[test]
fn a_server_that_is_not_up_yet_is_waited_for() {
    let (polld, upstream) = (polld(), Mock::refusing());
    let url = upstream
        .on("/version", [Reply::dropped(), version("1").header("ETag", "\"a\""), version("1").header("X-Build", "7")]);
    let id = polld.add(&polling(url).with(json!({"until": "headers['x-build'] == '7'"})));
    assert!(polld.polled(&id, 8)["retrying"].is_null());
    upstream.listen();
    polld.assert_ends(&id, "succeeded");
    assert!(upstream.seen("/version").iter().all(|poll| poll.header("if-none-match").is_none()));
}

#[test]
fn wait_takes_until_as_a_flag() {
    let upstream = Mock::start();
    let url = upstream.on("/version", [code(502), version("1"), version("2")]);
    let args = ["wait", &url, "--until", "body.version == '2'", "--initial-interval", "0.1"];
    let output = Site::sqlite().command(&args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["version"], "2");
}
