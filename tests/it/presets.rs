//! The presets, against the cases in `tests/presets` and over real sockets.

use crate::harness::*;

fn preset_names(polld: &Api) -> Vec<String> {
    polld.items("/v1/presets").iter().map(|preset| preset["name"].text().to_owned()).collect()
}

/// Whether a previewed request has the `method` and `body` that a case gives, and each text that it `contains`.
fn was_sent(request: &Value, expected: &Value) -> bool {
    let headers = request["headers"].as_object().into_iter().flatten().map(|(name, value)| format!("{name}: {value}"));
    let rest = ["url", "body"].map(|field| request[field].as_str().unwrap_or_default().to_owned());
    let whole = headers.chain(rest).collect::<Vec<_>>().join("\n");
    let mut texts = expected["contains"].as_array().into_iter().flatten();
    let agrees = |field| expected.get(field).is_none_or(|value| request[field] == *value);
    agrees("method") && agrees("body") && texts.all(|text| whole.contains(text.text()))
}

/// What is wrong with a case. It is only ever previewed, since it names the real service.
fn faults_of(polld: &Api, job: &Value, case: &Value) -> Vec<String> {
    let reply = polld.post("/v1/jobs/preview", &json!({"job": job, "replies": case["replies"]}));
    if reply.status != 200 {
        return vec![reply.text()];
    }
    let played = reply.ok();
    let steps = played["steps"].list();
    let request = |step: &Value| format!("{} {}", step["phase"].text(), step["url"].as_str().unwrap_or_default());
    let message = played["error"]["message"].as_str().unwrap_or_default();
    let mut faults = Vec::new();
    for (name, expected) in case["expect"].as_object().unwrap() {
        let found = match name.as_str() {
            "state" | "outcome" | "progress" | "output" => played[name].clone(),
            "error_code" => played["error"]["code"].clone(),
            "requests" => steps.iter().map(request).collect(),
            "times" => steps.iter().map(|step| step["time"].number().round() as u64).collect(),
            "message_contains" => message.into(),
            "sent" => column(steps, "request"),
            _ => panic!("a case cannot expect {name}"),
        };
        let is_right = match name.as_str() {
            "message_contains" => message.contains(expected.text()),
            "sent" => {
                let mut by_step = expected.as_object().unwrap().iter();
                by_step.all(|(step, expected)| was_sent(&found[step.parse::<usize>().unwrap()], expected))
            }
            _ => found == *expected,
        };
        if !is_right {
            faults.push(format!("{name} should be {expected}\n  and is {found}"));
        }
    }
    if message.contains("rules[") {
        faults.push(format!("the message names a rule that the caller did not write: {message}"));
    }
    faults
}

