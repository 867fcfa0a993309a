//! The presets that a tenant saves.

use crate::harness::*;

const OWNER: &str = "owner-0123456789abcdef";
const OTHER: &str = "other-0123456789abcdef";

on_both_databases!(a_saved_preset_is_sealed_and_outlasts_a_kill_and_a_rekey, a_tenant_saves_only_so_many);

fn preset(base_url: &str) -> Value {
    let vars = json!([
        {"name": "token", "description": "The key.", "required": true, "value": "hush-hush"},
        {"name": "size", "description": "How many.", "required": false, "type": "integer"},
    ]);
    let fields = json!({
        "base_url": base_url,
        "headers": {"X-Key": "{{ vars.token }}"},
        "poll": {"url": "jobs/{{ remote_id }}"},
    });
    json!({"name": "acme", "description": "Ours.", "vars": vars, "job": job(fields)})
}

fn following(upstream: &Mock, id: &str) -> Value {
    json!({"preset": "acme", "base_url": upstream.url, "remote_id": id})
}

fn a_saved_preset_is_sealed_and_outlasts_a_kill_and_a_rekey(site: &Site) {
    let (old, new) = (new_secret_key(), new_secret_key());
    let upstream = Mock::start();
    upstream.on("/jobs/*", [done()]);
    let polld = site.with_env("POLLD_SECRET_KEY", &old).start();
    polld.put("/v1/presets/acme", &preset(&upstream.url)).ok();
    polld.kill();
    for file in files_under(site.folder()) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("hush-hush"), "{file:?}");
    }
    let site = site.with_env("POLLD_SECRET_KEY", &new);
    let rekeyed = site.with_env("POLLD_OLD_SECRET_KEY", &old).command(&["rekey"]).output().unwrap();
    assert!(rekeyed.status.success(), "{rekeyed:?}");

    let polld = site.start();
    polld.run_to("succeeded", &following(&upstream, "1").with(json!({"preset": "ACME"})));
    let batch = json!({"defaults": {"preset": "acme"}, "jobs": [{"remote_id": "2"}]});
    polld.assert_ends(&polld.post("/v1/jobs/batch", &batch).ok()["items"][0]["job"].id(), "succeeded");
    assert!(upstream.wait_for("/jobs/*", 2).iter().all(|poll| poll.header("x-key") == Some("hush-hush")));

    upstream.on("/jobs/3", [running()]);
    let id = polld.add(&following(&upstream, "3"));
    assert_eq!(polld.delete("/v1/presets/Acme").status, 204);
    polld.delete("/v1/presets/acme").problem(404, "not_found");
    assert_eq!(polld.post("/v1/jobs", &following(&upstream, "4")).problem(422, "invalid_field")["field"], "preset");
    upstream.on("/jobs/3", [done()]);
    polld.assert_ends(&id, "succeeded");
}

fn a_tenant_saves_only_so_many(site: &Site) {
    let polld = site.start();
    let save = |name: &str| {
        polld.put(&format!("/v1/presets/{name}"), &preset("http://127.0.0.1:9").with(json!({"name": name})))
    };
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let some = |first: usize| (first..110).step_by(4).map(|n| save(&format!("p{n}")).status).collect::<Vec<_>>();
        let savers: Vec<_> = (0..4).map(|first| scope.spawn(move || some(first))).collect();
        savers.into_iter().flat_map(|saver| saver.join().unwrap()).collect()
    });
    assert_eq!([200, 409].map(|wanted| statuses.iter().filter(|status| **status == wanted).count()), [100, 10]);
    save("p0").ok();
    let large = preset("http://127.0.0.1:9").with(json!({"name": "p0", "description": "x".repeat(70_000)}));
    polld.put("/v1/presets/p0", &large).problem(413, "too_large");
}

