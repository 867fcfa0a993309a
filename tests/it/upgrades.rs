//! A database that a killed node left behind, in each stored format: every job goes on from where it was.
//!
//! `POLLD_WRITE_FIXTURES=format-N` writes that folder of `tests/fixtures`, with the build in `POLLD_TEST_BINARY` if one
//! is named. The jobs name hosts under `.test`, which a mock serves as the nodes' proxy.

use sqlx::{Connection, SqliteConnection};

use crate::harness::*;

const STARTS: &str = "format-2-starts";
const PUBLIC_URL: &str = "https://polld.test";

on_both_databases!(
    steps_files_callbacks_and_tokens_of_format_2_go_on,
    jobs_of_format_1_go_on,
    jobs_groups_and_events_of_format_2_go_on,
    webhooks_of_progress_and_of_groups_of_format_2_are_sent,
    a_wrong_key_migrates_nothing,
    a_killed_migration_goes_on
);

/// Copies of one ended job, under keys that come before all others.
const MANY_JOBS: &str = "
    CREATE TABLE copies AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 8000)
    SELECT id, (SELECT min(id) FROM jobs WHERE state = 'succeeded') AS original FROM n;
    INSERT INTO jobs (id, salt, tenant, upstream, state, shown, spec)
    SELECT c.id, salt, tenant, 'copies', state, shown, spec FROM copies c JOIN jobs j ON j.id = c.original;
    INSERT INTO schedule (id, version, lane, queued, progress)
    SELECT c.id, version, lane, queued, progress FROM copies c JOIN schedule s ON s.id = c.original;
    DROP TABLE copies";

fn a_killed_migration_goes_on(site: &Site) {
    restore(site, "format-1");
    run_script(site, MANY_JOBS);
    let converts = |log: &str, step: &str| log.lines().any(|line| line.contains("converting") && line.contains(step));
    for step in ["progress", "plans"] {
        let killed = with_stored_key(site).spawn_server(&[]);
        until("a page is converted", || converts(&killed.log(), step));
    }

    let (polld, proxy, gate) = start_behind_gate(site);
    let page = polld.get("/v1/jobs?upstream=copies&limit=1").ok();
    let copy = page["items"][0].id();
    assert_eq!(polld.job(&copy)["attempts"], 1);
    assert_eq!(polld.get(&format!("/v1/jobs/{copy}/spec")).ok()["base_url"], "http://vendor.test");
    assert_eq!(polld.post("/v1/jobs/delete?upstream=copies", &json!({})).ok()["count"], 8000);
    assert_jobs_go_on(&polld, &proxy, &gate);
    let log = polld.stop();
    assert!(converts(&log, "plans") && !converts(&log, "progress") && !log.contains("cannot be read"), "{log}");
}

fn a_wrong_key_migrates_nothing(site: &Site) {
    restore(site, "format-1");
    let refusal = site.with_env("POLLD_SECRET_KEY", &new_secret_key()).spawn_server(&[]).refusal();
    assert!(refusal.contains("not the one that this database is sealed with"), "{refusal}");
    assert!(!refusal.contains("migrating"), "{refusal}");
}

#[test]
fn nothing_is_migrated_while_an_older_node_is_alive() {
    let Some(site) = Site::postgres() else { return };
    restore(&site, "format-2");
    let database = site.database().unwrap();
    let renew = || database.execute("UPDATE nodes SET expires_at = (extract(epoch FROM now()) + 4) * 1e6".into());
    renew();
    let node = with_stored_key(&site).spawn_server(&[]);
    until("it notices the heartbeats", || {
        renew();
        node.log().contains("an older polld is running")
    });
    assert!(node.refusal().contains("nothing was migrated"));
    assert_eq!(database.count("SELECT max(version) FROM migrations"), 2);

    // The older node is killed, so its lease is still there.
    renew();
    let polld = start(&site, &Mock::start());
    assert!(polld.stop().contains("the database is migrated"));
}

