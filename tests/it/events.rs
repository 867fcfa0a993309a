//! The feed of events: by cursor, awaited and streamed, and with progress.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::harness::*;

on_both_databases!(
    a_reader_that_follows_cursors_sees_each_ending_once,
    filters_skip_events_and_the_cursor_moves_past_them,
    retention_expires_a_cursor_and_a_deletion_does_not,
    progress_comes_once_a_second_and_a_held_change_comes_later,
);
on_postgres!(no_event_is_skipped_while_nodes_commit_side_by_side);

fn page(polld: &Api, query: &str) -> (Vec<Value>, String) {
    let page = polld.get(&format!("/v1/events?{query}")).ok();
    (page["items"].list().to_vec(), page["next_cursor"].text().to_owned())
}

fn jobs_of(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| event["data"].id()).collect()
}

fn a_reader_that_follows_cursors_sees_each_ending_once(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let (none, start) = page(&polld, "limit=1");
    let first = polld.run(&polling(upstream.on("/a", [done()])).with(receiver.as_receiver())).id();
    let second = polld.run(&polling(upstream.on("/b", [failed(), done()]))).id();
    polld.act(&second, "resume").ok();
    polld.assert_ends(&second, "succeeded");
    let hook = receiver.first("/hook");
    polld.kill();

    let polld = site.start();
    let (two, middle) = page(&polld, &format!("after={start}&limit=2"));
    let (rest, end) = page(&polld, &format!("after={middle}"));
    let events = [none, two, rest].concat();
    assert_eq!(column(&events, "type"), json!(["job.succeeded", "job.failed", "job.succeeded"]));
    assert_eq!(jobs_of(&events), [first, second.clone(), second]);
    assert_eq!((events[0]["id"].as_str(), &events[0]["data"]), (hook.header("webhook-id"), &polld.jobs("")[1]));
    assert_ne!(events[1]["id"], events[2]["id"]);
    assert_eq!(page(&polld, &format!("after={end}&wait=0.1")), (vec![], end));
}

fn filters_skip_events_and_the_cursor_moves_past_them(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let labelled = |url: String, fields: Value| polld.run(&polling(url).with(fields)).id();
    let ours = labelled(upstream.on("/a", [done()]), json!({"labels": {"a": "b:c", "é\"": "%"}}));
    let lookalike = labelled(upstream.on("/b", [failed()]), json!({"labels": {"a:b": "c"}, "metadata": {"a": "b:c"}}));
    let end = page(&polld, "after=now").1;
    for (query, expected) in [
        ("label=a:b:c&label=%C3%A9%22:%25".to_owned(), vec![ours.clone()]),
        ("label=a:b:c".to_owned(), vec![ours.clone()]),
        ("type=job.timed_out,%20JOB.FAILED".to_owned(), vec![lookalike.clone()]),
        (format!("job_id={ours}"), vec![ours.clone()]),
        (format!("job_id={lookalike}&type=job.succeeded"), vec![]),
        ("group=none".to_owned(), vec![]),
    ] {
        let (events, next) = page(&polld, &query);
        assert_eq!((jobs_of(&events), &next), (expected, &end), "{query}");
    }
}

#[test]
fn a_bad_query_is_refused_by_its_name() {
    let polld = polld();
    for query in
        ["after=7", "after=e0000000000000009", "limit=1001", "wait=301", "type=job.done", "job_id=7", "label=a"]
    {
        let problem = polld.get(&format!("/v1/events?{query}")).problem(400, "invalid_query");
        assert_eq!(problem["field"].as_str(), query.split('=').next());
    }
}

#[test]
fn a_tenant_reads_only_its_own_events() {
    let keys = [new_secret_key(), new_secret_key()];
    let flags = [format!("--api-key=a={}", keys[0]), format!("--api-key=b={}", keys[1])];
    let polld = Site::sqlite().start_with(&[&flags[0], &flags[1], "--allow-network=127.0.0.1/32"]);
    let upstream = Mock::start();
    let tenants = keys.map(|key| polld.with_key(&key));
    let ids = tenants.each_ref().map(|tenant| tenant.run(&polling(upstream.on("/job", [done()]))).id());
    assert_eq!(jobs_of(&page(&tenants[0], "limit=9").0), ids[..1]);
    assert!(page(&tenants[1], &format!("job_id={}", ids[0])).0.is_empty());
}

