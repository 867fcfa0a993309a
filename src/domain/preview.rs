//! Plays a job against scripted replies on a simulated clock, with the code that runs real jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use rand::Rng;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::durations::{Forecast, check_durations};
use super::http::answer::{Answer, Auth, Exchange, Fault};
use super::http::exchange::ByteLimits;
use super::http::hop::{AfterReply, Hop};
use super::input::{Invalid, objects, require, scalar_text};
use super::job::effects::{KeptReply, NewPart, SourcePart};
use super::job::stage::PartKey;
use super::job::{Inputs, Job, PARTS_IN_OUTPUT, Task};
use super::keywords::{Outcome, State};
use super::spec::wire::Values;
use super::spec::{JobRequest, Outgoing, Warning};
use super::view::{ErrorView, JobView, RequestView, StepView};
use crate::base::time::Time;
use crate::expression::{ScopePart, with_one_budget};
use crate::formats::json::Json;
use crate::formats::reply::Reply;

const MAX_STEPS: usize = 1000;
const MAX_SHOWN_REQUEST_BYTES: usize = 32 << 20;

/// A job, and the replies that its upstream would give.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(examples(json!({
    "job": {"poll": {"url": "https://api.example.com/jobs/42"}},
    "replies": [{"json": {"status": "running"}}, {"code": 503}, {"json": {"status": "done"}}]
})))]
pub struct PreviewRequest {
    pub job: JobRequest,
    /// They answer the requests in order, at once, and the last one repeats.
    pub replies: Vec<ScriptedReply>,
    /// For an adaptive job: how many seconds earlier jobs took, in any order. At most 10,000. Default: no history.
    pub durations: Option<Vec<f64>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct ScriptedReply {
    /// Default 200.
    pub code: Option<u16>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub headers: Option<Values>,
    #[schema(value_type = Option<Value>)]
    pub json: Option<Json>,
    pub text: Option<String>,
    /// It answers the request of `poll_many`, as if other jobs were due too. Default false: a lone job polls by itself.
    pub shared: Option<bool>,
}

objects!(PreviewRequest, ScriptedReply);

/// How the job would go.
#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct Preview {
    /// At most 1,000; the job may still be active after them.
    pub steps: Vec<StepView>,
    pub state: State,
    pub outcome: Option<Outcome>,
    pub error: Option<ErrorView>,
    pub remote_id: Option<String>,
    #[schema(value_type = Option<Value>)]
    pub progress: Option<Json>,
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub output: Option<Json>,
    pub part_count: Option<u32>,
    pub attempts: u32,
    pub elapsed: f64,
    pub warnings: Option<Vec<Warning>>,
}

pub struct Script {
    replies: Vec<(u16, HeaderMap, Bytes)>,
    /// Which of them answer a shared poll.
    are_shared: Vec<bool>,
    played: usize,
    forecast: Option<Forecast>,
}

