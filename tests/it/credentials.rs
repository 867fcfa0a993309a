//! Named credentials, and OAuth2 client credentials.

mod login;

use base64::Engine;

use crate::harness::*;

on_both_databases!(
    a_credential_can_be_replaced_and_removed_under_a_running_job,
    a_repeated_registration_finds_its_job_after_the_credential_has_gone,
);

/// Stores the credential `vendor`, whose tokens come from `issuer`, and returns the field that names it.
fn use_oauth2(polld: &Api, upstream: &Mock, issuer: &Mock) -> Value {
    let oauth2 = json!({"token_url": issuer.at("/token"), "client_id": "me", "client_secret": "pw", "scope": "a b"});
    polld.set_credential("vendor", json!({"origins": [upstream.url], "oauth2": oauth2}));
    json!({"credential": "vendor"})
}

fn token(number: usize, expires_in: u32) -> Reply {
    Reply::json(json!({"access_token": format!("token-{number}"), "token_type": "bearer", "expires_in": expires_in}))
}

fn accept_only(upstream: &Mock, route: &str, token: &'static str, reply: Reply) -> String {
    upstream.answer(route, move |request, _| match request.header("authorization") {
        Some(sent) if sent == format!("Bearer {token}") => reply.clone(),
        _ => code(401),
    })
}

fn a_credential_can_be_replaced_and_removed_under_a_running_job(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let keyed = |key: &str| json!({"origins": [upstream.url], "headers": {"x-key": key}, "query": {"key": key}});
    polld.set_credential("vendor", keyed("{{ first }}"));
    let fields = json!({"credential": "vendor", "headers": {"X-Key": "the job's"}, "poll": {"query": {"own": "1"}}});
    let id = polld.add(&polling(upstream.on("/job", [running()])).with(fields));
    let first = upstream.first("/job");
    assert_eq!(first.headers.get_all("x-key").iter().collect::<Vec<_>>(), ["{{ first }}"]);
    assert_eq!(first.query, json!({"key": "{{ first }}", "own": "1"}));

    polld.set_credential("vendor", keyed("second"));
    until("the new key is sent", || upstream.seen("/job").last().unwrap().header("x-key") == Some("second"));
    assert_has(&json!(polld.items("/v1/credentials")), json!([{"name": "vendor", "origins": [upstream.url]}]));

    polld.delete("/v1/credentials/vendor").expect(204);
    polld.get("/v1/credentials/vendor").problem(404, "not_found");
    polld.assert_ends(&id, "credential_error");

    polld.set_credential("vendor", keyed("third"));
    upstream.on("/job", [code(401), done()]);
    for expected in ["credential_error", "succeeded"] {
        polld.act(&id, "resume").ok();
        polld.assert_ends(&id, expected);
    }
}

fn a_repeated_registration_finds_its_job_after_the_credential_has_gone(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    polld.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"x-key": "key"}}));
    let job =
        polling(upstream.on("/job", [done()])).with(json!({"credential": "vendor", "idempotency_key": "order-1"}));
    let id = polld.add(&job);
    polld.delete("/v1/credentials/vendor").expect(204);

    assert_has(&polld.post("/v1/jobs", &job).ok(), json!({"id": id}));
    for other in [json!({"idempotency_key": "order-2"}), json!({"labels": {"another": "job"}})] {
        let refusal = polld.post("/v1/jobs", &job.clone().with(other)).problem(422, "invalid_field");
        assert_has(&refusal, json!({"field": "credential"}));
    }
}

#[test]
fn jobs_share_one_token_and_one_renewal() {
    let (polld, upstream, issuer) = (polld(), Mock::start(), Mock::start());
    issuer.answer("POST /token", |_, earlier| token(earlier, 3600).after(0.2));
    let job = polling(upstream.at("/job")).with(use_oauth2(&polld, &upstream, &issuer));
    for (valid, requests) in [("token-0", 1), ("token-1", 2)] {
        accept_only(&upstream, "/job", valid, done());
        polld.assert_all_end(&polld.add_all(vec![job.clone(); 12]), "succeeded");
        assert_eq!(issuer.count("/token"), requests);
    }

    let asked = issuer.first("/token");
    assert_has(&asked.form(), json!({"grant_type": "client_credentials", "scope": "a b"}));
    let basic = format!("Basic {}", base64::engine::general_purpose::STANDARD.encode("me:pw"));
    assert!(asked.header("authorization") == Some(&basic) || asked.form()["client_secret"] == "pw", "{asked:?}");

    upstream.on("/refusing", [code(401)]);
    polld.run_to("credential_error", &job.with(json!({"poll": {"url": upstream.at("/refusing")}})));
    assert_eq!(upstream.count("/refusing"), 2, "a token is renewed once after a 401");
}

#[test]
fn an_expiring_token_is_renewed_without_waiting_for_a_401() {
    let (polld, upstream, issuer) = (polld(), Mock::start(), Mock::start());
    issuer.answer("/token", |_, earlier| token(earlier, 2));
    upstream.answer(
        "/job",
        |poll, _| if poll.header("authorization") == Some("Bearer token-0") { running() } else { done() },
    );
    polld.run_to("succeeded", &polling(upstream.at("/job")).with(use_oauth2(&polld, &upstream, &issuer)));
}

#[test]
fn a_submit_is_repeated_after_a_401_to_a_stale_token() {
    let (polld, upstream, issuer) = (polld(), Mock::start(), Mock::start());
    issuer.answer("/token", |_, earlier| token(earlier, 3600));
    upstream.on("/job", [done()]);
    let submit = json!({"submit": {"url": accept_only(&upstream, "/start", "token-1", accepted("/job"))}});
    polld.run_to("succeeded", &job(submit).with(use_oauth2(&polld, &upstream, &issuer)));
    assert_eq!(upstream.paths(), ["/start", "/start", "/job"]);
}

#[test]
fn an_outage_of_the_token_endpoint_is_transient_and_a_refusal_is_final() {
    let polld = polld();
    let invalid_client = Reply::json(json!({"error": "invalid_client"})).code(401);
    for (replies, expected, paths) in [
        (vec![code(503), Reply::dropped(), token(0, 3600)], "succeeded", vec!["/start", "/job"]),
        (vec![invalid_client], "credential_error", vec![]),
    ] {
        let (upstream, issuer) = (Mock::start(), Mock::start());
        issuer.on("/token", replies);
        upstream.on("/job", [done()]);
        let submit =
            json!({"submit": {"url": upstream.on("/start", [accepted("/job")])}, "retry": {"max_retries": 100}});
        polld.run_to(expected, &job(submit).with(use_oauth2(&polld, &upstream, &issuer)));
        assert_eq!(upstream.paths(), paths);
    }
}
