//! The tenants file: roles, reloads, sessions, quotas and the metrics by tenant.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

const WRITER: &str = "writer-0123456789abcdef";
const READER: &str = "reader-0123456789abcdef";
const SCRAPER: &str = "scraper-0123456789abcdef";
const NEIGHBOUR: &str = "neighbour-0123456789abcdef";

on_both_databases!(a_quota_holds_for_batches_repeats_and_resumes);
on_postgres!(a_quota_is_exact_across_nodes, a_session_holds_on_every_node_and_under_no_other_secret_key);

fn tenants_file(shop_settings: &str) -> String {
    let digest = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, READER.as_bytes()));
    format!(
        r#"[tenants.shop]
        {shop_settings}
        keys = [{{ name = "backend", key = "{WRITER}" }}, {{ name = "support", sha256 = "{digest}", role = "read" }}]
        [tenants.monitoring]
        keys = [{{ name = "prometheus", key = "{SCRAPER}", role = "metrics" }}]"#
    )
}

fn save(site: &Site, text: &str) {
    std::fs::write(site.folder().join("tenants.toml"), text).unwrap();
}

fn start(site: &Site, shop_settings: &str) -> Node {
    save(site, &tenants_file(shop_settings));
    let site = site.with_env("POLLD_API_KEY", &format!("lab={NEIGHBOUR}"));
    site.start_with(&["--tenants-file", "tenants.toml", "--allow-network", "127.0.0.1"])
}

/// A job that stays active and sends nothing.
fn dormant() -> Value {
    json!({"poll": {"url": "http://127.0.0.1:9/job"}, "strategy": {"initial_delay": 500}})
}

/// Sends a GET and reads nothing yet.
fn begin_get(polld: &Node, path: &str, headers: &str) -> TcpStream {
    let mut connection = TcpStream::connect(polld.address()).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n\r\n").unwrap();
    connection
}

fn read_to_end(mut connection: TcpStream) -> String {
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    text
}

/// A client that has the session's cookie and no key.
fn sign_in(polld: &Node, key: &str) -> (String, Api) {
    let mut connection = TcpStream::connect(polld.address()).unwrap();
    let head = "POST /ui/sign-in HTTP/1.1\r\nHost: localhost\r\nConnection: close";
    write!(connection, "{head}\r\nContent-Length: {}\r\n\r\nkey={key}", key.len() + 4).unwrap();
    let reply = read_to_end(connection);
    let cookie = regex::Regex::new("polld_session=[^;]+").unwrap().find(&reply).expect(&reply).as_str().to_owned();
    let client = polld.with_header("cookie", &format!("theme=dark; {cookie}"));
    (cookie, client)
}

#[test]
fn every_route_answers_each_role_as_it_should() {
    let polld = start(&Site::sqlite(), "");
    let document = polld.get("/openapi.json").ok();
    let segment = regex::Regex::new(r"\{\w+\}").unwrap();
    let mut walked = 0;
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = segment.replace_all(template, "x");
        for (method, operation) in item.as_object().unwrap() {
            let needs_key = operation.get("security").is_none();
            let reads = (method == "get" && path != "/v1/webhook-secret")
                || ["/v1/jobs/preview", "/v1/jobs/x/links"].contains(&&*path);
            for (key, refusal) in [
                (WRITER, None),
                (READER, Some(403).filter(|_| !reads)),
                (SCRAPER, Some(403)),
                ("no-such-key", Some(401)),
            ] {
                let reply = polld.with_key(key).send(&method.to_uppercase(), &path, "");
                match refusal.filter(|_| needs_key) {
                    Some(401) => drop(reply.problem(401, "unauthorized")),
                    Some(status) => drop(reply.problem(status, "forbidden")),
                    None => assert!(![401, 403, 500].contains(&reply.status), "{key}: {method} {path}: {reply:?}"),
                }
            }
            assert!(needs_key || !path.starts_with("/v1/") || path.starts_with("/v1/callbacks/"), "{path} is open");
            walked += 1;
        }
    }
    assert!(walked >= 31, "{walked}");
    let statuses = |path| [WRITER, READER, SCRAPER, "no-such-key"].map(|key| polld.with_key(key).get(path).status);
    assert_eq!(statuses("/metrics"), [200, 200, 200, 401]);
    assert_eq!(statuses("/ui"), [200, 200, 403, 401]);
}

