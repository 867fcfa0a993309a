//! A success has all of its data: paging, sources, errors in place of files, expired links and dead hosts.

use crate::harness::*;

fn fetching(upstream: &Mock, fetch: Value) -> Value {
    polling(upstream.on("/job", [done()])).with(json!({"base_url": upstream.url, "fetch": fetch}))
}

fn one_file() -> Value {
    json!([{"name": "file", "request": {"url": "file"}}])
}

fn each_of(count: u32) -> Value {
    json!([{"name": "file", "for_each": format!("range({count})"), "request": {"url": "files/{{ item }}"}}])
}

fn listed_files(for_each: &str) -> Value {
    json!([
        {"name": "list", "request": {"url": "list"}},
        {"name": "file", "from": "list", "for_each": for_each, "request": {"url": "files/{{ item }}"}},
    ])
}

fn steps_of(played: &Value, phase: &str) -> usize {
    played["steps"].list().iter().filter(|step| step["phase"] == phase).count()
}

fn said(job: &Value) -> &str {
    job["error"]["message"].text()
}

#[test]
fn a_repeated_cursor_ends_the_paging_only_on_a_page_with_nothing_new() {
    let polld = polld();
    let page = |next: &str, rows: Value| {
        Reply::json(json!({"took": rand::random::<u32>(), "hits": {"rows": rows}})).header("x-next", next)
    };
    let text = |body: &str| Reply::text(body).header("x-next", "s");
    let scroll = |row: u32| page("s", json!([row]));
    let fetch = json!([{"name": "page", "next": "headers['x-next']", "request": {"url": "rows/{{ cursor or 0 }}"}}]);
    for (case, pages, fetched, kept) in [
        ("to an empty list", vec![scroll(1), scroll(2), scroll(3), page("s", json!([]))], 4, 4),
        ("to no list", vec![scroll(1), scroll(2), Reply::json(json!({"took": 1})).header("x-next", "s")], 3, 3),
        ("the last page again", vec![scroll(1), scroll(2), scroll(2)], 3, 2),
        ("equal rows apart", vec![scroll(1), scroll(2), scroll(1), scroll(3), page("s", json!([]))], 5, 5),
        ("equal rows, new cursors", vec![page("a", json!([1])), page("b", json!([1])), page("", json!([1]))], 3, 3),
        ("a circle", ["a", "b", "c", "a"].map(|next| page(next, json!([next]))).into(), 4, 3),
        ("text", vec![text("1"), text("2"), text("3"), text("3")], 4, 3),
    ] {
        let played = polld.preview(json!({"fetch": fetch}), &[vec![done()], pages].concat());
        assert_eq!((ending(&played), steps_of(&played, "fetch")), ("succeeded", fetched), "{case}");
        assert_eq!(played["part_count"], kept, "{case}");
    }
}

