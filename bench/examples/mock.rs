//! The mock upstream and webhook receiver, on loopback. Polls and webhooks are timed by its clock.
//!
//! `mock PORT TLS_PORT [REQUESTS_PER_SECOND]` refuses submits and polls past that rate, if one is given. Both ports serve the same.
use std::collections::HashMap;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::serve::{Listener, ListenerExt};
use axum::{Json, Router};
use polld_bench::tls::TlsListener;
use polld_bench::{Percentiles, busiest_second};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;

const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
/// Longer than any of polld's default timeouts.
const HANG: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Job {
    submitted: Duration,
    polls: u32,
    last_poll: Option<Duration>,
    finished: Option<Duration>,
    hooked: bool,
}

#[derive(Default, Serialize, Clone, Copy)]
struct Counts {
    submits: u64,
    polls: u64,
    downloads: u64,
    refused: u64,
    /// Distinct jobs whose webhook has come.
    hooks: u64,
    /// Polls of a finished job, and second webhooks.
    repeats: u64,
    most_held: u64,
}

/// What happened since the last reset, which its times count from.
#[derive(Default)]
struct Log {
    counts: Counts,
    jobs: HashMap<String, Job>,
    arrivals: Vec<Duration>,
    gaps: Vec<Duration>,
    hook_latencies: Vec<Duration>,
    first_hook: Option<Duration>,
    last_hook: Duration,
}

/// A token bucket that holds one second's worth.
struct Bucket {
    rate: f64,
    tokens: f64,
    filled: Instant,
}

impl Bucket {
    fn take(&mut self) -> bool {
        let now = Instant::now();
        self.tokens = self.rate.min(self.tokens + self.rate * (now - self.filled).as_secs_f64());
        self.filled = now;
        let allowed = self.tokens >= 1.0;
        if allowed {
            self.tokens -= 1.0;
        }
        allowed
    }
}

struct Mock {
    reset: Instant,
    log: Log,
    bucket: Option<Bucket>,
    held: u64,
    large_replies: HashMap<usize, Bytes>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Mock>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Mock> {
        self.0.lock().expect("no handler panics")
    }

    /// Keeps a request open, and counts it for as long as its client waits.
    async fn hold(&self, time: Duration) {
        struct Held<'a>(&'a Shared);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.lock().held -= 1;
            }
        }
        let _held = {
            let mock = &mut *self.lock();
            mock.held += 1;
            mock.log.counts.most_held = mock.log.counts.most_held.max(mock.held);
            Held(self)
        };
        tokio::time::sleep(time).await;
    }
}

impl Mock {
    fn refusal(&mut self) -> Option<Response> {
        if self.bucket.as_mut()?.take() {
            return None;
        }
        self.log.counts.refused += 1;
        Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response())
    }

    fn answer_poll(&mut self, id: String, query: &PollQuery) -> Response {
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        let (now, log) = (self.reset.elapsed(), &mut self.log);
        log.counts.polls += 1;
        log.arrivals.push(now);
        let job = log.jobs.entry(id.clone()).or_default();
        job.polls += 1;
        log.gaps.extend(job.last_poll.replace(now).map(|last| now - last));
        if job.finished.is_some() {
            log.counts.repeats += 1;
        } else if job.polls >= query.polls && (now - job.submitted).as_secs_f64() >= query.seconds {
            job.finished = Some(now);
        }
        let (id, attempt) = (Value::from(id), job.polls);
        let status = if job.finished.is_some() { "succeeded" } else { "running" };
        let rest = r#""created_at":"2026-01-01T00:00:00Z","kind":"report.export","input":{"format":"csv","rows":125000,"region":"eu-west"},"output":null,"error":null"#;
        let request_id = [("x-request-id", format!("req_{:024x}", log.counts.polls))];
        (JSON, request_id, format!(r#"{{"id":{id},"status":"{status}","attempt":{attempt},{rest}}}"#)).into_response()
    }
}

#[derive(Deserialize)]
struct Submitted {
    name: String,
}

async fn submit(State(mock): State<Shared>, Json(Submitted { name }): Json<Submitted>) -> Response {
    let mock = &mut *mock.lock();
    if let Some(refusal) = mock.refusal() {
        return refusal;
    }
    mock.log.counts.submits += 1;
    mock.log.jobs.entry(name.clone()).or_default().submitted = mock.reset.elapsed();
    Json(json!({"id": name, "status": "queued"})).into_response()
}

/// About 2 KiB of CSV.
async fn download(State(mock): State<Shared>, Path(id): Path<String>) -> String {
    mock.lock().log.counts.downloads += 1;
    format!("{id},eu-west,125000\n").repeat(80)
}

#[derive(Deserialize)]
struct PollQuery {
    /// The job succeeds at this poll.
    polls: u32,
    /// And no sooner than this after its submit.
    #[serde(default)]
    seconds: f64,
    hold_ms: Option<u64>,
}

async fn poll(State(mock): State<Shared>, Path(id): Path<String>, Query(query): Query<PollQuery>) -> Response {
    if let Some(hold_ms) = query.hold_ms {
        mock.hold(Duration::from_millis(hold_ms)).await;
    }
    mock.lock().answer_poll(id, &query)
}

#[derive(Deserialize)]
struct HookQuery {
    id: String,
}

async fn hook(State(mock): State<Shared>, Query(query): Query<HookQuery>, _body: Bytes) {
    let mock = &mut *mock.lock();
    let (now, log) = (mock.reset.elapsed(), &mut mock.log);
    let job = log.jobs.entry(query.id).or_default();
    if std::mem::replace(&mut job.hooked, true) {
        log.counts.repeats += 1;
    } else {
        log.counts.hooks += 1;
        log.first_hook.get_or_insert(now);
        log.last_hook = now;
        log.hook_latencies.extend(job.finished.map(|finished| now - finished));
    }
}

/// A succeeded job's reply, padded to this many MiB.
async fn large(State(mock): State<Shared>, Path(mebibytes): Path<usize>) -> impl IntoResponse {
    let padded = || {
        let mut body = br#"{"status":"succeeded","output":""#.to_vec();
        body.resize((mebibytes.max(1) << 20) - 2, b'x');
        body.extend(br#""}"#);
        body.into()
    };
    (JSON, mock.lock().large_replies.entry(mebibytes).or_insert_with(padded).clone())
}

async fn code(Path(code): Path<u16>, _body: Bytes) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST)
}

