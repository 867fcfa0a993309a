//! polld behind a proxy and under a supervisor: the path prefix, connections, signals, and secrets from files.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use crate::harness::*;

const PROBE: &str = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";

fn connect(polld: &Node) -> TcpStream {
    let connection = TcpStream::connect(polld.address()).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection
}

/// Sends the text, and reads until a health probe's answer has ended.
fn finish_probe(connection: &mut TcpStream, text: &str) {
    connection.write_all(text.as_bytes()).unwrap();
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\nok\n") {
        let mut byte = [0];
        connection.read_exact(&mut byte).unwrap();
        reply.extend(byte);
    }
}

#[test]
fn the_path_of_the_public_url_is_in_every_link() {
    let polld = Site::sqlite().start_with(&["--public-url", "https://example.test/tools/polld/"]);
    let upstream = Mock::start();
    let fetch = json!([{"name": "file", "request": {"url": upstream.on("/file", [Reply::text("data")])}}]);
    let job = polling(upstream.on("/job", [done()])).with(json!({"fetch": fetch}));
    let created = polld.post("/tools/polld/v1/jobs?wait=30", &job);
    let job = created.expect(201);
    assert_eq!(created.header("location"), format!("/tools/polld/v1/jobs/{}", job.id()));
    assert_eq!(job["parts"][0]["url"], format!("/tools/polld/v1/jobs/{}/parts/0", job.id()));

    let link = regex::Regex::new(r#"="(/[^"]*)""#).unwrap();
    for prefix in ["/tools/polld", ""] {
        assert_eq!(polld.get(&format!("{prefix}/openapi.json")).ok()["servers"], json!([{"url": "/tools/polld"}]));
        for page in ["/ui", "/ui/upstreams", "/ui/absent", &format!("/ui/jobs/{}", job.id())] {
            let text = polld.get(&format!("{prefix}{page}")).text();
            let links: Vec<_> = link.captures_iter(&text).map(|found| found[1].to_owned()).collect();
            assert!(links.len() > 3 && links.iter().all(|link| link.starts_with("/tools/polld/")), "{page}: {links:?}");
        }
    }
    for (path, target) in [("/docs", "/tools/polld/docs/"), ("/ui/", "/tools/polld/ui")] {
        let mut connection = connect(&polld);
        write!(connection, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(&format!("location: {target}\r\n")), "{reply}");
    }
}

#[test]
fn an_idle_connection_is_kept_until_its_timeout() {
    let polld = Site::sqlite().start_with(&["--idle-timeout", "2"]);
    let mut connection = connect(&polld);
    finish_probe(&mut connection, PROBE);
    let began = Instant::now();
    finish_probe(&mut connection, PROBE);
    connection.read_to_end(&mut Vec::new()).expect("polld closes the connection");
    assert_apart(began, Instant::now(), 2.0);
}

#[test]
fn probes_are_answered_past_the_limit_on_connections() {
    let polld = Site::sqlite().start_with(&["--max-connections", "3"]);
    let held: Vec<_> = (0..3).map(|_| connect(&polld)).collect();
    let newcomer = Api::new(polld.url.clone());
    newcomer.get("/v1/jobs").problem(503, "unavailable");
    assert_eq!([newcomer.get("/healthz").status, newcomer.get("/readyz").status], [200, 200]);
    drop(held);
    until("there is a place again", || newcomer.get("/v1/jobs").status == 200);
}

#[test]
fn a_node_works_on_through_its_stop_delay_and_through_sighup() {
    let polld = Site::sqlite().start_with(&["--stop-delay", "600"]);
    let upstream = Mock::start();
    let healthcheck = |flags: &[&str]| {
        let command = [&["healthcheck", "--listen", polld.address()], flags].concat();
        Site::sqlite().command(&command).output().unwrap().status.success()
    };
    polld.process.signal("HUP");
    assert!(healthcheck(&[]));
    polld.process.signal("TERM");
    until("it is not ready", || polld.get("/readyz").status == 503);
    polld.run_to("succeeded", &polling(upstream.on("/job", [running(), done()])));
    assert_eq!(polld.get("/v1/jobs").header("connection"), "close");
    assert_eq!([healthcheck(&[]), healthcheck(&["--live"])], [false, true]);
    // A second signal ends the delay.
    assert!(polld.stop().contains("access: local mode"));
}

#[test]
fn a_wait_that_loses_its_terminal_in_mid_submit_names_the_paid_job() {
    let site = Site::sqlite();
    let upstream = Mock::start();
    let submit = upstream.on("/jobs", [Reply::json(json!({"id": "paid-7"})).after(1.0)]);
    let fields = json!({"submit": {"url": submit}, "remote_id": "{{ submit.body.id }}"});
    let job = polling(upstream.on("/job", [running()])).with(fields);
    std::fs::write(site.folder().join("job.json"), job.to_string()).unwrap();
    let mut wait = site.spawn(&["wait", "--job", "job.json"]);
    upstream.wait_for("/jobs", 1);
    wait.signal("HUP");
    assert_eq!(wait.exit_status().code(), Some(130));
    assert!(wait.log().contains(r#""paid-7" is left running"#), "{}", wait.log());
}

#[test]
fn a_bulk_action_finishes_and_is_logged_though_its_caller_hangs_up() {
    let polld = polld();
    let job = polling("http://127.0.0.1:9/job").with(json!({"strategy": {"initial_delay": 500}}));
    for _ in 0..3 {
        polld.add_all(vec![job.clone(); 1000]);
    }
    let mut connection = connect(&polld);
    connection.write_all(b"POST /v1/jobs/cancel?state=polling HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    until("it has begun", || !polld.items("/v1/jobs?state=canceled&limit=1").is_empty());
    drop(connection);
    until("it is logged", || polld.process.log().contains(r#"path="/v1/jobs/cancel" status=200"#));
    assert_eq!(polld.jobs("state=polling").len(), 0);
}

#[test]
fn the_secret_key_and_the_database_url_come_from_files() {
    let site = Site::sqlite();
    let key = new_secret_key();
    for (name, text) in [("key", &*format!("\u{feff}{key}\r\n")), ("url", "sqlite://named.db\n"), ("empty", "\n")] {
        std::fs::write(site.folder().join(name), text).unwrap();
    }
    let polld = site.start_with(&["--secret-key-file=key", "--database-url-file=url", "--old-secret-key-file=empty"]);
    let secret = polld.webhook_secret();
    polld.stop();
    assert_eq!(site.start_with(&["--secret-key", &key, "--database-url=sqlite://named.db"]).webhook_secret(), secret);

    for (flags, named) in [
        (&["--secret-key-file=absent"][..], "--secret-key-file absent"),
        (&["--secret-key-file=empty"], "--secret-key-file"),
        (&["--secret-key-file=url"], "64 hexadecimal digits"),
        (&["--database-url-file=empty"], "--database-url-file"),
        (&["--secret-key-file=key", "--secret-key", &key], "not both"),
    ] {
        let said = site.spawn_server(flags).refusal();
        assert!(said.contains(named) && !said.contains(&key), "{flags:?}: {said}");
    }
}

#[test]
fn routes_and_webhooks_share_no_tag_and_a_resume_has_an_empty_example() {
    let document = polld().get("/openapi.json").ok();
    let tags = |section: &str| -> Vec<Value> {
        let operations = document[section].as_object().unwrap().values().flat_map(|item| item.as_object().unwrap());
        operations.flat_map(|(_, operation)| operation["tags"].list().to_vec()).collect()
    };
    assert!(!tags("webhooks").is_empty() && tags("webhooks").iter().all(|tag| !tags("paths").contains(tag)));
    for path in ["/v1/jobs/resume", "/v1/jobs/{id}/resume"] {
        assert_eq!(document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"], json!({}));
    }
}
