//! Many callbacks, uploads or reads of the feed at once.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

on_both_databases!(callbacks_that_come_together_each_wake_their_own_job, uploads_and_feed_reads_at_once_all_succeed);

const PUBLIC_URL: &str = "http://polld.test";

/// Jobs that have been polled once, and would not be again for long. Gives their ids and their callbacks' paths.
fn waiting_for_callbacks(polld: &Api, upstream: &Mock, count: usize) -> (Vec<String>, Vec<String>) {
    upstream.on("/jobs/*", [running(), done()]);
    let submit = json!({"url": upstream.on("/start", [code(202)]), "fill": {"hook": "{{ callback_url }}"}});
    let job =
        |number| polling(upstream.at(&format!("/jobs/{number}"))).with(json!({"submit": submit})).with(every(200.0));
    let ids = polld.add_all((0..count).map(job));
    for id in &ids {
        polld.polled(id, 1);
    }
    let paths = upstream.seen("/start").into_iter().map(|start| start.json()["hook"].text().replace(PUBLIC_URL, ""));
    (ids, paths.collect())
}

fn callbacks_that_come_together_each_wake_their_own_job(site: &Site) {
    let (polld, upstream) = (site.start_with(&["--public-url", PUBLIC_URL]), Mock::start());
    let (ids, paths) = waiting_for_callbacks(&polld, &upstream, 12);
    let api: &Api = &polld;
    std::thread::scope(|scope| {
        for path in &paths {
            for (path, status) in [(path.clone(), 204), (path.clone(), 204), (format!("{path}0"), 404)] {
                scope.spawn(move || assert_eq!(api.send("POST", &path, "").status, status));
            }
        }
    });
    polld.assert_all_end(&ids, "succeeded");
}

#[test]
fn a_callback_with_a_large_body_gets_its_answer() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--public-url", PUBLIC_URL]), Mock::start());
    let (ids, paths) = waiting_for_callbacks(&polld, &upstream, 1);
    let (body, mut answer) = (vec![b' '; 30 << 20], String::new());
    let mut sender = TcpStream::connect(polld.address()).unwrap();
    let head = format!("POST {} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n", paths[0]);
    write!(sender, "{head}content-length: {}\r\n\r\n", body.len()).unwrap();
    sender.write_all(&body).unwrap();
    sender.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 204"), "{answer}");
    polld.assert_all_end(&ids, "succeeded");
}

fn uploads_and_feed_reads_at_once_all_succeed(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    polld.run_to("succeeded", &polling(upstream.on("/job", [done()])));
    let api: &Api = &polld;
    std::thread::scope(|scope| {
        for size in (0..16).map(|number| number * 100_000) {
            scope.spawn(move || assert_eq!(api.send("POST", "/v1/files", vec![7; size]).expect(201)["size"], size));
            scope.spawn(move || assert_eq!(api.items("/v1/events").len(), 1));
        }
    });
}
