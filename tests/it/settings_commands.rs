//! `polld upstreams`, `polld credentials` and `polld schema`.

use crate::harness::*;

/// The exit status, and all that was printed.
fn run(site: &Site, polld: &Api, args: &[&str]) -> (i32, String) {
    let output = site.command(args).env("POLLD_URL", &polld.url).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn setting_one_limit_keeps_the_others() {
    let site = Site::sqlite();
    let polld = site.start();
    let set = |flags: &[&str]| run(&site, &polld, &[&["upstreams", "set", "a/b c"], flags].concat());
    assert_eq!(set(&["--rate", "2.5", "--max-active", "20", "--paused"]).0, 0);
    assert_eq!(set(&["--max-active", "none", "--max-concurrent", "3"]).0, 0);
    let limits = json!({"requests_per_second": 2.5, "max_concurrent": 3, "max_active_jobs": null, "paused": true});
    assert_has(&polld.upstream("a%2Fb%20c"), limits);
    for (flags, said) in [(&[][..], "--rate"), (&["--rate", "fast"], "number"), (&["--max-active", "0"], "at least 1")]
    {
        let (status, printed) = set(flags);
        assert!(status == 2 && printed.contains(said), "{printed}");
    }
    let (_, table) = run(&site, &polld, &["upstreams", "list"]);
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["a/b", "c", "0", "0", "-", "2.5/s", "-", "3", "yes"]);
}

#[test]
fn a_credential_is_stored_from_a_file_used_and_deleted_and_never_shown() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    let file = site.folder().join("vendor.yaml");
    std::fs::write(&file, format!("origins: ['{}']\nheaders: {{X-Key: CANARY}}\n", upstream.url)).unwrap();
    let put = run(&site, &polld, &["credentials", "put", "vendor", file.to_str().unwrap()]);
    assert!(put.0 == 0 && put.1.contains("header x-key") && !put.1.contains("CANARY"), "{put:?}");
    assert_eq!(run(&site, &polld, &["credentials", "list"]), put);
    polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(json!({"credential": "vendor"})));
    assert_eq!(upstream.first("/job").header("x-key"), Some("CANARY"));

    let typed = run(&site, &polld, &["credentials", "put", "other", r#"{"headers": {"X-Key": "CANARY"}}"#]);
    assert!(typed.0 == 2 && !typed.1.contains("CANARY"), "{typed:?}");
    assert_eq!(run(&site, &polld, &["credentials", "delete", "vendor"]), (0, "vendor  deleted\n".into()));
    assert_eq!(run(&site, &polld, &["credentials", "delete", "vendor"]).0, 2);
}

#[test]
fn the_schema_stands_alone_and_a_job_may_name_it() {
    let printed = String::from_utf8(Site::sqlite().command(&["schema"]).output().unwrap().stdout).unwrap();
    let schema: Value = serde_json::from_str(&printed).unwrap();
    let references = regex::Regex::new(r##""\$ref": "#(.*?)""##).unwrap();
    let targets: Vec<_> = references.captures_iter(&printed).map(|found| found[1].to_owned()).collect();
    assert!(!targets.is_empty() && targets.iter().all(|target| schema.pointer(target).is_some()), "{targets:?}");
    assert!(schema["$defs"].as_object().unwrap().values().all(|part| part["type"].is_string()));
    assert!(schema["additionalProperties"] == false && schema["properties"]["$schema"].is_object());

    let (polld, upstream) = (polld(), Mock::start());
    let job = polld.run_to("succeeded", &polling(upstream.on("/job", [done()])).with(json!({"$schema": "job.json"})));
    assert!(polld.get(&format!("/v1/jobs/{}/spec", job.id())).ok().get("$schema").is_none());
}