#[test]
fn a_reader_sees_the_dashboard_without_its_buttons() {
    let polld = start(&Site::sqlite(), "");
    let id = polld.with_key(WRITER).add(&dormant());
    let page = format!("/ui/jobs/{id}");
    let (_, writer) = sign_in(&polld, WRITER);
    let (_, reader) = sign_in(&polld, READER);
    assert!(writer.get(&page).text().contains(r#"name="press""#));
    let shown = reader.get(&page).text();
    assert!(shown.contains(&id) && !shown.contains(r#"name="press""#), "{shown}");
    assert_eq!(reader.send("POST", &page, "press=cancel").status, 403);
    assert_eq!(polld.send("POST", "/ui/sign-in", format!("key={SCRAPER}")).status, 403);
    writer.get("/v1/jobs").problem(401, "unauthorized");
    assert_eq!(polld.with_key(READER).job(&id)["state"], "polling");
}

fn a_session_holds_on_every_node_and_under_no_other_secret_key(site: &Site) {
    let (cookie, _) = sign_in(&start(site, ""), READER);
    assert_eq!(start(site, "").with_header("cookie", &cookie).get("/ui").status, 200);
    assert_eq!(start(&Site::sqlite(), "").with_header("cookie", &cookie).get("/ui").status, 401);
}

#[test]
fn a_removed_key_loses_its_session_its_waits_and_its_streams() {
    let site = Site::sqlite();
    let polld = start(&site, "");
    let id = polld.with_key(WRITER).add(&dormant());
    let (_, session) = sign_in(&polld, WRITER);
    let authorization = format!("Authorization: Bearer {WRITER}");
    let waiting = begin_get(&polld, &format!("/v1/jobs/{id}?wait=300"), &authorization);
    let mut stream = begin_get(&polld, "/v1/events", &format!("{authorization}\r\nAccept: text/event-stream"));
    let mut status_line = [0; 12];
    stream.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 200");
    assert_eq!(session.get("/ui").status, 200);

    save(&site, &tenants_file("").replace(WRITER, "its-successor"));
    assert!(read_to_end(waiting).starts_with("HTTP/1.1 401"));
    assert!(read_to_end(stream).ends_with("0\r\n\r\n"));
    assert_eq!(session.get("/ui").status, 401);
    let statuses = [WRITER, "its-successor", READER, NEIGHBOUR].map(|key| polld.with_key(key).get("/v1/jobs").status);
    assert_eq!(statuses, [401, 200, 200, 200]);
}

#[test]
fn a_bad_file_is_logged_and_the_last_good_one_stays() {
    let site = Site::sqlite();
    let polld = start(&site, "");
    let is_file_ok = || polld.with_key(NEIGHBOUR).get("/metrics").text().contains("polld_tenants_file_ok 1");
    assert!(is_file_ok());
    save(&site, &tenants_file(&format!("max_active_jobs = \"{WRITER}\"")));
    until("the fault is logged", || polld.process.log().contains("line 2: tenants.shop.max_active_jobs"));
    assert!(!is_file_ok());
    let request_id = polld.with_key(WRITER).post("/v1/jobs", &dormant()).header("x-request-id").to_owned();
    let refusal = site.spawn_server(&["--tenants-file", "tenants.toml"]).refusal();
    assert!(refusal.contains("line 2") && !refusal.contains(WRITER), "{refusal}");

    // An empty file is a good one, and does not open the server to everyone.
    save(&site, "");
    polld.process.signal("HUP");
    until("the key is gone", || polld.with_key(WRITER).get("/v1/jobs").status == 401);
    assert!(is_file_ok());
    polld.get("/v1/jobs").problem(401, "unauthorized");

    let log = polld.stop();
    let call = log.lines().find(|line| line.contains(&request_id)).unwrap();
    assert!(call.contains(r#"status=201 tenant="shop" key="backend""#), "{call}");
    assert!(log.contains("access: by API keys") && !log.contains(WRITER), "{log}");
}

#[cfg(unix)]
#[test]
fn a_swapped_symlink_is_a_change() {
    let site = Site::sqlite();
    let path = |name| site.folder().join(name);
    for (link, file, key) in [("tenants.toml", "first", "key-1"), ("next", "second", "key-2")] {
        std::fs::write(path(file), format!("tenants.a.keys = [{{ key = \"{key}\" }}]")).unwrap();
        std::os::unix::fs::symlink(file, path(link)).unwrap();
    }
    let polld = site.start_with(&["--tenants-file", "tenants.toml"]);
    polld.with_key("key-1").get("/v1/jobs").ok();
    std::fs::rename(path("next"), path("tenants.toml")).unwrap();
    until("the new key works", || polld.with_key("key-2").get("/v1/jobs").status == 200);
}

fn a_quota_holds_for_batches_repeats_and_resumes(site: &Site) {
    let polld = start(site, "max_active_jobs = 3");
    let shop = polld.with_key(WRITER);
    let upstream = Mock::start();
    let failing = polling(upstream.on("/job", [failed(), failed(), Reply::hang()])).with(json!({"upstream": "flaky"}));
    let ended = [shop.run(&failing).id(), shop.run(&failing).id()];

    let keyed = |key: &str| dormant().with(json!({"idempotency_key": key}));
    let first = shop.add(&keyed("a"));
    let jobs = [keyed("a"), keyed("b"), keyed("b"), dormant(), keyed("c"), keyed("c"), keyed("a")];
    let batch = shop.post("/v1/jobs/batch", &json!({"jobs": jobs})).ok();
    let refused: Vec<_> = batch["items"].list().iter().map(|item| item["error"]["code"] == "quota_exceeded").collect();
    assert_eq!(refused, [false, false, false, false, true, true, false], "{batch}");

    assert_eq!(shop.post("/v1/jobs", &keyed("a")).ok().id(), first);
    for refusal in [shop.post("/v1/jobs", &dormant()), shop.act(&ended[0], "resume")] {
        refusal.problem(429, "quota_exceeded");
        assert!(refusal.header("retry-after").parse::<u32>().is_ok());
    }
    shop.send("POST", "/v1/jobs/resume?upstream=flaky", "").problem(429, "quota_exceeded");
    polld.with_key(NEIGHBOUR).add(&dormant());

    shop.act(&first, "cancel").ok();
    assert_eq!(shop.send("POST", "/v1/jobs/resume?upstream=flaky", "").ok()["count"], 1);
    assert_eq!(shop.jobs("state=polling").len(), 3);
    let metrics = polld.with_key(SCRAPER).get("/metrics").text();
    for line in ["active_jobs{tenant=\"shop\"} 3", "max_active_jobs{tenant=\"shop\"} 3", "quota_refusals_total{"] {
        assert!(metrics.contains(&format!("polld_tenant_{line}")), "{line} is not in {metrics}");
    }
}

fn a_quota_is_exact_across_nodes(site: &Site) {
    let nodes = [start(site, "max_active_jobs = 25"), start(site, "max_active_jobs = 25")];
    let accepted: usize = std::thread::scope(|scope| {
        let offer = |shop: Api| (0..10).filter(|_| shop.post("/v1/jobs", &dormant()).status == 201).count();
        let shops = nodes.iter().cycle().take(12).map(|node| node.with_key(WRITER));
        let callers: Vec<_> = shops.map(|shop| scope.spawn(move || offer(shop))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    assert_eq!((accepted, nodes[0].with_key(WRITER).jobs("").len()), (25, 25));
}

#[test]
fn only_the_operator_sees_metrics_by_tenant_and_upstream() {
    let polld = start(&Site::sqlite(), "");
    let upstream = Mock::start();
    let named = |name: &str| polling(upstream.on("/job", [done()])).with(json!({"upstream": name}));
    let shop = polld.with_key(WRITER);
    shop.run(&named(r#"a"} 1 \ b"#));
    shop.assert_all_end(&shop.add_all((0..205).map(|number| named(&format!("u{number}")))), "succeeded");
    let others = r#"polld_upstream_jobs_ended_total{tenant="shop",upstream="other",state="succeeded",code="none"} 6"#;
    until("the rest are counted together", || polld.with_key(SCRAPER).get("/metrics").text().contains(others));
    let metrics = polld.with_key(SCRAPER).get("/metrics").text();
    assert!(metrics.contains(r#"polld_upstream_requests_total{tenant="shop",upstream="a\"} 1 \\ b",phase="poll""#));
    assert_eq!(metrics.matches("# EOF").count(), 1);
    assert!(!shop.get("/metrics").text().contains("shop"));

    for (flags, is_shown) in [(&[][..], false), (&["--metrics-by-upstream"], true)] {
        let local = Site::sqlite().start_with(flags);
        local.run(&named("acme"));
        assert_eq!(local.get("/metrics").text().contains(r#"tenant="default",upstream="acme""#), is_shown);
    }
}