fn retention_expires_a_cursor_and_a_deletion_does_not(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let start = page(&polld, "after=now").1;
    let ids = [(); 2].map(|()| polld.run(&polling(upstream.on("/job", [done()]))).id());
    polld.delete(&format!("/v1/jobs/{}", ids[0])).expect(204);
    let (events, end) = page(&polld, &format!("after={start}"));
    assert_eq!(jobs_of(&events), ids[1..]);
    polld.stop();

    let polld = site.start_with(&["--retention", "0"]);
    until("the event has gone", || page(&polld, "limit=1").0.is_empty());
    polld.get(&format!("/v1/events?after={start}")).problem(410, "cursor_expired");
    assert_eq!(page(&polld, &format!("after={end}")), (vec![], end));
}

fn no_event_is_skipped_while_nodes_commit_side_by_side(site: &Site) {
    let (nodes, upstream) = ([site.start(), site.start()], Mock::start());
    let url = upstream.on("/job", [done()]);
    let database = site.database().unwrap();
    let _unrelated = database.open_transaction("CREATE TABLE unrelated (n int)");
    // Commits that take their time are overtaken by later ones, unless the feed prevents it.
    database.execute(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(random() / 40); RETURN NULL; END'; \
         CREATE TRIGGER dawdle AFTER INSERT ON events EXECUTE FUNCTION dawdle()"
            .into(),
    );
    std::thread::scope(|scope| {
        let adders = nodes.each_ref().map(|node| {
            let node: &Api = node;
            scope.spawn(|| (0..60).map(|_| node.add(&polling(&url))).collect::<Vec<_>>())
        });
        let mut seen = Vec::new();
        let mut query = "wait=30".to_owned();
        while seen.len() < 120 {
            let (events, next) = page(&nodes[seen.len() % 2], &query);
            assert!(!events.is_empty(), "only {} events came", seen.len());
            seen.extend(jobs_of(&events));
            query = format!("wait=30&after={next}");
        }
        let added: HashSet<_> = adders.into_iter().flat_map(|adder| adder.join().unwrap()).collect();
        assert_eq!((seen.len(), HashSet::from_iter(seen)), (120, added));
    });
}

/// Server-sent events. HTTP/1.0 spares the reader the chunked coding.
struct Stream {
    reader: BufReader<TcpStream>,
    /// The `id` that comes before any event.
    first_id: String,
}

impl Stream {
    fn open(polld: &Node, query: &str, header: &str) -> Stream {
        let mut socket = TcpStream::connect(polld.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let host = polld.address();
        write!(socket, "GET /v1/events?{query} HTTP/1.0\r\nHost: {host}\r\nAccept: text/event-stream\r\n{header}\r\n")
            .unwrap();
        let mut stream = Stream { reader: BufReader::new(socket), first_id: String::new() };
        assert_eq!(stream.field("content-type").unwrap(), "text/event-stream");
        stream.first_id = stream.field("id").unwrap();
        stream
    }

    /// `None` at the end of the stream.
    fn field(&mut self, name: &str) -> Option<String> {
        let mut lines = (&mut self.reader).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.strip_prefix(&format!("{name}: "))?.to_owned()))
    }

    fn next_event(&mut self) -> Value {
        let [id, kind, data] = ["id", "event", "data"].map(|name| self.field(name).unwrap());
        let event: Value = serde_json::from_str(&data).unwrap();
        assert!(event["cursor"] == id && event["type"] == kind, "{id} {kind} {event}");
        event
    }
}

