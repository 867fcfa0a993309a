//! Pauses, limits and fairness, which the jobs of an upstream share.

use std::sync::Mutex;
use std::time::Instant;

use crate::harness::*;

on_both_databases!(
    a_throttled_reply_pauses_its_upstream_across_nodes_and_restarts,
    a_pause_by_hand_spends_no_retries_but_the_clock_runs,
    settings_are_stored_and_shown,
    a_set_rate_holds_across_nodes,
    max_active_jobs_admits_the_oldest_first_across_nodes,
);

/// As many nodes as can share the site's database, up to two.
fn start_nodes(site: &Site) -> Vec<Node> {
    (0..if site.database().is_some() { 2 } else { 1 }).map(|_| site.start()).collect()
}

/// Jobs that each poll a path of their own under `/jobs/`, ten times a second if they may.
fn crowd(upstream: &Mock, size: usize) -> Vec<Value> {
    (0..size).map(|n| polling(upstream.at(&format!("/jobs/{n}")))).collect()
}

fn is_paused(polld: &Api, upstream: &Mock) -> bool {
    polld.upstream(&upstream.name)["paused_until"].is_string()
}

fn a_throttled_reply_pauses_its_upstream_across_nodes_and_restarts(site: &Site) {
    let (nodes, upstream, other) = (start_nodes(site), Mock::start(), Mock::start());
    upstream.on("/jobs/*", [running()]);
    let ids: Vec<_> = nodes.iter().flat_map(|node| node.add_all(crowd(&upstream, 4))).collect();
    upstream.wait_for("/jobs/*", 16);
    nodes[0].add(&polling(upstream.on("/greedy", [code(429).header("retry-after", "300")])));
    until("every node shows the pause", || nodes.iter().all(|node| is_paused(node, &upstream)));
    upstream.assert_falls_silent("*");
    nodes[0].run_to("succeeded", &polling(other.on("/job", [running(), done()])));

    let before = upstream.count("*");
    for node in nodes {
        node.stop();
    }
    let polld = site.start();
    let newcomer = polld.add(&polling(upstream.at("/jobs/new")));
    sleep(1.0);
    assert!(is_paused(&polld, &upstream) && upstream.count("*") == before);

    upstream.on("/jobs/*", [done()]);
    polld.set_upstream(&upstream.name, json!({}));
    polld.assert_all_end(&[ids, vec![newcomer]].concat(), "succeeded");
    assert_eq!(upstream.count("/greedy"), 1, "the job that was given the hint still keeps to it");
}

#[test]
fn a_pause_ends_by_itself_when_the_hint_has_passed() {
    let (polld, upstream) = (polld(), Mock::start());
    let hinted = polld.add(&polling(upstream.on("/hinted", [code(503).header("retry-after", "2"), done()])));
    until("the reply is stored", || !polld.history(&hinted).is_empty());
    polld.run_to("succeeded", &polling(upstream.on("/other", [done()])));
    assert_apart(upstream.first("/hinted").at, upstream.first("/other").at, 2.0);
    polld.assert_ends(&hinted, "succeeded");
    assert!(!is_paused(&polld, &upstream));
}

fn a_pause_by_hand_spends_no_retries_but_the_clock_runs(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    polld.set_upstream("vendor", json!({"paused": true}));
    let job = polling(upstream.on("/job", [done()])).with(json!({"upstream": "vendor", "retry": {"max_retries": 0}}));
    let patient = polld.add(&job);
    polld.act(&patient, "poll").ok();
    let hasty = polld.run_to("max_wait", &job.with(json!({"strategy": {"max_wait": 1}}))).id();
    assert_eq!(upstream.connections(), 0);

    polld.delete("/v1/upstreams/vendor").expect(204);
    polld.post(&format!("/v1/jobs/{hasty}/resume"), &json!({"strategy": {"max_wait": 600}})).ok();
    polld.assert_all_end(&[patient, hasty], "succeeded");
}

fn settings_are_stored_and_shown(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let settings = json!({"requests_per_second": 2.5, "max_concurrent": 7, "max_active_jobs": 3, "paused": true});
    polld.set_upstream("vendor", settings.clone());
    polld.run(&polling(upstream.on("/done", [done()])));
    polld.add_all(vec![polling(upstream.on("/job", [running()])).with(every(100.0)); 2]);
    polld.kill();

    let polld = site.start();
    assert_has(&polld.upstream("vendor"), settings.with(json!({"name": "vendor", "active_jobs": 0})));
    let unset = json!({"name": upstream.name, "active_jobs": 2, "requests_per_second": null, "paused_until": null});
    assert_has(&polld.upstream(&upstream.name), unset);
    assert_eq!(column(&polld.items("/v1/upstreams"), "name"), json!([upstream.name, "vendor"]));

    polld.set_upstream("vendor", json!({"max_concurrent": 1}));
    assert_has(&polld.upstream("vendor"), json!({"max_concurrent": 1, "max_active_jobs": null, "paused": false}));
    polld.delete("/v1/upstreams/vendor").expect(204);
    polld.get("/v1/upstreams/vendor").problem(404, "not_found");
}

