//! What a job is to do: from the caller's JSON to a checked, compiled [`JobSpec`].

mod admission;
mod body;
mod fetch;
mod formula;
pub mod headers;
mod json_template;
mod lets;
pub mod link;
mod masked;
mod overlay;
mod preset;
mod reply_reads;
mod request;
mod started;
mod status;
mod strategy;
mod upload;
mod warnings;
pub mod wire;

use std::ops::Deref;
use std::sync::Arc;

use http::HeaderValue;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use url::{Origin, Position, Url};

pub use self::admission::{Admission, CheckedJob};
use self::fetch::FetchSpec;
pub use self::formula::Formula;
use self::formula::{Compiler, IfAbsent, Moment, Site};
use self::json_template::Output;
pub use self::preset::{Preset, PresetVar, Presets};
use self::reply_reads::ReplyReads;
pub use self::reply_reads::ReplySet;
use self::request::Headers;
pub use self::request::{Outgoing, RequestSpec};
pub use self::status::{Rule, StatusSpec};
pub use self::strategy::{LEAST_WAIT, RetryPolicy, Strategy};
use self::upload::Files;
pub use self::upload::MAX_FILES;
pub use self::warnings::{Warning, warnings};
pub use self::wire::JobRequest;
use self::wire::{RequestFields, Strings, WebhookFields};
use super::events::delivery::Receiver;
use super::input::{Invalid, scalar_text};
use super::keywords::{EventType, Phase};
use super::upstream::check_name;
use crate::base::text::authority;
use crate::expression::{Expression, Scope, Template, as_accepted};
use crate::formats::json::{Json, Kind};

pub const BLOCKED: &str = "is an address that polld may not reach; the operator can allow it with --allow-network";

pub struct JobSpec {
    shape: Arc<Shape>,
    pub webhook: Option<Webhook>,
    pub public: PublicSpec,
}

impl Deref for JobSpec {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

/// A job's requests and how their replies are judged. Many jobs can share one: see `started.rs`.
pub struct Shape {
    pub base_url: Option<Url>,
    pub headers: Headers,
    pub vars: Option<Json>,
    pub credential: Option<String>,
    pub files: Files,
    pub keeps_cookies: bool,
    pub trusted: Arc<[Origin]>,
    /// The user and password of `base_url` or the first URL, which serve that origin's links too.
    pub basic: Option<(Origin, HeaderValue)>,
    /// The `prepare` steps, then the submit. Empty for a job that follows work which has begun.
    pub start: Vec<StartRequest>,
    pub remote_id: Option<Formula<Template>>,
    /// The same, if the caller wrote it as a number.
    pub numeric_remote_id: Option<Json>,
    pub poll: RequestSpec,
    pub status: StatusSpec,
    pub rules: Vec<Rule>,
    pub function: Option<Formula<Expression>>,
    pub retry: RetryPolicy,
    pub progress: Option<Formula<Expression>>,
    pub keep_replies: Option<Formula<Expression>>,
    pub output: Option<Output>,
    pub fetch: Vec<FetchSpec>,
    pub cancel: Option<Box<RequestSpec>>,
    pub cancel_on_timeout: bool,
    pub reply_reads: ReplyReads,
    pub reads_poll_headers: bool,
    pub reads_poll_url: bool,
    pub has_formulas: bool,
    first_url: Url,
}

/// A `prepare` step, or the submit.
pub struct StartRequest {
    pub name: String,
    pub request: RequestSpec,
    pub when: Option<Formula<Expression>>,
}

pub struct Webhook {
    pub fields: WebhookFields,
    pub receiver: Receiver,
}

impl Webhook {
    pub fn new(fields: WebhookFields) -> Result<Webhook, Invalid> {
        Ok(Webhook { receiver: Receiver::new(&fields).map_err(|invalid| invalid.within("webhook"))?, fields })
    }

    pub fn wants(&self, kind: EventType) -> bool {
        kind != EventType::JobProgress || self.fields.events.iter().flatten().any(|listed| *listed == kind)
    }
}

/// The part of a spec that holds no secret, and is given back with the job.
#[derive(Clone, Serialize, Deserialize)]
pub struct PublicSpec {
    pub upstream: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub strategy: Strategy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<IndexMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
}

impl JobSpec {
    /// For a job that was admitted before.
    pub fn compile(job: &mut JobRequest) -> Result<JobSpec, Invalid> {
        let mut compiler = Compiler::for_stored(job);
        as_accepted(|| JobSpec::compile_with(job, &mut compiler))
    }

