//! The jobs of a chaos run, their upstream and receiver, and what must be true of them afterwards.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;

use crate::harness::*;
use crate::large_results::{content, ranged};
use crate::signing::sha256_hex;

const SECRET: &str = "whsec_Y2hhb3MtcnVuLXNpZ25pbmcta2V5LTAxMjM0NTY3ODk=";
const FILES: [&str; 2] = ["a", "b"];
const PAGES: usize = 2;
const STEPS: [&str; 2] = ["create", "upload"];
/// More than one chunk, so that a fault can come between two of them.
const UPLOAD_BYTES: usize = 600_000;
/// In seconds. So short that faults meet sign-ins. A session is renewed after three quarters of it.
const SESSION_LIFETIME: f64 = 2.0;
/// Large enough for the storage. Its server breaks off after each third, so a fault can come at any stage of it.
const EXPORT_BYTES: usize = 900_000;

/// A submit is under way from when its intent is stored until its reply is, which the upstream sees only in part.
const UNSEEN_PART_OF_A_SUBMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Plan {
    submits: bool,
    /// Its submit follows the `prepare` steps, of which the last sends a file.
    prepares: bool,
    fetches: bool,
    /// After its pages it downloads a large file.
    exports: bool,
    /// It names the `login` credential.
    signs_in: bool,
    /// It has `poll_many`.
    shares: bool,
    polls: usize,
    /// The word of the last poll, and the ending that it must lead to.
    last_word: &'static str,
    ending: &'static str,
    latency: f64,
}

impl Plan {
    fn random(rng: &mut StdRng) -> Self {
        let (last_word, ending) = match rng.random_range(0..10) {
            0 => ("failed", "upstream_failed"),
            1 => ("canceled", "upstream_canceled"),
            2 => ("running", "max_attempts"),
            _ => ("done", "succeeded"),
        };
        let (submits, fetches) = (rng.random_bool(0.5), ending == "succeeded" && rng.random_bool(0.4));
        Self {
            submits,
            prepares: submits && rng.random_bool(0.2),
            fetches,
            exports: fetches && rng.random_bool(0.25),
            signs_in: rng.random_bool(0.3),
            shares: rng.random_bool(0.4),
            polls: rng.random_range(1..=5),
            last_word,
            ending,
            latency: rng.random_range(0.0..0.1),
        }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    endings: BTreeMap<String, usize>,
    steps: usize,
    sign_ins: usize,
    submits: usize,
    polls: usize,
    shared_polls: usize,
    pub repeated_polls: usize,
    pub repeated_fetches: usize,
    pub repeated_webhooks: usize,
}

/// Job number `n` uses the paths `/STEP/n`, `/submit/n`, `/poll/n`, `/fetch/n/FILE/PAGE`, `/export/n` and `/hook/n`.
/// A shared poll goes to `/many/n`, by the first of its jobs.
pub struct Workload {
    plans: Arc<[Plan]>,
    upstream: Mock,
    receiver: Mock,
    /// It receives the requests of `notify`, and refuses the first try of each that tells of a failure.
    chat: Mock,
    /// It numbers its sessions from 0.
    sign_in: Mock,
    /// The id of the one file that all uploads send.
    file: OnceLock<String>,
    /// Each acknowledged job's id, and when registering it began.
    acknowledged: Mutex<BTreeMap<usize, (String, Instant)>>,
}

fn upload() -> Vec<u8> {
    (0..UPLOAD_BYTES).map(|index| (index % 251) as u8).collect()
}

fn job_number(request: &Request) -> usize {
    request.path.split('/').nth(2).unwrap().parse().unwrap()
}

/// The jobs that a request is about.
fn job_numbers(request: &Request) -> Vec<usize> {
    match request.query["ids"].as_str() {
        Some(ids) => ids.split(',').map(|id| id.parse().unwrap()).collect(),
        None => vec![job_number(request)],
    }
}

fn by_job(mock: &Mock, route: &str, jobs: usize) -> Vec<Vec<Arc<Request>>> {
    let mut requests = vec![Vec::new(); jobs];
    for request in mock.seen(route) {
        job_numbers(&request).into_iter().for_each(|n| requests[n].push(request.clone()));
    }
    requests
}

impl Workload {
    pub fn new(jobs: usize, rng: &mut StdRng) -> Self {
        let plans: Arc<[Plan]> = (0..jobs).map(|_| Plan::random(rng)).collect();
        let (upstream, receiver, known) = (Mock::start(), Mock::start(), plans.clone());
        let export = content(EXPORT_BYTES);
        let asked: Vec<_> = (0..jobs).map(|_| AtomicUsize::new(0)).collect();
        upstream.answer("*", move |request, _| {
            let status = |n: usize| match asked[n].fetch_add(1, Relaxed) + 1 < known[n].polls {
                true => json!({"id": n, "status": "running"}),
                false => json!({"id": n, "status": known[n].last_word, "files": FILES}),
            };
            let (n, path) = (job_number(request), &request.path);
            let plan = known[n];
            let body = match path.split('/').nth(1).unwrap() {
                "create" | "upload" | "submit" => json!({"id": n}),
                "export" => return ranged(request, &export, "\"1\"", EXPORT_BYTES / 3),
                "poll" => status(n),
                "many" => job_numbers(request).into_iter().map(status).collect(),
                _ => json!({"path": path, "next": path.ends_with("/0").then_some(1)}),
            };
            Reply::json(body).after(plan.latency)
        });
        // Refused, a webhook that is badly signed is never delivered, which the audit notices.
        receiver.answer("*", |hook, _| code(if hook.is_signed_by(SECRET) { 204 } else { 401 }).after(0.02));
        let chat = Mock::start();
        chat.answer("*", |told, earlier| {
            code(if told.path.starts_with("/failed") && earlier == 0 { 500 } else { 200 })
        });
        let sign_in = Mock::start();
        sign_in.answer("*", |_, earlier| Reply::json(json!({"session": earlier})).after(0.1));
        Self { plans, upstream, receiver, chat, sign_in, file: OnceLock::new(), acknowledged: Mutex::default() }
    }

