//! A job as callers see it, in replies and in webhooks.

use std::sync::LazyLock;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::http::exchange::HopRequest;
use super::http::file::Payload;
use super::job::history::Step;
use super::job::part_name;
use super::job::progress::{Part, Progress};
use super::keywords::{ErrorCode, EventType, Failure, Outcome, Phase, State, Verdict};
use super::spec::{PublicSpec, Strategy, Warning};
use crate::base::id::JobId;
use crate::base::text::clean;
pub use crate::base::time::Stamp;
use crate::base::time::Time;
use crate::formats::json::{Json, share};
use crate::formats::reply::decode;

/// A larger reply is to be had from the result route only.
pub const MAX_INLINE_BYTES: u64 = 64 * 1024;

/// A job. Fields without a value are left out, and new fields may appear.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Job)]
pub struct JobView {
    #[schema(value_type = String, example = "019b53c1-7d2a-7c41-9e0b-5f3a8d21c6e4")]
    pub id: JobId,
    pub state: State,
    pub outcome: Option<Outcome>,
    pub error: Option<ErrorView>,
    /// The upstream's own id for the job.
    pub remote_id: Option<String>,
    /// The latest status word.
    #[schema(example = "running")]
    pub last_status: Option<String>,
    /// The latest value of the job's `progress` expression.
    #[schema(value_type = Option<Value>)]
    pub progress: Option<Json>,
    /// The job's `output` templates, rendered once it has succeeded.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub output: Option<Json>,
    pub retrying: Option<RetryingView>,
    /// Left out of lists.
    pub downloading: Option<DownloadingView>,
    /// This run's polls that were judged pending or terminal.
    pub attempts: u32,
    /// Seconds from the start of polling until now, or until the job ended.
    pub elapsed: f64,
    /// 1, plus 1 for each resume.
    pub run: u32,
    pub response: Option<ResponseView>,
    /// Left out of lists. A webhook has the first 100.
    pub parts: Option<Vec<PartView>>,
    pub part_count: Option<u32>,
    pub strategy: Strategy,
    #[schema(example = "api.example.com")]
    pub upstream: String,
    pub kind: Option<String>,
    pub group: Option<String>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub labels: Option<IndexMap<String, String>>,
    #[schema(value_type = Option<Value>)]
    pub metadata: Option<Json>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Stamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_poll_at: Option<Stamp>,
    /// For an adaptive job: when half of the earlier jobs of its kind that ran this long had ended.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expected_at: Option<Stamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Stamp>,
    /// Only in the reply to a registration: what is almost surely wrong with the job.
    pub warnings: Option<Vec<Warning>>,
}

/// Why a job did not succeed.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = JobError)]
pub struct ErrorView {
    /// With `failed`: `upstream_failed`, `http_error`, `retries_exhausted`, `unknown_status`, `ambiguous_status`,
    /// `no_status`, `no_poll_url`, `submit_unknown`, `fetch_failed`, `expression_error`, `credential_error`,
    /// `blocked_address`, `too_large`, `internal_error`. With `canceled`: `upstream_canceled`, `canceled_by_client`.
    /// With `timed_out`: `max_wait`, `max_attempts`, `gave_up`.
    #[schema(example = "max_wait")]
    pub code: String,
    /// What happened, in words.
    pub message: String,
}

impl From<&Failure> for ErrorView {
    fn from(failure: &Failure) -> ErrorView {
        ErrorView { code: failure.code.to_string(), message: failure.message.clone() }
    }
}

/// The latest request of an active job was transient or throttled.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Retrying)]
pub struct RetryingView {
    /// When the first of the failures in a row was sent.
    #[schema(value_type = String, format = DateTime)]
    pub since: Stamp,
    /// That of the latest.
    pub reason: String,
}

/// The large downloads of a job that are under way, taken together.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Downloading)]
pub struct DownloadingView {
    /// How much of them is stored.
    pub bytes: u64,
    /// Left out unless each has stated its length.
    pub total_bytes: Option<u64>,
    /// Over the last few seconds.
    pub bytes_per_second: u64,
    pub seconds_left: Option<f64>,
}

