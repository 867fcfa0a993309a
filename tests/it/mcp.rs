//! The Model Context Protocol, as messages on the wire. `tests/real` tries it with real clients.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::harness::*;

const WRITER: &str = "writer-0123456789abcdef";
const READER: &str = "reader-0123456789abcdef";
const STRANGER: &str = "stranger-0123456789abcdef";

on_both_databases!(a_task_is_its_job_and_outlasts_a_kill);

fn tool(upstream: &Mock) -> Value {
    let vars = json!([
        {"name": "prompt", "description": "What to show.", "required": true},
        {"name": "token", "description": "The key.", "required": true, "value": "hush-hush"},
    ]);
    let fields = json!({
        "base_url": upstream.url,
        "headers": {"X-Key": "{{ vars.token }}"},
        "submit": {"url": "jobs", "fill": {"prompt": "{{ vars.prompt }}"}},
        "remote_id": "{{ submit.body.id }}",
        "poll": {"url": "jobs/{{ remote_id }}"},
        "cancel": {"url": "stop/{{ remote_id }}"},
        "output": {"word": "{{ poll.body.status }}"},
    });
    upstream.on("/jobs", [Reply::json(json!({"id": "7"}))]);
    json!({"name": "render", "description": "Renders.", "tool": true, "vars": vars, "job": job(fields)})
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn call(api: &Api, name: &str, arguments: Value) -> Value {
    api.post("/mcp", &request("tools/call", json!({"name": name, "arguments": arguments}))).ok()["result"].clone()
}

fn with_tasks(api: &Api, method: &str, params: Value) -> Value {
    let meta = json!({"_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
    }});
    api.post("/mcp", &request(method, params.with(meta))).ok()
}

fn start_task(api: &Api) -> Value {
    let task = with_tasks(api, "tools/call", json!({"name": "render", "arguments": {"prompt": "a fox"}}));
    assert_has(&task["result"], json!({"resultType": "task", "status": "working"}));
    json!({"taskId": task["result"]["taskId"]})
}

#[track_caller]
fn refusal(result: &Value) -> &str {
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].text()
}

#[test]
fn an_argument_is_a_value_and_a_repeated_call_pays_once() {
    let (polld, upstream) = (Site::sqlite().start(), Mock::start());
    upstream.on("/jobs/7", [running(), done()]);
    polld.put("/v1/presets/render", &tool(&upstream)).ok();
    let listed = polld.post("/mcp", &request("tools/list", json!({}))).ok();
    let tools = listed["result"]["tools"].list();
    assert_eq!(column(tools, "name"), json!(["wait_for_job", "cancel_job", "render"]));
    let properties = tools[2]["inputSchema"]["properties"].as_object().unwrap();
    assert!(properties.len() == 2 && properties.contains_key("prompt") && properties.contains_key("idempotency_key"));
    assert_eq!(tools[2]["inputSchema"]["required"], json!(["prompt"]));

    let arguments = json!({"prompt": "{{ vars.token }}", "idempotency_key": "k"});
    let result = call(&polld, "render", arguments.clone());
    assert_has(&result, json!({"isError": false, "structuredContent": {"state": "succeeded"}}));
    assert!(result["structuredContent"]["output"]["word"].is_string());
    assert_eq!(result["content"][1]["text"], polld.result(&result["structuredContent"].id()).text());
    assert_eq!(call(&polld, "render", arguments), result);
    assert_eq!(upstream.first("/jobs").json(), json!({"prompt": "{{ vars.token }}"}));
    assert_eq!(upstream.first("/jobs").header("x-key"), Some("hush-hush"));

    for (arguments, said) in [
        (json!({}), "prompt: is required"),
        (json!({"promt": "a"}), "promt: is no argument"),
        (json!({"prompt": "a", "token": "mine"}), "token: is no argument"),
        (json!({"prompt": "a", "base_url": "http://127.0.0.1:9"}), "base_url: is no argument"),
        (json!({"prompt": "a", "idempotency_key": 1}), "idempotency_key: must be a string"),
        (json!({"prompt": "a", "idempotency_key": "k"}), "another job was registered"),
    ] {
        let result = call(&polld, "render", arguments);
        assert!(refusal(&result).contains(said), "{result}");
    }
    assert_eq!(upstream.count("/jobs"), 1);
}