impl Script {
    pub fn new(replies: Vec<ScriptedReply>, durations: &[f64]) -> Result<Script, Invalid> {
        require(!replies.is_empty(), "replies", r#"must list at least one, such as {"json": {"status": "done"}}"#)?;
        let check = |(index, reply): (usize, ScriptedReply)| {
            reply.check().map_err(|bad| bad.within(format!("replies[{index}]")))
        };
        let are_shared = replies.iter().map(|reply| reply.shared == Some(true)).collect();
        let replies = replies.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
        check_durations(durations)?;
        Ok(Script { replies, are_shared, played: 0, forecast: Forecast::of_durations(durations) })
    }

    fn is_next_shared(&self) -> bool {
        self.are_shared[self.played.min(self.replies.len() - 1)]
    }

    /// Moves `now` on by the waits that redirects ask for.
    fn answer(&mut self, request: &Outgoing, has_credential: bool, now: &mut Time) -> Result<Answer, Fault> {
        let mut hop = Hop::first(request);
        loop {
            let auth = match hop.build_request(None, *now)?.auth {
                // A preview reads no credential, and takes it to be for the job's own origins.
                Auth::Own if has_credential => Auth::Credential,
                auth => auth,
            };
            let (code, headers, body) = self.replies[self.played.min(self.replies.len() - 1)].clone();
            self.played += 1;
            if let AfterReply::Follow(wait) = hop.take_reply(code, &headers, *now)? {
                *now = now.plus(wait.as_secs_f64());
                continue;
            }
            let body = if hop.method == Method::HEAD { Bytes::new() } else { body };
            let size = body.len() as u64;
            return Ok(Answer {
                reply: Arc::new(Reply::new(hop.method, code, headers, body, hop.url)),
                size,
                after_303: hop.after_303,
                auth,
                cut: None,
                cookies: hop.cookies,
            });
        }
    }
}

impl ScriptedReply {
    fn check(self) -> Result<(u16, HeaderMap, Bytes), Invalid> {
        let code = self.code.unwrap_or(200);
        require((200..600).contains(&code), "code", "must be an HTTP code, from 200 to 599")?;
        require(self.json.is_none() || self.text.is_none(), "text", "give json or text, not both")?;
        require(self.headers.as_ref().is_none_or(|all| all.len() <= 100), "headers", "may hold at most 100 headers")?;
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.iter().flatten().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
            let value = scalar_text(value).and_then(|text| HeaderValue::from_bytes(text.as_bytes()).ok());
            let header = HeaderName::try_from(name.trim()).ok().zip(value);
            let (name, value) =
                header.ok_or_else(|| Invalid::new(format!("headers.{name}"), "is not a valid header"))?;
            headers.insert(name, value);
        }
        if self.json.is_some() {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        let body = self.json.map(|json| json.bytes().clone()).or(self.text.map(Bytes::from));
        Ok((code, headers, body.unwrap_or_default()))
    }
}

/// `job` was registered at `start`. `may_go_on` is asked before each request, so that the caller can bound the work.
pub fn play(
    mut job: Job,
    mut script: Script,
    limits: ByteLimits,
    start: Time,
    rng: &mut impl Rng,
    may_go_on: impl Fn() -> bool,
) -> Preview {
    let mut now = start;
    let mut steps = Vec::new();
    let mut shown_bytes = 0;
    let mut sources: BTreeMap<PartKey, SourcePart> = BTreeMap::new();
    let (mut kept_replies, mut downloads) = (BTreeMap::new(), BTreeMap::new());
    while let Some(task) = job.next_task().filter(|_| steps.len() < MAX_STEPS && may_go_on()) {
        if let Some(wanted) = job.wanted_source() {
            let first = sources.range(wanted..).next().filter(|(key, _)| key.download.entry == wanted.download.entry);
            drop(with_one_budget(|| job.give_source(wanted, first.map(|(_, part)| part.clone()), now)));
            continue;
        }
        if job.wants_parts() {
            let parts = kept_replies.values().chain(downloads.values()).take(PARTS_IN_OUTPUT).cloned().collect();
            drop(with_one_budget(|| job.give_parts(parts, now)));
            continue;
        }
        now = job.progress.due().map_or(now, |due| due.max(now));
        let request = match with_one_budget(|| job.request(task, now)) {
            Ok(request) => request,
            Err(failure) => {
                drop(with_one_budget(|| job.abandon(task, failure, now)));
                continue;
            }
        };
        let sent_at = now;
        let is_shared = script.is_next_shared() && with_one_budget(|| job.sharing(now)).is_some();
        let ids = job.progress.remote.id.as_slice();
        let shared = is_shared.then(|| with_one_budget(|| job.shared_request(ids, now)).ok()).flatten();
        let sent = shared.as_ref().unwrap_or(&request);
        let result = script.answer(sent, job.spec.credential.is_some(), &mut now).and_then(|answer| {
            match task {
                Task::Fetch(_) => limits.check_parts(job.progress.parts.bytes + answer.size)?,
                _ => limits.check_reply(answer.size)?,
            }
            Ok(answer)
        });
        let exchange = match shared {
            Some(_) => with_one_budget(|| job.shared_exchange(&request, &job.split_answer(sent_at, result))),
            None => Exchange::new(&request, sent_at, result),
        };
        let decision = with_one_budget(|| {
            job.decide(task, &exchange, &mut Inputs { now, rng, limits, forecast: script.forecast.as_ref() })
        });
        if let Some(KeptReply { part, body, .. }) = decision.effects.kept_reply {
            let reply = Arc::new(part.described_reply().as_part(Some(body), false));
            kept_replies.insert(part.page, ScopePart { name: part.name, item: None, reply });
        }
        if let Some(NewPart { key, part, as_source: Some(source) }) = decision.effects.part {
            downloads
                .insert(key, ScopePart { name: part.name, item: source.item.clone(), reply: source.reply.clone() });
            sources.insert(key, source);
        }
        let first_hop = Hop::first(sent).build_request(None, sent_at).ok();
        let request = first_hop.filter(|_| shown_bytes < MAX_SHOWN_REQUEST_BYTES).as_ref().map(RequestView::new);
        shown_bytes += request.as_ref().map_or(0, RequestView::bytes);
        steps.push(StepView { at: None, time: Some(sent_at.since(start)), request, ..decision.step.into() });
    }
    let JobView { state, outcome, error, remote_id, progress, output, part_count, attempts, .. } =
        JobView::new(job.id, job.spec.public.clone(), &job.progress, now);
    let elapsed = job.progress.elapsed(now);
    Preview { steps, state, outcome, error, remote_id, progress, output, part_count, attempts, elapsed, warnings: None }
}
