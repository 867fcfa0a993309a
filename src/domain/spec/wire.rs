//! A job as callers write it. Every field is optional here, because a preset may supply it.
//!
//! Defaults are stated in the descriptions, never in the schema: a generated client would send them over a preset's.

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::domain::http::file::FileInfo;
use crate::domain::input::{objects, whole};
use crate::domain::keywords::{Backoff, EventType, Outcome, Phase, State, Verdict};
use crate::formats::json::Json;

/// A null value means that the entry is absent.
pub type Strings = IndexMap<String, Option<String>>;
pub type Values = IndexMap<String, Option<Json>>;
pub type FileRefs = IndexMap<String, Option<FileRef>>;

/// A job to register. The least is `{"poll": {"url": "https://api.example.com/jobs/42"}}`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(examples(json!({
    "poll": {"url": "https://api.example.com/jobs/42"},
    "webhook": {"url": "https://me.example/hooks/polld"}
})))]
pub struct JobRequest {
    // Tells an editor where the file's JSON Schema is.
    #[serde(default, rename = "$schema", skip_serializing)]
    #[schema(ignore, value_type = Option<String>)]
    pub schema: IgnoredAny,
    /// A name from `GET /v1/presets`. The other fields are laid over that job.
    pub preset: Option<String>,
    /// What a request's `url` is appended to when it has no scheme.
    pub base_url: Option<String>,
    /// Sent with every request to a trusted origin. Values are templates.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub headers: Option<Strings>,
    /// Values for expressions, as `vars.NAME`. Never shown again.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub vars: Option<Values>,
    // The vars that the job's preset has fixed. It is stored with the job, and no caller gives or sees it.
    #[schema(ignore)]
    pub fixed_vars: Option<Vec<String>>,
    /// Up to 64 named expressions, used as `let.NAME`. Each is evaluated where it is used, and may use others.
    #[serde(rename = "let")]
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub lets: Option<Strings>,
    /// The name of a stored credential.
    pub credential: Option<String>,
    /// More origins (`https://host[:port]`) that may receive the job's headers, query and bodies.
    pub trusted_origins: Option<Vec<String>>,
    /// Keep the cookies that replies set, and send them back to trusted origins. Default false.
    pub cookies: Option<bool>,
    /// Up to 16 ids from `POST /v1/files`, each under the name by which requests send it.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub files: Option<FileRefs>,
    /// Up to 8 requests that go before `submit`, in order.
    pub prepare: Option<Vec<StepFields>>,
    pub submit: Option<RequestFields>,
    /// The upstream's own id for the job: a literal, or a template rendered after the submit.
    #[schema(value_type = Option<String>)]
    pub remote_id: Option<Json>,
    pub poll: Option<RequestFields>,
    /// A request that asks after many jobs at once, in place of the `poll` of each. It needs `remote_id`.
    pub poll_many: Option<PollManyFields>,
    pub status: Option<StatusFields>,
    /// An expression, in place of `status`: the job succeeds at the first poll reply for which it is true. Until then
    /// every reply is pending, 404s, 5xx and refused connections too. Rules, throttling, 401 and 403 hold as ever.
    pub until: Option<String>,
    /// Judged before anything else, in order; the first match wins. At most 32.
    pub rules: Option<Vec<RuleFields>>,
    pub strategy: Option<StrategyFields>,
    pub retry: Option<RetryFields>,
    /// An expression over each pending or terminal poll reply. Its latest value, up to 1 KiB, is the job's `progress`.
    pub progress: Option<String>,
    /// An expression over each pending or terminal poll reply. Where it is true, the reply becomes a part.
    pub keep_replies: Option<String>,
    /// Templates that are rendered when the job succeeds, and shown as its `output`. At most 64 KiB of them.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub output: Option<Json>,
    /// What to download after the terminal reply.
    pub fetch: Option<Vec<FetchFields>>,
    pub cancel: Option<RequestFields>,
    /// Send `cancel` when the job times out. Default false.
    pub cancel_on_timeout: Option<bool>,
    pub webhook: Option<WebhookFields>,
    /// Up to 8 requests of your own making, which are sent when the job ends.
    pub notify: Option<Vec<NotifyFields>>,
    /// Jobs with one upstream name share its pauses and limits. Default: the `host:port` of the first URL.
    pub upstream: Option<String>,
    /// Adaptive jobs with one upstream and one kind are expected to take alike, and are learned from together.
    pub kind: Option<String>,
    /// The name of a group that has been declared, and has a place left.
    pub group: Option<String>,
    /// For finding jobs again. At most 32.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub labels: Option<Strings>,
    /// Any JSON up to 16 KiB, given back with the job.
    #[schema(value_type = Option<Value>)]
    pub metadata: Option<Json>,
    /// The same job under the same key is registered once. The `Idempotency-Key` header does the same.
    pub idempotency_key: Option<String>,
}

impl JobRequest {
    pub fn var(&self, name: &str) -> Option<&Json> {
        self.vars.as_ref()?.get(name)?.as_ref()
    }
}

