//! Downloading a job's parts.

use bytes::Bytes;

use crate::harness::*;

on_both_databases!(
    parts_are_numbered_by_entry_item_and_page,
    a_lost_part_fails_the_job_and_leaves_no_gap,
    a_download_that_breaks_off_starts_again_cleanly,
    a_stored_part_is_not_fetched_again_after_a_kill,
    a_cycle_of_pages_ends_across_a_kill,
    a_webhook_lists_the_first_100_parts,
    a_200_mib_part_is_streamed_in_and_out,
);

/// A job that is done at the first poll, whose reply also holds `listing`.
fn fetching(upstream: &Mock, listing: Value, fetch: Value) -> Value {
    let url = upstream.on("/job", [Reply::json(listing.with(json!({"status": "done"})))]);
    polling(url).with(json!({"base_url": upstream.url, "fetch": fetch}))
}

fn each_file() -> Value {
    json!([{"name": "file", "for_each": "poll.body.files", "request": {"url": "files/{{ item }}"}}])
}

fn parts_are_numbered_by_entry_item_and_page(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.answer("/tables/*", |request, _| {
        let page = Reply::json(json!({"more": request.query["after"].is_null().then_some("c1")}));
        page.after(if request.path == "/tables/slow" { 0.3 } else { 0.0 })
    });
    upstream.on("/image", [Reply::bytes("image/x-raw", &b"\0\xff\0"[..]).code(206)]);
    upstream.on("/empty", [code(204)]);
    let fetch = json!([
        {"name": "table", "for_each": "poll.body.tables", "next": "body.more",
         "request": {"url": "tables/{{ item }}", "query": {"after": "{{ cursor }}"}}},
        {"name": "errors", "when": "outcome != 'succeeded'", "request": {"url": "errors"}},
        {"name": "nothing", "for_each": "[]", "request": {"url": "nothing"}},
        {"name": "image", "request": {"url": "image"}},
        {"name": "empty", "request": {"url": "empty"}},
    ]);
    let job = polld.run_to("succeeded", &fetching(&upstream, json!({"tables": ["slow", "quick"]}), fetch));
    let image = format!("/v1/jobs/{}/parts/4", job.id());
    let expected = json!([
        {"index": 0, "name": "table", "item": "slow", "page": 0},
        {"index": 1, "name": "table", "item": "slow", "page": 1},
        {"index": 2, "name": "table", "item": "quick", "page": 0},
        {"index": 3, "name": "table", "item": "quick", "page": 1},
        {"index": 4, "name": "image", "item": null, "code": 206, "content_type": "image/x-raw", "size": 3,
         "url": image},
        {"index": 5, "name": "empty", "size": 0},
    ]);
    assert_has(&job, json!({"parts": expected, "part_count": 6, "attempts": 1}));
    assert_eq!(
        polld.parts(&job),
        [r#"{"more":"c1"}"#, r#"{"more":null}"#].repeat(2).into_iter().chain(["\0\u{fffd}\0", ""]).collect::<Vec<_>>()
    );
    let part = polld.get(&image);
    assert_eq!((&part.body[..], part.header("content-type")), (&b"\0\xff\0"[..], "image/x-raw"));
    polld.get(&format!("/v1/jobs/{}/parts/6", job.id())).problem(404, "not_found");
    // The end of an id is random, so that it cannot be guessed from the time at its start.
    let guessed = format!("{}00000000", &job.id()[..28]);
    polld.get(&format!("/v1/jobs/{guessed}/parts/4")).problem(404, "not_found");
    assert_eq!(upstream.count("*"), 7);
}

fn a_lost_part_fails_the_job_and_leaves_no_gap(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/files/a", [code(202), code(503), Reply::text("A")]);
    upstream.on("/files/b", [code(410)]);
    upstream.on("/files/c", [Reply::text("C")]);
    let job = polld.run_to("fetch_failed", &fetching(&upstream, json!({"files": ["a", "b", "c"]}), each_file()));
    assert_has(&job, json!({"outcome": "succeeded", "parts": [{"index": 0, "item": "a"}, {"index": 1, "item": "c"}]}));
    assert_eq!(polld.parts(&job), ["A", "C"]);

    upstream.on("/files/b", [Reply::text("B")]);
    polld.act(&job.id(), "resume").ok();
    assert_eq!(polld.parts(&polld.assert_ends(&job.id(), "succeeded")), ["A", "B", "C"]);
}

fn a_download_that_breaks_off_starts_again_cleanly(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let whole = Reply::bytes("text/csv", gzip(b"a,b\n")).header("content-encoding", "gzip");
    upstream.on("/files/a", [Reply::text(&"stale".repeat(700_000)).broken_off(), whole]);
    let job = polld.run_to("succeeded", &fetching(&upstream, json!({"files": ["a"]}), each_file()));
    assert_eq!(polld.parts(&job), ["a,b\n"]);
}

fn a_stored_part_is_not_fetched_again_after_a_kill(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let page = |next: &str| Reply::text(&format!("before {next}")).header("x-next", next);
    upstream.on("/pages/1", [page("2")]);
    upstream.on("/pages/2", [page("3")]);
    upstream.on("/pages/3", [Reply::hang(), Reply::text("last")]);
    let fetch = json!([{"name": "page", "next": "headers['x-next']", "request": {"url": "pages/{{ cursor or 1 }}"}}]);
    let id = polld.add(&fetching(&upstream, json!({}), fetch).with(receiver.as_receiver()));
    upstream.first("/pages/3");
    assert_eq!(polld.job(&id)["state"], "fetching");
    assert_eq!(polld.get(&format!("/v1/jobs/{id}/parts/0")).status, 409);
    assert_eq!(receiver.count("/hook"), 0);
    polld.kill();

    let polld = site.start();
    assert_eq!(polld.parts(&polld.assert_ends(&id, "succeeded")), ["before 2", "before 3", "last"]);
    assert_eq!(upstream.paths(), ["/job", "/pages/1", "/pages/2", "/pages/3", "/pages/3"]);
}

fn a_cycle_of_pages_ends_across_a_kill(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let page = |next: &str| Reply::text(&format!("before {next}")).header("x-next", next);
    upstream.on("/pages/1", [page("2")]);
    upstream.on("/pages/2", [page("3")]);
    upstream.on("/pages/3", [Reply::hang(), page("2")]);
    let fetch = json!([{"name": "page", "next": "headers['x-next']", "request": {"url": "pages/{{ cursor or 1 }}"}}]);
    let id = polld.add(&fetching(&upstream, json!({}), fetch));
    upstream.first("/pages/3");
    polld.kill();

    let polld = site.start();
    assert_eq!(polld.parts(&polld.assert_ends(&id, "succeeded")), ["before 2", "before 3"]);
}

fn a_webhook_lists_the_first_100_parts(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    upstream.on("/files/*", [Reply::text("x").after(0.03)]);
    polld.set_upstream(&upstream.name, json!({"max_concurrent": 2}));
    let files: Value = (0..105).map(|n| format!("f{n}")).collect();
    let job = fetching(&upstream, json!({"files": files}), each_file()).with(receiver.as_receiver());
    assert_eq!(column(polld.run_to("succeeded", &job)["parts"].list(), "item"), files);
    assert_eq!(upstream.most_at_once(), 2, "parts come a few at once, within the upstream's limit");
    let sent = &receiver.first("/hook").json()["data"];
    assert_eq!(column(sent["parts"].list(), "item"), json!(files.list()[..100]));
    assert_eq!(sent["part_count"], 105);
}

fn a_200_mib_part_is_streamed_in_and_out(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    let Ok(status_file) = std::fs::canonicalize(format!("/proc/{}/status", polld.process.pid())) else {
        return not_run("it reads a process's memory from /proc, which needs Linux");
    };
    let mebibytes = |field: &str| {
        let status = std::fs::read_to_string(&status_file).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    };
    // A prime length, so that chunks that are stored out of order cannot go unnoticed.
    let block: Bytes = std::iter::repeat_with(rand::random::<u8>).take(65_521).collect();
    let blocks = (200_usize << 20).div_ceil(block.len());
    upstream.on("/files/small", [Reply::text("x")]);
    upstream.on("/files/large", [Reply::bytes("application/zip", block.clone()).repeated(blocks, 0.0)]);
    polld.parts(&polld.run(&fetching(&upstream, json!({"files": ["small"]}), each_file())));

    let before = mebibytes("VmRSS:");
    let id = polld.add(&fetching(&upstream, json!({"files": ["large"]}), each_file()));
    polld.get(&format!("/v1/jobs/{id}?wait=200")).ok();
    let job = polld.assert_ends(&id, "succeeded");
    assert!(mebibytes("VmHWM:") < before + 50, "from {before} to {} MiB on the way in", mebibytes("VmHWM:"));
    let part = polld.get(job["parts"][0]["url"].text()).body;
    assert!(mebibytes("VmHWM:") < before + 50, "from {before} to {} MiB on the way out", mebibytes("VmHWM:"));
    assert_eq!(part.len(), blocks * block.len());
    assert!(part.chunks(block.len()).all(|chunk| chunk == block));
}

#[test]
fn the_timeout_of_a_fetch_bounds_silence_and_not_the_download() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/file", [Reply::text("stalls").repeated(2, 600.0), Reply::text("x").repeated(25, 0.1)]);
    let fetch = json!([{"name": "file", "request": {"url": "file", "timeout": 1.5}}]);
    let job = polld.run_to("succeeded", &fetching(&upstream, json!({}), fetch));
    assert_eq!(polld.parts(&job), ["x".repeat(25)]);
}

