//! How far bulk actions, retention, quotas and the metrics reach: to what was chosen, and no further.

use crate::harness::*;

on_both_databases!(
    a_bulk_cancel_reaches_ended_jobs_only_if_it_names_their_state,
    created_before_leaves_out_later_jobs,
    a_webhook_from_before_a_resume_is_neither_failing_nor_redelivered_in_bulk,
    retention_spares_a_group_while_one_of_its_jobs_is_active,
    jobs_that_their_group_refuses_use_up_no_quota,
);

const SHOP: &str = "shop-0123456789abcdef";
const LAB: &str = "lab-0123456789abcdef";
const SCRAPER: &str = "scraper-0123456789abcdef";

fn bulk(polld: &Api, action: &str) -> Value {
    polld.send("POST", &format!("/v1/jobs/{action}"), "").ok()
}

/// A job that stays active and sends nothing.
fn dormant(upstream: &Mock) -> Value {
    json!({"poll": {"url": upstream.at("/never")}, "strategy": {"initial_delay": 500}})
}

fn start_with_tenants(site: &Site) -> Node {
    let tenants = format!(
        r#"tenants.shop = {{ max_active_jobs = 3, keys = [{{ name = "backend", key = "{SHOP}" }}] }}
        tenants.lab.keys = [{{ name = "backend", key = "{LAB}" }}]
        tenants.monitoring.keys = [{{ name = "prometheus", key = "{SCRAPER}", role = "metrics" }}]"#
    );
    std::fs::write(site.folder().join("tenants.toml"), tenants).unwrap();
    site.start_with(&["--tenants-file", "tenants.toml", "--allow-network", "127.0.0.1"])
}

fn a_bulk_cancel_reaches_ended_jobs_only_if_it_names_their_state(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let job = polling(upstream.on("/job", [running()])).with(json!({"upstream": "acme"}));
    let once = json!({"cancel": {"url": upstream.on("/stop", [code(204)])}, "strategy": {"max_attempts": 1}});
    polld.run_to("max_attempts", &job.clone().with(once));
    for (filter, skipped) in [("upstream=acme", 1), ("state=Active", 0), ("state=active,failed,polling", 0)] {
        let active = polld.add(&job);
        assert_eq!(column(&polld.jobs("state=active"), "id"), json!([active]));
        assert_eq!(bulk(&polld, &format!("cancel?{filter}")), json!({"count": 1, "skipped": skipped}), "{filter}");
    }
    assert_eq!(bulk(&polld, "cancel?error_code=max_attempts"), json!({"count": 0, "skipped": 1}));
    assert_eq!(upstream.count("/stop"), 0);
    assert_eq!(bulk(&polld, "cancel?state=timed_out")["count"], 1);
    upstream.wait_for("/stop", 1);
}

fn created_before_leaves_out_later_jobs(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let earlier = polld.job(&polld.add(&dormant(&upstream)));
    let later = eventually(PATIENCE, || {
        let job = polld.job(&polld.add(&dormant(&upstream)));
        if job["created_at"] == earlier["created_at"] { Err("the same millisecond".into()) } else { Ok(job) }
    });
    assert!(polld.jobs(&format!("created_before={}", earlier["created_at"].text())).is_empty());
    bulk(&polld, &format!("cancel?state=active&created_before={}", later["created_at"].text()));
    assert_eq!(polld.job(&earlier.id())["state"], "canceled");
    assert_eq!(column(&polld.jobs("state=active"), "id"), json!([later.id()]));
    polld.get("/v1/jobs?created_before=yesterday").problem(400, "invalid_query");
}

