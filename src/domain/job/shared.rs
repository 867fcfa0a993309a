//! A job's part in a poll that asks after many: when it may share one, and what it makes of its item.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, ETAG, LAST_MODIFIED, LINK, LOCATION, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};

use super::effects::Effects;
use super::stage::{Polling, Stage, Tries};
use super::{Inputs, Job, Task};
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange, Fault, PollShare, SharedItem};
use crate::domain::http::file::Payload;
use crate::domain::input::scalar_text;
use crate::domain::keywords::{ErrorCode, Failure, Phase};
use crate::domain::spec::{ItemUse, Outgoing, PollMany};
use crate::domain::upstream::{Priority, Sharing};
use crate::domain::verdict::judge::{Finding, Judged, http_error};
use crate::expression::Scope;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

/// Common servers refuse a request line of 4 KiB.
const MAX_URL_BYTES: usize = 4000;
/// The seconds for which a due job may wait for others.
const SHORTEST_WAIT: f64 = 0.1;
const LONGEST_WAIT: f64 = 1.0;
/// With those that begin with `content-`, these are about the list, and not about any item.
const HEADERS_OF_THE_LIST: [HeaderName; 5] = [ETAG, LAST_MODIFIED, LINK, LOCATION, TRANSFER_ENCODING];

/// What came of a shared poll, for all of its jobs.
pub struct SharedAnswer {
    at: Time,
    result: Result<Answer, Fault>,
    items: Result<HashMap<String, Option<Json>>, String>,
}

/// What a shared poll says of one job.
enum SharedFinding {
    Judged(Judged),
    /// Only the job's own poll can tell.
    Open(Judged),
}

impl Job {
    /// That of the next request.
    pub fn priority(&self) -> Priority {
        if self.sharing_stage().is_some() { Priority::SharedPoll } else { self.progress.priority() }
    }

    /// Set if the next poll may be a shared one.
    fn sharing_stage(&self) -> Option<(&PollMany, &Polling)> {
        let many = self.spec.poll_many.as_deref()?;
        let Stage::Polling(polling) = &self.progress.stage else { return None };
        // `pending` gives no reply to keep, and none for a function to read.
        let lacks_first_reply = self.spec.function.is_some() && self.progress.remote.last_good_code.is_none();
        let needs_replies = self.spec.keep_replies.is_some() || lacks_first_reply;
        let needs_own_poll = polling.owes_own_poll
            || self.spec.poll.reads_poll
            || (needs_replies && matches!(many.item_use, ItemUse::Pending(_)));
        (many.max > 1 && self.progress.remote.id.is_some() && !needs_own_poll).then_some((many, polling))
    }

    /// `None` if the next poll is to be the job's own.
    pub fn sharing(&self, now: Time) -> Option<Sharing> {
        let (many, polling) = self.sharing_stage()?;
        // With the same ids for every job, requests differ only where the jobs do.
        let stand_ins = [Json::string("0"), Json::string("1")];
        let common = self.shared_request(&stand_ins, now).ok()?;
        let with_own = [&stand_ins[..], &[self.progress.remote.id.clone()?]].concat();
        let common_bytes = common.url.as_str().len();
        let url_bytes = self.shared_request(&with_own, now).ok()?.url.as_str().len().saturating_sub(common_bytes);
        let interval = polling.last_sent.map_or(0.0, |sent| polling.due.since(sent).max(0.0));
        let halfway = polling.due.plus(-interval / 2.0);
        Some(Sharing {
            key: self.sharing_key(many, common),
            max: many.max,
            earliest: polling.hinted_until.map_or(halfway, |hinted| hinted.max(halfway)).min(polling.due),
            latest: polling.due.plus((interval / 10.0).clamp(SHORTEST_WAIT, LONGEST_WAIT)),
            url_bytes,
            url_room: MAX_URL_BYTES.saturating_sub(common_bytes),
        })
    }

