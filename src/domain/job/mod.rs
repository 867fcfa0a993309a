//! A job and everything that can happen to it. The engine, the preview and the tests all go through here:
//! [`Job::next_task`] says what to send, [`Job::request`] renders it, and [`Job::decide`] takes what came of it.

mod adaptive;
pub mod callback;
mod cancel;
mod control;
mod earlier;
pub mod effects;
mod events;
mod fetch;
pub mod history;
mod judging;
mod kept;
pub mod messages;
mod output_parts;
mod part_limit;
pub mod part_name;
mod poll;
pub mod progress;
mod progress_events;
mod render;
mod replies;
mod resume;
mod retry;
mod shared;
#[cfg(test)]
mod simulation;
mod sources;
pub mod stage;
mod start;
mod turn;

use std::sync::Arc;

use rand::Rng;

use self::callback::Callback;
pub use self::control::{Ask, Asker, Refusal};
pub use self::effects::Effects;
use self::effects::{Listing, SourcePart};
pub use self::fetch::{DownloadStanding, PageNeed};
use self::history::Step;
pub use self::output_parts::PARTS_IN_OUTPUT;
use self::progress::{Progress, ReplyKind, Retrying};
pub use self::resume::{Rerun, Resume};
pub use self::shared::SharedAnswer;
pub use self::sources::READABLE_PART_BYTES;
use self::stage::{DownloadKey, Ended, PartKey, Polling, Stage, Starting};
use super::durations::Forecast;
use super::http::answer::Exchange;
use super::http::exchange::ByteLimits;
use super::keywords::{ErrorCode, Failure, Phase, State, Verdict};
use super::pacing::Signal;
use super::spec::{JobSpec, ReplySet};
use super::verdict::judge::Judged;
use super::verdict::quote;
use super::view::Event;
use crate::base::id::JobId;
use crate::base::text::clean;
use crate::base::time::Time;
use crate::expression::{Scope, ScopePart};
use crate::formats::json::Json;
use crate::formats::reply::Reply;

#[derive(Clone)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub progress: Progress,
    /// Those that have come in this run, and the stored ones that have been loaded.
    replies: Vec<(ReplyKind, Arc<Reply>)>,
    /// The replies that may be stored, and are not in `replies`.
    unloaded: ReplySet,
    /// The parts that open downloads are made `from`.
    sources: Vec<SourcePart>,
    /// The latest list that a `for_each` gave, which would otherwise be evaluated for every part.
    items: Option<ListedItems>,
}

/// What an entry's `for_each` gave, for one source.
#[derive(Clone)]
struct ListedItems {
    entry: u32,
    source: Option<PartKey>,
    list: Arc<[Json]>,
}

/// A request that a job wants sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// The `prepare` step of this index or, after the last of them, the submit.
    Start(usize),
    Poll,
    Fetch(DownloadKey),
    Cancel,
}

/// All that a decision depends on, besides the job and the exchange.
pub struct Inputs<'a> {
    pub now: Time,
    pub rng: &'a mut dyn Rng,
    pub limits: ByteLimits,
    /// That of [`Job::learning_kind`], if enough is known of it.
    pub forecast: Option<&'a Forecast>,
}

