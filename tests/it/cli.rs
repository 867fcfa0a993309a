//! `polld wait` and `polld demo`.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::harness::*;

/// A site whose temporary files go to `tmp` in its own folder, under a name that a URL would misread.
fn site() -> Site {
    let site = Site::sqlite();
    let temporary = site.folder().join("tmp/a?b %41");
    std::fs::create_dir_all(&temporary).unwrap();
    site.with_env("TMPDIR", temporary.to_str().unwrap())
}

#[track_caller]
fn assert_tidy(site: &Site) {
    assert_eq!(std::fs::read_dir(site.folder().join("tmp/a?b %41")).unwrap().count(), 0);
    assert!(!site.folder().join("polld.db").exists());
}

fn save(site: &Site, job: &Value) {
    std::fs::write(site.folder().join("job.json"), job.to_string()).unwrap();
}

/// Runs `polld wait ARGS`, and gives its stdout and stderr.
#[track_caller]
fn wait(site: &Site, args: &[&str], status: i32) -> (Vec<u8>, String) {
    let Output { status: exit, stdout, stderr } = site.command(&[&["wait"], args].concat()).output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!(exit.code(), Some(status), "{args:?}: {stderr}");
    assert_tidy(site);
    (stdout, stderr)
}

/// Runs the job until the upstream has seen `route`, then signals polld, and gives its output.
fn interrupt(job: &Value, flags: &[&str], (upstream, route): (&Mock, &str), signal: &str) -> String {
    let site = site();
    save(&site, job);
    let mut process = site.spawn(&[&["wait", "--job", "job.json"], flags].concat());
    upstream.wait_for(route, 1);
    process.signal(signal);
    assert_eq!(process.exit_status().code(), Some(130));
    assert_tidy(&site);
    process.log()
}

#[test]
fn wait_prints_exact_bytes_and_one_inert_line_for_each_poll() {
    let (upstream, body) = (Mock::start(), b"\xff\x00 raw\r\n\x1b[2J");
    let busy = word("\x1b[2Jbusy\nforged").code(202);
    let url = upstream.on("/job", [busy.clone(), busy, Reply::bytes("application/octet-stream", &body[..])]);
    let flags = ["--initial-interval", "0.1", "-H", "X-Key:  a:b ", "-H", "X-Two: 1", "-H", "x-two: 2"];
    let (stdout, stderr) = wait(&site(), &[&flags[..], &["--jitter", &format!("{url}?key=hush")]].concat(), 0);
    assert_eq!(stdout, body);
    assert!(stderr.lines().count() == 4 && !stderr.contains('\x1b') && !stderr.contains("hush"), "{stderr}");
    let sent = upstream.first("/job");
    assert_eq!((sent.header("x-key"), sent.header("x-two")), (Some("a:b"), Some("1, 2")));
}

#[test]
fn wait_tells_endings_apart_and_still_prints_the_reply() {
    let (site, upstream) = (site(), Mock::start());
    for (reply, status, said) in [("failed", 1, "upstream_failed"), ("aborted", 3, "canceled"), ("busy", 124, "max_")] {
        let (stdout, stderr) = wait(&site, &[&upstream.on("/job", [word(reply)]), "--max-attempts", "1"], status);
        assert_eq!(stdout, json!({"status": reply}).to_string().as_bytes());
        assert!(stderr.lines().last().unwrap().contains(said), "{stderr}");
    }
    let url = upstream.on("/job", [done()]);
    assert!(wait(&site, &[&url, "--max-reply-bytes", "5"], 1).1.contains("too_large"));
}

#[test]
fn wait_names_what_is_wrong_and_sends_nothing() {
    let (site, upstream) = (site(), Mock::start());
    let url = upstream.on("/job", [done()]);
    save(&site, &polling(&url).with(json!({"strategy": {"max_wiat": 5}})));
    std::fs::write(site.folder().join("broken.json"), "{\"poll\":").unwrap();
    let cases: [(&[&str], &str); 13] = [
        (&[], "Usage"),
        (&["--no-jitter"], "give the URL"),
        (&["--job", "absent.json"], "absent.json"),
        (&["--job", "broken.json"], "not JSON"),
        (&["--job", "job.json"], "strategy.max_wiat"),
        (&["example"], "poll.url"),
        (&[&url, "--multiplier", "-1"], "strategy.multiplier"),
        (&[&url, "--max-wait", "nan"], "--max-wait"),
        (&[&url, "-H", "Bearer hush"], "'Name: value'"),
        (&[&url, "--var", "hush"], "NAME=VALUE"),
        (&[&url, "--preset", "htp"], "`http`"),
        (&[&url, "--output", "job.json"], "--output"),
        (&[&url, "--proxy", "hush"], "--proxy"),
    ];
    for (args, said) in cases {
        let (stdout, stderr) = wait(&site, args, 2);
        assert!(stdout.is_empty() && stderr.contains(said) && !stderr.contains("hush"), "{args:?}: {stderr}");
    }
    assert_eq!(upstream.count("*"), 0);
}