#[test]
fn a_source_is_read_or_fails_the_job() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/files/*", [Reply::text("x")]);
    let listing = br#"{"files": [1, 2]}"#;
    let xml = b"<list><file>1</file><file>2</file></list>";
    let (of_json, of_xml) = ("source.body.files or []", "source.xml.list.file | many");
    let if_json = "source.body.files if 'json' in source.headers['content-type'] else []";
    let spaces = || Reply::bytes("application/json", vec![b' '; 1 << 20]).repeated(65, 0.0);
    for (case, source, for_each, expected, parts) in [
        ("gzipped", Reply::bytes("application/gzip", gzip(listing)), of_json, "succeeded", 3),
        ("gzipped XML", Reply::bytes("application/gzip", gzip(xml)), of_xml, "succeeded", 3),
        ("no content", code(204), of_json, "succeeded", 1),
        ("not looked into", Reply::text("a,b"), if_json, "succeeded", 1),
        ("cut short", Reply::bytes("application/json", &listing[..12]), of_json, "expression_error", 1),
        ("cut gzip", Reply::bytes("application/gzip", gzip(listing)[..20].to_vec()), of_json, "expression_error", 1),
        ("cut XML", Reply::bytes("text/xml", &xml[..25]), of_xml, "expression_error", 1),
        ("too large", spaces(), "source.text | split(',') | select", "expression_error", 1),
    ] {
        upstream.on("/list", [source]);
        let job = polld.run(&fetching(&upstream, listed_files(for_each)));
        assert_eq!((ending(&job), &job["part_count"]), (expected, &json!(parts)), "{case}: {}", job["error"]);
    }
}

#[test]
fn a_when_may_pass_over_a_source_in_another_format_but_not_a_broken_one() {
    let polld = polld();
    let mut fetch = listed_files("source.body.files");
    fetch[1]["when"] = json!("source.body.files");
    for (source, expected) in [("a,b", "succeeded"), (r#"{"files": [1"#, "expression_error")] {
        assert_eq!(ending(&polld.preview(json!({"fetch": fetch}), &[done(), Reply::text(source)])), expected);
    }
}

#[test]
fn next_and_from_read_a_page_of_20_mib() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/files/*", [Reply::text("x")]);
    let large = format!(r#"{{"pad": "{}", "files": [1], "next": "b"}}"#, "x".repeat(20 << 20));
    upstream.on("/list", [Reply::bytes("application/json", large), Reply::json(json!({"files": [2]}))]);
    let mut fetch = listed_files("source.body.files");
    fetch[0]["next"] = json!("body.next");
    assert_eq!(polld.run_to("succeeded", &fetching(&upstream, fetch))["part_count"], 4);
}

#[test]
fn sources_count_against_the_memory_budget() {
    let (polld, upstream, gate) = (polld(), Mock::start(), Gate::default());
    let listing = format!("1{}", " ".repeat(12 << 20));
    upstream.on("/list", [Reply::bytes("text/plain", listing)]);
    upstream.on("/files/*", [Reply::text("x").behind(&gate)]);
    let ids = polld.add_all(vec![fetching(&upstream, listed_files("[source.code]")); 16]);
    until("every listing is stored", || ids.iter().all(|id| polld.history(id).len() == 2));
    upstream.first("/files/*");
    upstream.assert_falls_silent("/files/*");
    assert!(upstream.count("/files/*") <= 13, "each download holds 12 MiB, of 144");
    gate.open();
    polld.assert_all_end(&ids, "succeeded");
}

#[test]
fn a_json_error_is_not_the_file() {
    let polld = polld();
    let refusal = json!({"success": false, "errors": [{"message": "no room"}]});
    let failure = json!({"job": {"state": "FAILED", "reason": "no room"}});
    for (body, accept, expected) in [
        (&refusal, "*/*", "fetch_failed"),
        (&json!({"Success": false, "ErrorMessage": "no room"}), "application/json", "fetch_failed"),
        (&failure, "text/csv", "fetch_failed"),
        (&json!({"error": "no room"}), "application/pdf, */*;q=0", "fetch_failed"),
        (&failure, "text/csv, */*;q=0.1", "succeeded"),
        (&failure, "application/fhir+ndjson", "succeeded"),
        (&json!({"success": false, "error": "one row is bad", "rows": [1]}), "*/*", "succeeded"),
        (&json!({"success": false, "error": null}), "*/*", "succeeded"),
        (&json!({"state": "CA", "error": {"code": 0}}), "text/csv", "succeeded"),
    ] {
        let fetch = json!([{"name": "file", "request": {"url": "file", "headers": {"Accept": accept}}}]);
        let played = polld.preview(json!({"fetch": fetch}), &[done(), Reply::json(body.clone())]);
        assert_eq!(ending(&played), expected, "{body} for {accept}");
        assert!(expected == "succeeded" || (said(&played).contains("no room") && steps_of(&played, "fetch") == 3));
    }
    let rules = json!([{"phases": ["fetch"], "then": "succeeded"}]);
    let ruled = polld.preview(json!({"fetch": one_file(), "rules": rules}), &[done(), Reply::json(refusal.clone())]);
    assert_eq!(ending(&ruled), "succeeded");
    let log = json!([{"name": "log", "when": "true", "request": {"url": "log"}}]);
    assert_eq!(polld.preview(json!({"fetch": log}), &[failed(), Reply::json(refusal.clone())])["part_count"], 1);

    let upstream = Mock::start();
    upstream.on("/file", [Reply::json(refusal), Reply::text("rows")]);
    assert_eq!(polld.parts(&polld.run_to("succeeded", &fetching(&upstream, one_file()))), ["rows"]);
}