    /// Covers all that is sent, where it may be sent, and how the reply is split.
    fn sharing_key(&self, many: &PollMany, mut request: Outgoing) -> [u8; 32] {
        let mut hasher = Sha256::new();
        let mut add = |bytes: &[u8]| {
            hasher.update(bytes.len().to_le_bytes());
            hasher.update(bytes);
        };
        if let Some(jar) = &request.cookies {
            jar.add_to(&mut request.headers, &request.url);
        }
        add(&many.digest);
        add(&[u8::from(request.cookies.is_some())]);
        add(request.url.as_str().as_bytes());
        add(self.spec.credential.as_deref().unwrap_or_default().as_bytes());
        add(request.basic.as_ref().map(HeaderValue::as_bytes).unwrap_or_default());
        add(self.spec.vars.as_ref().filter(|_| many.splits_by_vars()).map_or("", Json::text).as_bytes());
        add(if let Some(Payload::Bytes(body)) = &request.body { &body[..] } else { &[] });
        add(&request.trusted.len().to_le_bytes());
        request.trusted.iter().for_each(|origin| add(origin.ascii_serialization().as_bytes()));
        let mut headers: Vec<_> = request.headers.iter().map(|(name, value)| (name.as_str(), value)).collect();
        headers.sort_unstable();
        for (name, value) in headers {
            add(name.as_bytes());
            add(value.as_bytes());
        }
        hasher.finalize().into()
    }

    /// The request that asks after the jobs with these ids.
    pub fn shared_request(&self, ids: &[Json], now: Time) -> Result<Outgoing, Failure> {
        let none = || ErrorCode::InternalError.because("the job has no shared request");
        let request = &self.spec.poll_many.as_ref().ok_or_else(none)?.request;
        let mut seen = HashSet::new();
        let ids: Vec<_> = ids.iter().filter(|id| seen.insert(scalar_text(id))).map(Json::text).collect();
        let scope = Scope { ids: Json::parse(format!("[{}]", ids.join(",")).into()), ..self.scope(now) };
        let url = request.url(&scope, self.spec.base_url.as_ref(), None).ok_or_else(none)??;
        self.render(Task::Poll, request, url, &scope)
    }

    /// Splits the reply to a shared request that was sent `at`. Any of its jobs gives the same.
    pub fn split_answer(&self, at: Time, result: Result<Answer, Fault>) -> SharedAnswer {
        let items = match (&result, &self.spec.poll_many) {
            (Ok(answer), Some(many)) if answer.reply.is_2xx() && answer.cut.is_none() => {
                many.split(&answer.reply, self.spec.vars.clone()).map_err(|failure| failure.message)
            }
            (Ok(answer), _) => Err(http_error(answer).message),
            (Err(fault), _) => Err(fault.message().to_owned()),
        };
        SharedAnswer { at, result, items }
    }

    /// The shared poll as this job sees it, whose own poll would have been `own`. It names no other job.
    pub fn shared_exchange(&self, own: &Outgoing, answer: &SharedAnswer) -> Exchange {
        let item = match answer.items.as_ref().map(|items| items.get(&self.progress.remote_id()?)) {
            Ok(Some(Some(item))) => SharedItem::Found(item.clone()),
            Ok(Some(None)) => SharedItem::Doubled,
            Ok(None) => SharedItem::Absent,
            Err(why) => SharedItem::NoList(why.clone()),
        };
        let shown = self.shared_request(self.progress.remote.id.as_slice(), answer.at);
        let share = PollShare { item, own_url: own.url.clone(), own_method: own.method.clone() };
        let exchange = Exchange::new(shown.as_ref().unwrap_or(own), answer.at, answer.result.clone());
        Exchange { shared: Some(Box::new(share)), ..exchange }
    }

    pub fn owes_own_poll(&self) -> bool {
        matches!(&self.progress.stage, Stage::Polling(polling) if polling.owes_own_poll)
    }

    pub(super) fn after_shared_poll(
        &mut self,
        mut polling: Polling,
        exchange: &Exchange,
        share: &PollShare,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let open = |why: &str| SharedFinding::Open(Judged::new(Finding::Pending, why));
        let reading = match &share.item {
            SharedItem::Found(item) => self
                .read_item(&mut polling, item, exchange, share, inputs, effects)
                .map_or_else(|why| open(&why), SharedFinding::Judged),
            SharedItem::Absent => open("the reply has no item for the job"),
            SharedItem::Doubled => open("the reply has several items for the job"),
            SharedItem::NoList(why) => self.read_refusal(&polling, exchange, why, inputs.now),
        };
        let mut judged = match reading {
            SharedFinding::Judged(judged) => self.act_on_poll(polling, judged, exchange, inputs, effects),
            SharedFinding::Open(judged) => self.plan_own_poll(polling, judged, exchange, inputs.now),
        };
        judged.reason.insert_str(0, "shared poll: ");
        judged
    }

