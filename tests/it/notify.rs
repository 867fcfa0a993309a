//! Requests of the caller's own, sent when a job ends.

use crate::harness::*;

on_both_databases!(
    each_entry_is_rendered_once_for_the_endings_that_it_names_and_outlives_a_kill,
    a_job_with_several_deliveries_is_found_once_and_only_the_failed_are_sent_again,
    a_resumed_job_sends_nothing_more_of_its_earlier_ending,
);

const SECRET: &str = "CANARY";

fn failing_with(upstream: &Mock, notify: Value) -> Value {
    polling(upstream.on("/job", [failed()])).with(json!({"notify": notify}))
}

fn await_states(polld: &Api, id: &str, states: Value) -> Vec<Value> {
    eventually(PATIENCE, || {
        let deliveries = polld.deliveries(id);
        if column(&deliveries, "state") == states { Ok(deliveries) } else { Err(format!("{deliveries:?}")) }
    })
}

fn each_entry_is_rendered_once_for_the_endings_that_it_names_and_outlives_a_kill(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let text = "no\", \"admin\": true, \"x\": \"{{ vars.token }}/../?a=b";
    let chat = json!({
        "url": receiver.on(&format!("/chat/{SECRET}"), [code(500), Reply::hang(), code(200)]),
        "headers": {"X-Token": "{{ vars.token }}"},
        "json": {"text": "{{ job.labels.sku }}: {{ job.response.json.error }}", "polls": "{{ job.attempts }}",
                 "output": "{{ job.output }}", "token": "{{ vars.token }}", "result": "{{ links.result }}"},
    });
    receiver.on("/tasks/*", [code(204)]);
    let task = json!({"method": "put", "url": "{{ vars.base }}/tasks/{{ job.response.json.error }}", "query": {"is": "{{ job.state }}"}});
    let id = polld.add(&job(json!({
        "submit": {"url": upstream.on("/start", [code(200)])}, "headers": {"X-Key": "the job's own"},
        "poll": {"url": upstream.on("/job", [running(), Reply::json(json!({"status": "failed", "error": text}))])},
        "labels": {"sku": "a"}, "vars": {"token": SECRET, "base": receiver.url},
        "notify": [
            {"on": ["failed", "timed_out"], "request": chat, "retry_schedule": [0.1]},
            {"on": ["succeeded"], "request": {"url": receiver.at("/never")}},
            {"request": task},
        ],
    })));
    receiver.wait_for("/chat/*", 2);
    let log = polld.process.log();
    polld.kill();

    let polld = site.start();
    let deliveries = await_states(&polld, &id, json!(["delivered", "delivered"]));
    assert_eq!(column(&deliveries, "notify"), json!([0, 2]));
    let (tries, put) = (receiver.seen("/chat/*"), receiver.first("PUT /tasks/*"));
    assert!(tries.iter().all(|each| each.body == tries[0].body && each.header("x-token") == Some(SECRET)));
    let mut message = tries[0].json();
    let link = message.as_object_mut().unwrap().remove("result").unwrap();
    assert_eq!(message, json!({"text": format!("a: {text}"), "polls": 2, "token": SECRET}));
    assert_eq!(polld.get(link.text()).ok()["error"], text);
    assert_eq!(put.path.matches('/').count(), 2, "{}", put.path);
    for name in ["x-key", "webhook-signature", "traceparent"] {
        assert_eq!((tries[0].header(name), put.header(name)), (None, None), "{name}");
    }
    assert_eq!(receiver.count("/never"), 0);

    let shown = [format!("/v1/jobs/{id}/spec"), format!("/v1/jobs/{id}/deliveries"), format!("/ui/jobs/{id}")];
    let shown = shown.map(|path| polld.get(&path).text()).concat();
    assert!(shown.contains("notify") && !(shown + &log).contains(SECRET));
    let stored = match site.database() {
        Some(database) => database.dump(),
        None => files_under(site.folder())
            .iter()
            .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned())
            .collect(),
    };
    assert!(!stored.contains(SECRET) && !stored.contains("43414e415259"));
}

