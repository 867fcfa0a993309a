//! A caller learns no secret that someone else gave: a preset's fixed var, or a stored job's var or query.

use crate::harness::*;

fn preset(upstream: &Mock, fields: Value) -> Value {
    let vars = json!([{"name": "token", "description": "The key.", "required": true, "value": "hush-hush"}]);
    let plain = json!({
        "base_url": upstream.url,
        "let": {"key": "vars.token"},
        "headers": {"X-Key": "{{ let.key }}"},
        "submit": {"url": "start"},
        "poll": {"url": "job"},
    });
    upstream.on("/start", [code(202)]);
    json!({"name": "acme", "description": "Ours.", "vars": vars, "job": job(plain).with(fields)})
}

fn starting(upstream: &Mock) -> Value {
    json!({"preset": "acme", "base_url": upstream.url, "submit": {}})
}

#[track_caller]
fn assert_refused(reply: Response, field: &str) {
    let problem = reply.problem(422, "invalid_field");
    assert!(problem["field"] == field && problem["detail"].text().contains("vars.token"), "{field}: {problem}");
}

/// Fields that would show `vars.token`, or would tell something of it, each with the field at fault.
fn showing_it() -> Vec<(Value, &'static str)> {
    let fetch = |request: Value| json!({"fetch": [{"name": "f", "request": request}]});
    vec![
        (json!({"output": {"key": "{{ vars.token }}"}}), "output.key"),
        (json!({"output": {"all": "{{ vars | tojson }}"}}), "output.all"),
        (json!({"progress": "'{{ 1 }}' ~ vars['to' ~ 'ken']"}), "progress"),
        (json!({"let": {"mine": "vars.token"}, "status": {"from": "let.mine"}}), "status.from"),
        (json!({"rules": [{"when": "vars.token < 'm'", "then": "failed"}]}), "rules[0].when"),
        (json!({"headers": {"X-Key": "{{ 1 if vars.token < 'm' else body.absent }}"}}), "headers.X-Key"),
        (json!({"poll": {"url": "job/{{ vars.token }}"}}), "poll.url"),
        (json!({"poll": {"url": "job?{{ vars.token }}=1"}}), "poll.url"),
        (fetch(json!({"url": "{{ poll.body.link }}?key={{ vars.token }}"})), "fetch[0].request.url"),
    ]
}

#[test]
fn a_job_cannot_read_or_divert_the_fixed_var_of_its_preset() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    polld.put("/v1/presets/acme", &preset(&upstream, json!({}))).ok();
    let notify = json!([{"request": {"url": other.at("/chat"), "text": "{{ vars.token }}"}}]);
    let diverting = [
        (json!({"headers": {"X-Request-Id": "{{ vars.token }}"}}), "headers.X-Request-Id"),
        (json!({"let": {"key": "vars.token | upper"}}), "headers.X-Key"),
        (json!({"submit": {"fill": {"prompt": "{{ let.key }}"}}}), "submit.fill.prompt"),
        (json!({"notify": notify}), "notify[0].request.text"),
        (json!({"base_url": other.url}), "base_url"),
        (json!({"trusted_origins": [other.url]}), "trusted_origins"),
        (json!({"cancel": {"url": other.at("/stop")}}), "cancel.url"),
        (json!({"vars": {"host": other.url}, "submit": {"url": "{{ vars.host }}/start"}}), "submit.url"),
        (json!({"headers": {"host": "other.example"}}), "headers.host"),
    ];
    for (fields, field) in showing_it().into_iter().chain(diverting) {
        let job = starting(&upstream).with(fields);
        assert_refused(polld.post("/v1/jobs", &job), field);
        assert_refused(polld.post("/v1/jobs/preview", &json!({"job": job, "replies": [{}]})), &format!("job.{field}"));
    }

    // All else is the caller's to change.
    upstream.on("/job", [Reply::json(json!({"status": "done", "link": other.on("/file", [Reply::text("rows")])}))]);
    let own = json!({
        "vars": {"sku": "7"}, "submit": {"url": "start?sku={{ vars.sku }}"}, "output": {"url": "{{ poll.url }}"},
        "fetch": [{"name": "f", "request": {"url": "{{ poll.body.link }}"}}],
    });
    let id = polld.run_to("succeeded", &starting(&upstream).with(own)).id();
    assert_eq!(upstream.first("/job").header("x-key"), Some("hush-hush"));
    assert_eq!(other.first("/file").header("x-key"), None);
    assert!(polld.get(&format!("/v1/jobs/{id}/spec")).ok()["fixed_vars"].is_null());
}

