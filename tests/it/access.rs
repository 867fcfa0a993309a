//! Who may call polld, and what a tenant can see.

use crate::harness::*;

const ANN: &str = "ann-first-key-0123456789abcdef00";
const ANN_AGAIN: &str = "ann-other-key-0123456789abcdef==";
const BOB: &str = "bob-only-key-0123456789abcdef000";

on_both_databases!(a_tenant_cannot_see_or_touch_anothers_jobs, names_and_keys_belong_to_one_tenant);

fn start_with_keys(site: &Site) -> Node {
    let keys = format!("ann={ANN},ann={ANN_AGAIN},bob={BOB}");
    site.with_env("POLLD_API_KEY", &keys).start_with(&["--allow-network", "127.0.0.1/32"])
}

#[test]
fn every_route_of_the_api_needs_a_key() {
    let polld = start_with_keys(&Site::sqlite());
    for path in ["/healthz", "/readyz", "/openapi.json", "/docs"] {
        assert_eq!(polld.get(path).status, 200, "{path}");
    }
    let document = polld.get("/openapi.json").ok();
    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1/")) {
        let methods = ["get", "put", "post", "delete"].into_iter().filter(|method| item.get(method).is_some());
        routes.extend(methods.map(|method| (method.to_uppercase(), path.replace(['{', '}'], ""))));
    }
    assert!(routes.len() >= 29, "{routes:?}");

    let longer = format!("{ANN}0");
    for stranger in [polld.clone(), polld.with_key(&ANN[..31]), polld.with_key(&longer), polld.with_key("")] {
        for (method, path) in &routes {
            stranger.send(method, path, "").problem(401, "unauthorized");
        }
        assert_eq!([stranger.get("/metrics").status, stranger.get("/ui").status], [401, 401]);
    }
    for member in [polld.with_key(ANN_AGAIN), polld.with_header("authorization", &format!("bearer {BOB}"))] {
        member.get("/v1/jobs").ok();
        assert_eq!(member.get("/metrics").status, 200);
    }
    assert!(!polld.stop().contains(ANN));
}

fn a_tenant_cannot_see_or_touch_anothers_jobs(site: &Site) {
    let (polld, upstream, receiver) = (start_with_keys(site), Mock::start(), Mock::start());
    let (ann, bob) = (polld.with_key(ANN), polld.with_key(BOB));
    let fields = json!({
        "labels": {"owner": "ann"}, "upstream": "anns-vendor", "webhook": {"url": receiver.on("/hook", [code(410)])},
        "fetch": [{"name": "log", "when": "true", "request": {"url": upstream.on("/log", [Reply::text("log")])}}],
    });
    let ended = ann.run(&polling(upstream.on("/ended", [failed()])).with(fields.clone())).id();
    let active = ann.add(&polling(upstream.on("/active", [running()])).with(fields).with(every(100.0)));
    ann.delivery(&ended, "failed");
    ann.polled(&active, 1);

    for id in [&ended, &active] {
        for tail in ["", "?wait=1", "/result", "/parts/0", "/history", "/deliveries"] {
            bob.get(&format!("/v1/jobs/{id}{tail}")).problem(404, "not_found");
        }
        for action in ["cancel", "poll", "resume", "redeliver"] {
            bob.act(id, action).problem(404, "not_found");
        }
        bob.delete(&format!("/v1/jobs/{id}")).problem(404, "not_found");
    }
    for filter in [
        "state=failed",
        "label=owner:ann",
        "upstream=anns-vendor",
        "error_code=upstream_failed",
        "delivery=failed",
        "created_after=2020-01-01T00:00:00Z",
    ] {
        assert!(!ann.jobs(filter).is_empty() && bob.jobs(filter).is_empty(), "{filter}");
        for action in ["cancel", "resume", "redeliver"] {
            assert_eq!(bob.send("POST", &format!("/v1/jobs/{action}?{filter}"), "").ok()["count"], 0);
        }
    }
    let anns_page = ann.get("/v1/jobs?limit=1").ok();
    assert!(bob.items(&format!("/v1/jobs?cursor={}", anns_page["next_cursor"].text())).is_empty());
    assert!(bob.items("/v1/upstreams").is_empty());
    bob.get("/v1/upstreams/anns-vendor").problem(404, "not_found");
    assert!(!bob.get("/metrics").text().contains("anns-vendor"));

    let untouched = json!([{"state": "polling", "attempts": 1}, {"state": "failed", "run": 1}]);
    assert_has(&json!(polld.with_key(ANN_AGAIN).jobs("")), untouched);
    assert_eq!(receiver.count("/hook"), 1);
}

