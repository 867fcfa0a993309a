//! `polld jobs`, `polld events`, `polld preview` and `polld completions`.

use std::collections::BTreeMap;
use std::process::Output;

use crate::harness::*;

/// A folder in which commands are run against one server.
struct Laptop(Site);

struct Printed {
    stdout: String,
    stderr: String,
}

impl Printed {
    fn lines(&self) -> Vec<String> {
        self.stdout.lines().map(String::from).collect()
    }

    fn objects(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Laptop {
    fn of(url: &str) -> Laptop {
        Laptop(Site::sqlite().with_env("POLLD_URL", url))
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.0.folder().join(name), text).unwrap();
    }

    fn write_lines(&self, name: &str, jobs: impl IntoIterator<Item = Value>) {
        self.write(name, jobs.into_iter().map(|job| format!("{job}\r\n")).collect::<String>());
    }

    #[track_caller]
    fn run(&self, status: i32, command: &str) -> Printed {
        let Output { status: exit, stdout, stderr } = self.0.command(&words(command)).output().unwrap();
        let printed =
            Printed { stdout: String::from_utf8(stdout).unwrap(), stderr: String::from_utf8(stderr).unwrap() };
        assert_eq!(exit.code(), Some(status), "{command}: {}", printed.stderr);
        printed
    }

    /// The text of each file under `out`, by its path there.
    fn saved(&self) -> BTreeMap<String, String> {
        let out = self.0.folder().join("out");
        let entry = |path: &std::path::PathBuf| {
            (path.strip_prefix(&out).unwrap().display().to_string(), std::fs::read_to_string(path).unwrap())
        };
        files_under(&out).iter().map(entry).collect()
    }
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

fn waiting(upstream: &Mock) -> Value {
    polling(upstream.at("/later")).with(json!({"strategy": {"initial_delay": 300}}))
}

#[test]
fn add_registers_the_sound_jobs_and_names_the_line_of_each_other() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    let numbered = |n: usize| waiting(&upstream).with(json!({"metadata": n}));
    laptop.write_lines("jobs.jsonl", (0..1100).map(|n| if n == 1050 { json!({"pol": {}}) } else { numbered(n) }));
    let added = laptop.run(2, "jobs add jobs.jsonl");
    assert!(added.stderr.contains("jobs.jsonl, line 1051: pol"), "{}", added.stderr);
    let mut listed = laptop.run(0, "jobs list --json").objects();
    listed.reverse();
    assert_eq!((listed.len(), json!(added.lines())), (1099, column(&listed, "id")));
    assert_eq!(laptop.run(0, "jobs list --limit 501").lines().len(), 1 + 501);

    laptop.write("broken.jsonl", format!("{}\n{{\"poll\": }}\n", numbered(0)));
    assert!(laptop.run(2, "jobs add broken.jsonl").stderr.contains("line 2"));
    assert_eq!(laptop.run(0, "jobs summary --json").objects()[0]["total"], 1099);
}

#[test]
fn yaml_serves_for_add_wait_and_preview() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    upstream.on("/jobs/007", [word("no")]);
    let shared = format!(
        "base_url: {}\r\npoll:\r\n  url: jobs/{{{{ remote_id }}}}\r\nstatus: {{succeeded: [no]}}\r\n",
        upstream.url
    );
    laptop.write("shared.yml", &shared);
    laptop.write("jobs.YAML", "\u{feff}remote_id: '007' # the first\n---\nremote_id: '007'\n");
    let ids = laptop.run(0, "jobs add jobs.YAML --defaults shared.yml").lines();
    assert_eq!(ids.len(), 2);
    polld.assert_all_end(&ids, "succeeded");
    assert_eq!(laptop.run(0, "wait --job shared.yml --remote-id 007").objects(), [json!({"status": "no"})]);

    laptop.write(
        "play.yaml",
        "job: {poll: {url: 'https://a.example/1'}}\nreplies: [{code: 503}, {json: {status: failed}}]",
    );
    let played = laptop.run(0, "preview play.yaml").lines();
    assert!(
        played[1].contains("GET https://a.example/1  503   retry") && played[3].starts_with("failed"),
        "{played:?}"
    );
    assert_eq!(laptop.run(0, "preview play.yaml --json").objects()[0]["state"], "failed");
    assert!(laptop.run(2, "preview shared.yml").stderr.contains("base_url"));
}

