//! While storage is away polld says so and ends no job; afterwards it goes on unaided.

use std::process::Command;

use crate::harness::*;

on_postgres!(work_goes_on_after_the_database_was_cut_off, a_node_that_is_cut_off_leaves_its_work_to_the_others);

/// Takes jobs in every phase through an outage, during which their upstream finishes.
fn ride_out(polld: &Node, begin: impl FnOnce(), end: impl FnOnce()) {
    let (upstream, receiver, gate) = (Mock::start(), Mock::start(), Gate::default());
    let hook = receiver.as_receiver();
    upstream.on("/jobs/*", [running()]);
    let mut jobs: Vec<_> = (0..8).map(|n| polling(upstream.at(&format!("/jobs/{n}")))).collect();
    let file = upstream.on("/file", [Reply::text(&"x".repeat(2_000_000)).behind(&gate)]);
    jobs.push(
        polling(upstream.on("/done", [done()])).with(json!({"fetch": [{"name": "f", "request": {"url": file}}]})),
    );
    jobs.push(job(json!({"submit": {"url": upstream.on("/start", [accepted("/done").behind(&gate)])}})));
    let ids = polld.add_all(jobs.iter().map(|job| job.with(hook.clone()).with(json!({"retry": {"max_retries": 0}}))));
    upstream.first("/file");
    upstream.first("/start");
    polld.polled(&ids[7], 2);

    begin();
    gate.open();
    upstream.on("/jobs/*", [done()]);
    let refused = polld.post("/v1/jobs", &polling(upstream.at("/done")));
    refused.problem(503, "unavailable");
    assert!(refused.header("retry-after").parse::<u32>().is_ok_and(|seconds| seconds > 0), "{refused:?}");
    until("/readyz is 503", || polld.get("/readyz").status == 503);
    sleep(1.0);
    assert_eq!([polld.get("/readyz").status, polld.get("/healthz").status], [503, 200]);
    assert_eq!(receiver.count("/hook"), 0, "an ending that is not stored must not be announced");

    end();
    polld.wait_until_ready();
    polld.assert_all_end(&ids, "succeeded");
    for id in &ids {
        polld.delivery(id, "delivered");
    }
    assert_eq!(polld.parts(&polld.job(&ids[8])).concat().len(), 2_000_000);
    assert_eq!((upstream.count("/start"), polld.jobs("").len()), (1, ids.len()));
}

fn work_goes_on_after_the_database_was_cut_off(site: &Site) {
    let (site, relay) = site.behind_relay();
    ride_out(&site.start_with(&["--lease", "60"]), || relay.cut(), || relay.mend());
}

#[test]
fn work_goes_on_after_postgres_crashed() {
    let Some(cluster) = Cluster::private() else { return };
    let polld = Site::in_cluster(&cluster).start_with(&["--lease", "60"]);
    ride_out(&polld, || cluster.crash(), || cluster.start());
}

#[test]
fn a_webhook_is_sent_though_the_reply_to_its_commit_was_lost() {
    // A database from outside may use TLS, which would hide the transaction from the relay.
    let Some(cluster) = Cluster::private() else { return };
    let (site, relay) = Site::in_cluster(&cluster).behind_relay();
    let (polld, upstream, receiver) = (site.start_with(&["--lease", "600"]), Mock::start(), Mock::start());
    relay.lose_reply_to_commit_of("job.succeeded");
    let id = polld.add(&polling(upstream.on("/job", [done()])).with(receiver.as_receiver()));
    polld.delivery(&id, "delivered");
    assert!(relay.has_seen_that_transaction());
    assert_eq!((upstream.count("/job"), receiver.count("/hook")), (1, 1));
}

#[test]
fn work_goes_on_after_the_disk_was_full() {
    if Command::new("prlimit").arg("--version").output().is_err() {
        return not_run("it limits a running process's file size with `prlimit`, from util-linux");
    }
    let polld = polld();
    let limit_files_to = |size: &str| {
        let args = [format!("--pid={}", polld.process.pid()), format!("--fsize={size}:")];
        assert!(Command::new("prlimit").args(args).status().unwrap().success());
    };
    ride_out(&polld, || limit_files_to("0"), || limit_files_to("unlimited"));
}

fn a_node_that_is_cut_off_leaves_its_work_to_the_others(site: &Site) {
    let (remote, relay) = site.behind_relay();
    let (cut_off, upstream) = (remote.start(), Mock::start());
    let id = cut_off.add(&polling(upstream.on("/job", [running()])));
    cut_off.polled(&id, 2);
    relay.cut();
    upstream.assert_falls_silent("/job");

    upstream.on("/job", [done(), failed()]);
    let job = site.start().assert_ends(&id, "succeeded");
    relay.mend();
    cut_off.wait_until_ready();
    cut_off.run_to("succeeded", &polling(upstream.on("/next", [done()])));
    assert_eq!(cut_off.job(&id), job);
}
