//! Jobs share a stored plan, and each keeps what is its own.

use crate::harness::*;

on_both_databases!(jobs_of_one_plan_keep_their_own_values_over_a_restart, the_reply_to_a_step_is_sealed_and_still_read);

fn jobs_of_one_plan_keep_their_own_values_over_a_restart(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/start", [code(202)]);
    let job = |name: &str| {
        // Both are too large to come with a claim.
        let vars = json!({"token": name, "input": name.repeat(20_000), "note": name.repeat(20_000)});
        json!({
            "base_url": upstream.url, "vars": vars, "headers": {"X-Token": "{{ vars.token }}"},
            "submit": {"url": "start", "fill": {"input": "{{ vars.input }}"}}, "poll": {"url": format!("jobs/{name}")},
            "output": {"length": "{{ vars.note | length }}"}, "labels": {"name": name},
            "strategy": {"initial_interval": 3600, "max_interval": 3600, "max_wait": null},
        })
    };
    let ids = ["a", "bb"].map(|name| {
        upstream.on(&format!("/jobs/{name}"), [running(), failed(), done()]);
        polld.polled(&polld.add(&job(name)), 1).id()
    });
    assert_eq!(upstream.first("/start").json()["input"], "a".repeat(20_000));
    polld.kill();

    let polld = site.start();
    for (id, name) in ids.iter().zip(["a", "bb"]) {
        let registered = polld.get(&format!("/v1/jobs/{id}/spec")).ok();
        assert_has(
            &registered,
            json!({"vars": {"input": "***"}, "submit": {"url": "start"}, "labels": {"name": name}}),
        );
        assert_eq!(polld.act(id, "resume").status, 409);
        polld.act(id, "poll").ok();
        polld.assert_ends(id, "upstream_failed");
        polld.act(id, "resume").ok();
        polld.assert_ends(id, "succeeded");
        assert_eq!(polld.job(id)["output"]["length"], 20_000 * name.len());
        assert_eq!(polld.get(&format!("/v1/jobs/{id}/spec")).ok(), registered);
        let polls = upstream.wait_for(&format!("/jobs/{name}"), 3);
        assert!(polls.iter().all(|poll| poll.header("x-token") == Some(name)));
    }
    assert_eq!(upstream.count("/start"), 2);
}

fn the_reply_to_a_step_is_sealed_and_still_read(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/in", [Reply::json(json!({"session": "CANARY"}))]);
    upstream.on("/refused", [Reply::json(json!({"session": "CANARY"})).code(400)]);
    upstream.on("/start", [code(202)]);
    upstream.on("/job", [running(), done()]);
    let job = |step: &str| {
        json!({
            "base_url": upstream.url, "prepare": [{"name": "in", "request": {"url": step}}], "submit": {"url": "start"},
            "poll": {"url": "job", "headers": {"X-Session": "{{ steps.in.body.session }}"}},
            "strategy": {"initial_interval": 3600, "max_interval": 3600, "max_wait": null},
        })
    };
    let id = polld.polled(&polld.add(&job("in")), 1).id();
    polld.stop();
    let stored = match site.database() {
        Some(database) => database.dump(),
        None => hex::encode(std::fs::read(site.folder().join("polld.db")).unwrap()),
    };
    assert!(stored.contains(&hex::encode("running")) && !stored.contains(&hex::encode("CANARY")));

    let polld = site.start();
    polld.act(&id, "poll").ok();
    polld.assert_ends(&id, "succeeded");
    assert_eq!(upstream.wait_for("/job", 2)[1].header("x-session"), Some("CANARY"));
    let refused = polld.run(&job("refused")).id();
    assert_eq!(polld.result(&refused).text(), r#"{"session":"CANARY"}"#);
}
