//! What a job is to do: from the caller's JSON to a checked, compiled [`JobSpec`].

mod admission;
mod body;
mod exposure;
mod fetch;
mod formula;
pub mod headers;
mod json_template;
mod lets;
pub mod link;
mod masked;
mod notify;
mod overlay;
mod plan;
mod poll_many;
mod preset;
mod queries;
mod reply_reads;
mod request;
mod secret_vars;
mod start;
mod status;
mod strategy;
mod tool;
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
use self::formula::{Compiler, IfAbsent, Moment, Site, preset_vars};
use self::json_template::Output;
pub use self::notify::NotifySpec;
pub use self::plan::{Plan, SplitSpec, StartFields};
pub use self::poll_many::{ItemUse, PollMany};
pub use self::preset::{Preset, PresetVar, Presets};
pub use self::queries::values_in;
use self::reply_reads::ReplyReads;
pub use self::reply_reads::ReplySet;
use self::request::Headers;
pub use self::request::{Outgoing, RequestSpec};
pub use self::start::StartRequest;
use self::start::StartSpec;
pub use self::status::{Rule, StatusSpec};
pub use self::strategy::{LEAST_WAIT, RetryPolicy, Strategy};
pub use self::tool::{CANCEL_TOOL, KEY_ARGUMENT, WAIT_TOOL};
use self::upload::Files;
pub use self::upload::MAX_FILES;
pub use self::warnings::{Warning, warnings};
pub use self::wire::JobRequest;
use self::wire::{RequestFields, Strings, Values, WebhookFields};
use super::events::delivery::Receiver;
use super::input::{Invalid, scalar_text};
use super::keywords::{EventType, Phase};
use super::upstream::check_name;
use crate::base::text::authority;
use crate::expression::{Expression, Scope, Template, as_accepted};
use crate::formats::json::{Json, Kind};

pub const BLOCKED: &str = "is an address that polld may not reach; the operator can allow it with --allow-network";

/// A job's plan, with all that is the job's own.
pub struct JobSpec {
    plan: Arc<CompiledPlan>,
    /// It is not loaded for a job that is polling or downloading.
    pub start: StartSpec,
    pub vars: Option<Json>,
    pub files: Files,
    /// A `remote_id` that is no template: a string or a number.
    pub given_remote_id: Option<Json>,
    /// A `poll.url` that is no template. It is set only where the plan's poll has been stored without it.
    pub given_poll_url: Option<Url>,
    pub webhook: Option<Webhook>,
    pub public: PublicSpec,
}

impl Deref for JobSpec {
    type Target = CompiledPlan;

    fn deref(&self) -> &CompiledPlan {
        &self.plan
    }
}

/// The requests that follow the submit, and how replies are judged. Many jobs can share one: see [`Plan`].
pub struct CompiledPlan {
    pub base_url: Option<Url>,
    pub headers: Headers,
    pub credential: Option<String>,
    pub keeps_cookies: bool,
    pub trusted: Arc<[Origin]>,
    /// The user and password of `base_url` or the first URL, which serve that origin's links too.
    pub basic: Option<(Origin, HeaderValue)>,
    /// Of the `prepare` steps, then the submit. Empty for a job that follows work which has begun.
    pub start_names: Vec<String>,
    /// A `remote_id` that is a template.
    pub remote_id: Option<Formula<Template>>,
    pub poll: RequestSpec,
    pub poll_many: Option<Box<PollMany>>,
    pub status: StatusSpec,
    pub until: Option<Formula<Expression>>,
    pub rules: Vec<Rule>,
    pub function: Option<Formula<Expression>>,
    pub retry: RetryPolicy,
    pub progress: Option<Formula<Expression>>,
    pub keep_replies: Option<Formula<Expression>>,
    pub output: Option<Output>,
    pub fetch: Vec<FetchSpec>,
    pub cancel: Option<Box<RequestSpec>>,
    pub cancel_on_timeout: bool,
    pub notify: Vec<NotifySpec>,
    pub reads_links: bool,
    pub reply_reads: ReplyReads,
    pub reads_poll_headers: bool,
    reads_poll_url: bool,
    /// Those of `notify` do not count, since no request to the upstream evaluates them.
    has_formulas: bool,
    /// The vars that it reads. `None` if it may read any.
    vars_read: Option<Vec<String>>,
}

pub struct Webhook {
    pub fields: WebhookFields,
}