fn a_job_with_several_deliveries_is_found_once_and_only_the_failed_are_sent_again(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let entry = |path, first, schedule| json!({"request": {"url": receiver.on(path, [code(first), code(200)])}, "retry_schedule": schedule});
    let notify = json!([
        entry("/a", 500, json!([3600])),
        entry("/b", 500, json!([])),
        entry("/c", 410, json!([1])),
        entry("/d", 200, json!([]))
    ]);
    let id = polld.add(&failing_with(&upstream, notify).with(receiver.as_receiver()));
    await_states(&polld, &id, json!(["delivered", "pending", "failed", "failed", "delivered"]));
    until("its first try is stored", || !polld.deliveries(&id)[1]["attempts"].list().is_empty());
    for filter in ["pending", "failed", "failing"] {
        assert_eq!(column(&polld.jobs(&format!("delivery={filter}")), "id"), json!([id]), "{filter}");
    }

    let counts = || ["/hook", "/a", "/b", "/c", "/d"].map(|path| receiver.count(path));
    assert_eq!(polld.post("/v1/jobs/redeliver?delivery=failed", &json!({})).ok()["count"], 1);
    await_states(&polld, &id, json!(["delivered", "pending", "delivered", "delivered", "delivered"]));
    assert_eq!(counts(), [1, 1, 2, 2, 1]);
    polld.act(&id, "redeliver").ok();
    until("all are sent again", || counts() == [2, 2, 3, 3, 2]);
}

fn a_resumed_job_sends_nothing_more_of_its_earlier_ending(site: &Site) {
    let (polld, upstream, receiver) = (site.start(), Mock::start(), Mock::start());
    let notify =
        json!([{"on": ["failed"], "request": {"url": receiver.on("/chat", [code(500)])}, "retry_schedule": [3600]}]);
    let id = polld.add(&polling(upstream.on("/job", [failed(), done()])).with(json!({"notify": notify})));
    receiver.first("/chat");
    polld.act(&id, "resume").ok();
    polld.assert_ends(&id, "succeeded");
    await_states(&polld, &id, json!(["failed"]));
    assert!(polld.jobs("delivery=failing").is_empty());
    polld.act(&id, "redeliver").problem(409, "conflict");
}

#[test]
fn one_that_cannot_be_rendered_is_a_failed_delivery_and_harms_nothing_else() {
    let (polld, upstream, receiver, stranger) = (polld(), Mock::start(), Mock::start(), Mock::start());
    let url = receiver.on("/*", [code(200)]).replace('*', "chat");
    let reply = Reply::json(json!({"status": "done", "line": "a\r\nX-Admin: 1", "dots": "..", "link": stranger.url}));
    let requests = [
        json!({"url": url, "text": "It failed: {{ job.error.message }}"}),
        json!({"url": url, "headers": {"X-Line": "{{ job.response.json.line }}"}}),
        json!({"url": format!("{url}/{{{{ job.response.json.dots }}}}/x")}),
        json!({"url": "{{ job.response.json.link or vars.url }}"}),
        json!({"url": url, "text": "{{ 'x' * 1100000 }}"}),
        json!({"url": url, "form": {"state": "{{ job.state }}"}}),
    ];
    let fields = json!({"vars": {"url": url}, "notify": requests.map(|request| json!({"request": request}))});
    let id = polld.run_to("succeeded", &polling(upstream.on("/job", [reply])).with(fields)).id();
    let deliveries = await_states(&polld, &id, json!(["failed", "failed", "failed", "failed", "failed", "delivered"]));
    for (index, delivery) in deliveries[..5].iter().enumerate() {
        assert!(delivery["attempts"][0]["error"].text().contains(&format!("notify[{index}].request")), "{delivery}");
    }
    assert_eq!((receiver.count("*"), stranger.count("*")), (1, 0));
    assert_eq!(receiver.first("/chat").form(), json!({"state": "succeeded"}));
    assert_eq!(polld.jobs("delivery=failed").len(), 1);
}

#[test]
fn a_canceled_job_tells_of_its_parts_with_the_entrys_own_credential() {
    let (polld, upstream, receiver) = (polld(), Mock::start(), Mock::start());
    let token = |name: &str| Reply::json(json!({"access_token": name, "token_type": "bearer", "expires_in": 3600}));
    let oauth2 = json!({"token_url": receiver.on("/token", [token("old"), token("new")]), "client_id": "id", "client_secret": "s"});
    polld.set_credential("chat", json!({"origins": [receiver.url], "oauth2": oauth2}));
    polld.set_credential("vendor", json!({"origins": [upstream.url, receiver.url], "headers": {"X-Key": "k"}}));
    let request = json!({"url": receiver.on("/chat", [code(401), code(200)]), "json": ["{{ job.parts[0].name }}", "{{ links.parts[0] }}"]});
    let id = polld.add(&polling(upstream.on("/job", [running()])).with(json!({
        "credential": "vendor", "keep_replies": "true", "strategy": every(100.0)["strategy"],
        "notify": [{"request": request, "credential": "chat", "retry_schedule": vec![0.5; 20]}],
    })));
    polld.polled(&id, 1);
    polld.act(&id, "cancel").ok();
    let tries = receiver.wait_for("/chat", 2);
    assert_eq!([0, 1].map(|n| tries[n].header("authorization")), [Some("Bearer old"), Some("Bearer new")]);
    assert_eq!((tries[1].header("x-key"), &tries[1].json()[0]), (None, &json!("poll")));
    assert_eq!(polld.get(tries[1].json()[1].text()).ok()["status"], "running");
}