#[test]
fn every_preset_plays_its_cases() {
    let polld = Site::sqlite().start_with(&["--public-url", "https://polld.example"]);
    let file = polld.send("POST", "/v1/files?name=in.jsonl", "{}\n").expect(201);
    let unnamed = polld.send("POST", "/v1/files", "{}\n").expect(201);
    let names = preset_names(&polld);
    assert_eq!(names.len(), files_under(&project_path("tests/presets")).len(), "one file of cases for each preset");
    let mut faults = Vec::new();
    for name in names {
        let table = std::fs::read(project_path(&format!("tests/presets/{name}.json"))).expect(&name);
        let cases: Vec<Value> = serde_json::from_slice(&table).expect(&name);
        for state in ["succeeded", "failed"] {
            assert!(cases.iter().any(|case| case["expect"]["state"] == state), "{name} has no {state} case");
        }
        for case in &cases {
            let mut job = case["job"].clone();
            assert_eq!(job["preset"], name);
            if let Some(input) = job.pointer_mut("/files/input") {
                *input = if input == "UNNAMED" { &unnamed } else { &file }["id"].clone();
            }
            let found = faults_of(&polld, &job, case);
            faults.extend(found.iter().map(|fault| format!("{name}, {}: {fault}", case["case"])));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_manual_lists_every_preset() {
    let page = std::fs::read_to_string(project_path("docs/presets.md")).unwrap();
    for preset in polld().items("/v1/presets") {
        let name = preset["name"].text();
        assert!(page.contains(&format!("\n## {name}\n")), "{name} has no section");
        let row = page.lines().find(|line| line.starts_with(&format!("| [`{name}`]"))).expect(name);
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let has_callback = preset["vars"].list().iter().any(|var| var["name"] == "callback");
        assert_eq!(cells[2], preset["job"]["base_url"].as_str().unwrap_or("yours"), "{row}");
        assert_eq!(
            (cells[4] == "yes", cells[5] == "yes"),
            (preset["job"]["cancel"].is_object(), has_callback),
            "{row}"
        );
    }
}

#[test]
fn presets_describe_themselves() {
    let polld = polld();
    let presets = polld.items("/v1/presets");
    assert!(presets.len() >= 35);
    for preset in presets {
        assert_eq!(polld.get(&format!("/v1/presets/{}", preset["name"].text())).ok(), preset);
        assert!(!preset["description"].text().is_empty() && preset["job"].is_object(), "{preset}");
        for var in preset["vars"].list() {
            assert!(!var["description"].text().is_empty() && var["required"].is_boolean(), "{var}");
        }
    }
}

#[test]
fn the_short_list_leaves_out_the_jobs() {
    let polld = polld();
    let mut whole = polld.items("/v1/presets?short=false");
    for preset in &mut whole {
        assert!(preset.as_object_mut().unwrap().remove("job").is_some());
    }
    assert_eq!(polld.items("/v1/presets?short=true"), whole);
    let refusal = polld.get("/v1/presets?short=maybe");
    assert!(refusal.status != 200 && refusal.text().contains("must be true or false"), "{}", refusal.text());
}

#[test]
fn marketo_export_renews_a_token_that_is_refused_inside_a_200() {
    let (polld, upstream) = (polld(), Mock::start());
    let tokens = ["old", "new"].map(|token| Reply::json(json!({"access_token": token, "expires_in": 3600})));
    let oauth2 = json!({"token_url": upstream.on("POST /token", tokens), "client_id": "me", "client_secret": "s"});
    polld.set_credential("marketing", json!({"origins": [upstream.url], "oauth2": oauth2}));
    upstream.on("GET /bulk/v1/leads/export/1/status.json", [Reply::json(json!({"result": [{"status": "Completed"}]}))]);
    upstream.answer("GET /bulk/v1/leads/export/1/file.json", |request, _| match request.header("authorization") {
        Some("Bearer new") => Reply::text("email"),
        _ => Reply::json(json!({"success": false, "errors": [{"code": "602", "message": "Access token expired"}]})),
    });
    let fields =
        json!({"preset": "marketo-export", "base_url": upstream.url, "remote_id": "1", "credential": "marketing"});
    assert_eq!(polld.parts(&polld.run_to("succeeded", &job(fields))), ["email"]);
}

#[test]
fn no_vendor_is_named_in_the_source() {
    let vendor_of = |preset: &str| match preset {
        "scrape-do" | "bright-data" => preset.replace('-', ".?"),
        _ => preset.split('-').next().unwrap().to_owned(),
    };
    // `http` is no vendor, `aws` is also a kind of credential, and Kubernetes is also where polld runs.
    let mut vendors: Vec<_> = preset_names(&polld()).iter().map(|name| vendor_of(name)).collect();
    vendors.retain(|vendor| !["http", "aws", "kubernetes"].contains(&vendor.as_str()));
    let vendor = regex::Regex::new(&format!(r"(?:^|[^a-z])({})(?:$|[^a-z])", vendors.join("|"))).unwrap();
    let header_name = regex::Regex::new("azure.async.?operation").unwrap();
    // polld itself speaks to object stores, and signs for AWS.
    let exempt = ["src/storage", "src/domain/credential/aws.rs"].map(project_path);
    let is_exempt = |file: &std::path::PathBuf| exempt.iter().any(|path| file.starts_with(path));
    for file in files_under(&project_path("src")).into_iter().filter(|file| !is_exempt(file)) {
        let source = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).to_lowercase();
        if let Some(found) = vendor.captures(&header_name.replace_all(&source, "")) {
            panic!("{} names {}: what is special to a vendor belongs in its preset", file.display(), &found[1]);
        }
    }
}

/// Plays the vendor, whose job ends with this status, and returns a job that follows it.
fn scrape_do(upstream: &Mock, last_status: &str) -> Value {
    let progress = |status: &str| Reply::json(json!({"JobID": "j9", "TaskIDs": ["t1", "t2"], "Status": status}));
    upstream.on("POST /api/v1/jobs", [Reply::json(json!({"JobID": "j9", "TaskIDs": ["t1", "t2"]}))]);
    upstream.on("GET /api/v1/jobs/j9", [progress("queuing"), progress(last_status)]);
    upstream.on("DELETE /api/v1/jobs/j9", [code(200)]);
    upstream.answer("GET /api/v1/jobs/j9/*", |request, _| Reply::text(request.path.rsplit('/').next().unwrap()));
    job(json!({"preset": "scrape-do", "base_url": upstream.at("/api/v1"), "vars": {"token": "tok"}}))
}

#[test]
fn scrape_do_submits_and_fetches_every_task_whatever_the_outcome() {
    let polld = polld();
    for (status, expected) in
        [("success", "succeeded"), ("error", "upstream_failed"), ("canceled", "upstream_canceled")]
    {
        let (upstream, targets) = (Mock::start(), json!({"Targets": ["https://shop.test/a", "https://shop.test/b"]}));
        let job = polld.run_to(expected, &scrape_do(&upstream, status).with(json!({"submit": {"json": targets}})));
        assert_eq!(polld.parts(&job), ["t1", "t2"]);
        assert_eq!(upstream.first("POST *").json(), targets);
        assert_eq!(upstream.seen("*").iter().filter(|request| request.header("x-token") == Some("tok")).count(), 5);
    }
}

#[test]
fn scrape_do_follows_and_cancels_a_job_that_exists() {
    let (polld, upstream) = (polld(), Mock::start());
    let id = polld.add(&scrape_do(&upstream, "rotating").with(json!({"remote_id": "j9"})));
    polld.polled(&id, 2);
    polld.act(&id, "cancel").ok();
    assert_eq!(upstream.first("DELETE /api/v1/jobs/j9").header("x-token"), Some("tok"));
    assert_eq!(upstream.count("POST *"), 0);
}

#[test]
fn a_callers_fields_are_laid_over_a_preset() {
    let (polld, upstream) = (polld(), Mock::start());
    let by_url = scrape_do(&upstream, "success").with(json!({"poll": {"url": "jobs/j9"}, "headers": {"X-Mine": "1"}}));
    let job = polld.run_to("succeeded", &by_url);
    assert_has(&job, json!({"remote_id": null, "part_count": 2, "strategy": {"max_interval": 0.1, "max_wait": 86400}}));
    let poll = upstream.first("*");
    assert_eq!((poll.header("x-token"), poll.header("x-mine")), (Some("tok"), Some("1")));

    let own_fetch = json!({"remote_id": "j9", "fetch": [{"name": "one", "request": {"url": "jobs/j9/only"}}]});
    assert_eq!(polld.parts(&polld.run(&by_url.with(own_fetch))), ["only"]);

    let own_rule = json!({"preset": "http", "rules": [{"when": "body.bad", "then": "failed"}]});
    assert_eq!(ending(&polld.preview(own_rule.clone(), &[Reply::json(json!({"bad": true}))])), "upstream_failed");
    assert_has(&polld.preview(own_rule, &[done().code(202), running()]), json!({"state": "succeeded", "attempts": 2}));
}

#[test]
fn a_credential_stands_in_for_a_presets_token() {
    let (polld, upstream) = (polld(), Mock::start());
    let tokenless = scrape_do(&upstream, "success").with(json!({"remote_id": "j9", "vars": null}));
    assert_eq!(polld.post("/v1/jobs", &tokenless).problem(422, "invalid_field")["field"], "vars.token");

    polld.set_credential("gateway", json!({"origins": [upstream.url], "query": {"token": "stored"}}));
    polld.run_to("succeeded", &tokenless.with(json!({"credential": "gateway"})));
    let poll = upstream.first("*");
    assert_eq!((poll.header("x-token"), &poll.query), (None, &json!({"token": "stored"})));
}

fn azure(upstream: &Mock) -> Value {
    let submit = json!({"url": "things/1:export", "query": {"api-version": "2024-01-01"}, "json": {}});
    job(json!({"preset": "azure", "base_url": upstream.url, "vars": {"token": "tok"}, "submit": submit}))
}

#[test]
fn azure_follows_a_status_monitor_and_fetches_the_result() {
    let (polld, upstream) = (polld(), Mock::start());
    let monitor = upstream.on("/operations/7", [word("NotStarted"), word("Running"), word("Succeeded")]);
    let result = upstream.on("/results/7", [Reply::text("the export")]);
    let started = accepted(&result).header("azure-asyncoperation", &format!("{monitor}?api-version=2024-01-01"));
    upstream.on("POST /things/1:export", [started.header("retry-after-ms", "400")]);

    assert_eq!(polld.parts(&polld.run_to("succeeded", &azure(&upstream))), ["the export"]);
    let requests = upstream.seen("*");
    assert_apart(requests[0].at, requests[1].at, 0.4);
    assert_eq!(requests[1].query, json!({"api-version": "2024-01-01"}));
    assert!(requests.iter().all(|request| request.header("authorization") == Some("Bearer tok")));
    assert_eq!(requests[0].header("ocp-apim-subscription-key"), None);

    let failure = json!({"status": "Failed", "error": {"code": "Quota", "message": "no cores left"}});
    upstream.on("/operations/7", [Reply::json(failure)]);
    let job = polld.run_to("upstream_failed", &azure(&upstream));
    assert!(job["error"]["message"].text().contains("no cores left") && job["parts"].is_null(), "{job}");
}

#[test]
fn azure_follows_a_moving_location_to_the_result() {
    let (polld, upstream) = (polld(), Mock::start());
    let result = json!({"name": "thing", "status": "Stopped"});
    upstream.on("POST /things/1:export", [accepted(&upstream.at("/first"))]);
    upstream.on("/first", [code(202), accepted(&upstream.at("/second"))]);
    upstream.on("/second", [code(202), Reply::json(result.clone())]);
    assert_eq!(polld.result(&polld.run_to("succeeded", &azure(&upstream)).id()).ok(), result);
    assert_eq!(upstream.paths(), ["/things/1:export", "/first", "/first", "/second", "/second"]);
}

#[test]
fn bigquery_follows_the_job_that_its_own_first_try_started() {
    let (polld, upstream) = (polld(), Mock::start());
    upstream.answer("POST /bigquery/v2/projects/p/jobs", |request, earlier| {
        let message = format!("Already Exists: Job p:EU.{}", request.json()["jobReference"]["jobId"].text());
        if earlier == 0 { code(500) } else { Reply::json(json!({"error": {"message": message}})).code(409) }
    });
    upstream.on("GET /bigquery/v2/projects/p/jobs/*", [Reply::json(json!({"status": {"state": "DONE"}}))]);
    let fields = json!({"preset": "bigquery", "base_url": upstream.url, "submit": {"json": {}}, "fetch": []});
    let job = polld.run_to("succeeded", &job(fields).with(json!({"vars": {"token": "tok", "project": "p"}})));
    let poll = upstream.first("GET *");
    assert!(poll.path.ends_with(&job.id()), "{}", poll.path);
    assert_eq!(poll.query, json!({"location": "EU"}));
}

#[test]
fn trino_keeps_each_reply_that_has_rows() {
    let (polld, upstream) = (polld(), Mock::start());
    let reply = |next: &str, rows: Value| Reply::json(json!({"id": "q", "nextUri": upstream.at(next), "data": rows}));
    upstream.on("POST /v1/statement", [reply("/1", Value::Null)]);
    upstream.on("/1", [reply("/2", json!([["a"]]))]);
    upstream.on("/2", [reply("/3", Value::Null)]);
    upstream.on("/3", [Reply::json(json!({"id": "q", "data": [["b"]]}))]);
    let query = job(json!({"preset": "trino", "base_url": upstream.url, "submit": {"text": "select 1"}}));
    let parts = polld.parts(&polld.run_to("succeeded", &query));
    let pages: Vec<Value> = parts.iter().map(|part| serde_json::from_str(part).unwrap()).collect();
    assert_eq!(column(&pages, "data"), json!([[["a"]], [["b"]]]));
}

#[test]
fn amazon_sp_report_renews_a_token_that_is_refused_with_403() {
    let (polld, upstream) = (polld(), Mock::start());
    let tokens = ["old", "new"].map(|token| Reply::json(json!({"access_token": token, "expires_in": 3600})));
    let token_url = upstream.on("POST /token", tokens);
    let oauth2 =
        json!({"token_url": token_url, "client_id": "me", "refresh_token": "r", "token_header": "x-amz-access-token"});
    polld.set_credential("seller", json!({"origins": [upstream.url], "oauth2": oauth2}));
    upstream.answer("GET /reports/*", |request, _| match request.header("x-amz-access-token") {
        Some("new") => Reply::json(json!({"processingStatus": "CANCELLED"})),
        _ => Reply::json(json!({"errors": [{"details": "The access token you provided has expired."}]})).code(403),
    });
    let fields = json!({"preset": "amazon-sp-report", "base_url": upstream.url, "remote_id": "1"});
    polld.run_to("upstream_canceled", &job(fields).with(json!({"credential": "seller"})));
}