#[test]
fn a_stream_goes_on_from_its_last_event_and_ends_with_the_node() {
    let (polld, upstream) = (polld(), Mock::start());
    let job = polling(upstream.on("/job", [done()]));
    let ids = [(); 2].map(|()| polld.run(&job).id());
    let first = Stream::open(&polld, "limit=1", "").next_event();
    let mut resumed = Stream::open(&polld, "after=now", &format!("Last-Event-ID: {}\r\n", first["cursor"].text()));
    let mut filtered = Stream::open(&polld, "after=now&label=team:b", "");
    let later = [polld.run(&job).id(), polld.add(&job.with(json!({"labels": {"team": "b"}})))];
    assert_eq!(jobs_of(&[first, resumed.next_event()]), ids);
    assert_eq!(jobs_of(&[resumed.next_event(), filtered.next_event()]), later);
    polld.stop();
    assert_eq!(filtered.field("id"), None);
}

#[test]
fn a_stream_that_breaks_before_its_first_event_skips_nothing() {
    let (polld, upstream) = (polld(), Mock::start());
    let job = polling(upstream.on("/job", [done()]));
    let earlier = polld.run(&job).id();
    let first_ids = ["after=now", "limit=1"].map(|query| Stream::open(&polld, query, "").first_id);
    let between = polld.run(&job).id();
    let taken_up =
        first_ids.map(|id| Stream::open(&polld, "after=now", &format!("Last-Event-ID: {id}\r\n")).next_event());
    assert_eq!(jobs_of(&taken_up), [between, earlier]);
}

#[test]
fn a_stream_that_falls_behind_holds_up_nobody_and_misses_nothing() {
    let (polld, upstream) = (polld(), Mock::start());
    let job = polling(upstream.on("/job", [done()])).with(json!({"metadata": {"padding": "x".repeat(16_000)}}));
    let [mut stalled, mut prompt] = [(); 2].map(|()| Stream::open(&polld, "after=now", ""));
    // This is more than the sockets and the node's copy of the latest events hold together.
    let ids = polld.add_all(vec![job; 600]);
    let read_all = |stream: &mut Stream| ids.iter().map(|_| stream.next_event()["data"].id()).collect::<Vec<_>>();
    let seen = read_all(&mut prompt);
    assert_eq!(read_all(&mut stalled), seen);
    assert_eq!(HashSet::<&String>::from_iter(&seen), HashSet::from_iter(&ids));
}

fn progress_comes_once_a_second_and_a_held_change_comes_later(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    receiver.on("/*", [code(204)]);
    let at = |percent: u32| Reply::json(json!({"status": "running", "percent": percent}));
    let add = |name: &str, events: Value| {
        // No poll follows the last change, so only a timer can bring it.
        let url = upstream.on(&format!("/{name}"), [at(1), at(2), at(3).header("retry-after", "300"), done()]);
        let webhook = json!({"url": receiver.at(&format!("/{name}")), "events": events});
        polld.add(&polling(url).with(json!({"progress": "body.percent", "webhook": webhook})))
    };
    let (asked, unasked) = (add("asked", json!(["job.progress"])), add("unasked", Value::Null));
    let events_of = |id: &str| page(&polld, &format!("job_id={id}")).0;
    for id in [&asked, &unasked] {
        until("the last change is told", || events_of(id).last().is_some_and(|last| last["data"]["progress"] == 3));
        let times: Vec<jiff::Timestamp> =
            events_of(id).iter().map(|event| event["timestamp"].text().parse().unwrap()).collect();
        assert!(
            times.len() > 1 && times.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 1),
            "{times:?}"
        );
    }
    let last = events_of(&asked).pop().unwrap();
    until("its webhook comes", || {
        receiver.seen("/asked").iter().any(|hook| hook.header("webhook-id") == last["id"].as_str())
    });

    for id in [&asked, &unasked] {
        polld.act(id, "poll").ok();
        polld.assert_ends(id, "succeeded");
        polld.delivery(id, "delivered");
        assert_eq!(events_of(id).pop().unwrap()["type"], "job.succeeded");
    }
    assert_eq!(receiver.first("/asked").event(&polld.webhook_secret())["type"], "job.progress");
    assert_eq!(receiver.count("/unasked"), 1);
}

#[test]
fn a_job_without_progress_has_only_its_ending() {
    let (polld, upstream) = (polld(), Mock::start());
    polld.run(&polling(upstream.on("/job", [word("queued"), running(), done()])));
    assert_eq!(column(&page(&polld, "limit=9").0, "type"), json!(["job.succeeded"]));
}