#[test]
fn paging_stops_at_an_empty_or_repeated_cursor() {
    let polld = polld();
    let fetch =
        json!({"fetch": [{"name": "page", "next": "body.next", "request": {"url": "pages/{{ cursor or 0 }}"}}]});
    let page = |next: Value| Reply::json(json!({"next": next}));
    for (pages, fetched, expected) in [
        (vec![Reply::json(json!({}))], 1, "succeeded"),
        (vec![page(json!("a")), page(json!(null))], 2, "succeeded"),
        (vec![page(json!("a")), page(json!(false))], 2, "succeeded"),
        (vec![page(json!("a")), page(json!(""))], 2, "succeeded"),
        (vec![page(json!("a"))], 2, "succeeded"),
        (vec![page(json!("a")), page(json!("b")), page(json!("a"))], 3, "succeeded"),
        (vec![page(json!("a")), Reply::text("a,b,c")], 2, "expression_error"),
    ] {
        let played = polld.preview(fetch.clone(), &[vec![done()], pages].concat());
        assert_eq!((played["steps"].list().len() - 1, ending(&played)), (fetched, expected), "{played}");
    }
}

#[test]
fn a_relative_link_resolves_against_the_page_before() {
    let fetch = json!([{"name": "page", "next": "body.next", "request": {"url": "{{ cursor or poll.body.first }}"}}]);
    let replies = [json!({"status": "done", "first": "rows/a"}), json!({"next": "b"}), json!({})].map(Reply::json);
    let played = polld().preview(json!({"poll": {"url": "jobs/7/status"}, "fetch": fetch}), &replies);
    let urls: Value = ["status", "rows/a", "rows/b"].map(|end| format!("https://vendor.test/jobs/7/{end}")).into();
    assert_eq!(column(played["steps"].list(), "url"), urls);
}