#[test]
fn an_empty_200_is_asked_for_once_more() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/files/0", [code(200), Reply::text("rows")]);
    upstream.on("/files/1", [code(200)]);
    let job = polld.run_to("succeeded", &fetching(&upstream, each_of(2)));
    assert_eq!((polld.parts(&job), upstream.count("/files/*")), (vec!["rows".into(), String::new()], 4));
    let unretried = polld.preview(json!({"fetch": one_file(), "retry": {"max_retries": 0}}), &[done(), code(200)]);
    assert_eq!((ending(&unretried), steps_of(&unretried, "fetch")), ("succeeded", 2));
}

#[test]
fn a_part_is_called_gzip_only_if_it_is() {
    let (polld, upstream) = (polld(), Mock::start());
    let coded = |kind, bytes: &[u8]| Reply::bytes(kind, gzip(bytes)).header("content-encoding", "gzip");
    let large = gzip(&std::iter::repeat_with(rand::random::<u8>).take(200_000).collect::<Vec<_>>());
    let fetch = json!([
        {"name": "a", "request": {"url": "rows.csv.gz"}},
        {"name": "b", "for_each": "['rows.csv.gz']", "request": {"url": "{{ item }}"}},
    ]);
    for (reply, kind, first, second) in [
        (coded("application/x-gzip", b"a,b"), "text/csv", "0000-a.csv", "0001-b-rows.csv"),
        (coded("binary/octet-stream", b"a,b"), "binary/octet-stream", "0000-a-rows.csv", "0001-b-rows.csv"),
        (coded("application/gzip", &gzip(b"a,b")), "application/gzip", "0000-a.gz", "0001-b-rows.csv.gz"),
        (Reply::bytes("application/gzip", large), "application/gzip", "0000-a.gz", "0001-b-rows.csv.gz"),
    ] {
        upstream.on("/rows.csv.gz", [reply]);
        let job = polld.run_to("succeeded", &fetching(&upstream, fetch.clone()));
        assert_has(&job, json!({"parts": [{"filename": first, "content_type": kind}, {"filename": second}]}));
    }
}