    /// Also writes the defaults into `job`.
    fn compile_with(job: &mut JobRequest, compiler: &mut Compiler) -> Result<JobSpec, Invalid> {
        let base_url = job.base_url.as_deref().map(link::absolute).transpose();
        let base_url = base_url.map_err(|why| Invalid::new("base_url", why))?;
        let start = compile_start(job, base_url.as_ref(), compiler)?;
        let mut request = |fields: &RequestFields, phase: Phase, site: Site| {
            compiler.site = site;
            RequestSpec::compile(fields, phase.to_string(), phase, base_url.as_ref(), compiler)
        };
        let poll = request(job.poll.as_ref().unwrap_or(&RequestFields::default()), Phase::Poll, Site::Other)?;
        let cancel = job.cancel.as_ref().map(|fields| request(fields, Phase::Cancel, Site::Cancel)).transpose()?;
        let fetch = fetch::compile_entries(job.fetch.as_deref().unwrap_or_default(), base_url.as_ref(), compiler)?;
        compiler.site = Site::Other;
        let rules = job.rules.iter().flatten().enumerate().map(|(index, rule)| Rule::compile(rule, index, compiler));
        let rules = rules.collect::<Result<_, _>>()?;
        let strategy = Strategy::resolve(job.strategy.get_or_insert_default()).map_err(|bad| bad.within("strategy"))?;
        let retry = RetryPolicy::resolve(job.retry.get_or_insert_default()).map_err(|bad| bad.within("retry"))?;
        compiler.site = Site::RemoteId;
        let remote_id = job.remote_id.as_ref().map(|id| {
            let text = scalar_text(id).ok_or_else(|| Invalid::new("remote_id", "must be a string"))?;
            compiler.template(&text, "remote_id".into(), Moment::Reply, IfAbsent::Fails)
        });
        let remote_id = remote_id.transpose()?;
        compiler.site = Site::Output;
        let output = job.output.as_ref().map(|output| Output::compile(output, compiler)).transpose()?;
        compiler.site = Site::Other;
        let vars = vars_as_json(job);

        let first = start.first().map_or(&poll, |start| &start.request);
        let mut first_url = first_url(job, first, &base_url, &vars, &remote_id)?;
        let basic = link::take_basic(&mut first_url).map(|basic| (first_url.origin(), basic));
        let basic =
            basic.or_else(|| base_url.clone().and_then(|mut url| Some((url.origin(), link::take_basic(&mut url)?))));

        let mut shape = Shape {
            headers: Headers::compile(&job.headers, "headers", compiler)?,
            credential: job.credential.as_deref().map(|name| check_name(name, "credential")).transpose()?,
            status: StatusSpec::compile(job.status.as_ref().unwrap_or(&Default::default()), compiler)?,
            function: compiler.optional(&strategy.function, || "strategy.function".into(), Moment::Pacing)?,
            progress: compiler.optional(&job.progress, || "progress".into(), Moment::Reply)?,
            keep_replies: compiler.optional(&job.keep_replies, || "keep_replies".into(), Moment::Reply)?,
            cancel_on_timeout: job.cancel_on_timeout == Some(true),
            numeric_remote_id: job.remote_id.clone().filter(|id| id.kind() == Kind::Number),
            reply_reads: compiler.reply_reads,
            reads_poll_headers: compiler.reads_poll_headers,
            reads_poll_url: compiler.reads_poll_url,
            has_formulas: compiler.formulas > 0,
            files: Files::of(job),
            keeps_cookies: job.cookies == Some(true),
            trusted: Arc::default(),
            base_url,
            vars,
            basic,
            start,
            remote_id,
            poll,
            rules,
            retry,
            fetch,
            output,
            cancel: cancel.map(Box::new),
            first_url,
        };
        let webhook = job.webhook.clone().map(Webhook::new).transpose()?;
        let public = PublicSpec::new(job, strategy, &shape.first_url)?;
        let written = shape.requests().filter_map(|request| request.written.as_ref());
        let written = written.chain(&shape.base_url).chain([&shape.first_url]);
        shape.trusted = trusted_origins(written, job.trusted_origins.as_deref().unwrap_or_default())?;
        Ok(JobSpec { shape: Arc::new(shape), webhook, public })
    }
}

impl Shape {
    pub fn submit(&self) -> Option<&RequestSpec> {
        self.start.last().map(|submit| &submit.request)
    }