#[test]
fn wait_lays_flags_over_a_job_from_stdin_and_ignores_the_settings_of_a_server() {
    let upstream = Mock::start();
    upstream.on("/jobs/7", [Reply::json(json!({"stage": "busy"})), Reply::json(json!({"stage": "prêt"}))]);
    let job = json!({
        "headers": {"X-Key": "file", "X-Kept": "{{ vars.kept }}"},
        "poll": {"url": "jobs/{{ remote_id }}"},
        "strategy": {"max_attempts": 1, "initial_interval": 0.1, "jitter": true},
    });
    let text = format!("\u{feff}{job:#}").replace('\n', "\r\n");
    let flags = "--job - -H x-key:flag --var kept=a=b --remote-id 7 --status-from body.stage --succeeded ok,prêt \
                 --max-attempts none --max-wait none --jitter false --final-poll --base-url";
    let args: Vec<_> = ["wait"].into_iter().chain(flags.split(' ')).chain([upstream.url.as_str()]).collect();

    let site = site().with_env("POLLD_LISTEN", "nonsense").with_env("POLLD_API_KEY", "a=b");
    let mut command = site.with_env("POLLD_DATABASE_URL", "sqlite://polld.db").command(&args);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let sent = upstream.first("*");
    assert_eq!((sent.header("x-key"), sent.header("x-kept"), upstream.count("*")), (Some("flag"), Some("a=b"), 2));
    assert_tidy(&site);
}

#[test]
fn wait_writes_parts_inside_the_given_folder_or_a_new_one() {
    let (site, upstream) = (site(), Mock::start());
    let url = upstream.on("/job", [Reply::json(json!({"status": "done", "files": ["../../up", "/root", "/root"]}))]);
    let files = upstream.answer("/file", |request, _| Reply::text(request.query["name"].text()));
    let request = json!({"url": files, "query": {"name": "{{ item }}"}});
    save(
        &site,
        &polling(url).with(json!({"fetch": [{"name": "f", "for_each": "poll.body.files", "request": request}]})),
    );
    let stderr = wait(&site, &["--job", "job.json"], 0).1;
    let named = stderr.split("wrote 3 parts to ").nth(1).and_then(|rest| rest.lines().next()).expect(&stderr);
    assert!(named.starts_with("polld-") && stderr.matches(" fetch  200").count() == 3, "{stderr}");
    assert_eq!(files_under(&site.folder().join(named)).len(), 3);
    std::fs::remove_dir_all(site.folder().join(named)).unwrap();
    assert!(wait(&site, &["--job", "job.json", "-o", "nosuch://bucket/x"], 2).1.contains("not a URL"));

    wait(&site, &["--job", "job.json", "--output", "new/out"], 0);
    let mut written = files_under(site.folder());
    written.retain(|file| !file.ends_with("job.json"));
    written.sort();
    assert!(written.iter().all(|file| file.parent().unwrap().ends_with("new/out")), "{written:?}");
    let contents: Vec<_> = written.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert_eq!(contents, ["../../up", "/root", "/root"]);
}

#[test]
fn wait_sends_what_the_job_owes_before_it_exits() {
    let (site, upstream) = (site(), Mock::start());
    let secret = format!("whsec_{}", "A".repeat(32));
    let owed = json!({
        "strategy": {"max_attempts": 1},
        "cancel": {"url": upstream.on("/cancel", [code(500), code(204)])},
        "cancel_on_timeout": true,
        "webhook": {"url": upstream.on("/hook", [code(503).after(0.5)]), "secret": secret},
    });
    save(&site, &polling(upstream.on("/job", [running()])).with(owed));
    let stderr = wait(&site, &["--job", "job.json"], 124).1;
    assert!(stderr.contains("canceled the upstream's job") && stderr.contains("not delivered (HTTP 503)"), "{stderr}");
    assert_eq!(upstream.count("/cancel"), 2);
    assert_eq!(upstream.first("/hook").event(&secret)["type"], "job.timed_out");
}

