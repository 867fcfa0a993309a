//! Renewing OAuth2 tokens, and the refresh grant.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use crate::harness::*;

on_both_databases!(a_rotated_refresh_token_outlives_a_crash_and_an_unchanged_put);
on_postgres!(two_nodes_never_send_one_refresh_token_twice);
on_postgres!(a_revoked_token_taken_from_another_node_does_not_count_as_the_renewal);

/// Issues `access-N` and `refresh-N` for `refresh-(N-1)`, and revokes everything when it is sent any other.
struct Rotation {
    issuer: Mock,
    upstream: Mock,
    /// The one access token that the upstream takes.
    valid: Arc<Mutex<String>>,
}

impl Rotation {
    fn start() -> Rotation {
        let rotation = Rotation { issuer: Mock::start(), upstream: Mock::start(), valid: Arc::default() };
        let valid = rotation.valid.clone();
        rotation.issuer.answer("POST /token", move |request, earlier| {
            if request.form()["refresh_token"] != format!("refresh-{earlier}") {
                return Reply::json(json!({"error": "invalid_grant"})).code(400);
            }
            let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", earlier + 1));
            *valid.lock().unwrap() = format!("Bearer {access}");
            Reply::json(json!({"access_token": access, "refresh_token": refresh, "expires_in": 3600})).after(0.3)
        });
        let valid = rotation.valid.clone();
        rotation.upstream.answer("/job", move |request, _| {
            if request.header("authorization") == Some(&valid.lock().unwrap()) { done().after(0.05) } else { code(401) }
        });
        rotation
    }

    fn store_credential(&self, polld: &Api) {
        let oauth2 = json!({"token_url": self.issuer.at("/token"), "client_id": "me", "refresh_token": "refresh-0"});
        polld.set_credential("vendor", json!({"origins": [self.upstream.url], "oauth2": oauth2}));
    }

    fn job(&self) -> Value {
        polling(self.upstream.at("/job")).with(json!({"credential": "vendor"}))
    }

    fn revoke_access_token(&self) {
        self.valid.lock().unwrap().clear();
    }
}

fn a_rotated_refresh_token_outlives_a_crash_and_an_unchanged_put(site: &Site) {
    let (polld, rotation) = (site.start(), Rotation::start());
    rotation.store_credential(&polld);
    polld.run_to("succeeded", &rotation.job());
    polld.kill();

    let polld = site.start();
    rotation.store_credential(&polld);
    rotation.revoke_access_token();
    polld.run_to("succeeded", &rotation.job());
    let forms: Value = rotation.issuer.seen("/token").iter().map(|request| request.form()).collect();
    let form = |token| json!({"grant_type": "refresh_token", "refresh_token": token, "client_id": "me"});
    assert_eq!(forms, json!([form("refresh-0"), form("refresh-1")]));
    assert!(!polld.get("/v1/credentials").text().contains("refresh-") && !polld.stop().contains("refresh-"));
}