/// One HTTP request: `submit` starts the upstream job, `poll` asks how it is, `cancel` stops it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = HttpRequestSpec)]
pub struct RequestFields {
    /// A template. Without a scheme it is appended to `base_url`; if it starts with `{{` it is a link.
    pub url: Option<String>,
    /// Default POST for `prepare`, `submit`, `cancel` and `notify`, else GET.
    pub method: Option<String>,
    /// Values are templates; numbers, booleans and lists of these are taken too.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub query: Option<Values>,
    /// Laid over the job's headers. Values are templates.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub headers: Option<Strings>,
    /// A JSON body. Its strings are templates, except in `submit`.
    #[schema(value_type = Option<Value>)]
    pub json: Option<Json>,
    /// A form body. Its values are templates, except in `submit`.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub form: Option<Values>,
    /// A text body. A template, except in `submit`.
    pub text: Option<String>,
    /// A name from `files`: that file's bytes are the body.
    pub file: Option<String>,
    /// A `multipart/form-data` body of at most 100 fields.
    pub multipart: Option<Vec<MultipartFields>>,
    /// Seconds, at most 600. Default 30. For a fetch, a `file` or a `multipart` it bounds silence, not the transfer.
    pub timeout: Option<f64>,
    /// In `submit` only: an object of templates that is merged into its `json` or `form`, which win over it.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub fill: Option<Json>,
    /// In `submit` and `prepare` only: it is safe to send again, under one `Idempotency-Key`. Default false.
    pub idempotent: Option<bool>,
    /// The methods with which it is idempotent, for a preset that leaves the method to the caller.
    pub idempotent_methods: Option<Vec<String>>,
}

/// How one request asks after many jobs. Give exactly one of `pending` and `reply`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = PollManySpec)]
pub struct PollManyFields {
    /// Its templates have `ids`, the list of the jobs' `remote_id`s.
    pub request: Option<RequestFields>,
    /// An expression that gives the reply's list, such as `body.results`.
    pub items: Option<String>,
    /// An expression that gives the `remote_id` of an `item`, such as `item.id`.
    pub id: Option<String>,
    /// The most jobs in one request, from 1 to 1,000. With 1, nothing is shared. Default 100.
    #[serde(default, deserialize_with = "whole")]
    pub max: Option<u64>,
    /// An expression over the job's `item`. Where it is not true, the job's own poll is sent, and decides.
    pub pending: Option<String>,
    /// An expression over the job's `item`, whose value is taken as the body of a 200 to the job's own poll.
    pub reply: Option<String>,
}

/// A request that goes before the submit. Later expressions see its reply as `steps.NAME`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = PrepareStep)]
pub struct StepFields {
    pub name: String,
    pub request: RequestFields,
    /// An expression. Where it is false, the step is skipped. Default: always.
    pub when: Option<String>,
}

/// Where a reply's status word is, and what the words mean. Words are compared whole and without case.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = StatusSpec)]
pub struct StatusFields {
    /// An expression, such as `body.job.state`. Default: polld looks in the usual places.
    pub from: Option<String>,
    /// Replaces the default: succeeded, succeed, success, successful, completed, complete, done, finished.
    #[schema(value_type = Option<Vec<String>>)]
    pub succeeded: Option<Vec<Json>>,
    /// Extends the default: failed, fail, failure, error, errored, faulted, expired, timeout, timed_out, timed-out.
    #[schema(value_type = Option<Vec<String>>)]
    pub failed: Option<Vec<Json>>,
    /// Extends the default: canceled, cancelled, aborted, dismissed.
    #[schema(value_type = Option<Vec<String>>)]
    pub canceled: Option<Vec<Json>>,
    /// If given, a word in no list fails the job with `unknown_status`. Default: any other word is pending.
    #[schema(value_type = Option<Vec<String>>)]
    pub pending: Option<Vec<Json>>,
}

impl StatusFields {
    pub fn is_empty(&self) -> bool {
        let lists = [&self.succeeded, &self.failed, &self.canceled, &self.pending];
        self.from.is_none() && lists.into_iter().flatten().all(Vec::is_empty)
    }
}

/// Says what a kind of reply means.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = Rule)]
pub struct RuleFields {
    /// HTTP codes. Default: any 2xx.
    pub codes: Option<Vec<u16>>,
    /// An expression. Default: always.
    pub when: Option<String>,
    pub then: Verdict,
    /// A template, for the history and the job's error.
    pub message: Option<String>,
    /// Default: `poll`.
    pub phases: Option<Vec<Phase>>,
    /// The least wait before the job's next request, in seconds.
    pub delay: Option<f64>,
    /// In the `fetch` phase only: `failed` or `canceled`, for an upstream that tells its verdict in the download.
    pub outcome: Option<Outcome>,
}