#[test]
fn an_interrupt_cancels_only_when_asked_to() {
    let cases: [(bool, &[&str], &str, usize); 4] = [
        (true, &[], "INT", 0),
        (false, &[], "TERM", 0),
        (true, &["--cancel-on-interrupt=false"], "TERM", 0),
        (false, &["--cancel-on-interrupt"], "INT", 1),
    ];
    for (submits, flags, signal, cancels) in cases {
        let upstream = Mock::start();
        let submit = submits.then(|| json!({"url": upstream.on("/submit", [code(201)])}));
        let fields = json!({"submit": submit, "cancel": {"url": upstream.on("/cancel", [code(204)])}});
        let job = polling(upstream.on("/job", [Reply::hang()])).with(fields);
        let log = interrupt(&job, flags, (&upstream, "/job"), signal);
        assert_eq!(upstream.count("/cancel"), cancels, "{log}");
        assert!(log.contains(if cancels == 1 { "canceled the upstream's job" } else { "is left running" }), "{log}");
    }
}

#[test]
fn an_interrupt_in_mid_submit_cancels_once_the_reply_is_in() {
    let upstream = Mock::start();
    upstream.on("POST /jobs", [Reply::json(json!({"id": "j-1"})).after(1.0)]);
    upstream.on("GET /jobs/j-1", [running()]);
    upstream.on("DELETE /jobs/j-1", [code(204)]);
    let job = job(json!({
        "base_url": upstream.url,
        "submit": {"url": "jobs"},
        "remote_id": "{{ submit.body.id }}",
        "poll": {"url": "jobs/{{ remote_id }}"},
        "cancel": {"method": "DELETE", "url": "jobs/{{ remote_id }}"},
    }));
    let log = interrupt(&job, &["--cancel-on-interrupt"], (&upstream, "POST /jobs"), "INT");
    assert!(upstream.count("DELETE /jobs/j-1") == 1 && log.contains("canceled the upstream's job \"j-1\""), "{log}");
}

#[test]
fn the_demo_verifies_its_webhooks_and_touches_no_other_database() {
    let site = site().with_env("POLLD_DATABASE_URL", "sqlite://polld.db");
    let mut demo = site.spawn(&["demo", "--exit", "--listen", "127.0.0.1:0", "--api-key", "acme=hush"]);
    assert_eq!(demo.exit_status().code(), Some(0));
    let log = demo.log();
    let texts = ["verified: job.succeeded", "verified: job.failed", "poll   429", "fetch  200", "hush"];
    assert_eq!(texts.map(|text| log.matches(text).count()), [3, 1, 1, 2, 0], "{log}");
    assert_tidy(&site);
}

#[test]
fn the_demo_fails_when_its_examples_do() {
    let log = site().spawn(&["demo", "--exit", "--listen", "127.0.0.1:0", "--max-reply-bytes", "1"]).refusal();
    assert!(log.contains("example 1 went wrong"), "{log}");
}

#[test]
fn the_curl_line_of_the_demo_works() {
    if Command::new("curl").arg("--version").output().is_err() {
        return not_run("curl is not installed");
    }
    for listen in ["127.0.0.1:0", "0.0.0.0:0"] {
        let site = site();
        let mut demo = site.spawn(&["demo", "--listen", listen]);
        until("the demo invites a job", || demo.log().contains("/docs"));
        let log = demo.log();
        let line = log.lines().find(|line| line.trim().starts_with("curl ")).unwrap();
        assert_eq!(line.contains("Bearer"), listen.starts_with('0'));
        let reply = Command::new("sh").args(["-c", &format!("{line} --noproxy '*'")]).output().unwrap();
        let job: Value = serde_json::from_slice(&reply.stdout).unwrap();
        until("its webhook verifies", || demo.log().contains(&format!("verified: job.succeeded for job {}", job.id())));
        demo.signal("TERM");
        assert_eq!(demo.exit_status().code(), Some(0));
        assert_tidy(&site);
    }
}
