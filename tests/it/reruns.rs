//! A rerun starts new work, and reports on nothing else.

use crate::harness::*;

on_both_databases!(
    failed_work_starts_anew_with_a_new_key_and_the_changed_submit,
    work_that_succeeded_or_may_be_running_needs_force,
    a_rerun_by_filter_takes_its_turn_and_opens_its_group_again,
);

fn rerun(polld: &Api, id: &str, query: &str, change: Value) -> Response {
    polld.post(&format!("/v1/jobs/{id}/rerun{query}"), &change)
}

/// Submit number N starts the work `/jobs/N`, from 0.
fn submitting(upstream: &Mock) -> Value {
    upstream.answer("/start", |_, earlier| Reply::json(json!({"id": earlier})));
    job(json!({
        "base_url": upstream.url, "submit": {"url": "start", "json": {"n": 1}},
        "remote_id": "{{ submit.body.id }}", "poll": {"url": "jobs/{{ remote_id }}"},
    }))
}

fn failed_work_starts_anew_with_a_new_key_and_the_changed_submit(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    upstream.on("/jobs/0", [failed()]);
    upstream.on("/jobs/1", [done()]);
    upstream.answer("/draft", |_, earlier| Reply::json(json!({"id": format!("d{earlier}")})));
    let spec = submitting(&upstream).with(json!({
        "prepare": [{"name": "draft", "request": {"url": "draft", "headers": {"Idempotency-Key": "mine"}}}],
        "submit": {"idempotent": true, "fill": {"draft": "{{ steps.draft.body.id }}", "token": "{{ job_id }}"}},
        "webhook": {"url": receiver.on("/hook", [code(200)])},
    }));
    let id = polld.run_to("upstream_failed", &spec).id();
    receiver.wait_for("/hook", 1);
    assert_has(&rerun(&polld, &id, "", json!({"submit": {"json": {"n": 2}}})).ok(), json!({"id": id, "run": 2}));
    assert_has(&polld.assert_ends(&id, "succeeded"), json!({"run": 2, "remote_id": "1"}));

    let (submits, drafts) = (upstream.seen("/start"), upstream.seen("/draft"));
    let keys: Vec<_> = submits.iter().map(|submit| submit.header("idempotency-key").unwrap()).collect();
    assert!(keys[0] == id && keys[1] != id && keys[1].len() == id.len(), "{keys:?}");
    assert_eq!(submits[1].json(), json!({"n": 2, "draft": "d1", "token": keys[1]}));
    assert_eq!(drafts[0].header("idempotency-key"), Some("mine"));
    assert_eq!(drafts[1].header("idempotency-key"), Some(format!("{}-draft", keys[1]).as_str()));
    assert_eq!(receiver.wait_for("/hook", 2)[1].json()["type"], "job.succeeded");
}

fn work_that_succeeded_or_may_be_running_needs_force(site: &Site) {
    let polld = site.start();
    let lost = json!({"fetch": [{"name": "file", "request": {"url": "gone"}}]});
    for (ends, reply, change) in [
        ("succeeded", done(), json!({})),
        ("max_attempts", running(), json!({"strategy": {"max_attempts": 1}})),
        ("fetch_failed", done(), lost),
        ("submit_unknown", done(), json!({"submit": {"url": "broken"}})),
    ] {
        let upstream = Mock::start();
        upstream.on("/jobs/0", [reply]);
        upstream.on("/gone", [code(410)]);
        upstream.on("/broken", [code(500)]);
        let id = polld.run_to(ends, &submitting(&upstream).with(change)).id();
        assert!(polld.act(&id, "rerun").problem(409, "conflict")["detail"].text().contains("force=true"), "{ends}");
        assert_eq!(polld.act(&id, "rerun?force=true").ok()["run"], 2, "{ends}");
        until("a second submit", || upstream.count("/start") + upstream.count("/broken") == 2);
    }
}

fn a_rerun_by_filter_takes_its_turn_and_opens_its_group_again(site: &Site) {
    let (polld, upstream, gate) = (site.start(), Mock::start(), Gate::default());
    for (work, reply) in [done(), failed(), failed(), done().behind(&gate), done()].into_iter().enumerate() {
        upstream.on(&format!("/jobs/{work}"), [reply]);
    }
    polld.put("/v1/groups/night", &json!({"size": 3})).ok();
    polld.set_upstream(&upstream.name, json!({"max_active_jobs": 1}));
    polld.add_all(vec![submitting(&upstream).with(json!({"group": "night"})); 3]);
    assert_eq!(polld.get("/v1/groups/night?wait=60").ok()["states"], json!({"succeeded": 1, "failed": 2}));

    polld.post("/v1/jobs/rerun", &json!({})).problem(400, "invalid_query");
    polld.post("/v1/jobs/rerun?group=night&replace=true", &json!({})).problem(400, "invalid_query");
    assert_has(&polld.post("/v1/jobs/rerun?group=night", &json!({})).ok(), json!({"count": 2, "skipped": 1}));
    upstream.wait_for("/jobs/3", 1);
    assert_has(&polld.get("/v1/groups/night").ok(), json!({"ended": 1, "finished_at": null}));
    assert_eq!((polld.upstream(&upstream.name)["queued_jobs"].number(), upstream.count("/start")), (1.0, 4));
    gate.open();
    assert_eq!(polld.get("/v1/groups/night?wait=60").ok()["states"], json!({"succeeded": 3}));
}