fn jobs_of_format_1_go_on(site: &Site) {
    let (polld, proxy, gate) = open(site, "format-1");
    assert_jobs_go_on(&polld, &proxy, &gate);
}

fn jobs_groups_and_events_of_format_2_go_on(site: &Site) {
    let (polld, proxy, gate) = open(site, "format-2");
    let stored = polld.get("/v1/events?group=night").ok();
    assert_eq!(column(stored["items"].list(), "type"), json!(["job.succeeded", "job.progress"]));
    assert_has(&polld.get("/v1/groups/night").ok(), json!({"registered": 2, "ended": 1}));
    assert_jobs_go_on(&polld, &proxy, &gate);

    assert_eq!(proxy.first("/hooks/night").event(&polld.webhook_secret())["data"]["states"], json!({"succeeded": 2}));
    let later = polld.items(&format!("/v1/events?group=night&after={}", stored["next_cursor"].text()));
    assert_eq!(column(&later, "type"), json!(["job.succeeded", "group.ended"]));
}

fn steps_files_callbacks_and_tokens_of_format_2_go_on(site: &Site) {
    let (polld, proxy, gate) = open(site, STARTS);
    let id = |case: &str| polld.jobs(&format!("label=case:{case}"))[0].id();
    let hook = polld.job(&id("called-back"))["remote_id"].text().replace(PUBLIC_URL, "");
    polld.send("POST", &hook, "").expect(204);
    gate.open();
    polld.assert_all_end(&["mid-step", "called-back"].map(id), "succeeded");

    assert_eq!((proxy.count("/steps/sign-in"), proxy.count("/start/called-back")), (0, 0));
    assert_eq!(proxy.first("/steps/upload").body, "rows");
    assert_eq!(proxy.first("/start/mid-step").json(), json!({"input": "for the submit", "session": "SESSION"}));
    for case in ["mid-step", "called-back"] {
        let poll = proxy.first(&format!("/jobs/{case}"));
        assert_eq!((poll.header("x-session"), poll.header("x-key")), (Some("SESSION"), Some(case)));
    }
    assert_eq!(polld.post("/v1/jobs", &called_back()).ok().id(), id("called-back"));
    polld.run_to("succeeded", &case("renewing").with(json!({"credential": "vendor"})));
    assert_eq!(proxy.first("/token").form()["refresh_token"], "refresh-1");
    polld.stop();
    if let Some(database) = site.database() {
        assert!(!database.dump().contains(&hex::encode("SESSION")));
    }
}

/// What format 2 stored for an instant or after an outage, which its fixture therefore lacks. All go to the group's receiver.
const UNSENT_WEBHOOKS: &str = r#"
    INSERT INTO held_progress (job_id, salt, tenant, event_id, due_at, group_name, data, lane, receiver)
    SELECT j.id, j.salt, e.tenant, 'msg_held', 1700000000123999, e.group_name, e.data, g.lane, g.receiver
    FROM events e JOIN jobs j ON j.id = e.job_id CROSS JOIN job_groups g WHERE e.type = 'job.progress';
    INSERT INTO deliveries (id, version, tenant, lane, state, created_at, wake_at, due_at, record, receiver, body)
    SELECT g.id, 2, g.tenant, g.lane, 'pending', 1, 1, 1,
           '{"id":"msg_group","ending":"group.ended","failures":1,"attempts":[{"at":1,"code":500}]}', g.receiver, d.body
    FROM job_groups g CROSS JOIN deliveries d LIMIT 1;
    INSERT INTO deliveries (id, version, tenant, lane, state, created_at, wake_at, due_at, record, receiver, body)
    SELECT -j.id, 2, g.tenant, g.lane, 'pending', 1, 1, 1,
           '{"id":"msg_progress","ending":"progress","failures":0,"attempts":[]}', g.receiver, d.body
    FROM jobs j CROSS JOIN job_groups g CROSS JOIN deliveries d WHERE j.shown LIKE '%mid-poll%' LIMIT 1"#;