impl DownloadingView {
    pub fn new(bytes: u64, total_bytes: Option<u64>, bytes_per_second: u64) -> DownloadingView {
        let left = total_bytes.filter(|_| bytes_per_second > 0).map(|total| total.saturating_sub(bytes));
        let seconds_left = left.map(|left| (left as f64 / bytes_per_second as f64).ceil());
        DownloadingView { bytes, total_bytes, bytes_per_second, seconds_left }
    }
}

/// The latest poll reply, or else the submit's.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = UpstreamResponse)]
pub struct ResponseView {
    pub code: u16,
    pub content_type: Option<String>,
    /// In bytes, after decompression.
    pub size: u64,
    /// The body, if it is JSON of at most 64 KiB. Left out of lists.
    #[schema(value_type = Option<Value>)]
    pub json: Option<Json>,
    /// The body, if it is anything else of at most 64 KiB. Left out of lists.
    pub text: Option<String>,
}

/// One fetched page.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Part)]
pub struct PartView {
    pub index: u32,
    /// That of its `fetch` entry.
    pub name: String,
    /// Its item of `for_each`, if that is at most 4 KiB.
    #[schema(value_type = Option<Value>)]
    pub item: Option<Json>,
    pub page: u32,
    pub code: u16,
    pub content_type: Option<String>,
    pub size: u64,
    /// Of its bytes, in hexadecimal.
    pub sha256: Option<String>,
    /// A harmless name to save it under, which no other part of the job has.
    #[schema(required = false, example = "0000-report.csv")]
    pub filename: String,
    /// Where polld serves its bytes.
    pub url: String,
}

impl JobView {
    /// As in a list: without the response's body or the parts.
    pub fn new(id: JobId, spec: PublicSpec, progress: &Progress, now: Time) -> JobView {
        let is_waiting = matches!(progress.state(), State::Submitting | State::Polling);
        JobView {
            id,
            state: progress.state(),
            outcome: progress.outcome(),
            error: progress.error().map(ErrorView::from),
            remote_id: progress.remote_id().as_deref().map(clean),
            last_status: progress.remote.last_status.clone(),
            progress: progress.remote.reported_progress.clone(),
            output: progress.ended().and_then(|ended| ended.output.clone()),
            retrying: progress
                .retrying
                .as_ref()
                .map(|retrying| RetryingView { since: Stamp(retrying.since), reason: retrying.reason.clone() }),
            downloading: None,
            attempts: progress.attempts,
            elapsed: (progress.elapsed(now) * 1e3).round() / 1e3,
            run: progress.run,
            response: progress.response.as_ref().map(|response| ResponseView {
                code: response.code,
                content_type: response.content_type.clone(),
                size: response.size,
                json: None,
                text: None,
            }),
            parts: None,
            part_count: Some(progress.part_count()).filter(|&count| count > 0),
            strategy: spec.strategy,
            upstream: spec.upstream,
            kind: spec.kind,
            group: spec.group,
            labels: spec.labels,
            metadata: spec.metadata,
            created_at: Stamp(id.created_at()),
            next_poll_at: progress.due().filter(|_| is_waiting).map(Stamp),
            expected_at: progress.expected_at().map(Stamp),
            finished_at: progress.finished_at().map(Stamp),
            warnings: None,
        }
    }

