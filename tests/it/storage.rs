//! `--storage-url` on a folder, full disks, and the quota of stored bytes. `tests/real` has a bucket.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::harness::*;
use crate::large_results::{assert_fetched, content, fetching, ranged};

on_both_databases!(
    large_bytes_go_to_the_storage_and_leave_with_their_owners,
    a_node_starts_only_with_the_storage_that_its_database_uses,
    jobs_wait_while_the_storage_is_away,
    a_tenant_that_stores_too_much_adds_nothing,
);

fn with_storage(site: &Site) -> (Site, PathBuf) {
    let folder = site.folder().join("storage");
    (site.with_env("POLLD_STORAGE_URL", &format!("file://{}", folder.display())), folder)
}

/// Those that are being deleted meanwhile are left out.
fn objects(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .flat_map(|path| if path.is_dir() { objects(&path) } else { vec![path] })
        .filter(|path| !path.ends_with("marker"))
        .collect()
}

fn stored_bytes(folder: &Path) -> u64 {
    objects(folder).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

fn serving(upstream: &Mock, route: &str, file: &[u8]) -> String {
    let file = file.to_vec();
    upstream.answer(route, move |request, _| ranged(request, &file, "\"1\"", usize::MAX))
}

fn large_bytes_go_to_the_storage_and_leave_with_their_owners(site: &Site) {
    let (upstream, file) = (Mock::start(), content(9_000_000));
    let polld = site.start();
    let in_database = polld.add(&fetching(&upstream, &serving(&upstream, "/early", &file[..1_000_000])));
    polld.ended(&in_database);
    polld.stop();

    let (site, folder) = with_storage(site);
    let polld = site.start();
    assert_fetched(&polld, &in_database, &file[..1_000_000]);
    let small = polld.add(&fetching(&upstream, &serving(&upstream, "/small", &file[..256 * 1024])));
    assert_fetched(&polld, &small, &file[..256 * 1024]);
    assert_eq!(stored_bytes(&folder), 0);

    let (secret, rows) = ("CANARY".repeat(500_000), json!({"status": "done", "rows": "x".repeat(500_000)}));
    let upload = polld.send("POST", "/v1/files", secret.clone()).expect(201).id();
    let job = polld.run_to(
        "succeeded",
        &fetching(&upstream, &serving(&upstream, "/file", &file)).with(json!({
            "files": {"input": upload}, "keep_replies": "body.rows",
            "prepare": [{"name": "up", "request": {"url": upstream.on("/upload", [code(200)]), "file": "input"}}],
            "submit": {"url": upstream.on("/start", [code(200)]), "json": {"text": secret}},
            "poll": {"url": upstream.on("/rows", [Reply::json(rows.clone())])},
        })),
    );
    assert!(upstream.first("/upload").body == secret && upstream.first("/start").json()["text"] == secret);
    assert!(polld.get(job["parts"][0]["url"].text()).ok() == rows);
    let across_objects = polld.with_header("range", "bytes=5-8999990").get(job["parts"][1]["url"].text());
    assert!(across_objects.body == file[5..=8_999_990]);
    assert!(stored_bytes(&folder) > 9_000_000 + 500_000 + 2 * 3_000_000);
    let is_sealed = |path: &PathBuf| !String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("CANARY");
    assert!(objects(&folder).iter().all(is_sealed));

    polld.delete(&format!("/v1/jobs/{}", job.id())).expect(204);
    until("only the file is left", || (3_000_000..3_001_000).contains(&stored_bytes(&folder)));
    polld.delete(&format!("/v1/files/{upload}")).expect(204);
    until("nothing is left", || objects(&folder).is_empty());
}

fn a_node_starts_only_with_the_storage_that_its_database_uses(bare: &Site) {
    let ((site, folder), upstream, file) = (with_storage(bare), Mock::start(), content(1_000_000));
    let polld = site.start();
    let id = polld.add(&fetching(&upstream, &serving(&upstream, "/file", &file)));
    polld.ended(&id);
    polld.stop();

    assert!(bare.spawn_server(&[]).refusal().contains("start polld with --storage-url"));
    let moved = bare.folder().join("moved");
    let elsewhere = ["--storage-url", &format!("file://{}", moved.display())];
    assert!(bare.spawn_server(&elsewhere).refusal().contains("is not the storage that this database uses"));
    std::fs::rename(folder, &moved).unwrap();
    assert_fetched(&bare.start_with(&elsewhere), &id, &file);
}

#[test]
fn a_storage_that_cannot_be_used_stops_the_start_with_the_cause() {
    let site = Site::sqlite();
    std::fs::write(site.folder().join("file"), "").unwrap();
    let within = |path: &str| format!("file://{}/{path}", site.folder().display());
    for (url, cause) in [
        (within("file"), "Not a directory"),
        (within("no/such"), "No such file"),
        ("storage".into(), "must be file:///FOLDER"),
        ("file://storage/parts".into(), "whole path"),
    ] {
        let said = site.spawn_server(&["--storage-url", &url]).refusal();
        assert!(said.contains("--storage-url") && said.contains(cause), "{url}: {said}");
    }
}

fn jobs_wait_while_the_storage_is_away(site: &Site) {
    let ((site, folder), upstream, file) = (with_storage(site), Mock::start(), content(1_000_000));
    let polld = site.start();
    let earlier = polld.run(&fetching(&upstream, &serving(&upstream, "/earlier", &file)));
    let upload = polld.send("POST", "/v1/files", file.clone()).expect(201).id();
    let away = folder.with_extension("away");
    std::fs::rename(&folder, &away).unwrap();

    let with_no_retries = |job: Value| polld.add(&job.with(json!({"retry": {"max_retries": 0}})));
    let downloader = with_no_retries(fetching(&upstream, &serving(&upstream, "/file", &file)));
    let submit = json!({"url": upstream.on("/start", [code(200)]), "file": "input"});
    let uploader =
        with_no_retries(polling(upstream.at("/job")).with(json!({"files": {"input": upload}, "submit": submit})));
    let waiting = polld.job_when(&downloader, |job| job["retrying"].is_object());
    assert!(waiting["retrying"]["reason"].text().contains("storage"), "{waiting}");
    polld.run_to("succeeded", &fetching(&upstream, &serving(&upstream, "/small", b"rows")));
    assert_eq!(polld.get(earlier["parts"][0]["url"].text()).status, 503);
    assert_eq!(polld.send("POST", "/v1/files", file.clone()).status, 503);
    polld.delete(&format!("/v1/jobs/{}", earlier.id())).expect(204);
    sleep(2.5);
    assert_eq!((upstream.count("/file"), upstream.count("/start"), folder.exists()), (1, 0, false));

    std::fs::rename(&away, &folder).unwrap();
    assert_fetched(&polld, &downloader, &file);
    polld.assert_ends(&uploader, "succeeded");
    assert!(upstream.first("/start").body == file);
    until("the deleted job's part has gone", || stored_bytes(&folder) < 2_001_000);
}

#[test]
fn downloads_wait_while_the_disk_is_nearly_full() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start_with(&["--min-free-bytes", "1000PiB"]);
    let id = polld.add(&fetching(&upstream, &serving(&upstream, "/file", b"rows")));
    let waiting = polld.job_when(&id, |job| job["retrying"].is_object());
    assert!(waiting["retrying"]["reason"].text().contains("disk is nearly full") && upstream.count("/file") == 0);
    polld.stop();
    assert_fetched(&site.start(), &id, b"rows");
}