#[test]
fn a_tool_cannot_let_an_argument_choose_where_requests_go() {
    let (polld, upstream) = (Site::sqlite().start(), Mock::start());
    let good = tool(&upstream);
    let submit = |url: &str| json!({"job": {"submit": {"url": url}}});
    let fetch = json!([{"name": "page", "for_each": "vars.prompt", "request": {"url": "{{ item }}"}}]);
    for (change, field) in [
        (submit("{{ vars.prompt }}"), "job.submit.url"),
        (submit("http://{{ vars.prompt }}.localhost/jobs"), "job.submit.url"),
        (submit("{{ vars.token ~ '/' ~ vars['pro' ~ 'mpt'] }}"), "job.submit.url"),
        (submit("jobs/{{ vars.prompt | safe }}"), "job.submit.url"),
        (submit("{{ let.to }}/jobs").with(json!({"job": {"let": {"to": "vars.prompt"}}})), "job.submit.url"),
        (json!({"job": {"remote_id": "{{ vars.prompt }}", "poll": {"url": "{{ remote_id }}"}}}), "job.poll.url"),
        (json!({"job": {"fetch": fetch}}), "job.fetch[0].request.url"),
        (submit("jobs/{{ vars.misspelt }}"), "job.submit.url"),
        (json!({"job": {"base_url": null}}), "job.submit.url"),
        (json!({"vars": [{"name": "idempotency_key", "description": "", "required": true}]}), "vars[0].name"),
    ] {
        let refused = polld.put("/v1/presets/render", &good.with(change)).problem(422, "invalid_field");
        assert_eq!(refused["field"], field, "{refused}");
    }
    for name in ["wait_for_job", "two words"] {
        let refused = polld.put(&format!("/v1/presets/{name}"), &good.with(json!({"name": name})));
        assert_eq!(refused.problem(422, "invalid_field")["field"], "name");
    }

    upstream.on("/by/*", [Reply::json(json!({"id": "7"}))]);
    upstream.on("/jobs/7", [done()]);
    polld.put("/v1/presets/render", &good.with(submit(&upstream.at("/by/{{ vars.prompt }}")))).ok();
    assert_eq!(call(&polld, "render", json!({"prompt": "../a?b"}))["isError"], false);
    assert_eq!(call(&polld, "render", json!({"prompt": ".."}))["isError"], true);
    assert_eq!(upstream.paths(), ["/by/..%2Fa%3Fb", "/jobs/7"]);
}

#[test]
fn small_text_is_in_the_content_and_the_rest_is_a_link() {
    let (polld, upstream) = (Site::sqlite().start(), Mock::start());
    upstream.on("/jobs/7", [done()]);
    let large = "x".repeat(40_000);
    upstream.on("/files/note", [Reply::text("a note")]);
    upstream.on("/files/large", [Reply::text(&large)]);
    upstream.on("/files/image", [Reply::bytes("image/png", "not text")]);
    let fetch =
        json!([{"name": "file", "for_each": "['note', 'large', 'image']", "request": {"url": "files/{{ item }}"}}]);
    polld.put("/v1/presets/render", &tool(&upstream).with(json!({"job": {"fetch": fetch}}))).ok();
    let result = call(&polld, "render", json!({"prompt": "a"}));
    let blocks = &result["content"].list()[1..];
    assert_eq!(column(blocks, "type"), json!(["text", "resource_link", "resource_link"]));
    assert_eq!(blocks[0]["text"], "a note");
    assert_has(&blocks[2], json!({"mimeType": "image/png", "size": 8}));
    assert_eq!(polld.get(blocks[1]["uri"].text().strip_prefix(polld.url.as_str()).unwrap()).text(), large);
}

fn a_task_is_its_job_and_outlasts_a_kill(site: &Site) {
    let (polld, upstream) = (site.start(), Mock::start());
    upstream.on("/jobs/7", [running()]);
    upstream.on("/stop/7", [code(200)]);
    polld.put("/v1/presets/render", &tool(&upstream)).ok();
    let [failing, canceled] = [start_task(&polld), start_task(&polld)];
    for task in [&failing, &canceled] {
        polld.polled(task["taskId"].text(), 1);
    }
    polld.kill();

    let polld = site.start();
    let get = |task: &Value| with_tasks(&polld, "tasks/get", task.clone())["result"].clone();
    assert_eq!(get(&failing)["status"], "working");
    assert_eq!(with_tasks(&polld, "tasks/cancel", canceled.clone())["result"]["resultType"], "complete");
    assert_eq!(get(&canceled)["status"], "cancelled");
    upstream.wait_for("/stop/7", 1);
    upstream.on("/jobs/7", [failed()]);
    polld.ended(failing["taskId"].text());
    with_tasks(&polld, "tasks/cancel", failing.clone());
    let ending =
        json!({"isError": true, "structuredContent": {"state": "failed", "error": {"code": "upstream_failed"}}});
    assert_has(&get(&failing), json!({"status": "completed", "result": ending}));
    assert_eq!(upstream.count("/jobs"), 2);
}