fn a_set_rate_holds_across_nodes(site: &Site) {
    const RATE: f64 = 20.0;
    let (nodes, upstream) = (start_nodes(site), Mock::start());
    nodes[0].set_upstream(&upstream.name, json!({"requests_per_second": RATE}));
    upstream.on("*", [done()]);
    let three_requests = job(json!({
        "base_url": upstream.url, "submit": {"url": "start"}, "poll": {"url": "job"},
        "fetch": [{"name": "file", "request": {"url": "file"}}],
    }));
    let began = Instant::now();
    let ids: Vec<_> =
        nodes.iter().flat_map(|node| node.add_all(vec![three_requests.clone(); 30 / nodes.len()])).collect();
    nodes[0].assert_all_end(&ids, "succeeded");

    let burst = RATE / 10.0 + nodes.len() as f64;
    for (earlier, request) in upstream.seen("*").iter().enumerate() {
        assert_apart(began, request.at, (earlier as f64 - burst) / RATE);
    }
}

fn max_active_jobs_admits_the_oldest_first_across_nodes(site: &Site) {
    let (nodes, upstream) = (start_nodes(site), Mock::start());
    nodes[0].set_upstream(&upstream.name, json!({"max_active_jobs": 2}));
    upstream.on("/start/*", [code(202)]);
    upstream.on("/jobs/*", [running()]);
    let register = |n: usize, max_wait: u32| {
        let submit = json!({"url": upstream.at(&format!("/start/{n}"))});
        let fields = json!({"submit": submit, "strategy": {"max_wait": max_wait}});
        nodes[n % nodes.len()].add(&polling(upstream.at(&format!("/jobs/{n}"))).with(fields))
    };
    // The last waits for longer than its `max_wait`, which counts only once it is admitted.
    let ids = [register(0, 600), register(1, 600), register(2, 600), register(3, 600), register(4, 2)];
    let assert_admitted = |count: usize| {
        upstream.wait_for("/start/*", count);
        sleep(1.0);
        let mut submitted: Vec<_> = upstream.seen("/start/*").iter().map(|submit| submit.path.clone()).collect();
        submitted.sort();
        assert_eq!(submitted, (0..count).map(|n| format!("/start/{n}")).collect::<Vec<_>>());
    };

    assert_admitted(2);
    assert_eq!(nodes[0].job(&ids[2])["state"], "submitting");
    upstream.on("/jobs/0", [failed()]);
    assert_admitted(3);
    nodes[0].act(&ids[1], "cancel").ok();
    assert_admitted(4);
    upstream.on("/jobs/4", [done()]);
    nodes[0].set_upstream(&upstream.name, json!({"max_active_jobs": 3}));
    nodes[0].assert_ends(&ids[4], "succeeded");
}

#[test]
fn max_concurrent_is_reached_and_not_passed() {
    let (polld, upstream, gate) = (polld(), Mock::start(), Gate::default());
    polld.set_upstream(&upstream.name, json!({"max_concurrent": 4}));
    upstream.on("/jobs/*", [running().behind(&gate), done().after(0.05)]);
    let ids = polld.add_all(crowd(&upstream, 20));
    upstream.wait_for("*", 4);
    gate.open();
    polld.assert_all_end(&ids, "succeeded");
    assert_eq!(upstream.most_at_once(), 4);
}

