//! Registering jobs and reading them back.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::harness::*;

on_both_databases!(
    a_job_needs_only_a_url_and_shows_what_happened,
    wait_holds_the_reply_until_the_end_or_its_limit,
    the_result_is_the_exact_reply,
    any_bytes_can_be_stored,
    history_explains_every_request,
    the_list_pages_newest_first,
    the_list_filters,
    a_batch_answers_each_job_in_order,
    an_idempotency_key_names_one_job,
    racing_registrations_under_one_key_make_one_job,
);
on_postgres!(the_list_by_error_code_uses_its_index);

fn a_job_needs_only_a_url_and_shows_what_happened(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let created = polld.post("/v1/jobs", &json!({"poll": {"url": upstream.on("GET /job", [running(), done()])}}));
    let id = created.expect(201).id();
    assert!(created.header("location").ends_with(&format!("/v1/jobs/{id}")));

    let job = polld.ended(&id);
    let expected = json!({
        "state": "succeeded", "outcome": "succeeded", "last_status": "done", "attempts": 2, "run": 1,
        "upstream": upstream.name, "error": null, "next_poll_at": null, "remote_id": null,
        "response": {"code": 200, "content_type": "application/json", "size": 17, "json": {"status": "done"}},
        "strategy": {"initial_interval": 1, "max_interval": 30, "multiplier": 2, "jitter": true, "max_wait": 600},
    });
    assert_has(&job, expected);
    assert!(job.as_object().unwrap().values().all(|value| !value.is_null()), "{job}");
    assert!(job["elapsed"].number() >= 0.45, "{job}");
    let utc_millis = regex::Regex::new(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$").unwrap();
    assert!(utc_millis.is_match(job["created_at"].text()) && utc_millis.is_match(job["finished_at"].text()), "{job}");
    assert!(job["created_at"].text() < job["finished_at"].text());
}

fn wait_holds_the_reply_until_the_end_or_its_limit(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let quick = polling(upstream.on("/quick", [running(), running(), done()]));
    assert_eq!(polld.post("/v1/jobs?wait=300", &quick).expect(201)["state"], "succeeded");

    let id = polld.add(&polling(upstream.on("/slow", [running()])));
    let began = Instant::now();
    assert_eq!(polld.get(&format!("/v1/jobs/{id}?wait=0.6")).ok()["state"], "polling");
    assert_apart(began, Instant::now(), 0.6);

    upstream.on("/slow", [running(), running(), failed()]);
    assert_eq!(polld.get(&format!("/v1/jobs/{id}?wait=300")).ok()["state"], "failed");
    assert_eq!(polld.get(&format!("/v1/jobs/{id}?wait=300")).ok()["state"], "failed");
}

fn the_result_is_the_exact_reply(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let body = "\u{feff}{ \"status\":\"done\",\r\n \"price\": 2.50, \"n\": 123456789012345678901234567890 }";
    let packed = Reply::bytes("application/x-report", gzip(body.as_bytes())).header("content-encoding", "gzip");
    let id = polld.add(&polling(upstream.on("/job", [running()])));
    assert_has(&polld.polled(&id, 1), json!({"state": "polling", "response": {"json": {"status": "running"}}}));
    polld.result(&id).problem(409, "conflict");

    upstream.on("/job", [packed]);
    assert_eq!(polld.assert_ends(&id, "succeeded")["response"]["size"], body.len());
    let result = polld.result(&id);
    assert_eq!((result.text().as_str(), result.header("content-type")), (body, "application/x-report"));
    let shown = polld.get(&format!("/v1/jobs/{id}")).text();
    assert!(shown.contains("2.50") && shown.contains("123456789012345678901234567890"), "{shown}");

    let large = json!({"status": "done", "pad": "x".repeat(66_000)});
    let job = polld.run_to("succeeded", &polling(upstream.on("/large", [Reply::json(large.clone())])));
    assert_has(&job["response"], json!({"size": large.to_string().len(), "json": null, "text": null}));
    assert_eq!(polld.result(&job.id()).ok(), large);

    let nobody = Mock::refusing();
    let job = polld.run_to("retries_exhausted", &polling(&nobody.url).with(json!({"retry": {"max_retries": 0}})));
    assert_has(&job, json!({"outcome": null, "response": null}));
    polld.result(&job.id()).problem(404, "not_found");
}

fn any_bytes_can_be_stored(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let wild_word = word(&format!("a\0b\u{1b}[31m\n{}", "é".repeat(2000))).code(202);
    let binary: &[u8] = b"\0\xff\xfe\xc3( not text";
    let metadata = json!({"nul": "a\0b", "名前": ["Zoë", 1.5, null]});
    let fields = receiver.as_receiver().with(json!({"metadata": metadata, "labels": {"équipe": "価格"}}));
    let id = polld.add(&polling(upstream.on("/job", [wild_word])).with(fields));
    let pending = polld.polled(&id, 1);
    let last_status = pending["last_status"].text();
    assert!(last_status.len() <= 1024 && !last_status.contains(char::is_control), "{last_status:?}");

    upstream.on("/job", [Reply::bytes("text/plain", binary)]);
    let job = polld.assert_ends(&id, "succeeded");
    assert_eq!(polld.result(&id).body, binary);
    assert_eq!(job["metadata"], metadata);
    assert!(polld.history(&id).iter().all(|step| step["reason"].text().len() <= 1024));
    assert_eq!(receiver.first("/hook").event(&polld.webhook_secret())["data"]["metadata"], metadata);
    assert_eq!(column(&polld.jobs("label=équipe:価格"), "id"), json!([id]));
}

fn history_explains_every_request(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let url = upstream.on("/job", [running(), code(502), code(429).header("retry-after", "0.3"), done()]);
    let job = polld.run(&polling(&url).with(every(0.2)));
    let steps = polld.history(&job.id());
    let expected = json!([
        {"phase": "poll", "url": url, "code": 200, "status": "running", "verdict": "pending", "delay": 0.2},
        {"phase": "poll", "url": url, "code": 502, "verdict": "retry", "delay": 0.1},
        {"phase": "poll", "url": url, "code": 429, "verdict": "throttled", "delay": 0.3},
        {"phase": "poll", "url": url, "code": 200, "status": "done", "verdict": "succeeded"},
    ]);
    assert_has(&json!(steps), expected);
    assert!(steps.iter().all(|step| !step["reason"].text().is_empty()));
    assert!(steps.is_sorted_by_key(|step| step["at"].text().to_owned()));
    assert_eq!(job["attempts"], 2);

    let id = polld.add(&polling(upstream.answer("/long", |_, n| word(&format!("step {n}")))).with(every(60.0)));
    for attempts in 1..130 {
        polld.polled(&id, attempts);
        polld.act(&id, "poll").ok();
    }
    polld.polled(&id, 130);
    let kept = polld.history(&id);
    let latest: Value = (30..130).map(|n| format!("step {n}")).collect();
    assert_eq!(column(&kept[kept.len().saturating_sub(100)..], "status"), latest);
}

fn the_list_pages_newest_first(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let waiting = polling(&upstream.url).with(json!({"strategy": {"initial_delay": 500}}));
    let mut ids = polld.add_all(vec![waiting.clone(); 53]);
    ids.extend([polld.add(&waiting), polld.add(&waiting)]);
    ids.reverse();

    let first = polld.get("/v1/jobs").ok();
    assert_eq!(column(first["items"].list(), "id"), json!(ids[..50]));
    polld.add(&waiting);
    let second = polld.get(&format!("/v1/jobs?limit=10&cursor={}", first["next_cursor"].text())).ok();
    assert_eq!(column(second["items"].list(), "id"), json!(ids[50..]), "a new job must not shift the next page");
    assert!(second["next_cursor"].is_null());
}

fn the_list_filters(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let (good, bad) = (polling(upstream.on("/good", [done()])), polling(upstream.on("/bad", [failed()])));
    let hook = |path, reply| json!({"webhook": {"url": receiver.on(path, [reply]), "retry_schedule": [600]}});
    let fetch = json!([{"name": "copy", "request": {"url": upstream.at("/good")}}]);
    let jobs = [
        good.with(json!({"labels": {"team": "a", "url": "x:y"}, "fetch": fetch})),
        bad.with(json!({"labels": {"team": "a", "tier": "100%"}})).with(hook("/gone", code(410))),
        good.with(json!({"labels": {"team": "ab", "tier": "1000"}, "upstream": "acme"})).with(hook("/ill", code(500))),
    ]
    .map(|job| polld.run(&job));
    polld.delivery(&jobs[1].id(), "failed");

    for (filters, found) in [
        ("state=succeeded", vec![2, 0]),
        ("state=polling", vec![]),
        ("error_code=upstream_failed", vec![1]),
        ("label=team:a", vec![1, 0]),
        ("label=team:a&label=tier:100%25", vec![1]),
        ("label=team:a&label=team:ab", vec![]),
        ("label=url:x:y", vec![0]),
        ("label=team:'%20OR%201=1--", vec![]),
        ("label=team:a&state=failed", vec![1]),
        ("upstream=acme", vec![2]),
        (&format!("upstream={}", upstream.name), vec![1, 0]),
        (&format!("created_after={}", jobs[0]["created_at"].text()), vec![2, 1]),
        ("delivery=failed", vec![1]),
        ("delivery=pending", vec![2]),
    ] {
        let expected: Value = found.iter().map(|&index: &usize| jobs[index].id()).collect();
        assert_eq!(column(&polld.jobs(filters), "id"), expected, "{filters}");
    }
    let listed = json!({"part_count": 1, "parts": null, "response": {"code": 200, "json": null, "text": null}});
    assert_has(&polld.jobs("label=url:x:y")[0], listed);
}

fn the_list_by_error_code_uses_its_index(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    polld.run_to("upstream_failed", &polling(upstream.on("/job", [failed()])));
    assert_eq!(polld.jobs("error_code=upstream_failed").len(), 1);
    polld.kill();
    until("the index has been read", || site.database().unwrap().scans_of("jobs_by_error") > 0);
}

fn a_batch_answers_each_job_in_order(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let good = polling(upstream.on("/job", [done()]));
    let keyed = good.with(json!({"idempotency_key": "k", "metadata": {"n": 2}}));
    let jobs = json!([
        good.with(json!({"metadata": {"n": 0}})),
        good.with(json!({"strategy": {"multiplier": 0}})),
        keyed,
        keyed,
        keyed.with(json!({"metadata": {"n": 4}})),
        "not a job",
    ]);
    let items = polld.post("/v1/jobs/batch", &json!({"jobs": jobs})).ok()["items"].clone();
    let expected = json!([
        {"job": {"metadata": {"n": 0}}, "error": null},
        {"job": null, "error": {"status": 422, "code": "invalid_field"}},
        {"job": {"metadata": {"n": 2}}},
        {"job": {"id": items[2]["job"]["id"]}},
        {"job": null, "error": {"status": 409, "code": "idempotency_conflict"}},
        {"job": null, "error": {"status": 422}},
    ]);
    assert_has(&items, expected);
    assert!(items[1]["error"]["field"].text().ends_with("strategy.multiplier"));
    polld.assert_all_end(&[items[0]["job"].id(), items[2]["job"].id()], "succeeded");

    polld.post("/v1/jobs/batch", &json!({"jobs": vec![good; 1001]})).problem(422, "invalid_field");
    assert_eq!(polld.jobs("").len(), 2);
}

fn an_idempotency_key_names_one_job(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let url = upstream.on("/job", [done()]);
    let job = json!({"labels": {"a": "1", "b": "2"}, "poll": {"url": url}});
    let keyed = polld.with_header("idempotency-key", "order-7");
    let id = keyed.run(&job).id();

    let reordered =
        format!("{{\n  \"poll\" : {{\"url\": \"{url}\"}},\n  \"labels\": {{\"b\": \"2\", \"a\": \"1\"}}\n}}");
    assert_has(&keyed.send("POST", "/v1/jobs", reordered).ok(), json!({"id": id, "state": "succeeded"}));
    keyed.post("/v1/jobs", &job.with(json!({"labels": {"a": "3"}}))).problem(409, "idempotency_conflict");
    assert_eq!(upstream.count("/job"), 1);

    polld.delete(&format!("/v1/jobs/{id}")).expect(204);
    assert_ne!(keyed.add(&job), id, "a key lasts only as long as its job");
}

fn racing_registrations_under_one_key_make_one_job(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/job", [done()]);
    let job = job(json!({"submit": {"url": upstream.on("/start", [accepted("/job")])}, "idempotency_key": "once"}));
    let replies = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| polld.post("/v1/jobs", &job))).map(|racer| racer.join().unwrap())
    });
    let (created, repeated): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 201);
    assert_eq!(created.len(), 1);
    let id = created[0].expect(201).id();
    assert_eq!(repeated.iter().map(|reply| reply.ok().id()).collect::<BTreeSet<_>>(), [id.clone()].into());
    polld.assert_ends(&id, "succeeded");
    assert_eq!(upstream.count("/start"), 1);
}

#[test]
fn retries_and_outcomes_are_logged_and_a_pending_reply_is_no_warning() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--log-format", "json"]), Mock::start());
    let calm = polld.run(&polling(upstream.on("/calm", [running(), running(), done()]))).id();
    let retry = json!({"retry": {"base_delay_seconds": 0.125, "max_delay_seconds": 0.125}});
    let rough = polld.run(&polling(upstream.on("/rough", [code(502), failed()])).with(retry)).id();

    let log = polld.stop();
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    let has_line = |words: &[&str]| log.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has_line(&[&calm, "succeeded"]) && !has_line(&[&calm, "WARN"]), "{log}");
    assert!(has_line(&[&rough, "502", "0.125"]) && has_line(&[&rough, "upstream_failed"]), "{log}");
}
