//! Groups: who may join, when they end, and what is then told.

use crate::harness::*;

on_both_databases!(
    a_group_ends_after_its_jobs_and_again_after_a_resume,
    places_are_counted_exactly,
    a_groups_webhook_is_shown_and_can_be_sent_again_to_a_mended_url,
    a_group_can_be_resized_until_it_ends,
    a_deleted_group_leaves_its_jobs_and_they_count_toward_no_other,
);
on_postgres!(a_group_ends_once_though_nodes_fill_and_end_it_side_by_side);

const GROUP: &str = "/v1/groups/night";

fn member(url: String) -> Value {
    polling(url).with(json!({"group": "night"}))
}

fn a_group_ends_after_its_jobs_and_again_after_a_resume(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let webhook = json!({"url": receiver.on("/hook", [code(500), code(204)]), "retry_schedule": [0.1]});
    polld.put(GROUP, &json!({"size": 2, "webhook": webhook})).ok();
    let deleted = polld.run(&member(upstream.on("/a", [done()]))).id();
    polld.delete(&format!("/v1/jobs/{deleted}")).expect(204);
    let gate = Gate::default();
    let last = polld.add(&member(upstream.on("/b", [running(), failed(), done().behind(&gate)])));

    let mut ended = polld.get(&format!("{GROUP}?wait=40")).ok();
    ended.as_object_mut().unwrap().remove("delivery");
    assert_has(&ended, json!({"size": 2, "registered": 2, "ended": 2, "states": {"succeeded": 1, "failed": 1}}));
    let events = polld.items("/v1/events?group=night");
    assert_eq!((column(&events, "type"), &events[1]["data"]), (json!(["job.failed", "group.ended"]), &ended));
    for hook in receiver.wait_for("/hook", 2) {
        assert_eq!(hook.header("webhook-id"), events[1]["id"].as_str());
        assert_eq!(
            hook.event(&polld.webhook_secret()),
            json!({"type": "group.ended", "timestamp": ended["finished_at"], "data": ended})
        );
    }

    polld.post(&format!("/v1/jobs/{last}/resume"), &json!({"group": "other"})).problem(422, "invalid_field");
    polld.act(&last, "resume").ok();
    let open = json!({"name": "night", "size": 2, "registered": 2, "ended": 1, "states": {"succeeded": 1}});
    assert_eq!(polld.get(GROUP).ok(), open);
    gate.open();
    let again = &receiver.wait_for("/hook", 3)[2];
    assert_ne!(again.header("webhook-id"), events[1]["id"].as_str());
    assert_eq!(again.json()["data"]["states"], json!({"succeeded": 2}));
}

fn a_groups_webhook_is_shown_and_can_be_sent_again_to_a_mended_url(site: &Site) {
    let (polld, upstream, wrong, right) = (site.start(), Mock::start(), Mock::start(), Mock::start());
    let redeliver = || polld.post(&format!("{GROUP}/redeliver"), &json!({}));
    let is = |state: &str| polld.get(GROUP).ok()["delivery"]["state"] == state;
    redeliver().problem(404, "not_found");
    polld
        .put(GROUP, &json!({"size": 1, "webhook": {"url": wrong.on("/hook", [code(404)]), "retry_schedule": []}}))
        .ok();
    redeliver().problem(409, "conflict");
    polld.run(&member(upstream.on("/job", [done()])));
    until("the webhook has failed", || is("failed"));
    assert!(polld.jobs("delivery=failed").is_empty());

    polld.put(GROUP, &json!({"size": 1, "webhook": {"url": right.on("/hook", [code(204)])}})).ok();
    redeliver().ok();
    until("it is delivered", || is("delivered"));
    let (first, again) = (wrong.first("/hook"), right.first("/hook"));
    assert_eq!((again.header("webhook-id"), &again.body), (first.header("webhook-id"), &first.body));
    assert_eq!(column(polld.get(GROUP).ok()["delivery"]["attempts"].list(), "code"), json!([404, 204]));
}

