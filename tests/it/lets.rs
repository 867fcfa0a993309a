//! Named expressions.

use crate::harness::*;

fn task(phase: &str, percent: u32) -> Reply {
    Reply::json(json!({"data": {"task": {"phase": phase, "percent": percent, "files": ["a b"]}}}))
}

#[test]
fn a_let_is_evaluated_where_it_is_used_and_outlives_a_kill() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start_with(&[]);
    upstream.on("POST /tasks", [Reply::json(json!({"ticket": "t/1"}))]);
    upstream.on("GET /tasks/*", [task("running", 5)]);
    upstream.on("GET /files/*", [Reply::text("rows")]);
    let id = polld.add(&job(json!({
        "let": {"word": "let.task.phase", "task": "body.data.task", "ticket": "submit.body.ticket", "file": "item"},
        "base_url": upstream.url,
        "submit": {"url": "tasks", "json": {"text": "{{ let.word }}"}},
        "poll": {"url": "tasks/{{ let.ticket }}"},
        "status": {"from": "let.word"},
        "progress": "let.task.percent",
        "fetch": [{"name": "file", "for_each": "let.task.files", "request": {"url": "files/{{ let.file }}"}}],
        "output": {"percent": "{{ let['task'].percent }}"},
    })));
    polld.polled(&id, 1);
    polld.kill();
    upstream.on("GET /tasks/*", [task("done", 100)]);

    let polld = site.start_with(&[]);
    let ended = polld.ended(&id);
    assert_has(&ended, json!({"state": "succeeded", "progress": 100, "output": {"percent": 100}}));
    assert_eq!(upstream.first("POST *").json(), json!({"text": "{{ let.word }}"}));
    assert_eq!(upstream.first("GET /tasks/*").path, "/tasks/t%2F1");
    assert_eq!(upstream.first("GET /files/*").path, "/files/a%20b");
}

#[test]
fn a_let_keeps_its_own_precedence_and_an_upstreams_text_is_no_use_of_one() {
    let output = json!({"product": "{{ let.sum * 3 }}", "said": "{{ let.said }}"});
    let fields = json!({"let": {"sum": "1 + 1", "said": "body.note"}, "output": output});
    let played = polld().preview(fields, &[Reply::json(json!({"status": "done", "note": "{{ let.sum }}"}))]);
    assert_eq!(played["output"], json!({"product": 6, "said": "{{ let.sum }}"}));
}

#[test]
fn a_resume_replaces_one_let_and_is_checked_with_the_rest() {
    let (polld, upstream) = (polld(), Mock::start());
    let url = upstream.on("/task", [task("done", 100)]);
    let lets = json!({"task": "body.task", "word": "let.task.phase"});
    let fields =
        json!({"let": lets, "poll": {"url": url}, "status": {"from": "let.word"}, "strategy": {"max_attempts": 1}});
    let id = polld.run_to("max_attempts", &job(fields)).id();
    let resume = |task: &str| polld.post(&format!("/v1/jobs/{id}/resume"), &json!({"let": {"task": task}}));
    assert_eq!(resume("let.word").problem(422, "invalid_field")["field"], "let.task");
    resume("body.data.task").ok();
    assert_eq!(ending(&polld.ended(&id)), "succeeded");
}