/// Sorts every sample, so it is for after a run; `/counts` is for during one.
async fn timings(State(mock): State<Shared>) -> Json<Value> {
    let log = &mut mock.lock().log;
    Json(json!({
        "seconds_to_first_hook": log.first_hook.map(|first| first.as_secs_f64()),
        "seconds_to_last_hook": log.last_hook.as_secs_f64(),
        "busiest_second": busiest_second(&log.arrivals),
        "gap_ms": Percentiles::of(&mut log.gaps),
        "hook_ms": Percentiles::of(&mut log.hook_latencies),
    }))
}

async fn reset(State(mock): State<Shared>) {
    let mock = &mut *mock.lock();
    mock.log = Log::default();
    mock.reset = Instant::now();
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let mut next_port = || -> Result<u16, Box<dyn Error>> {
        Ok(args.next().ok_or("usage: mock PORT TLS_PORT [REQUESTS_PER_SECOND]")?.parse()?)
    };
    let (port, tls_port) = (next_port()?, next_port()?);
    let rate: Option<f64> = args.next().map(|rate| rate.parse()).transpose()?;
    let bucket = rate.map(|rate| Bucket { rate, tokens: rate, filled: Instant::now() });
    let mock = Mock { reset: Instant::now(), log: Log::default(), bucket, held: 0, large_replies: HashMap::new() };
    let (tls_listener, certificate) = TlsListener::self_signed(listen(tls_port)?)?;
    let app = Router::new()
        .route("/jobs", post(submit).layer(DefaultBodyLimit::disable()))
        .route("/jobs/{id}", get(poll))
        .route("/jobs/{id}/result", get(download))
        .route("/certificate", get(Json(json!({"pem": certificate}))))
        .route("/hook", post(hook))
        .route("/large/{mebibytes}", get(large))
        .route("/code/{code}", any(code))
        .route("/hang", any(async |State(mock): State<Shared>, _body: Bytes| mock.hold(HANG).await))
        .route("/counts", get(async |State(mock): State<Shared>| Json(mock.lock().log.counts)))
        .route("/timings", get(timings))
        .route("/reset", post(reset))
        .with_state(Shared(Arc::new(Mutex::new(mock))));
    tokio::try_join!(axum::serve(listen(port)?, app.clone()), axum::serve(tls_listener, app))?;
    Ok(())
}

fn listen(port: u16) -> std::io::Result<impl Listener<Io = TcpStream, Addr = SocketAddr>> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    Ok(socket.listen(4096)?.tap_io(|stream| drop(stream.set_nodelay(true))))
}
