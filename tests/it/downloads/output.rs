//! An `output` that reads the job's parts.

use crate::harness::*;

fn fetching(upstream: &Mock, files: Value, output: Value) -> Value {
    let fetch = json!([{"name": "file", "for_each": "poll.body.files", "request": {"url": "file/{{ item }}"}}]);
    let ended = Reply::json(json!({"status": "done", "files": files}));
    polling(upstream.on("/job", [ended])).with(json!({"base_url": upstream.url, "fetch": fetch, "output": output}))
}

on_both_databases!(output_sees_the_first_hundred_parts_in_their_order);

fn output_sees_the_first_hundred_parts_in_their_order(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.answer("/file/*", |request, _| Reply::json(json!({"rows": 2})).header("x-path", &request.path));
    upstream.on("/file/0", [Reply::bytes("application/gzip", gzip(br#"{"rows": 7}"#)).after(0.3)]);
    let output = json!({
        "rows": "{{ parts | map(attribute='body.rows') | sum }}",
        "last": "{{ parts[-1].name }} {{ parts[-1].item }} {{ parts[-1].code }} {{ parts[-1].headers['x-path'] }}",
        "status": "{{ poll.body.status }}",
    });
    let job = polld.run_to("succeeded", &fetching(&upstream, (0..101).collect(), output));
    assert_eq!(job["output"], json!({"rows": 7 + 99 * 2, "last": "file 99 200 /file/99", "status": "done"}));
}

#[test]
fn kept_replies_are_among_them_and_a_preview_agrees() {
    let (polld, upstream) = (polld(), Mock::start());
    let reply = |status, row| Reply::json(json!({"status": status, "row": row}));
    let replies = [reply("running", "a"), reply("done", "b"), reply("", "c")];
    upstream.on("/file", [replies[2].clone()]);
    let output = json!({"rows": "{{ parts | map(attribute='body.row') | join }}", "names": "{{ parts | map(attribute='name') | list }}"});
    let fields =
        json!({"keep_replies": "body.row", "fetch": [{"name": "file", "request": {"url": "file"}}], "output": output});
    let job = polling(upstream.on("/job", &replies[..2])).with(fields.with(json!({"base_url": upstream.url})));
    let expected = json!({"rows": "abc", "names": ["poll", "poll", "file"]});
    assert_eq!(polld.run_to("succeeded", &job)["output"], expected);
    assert_eq!(polld.preview(fields, &replies)["output"], expected);

    let without_parts = polling(upstream.at("/job")).with(json!({"output": {"count": "{{ parts | length }}"}}));
    assert_eq!(polld.run_to("succeeded", &without_parts)["output"], json!({"count": 0}));
}

#[test]
fn a_part_that_is_too_large_to_read_gives_no_wrong_figure() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/file/bomb", [Reply::bytes("application/gzip", gzip(&vec![b' '; 1 << 20]).repeat(65))]);
    upstream.on("/file/small", [Reply::json(json!({"rows": 2}))]);
    let output = json!({"all": "{{ parts | map(attribute='text') | join }}", "small": "{{ parts[1].body.rows }}"});
    let job = polld.run_to("succeeded", &fetching(&upstream, json!(["bomb", "small"]), output));
    assert_eq!(job["output"], json!({"small": 2}));
}

#[test]
fn after_a_resume_output_sees_only_the_new_runs_parts() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/file/a", [Reply::text("old"), Reply::text("new")]);
    upstream.on("/file/b", [code(404), Reply::text("er")]);
    let output = json!({"all": "{{ parts | map(attribute='text') | join }}"});
    let job = polld.run_to("fetch_failed", &fetching(&upstream, json!(["a", "b"]), output));
    assert_eq!(job["output"], Value::Null);
    polld.act(&job.id(), "resume").ok();
    assert_eq!(polld.assert_ends(&job.id(), "succeeded")["output"], json!({"all": "newer"}));

    let elsewhere = polling(upstream.at("/job")).with(json!({"progress": "parts | length"}));
    assert_eq!(polld.post("/v1/jobs", &elsewhere).problem(422, "invalid_field")["field"], "progress");
}