#[test]
fn an_outage_pauses_the_upstream_and_one_request_probes_it() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/jobs/*", [running()]);
    let ids = polld.add_all(crowd(&upstream, 15));
    for id in &ids {
        polld.polled(id, 1);
    }
    upstream.on("/jobs/*", [code(502)]);
    until("the upstream is paused", || is_paused(&polld, &upstream));
    sleep(0.7);
    let before = upstream.count("*");
    let probes = upstream.wait_for("*", before + 2).split_off(before);
    assert_apart(probes[0].at, probes[1].at, 2.0);

    upstream.on("/jobs/*", [done()]);
    polld.assert_all_end(&ids, "succeeded");
}

#[test]
fn one_failing_job_does_not_pause_its_upstream() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("/job", [code(500)]);
    let id = polld.add(&polling(url).with(json!({"retry": {"max_retries": 1000}})));
    until("20 failures", || {
        assert!(!is_paused(&polld, &upstream));
        polld.history(&id).len() >= 20
    });
}

#[test]
fn the_rate_that_an_upstream_accepts_is_learned() {
    const ALLOWED_PER_SECOND: f64 = 20.0;
    let (polld, upstream) = (polld(), Mock::start());
    let bucket = Mutex::new((Instant::now(), 0.0_f64));
    let (refusals, refused) = std::sync::mpsc::channel();
    upstream.answer("/jobs/*", move |request, _| {
        let (filled_at, tokens) = &mut *bucket.lock().unwrap();
        let refill = request.at.duration_since(*filled_at).as_secs_f64() * ALLOWED_PER_SECOND;
        (*filled_at, *tokens) = (request.at, (*tokens + refill).min(ALLOWED_PER_SECOND / 2.0));
        if *tokens < 1.0 {
            refusals.send(()).ok();
            return code(429);
        }
        *tokens -= 1.0;
        running()
    });
    polld.add_all(crowd(&upstream, 60));
    sleep(6.0);

    // Jobs that backed off each by itself would be refused more than nine times in ten.
    let (sent_before, _) = (upstream.count("*"), refused.try_iter().count());
    let sent = upstream.wait_for("*", sent_before + 80).len() - sent_before;
    let refused = refused.try_iter().count();
    assert!(refused * 4 < sent, "{refused} of {sent} requests were refused");
}

#[test]
fn upstreams_and_receivers_that_hang_leave_room_for_others() {
    let polld = Site::sqlite().start_with(&["--max-concurrent", "32"]);
    let (hanging, deaf, healthy) = ([Mock::start(), Mock::start()], Mock::start(), Mock::start());
    let quick = polling(healthy.on("/job", [done()]));
    for upstream in &hanging {
        let stuck = job(json!({"poll": {"url": upstream.on("/job", [Reply::hang()]), "timeout": 600}}));
        polld.add_all(vec![stuck; 60]);
        upstream.first("/job");
    }
    polld.add_all(vec![quick.with(json!({"webhook": {"url": deaf.on("/hook", [Reply::hang()])}})); 100]);
    deaf.first("/hook");
    sleep(1.0);

    let id = polld.run_to("succeeded", &quick.with(healthy.as_receiver())).id();
    polld.delivery(&id, "delivered");
    assert_eq!(deaf.count("/hook"), deaf.most_at_once(), "it had to wait until a hanging try timed out");
    assert!(hanging.iter().map(Mock::most_at_once).sum::<usize>() < 32);
}

#[test]
fn a_tenant_with_many_upstreams_leaves_room_for_another() {
    let (greedy, modest) = ("g".repeat(32), "m".repeat(32));
    let site = Site::sqlite().with_env("POLLD_API_KEY", &format!("greedy={greedy},modest={modest}"));
    let polld = site.start_with(&["--max-concurrent", "16", "--allow-network", "127.0.0.1/32"]);
    let upstream = Mock::start();
    let stuck = job(json!({"poll": {"url": upstream.on("/stuck", [Reply::hang()]), "timeout": 600}}));
    polld.with_key(&greedy).add_all((0..40).map(|n| stuck.with(json!({"upstream": format!("u{n}")}))));
    upstream.first("/stuck");
    sleep(1.0);
    polld.with_key(&modest).run_to("succeeded", &polling(upstream.on("/job", [running(), done()])));
}

#[test]
fn more_busy_upstreams_than_slots_all_get_turns() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--max-concurrent", "2"]), Mock::start());
    upstream.on("/*", [running().after(0.05)]);
    let jobs = |name| vec![polling(upstream.at(&format!("/{name}"))).with(json!({"upstream": name})); 6];
    let names = ["a", "b", "c", "d", "e"];
    polld.add_all(names.into_iter().flat_map(jobs));
    for name in names {
        upstream.wait_for(&format!("/{name}"), 8);
    }
}

#[test]
fn large_jobs_on_upstreams_that_hang_leave_memory_for_others() {
    let (polld, hanging, healthy) = (polld(), Mock::start(), Mock::start());
    let request = json!({"url": hanging.on("/job", [Reply::hang()]), "timeout": 600});
    for name in ["a", "b", "c"] {
        polld.set_upstream(name, json!({"paused": true}));
        let large = job(json!({"poll": request, "upstream": name, "vars": {"pad": "x".repeat(15_000)}}));
        polld.add_all(vec![large; 500]);
    }
    for name in ["a", "b", "c"] {
        polld.set_upstream(name, json!({}));
    }
    hanging.wait_for("/job", 300);
    polld.run_to("succeeded", &polling(healthy.on("/job", [running(), done()])));
}