    fn job(&self, n: usize) -> Value {
        let (plan, hook) = (self.plans[n], self.receiver.at(&format!("/hook/{n}")));
        let request = json!({"url": "fetch/{{ remote_id }}/{{ item }}/{{ cursor or 0 }}"});
        let mut fetch =
            vec![json!({"name": "file", "for_each": "poll.body.files", "next": "body.next", "request": request})];
        fetch.extend(plan.exports.then(|| json!({"name": "export", "request": {"url": format!("export/{n}")}})));
        let upload = json!({"url": "upload/{{ steps.create.body.id }}", "file": "input"});
        let prepare = json!([{"name": "create", "request": {"url": format!("create/{n}")}}, {"name": "upload", "request": upload}]);
        let told =
            json!({"id": "{{ job.id }}", "at": "{{ job.finished_at }}", "parts": "{{ (job.parts or []) | length }}"});
        let many = json!({"url": "many/{{ ids[0] }}", "query": {"ids": "{{ ids | join(',') }}"}});
        job(json!({
            "poll_many": plan.shares.then(|| json!({"request": many, "items": "body", "id": "item.id", "reply": "item"})),
            "files": plan.prepares.then(|| json!({"input": self.file.get()})), "prepare": plan.prepares.then_some(prepare),
            "idempotency_key": format!("job-{n}"), "base_url": self.upstream.url,
            "credential": plan.signs_in.then_some("login"),
            "submit": plan.submits.then(|| json!({"url": format!("submit/{n}")})),
            "remote_id": if plan.submits { "{{ submit.body.id }}".to_owned() } else { n.to_string() },
            "poll": {"url": "poll/{{ remote_id }}"}, "fetch": plan.fetches.then_some(fetch),
            "strategy": {
                "max_interval": 1, "max_wait": null,
                "max_attempts": (plan.ending == "max_attempts").then_some(plan.polls),
            },
            "vars": {"n": n}, "notify": [
                {"request": {"url": self.chat.at("/ended/{{ vars.n }}"), "json": told}, "retry_schedule": vec![1; 20]},
                {"on": ["failed"], "request": {"url": self.chat.at("/failed/{{ vars.n }}"), "json": told}, "retry_schedule": vec![1; 20]},
            ],
            "webhook": {"url": hook, "secret": SECRET, "retry_schedule": vec![1; 20]},
        }))
    }