#[test]
fn a_fixed_var_in_a_url_is_not_read_back_or_steered_away() {
    let (polld, upstream) = (polld(), Mock::start());
    let file =
        json!({"name": "f", "for_each": "poll.body.files", "request": {"url": "{{ item }}?key={{ vars.token }}"}});
    let fields = json!({"submit": {"query": {"key": "{{ vars.token }}"}}, "fetch": [file]});
    polld.put("/v1/presets/acme", &preset(&upstream, fields)).ok();
    for (fields, field) in [
        (json!({"output": {"url": "{{ submit.url }}"}}), "output.url"),
        (json!({"output": {"first": "{{ parts[0] | tojson }}"}}), "output.first"),
        (json!({"fetch": [file.with(json!({"for_each": "['http://127.0.0.1:9']"}))]}), "fetch[0].for_each"),
    ] {
        assert_refused(polld.post("/v1/jobs", &starting(&upstream).with(fields)), field);
    }
    upstream.on("/job", [Reply::json(json!({"status": "done", "files": []}))]);
    polld.run_to("succeeded", &starting(&upstream).with(json!({"output": {"word": "{{ poll.body.status }}"}})));
}

#[test]
fn saving_a_mask_keeps_the_value_only_where_it_was() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    let shown = polld.put("/v1/presets/acme", &preset(&upstream, json!({}))).ok();
    let edit = |fields: Value| polld.put("/v1/presets/acme", &shown.with(json!({"job": fields})));
    for (fields, field) in showing_it().into_iter().chain([(json!({"base_url": other.url}), "base_url")]) {
        assert_refused(edit(fields), &format!("job.{field}"));
    }
    edit(json!({"poll": {"url": "v2/job"}, "progress": "body.percent"})).ok();
    polld.put("/v1/presets/acme", &preset(&other, json!({}))).ok();
}

#[test]
fn a_var_stays_fixed_through_a_resume_and_a_rerun() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    polld.put("/v1/presets/acme", &preset(&upstream, json!({}))).ok();
    upstream.on("/job", [failed(), done()]);
    let id = polld.run_to("upstream_failed", &starting(&upstream)).id();
    assert_eq!(polld.delete("/v1/presets/acme").status, 204);
    polld.kill();

    let polld = site.start();
    for action in ["resume", "rerun"] {
        let others = [
            (json!({"vars": {"token": "mine"}}), "vars.token"),
            (json!({"headers": {"X-Request-Id": "{{ vars.token }}"}}), "headers.X-Request-Id"),
        ];
        for (fields, field) in showing_it().into_iter().chain(others) {
            assert_refused(polld.post(&format!("/v1/jobs/{id}/{action}"), &fields), field);
        }
    }
    polld.post(&format!("/v1/jobs/{id}/rerun"), &json!({"submit": {"json": {"size": 2}}})).ok();
    polld.assert_ends(&id, "succeeded");
}

#[test]
fn a_resume_may_send_a_stored_secret_on_but_reads_it_only_if_it_gives_it() {
    let (polld, upstream) = (polld(), Mock::start());
    let fields = json!({
        "base_url": upstream.url, "vars": {"token": "hush-hush", "id": "7"},
        "headers": {"X-Key": "{{ vars.token }}"}, "poll": {"url": "wrong/{{ vars.id }}"},
    });
    let id = polld.run_to("http_error", &job(fields)).id();
    let resume = |fields: &Value| polld.post(&format!("/v1/jobs/{id}/resume"), fields);
    for (fields, field) in showing_it() {
        assert_refused(resume(&fields), field);
    }

    resume(&json!({
        "headers": {"Authorization": "Bearer {{ vars.token }}"},
        "poll": {"url": "jobs/{{ vars.id }}?key={{ vars.token }}"},
        "output": {"id": "{{ vars.id }}"},
    }))
    .ok();
    polld.assert_ends(&id, "http_error");
    let poll = upstream.first("/jobs/7");
    assert_eq!((poll.header("authorization"), poll.query["key"].text()), (Some("Bearer hush-hush"), "hush-hush"));
    assert_refused(resume(&json!({"progress": "poll.url"})), "progress");

    upstream.on("/jobs/7", [done()]);
    resume(&json!({"vars": {"token": "mine"}, "output": {"key": "{{ vars.token }}"}})).ok();
    assert_eq!(polld.assert_ends(&id, "succeeded")["output"], json!({"id": "7", "key": "mine"}));
}