#[test]
fn what_a_cancel_or_a_crash_leaves_is_collected() {
    let ((site, folder), upstream, file) = (with_storage(&Site::sqlite()), Mock::start(), content(1_000_000));
    let polld = site.start();
    let served = file.clone();
    let stalling = upstream.answer("/stalls", move |request, _| ranged(request, &served, "\"1\"", 900_000).stalled());
    let canceled = polld.add(&fetching(&upstream, &stalling));
    until("some of it is stored", || stored_bytes(&folder) > 0);
    polld.act(&canceled, "cancel").ok();
    until("that has gone", || objects(&folder).is_empty());

    let id = polld.add(&fetching(&upstream, &serving(&upstream, "/file", &file)));
    polld.ended(&id);
    polld.kill();
    let beside = |name: &str| objects(&folder)[0].with_file_name(name);
    let [orphan, foreign, young] = ["00000000000000aa", "notes.txt", "00000000000000bb"].map(beside);
    [&orphan, &foreign, &young].iter().for_each(|path| std::fs::write(path, "left").unwrap());
    for path in objects(&folder).iter().filter(|path| **path != young) {
        let long_ago = SystemTime::now() - Duration::from_secs(2 * 86_400);
        std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    let polld = site.start();
    until("the orphan has gone", || !orphan.exists());
    assert_fetched(&polld, &id, &file);
    assert!(foreign.exists() && young.exists());
}

fn a_tenant_that_stores_too_much_adds_nothing(site: &Site) {
    let tenants = "[tenants.shop]\nmax_stored_bytes = \"1MiB\"\nkeys = [{ key = \"shop\" }]\n\
                   [tenants.lab]\nmax_stored_bytes = 1000000\nkeys = [{ key = \"lab\" }]";
    std::fs::write(site.folder().join("tenants.toml"), tenants).unwrap();
    let node = site.start_with(&["--tenants-file", "tenants.toml", "--allow-network", "127.0.0.1"]);
    let (polld, upstream) = (node.with_key("shop"), Mock::start());
    let large =
        fetching(&upstream, &serving(&upstream, "/file", &content(2_000_000))).with(json!({"idempotency_key": "a"}));
    let id = polld.run_to("succeeded", &large).id();
    let small = polling(upstream.at("/job"));
    until("registrations are refused", || polld.post("/v1/jobs", &small).status == 429);
    polld.send("POST", "/v1/files", "rows").problem(429, "quota_exceeded");
    assert_eq!(polld.post("/v1/jobs", &large).ok().id(), id);
    node.with_key("lab").add(&small);
    polld.delete(&format!("/v1/jobs/{id}")).expect(204);
    until("registrations are taken", || polld.post("/v1/jobs", &small).status == 201);
}

#[test]
fn wait_keeps_a_large_part_only_on_the_disk_that_it_is_bound_for() {
    let (site, upstream, file, gate) = (Site::sqlite(), Mock::start(), content(20_000_000), Gate::default());
    let (temporary, output) = (site.folder().join("tmp"), site.folder().join("out"));
    std::fs::create_dir(&temporary).unwrap();
    let mut job = fetching(&upstream, &serving(&upstream, "/file", &file));
    let last = json!({"name": "last", "request": {"url": upstream.on("/last", [Reply::text("end").behind(&gate)])}});
    job["fetch"].as_array_mut().unwrap().push(last);
    std::fs::write(site.folder().join("job.json"), job.to_string()).unwrap();
    let mut wait =
        site.with_env("TMPDIR", temporary.to_str().unwrap()).spawn(&["wait", "--job", "job.json", "-o", "out"]);
    until("the part has come", || stored_bytes(&output) == 20_000_000);
    assert!(stored_bytes(&temporary) < 5_000_000);
    gate.open();
    assert!(wait.exit_status().success());
    let mut saved = files_under(&output);
    saved.sort();
    assert!(saved.len() == 2 && std::fs::read(&saved[0]).unwrap() == file, "{saved:?}");
}