fn webhooks_of_progress_and_of_groups_of_format_2_are_sent(site: &Site) {
    restore(site, "format-2");
    run_script(site, UNSENT_WEBHOOKS);
    let (polld, proxy, _closed) = start_behind_gate(site);
    let hooks = proxy.wait_for("/hooks/night", 3);
    let hook = |id: &str| hooks.iter().find(|hook| hook.header("webhook-id") == Some(id)).expect(id);
    let [held, ..] = ["msg_held", "msg_group", "msg_progress"].map(|id| hook(id).event(&polld.webhook_secret()));
    let event = polld.items("/v1/events?group=night").pop().unwrap();
    assert_has(&event, json!({"id": "msg_held", "timestamp": "2023-11-14T22:13:20.123Z"}));
    assert_eq!(held, json!({"type": "job.progress", "timestamp": event["timestamp"], "data": event["data"]}));
    assert!(polld.deliveries(&polld.jobs("label=case:mid-poll")[0].id()).is_empty());
}

fn run_script(site: &Site, script: &'static str) {
    match site.database() {
        Some(database) => database.execute(script.into()),
        None => block_on(async {
            let url = format!("sqlite://{}", site.folder().join("polld.db").display());
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(script).execute(&mut connection).await.unwrap();
            connection.close().await.unwrap();
        }),
    }
}

fn with_stored_key(site: &Site) -> Site {
    let key = std::fs::read_to_string(project_path("tests/fixtures/secret-key.txt")).unwrap();
    site.with_env("POLLD_SECRET_KEY", key.trim())
}

fn start(site: &Site, proxy: &Mock) -> Node {
    with_stored_key(site).start_with(&[
        "--no-auth",
        "--proxy",
        &proxy.url,
        "--retention",
        "315360000",
        "--public-url",
        PUBLIC_URL,
    ])
}

fn restore(site: &Site, format: &str) {
    let file =
        project_path("tests/fixtures").join(format).join(site.database().map_or("sqlite.db", |_| "postgres.sql"));
    if std::env::var("POLLD_WRITE_FIXTURES").as_deref() == Ok(format) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        let scratch = site.database().map_or_else(Site::sqlite, |_| Site::postgres().unwrap());
        if format == STARTS {
            kill_in_mid_start(&scratch)
        } else {
            kill_in_mid_work(&scratch, format)
        }
        copy_database(&scratch, &file);
    }
    match site.database() {
        Some(database) => database.execute(std::fs::read_to_string(file).unwrap()),
        None => drop(std::fs::copy(file, site.folder().join("polld.db")).unwrap()),
    }
}

fn open(site: &Site, format: &str) -> (Node, Mock, Gate) {
    restore(site, format);
    start_behind_gate(site)
}

/// The upstream and the receiver answer once the gate is open.
fn start_behind_gate(site: &Site) -> (Node, Mock, Gate) {
    let (proxy, gate) = (Mock::start(), Gate::default());
    proxy.on("/start/*", [accepted("/jobs/started").behind(&gate)]);
    proxy.on("/jobs/*", [done().behind(&gate)]);
    proxy.on("/pages/*", [Reply::json(json!({"rows": "last"})).behind(&gate)]);
    proxy.on("/hooks/*", [code(204).behind(&gate)]);
    proxy.on("/steps/*", [code(200).behind(&gate)]);
    proxy.on("/token", [tokens(2)]);
    (start(site, &proxy), proxy, gate)
}