impl Webhook {
    pub fn new(fields: WebhookFields) -> Result<Webhook, Invalid> {
        Receiver::new(&fields).map_err(|invalid| invalid.within("webhook"))?;
        Ok(Webhook { fields })
    }

    /// It is parsed only when it is needed, since most requests of a job send no webhook.
    pub fn url(&self) -> Option<Url> {
        link::absolute(self.fields.url.as_deref()?).ok()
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
        let mut compiler = Compiler::for_stored(job, preset_vars(job));
        Ok(as_accepted(|| JobSpec::compile_with(job, &mut compiler))?.0)
    }

    /// Also writes the defaults into `job`, and gives the URL of its first request.
    fn compile_with(job: &mut JobRequest, compiler: &mut Compiler) -> Result<(JobSpec, Url), Invalid> {
        let base_url = parse_base_url(job)?;
        let start = StartSpec::compile(&job.prepare, &job.submit, base_url.as_ref(), compiler)?;
        let (mut plan, strategy) = CompiledPlan::compile(job, base_url, compiler)?;
        let vars = vars_as_json(&job.vars);
        let files = Files::of(&job.files);
        let given_remote_id = job.remote_id.as_ref().and_then(literal_remote_id);

        let first = start.first().map_or(&plan.poll, |start| &start.request);
        let known = Scope {
            vars: vars.clone(),
            files: files.to_json(),
            remote_id: given_remote_id.clone(),
            job_id: "0".into(),
            ..Scope::default()
        };
        let mut first_url = first_url(job, first, &plan, known)?;
        let take_basic = |url: &mut Url| link::take_basic(url).map(|basic| (url.origin(), basic));
        plan.basic = take_basic(&mut first_url).or_else(|| take_basic(&mut plan.base_url.clone()?));
        let webhook = job.webhook.clone().map(Webhook::new).transpose()?;
        let public = PublicSpec::new(job, strategy, &first_url)?;
        let written = plan.requests_with(&start).filter_map(|request| request.written.as_ref());
        let written = written.chain(&plan.base_url).chain([&first_url]);
        plan.trusted = trusted_origins(written, job.trusted_origins.as_deref().unwrap_or_default())?;
        plan.start_names = start.iter().map(|start| start.name.clone()).collect();
        let plan = Arc::new(plan);
        Ok((JobSpec { plan, start, vars, files, given_remote_id, given_poll_url: None, webhook, public }, first_url))
    }

    /// What the caller gave of the job, and nothing that an upstream has said. It decides where `notify` goes.
    pub fn given_scope(&self) -> Scope {
        if self.notify.is_empty() {
            return Scope::default();
        }
        let job = serde_json::to_vec(&self.public).ok().and_then(|text| Json::parse(text.into()));
        Scope { vars: self.vars.clone(), job, ..Scope::default() }
    }

    pub fn has_formulas(&self) -> bool {
        self.plan.has_formulas || self.start.has_formulas
    }

    pub fn reads_poll_url(&self) -> bool {
        self.plan.reads_poll_url || self.start.reads_poll_url
    }

    fn requests(&self) -> impl Iterator<Item = &RequestSpec> {
        self.plan.requests_with(&self.start)
    }
}