/// Paces the polls while the job is pending. Times are seconds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = StrategySpec)]
pub struct StrategyFields {
    /// The first sleep, at least 0.1. Default 1.
    pub initial_interval: Option<f64>,
    /// The cap on a sleep before jitter, at least 0.1. Default 30.
    pub max_interval: Option<f64>,
    /// Each sleep is this many times the last, at least 1. Default 2.
    pub multiplier: Option<f64>,
    /// Multiply each sleep by uniform(0.5, 1.5). Default true.
    pub jitter: Option<bool>,
    /// The job times out when its next poll would be later than this; at least 1, or null for never.
    /// Default 600, or never with a `function`.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<f64>)]
    pub max_wait: Option<Option<f64>>,
    /// The job times out after this many pending replies, at least 1. Default: no limit.
    #[serde(default, deserialize_with = "whole")]
    pub max_attempts: Option<u64>,
    /// The wait before the first poll. Default 0.
    pub initial_delay: Option<f64>,
    /// Shorten the last sleep so that one poll is made at `max_wait`. Default false.
    pub final_poll: Option<bool>,
    /// Time the polls from how long earlier jobs of this `kind` took. Default false.
    pub adaptive: Option<bool>,
    /// An expression that gives each sleep, or calls `give_up("why")`.
    pub function: Option<String>,
}

/// Tells an explicit null from an absent field.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// Paces requests after transient failures. Times are seconds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = RetrySpec)]
pub struct RetryFields {
    /// Default: 408, 429 and every 5xx but 501.
    pub retry_on_status: Option<Vec<u16>>,
    /// Retries in a row. Default: 5 until the job has had a good reply, then only time limits them.
    #[serde(default, deserialize_with = "whole")]
    pub max_retries: Option<u64>,
    pub strategy: Option<Backoff>,
    /// At least 0.1. Default 2, growing exponentially unless `strategy` says otherwise.
    pub base_delay_seconds: Option<f64>,
    /// At least 0.1. Default 60.
    pub max_delay_seconds: Option<f64>,
    /// Default true.
    pub jitter: Option<bool>,
    /// For how long a poll's 404 is transient. Default 10 after a submit, else 0.
    pub not_found_grace_seconds: Option<f64>,
}

/// Something to download once the upstream has finished. Each reply becomes a part.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = FetchSpec)]
pub struct FetchFields {
    pub name: String,
    pub request: RequestFields,
    /// The name of an earlier entry. This one then runs for each part of that one, which it sees as `source`.
    pub from: Option<String>,
    /// An expression. Default `outcome == "succeeded"`.
    pub when: Option<String>,
    /// An expression that gives a list: one fetch for each `item`.
    pub for_each: Option<String>,
    /// An expression read from each page: the next page's `cursor`.
    pub next: Option<String>,
    /// Seconds to wait before the first request of each download. Default 0.
    pub delay: Option<f64>,
}

/// Where polld POSTs the job when it ends, signed as Standard Webhooks says.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = WebhookSpec)]
pub struct WebhookFields {
    pub url: Option<String>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub headers: Option<Strings>,
    /// `whsec_` and the base64 of 24 to 64 bytes. Default: the tenant's, from `GET /v1/webhook-secret`.
    pub secret: Option<String>,
    /// Seconds between tries: at most 20 of them, each from 0.1 to 86400.
    /// Default 5 s, 5 min, 30 min, 2 h, 5 h, 10 h, 14 h, 20 h, 24 h, each ±10%.
    pub retry_schedule: Option<Vec<f64>>,
    /// List `job.progress` to get those events too. Endings are always sent.
    #[schema(value_type = Option<Vec<String>>)]
    pub events: Option<Vec<EventType>>,
    /// Add `links` to the message of a job's ending: URLs of its result and its parts that need no key, for 7 days.
    pub links: Option<bool>,
}

/// A request that is sent when the job ends, and retried as a webhook is.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = NotifySpec)]
pub struct NotifyFields {
    /// Some of `succeeded`, `failed`, `canceled` and `timed_out`. Default: all four.
    #[schema(value_type = Option<Vec<String>>)]
    pub on: Option<Vec<State>>,
    /// All of it is a template over `job`, `vars` and `links`. It gets none of the job's own headers.
    pub request: RequestFields,
    /// The name of a stored credential.
    pub credential: Option<String>,
    /// As a webhook's.
    pub retry_schedule: Option<Vec<f64>>,
}

/// One field of a multipart body, with `text` or `file`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = MultipartField)]
pub struct MultipartFields {
    pub name: String,
    /// A template, in `submit` too.
    pub text: Option<String>,
    /// A name from `files`.
    pub file: Option<String>,
    /// Default: the file's own name.
    pub filename: Option<String>,
    /// Default: the file's own type.
    pub content_type: Option<String>,
}

/// A caller gives a file's id. The job is stored with the file that was found under it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be the id that POST /v1/files gave")]
pub enum FileRef {
    Id(String),
    Found(FileInfo),
}

objects!(
    JobRequest,
    RequestFields,
    PollManyFields,
    MultipartFields,
    StepFields,
    StatusFields,
    RuleFields,
    StrategyFields,
    RetryFields,
    FetchFields,
    NotifyFields,
    WebhookFields
);
