//! Jobs that a lone node keeps claimed between polls some seconds apart, and the pending replies in their rows.

use crate::harness::*;

on_both_databases!(
    waiting_jobs_are_counted_and_can_be_polled_and_canceled,
    waiting_jobs_outlast_a_kill_and_a_stop,
    a_job_shows_its_latest_reply_whatever_its_size,
    a_waiting_job_times_out_in_a_pause,
    a_resumed_job_waits_again_and_obeys_a_rate_that_is_set_meanwhile,
);

on_postgres!(a_node_that_joins_can_poll_a_waiting_job_at_once);

/// Adds a job, and waits until it has had the first of two polls, which are 50 s apart.
fn waiting_job(polld: &Node, upstream: &Mock, route: &str) -> String {
    let fields = every(50.0).with(json!({"upstream": "vendor"}));
    let id = polld.add(&polling(upstream.on(route, [running(), done()])).with(fields));
    polld.polled(&id, 1);
    id
}

fn waiting_jobs_are_counted_and_can_be_polled_and_canceled(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let [asked, canceled, _] = ["/a", "/b", "/c"].map(|route| waiting_job(&polld, &upstream, route));
    assert_eq!(polld.upstream("vendor")["active_jobs"], 3);
    polld.act(&asked, "poll").ok();
    polld.assert_ends(&asked, "succeeded");
    polld.act(&canceled, "cancel").ok();
    assert_eq!(polld.upstream("vendor")["active_jobs"], 1);
    assert_eq!(["/a", "/b", "/c"].map(|route| upstream.count(route)), [2, 1, 1]);
}

fn waiting_jobs_outlast_a_kill_and_a_stop(site: &Site) {
    let (mut polld, upstream) = (site.start(), Mock::start());
    let id = polld.add(&polling(upstream.on("/job", [running(), running(), done()])).with(every(2.0)));
    polld.polled(&id, 1);
    polld.stop();
    polld = site.start();
    polld.polled(&id, 2);
    polld.kill();
    site.start().assert_ends(&id, "succeeded");
}

fn a_job_shows_its_latest_reply_whatever_its_size(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let bodies = [("running", 1), ("running", 5000), ("running", 2), ("running", 3), ("done", 4)]
        .map(|(status, size)| json!({"status": status, "next": format!("n{size}"), "filler": "x".repeat(size)}));
    let url = upstream.on("/job", bodies.clone().map(Reply::json));
    let poll = json!({"poll": {"url": url, "query": {"after": "{{ poll.body.next }}"}}});
    let id = polld.add(&job(poll).with(every(50.0)));
    for (attempts, body) in (1..).zip(&bodies) {
        assert_eq!(polld.polled(&id, attempts)["response"]["json"], *body);
        polld.act(&id, "poll");
    }
    let queries: Vec<_> = upstream.seen("/job").iter().map(|request| request.query["after"].clone()).collect();
    assert_eq!(json!(queries), json!([null, "n1", "n5000", "n2", "n3"]));
}

fn a_waiting_job_times_out_in_a_pause(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let fields = every(50.0).with(json!({"upstream": "vendor", "strategy": {"max_wait": 5}}));
    let id = polld.add(&polling(upstream.on("/job", [running()])).with(fields));
    polld.polled(&id, 1);
    polld.set_upstream("vendor", json!({"paused": true}));
    assert_eq!(polld.ended(&id)["state"], "timed_out");
}

fn a_resumed_job_waits_again_and_obeys_a_rate_that_is_set_meanwhile(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let routes = ["/a", "/b", "/c"];
    let ids = routes.map(|route| {
        let url = upstream.on(route, [running(), code(400), running(), done()]);
        polld.add(&polling(url).with(every(2.0)).with(json!({"upstream": "vendor"})))
    });
    for id in &ids {
        polld.assert_ends(id, "http_error");
    }
    for id in &ids {
        polld.act(id, "resume").ok();
        polld.polled(id, 1);
    }
    polld.set_upstream("vendor", json!({"requests_per_second": 2}));
    for id in &ids {
        polld.assert_ends(id, "succeeded");
    }
    assert_eq!(routes.map(|route| upstream.count(route)), [4; 3]);
    let mut last_polls = routes.map(|route| upstream.seen(route)[3].at);
    last_polls.sort();
    assert!((last_polls[2] - last_polls[0]).as_secs_f64() > 0.5, "three polls at two a second came together");
}

fn a_node_that_joins_can_poll_a_waiting_job_at_once(site: &Site) {
    let (first, upstream) = (site.start(), Mock::start());
    let id = waiting_job(&first, &upstream, "/job");
    let second = site.start();
    second.act(&id, "poll").ok();
    second.assert_ends(&id, "succeeded");
}
