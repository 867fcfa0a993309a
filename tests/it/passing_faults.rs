//! Refusals that concern a credential: which of them pass, and which end a job as `credential_error`.

use crate::harness::*;

fn job_with_token_from(polld: &Api, issuer: &Mock, upstream: &Mock) -> Value {
    let oauth2 = json!({"token_url": issuer.at("/token"), "client_id": "me", "refresh_token": "first"});
    polld.set_credential("vendor", json!({"origins": [upstream.url], "oauth2": oauth2}));
    polling(upstream.on("/job", [done()])).with(json!({"credential": "vendor"}))
}

fn invalid_grant() -> Reply {
    Reply::json(json!({"error": "invalid_grant", "error_description": "busy with another request"})).code(400)
}

fn granted() -> Reply {
    Reply::json(json!({"access_token": "good"}))
}

#[test]
fn a_refusal_that_passes_costs_no_job_a_retry() {
    let (polld, issuer, upstream) = (polld(), Mock::start(), Mock::start());
    issuer.on("/token", [invalid_grant(), invalid_grant(), granted()]);
    let job = job_with_token_from(&polld, &issuer, &upstream).with(json!({"retry": {"max_retries": 0}}));
    polld.assert_all_end(&polld.add_all(vec![job; 20]), "succeeded");
    let asked = issuer.seen("/token");
    assert_eq!(asked.len(), 3);
    assert_apart(asked[0].at, asked[2].at, 1.5);
}

#[test]
fn a_refusal_that_lasts_ends_the_job_in_the_endpoints_words() {
    let (polld, issuer, upstream) = (polld(), Mock::start(), Mock::start());
    issuer.on("/token", [invalid_grant()]);
    let job = polld.run_to("credential_error", &job_with_token_from(&polld, &issuer, &upstream));
    assert!(job["error"]["message"].text().contains("busy with another request"), "{job}");
    assert_eq!([issuer.count("/token"), upstream.count("/job")], [4, 0]);
}

#[test]
fn a_bare_429_is_waited_out_and_uses_up_no_retries() {
    let (polld, issuer, upstream) = (polld(), Mock::start(), Mock::start());
    issuer.on("/token", [code(429), code(429), code(429), granted()]);
    let retry = json!({"retry": {"strategy": "fixed", "base_delay_seconds": 0.1}});
    let job = job_with_token_from(&polld, &issuer, &upstream).with(retry);
    polld.assert_all_end(&polld.add_all(vec![job; 5]), "succeeded");
    let asked = issuer.seen("/token");
    assert_apart(asked[0].at, asked[3].at, 3.5);
}

#[test]
fn a_rotated_token_that_waits_for_the_database_is_stored_before_another_node_refreshes() {
    let Some(cluster) = Cluster::private() else { return };
    let site = Site::in_cluster(&cluster);
    let (nodes, issuer, upstream, gate) = ([site.start(), site.start()], Mock::start(), Mock::start(), Gate::default());
    let rotated = Reply::json(json!({"access_token": "good", "refresh_token": "second"}));
    issuer.on("/token", [rotated.behind(&gate), invalid_grant()]);
    let job = job_with_token_from(&nodes[0], &issuer, &upstream);
    let ids = nodes.each_ref().map(|node| node.add_all(vec![job.clone(); 5]));
    issuer.first("/token");
    cluster.crash();
    gate.open();
    until("a node has noticed", || nodes[0].get("/readyz").status == 503);
    cluster.start();
    nodes[0].wait_until_ready();
    nodes[0].assert_all_end(&ids.concat(), "succeeded");
    assert_eq!(issuer.count("/token"), 1);
}

fn store_aws_key(polld: &Api, upstream: &Mock, id: &str) {
    let key = json!({"access_key_id": id, "secret_access_key": "hush", "region": "eu-north-1", "service": "s3"});
    polld.set_credential("aws", json!({"origins": [upstream.url], "aws": key}));
}

fn s3_error(code: u16, name: &str) -> Reply {
    Reply::bytes("application/xml", format!("<Error><Code>{name}</Code></Error>")).code(code)
}

#[test]
fn only_a_key_that_aws_refuses_is_a_credential_error() {
    let (polld, upstream) = (polld(), Mock::start());
    store_aws_key(&polld, &upstream, "AKIAOLD");
    let signed = |url: String| polling(url).with(json!({"credential": "aws"}));
    let expired = upstream.on("/expired", [s3_error(400, "ExpiredToken")]);
    polld.run_to("credential_error", &signed(expired.clone()));
    polld.run_to("credential_error", &signed(upstream.at("/job")).with(json!({"submit": {"url": expired}})));
    polld.run_to("http_error", &signed(upstream.on("/denied", [s3_error(403, "AccessDenied")])));
}

#[test]
fn an_aws_key_that_was_replaced_in_mid_request_is_tried_again() {
    let (polld, upstream, gate) = (polld(), Mock::start(), Gate::default());
    store_aws_key(&polld, &upstream, "AKIAOLD");
    let url = upstream.on("/job", [s3_error(400, "ExpiredToken").behind(&gate), done()]);
    let id = polld.add(&polling(url).with(json!({"credential": "aws"})));
    upstream.first("/job");
    store_aws_key(&polld, &upstream, "AKIANEW");
    gate.open();
    polld.assert_ends(&id, "succeeded");
    assert!(upstream.seen("/job")[1].header("authorization").unwrap().contains("AKIANEW"));
}

#[test]
fn a_link_presigned_in_the_older_form_is_not_signed_again() {
    let (polld, upstream) = (polld(), Mock::start());
    store_aws_key(&polld, &upstream, "AKIAOLD");
    let url = format!("{}?AWSAccessKeyId=theirs&Expires=9&Signature=a%2Bb", upstream.on("/job", [done()]));
    polld.run_to("succeeded", &polling(url).with(json!({"credential": "aws"})));
    let sent = upstream.first("/job");
    assert_eq!((sent.header("authorization"), sent.query["Signature"].text()), (None, "a+b"));
}