    /// Registers these jobs in small batches, as a careful caller would: on any node, again until acknowledged.
    pub fn register(&self, numbers: Range<usize>, clients: &Mutex<Vec<Api>>) {
        let mut turn = 0;
        let mut send = |method: &str, path: &str, body: Vec<u8>| {
            eventually(PATIENCE, || {
                turn += 1;
                let clients = clients.lock().unwrap().clone();
                let sent = clients[turn % clients.len()].try_send(method, path, body.clone());
                let reply = sent.map_err(|error| error.to_string())?;
                if reply.status == 503 { Err(reply.text()) } else { Ok(reply) }
            })
        };
        self.file.get_or_init(|| send("POST", "/v1/files", upload()).expect(201).id());
        let request = json!({"url": self.sign_in.url});
        let login =
            json!({"request": request, "token": "body.session", "header": "X-Session", "lifetime": SESSION_LIFETIME});
        let credential = json!({"origins": [self.upstream.url], "login": login});
        send("PUT", "/v1/credentials/login", credential.to_string().into()).ok();
        for batch in numbers.collect::<Vec<_>>().chunks(10) {
            let body = json!({"jobs": batch.iter().map(|&n| self.job(n)).collect::<Value>()}).to_string();
            let began = Instant::now();
            let ids: Vec<_> = send("POST", "/v1/jobs/batch", body.into()).ok()["items"]
                .list()
                .iter()
                .map(|item| item["job"].id())
                .collect();
            self.acknowledged.lock().unwrap().extend(batch.iter().zip(ids).map(|(&n, id)| (n, (id, began))));
            sleep(0.02);
        }
    }

    /// Waits for the work to end, and checks every job. `troubled` holds the time that each fault took.
    pub fn audit(&self, polld: &Api, troubled: &[Range<Instant>]) -> Findings {
        let count = self.plans.len();
        for filter in ["state=submitting", "state=polling", "state=fetching", "delivery=pending"] {
            eventually(PATIENCE + Duration::from_millis(50 * count as u64), || {
                polld.items(&format!("/v1/jobs?limit=1&{filter}")).first().map_or(Ok(()), |job| Err(job.to_string()))
            });
        }
        let jobs: HashMap<_, _> = polld.jobs("").into_iter().map(|job| (job.id(), job)).collect();
        let acknowledged = self.acknowledged.lock().unwrap();
        assert_eq!([jobs.len(), acknowledged.len()], [count; 2], "jobs stored, and jobs acknowledged");
        assert_eq!(polld.jobs("delivery=failed"), Vec::<Value>::new());

        let [submits, mut polls, fetches] =
            ["/submit/*", "/poll/*", "/fetch/*"].map(|route| by_job(&self.upstream, route, count));
        polls.iter_mut().zip(by_job(&self.upstream, "/many/*", count)).for_each(|(own, shared)| own.extend(shared));
        let steps = STEPS.map(|step| by_job(&self.upstream, &format!("/{step}/*"), count));
        let upload = upload();
        assert!(steps[1].iter().flatten().all(|request| request.body == upload), "an upload was damaged");
        let [ended, failed] = ["/ended/*", "/failed/*"].map(|route| by_job(&self.chat, route, count));
        let hooks = by_job(&self.receiver, "*", count);
        let mut findings = Findings::default();
        findings.shared_polls += self.upstream.count("/many/*");
        assert!(findings.shared_polls > 0, "no poll was shared");
        findings.sign_ins += self.check_sessions(troubled.len());
        for (&n, (id, registered)) in acknowledged.iter() {
            let (plan, job) = (self.plans[n], &jobs[id]);
            assert!(submits[n].len() <= usize::from(plan.submits), "submitted twice: {job}");
            for requests in &steps {
                assert!(requests[n].len() <= usize::from(plan.prepares), "a step was sent twice: {job}");
                assert!(
                    submits[n].is_empty() || requests[n].len() == usize::from(plan.prepares),
                    "a step was skipped: {job}"
                );
                findings.steps += requests[n].len();
            }
            if ending(job) == "submit_unknown" {
                let step =
                    STEPS.iter().position(|step| job["error"]["message"].text().contains(&format!("\"{step}\"")));
                let under_way = match step.map_or(&submits, |step| &steps[step])[n].first() {
                    Some(submit) => submit.at - UNSEEN_PART_OF_A_SUBMIT..submit.at + UNSEEN_PART_OF_A_SUBMIT,
                    None => *registered..Instant::now(),
                };
                let overlaps = |fault: &Range<Instant>| fault.start < under_way.end && under_way.start < fault.end;
                let came_before_the_calm =
                    troubled.last().is_some_and(|last| *registered < last.end + UNSEEN_PART_OF_A_SUBMIT);
                assert!(plan.submits && polls[n].is_empty() && came_before_the_calm, "lost for no fault: {job}");
                assert!(troubled.iter().any(overlaps), "lost for no fault: {job}");
            } else {
                check_finished(polld, n, plan, job);
                assert_eq!(submits[n].len(), usize::from(plan.submits), "{job}");
                assert!(polls[n].len() >= plan.polls, "ended before its upstream did: {job}");
                findings.repeated_polls += polls[n].len() - job["attempts"].number() as usize;
                findings.repeated_fetches += fetches[n].len() - usize::from(plan.fetches) * FILES.len() * PAGES;
            }
            check_announced_once(job, &hooks[n]);
            check_notified(job, &ended[n], &failed[n]);
            *findings.endings.entry(ending(job).to_owned()).or_default() += 1;
            findings.submits += submits[n].len();
            findings.polls += polls[n].len();
            findings.repeated_webhooks += hooks[n].len() - 1 + ended[n].len() - 1;
        }
        findings
    }

