//! Whose turn it is while an upstream's limits hold requests back, and what the wait costs a job.

use crate::harness::*;

on_both_databases!(
    jobs_end_while_most_of_their_batch_has_yet_to_submit,
    a_job_that_waits_to_submit_keeps_all_of_its_max_wait,
    a_poll_that_a_rate_held_outlasts_a_pause,
    a_link_is_downloaded_while_its_api_is_paused,
    a_throttled_download_holds_back_only_its_host,
    a_new_cap_holds_submits_that_were_refused_or_are_about_to_be,
);

fn start_nodes(site: &Site) -> Vec<Node> {
    (0..if site.database().is_some() { 2 } else { 1 }).map(|_| site.start()).collect()
}

fn submitting(api: &Mock) -> Value {
    job(json!({"base_url": api.url, "submit": {"url": "start"}, "poll": {"url": "job"}}))
}

fn throttled(seconds: &str) -> Reply {
    code(429).header("retry-after", seconds)
}

/// A job that downloads the links in its poll's reply, which the job does not trust unless they are the API's.
fn downloading(api: &Mock, path: &str, reply: impl FnOnce(Reply) -> Reply, links: &[&str]) -> Value {
    let poll = api.on(path, [reply(Reply::json(json!({"status": "done", "links": links})))]);
    let fetch = json!([{"name": "file", "for_each": "poll.body.links", "request": {"url": "{{ item }}"}}]);
    polling(poll).with(json!({"fetch": fetch}))
}

fn is_paused(polld: &Api, name: &str) -> bool {
    let reply = polld.get(&format!("/v1/upstreams/{name}"));
    reply.status == 200 && reply.ok()["paused_until"].is_string()
}

fn jobs_end_while_most_of_their_batch_has_yet_to_submit(site: &Site) {
    let (nodes, api) = (start_nodes(site), Mock::start());
    nodes[0].set_upstream(&api.name, json!({"requests_per_second": 20}));
    api.on("*", [done()]);
    let four_requests = submitting(&api).with(json!({
        "prepare": [{"name": "session", "request": {"url": "session"}}],
        "fetch": [{"name": "file", "request": {"url": "file"}}],
    }));
    nodes[0].add_all(vec![four_requests; 500]);
    api.wait_for("/file", 15);
    assert!(api.count("/session") < 100, "{} jobs have begun", api.count("/session"));
}

fn a_job_that_waits_to_submit_keeps_all_of_its_max_wait(site: &Site) {
    let (polld, api) = (site.start(), Mock::start());
    polld.set_upstream(&api.name, json!({"paused": true}));
    api.on("/start", [throttled("1"), code(202)]);
    let waiting = polld.add(&submitting(&api).with(json!({"strategy": {"max_wait": 2}})));
    polld.run_to("max_wait", &polling(api.on("/job", [done()])).with(json!({"strategy": {"max_wait": 3}})));
    assert_has(&polld.job(&waiting), json!({"state": "submitting", "elapsed": 0}));

    polld.set_upstream(&api.name, json!({}));
    polld.assert_ends(&waiting, "succeeded");
}

fn a_poll_that_a_rate_held_outlasts_a_pause(site: &Site) {
    let (polld, api) = (site.start(), Mock::start());
    polld.set_upstream(&api.name, json!({"requests_per_second": 1}));
    let job = polling(api.on("/job", [done()])).with(json!({"strategy": {"max_wait": 4}}));
    let ids = polld.add_all(vec![job.clone(); 20]);
    api.wait_for("/job", 2);
    polld.set_upstream(&api.name, json!({"paused": true}));
    // This one falls due in the pause, and its deadline is later than those of the others.
    polld.run_to("max_wait", &job);

    polld.set_upstream(&api.name, json!({}));
    polld.assert_all_end(&ids, "succeeded");
}

fn a_link_is_downloaded_while_its_api_is_paused(site: &Site) {
    let (nodes, api, files, gate) = (start_nodes(site), Mock::start(), Mock::start(), Gate::default());
    let (link, own) = (files.on("/link", [code(500), Reply::text("link")]), api.on("/own", [Reply::text("own")]));
    let mixed = downloading(&api, "/mixed", |reply| reply.behind(&gate), &[&own, &link]);
    let mixed = nodes[0].add(&mixed);
    let link = files.on("/other", [Reply::text("other")]);
    let plain = nodes[0].add(&downloading(&api, "/plain", |reply| reply.behind(&gate), &[&link]));
    api.wait_for("*", 2);
    for node in &nodes {
        node.set_upstream(&api.name, json!({"paused": true}));
    }
    gate.open();

    nodes[0].assert_ends(&plain, "succeeded");
    nodes[0].job_when(&mixed, |job| job["part_count"] == 1);
    assert_eq!(api.count("/own"), 0);
    nodes[0].set_upstream(&api.name, json!({}));
    assert_eq!(nodes[0].parts(&nodes[0].assert_ends(&mixed, "succeeded")), ["own", "link"]);
}

fn a_throttled_download_holds_back_only_its_host(site: &Site) {
    let (polld, api, busy, idle) = (site.start(), Mock::start(), Mock::start(), Mock::start());
    let refused = busy.on("/refused", [throttled("600")]);
    let first = polld.add(&downloading(&api, "/first", |reply| reply, &[&refused]));
    until("the host is paused", || is_paused(&polld, &busy.name));
    let redirect = api.on("/redirect", [code(302).header("location", &refused)]);
    let redirected = polld.add(&downloading(&api, "/second", |reply| reply, &[&redirect]));
    polld.job_when(&redirected, |job| job["retrying"].is_object());

    let links = [busy.on("/held", [Reply::text("held")]), idle.on("/free", [Reply::text("free")])];
    let held = polld.add(&downloading(&api, "/third", |reply| reply, &[&links[0], &links[1]]));
    polld.job_when(&held, |job| job["part_count"] == 1);
    assert!(!is_paused(&polld, &api.name) && busy.count("/held") == 0);
    polld.kill();

    // Wherever they wait, the jobs are still their API's.
    let polld = site.start();
    let active = || [&api, &busy].map(|host| polld.upstream(&host.name)["active_jobs"].clone());
    assert_eq!(active(), [3, 0]);
    polld.act(&first, "cancel").ok();
    assert_eq!(active(), [2, 0]);
    polld.set_upstream(&busy.name, json!({}));
    assert_eq!(polld.parts(&polld.assert_ends(&held, "succeeded")), ["held", "free"]);
}

fn a_new_cap_holds_submits_that_were_refused_or_are_about_to_be(site: &Site) {
    let (polld, api, gate) = (site.start(), Mock::start(), Gate::default());
    api.on("/job", [running()]);
    api.on("/start", [throttled("1").behind(&gate)]);
    polld.add_all(vec![submitting(&api); 4]);
    api.wait_for("/start", 4);
    api.on("/start", [throttled("3")]);
    let refused = polld.add(&submitting(&api));
    polld.job_when(&refused, |job| job["retrying"].is_object());

    polld.set_upstream(&api.name, json!({"max_active_jobs": 2}));
    assert_has(&polld.upstream(&api.name), json!({"active_jobs": 4, "queued_jobs": 1}));
    api.on("/start", [code(202)]);
    gate.open();
    until("two are submitted, and the rest queued", || {
        polld.jobs("state=polling").len() == 2 && polld.upstream(&api.name)["queued_jobs"] == 3
    });
    assert_eq!(api.count("/start"), 7);
}