#[test]
fn one_that_can_never_work_is_refused_by_its_field() {
    let (upstream, elsewhere) = (Mock::start(), Mock::start_at([127, 0, 0, 2].into()));
    let key = new_secret_key();
    let node = Site::sqlite().start_with(&[&format!("--api-key=a={key}"), "--allow-network=127.0.0.1/32"]);
    let (polld, url) = (node.with_key(&key), upstream.at("/chat"));
    polld.set_credential("other", json!({"origins": ["https://other.test"], "headers": {"X-Key": "k"}}));
    let with_url = |url: &str| json!({"request": {"url": url}});
    let with_text = |text: &str| json!({"request": {"url": url, "text": text}});
    for (entry, field) in [
        (with_url(&url).with(json!({"on": ["polling"]})), "on"),
        (with_url(&url).with(json!({"on": []})), "on"),
        (with_url(&url).with(json!({"retry_schedule": [0]})), "retry_schedule[0]"),
        (with_url(&url).with(json!({"credential": "unknown"})), "credential"),
        (with_url(&url).with(json!({"credential": "other"})), "credential"),
        (json!({"request": {}}), "request.url"),
        (json!({"request": {"url": url, "file": "input"}}), "request.file"),
        (with_url("chat"), "request.url"),
        (with_url("{{ vars.word }}"), "request.url"),
        (with_url("{{ job.output.link }}/x"), "request.url"),
        (with_url(&elsewhere.url), "request.url"),
        (with_url("{{ job.metadata.link }}/{{ job.state }}"), "request.url"),
        (with_text("{{ body.error }}"), "request.text"),
        (with_text("{{ job.eror.message }}"), "request.text"),
        (with_text("{{ vars.absent }}"), "request.text"),
    ] {
        let given = json!({"base_url": upstream.url, "vars": {"word": "chat"}, "metadata": {"link": elsewhere.url}});
        let problem = polld.post("/v1/jobs", &failing_with(&upstream, json!([entry])).with(given)).expect(422);
        assert_eq!(problem["field"], format!("notify[0].{field}"), "{problem}");
    }
    let too_many = failing_with(&upstream, json!(vec![with_url(&url); 9]));
    assert_eq!(polld.post("/v1/jobs", &too_many).expect(422)["field"], "notify");
    let outside = polling(&url).with(json!({"progress": "job.state"}));
    assert_eq!(polld.post("/v1/jobs", &outside).expect(422)["field"], "progress");
}

#[test]
fn a_resume_sends_a_new_receiver_only_the_secrets_that_it_gives() {
    let (polld, upstream, receiver, other) = (polld(), Mock::start(), Mock::start(), Mock::start());
    let request = json!({"url": "{{ vars.url }}", "headers": {"X-Key": SECRET}});
    let vars = json!({"url": receiver.on("/chat", [code(200)]), "token": SECRET});
    let id = polld.run(&failing_with(&upstream, json!([{"request": request}])).with(json!({"vars": vars}))).id();
    let resume = |body: Value| polld.post(&format!("/v1/jobs/{id}/resume"), &body);
    let url = other.on("/chat", [code(200)]);
    assert_eq!(resume(json!({"vars": {"url": url}})).expect(422)["field"], "notify.0.request.headers.X-Key");
    let notify = json!([{"request": {"url": url, "text": "{{ vars.token }}"}}]);
    assert_eq!(resume(json!({"notify": notify})).expect(422)["field"], "vars.token");
    resume(json!({"notify": notify, "vars": {"token": "given"}})).ok();
    assert_eq!(other.first("/chat").body, "given".as_bytes());
}

#[test]
fn wait_stays_until_each_has_had_a_try() {
    let (site, upstream, receiver) = (Site::sqlite(), Mock::start(), Mock::start());
    let (slow, refusing) = (receiver.on("/slow", [code(200).after(0.5)]), receiver.on("/refusing", [code(404)]));
    let file = site.folder().join("job.yaml");
    let entries = format!("- on: [failed]\n  request: {{url: '{slow}'}}\n- request: {{url: '{refusing}'}}\n");
    std::fs::write(&file, format!("poll: {{url: '{}'}}\nnotify:\n{entries}", upstream.on("/job", [failed()]))).unwrap();
    let output = site.command(&["wait", "--job", file.to_str().unwrap()]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("notify[0] was delivered") && said.contains("notify[1] was not delivered (HTTP 404)"),
        "{said}"
    );
}