#[test]
fn a_rerun_polls_its_own_work_though_a_resume_had_named_other_work() {
    let polld = polld();
    for named in
        [json!({"remote_id": "found"}), json!({"poll": {"url": "jobs/found"}}), json!({"let": {"id": "'found'"}})]
    {
        let upstream = Mock::start();
        upstream.on("/jobs/0", [failed()]);
        upstream.on("/jobs/found", [failed()]);
        upstream.on("/jobs/1", [done()]);
        let by_let = json!({"let": {"id": "submit.body.id"}, "remote_id": "{{ let.id }}"});
        let id = polld.run_to("upstream_failed", &submitting(&upstream).with(by_let)).id();
        polld.post(&format!("/v1/jobs/{id}/resume"), &named).ok();
        polld.assert_ends(&id, "upstream_failed");
        polld.act(&id, "rerun").ok();
        assert_eq!(polld.assert_ends(&id, "succeeded")["remote_id"], "1", "{named}");
    }
}

#[test]
fn a_rerun_polls_its_own_work_though_a_resume_had_fixed_the_id_in_the_query() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/status", [failed(), failed(), done()]);
    let by_query = json!({"poll": {"url": "status", "query": {"id": "{{ remote_id }}"}}});
    let id = polld.run_to("upstream_failed", &submitting(&upstream).with(by_query)).id();
    polld.post(&format!("/v1/jobs/{id}/resume"), &json!({"poll": {"query": {"id": "found"}}})).ok();
    polld.assert_ends(&id, "upstream_failed");
    polld.act(&id, "rerun").ok();
    polld.assert_ends(&id, "succeeded");
    let ids: Vec<_> = upstream.seen("/status").iter().map(|poll| poll.query["id"].clone()).collect();
    assert_eq!(ids, ["0", "found", "1"]);
}

#[test]
fn a_refused_submit_can_be_replaced_whole_and_a_bad_change_changes_nothing() {
    let (polld, upstream, elsewhere) = (polld(), Mock::start(), Mock::start());
    let spec = submitting(&upstream).with(json!({"headers": {"X-Key": "secret"}}));
    upstream.on("/strict", [code(400)]);
    upstream.on("/jobs/0", [done()]);
    let id = polld.run_to("http_error", &spec.with(json!({"submit": {"url": "strict", "json": {"typo": 1}}}))).id();
    for (query, change, field) in [
        ("", json!({"group": "other"}), "group"),
        ("", json!({"poll": {"url": "jobs/{{ vars.missing }}"}}), "poll.url"),
        ("", json!({"base_url": elsewhere.url}), "headers.X-Key"),
        ("?replace=true", json!({"poll": {"url": upstream.url}}), "submit"),
    ] {
        assert_eq!(rerun(&polld, &id, query, change).expect(422)["field"], field);
    }
    rerun(&polld, &id, "?replace=true", spec).ok();
    assert_eq!(polld.assert_ends(&id, "succeeded")["run"], 2);
    assert_eq!(upstream.first("/start").json(), json!({"n": 1}));
}

#[test]
fn an_active_job_and_one_without_a_submit_cannot_be_forced() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/jobs/0", [running()]);
    let active = polld.add(&submitting(&upstream));
    let followed = polld.run_to("upstream_failed", &polling(upstream.on("/other", [failed()]))).id();
    for (id, said) in [(active, "cancel it first"), (followed, "no submit")] {
        assert!(polld.act(&id, "rerun?force=true").problem(409, "conflict")["detail"].text().contains(said));
    }
}

#[test]
fn the_command_reruns_by_id_and_by_filter() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    for (work, reply) in [failed(), done(), done()].into_iter().enumerate() {
        upstream.on(&format!("/jobs/{work}"), [reply]);
    }
    let id = polld.run_to("upstream_failed", &submitting(&upstream)).id();
    let command =
        |args: &[&str]| site.command(&[&["jobs", "--url", &polld.url, "rerun"], args].concat()).output().unwrap();
    assert_eq!(String::from_utf8(command(&["--state", "failed"]).stdout).unwrap(), "reran 1 job, skipped 0\n");
    polld.assert_ends(&id, "succeeded");
    let refused = command(&[&id]);
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("--force"));
    assert!(command(&[&id, "--force"]).status.success());
    assert_eq!(polld.assert_ends(&id, "succeeded")["run"], 3);
}
