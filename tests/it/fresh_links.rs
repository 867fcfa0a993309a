//! An expired link is renewed wherever it came from: a source, a page, or a poll whose replies are kept.

use crate::harness::*;

on_both_databases!(the_links_of_a_source_are_renewed_across_a_kill);

/// It refuses the links that are signed with 0, but for that of `/a`.
fn expiring_store() -> Mock {
    let store = Mock::start();
    store.answer("/*", |request, _| match request.path == "/a" || request.query["sig"] != "0" {
        true => Reply::text(&request.path),
        false => expired(),
    });
    store
}

fn expired() -> Reply {
    Reply::text("<Error><Message>Request has expired</Message></Error>").code(403)
}

fn link(path: &str, signature: u32) -> String {
    format!("https://store.test/{path}?sig={signature}")
}

fn from_list(list: Value) -> Value {
    json!([
        json!({"name": "list", "request": {"url": "list"}}).with(list),
        {"name": "file", "from": "list", "for_each": "source.body.links", "request": {"url": "{{ item }}"}},
    ])
}

/// The path and the query of each request.
fn requests(played: &Value) -> Vec<&str> {
    let urls = played["steps"].list().iter().map(|step| step["request"]["url"].text());
    urls.map(|url| url.split_once(".test/").unwrap().1).collect()
}

fn the_links_of_a_source_are_renewed_across_a_kill(site: &Site) {
    let (polld, upstream, store) = (site.start(), Mock::start(), expiring_store());
    let files: Vec<String> = ["/a".to_owned()].into_iter().chain((0..40).map(|n| format!("/f{n}"))).collect();
    let (root, listed) = (store.url.clone(), files.clone());
    upstream.answer("/list", move |_, earlier| match earlier {
        1 => Reply::hang(),
        2 => code(503),
        _ => Reply::json(
            json!({"links": Value::from_iter(listed.iter().map(|file| format!("{root}{file}?sig={earlier}")))}),
        ),
    });
    let fields = json!({"base_url": upstream.url, "fetch": from_list(json!({}))});
    let id = polld.add(&polling(upstream.on("/job", [done()])).with(fields));
    upstream.wait_for("/list", 2);
    polld.kill();

    let polld = site.start();
    assert_eq!(polld.parts(&polld.assert_ends(&id, "succeeded"))[1..], files);
    assert_eq!((upstream.count("/job"), store.count("/a")), (1, 1));
    assert!(upstream.count("/list") <= 6, "one request renews many links");
}

#[test]
fn a_source_is_asked_for_once_more_and_must_list_the_same_files() {
    let polld = polld();
    let list = |files: [&str; 2], signature| Reply::json(json!({"links": files.map(|file| link(file, signature))}));
    for (again, last, expected) in [
        (list(["a", "b"], 1), "b?sig=1", "succeeded"),
        (list(["b", "a"], 1), "b?sig=0", "fetch_failed"),
        (code(404), "b?sig=0", "fetch_failed"),
    ] {
        let second_try = if expected == "succeeded" { Reply::text("B") } else { expired() };
        let replies = [done(), list(["a", "b"], 0), Reply::text("A"), expired(), again, second_try];
        let played = polld.preview(json!({"fetch": from_list(json!({}))}), &replies);
        assert_eq!(requests(&played), ["job", "list", "a?sig=0", "b?sig=0", "list", last]);
        assert_eq!(ending(&played), expected);
    }
}

#[test]
fn a_source_whose_own_link_is_signed_gets_a_poll_first() {
    let poll = |signature| Reply::json(json!({"status": "done", "list": link("list", signature)}));
    let list = |signature| Reply::json(json!({"url": link("report", signature)}));
    let fetch = json!([
        {"name": "list", "request": {"url": "{{ poll.body.list }}"}},
        {"name": "report", "from": "list", "request": {"url": "{{ source.body.url }}"}},
    ]);
    let played =
        polld().preview(json!({"fetch": fetch}), &[poll(0), list(0), expired(), poll(1), list(1), Reply::text("R")]);
    assert_eq!(requests(&played), ["job", "list?sig=0", "report?sig=0", "job", "list?sig=1", "report?sig=1"]);
    assert_has(&played, json!({"state": "succeeded", "part_count": 2}));
}