    /// Only the credential's jobs bear a session, and all nodes share each one. Gives the number of sign-ins.
    fn check_sessions(&self, faults: usize) -> usize {
        let sign_ins = self.sign_in.seen("*");
        for request in self.upstream.seen("*") {
            let session = request.header("x-session").map(|number| number.parse::<usize>().unwrap());
            for n in job_numbers(&request) {
                let expected = self.plans[n].signs_in.then_some(true);
                assert_eq!(session.map(|number| number < sign_ins.len()), expected, "{}", request.path);
            }
        }
        let span = sign_ins[sign_ins.len() - 1].at - sign_ins[0].at;
        // A fault may lose the sign-in that is under way.
        let most = (span.as_secs_f64() / (0.75 * SESSION_LIFETIME)) as usize + 2 + faults;
        assert!(sign_ins.len() <= most, "{} sign-ins in {span:?}", sign_ins.len());
        sign_ins.len()
    }
}

fn check_finished(polld: &Api, n: usize, plan: Plan, job: &Value) {
    assert_eq!(ending(job), plan.ending, "{job}");
    // A reply that is lost to a fault is not counted, though the upstream has moved on.
    let attempts = job["attempts"].number() as usize;
    assert!(attempts == plan.polls || (attempts < plan.polls && plan.ending != "max_attempts"), "{job}");
    if plan.fetches {
        let mut whole = polld.job(&job.id());
        if plan.exports {
            let (part, export) = (whole["parts"].as_array_mut().unwrap().pop().unwrap(), content(EXPORT_BYTES));
            assert!(polld.get(part["url"].text()).body == export && part["sha256"] == sha256_hex(&export), "{job}");
        }
        let parts = polld.parts(&whole);
        let stored: Vec<Value> = parts.iter().map(|part| serde_json::from_str(part).unwrap()).collect();
        let expected = FILES.iter().flat_map(|file| (0..PAGES).map(move |page| format!("/fetch/{n}/{file}/{page}")));
        assert_eq!(column(&stored, "path"), expected.collect::<Value>(), "{job}");
    }
}

fn check_notified(job: &Value, ended: &[Arc<Request>], failed: &[Arc<Request>]) {
    assert!(!ended.is_empty(), "notify was not sent for {job}");
    assert!(if job["state"] == "failed" { failed.len() >= 2 } else { failed.is_empty() }, "{job}");
    let expected = json!({"id": job["id"], "at": job["finished_at"], "parts": job["part_count"].as_u64().unwrap_or(0)});
    ended.iter().chain(failed).for_each(|request| assert_eq!(request.json(), expected));
}

fn check_announced_once(job: &Value, hooks: &[Arc<Request>]) {
    let first = hooks.first().unwrap_or_else(|| panic!("no webhook for {job}"));
    let ended = json!({"id": job["id"], "state": job["state"], "finished_at": job["finished_at"], "run": 1});
    assert_has(&first.json()["data"], ended);
    for repeat in &hooks[1..] {
        assert_eq!((repeat.header("webhook-id"), &repeat.body), (first.header("webhook-id"), &first.body), "{job}");
    }
}
