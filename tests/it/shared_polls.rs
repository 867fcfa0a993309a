//! One request asks after many jobs, and each is still judged by itself.

use crate::harness::*;

on_both_databases!(many_jobs_need_few_requests, shared_jobs_can_be_canceled_asked_and_resumed);

fn many() -> Value {
    let request = json!({"url": "tasks", "query": {"ids": "{{ ids | join(',') }}"}});
    json!({"request": request, "items": "body.results", "id": "item.uid", "max": 50, "reply": "item"})
}

fn with_pending(pending: &str) -> Value {
    many().with(json!({"reply": null, "pending": pending}))
}

fn task(upstream: &Mock, id: impl ToString) -> Value {
    let poll = json!({"url": "task/{{ remote_id }}"});
    job(json!({"base_url": upstream.url, "remote_id": id.to_string(), "poll": poll, "poll_many": many()}))
}

fn ids_in(request: &Request) -> Vec<&str> {
    request.query["ids"].text().split(',').collect()
}

fn listing(request: &Request, status: impl Fn(&str) -> &'static str) -> Reply {
    let results: Value = ids_in(request).into_iter().map(|id| json!({"uid": id, "status": status(id)})).collect();
    Reply::json(json!({"results": results}))
}

fn many_jobs_need_few_requests(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let verdict = |id: &str| if id.ends_with("00") { "failed" } else { "done" };
    upstream.answer("/tasks", move |request, _| listing(request, verdict));
    upstream.answer("/task/*", move |request, _| Reply::json(json!({"status": verdict(&request.path)})));
    let ids = polld.add_all((1..=500).map(|n| task(&upstream, n).with(json!({"upstream": "vendor"}))));
    for (n, id) in (1..).zip(&ids) {
        polld.assert_ends(id, if n % 100 == 0 { "upstream_failed" } else { "succeeded" });
    }
    let requests = upstream.count("*");
    assert!(requests <= 50 && upstream.seen("/tasks").iter().all(|request| ids_in(request).len() <= 50), "{requests}");
    let shared = ids_in(&upstream.first("/tasks"))[1].to_owned();
    let id = &ids[shared.parse::<usize>().unwrap() - 1];
    assert_eq!(polld.job(id)["response"]["json"], json!({"uid": shared, "status": verdict(&shared)}));
    assert!(polld.history(id)[0]["reason"].text().starts_with("shared poll: "));
    let saved = 500 - requests;
    assert_eq!(polld.upstream("vendor")["requests_saved"], saved);
    assert!(polld.get("/metrics").text().contains(&format!("polld_requests_saved_total {saved}\n")));
    assert!(polld.get("/ui/upstreams/vendor").text().contains(&format!("since this node started: {saved}.")));
}

fn shared_jobs_can_be_canceled_asked_and_resumed(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.answer("/tasks", |request, _| listing(request, |_| "running"));
    upstream.on("/task/*", [running()]);
    let ids = polld.add_all((0..10).map(|n| task(&upstream, n)));
    let slow = polld.add(&task(&upstream, "slow").with(every(300.0)));
    polld.polled(&ids[0], 2);
    polld.act(&ids[0], "cancel").ok();
    until("the canceled job is left out", || {
        upstream.seen("/tasks").last().is_some_and(|last| !ids_in(last).contains(&"0"))
    });
    polld.polled(&slow, 1);
    polld.act(&slow, "poll").ok();
    polld.polled(&slow, 2);

    let brief = polld.add(&task(&upstream, "brief").with(json!({"strategy": {"max_attempts": 3}})));
    polld.assert_ends(&brief, "max_attempts");
    let before = upstream.count("/tasks");
    polld.act(&brief, "resume").ok();
    until("the resumed job shares again", || {
        upstream.seen("/tasks")[before..].iter().any(|request| ids_in(request).contains(&"brief"))
    });
}

#[test]
fn only_jobs_with_the_same_secrets_share() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.answer("/tasks", |request, _| listing(request, |_| "done"));
    upstream.on("/task/*", [done()]);
    for key in ["0", "1"] {
        polld.set_credential(key, json!({"origins": [upstream.url], "headers": {"X-Stored": key}}));
    }
    let keyed = |n: usize| {
        let secrets = json!({"vars": {"key": n % 2}, "credential": (n / 2 % 2).to_string()});
        task(&upstream, n).with(secrets).with(json!({"headers": {"X-Key": "{{ vars.key }}"}}))
    };
    polld.assert_all_end(&polld.add_all((0..80).map(keyed)), "succeeded");
    assert!(upstream.count("/tasks") >= 4);
    for request in upstream.seen("/tasks") {
        for n in ids_in(&request).into_iter().map(|id| id.parse::<usize>().unwrap()) {
            let sent = ["x-key", "x-stored"].map(|name| request.header(name).unwrap().parse::<usize>().unwrap());
            assert_eq!(sent, [n % 2, n / 2 % 2]);
        }
    }
}