#[test]
fn a_later_page_of_a_source_is_asked_for_with_its_cursor() {
    let list = json!({"next": "body.next", "request": {"query": {"after": "{{ cursor or 'start' }}"}}});
    let second = |signature| Reply::json(json!({"links": [link("b", signature)]}));
    let replies =
        [done(), Reply::json(json!({"links": [], "next": "c"})), second(0), expired(), second(1), Reply::text("B")];
    let played = polld().preview(json!({"fetch": from_list(list)}), &replies);
    assert_eq!(requests(&played), ["job", "list?after=start", "list?after=c", "b?sig=0", "list?after=c", "b?sig=1"]);
    assert_eq!(ending(&played), "succeeded");
}

#[test]
fn the_pages_before_an_expired_link_are_gone_through_again_and_kept_once() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    let root = upstream.url.clone();
    let url = upstream.answer("/job", move |_, poll| {
        Reply::json(json!({"status": "done", "first": format!("{root}/p/0?sig={poll}")}))
    });
    upstream.answer("/p/*", |request, earlier| {
        let (page, signature) = (request.path[3..].parse::<u32>().unwrap(), request.query["sig"].text());
        match (page, signature, earlier) {
            (2, "0", _) => expired(),
            (1, _, 1) => Reply::hang(),
            _ => Reply::json(
                json!({"rows": [page], "next": (page < 3).then(|| format!("{}?sig={signature}", page + 1))}),
            ),
        }
    });
    let fetch = json!([{"name": "page", "next": "body.next", "request": {"url": "{{ cursor or poll.body.first }}"}}]);
    let id = polld.add(&polling(url).with(json!({"fetch": fetch})));
    upstream.wait_for("/p/1", 2);
    polld.kill();

    let polld = site.start();
    let pages = polld.parts(&polld.assert_ends(&id, "succeeded"));
    let rows: Value =
        pages.iter().map(|page| serde_json::from_str::<Value>(page).unwrap()["rows"][0].clone()).collect();
    assert_eq!(rows, json!([0, 1, 2, 3]));
}

#[test]
fn a_page_that_has_changed_is_not_joined_to_the_later_ones() {
    let page = |rows: Value| Reply::json(json!({"rows": rows, "next": link("second", 0)}));
    let fetch = json!([{"name": "page", "next": "body.next", "request": {"url": "{{ cursor or 'first' }}"}}]);
    let played =
        polld().preview(json!({"fetch": fetch}), &[done(), page(json!([1])), expired(), done(), page(json!([0]))]);
    assert_eq!((ending(&played), &played["part_count"]), ("fetch_failed", &json!(1)));
    assert!(played["error"]["message"].text().contains("has changed"), "{played}");
}

#[test]
fn a_job_that_keeps_replies_repeats_its_last_poll_and_keeps_no_reply_twice() {
    let polld = polld();
    let first = Reply::json(json!({"status": "running", "rows": [1], "next": "n"}));
    let last =
        |signature| Reply::json(json!({"status": "done", "rows": [2], "next": "end", "url": link("f", signature)}));
    for (query, polls) in
        [(json!({}), ["job", "job"]), (json!({"after": "{{ poll.body.next }}"}), ["job", "job?after=n"])]
    {
        let fetch = json!([{"name": "f", "request": {"url": "{{ poll.body.url }}"}}]);
        let fields = json!({"keep_replies": "body.rows", "poll": {"query": query}, "fetch": fetch});
        let played = polld.preview(fields, &[first.clone(), last(0), expired(), last(1), Reply::text("F")]);
        assert_eq!(requests(&played), [polls[0], polls[1], "f?sig=0", polls[1], "f?sig=1"]);
        assert_has(&played, json!({"state": "succeeded", "part_count": 3}));
    }
}
