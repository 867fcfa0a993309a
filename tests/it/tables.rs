//! `polld run`, with no server and on one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::harness::*;

const ROWS: &str = "sku,url\n007,a\nb-2,b\n";
const USUAL: &str = "-o out/{{row.sku}}.txt --report status.csv";

/// A folder with a job file, and a vendor that makes a page of each `url`.
struct Desk {
    site: Site,
    vendor: Mock,
    job: Value,
    /// The status word of each `url` that is not "done".
    words: Arc<Mutex<BTreeMap<String, &'static str>>>,
    server: Option<Node>,
}

impl Desk {
    fn new() -> Desk {
        let (vendor, words) = (Mock::start(), Arc::<Mutex<BTreeMap<String, &'static str>>>::default());
        vendor.answer("/start", |request, _| Reply::json(json!({"id": request.json()["url"]})));
        let known = words.clone();
        vendor.answer("/status", move |request, _| {
            match known.lock().unwrap().get(request.query["id"].as_str().unwrap()) {
                Some(&"failed") => Reply::json(json!({"status": "failed", "error": "=blocked"})),
                other => word(other.unwrap_or(&"done")),
            }
        });
        vendor.answer("/page", |request, _| Reply::text(&format!("page of {}", request.query["id"].as_str().unwrap())));
        let query = json!({"id": "{{ remote_id }}"});
        let job = job(json!({
            "base_url": vendor.url,
            "submit": {"url": "start", "json": {"url": "{{ row.url }}"}},
            "remote_id": "{{ submit.body.id }}",
            "poll": {"url": "status", "query": query},
            "fetch": [{"name": "page", "request": {"url": "page", "query": query}}],
        }));
        Desk { site: Site::sqlite(), vendor, job, words, server: None }
    }

    fn here_and_on_a_server() -> [Desk; 2] {
        [Desk::new(), Desk { server: Some(polld()), ..Desk::new() }]
    }

    fn path(&self, name: &str) -> PathBuf {
        self.site.folder().join(name)
    }

    fn set_word(&self, url: &str, word: &'static str) {
        self.words.lock().unwrap().insert(url.into(), word);
    }

    fn arguments<'a>(&'a self, rows: &str, flags: &'a str) -> Vec<&'a str> {
        std::fs::write(self.path("job.json"), self.job.to_string()).unwrap();
        std::fs::write(self.path("rows.csv"), rows).unwrap();
        let url = self.server.iter().flat_map(|server| ["--url", &server.url]);
        ["run", "job.json", "--rows", "rows.csv"].into_iter().chain(url).chain(flags.split_whitespace()).collect()
    }

    /// Gives all that it printed.
    #[track_caller]
    fn run(&self, status: i32, rows: &str, flags: &str) -> String {
        let output = self.site.command(&self.arguments(rows, flags)).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{printed}");
        printed
    }

    fn sent(&self) -> Vec<String> {
        let mut sent: Vec<_> = self
            .vendor
            .seen("/start")
            .iter()
            .map(|request| request.json()["url"].as_str().unwrap().to_owned())
            .collect();
        sent.sort();
        sent
    }

    /// Each as `NAME: TEXT`.
    fn files(&self) -> Vec<String> {
        let out = self.path("out");
        let entry = |path: &PathBuf| {
            format!("{}: {}", path.strip_prefix(&out).unwrap().display(), std::fs::read_to_string(path).unwrap())
        };
        let mut files: Vec<_> = files_under(&out).iter().map(entry).collect();
        files.sort();
        files
    }

    fn report(&self) -> String {
        std::fs::read_to_string(self.path("status.csv")).unwrap()
    }
}

#[test]
fn a_second_run_sends_only_new_and_changed_rows_however_the_table_is_saved() {
    for mut desk in Desk::here_and_on_a_server() {
        desk.run(0, ROWS, USUAL);
        assert!(desk.run(0, ROWS, USUAL).contains("saved 0 files"));
        std::fs::remove_file(desk.path("out/007.txt")).unwrap();
        desk.job["headers"] = json!({"X-Key": "new"});
        desk.run(0, "\u{feff}Stock\r\nURL;note;Sku\r\nc;;new\r\nB;;b-2\r\na;;007\r\n", USUAL);
        assert_eq!(desk.sent(), ["B", "a", "b", "c"]);
        assert_eq!(desk.files(), ["007.txt: page of a", "b-2.txt: page of B", "new.txt: page of c"]);
        let start = "\u{feff}URL;note;Sku;state;error_code;error;remote_id;files\nc;;new;succeeded;;;c;out/new.txt\n";
        assert!(desk.report().starts_with(start), "{}", desk.report());

        // The file that is there now is newer and of the same size, but is another job's.
        desk.run(0, ROWS, USUAL);
        assert_eq!((desk.sent().len(), &*desk.files()[1]), (4, "b-2.txt: page of b"));
    }
}

#[test]
fn equal_rows_are_separate_jobs_and_a_key_lets_other_cells_change() {
    let desk = Desk::new();
    desk.run(0, "url\na\na\n", "-o out --state equal.db");
    desk.run(0, "url\na\na\na\n", "-o out --state equal.db");
    assert_eq!((desk.sent().len(), desk.files().len()), (3, 3));

    let desk = Desk::new();
    desk.run(0, "sku,url,note\n1,a,x\n2,b,x\n", "-o out --key SKU");
    desk.run(0, "sku,url,note\n1,a,checked\n2,c,x\n", "-o out --key sku");
    assert_eq!(desk.sent(), ["a", "b", "c"]);
    assert_eq!(desk.files(), ["1/0000-page.txt: page of a", "2/0000-page.txt: page of c"]);
    assert!(desk.run(2, "sku,url\n1,a\n1,b\n", "--key sku").contains("lines 2 and 3"));
}

#[test]
fn a_timed_out_row_is_resumed_and_a_failed_one_waits_to_be_asked_for() {
    for mut desk in Desk::here_and_on_a_server() {
        let rows = "sku,url\n1,slow\n2,bad\n3,bad\n";
        desk.set_word("slow", "running");
        desk.set_word("bad", "failed");
        desk.job["submit"]["json"]["mistake"] = json!(true);
        let printed = desk.run(1, rows, &format!("{USUAL} --max-attempts 1"));
        assert!(printed.matches("blocked").count() == 1 && printed.contains("line 4 (3): failed"), "{printed}");

        desk.words.lock().unwrap().clear();
        desk.job["submit"]["json"] = json!({"url": "{{ row.url }}"});
        desk.run(1, rows, &format!("{USUAL} -H X-Key:new"));
        assert_eq!((desk.sent().len(), desk.files()), (3, vec!["1.txt: page of slow".to_owned()]));
        assert_eq!(desk.vendor.first("/page").header("x-key"), Some("new"));
        desk.run(0, rows, &format!("{USUAL} --retry-failed"));
        assert_eq!((desk.sent().len(), desk.files().len()), (5, 3));
        assert_eq!(desk.vendor.seen("/start")[4].json(), json!({"url": "bad"}));
    }
}

#[test]
fn a_retry_pays_again_only_for_work_that_is_surely_over() {
    let desk = Desk::new();
    desk.vendor.on("/page", [code(403), Reply::text("late")]);
    desk.run(1, "sku,url\n1,a\n", USUAL);
    desk.run(0, "sku,url\n1,a\n", &format!("{USUAL} --retry-failed"));
    assert_eq!((desk.sent().len(), desk.files()), (1, vec!["1.txt: late".to_owned()]));

    let desk = Desk::new();
    desk.vendor.on("/start", [Reply::dropped(), Reply::json(json!({"id": "a"}))]);
    desk.run(1, "sku,url\n1,a\n", USUAL);
    assert!(desk.run(1, "sku,url\n1,a\n", "--retry-failed").contains("--force") && desk.sent().len() == 1);
    desk.run(0, "sku,url\n1,a\n", "--retry-failed --force");
}

#[test]
fn an_interrupt_writes_the_report_and_the_next_run_goes_on() {
    for desk in Desk::here_and_on_a_server() {
        let (rows, flags) = ("sku,url\n1,a\n2,slow\n3,c\n", format!("{USUAL} --max-active 1"));
        desk.set_word("slow", "running");
        let mut first = desk.site.spawn(&desk.arguments(rows, &flags));
        until("the slow row is polled", || desk.vendor.seen("/status").iter().any(|poll| poll.query["id"] == "slow"));
        assert!(desk.run(2, rows, &flags).contains("is running"));
        first.signal("INT");
        assert_eq!(first.exit_status().code(), Some(130));
        assert!(desk.report().ends_with("2,slow,polling,,,slow,\n3,c,not_started,,,,\n"), "{}", desk.report());

        desk.set_word("slow", "done");
        desk.run(0, rows, &flags);
        assert_eq!(desk.sent(), ["a", "c", "slow"]);
    }
}

#[test]
fn after_a_kill_rows_that_had_not_begun_get_the_new_job_or_are_dropped() {
    for mut desk in Desk::here_and_on_a_server() {
        desk.job["strategy"]["initial_delay"] = json!(0.2);
        desk.job["headers"] = json!({"X-Key": "old"});
        let first = desk.site.spawn(&desk.arguments("sku,url\n1,a\n2,b\n3,c\n", "--rate 0.25"));
        desk.vendor.wait_for("/start", 1);
        drop(first);
        desk.job["headers"] = json!({"X-Key": "new"});
        // The kill may have come before the first reply was stored, so that row is left out.
        desk.run(0, "sku,url\n2,b\n", "--rate 100");
        let submits = desk.vendor.seen("/start");
        assert_eq!((desk.sent(), submits[1].header("x-key")), (vec!["a".to_owned(), "b".to_owned()], Some("new")));
    }
}

#[test]
fn a_wrong_row_anywhere_stops_them_all() {
    let mut desk = Desk::new();
    desk.job["fetch"][0]["request"]["url"] = json!("{{ poll.url }}/{{ row.language }}");
    desk.job["headers"] = json!({"X-Sku": "{{ row.sku }}"});
    let good = "sku,url,language\n1,a,en\n";
    for (more, flags, said) in [
        ("2,b,\n3,c,\n4,d,\n5,e,\n", "--limit 1", "line 3, line 4, line 5 and 1 more (4 in all): fetch[0].request.url"),
        ("\"2\n\",b,en\n\"3\n3\",b,en\n", "", "line 5: headers.X-Sku"),
        ("1,b,en\n", USUAL, "line 3: -o gives out/1.txt, as for line 2"),
        (",b,en\n", USUAL, "line 3: -o gives a name with nothing before its extension"),
        ("rows.csv,b,en\n", "-o {{row.sku}}", "which this command uses itself"),
        ("", "-o {{part.size}}", "a part has no `size`"),
        ("", "--report rows.csv", "would replace the table"),
    ] {
        let printed = desk.run(2, &format!("{good}{more}"), flags);
        assert!(printed.contains(said), "{printed}");
    }
    let shown = desk.run(0, good, "--dry-run --var token=hush -H X-Key:{{vars.token}}");
    assert!(shown.contains(r#"{"url":"a"}"#) && shown.contains("x-key: ***") && !shown.contains("hush"), "{shown}");
    assert!(desk.vendor.paths().is_empty() && !desk.path("rows.csv.polld.db").exists());
}

#[test]
fn cells_and_upstreams_text_stay_text() {
    let mut desk = Desk::new();
    desk.job["vars"] = json!({"token": "hush", "size": "{{ row.n | int }}"});
    desk.job["submit"]["json"] = json!({"url": "{{ row.url }}", "n": ["{{ vars.size }}"], "theirs": "{{ name }}", "note": "{{ row.n if false }}"});
    desk.job["submit"]["query"] = json!({"q": "{{ row['Product URL'] }}"});
    desk.job["output"] = json!({"sum": "={{ row.n }}", "cost": "{{ -1.5 }}", "state": "a;@b"});
    desk.run(0, "sku,url,n,product url,state\n../up,\"\"\"{{ vars.token }}\",07,a&b=c,CA\n", USUAL);
    let submit = desk.vendor.first("/start");
    assert_eq!(submit.json(), json!({"url": "\"{{ vars.token }}", "n": [7], "theirs": "{{ name }}"}));
    assert_eq!(submit.query, json!({"q": "a&b=c"}));
    assert_eq!(desk.files(), ["_._up.txt: page of \"{{ vars.token }}"]);
    let mut report = csv::Reader::from_path(desk.path("status.csv")).unwrap();
    let line: BTreeMap<String, String> = report.deserialize().next().unwrap().unwrap();
    let cells = ["row.state", "state", "sum", "cost", "output.state"].map(|column| &*line[column]);
    assert_eq!(cells, ["CA", "succeeded", "'=07", "-1.5", "a;@b"]);
    assert!(desk.report().contains("\"a;@b\""));
}

#[test]
fn parts_are_named_apart_and_a_file_that_could_not_be_written_comes_with_the_next_run() {
    let mut desk = Desk::new();
    desk.job["fetch"][0]["for_each"] = json!("[1, 2] if row.url == 'a' else []");
    std::fs::create_dir_all(desk.path("out/b-2.txt")).unwrap();
    desk.run(1, ROWS, USUAL);
    assert!(desk.report().contains("b-2,b,succeeded,not_saved,"), "{}", desk.report());
    std::fs::remove_dir(desk.path("out/b-2.txt")).unwrap();
    desk.run(0, ROWS, USUAL);
    assert_eq!(desk.files(), ["007.0.txt: page of a", "007.1.txt: page of a", r#"b-2.txt: {"status":"done"}"#]);

    std::fs::remove_dir_all(desk.path("out")).unwrap();
    desk.run(0, ROWS, "-o out/{{row.sku}}/{{part.index}}-{{part.name}} --limit 1");
    assert_eq!(desk.files(), ["007/0-page: page of a", "007/1-page: page of a"]);
    assert_eq!(desk.sent(), ["a", "b"]);
}

#[test]
fn another_job_does_not_take_over_a_tables_state() {
    let desk = Desk::new();
    desk.run(0, ROWS, "");
    std::fs::copy(desk.path("job.json"), desk.path("other.json")).unwrap();
    let refusal = desk.site.spawn(&["run", "other.json", "--rows", "rows.csv"]).refusal();
    assert!(refusal.contains("holds the rows of the job `job`"), "{refusal}");
}

#[test]
fn another_folders_job_does_not_take_over_a_run_on_a_server() {
    let first = Desk { server: Some(polld()), ..Desk::new() };
    first.run(0, ROWS, USUAL);
    let mut second = Desk { server: first.server, job: first.job, ..Desk::new() };
    second.run(0, ROWS, USUAL);
    second.job["submit"]["json"]["mode"] = json!("other");
    assert!(second.run(2, ROWS, USUAL).contains("--state job/rows.csv"));
    assert_eq!(first.vendor.count("/start"), 2);
    second.run(0, ROWS, "--state mine");
    assert_eq!(first.vendor.count("/start"), 4);
}

#[test]
fn a_row_that_timed_out_before_its_submit_was_taken_is_sent_by_the_next_run() {
    let desk = Desk::new();
    desk.vendor.on("/start", [code(429).header("retry-after", "3"), Reply::json(json!({"id": "a"}))]);
    desk.run(1, "sku,url\n1,a\n", &format!("{USUAL} --max-wait 1"));
    assert!(desk.report().contains("timed_out"), "{}", desk.report());
    desk.run(0, "sku,url\n1,a\n", USUAL);
    assert_eq!(desk.files(), ["1.txt: page of a"]);
}

#[test]
fn a_step_that_was_taken_is_not_sent_again_for_a_row_that_timed_out() {
    let mut desk = Desk::new();
    desk.job["prepare"] = json!([{"name": "upload", "request": {"url": desk.vendor.on("/upload", [code(201)])}}]);
    desk.vendor.on("/start", [code(429).header("retry-after", "3"), Reply::json(json!({"id": "a"}))]);
    desk.run(1, "sku,url\n1,a\n", &format!("{USUAL} --max-wait 1"));
    desk.run(0, "sku,url\n1,a\n", &format!("{USUAL} --max-wait 60"));
    assert_eq!((desk.vendor.count("/upload"), desk.files()), (1, vec!["1.txt: page of a".to_owned()]));
}

#[test]
fn a_mended_job_may_read_whole_replies_though_its_submit_has_a_query() {
    for mut desk in Desk::here_and_on_a_server() {
        desk.job["submit"]["url"] = json!("start?format=markdown");
        desk.vendor.on("/page", [code(403), Reply::text("late")]);
        desk.run(1, "sku,url\n1,a\n", USUAL);
        desk.job["output"] = json!({"asked": "{{ submit.url }}"});
        desk.run(0, "sku,url\n1,a\n", &format!("{USUAL} --retry-failed"));
        assert!(desk.sent().len() == 1 && desk.report().contains("format=markdown"), "{}", desk.report());
    }
}

#[test]
fn a_long_pause_is_told() {
    let desk = Desk::new();
    desk.vendor.on("/start", [code(429).header("retry-after", "120")]);
    let run = desk.site.spawn(&desk.arguments(ROWS, USUAL));
    until("the pause is told", || run.log().contains("is throttling or down; waiting 2 minutes"));
}

#[test]
fn a_credential_a_file_and_a_webhook_serve_every_row() {
    for mut desk in Desk::here_and_on_a_server() {
        desk.job["prepare"] =
            json!([{"name": "up", "request": {"url": desk.vendor.on("/up", [done()]), "file": "input"}}]);
        desk.job["webhook"] = json!({"url": desk.vendor.on("/hook", [code(200)])});
        desk.job["labels"] = json!({"sku": "{{ row.sku }}"});
        let credential = json!({"origins": [desk.vendor.url], "headers": {"X-Key": "k"}});
        std::fs::write(desk.path("key.json"), credential.to_string()).unwrap();
        std::fs::write(desk.path("in.txt"), "shared").unwrap();
        desk.run(0, ROWS, "--credential key.json --file input=in.txt");
        let upload = &desk.vendor.seen("/up")[1];
        assert_eq!((&upload.body[..], upload.header("x-key")), (&b"shared"[..], Some("k")));
        assert!(desk.vendor.wait_for("/hook", 2).iter().any(|hook| hook.json()["data"]["labels"]["sku"] == "007"));
    }
}