#[test]
fn a_long_list_is_split_and_a_malformed_id_harms_no_other() {
    let (polld, upstream) = (polld(), Mock::start());
    let answer = |request: &Request, _: usize| match ids_in(request).contains(&"bad") {
        true => code(400),
        false => listing(request, |_| "done"),
    };
    upstream.answer("/tasks", answer);
    upstream.answer("/task/*", |request, _| if request.path == "/task/bad" { code(400) } else { done() });
    let names = (0..100).map(|n| format!("{n:0200}")).chain(["bad".to_owned()]);
    let ids = polld.add_all(names.map(|name| task(&upstream, name)));
    polld.assert_all_end(&ids[..100], "succeeded");
    polld.assert_ends(&ids[100], "http_error");
    let longest = upstream.seen("/tasks").iter().map(|request| request.query["ids"].text().len()).max().unwrap();
    assert!((2000..4000).contains(&longest), "{longest}");
}

/// Plays the job 7 against these replies to shared polls, and then a failure to a poll of its own.
fn play(polld: &Api, poll_many: &Value, shared: &[Value]) -> Value {
    let job =
        json!({"base_url": "https://vendor.test", "remote_id": 7, "poll": {"url": "task/7"}, "poll_many": poll_many});
    let mut replies: Vec<_> = shared.iter().map(|reply| reply.with(json!({"shared": true}))).collect();
    replies.push(json!({"json": {"status": "failed"}}));
    polld.post("/v1/jobs/preview", &json!({"job": job, "replies": replies})).ok()
}

fn results(items: Value) -> Value {
    json!({"json": {"results": items}})
}

#[test]
fn nothing_but_its_own_item_ends_a_job() {
    let polld = polld();
    let item = json!({"uid": "7", "status": "done"});
    for (poll_many, reply, why) in [
        (many(), results(json!([null, {"uid": 8, "status": "done"}])), "has no item"),
        (many(), results(json!([item, item])), "several items"),
        (many(), json!({"json": {"status": "done"}}), "poll_many.items: gives no list"),
        (many(), json!({"text": "<html>done</html>"}), "poll_many.items"),
        (many(), json!({"code": 404}), "HTTP 404"),
        (many(), json!({"code": 403, "json": {"results": [item]}}), "HTTP 403"),
        (many().with(json!({"reply": "item.job"})), results(json!([item])), "gives no value"),
        (many().with(json!({"reply": "body.results[0]"})), results(json!([item])), "poll_many.reply"),
        (with_pending("item.status == 'running'"), results(json!([item])), "pending is not true"),
        (with_pending("item.status / 0"), results(json!([item])), "poll_many.pending"),
    ] {
        let played = play(&polld, &poll_many, &[reply]);
        let steps = played["steps"].list();
        assert_eq!((ending(&played), steps.len()), ("upstream_failed", 2), "{played}");
        assert!(steps[0]["reason"].text().contains(why), "{played}");
        assert_eq!((steps[1]["url"].text(), steps[1]["time"].number()), ("https://vendor.test/task/7", 0.0));
    }
}

#[test]
fn passing_trouble_is_retried_as_a_shared_poll_and_hints_hold() {
    let polld = polld();
    let hinted = json!({"headers": {"Retry-After": "40"}});
    let throttled = json!({"code": 429}).with(hinted.clone());
    let played =
        play(&polld, &many(), &[throttled, json!({"code": 502}), results(json!([{"uid": 7, "status": "done"}]))]);
    assert_eq!(column(played["steps"].list(), "verdict"), json!(["throttled", "retry", "succeeded"]));
    assert!(played["steps"][1]["time"].number() >= 40.0 && played["attempts"] == 1, "{played}");

    let running = results(json!([{"uid": 7, "status": "running"}]));
    let played = play(&polld, &with_pending("item.status == 'running'"), &[running, results(json!([])).with(hinted)]);
    let times = column(played["steps"].list(), "time");
    assert!(times[2].number() - times[1].number() > 39.9 && ending(&played) == "upstream_failed", "{played}");
}

#[test]
fn a_bad_poll_many_names_its_field() {
    let (polld, upstream) = (polld(), Mock::start());
    let changed = |change: Value| json!({"poll_many": many().with(change)});
    for (change, said) in [
        (json!({"remote_id": null, "poll": {"url": "task"}}), "needs `remote_id`"),
        (changed(json!({"pending": "item.busy"})), "exactly one of"),
        (changed(json!({"reply": null})), "exactly one of"),
        (changed(json!({"request": {"url": "tasks", "query": null}})), "must use `ids`"),
        (changed(json!({"request": null})), "poll_many.request.url"),
        (changed(json!({"items": null})), "poll_many.items"),
        (changed(json!({"id": "body.id"})), "poll_many.id"),
        (changed(json!({"max": 0})), "poll_many.max"),
        (json!({"progress": "ids"}), "known only in poll_many.request"),
    ] {
        let refusal = polld.post("/v1/jobs", &task(&upstream, 1).with(change));
        assert!(refusal.status == 422 && refusal.text().contains(said), "{said}: {}", refusal.text());
    }
}
