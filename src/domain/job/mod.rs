//! A job and everything that can happen to it. The engine, the preview and the tests all go through here:
//! [`Job::next_task`] says what to send, [`Job::request`] renders it, and [`Job::decide`] takes what came of it.

mod cancel;
mod control;
mod detect;
mod fetch;
mod judge;
mod poll;
pub mod progress;
mod render;
mod submit;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rand::Rng;

pub use self::control::Refusal;
use self::judge::Judged;
use self::progress::{Part, Progress, Response, Slot, Source};
use super::history::Step;
use super::id::JobId;
use super::json::Json;
use super::keywords::{ErrorCode, Failure, Phase, State};
use super::pacing::Signal;
use super::reply::Reply;
use super::spec::{JobRequest, JobSpec};
use super::text::clean;
use super::time::Time;

pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub progress: Progress,
    /// By [`Slot`]. Stored replies are here only if the spec reads them.
    pub replies: [Option<Arc<Reply>>; 3],
    pub changes: Changes,
    /// The items of one entry's `for_each`, which would otherwise be evaluated for every part.
    items: Option<(u32, Arc<[Json]>)>,
}

/// What has happened since the job was last stored, beyond what `progress` shows.
#[derive(Default)]
pub struct Changes {
    pub any: bool,
    /// The state, the error code or the deadline, by which jobs are looked up.
    pub listing: bool,
    pub ended: bool,
    pub replies: Vec<Slot>,
    pub part: Option<Part>,
    /// The job has begun a new run, with this spec.
    pub resumed: Option<Box<JobRequest>>,
}

/// A request that a job wants sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Submit,
    Poll,
    Fetch(Source),
    Cancel,
}

impl Task {
    pub fn phase(self) -> Phase {
        match self {
            Task::Submit => Phase::Submit,
            Task::Poll => Phase::Poll,
            Task::Fetch(_) => Phase::Fetch,
            Task::Cancel => Phase::Cancel,
        }
    }
}

/// A request that was made, and what came of it.
#[derive(Clone)]
pub struct Exchange {
    pub at: Time,
    /// As shown: without secrets.
    pub url: String,
    pub result: Result<Answer, Fault>,
}

#[derive(Clone)]
pub struct Answer {
    /// A part's body is here only if [`Job::reads_page`] asked for it.
    pub reply: Arc<Reply>,
    pub size: u64,
    pub after_303: bool,
    pub auth: Auth,
}

/// What the request that was answered carried, which decides the meaning of a 401.
#[derive(Clone, Copy, PartialEq)]
pub enum Auth {
    /// The job's own headers.
    Own,
    /// Nothing: the origin is not trusted.
    Withheld,
    Credential,
    /// A token or a credential that has since been replaced.
    Outdated,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// No connection was made, so the upstream saw nothing.
    NotConnected(String),
    /// A timeout or a dropped connection: the upstream may have acted.
    Broken(String),
    /// The token endpoint is out, so the upstream was not tried.
    NoToken(String),
    /// Trying again would not help.
    Fatal(Failure),
}