#[test]
fn how_a_fetch_changes_the_ending() {
    let polld = polld();
    let rule = |status: u16, then: &str| json!([{"phases": ["fetch"], "codes": [status], "then": then}]);
    for (entry, rules, replies, fetches, expected) in [
        (json!({}), json!([]), vec![failed(), done()], 0, "upstream_failed"),
        (json!({"when": "true"}), json!([]), vec![failed(), code(404)], 1, "upstream_failed"),
        (json!({"when": "outcome == 'canceled'"}), json!([]), vec![word("aborted"), done()], 1, "upstream_canceled"),
        (json!({}), json!([]), vec![done(), failed()], 1, "succeeded"),
        (json!({"for_each": "poll.body.status"}), json!([]), vec![done()], 0, "expression_error"),
        (json!({"for_each": "poll.body.absent"}), json!([]), vec![done()], 0, "expression_error"),
        (json!({}), rule(404, "succeeded"), vec![done(), code(404)], 1, "succeeded"),
        (json!({}), rule(409, "pending"), vec![done(), code(409), code(409), done()], 3, "succeeded"),
        (json!({}), rule(200, "failed"), vec![done()], 1, "fetch_failed"),
    ] {
        let fetch = [entry.with(json!({"name": "file", "request": {"url": "file"}}))];
        let played = polld.preview(json!({"fetch": fetch, "rules": rules}), &replies);
        let made = played["steps"].list().iter().filter(|step| step["phase"] == "fetch" && step["code"].is_u64());
        assert_eq!((made.count(), ending(&played)), (fetches, expected), "{entry} {rules}");
    }
}

#[test]
fn a_part_is_tried_for_an_hour_whatever_max_wait_is() {
    let fields = json!({"strategy": {"max_wait": 5}, "fetch": [{"name": "file", "request": {"url": "file"}}]});
    let played = polld().preview(fields, &[done(), code(500)]);
    let last = played["steps"].list().last().unwrap()["time"].number();
    assert!(ending(&played) == "fetch_failed" && (3540.0..=3600.0).contains(&last), "{} at {last}", played["error"]);
}

#[test]
fn jobs_that_wait_for_memory_do_not_keep_the_slot_from_those_that_have_it() {
    let (polld, upstream) = (polld(), Mock::start());
    polld.set_upstream(&upstream.name, json!({"max_concurrent": 1}));
    upstream.on("/files/*", [Reply::text("data")]);
    let large = Reply::json(json!({"status": "done", "pad": "x".repeat(13 << 20)}));
    let files = json!({"name": "file", "for_each": "range(poll.code // 50)", "request": {"url": upstream.at("/files/{{ item }}")}});
    let job = polling(upstream.on("/job", [large])).with(json!({"fetch": [files]}));
    polld.assert_all_end(&polld.add_all(vec![job; 5]), "succeeded");
    assert_eq!(upstream.count("/files/*"), 20);
}

#[test]
fn more_than_a_thousand_fetching_jobs_all_finish() {
    let (polld, upstream) = (Site::sqlite().start_with(&["--max-concurrent", "16"]), Mock::start());
    upstream.on("/files/*", [Reply::text("data")]);
    let files = json!({"name": "file", "for_each": "[1, 2]", "request": {"url": upstream.at("/files/{{ item }}")}});
    let job = polling(upstream.on("/job", [done()])).with(json!({"fetch": [files]}));
    for name in ["a", "b", "c", "d"] {
        polld.add_all(vec![job.clone().with(json!({"upstream": name})); 300]);
    }
    // In steps, so that only a standstill fails it, and not a slow machine.
    for count in (100..=2400).step_by(100) {
        upstream.wait_for("/files/*", count);
    }
    until("every job has succeeded", || {
        polld.jobs("state=fetching").is_empty() && polld.jobs("state=polling").is_empty()
    });
    assert!(polld.jobs("state=failed").is_empty());
}