fn names_and_keys_belong_to_one_tenant(site: &Site) {
    let (polld, upstream, receiver) = (start_with_keys(site), Mock::start(), Mock::start());
    let (ann, bob) = (polld.with_key(ANN), polld.with_key(BOB));
    let credential = |key: &str| json!({"origins": [upstream.url], "headers": {"X-Key": key}});
    let fields = json!({"credential": "shared", "upstream": "shared", "idempotency_key": "shared"});
    let job = polling(upstream.on("/job", [done()])).with(fields).with(receiver.as_receiver());
    ann.set_credential("shared", credential("ann's"));
    ann.set_upstream("shared", json!({"paused": true}));
    let anns = ann.add(&job);

    assert!(bob.items("/v1/credentials").is_empty());
    bob.get("/v1/credentials/shared").problem(404, "not_found");
    bob.post("/v1/jobs", &job).problem(422, "invalid_field");
    bob.delete("/v1/credentials/shared");
    bob.delete("/v1/upstreams/shared");
    bob.set_credential("shared", credential("bob's"));
    bob.set_upstream("shared", json!({"paused": false}));
    let anns_secret = ann.webhook_secret();
    bob.send("POST", "/v1/webhook-secret/rotate", "").ok();
    assert_ne!(bob.run_to("succeeded", &job).id(), anns);
    let bobs_hook = receiver.first("/hook");
    assert!(bobs_hook.is_signed_by(&bob.webhook_secret()) && !bobs_hook.is_signed_by(&anns_secret));

    assert_has(&ann.upstream("shared"), json!({"paused": true, "active_jobs": 1}));
    ann.set_upstream("shared", json!({"paused": false}));
    assert_eq!(receiver.wait_for("/hook", 2)[1].event(&anns_secret)["data"]["id"], anns);
    let keys: Value = upstream.seen("/job").iter().map(|poll| json!(poll.header("x-key"))).collect();
    assert_eq!(keys, json!(["bob's", "ann's"]));
}

#[test]
fn local_mode_answers_only_to_its_own_names_and_pages() {
    let (polld, upstream) = (polld(), Mock::start());
    let port = polld.address().rsplit(':').next().unwrap();
    for (header, value, status) in [
        ("host", format!("localhost:{port}"), 200),
        ("host", format!("LOCALHOST:{port}"), 200),
        ("host", format!("[::1]:{port}"), 200),
        ("host", format!("rebound.test:{port}"), 403),
        ("host", format!("localhost.rebound.test:{port}"), 403),
        ("host", format!("127.0.0.1.rebound.test:{port}"), 403),
        ("origin", polld.url.clone(), 200),
        ("origin", upstream.url.clone(), 403),
        ("origin", "null".to_owned(), 403),
    ] {
        assert_eq!(polld.with_header(header, &value).get("/v1/jobs").status, status, "{header}: {value}");
    }
    polld
        .with_header("origin", "https://other.test")
        .post("/v1/jobs", &polling(&upstream.url))
        .problem(403, "forbidden");
    assert!(polld.jobs("").is_empty());
}

#[test]
fn behind_a_gateway_any_host_will_do_but_not_any_origin() {
    let polld = Site::sqlite().start_with(&["--no-auth"]);
    let through_gateway = polld.with_header("host", "polld.test");
    through_gateway.get("/v1/jobs").ok();
    through_gateway.with_header("origin", "http://polld.test").get("/v1/jobs").ok();
    through_gateway.with_header("origin", "http://other.test").get("/v1/jobs").problem(403, "forbidden");
}

#[test]
fn an_unsafe_or_broken_configuration_stops_the_start() {
    for (flags, named) in [
        (["--listen", "0.0.0.0:0"], "--no-auth"),
        (["--listen=127.0.0.1:0", "--api-key=no-tenant"], "--api-key"),
        (["--listen=127.0.0.1:0", "--allow-network=everything"], "--allow-network"),
        (["--listen=127.0.0.1:0", "--database-url=mysql://db.test/polld"], "postgres://"),
        (["--listen=127.0.0.1:0", "--ca-file=absent.pem"], "absent.pem"),
        (["--listen=127.0.0.1:0", "--secret-key=short"], "keygen"),
    ] {
        let said = Site::sqlite().spawn(&["serve", flags[0], flags[1]]).refusal();
        assert!(said.contains(named), "{flags:?}: {said}");
    }
}