fn a_webhook_from_before_a_resume_is_neither_failing_nor_redelivered_in_bulk(site: &Site) {
    let (polld, upstream, receiver, gate) = (site.start(), Mock::start(), Mock::start(), Gate::default());
    let webhook = json!({"url": receiver.on("/hook", [code(500)]), "retry_schedule": [600]});
    let job = polling(upstream.on("/job", [failed(), done().behind(&gate)]));
    let id = polld.run(&job.with(json!({"webhook": webhook, "upstream": "acme", "remote_id": "r"}))).id();
    until("it is failing", || polld.jobs("delivery=failing").len() == 1);
    polld.act(&id, "resume").ok();
    for filter in ["delivery=failing", "delivery=failed", "delivery=failing&remote_id=r"] {
        assert!(polld.jobs(filter).is_empty(), "{filter}");
    }
    assert_eq!(bulk(&polld, "redeliver?upstream=acme"), json!({"count": 0, "skipped": 1}));
    assert!(!polld.get("/ui").text().contains("webhook failing"));
    assert!(!polld.get(&format!("/ui/jobs/{id}")).text().contains("webhook-failing"));
    gate.open();
    until("the next ending's is failing", || polld.jobs("delivery=failing").len() == 1);
}

fn retention_spares_a_group_while_one_of_its_jobs_is_active(site: &Site) {
    let (polld, upstream) = (site.start_with(&["--retention", "3"]), Mock::start());
    let quick = polling(upstream.on("/job", [done()]));
    let is_gone = |id: &str| polld.get(&format!("/v1/jobs/{id}")).status == 404;
    // More than retention reads at once, so that it must look past them.
    polld.put("/v1/groups/night", &json!({"size": 521})).ok();
    polld.put("/v1/groups/unfilled", &json!({"size": 2})).ok();
    let last = polld.add(&dormant(&upstream).with(json!({"group": "night"})));
    let early = polld.add_all(vec![quick.clone().with(json!({"group": "night"})); 520]);
    until("the others have ended", || polld.get("/v1/groups/night").ok()["ended"] == 520);
    let others = polld.add_all([quick.clone(), quick.with(json!({"group": "unfilled"}))]);
    until("later jobs have gone", || others.iter().all(|id| is_gone(id)));
    assert_eq!(polld.jobs("group=night").len(), 521);

    let ended = std::time::Instant::now();
    polld.act(&last, "cancel").ok();
    until("the group's jobs go", || is_gone(&early[0]));
    assert_apart(ended, std::time::Instant::now(), 3.0);
}

fn jobs_that_their_group_refuses_use_up_no_quota(site: &Site) {
    let (polld, upstream) = (start_with_tenants(site), Mock::start());
    let shop = polld.with_key(SHOP);
    shop.put("/v1/groups/small", &json!({"size": 1})).ok();
    shop.put("/v1/groups/roomy", &json!({"size": 9})).ok();
    let groups = ["absent", "small", "small", "small", "roomy", "roomy", "roomy"];
    let jobs = groups.map(|group| dormant(&upstream).with(json!({"group": group})));
    let batch = shop.post("/v1/jobs/batch", &json!({"jobs": jobs})).ok();
    let refusals: Value = batch["items"].list().iter().map(|item| item["error"]["code"].clone()).collect();
    assert_eq!(
        refusals,
        json!(["invalid_field", null, "invalid_field", "invalid_field", null, null, "quota_exceeded"])
    );
    assert_eq!(shop.get("/v1/groups/roomy").ok()["registered"], 2);
}

#[test]
fn a_tenant_sees_no_figure_that_covers_another() {
    let (polld, upstream) = (start_with_tenants(&Site::sqlite()), Mock::start());
    let figures = |key| {
        let text = polld.with_key(key).get("/metrics").text();
        text.lines().filter(|line| !line.starts_with('#')).map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    let job = polling(upstream.on("/job", [done()]));
    polld.with_key(LAB).run(&job);
    let before = figures(LAB);
    assert!(before.contains(r#"polld_jobs{state="succeeded"} 1"#), "{before:?}");
    polld.with_key(SHOP).run(&job);
    assert_eq!(figures(LAB), before);
    assert!(figures(SCRAPER).contains("polld_jobs_registered_total 2"));
}