#[test]
fn keys_roles_and_tenants_hold_as_in_the_api() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let tenants = format!(
        r#"tenants.shop.keys = [{{ name = "w", key = "{WRITER}" }}, {{ name = "r", key = "{READER}", role = "read" }}]
        tenants.lab.keys = [{{ name = "s", key = "{STRANGER}" }}]"#
    );
    std::fs::write(site.folder().join("tenants.toml"), tenants).unwrap();
    let polld = site.start_with(&["--tenants-file", "tenants.toml", "--allow-network", "127.0.0.1"]);
    let [writer, reader, stranger] = [WRITER, READER, STRANGER].map(|key| polld.with_key(key));
    upstream.on("/jobs/7", [running()]);
    reader.put("/v1/presets/render", &tool(&upstream)).problem(403, "forbidden");
    writer.put("/v1/presets/render", &tool(&upstream)).ok();
    let list = request("tools/list", json!({}));
    polld.post("/mcp", &list).problem(401, "unauthorized");
    assert_eq!(column(reader.post("/mcp", &list).ok()["result"]["tools"].list(), "name"), json!(["wait_for_job"]));

    let task = start_task(&writer);
    let id = json!({"id": task["taskId"]});
    assert!(refusal(&call(&reader, "render", json!({"prompt": "a"}))).contains("role `read`"));
    assert!(refusal(&call(&reader, "cancel_job", id.clone())).contains("role `read`"));
    assert!(refusal(&call(&stranger, "wait_for_job", id.clone())).contains("no such job"));
    for (api, method) in [(&reader, "tasks/cancel"), (&stranger, "tasks/cancel"), (&stranger, "tasks/get")] {
        assert_eq!(with_tasks(api, method, task.clone())["error"]["code"], -32602);
    }
    assert_eq!(with_tasks(&stranger, "tools/call", json!({"name": "render"}))["error"]["code"], -32602);
    assert_eq!(with_tasks(&reader, "tasks/get", task)["result"]["status"], "working");
    assert_eq!(call(&writer, "cancel_job", id.clone())["structuredContent"]["state"], "canceled");
    assert_eq!(call(&reader, "wait_for_job", id)["structuredContent"]["state"], "canceled");
    assert_eq!(writer.jobs("").len(), 1);
}

#[test]
fn a_wrong_message_gets_the_protocols_own_error() {
    let polld = Site::sqlite().start();
    let of = |version: &str| json!({"_meta": {"io.modelcontextprotocol/protocolVersion": version}});
    for (message, status, code) in [
        (json!([request("ping", json!({}))]), 400, -32600),
        (request("ping", json!({})).with(json!({"id": null})), 400, -32600),
        (request("prompts/list", json!({})), 200, -32601),
        (request("prompts/list", of("2026-07-28")), 404, -32601),
        (request("tools/list", of("2099-01-01")), 400, -32022),
        (request("tasks/get", of("2026-07-28")), 400, -32021),
        (request("tools/call", json!({"name": "http"})), 200, -32602),
        (request("tools/call", json!({"name": "wait_for_job", "arguments": []})), 200, -32602),
    ] {
        assert_eq!(polld.post("/mcp", &message).expect(status)["error"]["code"], code, "{message}");
    }
    assert_eq!(polld.send("POST", "/mcp", "{").expect(400)["error"]["code"], -32700);
    let ping = request("ping", json!({}));
    assert_eq!(polld.with_header("mcp-method", "tools/list").post("/mcp", &ping).expect(400)["error"]["code"], -32020);
    assert_eq!(polld.post("/mcp", &json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).status, 202);
    polld.with_header("origin", "http://elsewhere.test").post("/mcp", &ping).problem(403, "forbidden");
    polld.get("/mcp").problem(405, "method_not_allowed");
}

#[test]
fn on_stdio_a_call_that_waits_holds_up_no_other() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    upstream.on("/jobs/7", [running()]);
    polld.put("/v1/presets/render", &tool(&upstream)).ok();
    let mut command = site.command(&["mcp", "--url", &polld.url]);
    let mut relay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (relay.stdin.take().unwrap(), BufReader::new(relay.stdout.take().unwrap()).lines());
    let mut next = || serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap();

    writeln!(input, "{}", request("tools/call", json!({"name": "render", "arguments": {"prompt": "a"}}))).unwrap();
    writeln!(input, "\r\nnot json").unwrap();
    assert_eq!(next()["error"]["code"], -32700);
    upstream.wait_for("/jobs/7", 1);
    upstream.on("/jobs/7", [done()]);
    assert_has(&next(), json!({"id": 1, "result": {"structuredContent": {"state": "succeeded"}}}));
    drop(input);
    assert!(relay.wait().unwrap().success());
}