impl CompiledPlan {
    /// Leaves `trusted`, `basic` and `start_names` to the caller, since they depend on more than the plan's fields.
    fn compile(
        job: &mut JobRequest,
        base_url: Option<Url>,
        compiler: &mut Compiler,
    ) -> Result<(CompiledPlan, Strategy), Invalid> {
        let mut request = |fields: &RequestFields, phase: Phase, site: Site| {
            compiler.site = site;
            RequestSpec::compile(fields, phase.to_string(), phase, base_url.as_ref(), compiler)
        };
        let poll = request(job.poll.as_ref().unwrap_or(&RequestFields::default()), Phase::Poll, Site::Other)?;
        let cancel = job.cancel.as_ref().map(|fields| request(fields, Phase::Cancel, Site::Cancel)).transpose()?;
        let fetch = fetch::compile_entries(job.fetch.as_deref().unwrap_or_default(), base_url.as_ref(), compiler)?;
        compiler.site = Site::Other;
        let poll_many = PollMany::compile(job, base_url.as_ref(), compiler)?.map(Box::new);
        let rules = job.rules.iter().flatten().enumerate().map(|(index, rule)| Rule::compile(rule, index, compiler));
        let rules = rules.collect::<Result<_, _>>()?;
        let strategy = Strategy::resolve(job.strategy.get_or_insert_default()).map_err(|bad| bad.within("strategy"))?;
        let retry = RetryPolicy::resolve(job.retry.get_or_insert_default()).map_err(|bad| bad.within("retry"))?;
        compiler.site = Site::RemoteId;
        let remote_id = job.remote_id.as_ref().filter(|id| literal_remote_id(id).is_none()).map(|id| {
            let text = scalar_text(id).ok_or_else(|| Invalid::new("remote_id", "must be a string"))?;
            compiler.template(&text, "remote_id".into(), Moment::Reply, IfAbsent::Fails)
        });
        let remote_id = remote_id.transpose()?;
        compiler.site = Site::Output;
        let output = job.output.as_ref().map(|output| Output::compile(output, compiler)).transpose()?;
        let formulas_before = compiler.formulas;
        let notify = notify::compile_entries(job.notify.as_deref().unwrap_or_default(), compiler)?;
        let notify_formulas = compiler.formulas - formulas_before;
        compiler.site = Site::Other;
        let plan = CompiledPlan {
            headers: Headers::compile(&job.headers, "headers", compiler)?,
            credential: job.credential.as_deref().map(|name| check_name(name, "credential")).transpose()?,
            status: StatusSpec::compile(job.status.as_ref().unwrap_or(&Default::default()), compiler)?,
            until: compiler.optional(&job.until, || "until".into(), Moment::Reply)?,
            function: compiler.optional(&strategy.function, || "strategy.function".into(), Moment::Pacing)?,
            progress: compiler.optional(&job.progress, || "progress".into(), Moment::Reply)?,
            keep_replies: compiler.optional(&job.keep_replies, || "keep_replies".into(), Moment::Reply)?,
            cancel_on_timeout: job.cancel_on_timeout == Some(true),
            reply_reads: compiler.reply_reads,
            reads_poll_headers: compiler.reads_poll_headers,
            reads_poll_url: compiler.reads_poll_url,
            has_formulas: compiler.formulas > notify_formulas,
            reads_links: compiler.reads_links,
            vars_read: compiler.vars_read.take(),
            keeps_cookies: job.cookies == Some(true),
            trusted: Arc::default(),
            basic: None,
            start_names: Vec::new(),
            base_url,
            remote_id,
            poll,
            poll_many,
            rules,
            retry,
            fetch,
            output,
            notify,
            cancel: cancel.map(Box::new),
        };
        Ok((plan, strategy))
    }

    pub fn has_submit(&self) -> bool {
        !self.start_names.is_empty()
    }

    /// Whether that index of `start` is the submit's.
    pub fn is_submit(&self, step: usize) -> bool {
        step + 1 == self.start_names.len()
    }

    fn requests_with<'a>(&'a self, start: &'a [StartRequest]) -> impl Iterator<Item = &'a RequestSpec> {
        let start = start.iter().map(|start| &start.request);
        let polls = [&self.poll].into_iter().chain(self.poll_many.as_ref().map(|many| &many.request));
        start.chain(polls).chain(self.cancel.as_deref()).chain(self.fetch.iter().map(|entry| &entry.request))
    }
}

fn parse_base_url(job: &JobRequest) -> Result<Option<Url>, Invalid> {
    job.base_url.as_deref().map(link::absolute).transpose().map_err(|why| Invalid::new("base_url", why))
}

fn vars_as_json(vars: &Option<Values>) -> Option<Json> {
    Json::parse(serde_json::to_vec(vars.as_ref()?).ok()?.into())
}

/// `None` for a template.
fn literal_remote_id(given: &Json) -> Option<Json> {
    let text = scalar_text(given).filter(|text| !text.contains("{{"))?;
    Some(if given.kind() == Kind::Number { given.clone() } else { Json::string(text.trim()) })
}

/// Where the job's first request goes. Only the origin is sure: the rest may depend on more than is known now.
fn first_url(job: &JobRequest, first: &RequestSpec, plan: &CompiledPlan, mut scope: Scope) -> Result<Url, Invalid> {
    if let Some(written) = &first.written {
        return Ok(written.clone());
    }
    if let Some(template) = &plan.remote_id {
        scope.remote_id = template.text(&scope).ok().map(|id| Json::string(&id));
    }
    match first.url(&scope, plan.base_url.as_ref(), None) {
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