/// A job whose polls list these files of `store`, in turn, each signed with the number of its poll.
fn signing(upstream: &Mock, store: &Mock, polls: &'static [&'static [&'static str]]) -> Value {
    let root = store.url.clone();
    let url = upstream.answer("/job", move |_, poll| {
        let links: Vec<_> =
            polls[poll.min(polls.len() - 1)].iter().map(|file| format!("{root}/{file}?sig={poll}")).collect();
        Reply::json(json!({"status": "done", "links": links}))
    });
    polling(url)
        .with(json!({"fetch": [{"name": "f", "for_each": "poll.body.links", "request": {"url": "{{ item }}"}}]}))
}

/// Of the first poll's links, only that of `a` works.
fn expiring_store() -> Mock {
    let store = Mock::start();
    store.answer("/*", |request, _| match request.path == "/a" || request.query["sig"] != "0" {
        true => Reply::text(&request.path),
        false => Reply::text("<Error><Message>Request has expired</Message></Error>").code(403),
    });
    store
}

#[test]
fn an_expired_link_brings_one_more_poll_and_no_part_is_fetched_twice() {
    let (polld, upstream, store) = (polld(), Mock::start(), expiring_store());
    let job = polld.run_to("succeeded", &signing(&upstream, &store, &[&["a", "b", "c", "d", "e", "f", "g"]]));
    assert_eq!(polld.parts(&job), ["/a", "/b", "/c", "/d", "/e", "/f", "/g"]);
    assert_eq!((upstream.count("/job"), store.count("/a")), (2, 1));
}

#[test]
fn fresh_links_in_another_order_are_not_mixed_with_the_old() {
    let (polld, upstream, store) = (polld(), Mock::start(), expiring_store());
    let job = polld.run_to("fetch_failed", &signing(&upstream, &store, &[&["a", "b"], &["b", "a"]]));
    assert_eq!(polld.parts(&job), ["/a"]);
    assert!(said(&job).contains("resume") && !said(&job).contains("trusted_origins"), "{}", said(&job));
}

#[test]
fn the_poll_for_a_fresh_link_is_retried_and_never_changes_the_verdict() {
    let polld = polld();
    let link = || Reply::json(json!({"status": "done", "url": "https://store.test/f?X-Amz-Signature=a"}));
    let fields = json!({"fetch": [{"name": "f", "request": {"url": "{{ poll.body.url }}"}}]});
    for (after, expected, polls) in [
        (vec![code(503), link(), Reply::text("rows")], "succeeded", 3),
        (vec![link(), code(403)], "fetch_failed", 2),
        (vec![failed(), code(403)], "fetch_failed", 2),
        (vec![code(404), code(403)], "fetch_failed", 2),
    ] {
        let played = polld.preview(fields.clone(), &[vec![link(), code(403)], after].concat());
        assert_eq!((ending(&played), steps_of(&played, "poll")), (expected, polls), "{played}");
        assert_eq!(played["outcome"], "succeeded");
    }
}

#[test]
fn trusted_origins_is_advised_only_for_a_link_that_is_not_signed() {
    let polld = polld();
    for (link, is_advised) in [("https://store.test/f?id=1", true), ("https://store.test/f?Signature=a", false)] {
        let played = polld.preview(json!({"poll": null, "submit": {"url": "start"}}), &[accepted(link), code(403)]);
        assert_eq!(said(&played).contains("trusted_origins"), is_advised, "{}", said(&played));
    }
}

#[test]
fn a_dead_host_is_given_up_in_an_hour_however_many_parts_it_has() {
    let retry = json!({"base_delay_seconds": 1700, "max_delay_seconds": 1700});
    let played = polld().preview(json!({"fetch": each_of(2000), "retry": retry}), &[done(), code(503)]);
    assert_eq!(ending(&played), "fetch_failed");
    assert!(played["steps"].list().last().unwrap()["time"].number() <= 3600.0);
    assert!(said(&played).contains("1999 more"), "{}", said(&played));
}

#[test]
fn lost_downloads_count_toward_the_limit_on_parts() {
    let mut fetch = each_of(6000);
    fetch[0]["request"]["url"] = json!("{{ item.absent }}");
    let upstream = Mock::start();
    let last = json!({"name": "last", "request": {"url": "last"}});
    polld().run_to(
        "expression_error",
        &fetching(&upstream, json!([fetch[0], fetch[0].clone().with(json!({"name": "b"})), last])),
    );
    assert_eq!(upstream.count("/last"), 0);
}

#[test]
fn jobs_add_counts_the_defaults_toward_each_batch() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    let submit = json!({"url": upstream.at("/jobs"), "json": {"prompt": "x".repeat(200_000)}});
    polld.set_upstream("held", json!({"paused": true}));
    std::fs::write(site.folder().join("defaults.json"), json!({"submit": submit, "upstream": "held"}).to_string())
        .unwrap();
    std::fs::write(site.folder().join("jobs.jsonl"), "{}\n".repeat(90)).unwrap();
    let add = ["jobs", "--url", &polld.url, "add", "jobs.jsonl", "--defaults", "defaults.json"];
    let output = site.command(&add).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), 90);
}