#[test]
fn a_let_that_can_never_work_is_refused_by_its_field() {
    let polld = polld();
    let named = |count: usize, source: &dyn Fn(usize) -> String| -> Value {
        (0..count).map(|n| (format!("a{n}"), json!(source(n)))).collect::<serde_json::Map<_, _>>().into()
    };
    let doubling = named(60, &|n| if n == 59 { "1".into() } else { format!("let.a{0} + let.a{0}", n + 1) });
    let long = format!("'{}'", "x".repeat(1500));
    let often = vec!["{{ let.a }}".repeat(200); 2];
    for (fields, field, said) in [
        (json!({"let": {"a": "let.b", "b": "let.a"}}), "let.a", "b uses a uses b"),
        (json!({"let": {"a": "let.a + 1"}}), "let.a", "circle"),
        (json!({"let": {"a": "let.b", "b": "body.x =="}}), "let.b", "complete the expression"),
        (json!({"let": {"a": "let.b", "b": "let.tsak", "task": "1"}}), "let.b", "unknown let `tsak`"),
        (json!({"let": {"a": "1) + (2"}}), "let.a", "closes nothing"),
        (json!({"let": {"a": "bdy.x"}}), "let.a", "unknown name `bdy`"),
        (json!({"let": {"a": "{{ body.x }}"}}), "let.a", "takes no {{ }}"),
        (json!({"let": {"a": ""}}), "let.a", "complete the expression"),
        (json!({"let": {"a-b": "1"}}), "let.a-b", "a name takes"),
        (json!({"let": {"a": ["1"]}}), "let.a", "string"),
        (json!({"let": named(65, &|_| "1".into())}), "let", "at most 64"),
        (json!({"let": doubling}), "let.a0", "longer than 2 KiB"),
        (json!({"progress": "let.a"}), "progress", "define it"),
        (json!({"let": {"a": "1"}, "progress": "let[body.name]"}), "progress", "write `let.NAME`"),
        (json!({"let": {"a": "body.long.path"}, "progress": "let.a + bdy"}), "progress", "at position 9"),
        (json!({"let": {"a": long}, "progress": "let.a ~ let.a"}), "progress", "with each `let` written out"),
        (json!({"let": {"a": long}, "output": {"x": often}}), "output.x[1]", "512 KiB"),
        (json!({"let": {"a": "interval"}, "progress": "let.a"}), "progress", "only in strategy.function"),
        (json!({"let": {"a": "vars.key"}, "headers": {"X-Key": "{{ let.a }}"}}), "headers.X-Key", "`vars.key`"),
    ] {
        let reply = polld.post("/v1/jobs", &json!({"poll": {"url": "http://127.0.0.1:9/"}}).with(fields.clone()));
        let problem = reply.problem(422, "invalid_field");
        assert!(problem["field"] == field && problem["detail"].text().contains(said), "{field}, {said}: {problem}");
    }
}

#[test]
fn the_spec_shows_a_let_only_if_what_it_shows_uses_it() {
    let (polld, upstream) = (polld(), Mock::start());
    let fields = json!({
        "let": {"key": "'CANARY'", "text": "body.status", "word": "let.text | lower"},
        "poll": {"url": upstream.on("/task", [done()]), "headers": {"X-Key": "{{ let.key }}"}},
        "status": {"from": "let.word"},
    });
    let spec = polld.get(&format!("/v1/jobs/{}/spec", polld.run_to("succeeded", &job(fields)).id())).ok();
    assert_eq!(spec["let"], json!({"key": "***", "text": "body.status", "word": "let.text | lower"}));
    assert_eq!(upstream.first("*").header("x-key"), Some("CANARY"));
}

#[test]
fn a_resume_sends_a_new_origin_no_secret_by_way_of_a_let() {
    let (polld, upstream, other) = (polld(), Mock::start(), Mock::start());
    let fields = json!({
        "let": {"token": "vars.token", "key": "'CANARY'"},
        "vars": {"token": "CANARY"},
        "headers": {"X-Token": "{{ let.token }}", "X-Key": "{{ let.key }}"},
        "poll": {"url": upstream.on("/task", [code(400)])},
    });
    let id = polld.run_to("http_error", &job(fields.clone())).id();
    let moved = json!({"poll": {"url": other.on("/task", [done()])}, "headers": fields["headers"]});
    let resume = |body: &Value| polld.post(&format!("/v1/jobs/{id}/resume"), body);
    let refusal = resume(&moved).problem(422, "invalid_field");
    assert!(["vars.token", "let.key"].iter().all(|field| refusal["detail"].text().contains(field)), "{refusal}");

    resume(&moved.with(json!({"vars": {"token": "t"}, "let": {"key": "'k'"}}))).ok();
    assert_eq!(ending(&polld.ended(&id)), "succeeded");
    let poll = other.first("*");
    assert_eq!((poll.header("x-token"), poll.header("x-key")), (Some("t"), Some("k")));
}

#[test]
fn a_resume_that_names_other_work_by_a_let_keeps_no_reply_of_the_old() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.on("/tasks/1", [Reply::json(json!({"status": "running", "rows": "old"})), code(400)]);
    upstream.on("/tasks/2", [Reply::json(json!({"status": "done", "rows": "new"}))]);
    let fields = json!({"let": {"task": "1"}, "base_url": upstream.url, "keep_replies": "body.rows"});
    let id = polld.run_to("http_error", &job(fields).with(json!({"poll": {"url": "tasks/{{ let.task }}"}}))).id();
    polld.post(&format!("/v1/jobs/{id}/resume"), &json!({"let": {"task": "2"}})).ok();
    let parts = polld.parts(&polld.ended(&id));
    assert!(parts.len() == 1 && parts[0].contains("new"), "{parts:?}");
}