#[test]
fn a_command_with_no_server_writes_the_rotated_token_to_its_file() {
    let (site, rotation) = (Site::sqlite(), Rotation::start());
    let file = |token: &str| {
        let (origin, url) = (&rotation.upstream.url, rotation.issuer.at("/token"));
        let oauth2 = format!(r#"{{"refresh_token" : "{token}", "token_url": "{url}", "client_id": "refresh-0"}}"#);
        format!("{{\"origins\": [\"{origin}\"],\n  \"oauth2\": {oauth2}}}\n")
    };
    let (path, url) = (site.folder().join("vendor.json"), rotation.upstream.at("/job"));
    std::fs::write(&path, file("refresh-0")).unwrap();
    std::fs::write(site.folder().join("job.json"), polling(format!("{url}?sku={{{{ row.sku }}}}")).to_string())
        .unwrap();
    std::fs::write(site.folder().join("rows.csv"), "sku\n1\n").unwrap();
    let (wait, run) = (["wait", url.as_str()], ["run", "job.json", "--rows", "rows.csv"]);
    for (command, saved) in [(&wait[..], "refresh-1"), (&run[..], "refresh-2"), (&wait[..], "refresh-3")] {
        let output = site.command(command).args(["--credential", "vendor.json"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), file(saved));
    }

    rotation.upstream.on("/job", [running()]);
    let mut waiting = site.command(&wait).args(["--credential", "vendor.json"]).stderr(Stdio::null()).spawn().unwrap();
    until("it is saved while the job runs", || std::fs::read_to_string(&path).unwrap() == file("refresh-4"));
    waiting.kill().unwrap();
    waiting.wait().unwrap();
}

fn two_nodes_never_send_one_refresh_token_twice(site: &Site) {
    let (nodes, rotation) = ([site.start(), site.start()], Rotation::start());
    rotation.store_credential(&nodes[0]);
    for round in 1..=3 {
        rotation.revoke_access_token();
        let ids = nodes.each_ref().map(|node| node.add_all(vec![rotation.job(); 10]));
        nodes[0].assert_all_end(&ids.concat(), "succeeded");
        assert_eq!(rotation.issuer.count("/token"), round);
    }
}

fn a_revoked_token_taken_from_another_node_does_not_count_as_the_renewal(site: &Site) {
    let (behind, rotation) = (site.start(), Rotation::start());
    rotation.store_credential(&behind);
    behind.run_to("succeeded", &rotation.job());

    // It is stopped so that the other node is the one to run the job, and to get the second token.
    behind.process.signal("STOP");
    let other = site.start();
    rotation.revoke_access_token();
    other.run_to("succeeded", &rotation.job());
    other.stop();
    behind.process.signal("CONT");

    rotation.revoke_access_token();
    behind.run_to("succeeded", &rotation.job());
    assert_eq!(rotation.issuer.count("/token"), 3);
}

#[test]
fn a_renewal_that_fails_or_hangs_leaves_the_good_token_in_use() {
    let polld = polld();
    let refusal = Reply::json(json!({"error": "invalid_client"})).code(401);
    let cases = [refusal, Reply::hang()].map(|renewal| {
        let (upstream, issuer) = (Mock::start(), Mock::start());
        let token_url = issuer.on("/token", [Reply::json(json!({"access_token": "good", "expires_in": 12})), renewal]);
        let oauth2 = json!({"token_url": token_url, "client_id": "me", "client_secret": "pw"});
        let name = issuer.address.port().to_string();
        polld.set_credential(&name, json!({"origins": [upstream.url], "oauth2": oauth2}));
        let id = polld.add(&polling(upstream.on("/job", [running()])).with(json!({"credential": name})));
        (upstream, issuer, id)
    });
    for (upstream, issuer, id) in &cases {
        issuer.wait_for("/token", 2);
        upstream.on("/job", [running(), running(), done()]);
        polld.assert_ends(id, "succeeded");
    }
}

#[test]
fn params_join_the_token_request_and_the_token_can_go_in_another_header() {
    let (polld, upstream, issuer) = (polld(), Mock::start(), Mock::start());
    let token_url = issuer.on("/token", [code(404), Reply::json(json!({"access_token": "t", "expires_in": -1}))]);
    let oauth2 = json!({
        "token_url": token_url, "client_id": "me", "client_secret": "pw",
        "params": {"audience": "a&b", "ttl": 60}, "token_header": "X-Token",
    });
    polld.set_credential("vendor", json!({"origins": [upstream.url], "oauth2": oauth2}));
    let url = upstream.on("/job", [running(), running(), done()]);
    polld.run_to("succeeded", &polling(url).with(json!({"credential": "vendor"})));

    assert_eq!(issuer.count("/token"), 2);
    assert_has(
        &issuer.first("/token").form(),
        json!({"grant_type": "client_credentials", "audience": "a&b", "ttl": "60"}),
    );
    let poll = upstream.first("/job");
    assert_eq!([poll.header("x-token"), poll.header("authorization")], [Some("t"), None]);
}