pub struct Decision {
    pub step: Step,
    /// What the exchange says about the upstream as a whole.
    pub signal: Signal,
    /// A rule has read the reply as a 401, so the token that the request carried must not be used again.
    pub refuses_token: bool,
    pub effects: Effects,
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec, callback: Option<Callback>, now: Time) -> Job {
        let stage = match spec.has_submit() {
            true => Stage::Starting(Starting::at(now)),
            false => Stage::Polling(Polling::at(now.plus(spec.public.strategy.initial_delay))),
        };
        let mut job = Job::restore(id, spec, Progress { callback, ..Progress::new(stage, Some(now)) });
        // A failure here is met again, and reported, when the job's first request is made.
        job.skip_unwanted_steps(now).ok();
        if !job.spec.has_submit() || job.spec.given_remote_id.is_some() {
            job.learn_remote_id(now).ok();
        }
        job
    }

    pub fn restore(id: JobId, spec: impl Into<Arc<JobSpec>>, progress: Progress) -> Job {
        let has_replies = progress.response.is_some();
        let unloaded = ReplySet { start: has_replies, poll: has_replies };
        Job { id, spec: spec.into(), progress, replies: Vec::new(), unloaded, sources: Vec::new(), items: None }
    }

    /// The task that `progress.due()` is the time of. A job that is fetching may first need [`Job::wanted_source`],
    /// or need only [`Job::give_parts`].
    pub fn next_task(&self) -> Option<Task> {
        match &self.progress.stage {
            Stage::Queued => None,
            Stage::Starting(_) => Some(Task::Start(self.progress.start.step)),
            Stage::Polling(_) => Some(Task::Poll),
            Stage::Fetching(fetching) if fetching.link_poll.is_some() => Some(Task::Poll),
            Stage::Fetching(fetching) => {
                let earliest = fetching.open.iter().min_by_key(|open| open.due);
                Some(Task::Fetch(earliest.map_or(fetching.next, |open| open.key)))
            }
            Stage::Ended(_) => self.progress.due().map(|_| Task::Cancel),
        }
    }

    pub fn phase(&self, task: Task) -> Phase {
        match task {
            Task::Start(step) if self.spec.is_submit(step) => Phase::Submit,
            Task::Start(_) => Phase::Prepare,
            Task::Poll => Phase::Poll,
            Task::Fetch(_) => Phase::Fetch,
            Task::Cancel => Phase::Cancel,
        }
    }

    /// Hands the stage's data to that stage's handler, which sets the stage that follows.
    pub fn decide(&mut self, task: Task, exchange: &Exchange, inputs: &mut Inputs) -> Decision {
        let before = self.listing();
        let reported_before = self.reported();
        let mut effects = Effects::default();
        let judged = match (task, self.progress.stage.clone()) {
            (Task::Start(_), Stage::Starting(starting)) => self.after_turn(starting, exchange, inputs, &mut effects),
            (Task::Poll, Stage::Polling(polling)) => self.after_poll(polling, exchange, inputs, &mut effects),
            (Task::Poll, Stage::Fetching(fetching)) => self.after_link_poll(*fetching, exchange, inputs, &mut effects),
            (Task::Fetch(key), Stage::Fetching(fetching)) => {
                self.after_fetch(*fetching, key, exchange, inputs, &mut effects)
            }
            // Downloads run side by side, so one can outlast its job.
            (Task::Fetch(_), Stage::Ended(_)) => Judged::fatal(part_limit::too_many_parts()),
            (Task::Cancel, Stage::Ended(ended)) => self.after_cancel(*ended, exchange, inputs),
            _ => unreachable!("a job that is {} has no task {task:?}", before.state.as_str()),
        };
        self.progress.take_early_callback(inputs.now);
        let mut decision = self.note_in_history(task, exchange, judged, &before, effects);
        self.tell_progress(&reported_before, inputs.now, &mut decision.effects);
        decision
    }

    /// The task cannot be done at all, for want of a request to send or for a fault of polld's own.
    pub fn abandon(&mut self, task: Task, failure: Failure, now: Time) -> Effects {
        self.change(|job| match task {
            Task::Fetch(key) if failure.code != ErrorCode::InternalError => job.lose_download(key, failure, now),
            Task::Cancel => job.settle_cancel(),
            _ if job.progress.ended().is_some() => {}
            _ => job.end(Some(failure), now),
        })
    }

    /// When `max_wait` passes, while it applies.
    pub fn deadline(&self) -> Option<Time> {
        self.progress.deadline(self.spec.public.strategy.max_wait)
    }

    fn listing(&self) -> Listing {
        Listing::of(&self.progress, &self.spec.public)
    }

    /// Makes a change that involves no reply, and gives its effects.
    fn change(&mut self, change: impl FnOnce(&mut Job)) -> Effects {
        let before = self.listing();
        change(self);
        self.effects_since(&before, Effects::default())
    }

    /// Adds the effects that show in the progress itself, so that no change can forget them.
    fn effects_since(&mut self, before: &Listing, mut effects: Effects) -> Effects {
        self.progress.settle_earlier_runs(&mut effects);
        let listing = self.listing();
        if let Some(ended) = self.progress.ended().filter(|_| !before.state.has_ended()) {
            effects.events.push(Event::ending(self, ended));
        }
        effects.listing = Some(listing).filter(|listing| listing != before);
        effects
    }

    fn note_in_history(
        &mut self,
        task: Task,
        exchange: &Exchange,
        judged: Judged,
        before: &Listing,
        effects: Effects,
    ) -> Decision {
        let signal = judged.signal(&exchange.result);
        let reply = exchange.reply();
        let step = Step {
            at: exchange.at,
            phase: self.phase(task),
            method: Some(exchange.method.to_string()),
            url: exchange.url.clone(),
            code: reply.map(|reply| reply.code),
            request_id: reply.and_then(|reply| quote::request_id(reply)),
            verdict: judged.verdict(),
            status: judged.status,
            delay: judged.delay.map(|seconds| (seconds.min(1e12) * 1e6).round() / 1e6),
            reason: clean(&judged.reason),
        };
        self.progress.history.push(&step);
        if let Ok(answer) = &exchange.result {
            self.progress.cookies.update(&answer.cookies);
        }
        let first_failure = self.progress.retrying.take().map_or(step.at, |retrying| retrying.since);
        if matches!(step.verdict, Verdict::Retry | Verdict::Throttled) && self.progress.ended().is_none() {
            self.progress.retrying = Some(Retrying { since: first_failure, reason: step.reason.clone() });
        }
        Decision { step, signal, refuses_token: judged.refuses_token, effects: self.effects_since(before, effects) }
    }

    /// With no error, the job has succeeded.
    fn end(&mut self, error: Option<Failure>, now: Time) {
        self.end_with_parts(error, Vec::new(), now);
    }

    fn end_with_parts(&mut self, error: Option<Failure>, parts: Vec<ScopePart>, now: Time) {
        let state = error.as_ref().map_or(State::Succeeded, |error| error.code.state());
        let output = self.spec.output.as_ref().filter(|_| error.is_none());
        let output = output.and_then(|output| output.render(&Scope { parts, ..self.scope(now) }));
        let outcome = self.progress.outcome();
        let ended = Ended { state, at: now, outcome, error, output, cancel: None, losses: None };
        self.progress.stage = Stage::Ended(Box::new(ended));
        self.progress.retrying = None;
        self.progress.drop_held_change();
        if state == State::TimedOut && self.spec.cancel_on_timeout {
            self.owe_cancel_or_say_why_not(now);
        }
    }
}