    /// Whether that index of `start` is the submit's.
    pub fn is_submit(&self, step: usize) -> bool {
        step + 1 == self.start.len()
    }

    fn requests(&self) -> impl Iterator<Item = &RequestSpec> {
        let start = self.start.iter().map(|start| &start.request);
        start.chain([&self.poll]).chain(self.cancel.as_deref()).chain(self.fetch.iter().map(|entry| &entry.request))
    }
}

fn vars_as_json(job: &JobRequest) -> Option<Json> {
    Json::parse(serde_json::to_vec(job.vars.as_ref()?).ok()?.into())
}

fn compile_start(
    job: &JobRequest,
    base_url: Option<&Url>,
    compiler: &mut Compiler,
) -> Result<Vec<StartRequest>, Invalid> {
    let Some(submit) = &job.submit else { return Ok(Vec::new()) };
    let mut start = Vec::new();
    for (index, step) in job.prepare.iter().flatten().enumerate() {
        let field = |name: &str| format!("prepare[{index}].{name}");
        compiler.site = Site::Start(index);
        start.push(StartRequest {
            name: step.name.trim().to_owned(),
            request: RequestSpec::compile(&step.request, field("request"), Phase::Prepare, base_url, compiler)?,
            when: compiler.optional(&step.when, || field("when"), Moment::Request)?,
        });
    }
    compiler.site = Site::Start(start.len());
    let request = RequestSpec::compile(submit, "submit".into(), Phase::Submit, base_url, compiler)?;
    start.push(StartRequest { name: "submit".into(), request, when: None });
    Ok(start)
}

/// Where the job's first request goes. Only the origin is sure: the rest may depend on more than is known now.
fn first_url(
    job: &JobRequest,
    first: &RequestSpec,
    base_url: &Option<Url>,
    vars: &Option<Json>,
    remote_id: &Option<Formula<Template>>,
) -> Result<Url, Invalid> {
    if let Some(written) = &first.written {
        return Ok(written.clone());
    }
    let mut scope =
        Scope { vars: vars.clone(), files: Files::of(job).to_json(), job_id: "0".into(), ..Scope::default() };
    scope.remote_id = remote_id.as_ref().and_then(|template| template.text(&scope).ok()).map(|id| Json::string(&id));
    match first.url(&scope, base_url.as_ref(), None) {
        Some(url) => url.map_err(|failure| {
            let field = format!("{}.url", first.field);
            Invalid::new(&field, failure.message.trim_start_matches(&format!("{field}: ")))
        }),
        None if job.preset.is_some() => Err(Invalid::new(
            "poll.url",
            "give a `submit` to start a job, or its `remote_id` or `poll.url` to follow one",
        )),
        None if job.poll.is_none() => {
            Err(Invalid::new("poll", r#"is required without a submit: {"poll": {"url": "…"}}"#))
        }
        None => Err(Invalid::new("poll.url", "is required without a submit")),
    }
}

fn trusted_origins<'a>(written: impl Iterator<Item = &'a Url>, listed: &[String]) -> Result<Arc<[Origin]>, Invalid> {
    let mut written: Vec<_> = written.collect();
    // Working an origin out is slow, and a job's URLs mostly begin alike.
    written.dedup_by(|one, other| one[..Position::BeforePath] == other[..Position::BeforePath]);
    let mut origins: Vec<_> = written.into_iter().map(Url::origin).collect();
    origins.dedup();
    for (index, text) in listed.iter().enumerate() {
        origins.push(link::origin(text).map_err(|why| Invalid::new(format!("trusted_origins[{index}]"), why))?);
    }
    Ok(origins.into())
}

fn given_labels(labels: &Strings) -> IndexMap<String, String> {
    labels.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect()
}

impl PublicSpec {
    fn new(job: &JobRequest, strategy: Strategy, first_url: &Url) -> Result<PublicSpec, Invalid> {
        let labels = job.labels.as_ref().map(given_labels);
        let upstream = match &job.upstream {
            Some(name) => check_name(name, "upstream")?,
            None => check_name(authority(first_url), "upstream")?,
        };
        let kind = job.kind.as_deref().map(|kind| check_name(kind, "kind")).transpose()?;
        let group = job.group.as_deref().map(|name| check_name(name, "group")).transpose()?;
        Ok(PublicSpec { upstream, group, kind, strategy, labels, metadata: job.metadata.clone() })
    }
}
