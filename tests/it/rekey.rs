//! Replacing the secret key.

use std::process::Output;

use crate::harness::*;

on_both_databases!(
    a_key_is_replaced_while_jobs_run,
    a_rekey_that_is_killed_can_be_run_again,
    rows_that_share_the_start_of_their_key_are_each_resealed
);

fn with_keys(site: &Site, current: &str, old: &str) -> Site {
    site.with_env("POLLD_SECRET_KEY", current).with_env("POLLD_OLD_SECRET_KEY", old)
}

fn rekey(site: &Site) -> Output {
    site.command(&["rekey"]).output().unwrap()
}

#[track_caller]
fn assert_rekeys(site: &Site) -> String {
    let output = rekey(site);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn a_key_is_replaced_while_jobs_run(site: &Site) {
    let old = new_secret_key();
    let new = new_secret_key();
    let upstream = Mock::start();
    let receiver = Mock::start();
    let polld = with_keys(site, &old, "").start();
    polld.set_credential("vendor", json!({"origins": [upstream.url], "headers": {"X-Key": "hush"}}));
    let secret = polld.webhook_secret();
    upstream.on("/jobs/7", [running()]);
    let fields = json!({
        "submit": {"url": upstream.on("/jobs", [code(202).header("x-job", "7")])},
        "poll": {"url": upstream.at("/jobs/{{ submit.headers['x-job'] }}")},
        "credential": "vendor", "labels": {"team": "a"}, "idempotency_key": "once",
    });
    let running_job = job(fields).with(every(0.1)).with(receiver.as_receiver());
    let id = polld.add(&running_job);
    let ended = polld.run(&polling(upstream.on("/done", [done()])).with(receiver.as_receiver()));
    polld.delivery(&ended.id(), "delivered");
    polld.polled(&id, 1);

    let rotating = with_keys(site, &new, &old);
    let too_early = rekey(&rotating);
    assert!(String::from_utf8_lossy(&too_early.stderr).contains("a running node seals with another key"));
    polld.stop();
    with_keys(site, &old, "").start().stop();

    let polld = rotating.start();
    let attempts = polld.job(&id)["attempts"].as_u64().unwrap();
    polld.polled(&id, attempts + 1);
    polld.stop();
    for only in [&old, &new] {
        assert!(with_keys(site, only, "").spawn_server(&[]).refusal().contains("--old-secret-key"));
    }
    let polld = rotating.start();
    assert!(!assert_rekeys(&rotating).starts_with("resealed 0 "));
    assert!(assert_rekeys(&rotating).starts_with("resealed 0 "));
    polld.stop();

    assert!(with_keys(site, &old, "").spawn_server(&[]).refusal().contains("secret key is not the one"));
    upstream.on("/jobs/7", [done()]);
    let polld = with_keys(site, &new, "").start();
    polld.assert_ends(&id, "succeeded");
    assert_eq!(upstream.seen("/jobs/7").last().unwrap().header("x-key"), Some("hush"));
    polld.act(&ended.id(), "redeliver").ok();
    assert!(receiver.wait_for("/hook", 3).iter().all(|webhook| webhook.is_signed_by(&secret)));
    assert_eq!(polld.post("/v1/jobs", &running_job).ok().id(), id);
    assert_eq!(column(&polld.jobs("label=team:a"), "id"), json!([id]));
}

fn a_rekey_that_is_killed_can_be_run_again(site: &Site) {
    let old = new_secret_key();
    let new = new_secret_key();
    let polld = with_keys(site, &old, "").start();
    let job = polling("http://127.0.0.1:9/job").with(json!({"strategy": {"initial_delay": 500}}));
    for _ in 0..3 {
        polld.add_all(vec![job.clone(); 1000]);
    }
    polld.stop();

    let rotating = with_keys(site, &new, &old);
    let interrupted = rotating.spawn(&["rekey", "--log-level", "debug"]);
    until("a page is resealed", || interrupted.log().contains("a page was resealed"));
    drop(interrupted);
    assert_rekeys(&rotating);

    // A job that could not be opened would show no next poll, and its cancel would log an error.
    let polld = with_keys(site, &new, "").start();
    assert_eq!(polld.jobs("").iter().filter(|job| job["next_poll_at"].is_string()).count(), 3000);
    assert_eq!(polld.send("POST", "/v1/jobs/cancel?state=polling", "").ok()["count"], 3000);
    assert!(!polld.stop().contains("ERROR"));
}

#[test]
fn a_rekey_makes_no_database() {
    let site = with_keys(&Site::sqlite(), &new_secret_key(), &new_secret_key());
    assert!(site.spawn(&["rekey"]).refusal().contains("polld.db"));
    assert!(files_under(site.folder()).is_empty());
}

fn rows_that_share_the_start_of_their_key_are_each_resealed(site: &Site) {
    let (old, new, upstream) = (new_secret_key(), new_secret_key(), Mock::start());
    let polld = with_keys(site, &old, "").start();
    for name in ["a", "b", "c"] {
        polld.set_credential(name, json!({"origins": [upstream.url], "headers": {"X-Key": name}}));
    }
    // The heads of these parts are sealed, because another entry reads them.
    let list = upstream.on("/list", [Reply::json(json!({"files": []}))]);
    let fetch = json!([
        {"name": "lists", "for_each": "range(30)", "request": {"url": list}},
        {"name": "files", "from": "lists", "for_each": "source.body.files", "request": {"url": "{{ item }}"}},
    ]);
    polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(json!({"fetch": fetch})));
    polld.stop();

    let report = assert_rekeys(&with_keys(site, &new, &old));
    let resealed: u32 = report.split(' ').nth(1).unwrap().replace(',', "").parse().unwrap();
    assert!(resealed > 33, "{report}");
    // A value that was left under the old key would now count as damaged.
    assert!(assert_rekeys(&with_keys(site, &new, &new_secret_key())).starts_with("resealed 0 "));
    assert_eq!(with_keys(site, &new, "").start().items("/v1/credentials").len(), 3);
}