    /// An error says why the item does not tell how the job is.
    fn read_item(
        &mut self,
        polling: &mut Polling,
        item: &Json,
        exchange: &Exchange,
        share: &PollShare,
        inputs: &Inputs,
        effects: &mut Effects,
    ) -> Result<Judged, String> {
        let spec = self.spec.clone();
        let (Some(many), Ok(answer)) = (&spec.poll_many, &exchange.result) else {
            return Err("the job has no use for an item".into());
        };
        // With the shared reply in scope, `body` would show the items of the others.
        let scope = Scope { item: Some(item.clone()), reply: None, ..self.scope(inputs.now) };
        match &many.item_use {
            ItemUse::Pending(pending) if pending.eval(&scope).map_err(|failure| failure.message)?.is_true() => {
                Ok(Judged::new(Finding::Pending, "poll_many.pending is true"))
            }
            ItemUse::Pending(_) => Err("poll_many.pending is not true".into()),
            ItemUse::Reply(reply) => {
                let value = reply.eval(&scope).map_err(|failure| failure.message)?;
                let body = value.to_json().filter(|_| !value.is_absent()).ok_or("poll_many.reply gives no value")?;
                Ok(self.read_poll_reply(polling, exchange, &as_own_answer(answer, share, &body), inputs, effects))
            }
        }
    }

    /// Trouble that passes is waited out together. No other reply without a list says anything about a job.
    fn read_refusal(&self, polling: &Polling, exchange: &Exchange, why: &str, now: Time) -> SharedFinding {
        let judged = match &exchange.result {
            Err(fault) => Some(self.judge_poll_fault(fault)),
            Ok(answer) => {
                let scope = Scope { reply: Some(answer.reply.clone()), status: None, ..self.scope(now) };
                let ruled = self.judge_by_rules(Phase::Poll, answer, &polling.tries, &scope);
                let transient = ruled.filter(|judged| is_transient(&judged.finding));
                transient.or_else(|| self.judge_by_code(answer, &polling.tries))
            }
        };
        match judged {
            // `until` waits through an outage, however long.
            Some(judged) if judged.finding == Finding::Transient && self.spec.until.is_some() => {
                SharedFinding::Judged(Judged { finding: Finding::Pending, ..judged })
            }
            Some(judged) if is_transient(&judged.finding) => SharedFinding::Judged(judged),
            Some(judged) if judged.finding == Finding::Pending && exchange.result.is_err() => {
                SharedFinding::Judged(judged)
            }
            _ => SharedFinding::Open(Judged::new(Finding::Transient, why)),
        }
    }

    fn plan_own_poll(&mut self, mut polling: Polling, mut judged: Judged, exchange: &Exchange, now: Time) -> Judged {
        if judged.finding == Finding::Pending {
            // The two polls are one step of the backoff, and one of `max_attempts`.
            self.progress.attempts = self.progress.attempts.saturating_add(1);
            polling.extra_polls += 1;
            polling.tries = Tries::default();
        }
        let wait = self.least_wait(exchange, &judged, now).map_or(0.0, |least| least.seconds);
        let due = now.plus(wait);
        if wait > 0.0 && self.deadline().is_some_and(|deadline| deadline < due) {
            self.time_out("the wait that the upstream asks for would pass", now);
            return judged;
        }
        judged.add("the job's own poll follows");
        judged.delay = Some(wait);
        self.progress.stage = Stage::Polling(Polling { due, hinted_until: Some(due), owes_own_poll: true, ..polling });
        judged
    }
}

fn is_transient(finding: &Finding) -> bool {
    matches!(finding, Finding::Transient | Finding::Throttled | Finding::Outdated)
}

fn as_own_answer(shared: &Answer, share: &PollShare, body: &Json) -> Answer {
    let is_kept = |name: &HeaderName| !name.as_str().starts_with("content-") && !HEADERS_OF_THE_LIST.contains(name);
    let kept = shared.reply.headers.iter().filter(|(name, _)| is_kept(name));
    let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // A slice would keep the whole shared reply in memory for as long as the job is.
    let body = Bytes::copy_from_slice(body.bytes());
    let size = body.len() as u64;
    let reply = Arc::new(Reply::new(share.own_method.clone(), 200, headers, body, share.own_url.clone()));
    Answer { reply, size, after_303: false, ..shared.clone() }
}
