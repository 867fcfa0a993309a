//! The operator's own presets.

use crate::harness::*;

fn save(site: &Site, name: &str, text: &str) {
    std::fs::create_dir_all(site.folder().join("presets")).unwrap();
    std::fs::write(site.folder().join("presets").join(name), text).unwrap();
}

fn preset(name: &str, fields: Value) -> String {
    let job = json!({
        "headers": {"X-Key": "{{ vars.token }}"},
        "poll": {"url": format!("{name}/{{{{ remote_id }}}}")},
        "status": {"from": "body.stage", "succeeded": ["ready"]},
    });
    let vars = json!([{"name": "token", "description": "The key.", "required": true}]);
    json!({"name": name, "description": "Ours.", "vars": vars, "job": job.with(fields)}).to_string()
}

#[test]
fn a_folder_adds_presets_and_replaces_built_in_ones() {
    let site = Site::sqlite();
    save(&site, "inhouse.json", &format!("\u{feff}{}", preset("inhouse", json!({}))));
    save(&site, "HTTP.JSON", &preset("http", json!({})));
    save(&site, "README.md", "Not a preset.");
    save(&site, ".draft.json", "{");
    let upstream = Mock::start();
    upstream.on("/*", [Reply::json(json!({"stage": "ready"}))]);
    let own = site.start_with(&["--presets-dir", "presets"]);
    for name in ["inhouse", "http"] {
        let job = json!({"preset": name, "base_url": upstream.url, "vars": {"token": "t"}, "remote_id": "7"});
        own.run_to("succeeded", &job);
        assert_eq!(upstream.first(&format!("/{name}/7")).header("x-key"), Some("t"));
        assert_eq!(own.get(&format!("/v1/presets/{name}")).ok()["description"], "Ours.");
    }
    assert_eq!(own.items("/v1/presets").len(), polld().items("/v1/presets").len() + 1);

    let flags = ["--preset=inhouse", "--base-url", &upstream.url, "--var=token=t", "--remote-id=8"];
    let waited = site.command(&[&["wait", "--presets-dir=presets"][..], &flags].concat()).output().unwrap();
    assert!(waited.status.success() && upstream.count("/inhouse/8") == 1, "{waited:?}");
}

#[test]
fn what_the_api_gives_for_a_preset_is_a_good_file() {
    let site = Site::sqlite();
    let built_in = polld().items("/v1/presets");
    for preset in &built_in {
        save(&site, &format!("{}.json", preset["name"].text()), &preset.to_string());
    }
    assert_eq!(site.start_with(&["--presets-dir", "presets"]).items("/v1/presets"), built_in);
}

#[test]
fn a_bad_file_stops_the_start_with_its_name_and_field() {
    for (text, named) in [
        ("{".to_owned(), "not JSON"),
        (preset("other", json!({})), "name: "),
        (preset("bad", json!({"strategy": {"max_intervl": 5}})), "job.strategy.max_intervl"),
        (preset("bad", json!({"strategy": {"multiplier": 0.5}})), "job.strategy.multiplier"),
        (preset("bad", json!({"rules": [{"when": "body.a ==", "then": "failed"}]})), "job.rules[0].when"),
        (preset("bad", json!({"submit": {"url": "{{ vars.token"}})), "job.submit.url"),
        (preset("bad", json!({"let": {"a": "let.b", "b": "let.a"}})), "job.let.a"),
        (preset("bad", json!({"submit": {"url": "{{ let.a }}"}})), "job.submit.url"),
        (preset("bad", json!({"preset": "http"})), "job.preset"),
    ] {
        let site = Site::sqlite();
        save(&site, "bad.json", &text);
        let said = site.spawn_server(&["--presets-dir", "presets"]).refusal();
        assert!(said.contains("bad.json") && said.contains(named), "{text}: {said}");
    }
    assert!(Site::sqlite().spawn_server(&["--presets-dir", "absent"]).refusal().contains("--presets-dir absent"));
}

const IN_YAML: &str = "\u{feff}# Ours.\r
name: inhouse\r
description: Ours.\r
vars: []\r
job:\r
  let:\r
    id: remote_id\r
    word: >\r
      body.stage\r
      or body.phase\r
  poll:\r
    url: jobs/{{ let.id }}\r
  status: {from: let.word, succeeded: [ready]}\r
  fetch:\r
    - name: file\r
      request: {url: files, query: {id: '{{ let.id }}'}}\r
";

#[test]
fn a_preset_in_yaml_has_lets_which_a_caller_may_replace() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    save(&site, "inhouse.YML", IN_YAML);
    upstream.on("/*", [Reply::json(json!({"phase": "ready", "next": "failed"}))]);
    let own = site.start_with(&["--presets-dir", "presets"]);
    let job = json!({"preset": "inhouse", "base_url": upstream.url});
    assert_eq!(own.run_to("succeeded", &job.clone().with(json!({"remote_id": "7"})))["part_count"], 1);
    assert_eq!(upstream.first("/files").query, json!({"id": "7"}));

    // The download needs the id by way of a let, so a job with no id has none.
    let by_url = job.with(json!({"poll": {"url": "jobs/8"}}));
    own.run_to("succeeded", &by_url);
    assert_eq!(upstream.count("/files"), 1);
    own.run_to("upstream_failed", &by_url.with(json!({"let": {"word": "body.next"}})));
}

#[test]
fn bad_yaml_and_a_name_in_two_files_stop_the_start() {
    for (text, said) in [
        (IN_YAML.replace("jobs/{{", "{{"), "put quotes"),
        (IN_YAML.replace("  poll", "\tpoll"), "line 11"),
        (String::new(), "one YAML document"),
        (IN_YAML.to_owned(), "inhouse.json has it too"),
    ] {
        let site = Site::sqlite();
        save(&site, "inhouse.json", &preset("inhouse", json!({})));
        save(&site, "inhouse.yaml", &text);
        let refusal = site.spawn_server(&["--presets-dir", "presets"]).refusal();
        assert!(refusal.contains("inhouse.yaml") && refusal.contains(said), "{said}: {refusal}");
    }
}