#[test]
fn a_resume_sends_no_stored_header_to_the_link_of_an_upload() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    let fields = json!({
        "submit": {"url": upstream.on("/start", [code(202)])},
        "poll": {"url": upstream.on("/job", [code(400)]), "headers": {"X-Key": "hush-hush"}},
    });
    let id = polld.run_to("http_error", &job(fields)).id();
    let link = format!("{{{{ '{}' }}}}", other.url);
    let upload = json!({"poll": {"url": link, "method": "POST", "multipart": [{"name": "a", "text": "b"}]}});
    let problem = polld.post(&format!("/v1/jobs/{id}/resume"), &upload).problem(422, "invalid_field");
    assert_eq!(problem["field"], "poll.headers.X-Key");
}

fn showing(source: &str) -> Value {
    json!({"output": {"seen": format!("{{{{ {source} }}}}")}})
}

#[test]
fn a_resume_or_a_rerun_reads_no_url_unless_it_knows_the_jobs_queries() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/start", [code(202)]);
    let fetch = json!([{"name": "f", "request": {"url": "file?key=hush-hush"}}]);
    for (n, (fields, field)) in [
        (json!({"base_url": upstream.at("/?key=hush-hush")}), "base_url"),
        (json!({"prepare": [{"name": "in", "request": {"url": "start?hush-hush"}}]}), "prepare[0].request.url"),
        (json!({"submit": {"query": {"key": "hush-hush"}}}), "submit.query.key"),
        (json!({"let": {"key": "'hush-hush'"}, "poll": {"query": {"key": "{{ let.key }}"}}}), "poll.query.key"),
        (json!({"fetch": fetch}), "fetch[0].request.url"),
        (json!({"cancel": {"url": "{{ submit.headers.location }}&key=hush-hush"}}), "cancel.url"),
    ]
    .into_iter()
    .enumerate()
    {
        upstream.on(&format!("/job{n}"), [code(400), failed(), done()]);
        let plain = json!({"base_url": upstream.url, "submit": {"url": "start"}, "poll": {"url": format!("job{n}")}});
        let id = polld.run_to("http_error", &job(plain.with(fields))).id();
        let send = |action: &str, fields: &Value| polld.post(&format!("/v1/jobs/{id}/{action}?force=true"), fields);
        let resume = |fields: &Value| polld.post(&format!("/v1/jobs/{id}/resume"), fields);
        for source in ["poll.url", "submit | tojson", "parts[0]['u' ~ 'rl']"] {
            assert_eq!(resume(&showing(source)).problem(422, "invalid_field")["field"], field, "{source}");
            assert_eq!(send("rerun", &showing(source)).problem(422, "invalid_field")["field"], field, "{source}");
        }
        resume(&showing("[submit.code, parts[0].body.url]")).ok();
        polld.assert_ends(&id, "upstream_failed");
        resume(&showing("submit.url").with(json!({"vars": {"proof": "hush-hush"}}))).ok();
    }
}

#[test]
fn the_login_in_a_poll_url_is_not_read_but_serves_a_link_made_from_it() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("/job", [code(400), done()]).replace("//", "//me:hush-hush@");
    upstream.on("/job/file", [Reply::text("rows")]);
    let id = polld
        .run_to(
            "http_error",
            &job(json!({
                "submit": {"url": upstream.on("/start", [code(202)])},
                "poll": {"url": url},
                "fetch": [{"name": "f", "request": {"url": "{{ poll.url }}/file"}}],
            })),
        )
        .id();
    polld.post(&format!("/v1/jobs/{id}/resume"), &showing("poll.url")).ok();
    assert_eq!(polld.assert_ends(&id, "succeeded")["output"]["seen"], upstream.at("/job"));
    assert_eq!(upstream.seen("/job/file")[0].header("authorization"), Some("Basic bWU6aHVzaC1odXNo"));
}

#[test]
fn a_query_that_was_replaced_is_not_read_from_an_earlier_reply() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("/job", [running(), code(400)]);
    let id = polld.run_to("http_error", &job(json!({"poll": {"url": url, "query": {"key": "hush-hush"}}}))).id();
    let resume = |fields: &Value| polld.post(&format!("/v1/jobs/{id}/resume"), fields);
    let replacing = json!({"poll": {"query": {"key": "mine"}}});
    resume(&replacing).ok();
    polld.assert_ends(&id, "http_error");
    assert_eq!(resume(&replacing.with(showing("poll | tojson"))).problem(422, "invalid_field")["field"], "output.seen");
}