#[test]
fn follow_prints_each_step_once_and_exits_as_the_job_ends() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    let busy = word("\x1b[2Jbusy\nforged");
    let url = upstream.on("/job", [busy.clone(), busy.clone(), busy, done()]);
    let id = polld.add(&polling(url).with(every(0.4)));
    assert_eq!(laptop.run(0, &format!("jobs follow {id} --json")).objects(), polld.history(&id));
    let followed = laptop.run(0, &format!("jobs follow {id}"));
    assert!(followed.lines().len() == 4 && !followed.stdout.contains('\x1b'), "{}", followed.stdout);
    for (status, reply) in [(1, failed()), (3, word("canceled")), (124, running())] {
        let job = polling(upstream.on(&format!("/{status}"), [reply])).with(json!({"strategy": {"max_attempts": 1}}));
        laptop.run(status, &format!("jobs follow {}", polld.add(&job)));
    }
}

#[test]
fn actions_need_ids_or_filters_and_count_what_they_skip() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    let team = json!({"labels": {"team": "r&d"}});
    let active = polld.add(&waiting(&upstream).with(team.clone()));
    let submit = json!({"url": upstream.on("/start", [code(400), code(202)])});
    let refused = polling(upstream.on("/job", [done()])).with(json!({"submit": submit})).with(team);
    let refused = polld.run_to("http_error", &refused).id();
    for command in ["jobs cancel", "jobs delete", "jobs download -o out", &format!("jobs cancel {active} --group g")] {
        laptop.run(2, command);
    }
    assert!(laptop.run(2, &format!("jobs delete {active}")).stderr.contains("cancel it first"));
    assert!(laptop.run(2, "jobs cancel --state pollng").stderr.contains("state"));
    assert_eq!(laptop.run(0, "jobs resume --label team:r&d").stdout, "resumed 0 jobs, skipped 2\n");

    laptop.write("more.yaml", "headers: {X-Try: second}");
    laptop.run(0, &format!("jobs resume {refused} --resubmit --job more.yaml"));
    polld.assert_ends(&refused, "succeeded");
    assert_eq!(upstream.first("/job").header("x-try"), Some("second"));
    assert!(laptop.run(0, &format!("jobs show {refused}")).stdout.contains("team:r&d"));
    assert_eq!(laptop.run(0, "jobs cancel --label team:r&d --json").objects(), [json!({"count": 1, "skipped": 1})]);
    laptop.run(0, &format!("jobs delete {active} {refused}"));
    assert!(polld.jobs("").is_empty());
}

