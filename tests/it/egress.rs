//! Where polld will connect, and how. Every address here is that of one of the test's own mocks.

use std::net::Ipv4Addr;

use crate::harness::*;

/// A node that may reach the first mock's address, and not the second's.
fn guarded() -> (Node, Mock, Mock) {
    let polld = Site::sqlite().start_with(&["--no-auth", "--allow-network", "127.0.0.2/32"]);
    (polld, Mock::start_at(Ipv4Addr::new(127, 0, 0, 2)), Mock::start())
}

fn literal_spellings(mock: &Mock) -> [String; 6] {
    ["127.0.0.1", "127.1", "0x7f.0.0.1", "0177.0.0.1", "2130706433", "[::ffff:7f00:1]"]
        .map(|host| format!("http://{host}:{}/", mock.address.port()))
}

fn by_name(mock: &Mock) -> String {
    format!("http://localhost:{}/", mock.address.port())
}

fn no_retries() -> Value {
    json!({"retry": {"max_retries": 0}})
}

#[test]
fn a_forbidden_literal_is_refused_at_registration() {
    let (polld, allowed, forbidden) = guarded();
    let good = polling(allowed.on("/job", [done()]));
    polld.run_to("succeeded", &good);
    for url in literal_spellings(&forbidden) {
        for (field, fields) in [
            ("poll.url", json!({"poll": {"url": url}})),
            ("submit.url", json!({"submit": {"url": url}})),
            ("cancel.url", json!({"cancel": {"url": url}})),
            ("fetch[0].request.url", json!({"fetch": [{"name": "f", "request": {"url": url}}]})),
            ("webhook.url", json!({"webhook": {"url": url}})),
        ] {
            assert_eq!(polld.post("/v1/jobs", &good.with(fields)).problem(422, "invalid_field")["field"], field);
        }
    }
    let ended = polld.run(&polling(allowed.on("/failed", [failed()]))).id();
    let elsewhere = json!({"poll": {"url": forbidden.url}});
    polld.post(&format!("/v1/jobs/{ended}/resume"), &elsewhere).problem(422, "invalid_field");
    assert_eq!(forbidden.connections(), 0);
}

#[test]
fn an_upstream_cannot_lead_polld_to_a_forbidden_address() {
    let (polld, allowed, forbidden) = guarded();
    for url in literal_spellings(&forbidden).into_iter().chain([by_name(&forbidden)]) {
        allowed.on("/second", [code(307).header("location", &url)]);
        let redirected = polling(allowed.on("/first", [code(302).header("location", "/second")]));
        let located = job(json!({"submit": {"url": allowed.on("/start", [accepted(&url)])}}));
        let linked = polling(allowed.on("/job", [Reply::json(json!({"status": "done", "file": url}))]))
            .with(json!({"fetch": [{"name": "file", "request": {"url": "{{ poll.body.file }}"}}]}));
        polld.assert_all_end(&polld.add_all([redirected, located, linked]), "blocked_address");
    }
    assert_eq!(forbidden.connections(), 0);
}

#[test]
fn a_name_is_judged_by_the_address_that_it_resolves_to() {
    let (polld, allowed, forbidden) = guarded();
    let (good, url) = (polling(allowed.on("/job", [done()])), by_name(&forbidden));
    // `localhost` is the one name that resolves everywhere, and polld may know it without asking.
    let unless_refused = |reply: Response| (reply.status != 422).then(|| reply.expect(201).id());

    if let Some(id) = unless_refused(polld.post("/v1/jobs", &polling(&url))) {
        polld.assert_ends(&id, "blocked_address");
    }
    let hooked = good.with(json!({"webhook": {"url": url, "retry_schedule": [0.1]}}));
    if let Some(id) = unless_refused(polld.post("/v1/jobs", &hooked)) {
        assert!(polld.delivery(&id, "failed")["attempts"][0]["error"].is_string());
    }
    let oauth2 = json!({"token_url": url, "client_id": "me", "client_secret": "s"});
    if polld.put("/v1/credentials/inside", &json!({"origins": [allowed.url], "oauth2": oauth2})).status != 422 {
        polld.run_to("blocked_address", &good.with(json!({"credential": "inside"})));
    }
    assert_eq!(forbidden.connections(), 0);
}

