//! Links that open a job's downloads with no key.

use crate::harness::*;

const KEY: &str = "the-key-of-the-shop-0123456789abc";

fn start_with_key(site: &Site, more: &[&str]) -> Node {
    let key = format!("shop={KEY}");
    site.start_with(&[&["--api-key", &key, "--allow-network", "127.0.0.0/8"], more].concat())
}

/// Each part holds its own path.
fn job_with_parts(upstream: &Mock, count: usize) -> Value {
    upstream.answer("/file/*", |request, _| Reply::text(&request.path));
    let ended = Reply::json(json!({"status": "done", "files": (0..count).collect::<Vec<_>>()}));
    let fetch = json!([{"name": "file", "for_each": "poll.body.files", "request": {"url": "file/{{ item }}"}}]);
    polling(upstream.on("/job", [ended])).with(json!({"base_url": upstream.url, "fetch": fetch}))
}

on_both_databases!(a_link_opens_its_one_download_with_no_key_and_outlives_a_restart);

fn a_link_opens_its_one_download_with_no_key_and_outlives_a_restart(site: &Site) {
    let (node, upstream) = (start_with_key(site, &[]), Mock::start());
    let id = node.with_key(KEY).run_to("succeeded", &job_with_parts(&upstream, 2)).id();
    node.act(&id, "links").problem(401, "unauthorized");
    let links = node.with_key(KEY).act(&id, "links").ok();
    node.kill();

    let node = start_with_key(site, &["--log-level", "trace"]);
    let second = links["parts"][1].text();
    assert_eq!(node.get(links["result"].text()).ok()["status"], "done");
    assert_eq!([node.get(links["parts"][0].text()).text(), node.get(second).text()], ["/file/0", "/file/1"]);
    let tail = node.with_header("range", "bytes=5-").get(second);
    assert_eq!((tail.status, tail.text(), tail.header("cache-control")), (206, "/1".into(), "private, no-cache"));

    let token = second.strip_prefix("/v1/links/").unwrap();
    let other_letter = if token.starts_with('A') { 'B' } else { 'A' };
    for altered in [format!("{other_letter}{}", &token[1..]), format!("{token}A"), token[..40].into(), "%ff".into()] {
        node.get(&format!("/v1/links/{altered}")).problem(404, "not_found");
    }
    node.with_key(KEY).delete(&format!("/v1/jobs/{id}")).expect(204);
    node.get(second).problem(404, "not_found");
    let log = node.stop();
    assert!(log.contains("/v1/links/…") && !log.contains(&token[1..30]), "{log}");
}

#[test]
fn a_link_ends_with_its_time_and_with_its_run() {
    let (polld, upstream, gate) = (polld(), Mock::start(), Gate::default());
    let id = polld.run_to("upstream_failed", &polling(upstream.on("/job", [failed(), done().behind(&gate)]))).id();
    let brief = polld.post(&format!("/v1/jobs/{id}/links"), &json!({"expires_in": 1})).ok();
    let lasting = polld.act(&id, "links").ok();
    until("the brief link has expired", || polld.get(brief["result"].text()).status == 404);
    assert_eq!(polld.get(lasting["result"].text()).ok()["status"], "failed");

    polld.act(&id, "resume").ok();
    polld.act(&id, "links").problem(409, "conflict");
    polld.get(lasting["result"].text()).problem(404, "not_found");
    gate.open();
    polld.assert_ends(&id, "succeeded");
    polld.get(lasting["result"].text()).problem(404, "not_found");
    assert_eq!(polld.get(polld.act(&id, "links").ok()["result"].text()).ok()["status"], "done");
}

#[test]
fn a_link_ends_with_its_tenant() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let node = start_with_key(&site, &[]);
    let id = node.with_key(KEY).run_to("succeeded", &job_with_parts(&upstream, 0)).id();
    let links = node.with_key(KEY).act(&id, "links").ok();
    node.kill();
    site.start_with(&["--api-key", &format!("another={KEY}")]).get(links["result"].text()).problem(404, "not_found");
}

#[test]
fn links_that_cannot_be_made_are_refused_by_their_field() {
    let (polld, upstream) = (polld(), Mock::start());
    let path = format!("/v1/jobs/{}/links", polld.run(&job_with_parts(&upstream, 0)).id());
    for expires_in in [json!(0), json!(-1), json!(604_801), json!("1h")] {
        let refused = polld.post(&path, &json!({"expires_in": expires_in}));
        assert_eq!(refused.problem(422, "invalid_field")["field"], "expires_in");
    }
}

#[test]
fn a_webhook_that_asks_for_links_gets_one_for_every_part() {
    let polld = Site::sqlite().start_with(&["--public-url", "https://polld.test/base"]);
    let (upstream, receiver) = (Mock::start(), Mock::start());
    let hook = |path, links| json!({"webhook": {"url": receiver.on(path, [code(204)]), "links": links}});
    polld.add(&job_with_parts(&upstream, 101).with(hook("/linked", true)));
    polld.add(&polling(upstream.on("/other", [done()])).with(hook("/plain", false)));

    let message = receiver.first("/linked").event(&polld.webhook_secret());
    let last = message["links"]["parts"][100].text().strip_prefix("https://polld.test").unwrap();
    assert_eq!(polld.with_header("host", "polld.test").get(last).text(), "/file/100");
    let seconds = |time: &Value| time.text().parse::<jiff::Timestamp>().unwrap().as_second();
    let life = seconds(&message["links"]["expires_at"]) - seconds(&message["timestamp"]);
    assert!((604_800..604_900).contains(&life), "{life}");
    assert_eq!(receiver.first("/plain").json().get("links"), None);
}