    /// The names of all that it may have.
    pub fn members() -> &'static [String] {
        static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| match JobView::schema() {
            RefOr::T(Schema::Object(job)) => job.properties.into_keys().collect(),
            _ => unreachable!("a struct's schema is an object"),
        });
        &NAMES
    }

    /// `None` also for a code that only a later server knows.
    pub fn error_code(&self) -> Option<ErrorCode> {
        self.error.as_ref()?.code.parse().ok()
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        Some(self.labels.as_ref()?.get(name)?)
    }

    pub fn inlines_body(&self) -> bool {
        self.response.as_ref().is_some_and(|response| response.size <= MAX_INLINE_BYTES)
    }

    pub fn set_body(&mut self, body: Bytes) {
        let Some(response) = &mut self.response else { return };
        let text = decode(&body, response.content_type.as_deref());
        response.json = Json::parse(share(&body, text.clone()));
        if response.json.is_none() {
            response.text = Some(text.into_owned());
        }
    }

    /// `base` is what the links start with.
    pub fn set_parts(&mut self, parts: Vec<Part>, base: &str) {
        let view = |(index, part): (u32, Part)| PartView {
            index,
            filename: part_name::of_part(index, &part),
            name: part.name,
            item: part.item,
            page: part.page,
            code: part.code,
            content_type: part.content_type,
            size: part.size,
            sha256: part.sha256,
            url: format!("{base}/v1/jobs/{}/parts/{index}", self.id),
        };
        self.parts = Some((0..).zip(parts).map(view).collect());
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobSummary {
    #[schema(value_type = i64)]
    pub total: u64,
    /// Those that have not ended.
    #[schema(value_type = i64)]
    pub active: u64,
    /// A state that no job has is left out.
    #[schema(value_type = HashMap<String, i64>, example = json!({"polling": 12, "succeeded": 186, "failed": 2}))]
    pub states: IndexMap<State, u64>,
}

impl JobSummary {
    pub fn new(counts: &[(State, i64)]) -> JobSummary {
        let present = counts.iter().filter(|(_, count)| *count > 0);
        let states: IndexMap<_, _> = present.map(|&(state, count)| (state, count as u64)).collect();
        let active = states.iter().filter(|(state, _)| !state.has_ended()).map(|(_, count)| count).sum();
        JobSummary { total: states.values().sum(), active, states }
    }
}

/// Something that has happened to a job, which callers are told of.
#[derive(Clone)]
pub struct Event {
    /// Also the `webhook-id` of its delivery.
    pub id: String,
    pub kind: EventType,
    pub at: Time,
    /// As in a list.
    pub job: JobView,
}

/// One request, and what polld made of it.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Step)]
pub struct StepView {
    /// When it was sent. Not in a preview.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Stamp>,
    /// In a preview: seconds from registration.
    pub time: Option<f64>,
    /// `prepare`, `submit`, `poll`, `fetch` or `cancel`.
    #[schema(value_type = String)]
    pub phase: Phase,
    pub method: Option<String>,
    /// Without user, password or query values.
    pub url: String,
    /// Left out if nothing answered.
    pub code: Option<u16>,
    /// The upstream's id for the request, if its reply has a usual header for one.
    pub request_id: Option<String>,
    pub status: Option<String>,
    /// `pending`, `succeeded`, `failed`, `canceled`, `retry` or `throttled`.
    #[schema(value_type = String)]
    pub verdict: Verdict,
    /// The wait that was chosen, in seconds.
    pub delay: Option<f64>,
    /// What decided the verdict and the delay.
    pub reason: String,
    /// In a preview, until its requests add up to 32 MiB.
    pub request: Option<RequestView>,
}

/// A request in full, but for a stored credential and the bytes of files.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PreviewedRequest)]
pub struct RequestView {
    pub method: String,
    pub url: String,
    pub headers: std::collections::BTreeMap<String, String>,
    pub body: Option<String>,
}

impl RequestView {
    pub fn new(request: &HopRequest) -> RequestView {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        RequestView {
            method: request.method.to_string(),
            url: request.url.to_string(),
            headers: request.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
            body: request.body.as_ref().map(Payload::to_text),
        }
    }

    pub fn bytes(&self) -> usize {
        self.url.len() + self.headers.values().chain(&self.body).map(String::len).sum::<usize>()
    }
}

impl From<Step> for StepView {
    fn from(step: Step) -> StepView {
        let Step { at, phase, method, url, code, request_id, status, verdict, delay, reason } = step;
        StepView {
            at: Some(Stamp(at)),
            time: None,
            phase,
            method,
            url,
            code,
            request_id,
            status,
            verdict,
            delay,
            reason,
            request: None,
        }
    }
}