#[test]
fn a_stored_job_obeys_the_rule_in_force() {
    let (site, upstream, receiver) = (Site::sqlite(), Mock::start(), Mock::start());
    let polld = site.start();
    polld.set_upstream(&upstream.name, json!({"paused": true}));
    let id =
        polld.add(&polling(&upstream.url).with(json!({"webhook": {"url": receiver.url, "retry_schedule": [0.1]}})));
    polld.stop();

    let polld = site.start_with(&["--no-auth"]);
    polld.set_upstream(&upstream.name, json!({"paused": false}));
    polld.assert_ends(&id, "blocked_address");
    polld.delivery(&id, "failed");
    assert_eq!((upstream.connections(), receiver.connections()), (0, 0));
}

#[test]
fn https_needs_a_trusted_root_and_the_right_name() {
    let (ours, misnamed) = (Authority::certifying("127.0.0.1"), Authority::certifying("other.test"));
    let (upstream, impostor) = (Mock::start_https(&ours), Mock::start_https(&misnamed));
    let job = polling(upstream.on("/job", [running(), done()])).with(no_retries());

    let refused = polld().run_to("retries_exhausted", &job);
    assert!(refused["error"]["message"].text().to_lowercase().contains("certificate"), "{refused}");
    assert!(upstream.paths().is_empty());

    let site = Site::sqlite();
    let roots = [&misnamed, &ours].map(|authority| std::fs::read_to_string(authority.root_file()).unwrap());
    std::fs::write(site.folder().join("roots.pem"), roots.concat()).unwrap();
    let polld = site.start_with(&["--ca-file", "roots.pem"]);
    let id = polld.run_to("succeeded", &job.with(upstream.as_receiver())).id();
    polld.delivery(&id, "delivered");
    polld.run_to("retries_exhausted", &polling(&impostor.url).with(no_retries()));
    assert!(impostor.connections() > 0 && impostor.paths().is_empty());
}

#[test]
fn plain_http_goes_through_the_proxy() {
    let (proxy, direct) = (Mock::start(), Mock::start());
    proxy.on("/job", [done()]);
    proxy.on("/hook", [code(204)]);
    proxy.on("/inward", [code(302).header("location", &direct.url)]);
    let polld = Site::sqlite().with_env("NO_PROXY", "*").start_with(&["--no-auth", "--proxy", &proxy.url]);

    let hook = json!({"webhook": {"url": "http://receiver.test/hook"}});
    polld.run_to("succeeded", &polling("http://vendor.test/job").with(hook));
    assert_eq!(proxy.first("/job").header("host"), Some("vendor.test"));
    assert_eq!(proxy.first("/hook").header("host"), Some("receiver.test"));

    polld.post("/v1/jobs", &polling(&direct.url)).problem(422, "invalid_field");
    polld.run_to("blocked_address", &polling("http://vendor.test/inward"));
    assert_eq!((proxy.count("*"), direct.connections()), (3, 0));
}

#[test]
fn https_is_tunnelled_through_the_proxy() {
    let authority = Authority::certifying("vendor.test");
    let upstream = Mock::start_https(&authority);
    upstream.on("/job", [done()]);
    let proxy = Relay::tunnelling_to(upstream.name.clone());
    let proxy_url = format!("http://gate:open@{}", proxy.address);
    let polld = Site::sqlite().start_with(&["--no-auth", "--proxy", &proxy_url, "--ca-file", authority.root_file()]);

    assert_eq!(polld.run_to("succeeded", &polling("https://vendor.test/job"))["upstream"], "vendor.test");
    let tunnel = &proxy.tunnels()[0];
    assert!(tunnel.starts_with("CONNECT vendor.test:443 ") && tunnel.contains("Basic Z2F0ZTpvcGVu"), "{tunnel}");
    assert_eq!(upstream.first("/job").header("proxy-authorization"), None);
}

#[test]
fn proxy_variables_are_ignored() {
    let (proxy, upstream) = (Mock::start(), Mock::start());
    let names = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let polld = names.iter().fold(Site::sqlite(), |site, name| site.with_env(name, &proxy.url)).start();
    let job = polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(upstream.as_receiver()));
    polld.delivery(&job.id(), "delivered");
    assert_eq!(proxy.connections(), 0);
}