pub struct Decision {
    pub step: Step,
    /// What the exchange says about the upstream as a whole.
    pub signal: Signal,
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec, now: Time) -> Job {
        let mut job = Job::restore(id, spec, Progress { since: Some(now), due: Some(now), ..Progress::default() });
        if job.spec.submit.is_some() {
            job.progress.state = State::Submitting;
        } else {
            job.progress.due = Some(now.plus(job.spec.shown.strategy.initial_delay));
        }
        // A failure to render is met again, and reported, at the first poll.
        if job.spec.submit.is_none() || job.spec.remote_id.as_ref().is_some_and(|id| id.inner.literal().is_some()) {
            job.learn_remote_id(now).ok();
        }
        job
    }

    pub fn restore(id: JobId, spec: JobSpec, progress: Progress) -> Job {
        let (replies, changes) = Default::default();
        Job { id, spec: Arc::new(spec), progress, replies, changes, items: None }
    }

    /// Whether `replies` must be loaded before the job can go on.
    pub fn needs_stored_replies(&self) -> bool {
        self.spec.reads_stored_replies && self.progress.response.is_some()
    }

    /// The task that `progress.due` is the time of.
    pub fn next_task(&self) -> Option<Task> {
        self.progress.due?;
        match self.progress.state {
            State::Submitting => Some(Task::Submit),
            State::Polling => Some(Task::Poll),
            State::Fetching => self.downloads().min_by_key(|(_, due)| *due).map(|(source, _)| Task::Fetch(source)),
            _ => Some(Task::Cancel),
        }
    }

    pub fn decide(&mut self, task: Task, exchange: Exchange, now: Time, rng: &mut impl Rng) -> Decision {
        let judged = match task {
            Task::Submit => self.after_submit(&exchange.result, now, rng),
            Task::Poll => self.after_poll(&exchange.result, now, rng),
            Task::Fetch(source) => self.after_fetch(source, &exchange.result, now, rng),
            Task::Cancel => self.after_cancel(&exchange.result, now, rng),
        };
        self.record(task, exchange, judged)
    }

    /// The task cannot be done at all, for want of a request to send or for a fault of polld's own.
    pub fn abandon(&mut self, task: Task, failure: Failure, now: Time) {
        self.changes.any = true;
        match task {
            Task::Fetch(source) if failure.code != ErrorCode::InternalError => self.lose_part(source, failure, now),
            Task::Cancel => self.settle_cancel(),
            _ if self.progress.state.has_ended() => {}
            _ => self.end(Some(failure), now),
        }
    }

    /// When `max_wait` passes, while it applies.
    pub fn deadline(&self) -> Option<Time> {
        let is_waiting = matches!(self.progress.state, State::Submitting | State::Polling);
        Some(self.progress.since.filter(|_| is_waiting)?.plus(self.spec.shown.strategy.max_wait?))
    }

    fn record(&mut self, task: Task, exchange: Exchange, judged: Judged) -> Decision {
        let signal = judged.signal(&exchange.result);
        let step = Step {
            at: exchange.at,
            phase: task.phase(),
            url: exchange.url,
            code: exchange.result.ok().map(|answer| answer.reply.code),
            verdict: judged.verdict(),
            status: judged.status,
            delay: judged.delay.map(|seconds| (seconds.min(1e12) * 1e6).round() / 1e6),
            reason: clean(&judged.reason),
        };
        self.progress.history.push(&step);
        self.changes.any = true;
        Decision { step, signal }
    }

    fn enter(&mut self, state: State) {
        self.progress.state = state;
        (self.changes.any, self.changes.listing) = (true, true);
    }

    /// With no error, the job has succeeded.
    fn end(&mut self, error: Option<Failure>, now: Time) {
        self.enter(error.as_ref().map_or(State::Succeeded, |error| error.code.state()));
        self.changes.ended = true;
        let progress = &mut self.progress;
        (progress.error, progress.finished_at) = (error, Some(now));
        (progress.due, progress.fetching, progress.etag) = (None, None, None);
        if progress.state == State::TimedOut && self.spec.cancel_on_timeout {
            self.owe_cancel(now);
        }
    }

    /// Makes `reply` the job's `response`.
    fn keep(&mut self, slot: Slot, reply: &Arc<Reply>) {
        let content_type = reply.header("content-type").map(clean);
        let size = reply.body.len() as u64;
        self.progress.response = Some(Response { slot, code: reply.code, content_type, size });
        self.replies[slot as usize] = Some(reply.clone());
        if slot == Slot::Poll {
            let mut hasher = DefaultHasher::new();
            (reply.code, &reply.body, &reply.url).hash(&mut hasher);
            if self.spec.reads_stored_replies {
                reply.headers.iter().filter(|(name, _)| *name != "date").for_each(|header| header.hash(&mut hasher));
            }
            let digest = Some(hasher.finish());
            if std::mem::replace(&mut self.progress.poll_digest, digest) == digest {
                return;
            }
        }
        self.changes.replies.push(slot);
    }
}