fn assert_jobs_go_on(polld: &Node, proxy: &Mock, gate: &Gate) {
    let found = |filters: &str| polld.jobs(filters).iter().map(|job| job.id()).collect::<Vec<_>>();
    let id = |case: &str| found(&format!("label=case:{case}")).remove(0);
    assert_eq!(found("remote_id=remote-hook-refused"), [id("hook-refused")]);
    assert_eq!(found("remote_id=remote-mid-poll&state=polling"), [id("mid-poll")]);
    assert_eq!(found("retrying=true&state=polling"), [id("retrying")]);
    assert_eq!(found("delivery=failing"), [id("hook-refused")]);

    gate.open();
    polld.act(&id("retrying"), "poll");
    polld.act(&id("hook-refused"), "redeliver").ok();
    polld.assert_ends(&id("mid-submit"), "submit_unknown");
    let succeeding =
        ["mid-safe-submit", "mid-poll", "mid-fetch", "retrying", "hook-in-flight", "hook-refused", "resumed"];
    polld.assert_all_end(&succeeding.map(id), "succeeded");
    assert_eq!((proxy.count("/start/once"), proxy.count("/start/again"), proxy.count("/pages/1")), (0, 1, 0));
    assert_eq!(polld.parts(&polld.job(&id("mid-fetch"))), [r#"{"next":"2"}"#, r#"{"rows":"last"}"#]);
    for case in ["mid-submit", "mid-poll", "hook-in-flight", "hook-refused"] {
        let delivery = polld.delivery(&id(case), "delivered");
        let hook = proxy.first(&format!("/hooks/{case}"));
        assert_eq!(hook.header("webhook-id"), delivery["id"].as_str());
        assert_eq!(hook.event(&polld.webhook_secret())["data"].id(), id(case));
    }
    assert_eq!(column(&polld.deliveries(&id("resumed")), "type"), json!(["job.failed", "job.succeeded"]));
    assert_eq!(
        column(&polld.items(&format!("/v1/events?job_id={}", id("mid-poll"))), "type"),
        json!(["job.succeeded"])
    );
}

fn case(name: &str) -> Value {
    json!({
        "base_url": "http://vendor.test", "poll": {"url": format!("jobs/{name}")}, "labels": {"case": name},
        "remote_id": format!("remote-{name}"), "strategy": {"max_wait": null, "initial_interval": 0.1},
        "webhook": {"url": format!("http://receiver.test/hooks/{name}"), "retry_schedule": [3600]},
    })
}

/// A group with one job that has ended, and one that has told its progress.
fn half_finish_a_group(polld: &Node, proxy: &Mock) {
    polld.put("/v1/groups/night", &json!({"size": 2, "webhook": {"url": "http://receiver.test/hooks/night"}})).ok();
    polld.run(&case("ended-member").with(json!({"group": "night"})));
    proxy.on("/jobs/active-member", [running(), Reply::hang()]);
    polld.add(&case("active-member").with(json!({"group": "night", "progress": "body.status"})));
    proxy.wait_for("/jobs/active-member", 2);
}

fn kill_in_mid_work(site: &Site, format: &str) {
    let proxy = Mock::start();
    proxy.on("/jobs/*", [done()]);
    proxy.on("/hooks/*", [code(204)]);
    proxy.on("/hooks/hook-refused", [code(503)]);
    proxy.on("/jobs/resumed", [failed(), done()]);
    proxy.on("/jobs/retrying", [code(502).header("retry-after", "3600")]);
    proxy.on("/jobs/mid-poll", [running(), Reply::hang()]);
    proxy.on("/pages/1", [Reply::json(json!({"next": "2"}))]);
    let in_flight = ["/start/once", "/start/again", "/pages/2", "/hooks/hook-in-flight"];
    for route in in_flight {
        proxy.on(route, [Reply::hang()]);
    }

    let polld = start(site, &proxy);
    polld.delivery(&polld.add(&case("hook-refused")), "pending");
    let resumed = polld.add(&case("resumed"));
    polld.delivery(&resumed, "delivered");
    polld.act(&resumed, "resume").ok();
    until("both endings are told", || {
        column(&polld.deliveries(&resumed), "state") == json!(["delivered", "delivered"])
    });
    let retrying = polld.add(&case("retrying").with(json!({"upstream": "troubled"})));
    until("its failure is stored", || !polld.history(&retrying).is_empty());
    if format != "format-1" {
        half_finish_a_group(&polld, &proxy);
    }
    polld.add_all([
        case("mid-submit").with(json!({"submit": {"url": "start/once"}})),
        case("mid-safe-submit").with(json!({"submit": {"url": "start/again", "idempotent": true}})),
        case("mid-poll"),
        case("mid-fetch").with(
            json!({"fetch": [{"name": "page", "next": "body.next", "request": {"url": "pages/{{ cursor or 1 }}"}}]}),
        ),
        case("hook-in-flight"),
    ]);
    proxy.wait_for("/jobs/mid-poll", 2);
    for route in in_flight {
        proxy.first(route);
    }
    polld.kill();
}

fn tokens(number: u32) -> Reply {
    Reply::json(json!({"access_token": "access", "refresh_token": format!("refresh-{number}"), "expires_in": 1}))
}

/// A job that signs in, and whose polls need the session.
fn signing_in(name: &str) -> Value {
    case(name).with(json!({
        "vars": {"key": name, "input": "for the submit"},
        "prepare": [{"name": "in", "request": {"url": "steps/sign-in"}}],
        "poll": {"headers": {"X-Session": "{{ steps.in.body.session }}", "X-Key": "{{ vars.key }}"}},
    }))
}

/// Its `remote_id` is its callback URL.
fn called_back() -> Value {
    signing_in("called-back").with(json!({
        "submit": {"url": "start/called-back", "fill": {"hook": "{{ callback_url }}"}},
        "remote_id": "{{ submit.body.hook }}", "strategy": {"initial_delay": 315_360_000}, "idempotency_key": "once",
    }))
}

fn kill_in_mid_start(site: &Site) {
    let proxy = Mock::start();
    proxy.on("/token", [tokens(1)]);
    proxy.on("/jobs/*", [done()]);
    proxy.on("/hooks/*", [code(204)]);
    proxy.on("/steps/sign-in", [Reply::json(json!({"session": "SESSION"}))]);
    proxy.on("/steps/upload", [Reply::hang()]);
    proxy.answer("/start/called-back", |request, _| Reply::json(request.json()));

    let polld = start(site, &proxy);
    let oauth2 = json!({"token_url": "http://issuer.test/token", "client_id": "me", "refresh_token": "refresh-0"});
    polld.set_credential("vendor", json!({"origins": ["http://vendor.test"], "oauth2": oauth2}));
    polld.run_to("succeeded", &case("rotated").with(json!({"credential": "vendor"})));
    polld.job_when(&polld.add(&called_back()), |job| job["state"] == "polling");
    let file = polld.send("POST", "/v1/files?name=rows.txt", "rows").expect(201).id();
    let fill = json!({"input": "{{ vars.input }}", "session": "{{ steps.in.body.session }}"});
    let mut job = signing_in("mid-step")
        .with(json!({"files": {"rows": file}, "submit": {"url": "start/mid-step", "fill": fill}}));
    let upload = json!({"name": "up", "request": {"url": "steps/upload", "file": "rows", "idempotent": true}});
    job["prepare"].as_array_mut().unwrap().push(upload);
    polld.add(&job);
    proxy.first("/steps/upload");
    polld.kill();
}

fn copy_database(site: &Site, file: &std::path::Path) {
    if let Some(database) = site.database() {
        return std::fs::write(file, database.dump()).unwrap();
    }
    // One compact file, with the write-ahead log folded in.
    let copy = site.folder().join("copy.db");
    block_on(async {
        let url = format!("sqlite://{}", site.folder().join("polld.db").display());
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::query("VACUUM INTO ?").bind(copy.to_str()).execute(&mut connection).await.unwrap();
    });
    std::fs::copy(copy, file).unwrap();
}
