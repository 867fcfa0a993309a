//! What callers, and their upstream's limits, do to a job between its requests. `None` for effects means no change.

use std::sync::Arc;

use super::callback::Callback;
use super::effects::Effects;
use super::progress::{Progress, Remote, ReplyKind, Sending, Start};
use super::stage::{PlannedPoll, Polling, Stage};
use super::{Job, Task};
use crate::domain::input::Invalid;
use crate::domain::keywords::{ErrorCode, State, keywords};
use crate::domain::spec::{Admission, JobRequest};
use crate::domain::time::Time;

/// Callbacks make at most one more poll in this many seconds.
const CALLBACK_SPACING: f64 = 1.0;
/// The nodes' clocks may differ by this many seconds.
const CLOCK_TOLERANCE: f64 = 0.02;

#[derive(Debug)]
pub enum Refusal {
    /// The action does not fit the job as it is now.
    Conflict(String),
    Invalid(Invalid),
}

fn conflict<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Conflict(message.into()))
}

keywords! {
    /// Who wants a job polled ahead of its time.
    Asker { Caller = "caller", Callback = "callback" }
}

/// It is stored beside the job and not in it, so that asking takes no claim away from a request in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    pub by: Asker,
    pub at: Time,
}

#[derive(Clone, Default)]
pub struct Resume {
    /// Fields to lay over the job.
    pub overlay: JobRequest,
    /// Whether a submit, or a step, that surely was not taken may be sent again.
    pub resubmit: bool,
}

impl Progress {
    /// Brings the next request forward, as far as the asker may.
    pub fn take_ask(&mut self, ask: Ask) {
        match (&mut self.stage, ask.by) {
            (Stage::Polling(polling), _) if polling.last_sent > Some(ask.at.plus(CLOCK_TOLERANCE)) => {}
            (Stage::Polling(polling), Asker::Caller) => {
                polling.due = polling.due.min(ask.at);
                polling.postponed = None;
            }
            (Stage::Polling(polling), Asker::Callback) => {
                let spaced = polling.last_sent.map(|sent| sent.plus(CALLBACK_SPACING));
                let earliest = spaced.into_iter().chain(polling.hinted_until).fold(ask.at, Time::max);
                if earliest < polling.due {
                    let tries = std::mem::take(&mut polling.tries);
                    polling.postponed.get_or_insert(PlannedPoll { due: polling.due, tries });
                    polling.due = earliest;
                }
            }
            (Stage::Starting(starting), Asker::Caller) => starting.due = starting.due.min(ask.at),
            (Stage::Fetching(fetching), Asker::Caller) => {
                fetching.due = fetching.due.min(ask.at);
                fetching.open.iter_mut().for_each(|open| open.due = open.due.min(ask.at));
            }
            _ => {}
        }
    }
}

impl Job {
    pub fn cancel(&mut self, now: Time) -> Result<Option<Effects>, Refusal> {
        let state = self.progress.state();
        if !state.has_ended() {
            return Ok(Some(self.change(|job| {
                job.end(Some(ErrorCode::CanceledByClient.because("the job was canceled on request")), now);
                job.owe_cancel_or_say_why_not(now);
            })));
        }
        if state == State::Canceled || self.progress.upstream_cancel().is_some() {
            return Ok(None);
        }
        self.owe_cancel(now).ok();
        match self.progress.upstream_cancel() {
            Some(_) => Ok(Some(Effects::default())),
            None => conflict(format!("the job is {state} already, and there is nothing to cancel upstream")),
        }
    }

    /// `stored` is the job's request. `callback` is used if the job turns out to need one and has none.
    /// On a refusal the job must be discarded.
    pub fn resume(
        &mut self,
        resume: Resume,
        stored: JobRequest,
        admission: &Admission,
        callback: Option<Callback>,
        now: Time,
    ) -> Result<Effects, Refusal> {
        let state = self.progress.state();
        if !state.can_resume() {
            return conflict(format!("only a failed or timed_out job can be resumed, and this one is {state}"));
        }
        if self.progress.upstream_cancel().is_some() {
            return conflict("the upstream was told to cancel this job");
        }
        let Resume { overlay, resubmit } = resume;
        let names_job = overlay.remote_id.is_some() || overlay.poll.as_ref().is_some_and(|poll| poll.url.is_some());
        let keeps_remote_id = overlay.remote_id.is_none() && stored.submit.is_some();
        let had_outcome = self.progress.outcome().is_some();
        let before = self.listing();
        let checked = overlay.amend(stored, admission).map_err(Refusal::Invalid)?;
        self.spec = Arc::new(checked.spec);
        self.begin_new_run(callback.filter(|_| checked.uses_callback), now);

        let start = self.progress.start;
        let has_submit = self.spec.submit().is_some();
        let was_refused = has_submit && start.sending == Sending::NotTaken;
        if was_refused && resubmit {
            self.progress.stage = Stage::Queued;
            self.progress.since = None;
            self.progress.remote = Remote::default();
            self.replies.retain(|(kind, _)| *kind != ReplyKind::Poll);
            self.skip_unwanted_steps(now).ok();
        } else {
            let is_submit_unsent = has_submit && !self.spec.is_submit(start.step);
            if !names_job && ((was_refused && !had_outcome) || is_submit_unsent) {
                return conflict(self.why_nothing_to_poll(was_refused, "no submit was taken"));
            }
            self.follow(names_job, keeps_remote_id, now);
            if let Err(failure) = self.request(Task::Poll, now) {
                return conflict(self.why_nothing_to_poll(was_refused, &failure.message));
            }
        }
        let effects = Effects { resumed: Some(Box::new(checked.request)), ..Effects::default() };
        Ok(self.effects_since(&before, effects))
    }

    fn begin_new_run(&mut self, callback: Option<Callback>, now: Time) {
        self.sources.clear();
        self.items = None;
        let progress = &mut self.progress;
        progress.stage = Stage::Polling(Polling::at(now));
        progress.run += 1;
        progress.since = Some(now);
        progress.attempts = 0;
        progress.poll_digest = None;
        progress.parts = progress.kept_replies;
        progress.callback = progress.callback.take().or(callback);
        if progress.start.sending.in_flight_since().is_some() {
            progress.start.sending = Sending::InDoubt;
        }
    }

    /// Sets a resumed job to poll the upstream's job that it had, or the one that the caller `names`.
    fn follow(&mut self, names_job: bool, keeps_remote_id: bool, now: Time) {
        let earlier = std::mem::take(&mut self.progress.remote);
        let id = earlier.id.clone().filter(|_| keeps_remote_id);
        if names_job {
            // What another upstream job answered says nothing about this one.
            let poll_link = earlier.poll_link.filter(|_| !self.spec.poll.has_url());
            self.progress.remote = Remote { id, poll_link, ..Remote::default() };
            self.progress.start = Start { step: self.spec.start.len().saturating_sub(1), sending: Sending::Taken };
        } else {
            self.progress.remote = Remote { id, ..earlier };
        }
        self.learn_remote_id(now).ok();
    }

    fn why_nothing_to_poll(&self, was_refused: bool, cause: &str) -> String {
        let mend = match was_refused {
            true => "to send the request that was not taken again, resume with ?resubmit=true",
            false => "if the upstream does have the job, resume with its remote_id or poll.url in the body",
        };
        format!("there is nothing to poll ({cause}); {mend}")
    }
}