#[test]
fn a_fixed_var_is_never_shown_or_replaced() {
    let polld = Site::sqlite().start();
    let upstream = Mock::start();
    upstream.on("/jobs/*", [done()]);
    let shown = polld.put("/v1/presets/acme", &preset(&upstream.url)).ok();
    assert_eq!(shown["vars"][0]["value"], "***");
    // What was shown can be edited and saved again.
    polld.put("/v1/presets/acme", &shown.with(json!({"description": "Edited."}))).ok();
    let id = polld.run_to("succeeded", &following(&upstream, "1")).id();
    assert_eq!(upstream.first("/jobs/1").header("x-key"), Some("hush-hush"));

    let played = json!({"job": following(&upstream, "1"), "replies": [done().for_preview()]});
    let previewed = polld.post("/v1/jobs/preview", &played);
    let paths = ["/v1/presets", "/v1/presets?short=true", "/v1/presets/acme", &format!("/v1/jobs/{id}/spec")];
    for reply in paths.map(|path| polld.get(path)).into_iter().chain([previewed]) {
        assert!(
            reply.status == 200 && reply.text().contains("***") && !reply.text().contains("hush"),
            "{}",
            reply.text()
        );
    }
    for (vars, field) in [(json!({"token": "mine"}), "vars.token"), (json!({"size": 1.5}), "vars.size")] {
        let refusal = polld
            .post("/v1/jobs", &following(&upstream, "1").with(json!({"vars": vars})))
            .problem(422, "invalid_field");
        assert_eq!(refusal["field"], field);
    }
}

#[test]
fn a_rerun_that_replaces_its_job_takes_the_preset_as_it_is_now() {
    let polld = Site::sqlite().start();
    let upstream = Mock::start();
    upstream.on("/old", [code(400)]);
    upstream.on("/new", [Reply::json(json!({"id": "1"}))]);
    upstream.on("/jobs/1", [done()]);
    let save = |url: &str| {
        let change = json!({"job": {"submit": {"url": url}, "remote_id": "{{ submit.body.id }}"}});
        polld.put("/v1/presets/acme", &preset(&upstream.url).with(change)).ok()
    };
    let job = json!({"preset": "acme", "base_url": upstream.url, "submit": {}});
    save("old");
    let id = polld.run_to("http_error", &job).id();
    save("new");
    polld.post(&format!("/v1/jobs/{id}/rerun?replace=true"), &job).ok();
    polld.assert_ends(&id, "succeeded");
    assert_eq!(upstream.first("/new").header("x-key"), Some("hush-hush"));
}

#[test]
fn a_preset_that_can_never_work_is_refused_by_its_field() {
    let polld = Site::sqlite().start();
    let good = preset("http://127.0.0.1:9");
    let var = |name: &str, value: Value| json!({"name": name, "description": "", "required": false, "value": value});
    for (change, field) in [
        (json!({"name": "other"}), "name"),
        (json!({"tools": true}), "tools"),
        (json!({"vars": [var("a", json!(1)), var("a", json!(2))]}), "vars[1].name"),
        (json!({"vars": [var("a", json!("***"))]}), "vars[0].value"),
        (json!({"vars": [var("a", json!(1)).with(json!({"type": "string"}))]}), "vars[0].value"),
        (json!({"job": {"base_url": "example.com"}}), "job.base_url"),
        (json!({"job": {"credential": "unknown"}}), "job.credential"),
        (json!({"job": {"progress": "body.a =="}}), "job.progress"),
    ] {
        assert_eq!(polld.put("/v1/presets/acme", &good.with(change)).problem(422, "invalid_field")["field"], field);
    }
    polld.get("/v1/presets/acme").problem(404, "not_found");
    polld.put("/v1/presets/AZURE", &good.with(json!({"name": "AZURE"}))).problem(409, "conflict");
    polld.delete("/v1/presets/azure").problem(409, "conflict");
}

#[test]
fn a_preset_and_its_credential_serve_only_their_tenant() {
    let site = Site::sqlite().with_env("POLLD_API_KEY", &format!("shop={OWNER},lab={OTHER}"));
    let polld = site.start_with(&["--allow-network", "127.0.0.1"]);
    let (owner, other) = (polld.with_key(OWNER), polld.with_key(OTHER));
    let upstream = Mock::start();
    upstream.on("/jobs/1", [done()]);
    owner.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"X-Key": "stored"}}));
    let vars = json!([{"name": "token", "description": "The key.", "required": true}]);
    let change = json!({"vars": vars, "job": {"credential": "vendor"}});
    owner.put("/v1/presets/acme", &preset(&upstream.url).with(change)).ok();
    owner.run_to("succeeded", &following(&upstream, "1"));
    assert_eq!(upstream.first("/jobs/1").header("x-key"), Some("stored"));

    other.get("/v1/presets/acme").problem(404, "not_found");
    other.delete("/v1/presets/acme").problem(404, "not_found");
    other.post("/v1/jobs", &following(&upstream, "1")).problem(422, "invalid_field");
    assert_eq!(other.items("/v1/presets").len() + 1, owner.items("/v1/presets").len());
}