#[test]
fn download_skips_what_it_has_unless_that_is_cut_short_or_from_an_earlier_run() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    let file = json!({"url": upstream.on("/file", [Reply::text("part")])});
    let fetch = json!([{"name": "../result", "for_each": "['a', 'a']", "request": file}]);
    let job = polling(upstream.on("/job", [word("failed"), word("passed")]));
    let id =
        polld.run_to("upstream_failed", &job.with(json!({"fetch": fetch, "status": {"succeeded": ["passed"]}}))).id();
    let active = polld.add(&waiting(&upstream));
    laptop.run(2, &format!("jobs download {active} -o out"));
    laptop.run(0, &format!("jobs download {id} -o out"));
    polld.act(&id, "resume").ok();
    polld.assert_ends(&id, "succeeded");

    let download = || laptop.run(0, "jobs download --created-after 2020-01-01T00:00:00Z -o out").stderr;
    assert!(download().contains("saved 3 files"));
    assert!(download().contains("saved 0 files"));
    laptop.write(&format!("out/{id}/0001-___result-a.txt"), "pa");
    assert!(download().contains("saved 1 file "));
    let expected =
        [("0000-___result-a.txt", "part"), ("0001-___result-a.txt", "part"), ("result.json", r#"{"status":"passed"}"#)];
    assert_eq!(laptop.saved(), BTreeMap::from(expected.map(|(name, text)| (format!("{id}/{name}"), text.to_owned()))));
}

#[test]
fn a_group_is_added_once_and_followed_into_a_folder_across_a_restart() {
    let (site, upstream) = (Site::sqlite(), Mock::start());
    let polld = site.start();
    let laptop = Laptop::of(&polld.url);
    let late = polling(upstream.on("/late", [running()]));
    let jobs = [polling(upstream.on("/early", [done()])), late.clone(), late, polling(upstream.on("/bad", [failed()]))];
    laptop.write_lines("jobs.jsonl", jobs.clone());
    let ids = laptop.run(0, "jobs add jobs.jsonl --group night").lines();
    laptop.write_lines("jobs.jsonl", jobs.into_iter().rev());
    let again = laptop.run(0, "jobs add jobs.jsonl --group night");
    assert!(again.stderr.contains("4 of its 4 jobs, 0 of them new") && polld.jobs("").len() == 4, "{}", again.stderr);

    polld.ended(&ids[0]);
    let mut follow = laptop.0.spawn(&words("jobs follow --group night"));
    let mut download = laptop.0.spawn(&words("jobs download --group night --state succeeded --follow -o out"));
    let mut events = laptop.0.spawn(&words("events --follow --type job.succeeded,group.ended --limit 4"));
    until("all have begun", || [&download, &events].iter().all(|command| command.log().contains(&ids[0])));
    until("the group is followed", || follow.log().contains("of 4 ended"));
    let address = polld.address().to_owned();
    polld.stop();
    until("they miss the server", || download.log().contains("trying again"));
    upstream.on("/late", [done()]);
    let _polld = site.spawn(&["serve", "--listen", &address]).ready();

    assert_eq!(
        [&mut follow, &mut download, &mut events].map(|command| command.exit_status().code()),
        [1, 0, 0].map(Some)
    );
    assert!(follow.log().contains("group night: 4 of 4 ended"), "{}", follow.log());
    assert!(ids[..3].iter().all(|id| events.log().matches(id).count() == 1), "{}", events.log());
    let succeeded: Vec<_> = ids[..3].iter().map(|id| format!("{id}/result.json")).collect();
    assert_eq!(laptop.saved().into_keys().collect::<Vec<_>>(), succeeded);
}

#[test]
fn a_group_waits_for_no_refused_line_and_takes_the_mended_one() {
    let (polld, upstream) = (polld(), Mock::start());
    let laptop = Laptop::of(&polld.url);
    let url = upstream.on("/job", [failed()]);
    let good = |sku: &str| polling(&url).with(json!({"labels": {"sku": sku}}));
    let add = |status| laptop.run(status, "jobs add jobs.jsonl --group night --defaults all.json --file input=in.txt");
    let file_of = |id: &str| polld.get(&format!("/v1/jobs/{id}/spec")).ok()["files"]["input"].clone();
    laptop.write("in.txt", "shared");
    laptop.write("all.json", r#"{"vars": {"token": "old"}}"#);
    laptop.write_lines("jobs.jsonl", [good("a"), json!({"pol": 1}), json!({"pol": 2})]);
    let first = add(2);
    assert!(first.stderr.contains("line 2, line 3: pol"), "{}", first.stderr);
    assert!(laptop.run(1, "jobs follow --group night").stdout.contains("1 of 1 ended"));

    laptop.write("all.json", r#"{"vars": {"token": "new"}}"#);
    laptop.write_lines("jobs.jsonl", ["a", "b", "c"].map(good));
    let second = add(0);
    assert!(second.stderr.contains("3 of its 3 jobs, 2 of them new"), "{}", second.stderr);
    assert_eq!(file_of(&second.lines()[0]), file_of(&first.lines()[0]));
    assert!(laptop.run(1, "jobs follow --group night").stdout.contains("3 of 3 ended"));

    let saved = laptop.run(0, "jobs download --group night -o out --show-label sku");
    assert!(
        saved.stdout.contains("  b  failed") && saved.stderr.contains("3 times: upstream_failed"),
        "{}",
        saved.stderr
    );
    let listed = laptop.run(0, "jobs list --show-label sku").lines();
    assert_eq!([0, 3].map(|line| listed[line].split_whitespace().nth(1).unwrap()), ["SKU", "a"]);
}

#[test]
fn a_wrong_key_url_or_server_is_explained() {
    let key = "0123456789abcdef0123456789abcdef";
    let polld =
        Site::sqlite().start_with(&["--api-key", &format!("shop={key}"), "--public-url", "http://a.example/polld"]);
    let laptop = Laptop::of(&format!("{}/polld/", polld.url));
    assert!(laptop.run(2, "events").stderr.contains("POLLD_KEY"));
    let laptop = Laptop(laptop.0.with_env("POLLD_KEY", key));
    assert_eq!(laptop.run(0, "jobs list").stderr, "no jobs\n");
    let (absent, other) = (Mock::refusing(), Mock::start());
    other.on("/v1/jobs", [Reply::text("<html>")]);
    for (url, said) in
        [(&*absent.url, "cannot reach"), (&*other.url, "check --url"), ("localhost:1", "such as http://")]
    {
        let printed = laptop.run(2, &format!("jobs list --url {url}"));
        assert!(printed.stdout.is_empty() && printed.stderr.contains(said), "{}", printed.stderr);
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Laptop::of("").run(0, &format!("completions {shell}")).stdout;
        assert!(script.contains("redeliver") && script.contains("resubmit"), "{shell}");
    }
}