fn places_are_counted_exactly(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let keyed = |key: &str| member(upstream.on("/job", [running()])).with(json!({"idempotency_key": key}));
    assert_eq!(polld.post("/v1/jobs", &keyed("a")).problem(422, "invalid_field")["field"], "group");
    polld.put(GROUP, &json!({"size": 2})).ok();
    let batch = polld.post("/v1/jobs/batch", &json!({"jobs": (["a", "a", "b", "c", "c"].map(keyed))})).ok();
    let items = batch["items"].list();
    assert_eq!(items[0]["job"].id(), items[1]["job"].id());
    assert!(items[3..].iter().all(|item| item["error"]["field"].text().ends_with(".group")), "{batch}");
    assert_eq!(polld.post("/v1/jobs", &keyed("b")).ok().id(), items[2]["job"].id());
    assert_eq!((polld.get(GROUP).ok()["registered"].as_u64(), polld.jobs("group=night").len()), (Some(2), 2));
    // A refused job has not used up its key.
    polld.put(GROUP, &json!({"size": 3})).ok();
    polld.add(&keyed("c"));
}

fn a_group_can_be_resized_until_it_ends(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    for (body, field) in [
        (json!({}), "size"),
        (json!({"size": 0}), "size"),
        (json!({"size": 1, "webhook": {"url": "ftp://me.test"}}), "webhook.url"),
    ] {
        assert_eq!(polld.put(GROUP, &body).problem(422, "invalid_field")["field"], field);
    }
    polld.put(GROUP, &json!({"size": 5})).ok();
    for _ in 0..2 {
        polld.run(&member(upstream.on("/job", [done()])));
    }
    polld.put(GROUP, &json!({"size": 1})).problem(422, "invalid_field");
    let ended = polld.put(GROUP, &json!({"size": 2})).ok();
    polld.put(GROUP, &json!({"size": 3})).problem(409, "conflict");
    assert_eq!(polld.put(GROUP, &json!({"size": 2})).ok(), ended);
    assert_eq!(column(&polld.items("/v1/events?type=group.ended"), "data"), json!([ended]));
    polld.put("/v1/groups/open", &json!({"size": 1})).ok();
    polld.stop();

    let polld = site.start_with(&["--retention", "0"]);
    until("the ended group has gone", || polld.get(GROUP).status == 404);
    polld.get("/v1/groups/open").ok();
}

fn a_deleted_group_leaves_its_jobs_and_they_count_toward_no_other(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    polld.put(GROUP, &json!({"size": 1})).ok();
    let id = polld.add(&member(upstream.on("/job", [running()])));
    polld.delete(GROUP).expect(204);
    polld.delete(GROUP).problem(404, "not_found");
    polld.put(GROUP, &json!({"size": 1})).ok();
    upstream.on("/job", [done()]);
    polld.assert_ends(&id, "succeeded");
    assert_has(&polld.get(GROUP).ok(), json!({"registered": 0, "ended": 0}));
}

fn a_group_ends_once_though_nodes_fill_and_end_it_side_by_side(site: &Site) {
    let (nodes, upstream) = ([site.start(), site.start()], Mock::start());
    let job = member(upstream.on("/job", [done()]));
    nodes[0].put(GROUP, &json!({"size": 50})).ok();
    std::thread::scope(|scope| {
        for node in nodes.iter().map(|node| &**node) {
            scope.spawn(|| (0..40).for_each(|_| drop(node.post("/v1/jobs", &job))));
        }
    });
    assert_has(&nodes[1].get(&format!("{GROUP}?wait=40")).ok(), json!({"registered": 50, "ended": 50}));
    let events = nodes[0].items("/v1/events");
    assert_eq!((events.len(), events[50]["type"].text(), nodes[0].jobs("").len()), (51, "group.ended", 50));
}
