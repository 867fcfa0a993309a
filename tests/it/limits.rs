//! Hard limits on callers, expressions and upstreams.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::harness::*;

const HALF_A_POST: &str = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{";

fn connect_and_send(polld: &Node, start: &str) -> TcpStream {
    let mut connection = TcpStream::connect(polld.address()).unwrap();
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection.write_all(start.as_bytes()).unwrap();
    connection
}

fn status_line(connection: &mut TcpStream) -> String {
    let mut start = [0; 12];
    connection.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start).into_owned()
}

#[test]
fn a_job_has_limits_and_a_refusal_names_them() {
    let (polld, upstream) = (polld(), Mock::start());
    let job = polling(upstream.on("/job", [done()]));
    type OfSize = fn(usize) -> Value;
    let limits: [(&str, OfSize, usize, &str); 4] = [
        ("labels", |n| json!({"labels": (0..n).map(|i| (format!("l{i}"), "v")).collect::<Value>()}), 32, "32"),
        ("rules", |n| json!({"rules": vec![json!({"codes": [409], "then": "retry"}); n]}), 32, "32"),
        ("metadata", |n| json!({"metadata": {"m": "x".repeat(n - r#"{"m":""}"#.len())}}), 16 << 10, "16"),
        ("status.from", |n| json!({"status": {"from": format!("'{}'", "x".repeat(n - 2))}}), 2 << 10, "2"),
    ];
    for (field, of_size, limit, named) in limits {
        polld.add(&job.with(of_size(limit)));
        let problem = polld.post("/v1/jobs", &job.with(of_size(limit + 1))).problem(422, "invalid_field");
        assert!(problem["field"] == field && problem["detail"].text().contains(named), "{problem}");
    }
}

#[test]
fn deep_json_is_refused_from_a_caller_and_harmless_from_an_upstream() {
    let (polld, upstream) = (polld(), Mock::start());
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let url = upstream.on("/job", [done()]);
    let with_depth = |depth| format!(r#"{{"poll": {{"url": "{url}"}}, "metadata": {{"m": {}}}}}"#, nested(depth));
    assert_eq!(polld.send("POST", "/v1/jobs?wait=30", with_depth(120)).status, 201);
    for depth in [129, 200_000] {
        let refused = polld.send("POST", "/v1/jobs", with_depth(depth));
        assert!([400, 422].contains(&refused.status) && refused.text().contains("128"), "{refused:?}");
    }

    let deep = Reply::bytes("application/json", format!(r#"{{"status": "done", "deep": {}}}"#, nested(20_000)));
    let job = polld.run(&polling(upstream.on("/deep", [deep])));
    assert!(["succeeded", "no_status"].contains(&ending(&job)), "{job}");
}

#[test]
fn a_request_over_16_mib_is_refused() {
    let polld = polld();
    let head = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n";
    let mut declared = connect_and_send(&polld, &format!("{head}Content-Length: {}\r\n\r\n", (16 << 20) + 1));
    assert_eq!(status_line(&mut declared), "HTTP/1.1 413", "before any of the body is sent");

    let mut chunked = connect_and_send(&polld, &format!("{head}Transfer-Encoding: chunked\r\n\r\n1000001\r\n"));
    chunked.write_all(&vec![b' '; 0x100_0001]).unwrap();
    assert_eq!(status_line(&mut chunked), "HTTP/1.1 413");
}

#[test]
fn a_client_that_stalls_is_cut_off() {
    let polld = Site::sqlite().start_with(&["--client-timeout", "1", "--idle-timeout", "4"]);
    let began = Instant::now();
    let mut in_headers = connect_and_send(&polld, "GET /v1/jobs HTTP/1.1\r\nHost: loc");
    let mut in_body = connect_and_send(&polld, HALF_A_POST);
    polld.get("/v1/jobs").ok();
    in_headers.read_to_end(&mut Vec::new()).expect("polld closes the connection");
    assert_apart(began, Instant::now(), 1.0);
    assert!(status_line(&mut in_body).starts_with("HTTP/1.1 4"));
    in_body.read_to_end(&mut Vec::new()).expect("polld closes the connection");
}

#[test]
fn stalled_and_waiting_clients_do_not_hold_up_a_shutdown() {
    let polld = Site::sqlite().start_with(&["--client-timeout", "600", "--close-timeout", "1"]);
    let upstream = Mock::start();
    let id = polld.add(&polling(upstream.on("/job", [running()])).with(every(100.0)));
    let _silent = connect_and_send(&polld, "");
    let _in_headers = connect_and_send(&polld, "GET /v1/jobs HTTP/1.1\r\n");
    let _in_body = connect_and_send(&polld, HALF_A_POST);
    let mut waiting =
        connect_and_send(&polld, &format!("GET /v1/jobs/{id}?wait=300 HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    polld.polled(&id, 1);
    sleep(0.5);

    polld.stop();
    assert!(["HTTP/1.1 200", "HTTP/1.1 503"].contains(&status_line(&mut waiting).as_str()));
}

#[test]
fn a_costly_expression_is_refused_or_stopped() {
    let polld = polld();
    let preview = |when: &str, copies: usize| {
        let rules = vec![json!({"when": when, "then": "succeeded"}); copies];
        let job = json!({"poll": {"url": "https://vendor.test/job"}, "rules": rules});
        polld.post("/v1/jobs/preview", &json!({"job": job, "replies": [{"text": "x".repeat(50_000)}]}))
    };
    for (when, cause) in [
        ("('ab' * 4000000000) | length", "limit on time and memory"),
        ("([0] * 4000000000) | sort | first", "limit on time and memory"),
        ("range(90000) | map('string') | map('replace', '1', text) | join", "limit on time and memory"),
        ("range(90000) | join(text)", "limit on time and memory"),
        ("text | replace('x', text) | replace('x', text)", "limit on time and memory"),
        ("9 ** 9999999999", "too large"),
    ] {
        let played = preview(when, 1).ok();
        assert_eq!(ending(&played), "expression_error", "{when}");
        assert!(played["error"]["message"].as_str().unwrap().contains(cause), "{when}: {played}");
    }
    for (when, copies, cause) in [
        ("text | capture('((x{1000}){1000}){1000}')".to_owned(), 1, "too large a regular expression"),
        ([r"text | capture('\\w{15}')"; 2].join(" or "), 32, "together are too large"),
        (format!("{}1{}", "[".repeat(1000), "]".repeat(1000)), 1, "nesting too deep"),
        ("-".repeat(2000) + "1", 1, "nesting too deep"),
        ("1+".repeat(1000) + "1", 1, "too long a chain"),
    ] {
        let reply = preview(&when, copies);
        assert!(reply.status == 422 && format!("{reply:?}").contains(cause), "{when}: {reply:?}");
    }
}

#[test]
fn a_reply_is_capped_after_decompression_and_in_time() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--max-reply-bytes", "10000"]), Mock::start());
    let of_size = |bytes: usize| format!("{:<bytes$}", r#"{"status": "done"}"#);
    let inflating = gzip(&vec![b' '; 2_000_000]);
    for (reply, expected) in [
        (Reply::text(&of_size(10_000)), "succeeded"),
        (Reply::text(&of_size(10_001)), "too_large"),
        (Reply::bytes("text/plain", inflating).header("content-encoding", "gzip"), "too_large"),
        (Reply::text(&of_size(1000)).repeated(usize::MAX, 0.0), "too_large"),
        (Reply::text(" ").repeated(usize::MAX, 0.05), "retries_exhausted"),
    ] {
        let poll = json!({"url": upstream.on("/job", [reply]), "timeout": 2});
        polld.run_to(expected, &job(json!({"poll": poll, "retry": {"max_retries": 0}})));
    }
}

#[test]
fn an_upstream_whose_replies_would_wait_for_memory_gets_few_requests() {
    let (polld, upstream, gate) = (Site::sqlite().start(), Mock::start(), Gate::default());
    let on_one_upstream = |url: String| job(json!({"poll": {"url": url, "timeout": 600}, "upstream": "vendor"}));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    polld.add_all(vec![on_one_upstream(format!("http://{}", listener.local_addr().unwrap())); 5]);
    // Each write returns only when polld has read most of it, and each reply then stays one byte short. The fourth may
    // already use up the upstream's memory, depending on how its buffer grew. The fifth is then not read.
    let _unfinished = [(); 5].map(|()| {
        let (mut connection, _) = listener.accept().unwrap();
        assert!(connection.read(&mut [0; 4096]).unwrap() > 0);
        write!(connection, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 16 << 20).unwrap();
        connection.set_write_timeout(Some(Duration::from_secs(5))).unwrap();
        if let Err(error) = connection.write_all(&vec![b' '; (16 << 20) - 1]) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
        connection
    });
    sleep(1.0);

    let ids = polld.add_all(vec![on_one_upstream(upstream.on("/small", [done().behind(&gate)])); 100]);
    upstream.wait_for("/small", 27);
    upstream.assert_falls_silent("/small");
    assert_eq!(upstream.count("/small"), 27);
    gate.open();
    polld.assert_all_end(&ids, "succeeded");
}

#[test]
fn the_parts_of_a_job_are_capped_together() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--max-fetch-bytes", "30000"]), Mock::start());
    upstream.on("/third", [Reply::text(&"x".repeat(10_000))]);
    upstream.on("/inflating", [Reply::bytes("text/plain", gzip(&[0; 30_001])).header("content-encoding", "gzip")]);
    upstream.on("/endless", [Reply::text(&"x".repeat(1000)).repeated(usize::MAX, 0.0)]);
    for (files, expected) in [
        ("['third', 'third', 'third']", "succeeded"),
        ("['third', 'third', 'third', 'third']", "too_large"),
        ("['inflating']", "too_large"),
        ("['endless']", "too_large"),
        ("poll.body.many", "too_large"),
    ] {
        let listing = Reply::json(json!({"status": "done", "many": vec!["third"; 10_001]}));
        let fetch = json!([{"name": "file", "for_each": files, "request": {"url": upstream.at("/{{ item }}")}}]);
        let job = polld.run_to(expected, &polling(upstream.on("/job", [listing])).with(json!({"fetch": fetch})));
        assert!(polld.parts(&job).concat().len() <= 30_000, "{files}");
    }
}
