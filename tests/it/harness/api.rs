//! A blocking client of polld's API.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Json, PATIENCE, Reply, block_on, ending, eventually};

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Response {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The JSON body, or null for none, of a response that must have this status.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.2000}", self.text());
        if self.body.is_empty() { Value::Null } else { serde_json::from_slice(&self.body).unwrap() }
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.expect(200)
    }

    /// The body, which must be a whole problem document with this status and code.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> Value {
        let problem = self.expect(status);
        assert!(self.header("content-type").starts_with("application/problem+json"), "{self:?}");
        assert!(problem["status"] == status && problem["code"] == code, "expected {status} {code}: {problem}");
        assert!(!problem["title"].text().is_empty() && !problem["detail"].text().is_empty(), "{problem}");
        problem
    }
}

#[derive(Clone)]
pub struct Api {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    client: reqwest::Client,
    headers: Vec<(String, String)>,
}

impl Api {
    pub fn new(url: String) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            // Shorter than the time after which polld closes an idle connection, so that the two never race.
            .pool_idle_timeout(Duration::from_secs(3))
            .timeout(PATIENCE * 6)
            .build()
            .unwrap();
        Self { url, client, headers: Vec::new() }
    }

    /// A client that adds this header to every request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((name.to_owned(), value.to_owned()));
        api
    }

    pub fn with_key(&self, key: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {key}"))
    }

    pub fn try_send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> reqwest::Result<Response> {
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body.into());
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        block_on(async {
            let response = request.send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Ok(Response { status, headers, body: response.bytes().await? })
        })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Response {
        self.try_send(method, path, body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Response {
        self.send("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Response {
        self.send("PUT", path, body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, "")
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).ok()["items"].list().to_vec()
    }

    /// Registers a job and returns its id.
    #[track_caller]
    pub fn add(&self, job: &Value) -> String {
        assert!(job["preset"].is_null() || job["base_url"].is_string(), "a preset would call its vendor: set base_url");
        self.post("/v1/jobs", job).expect(201).id()
    }

    #[track_caller]
    pub fn add_all(&self, jobs: impl IntoIterator<Item = Value>) -> Vec<String> {
        let batch = self.post("/v1/jobs/batch", &json!({"jobs": Value::from_iter(jobs)})).ok();
        batch["items"].list().iter().map(|item| item.get("job").unwrap_or_else(|| panic!("{item}")).id()).collect()
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.get(&format!("/v1/jobs/{id}")).ok()
    }

    /// Every page of the list under these filters.
    #[track_caller]
    pub fn jobs(&self, filters: &str) -> Vec<Value> {
        let first = format!("/v1/jobs?limit=500&{filters}").trim_end_matches('&').to_owned();
        let mut page = self.get(&first).ok();
        let mut jobs = page["items"].list().to_vec();
        while let Some(cursor) = page["next_cursor"].as_str() {
            page = self.get(&format!("{first}&cursor={cursor}")).ok();
            jobs.extend_from_slice(page["items"].list());
        }
        jobs
    }

    #[track_caller]
    pub fn job_when(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(PATIENCE, || match self.job(id) {
            job if holds(&job) => Ok(job),
            job => Err(job.to_string()),
        })
    }

    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        self.job_when(id, |job| !["submitting", "polling", "fetching"].contains(&job["state"].text()))
    }

    /// The job, once this many of its polls are stored.
    #[track_caller]
    pub fn polled(&self, id: &str, attempts: u64) -> Value {
        self.job_when(id, |job| job["attempts"].as_u64() >= Some(attempts))
    }

    /// Registers a job and returns it once it has ended.
    #[track_caller]
    pub fn run(&self, job: &Value) -> Value {
        self.ended(&self.add(job))
    }

    /// Waits for the job to end, which must be in this way.
    #[track_caller]
    pub fn assert_ends(&self, id: &str, expected: &str) -> Value {
        let job = self.ended(id);
        assert_eq!(ending(&job), expected, "{job}");
        job
    }

    #[track_caller]
    pub fn assert_all_end(&self, ids: &[String], expected: &str) {
        for id in ids {
            self.assert_ends(id, expected);
        }
    }

    /// Registers a job, which must end in this way.
    #[track_caller]
    pub fn run_to(&self, expected: &str, job: &Value) -> Value {
        self.assert_ends(&self.add(job), expected)
    }

    /// `cancel`, `poll`, `resume` or `redeliver`.
    #[track_caller]
    pub fn act(&self, id: &str, action: &str) -> Response {
        self.send("POST", &format!("/v1/jobs/{id}/{action}"), "")
    }

    #[track_caller]
    pub fn result(&self, id: &str) -> Response {
        self.get(&format!("/v1/jobs/{id}/result"))
    }

    /// The text of each part.
    #[track_caller]
    pub fn parts(&self, job: &Value) -> Vec<String> {
        let parts = job["parts"].as_array().into_iter().flatten();
        parts.map(|part| self.get(&format!("/v1/jobs/{}/parts/{}", job.id(), part["index"])).text()).collect()
    }

    #[track_caller]
    pub fn history(&self, id: &str) -> Vec<Value> {
        self.items(&format!("/v1/jobs/{id}/history"))
    }

    #[track_caller]
    pub fn deliveries(&self, id: &str) -> Vec<Value> {
        self.items(&format!("/v1/jobs/{id}/deliveries"))
    }

    /// A delivery that is in this state and has been tried, once there is one.
    #[track_caller]
    pub fn delivery(&self, id: &str, state: &str) -> Value {
        eventually(PATIENCE, || {
            let all = self.deliveries(id);
            let found = all.iter().find(|delivery| delivery["state"] == state && delivery["attempts"][0].is_object());
            found.cloned().ok_or_else(|| format!("no {state} delivery in {}", json!(all)))
        })
    }

    #[track_caller]
    pub fn upstream(&self, name: &str) -> Value {
        self.get(&format!("/v1/upstreams/{name}")).ok()
    }

    #[track_caller]
    pub fn set_upstream(&self, name: &str, settings: Value) {
        self.put(&format!("/v1/upstreams/{name}"), &settings).ok();
    }

    #[track_caller]
    pub fn set_credential(&self, name: &str, credential: Value) {
        self.put(&format!("/v1/credentials/{name}"), &credential).ok();
    }

    #[track_caller]
    pub fn webhook_secret(&self) -> String {
        self.get("/v1/webhook-secret").ok()["secret"].text().to_owned()
    }

    /// Previews a job with these fields, which polls `https://vendor.test/job` and has no jitter unless they say so.
    #[track_caller]
    pub fn preview(&self, fields: Value, replies: &[Reply]) -> Value {
        let plain = json!({
            "base_url": "https://vendor.test", "poll": {"url": "job"},
            "strategy": {"jitter": false}, "retry": {"jitter": false},
        });
        let replies: Value = replies.iter().map(Reply::for_preview).collect();
        self.post("/v1/jobs/preview", &json!({"job": plain.with(fields), "replies": replies})).ok()
    }
}
