//! What callers, and their upstream's limits, do to a job between its requests.

use std::sync::Arc;

use super::progress::{Progress, Submission};
use super::{Job, Task};
use crate::domain::address::AddressRule;
use crate::domain::input::Invalid;
use crate::domain::keywords::{ErrorCode, State};
use crate::domain::spec::JobRequest;
use crate::domain::time::Time;

#[derive(Debug)]
pub enum Refusal {
    /// The action does not fit the job as it is now.
    Conflict(String),
    Invalid(Invalid),
}

fn conflict<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Conflict(message.into()))
}

impl Job {
    pub fn cancel(&mut self, now: Time) -> Result<(), Refusal> {
        let state = self.progress.state;
        if !state.has_ended() {
            self.end(Some(ErrorCode::CanceledByClient.because("the job was canceled on request")), now);
        } else if state == State::Canceled {
            return Ok(());
        }
        self.owe_cancel(now);
        if state.has_ended() && self.progress.upstream_cancel.is_none() {
            return conflict(format!("the job is {state} already, and there is nothing to cancel upstream"));
        }
        Ok(())
    }

    pub fn poll_now(&mut self, now: Time) -> Result<(), Refusal> {
        let progress = &mut self.progress;
        if progress.state.has_ended() {
            return conflict(format!("the job is {} already", progress.state));
        }
        // Taking the claim from a submit or a download that is under way would waste it.
        if progress.state == State::Polling || progress.due.is_some_and(|due| due > now) {
            progress.due = progress.due.min(Some(now));
            progress.fetching.iter_mut().flat_map(|fetching| &mut fetching.open).for_each(|open| open.due = Time(0));
            self.changes.any = true;
        }
        Ok(())
    }

    /// `overlay` is laid over `stored`, the job's request. On a refusal the job must be discarded.
    pub fn resume(
        &mut self,
        overlay: JobRequest,
        stored: JobRequest,
        addresses: &AddressRule,
        now: Time,
    ) -> Result<(), Refusal> {
        let state = self.progress.state;
        if !state.can_resume() {
            return conflict(format!("only a failed or timed_out job can be resumed, and this one is {state}"));
        }
        if self.progress.upstream_cancel.is_some() {
            return conflict("the upstream was told to cancel this job");
        }
        let names_job = overlay.remote_id.is_some() || overlay.poll.as_ref().is_some_and(|poll| poll.url.is_some());
        let keeps_remote_id = overlay.remote_id.is_none() && stored.submit.is_some();
        let (spec, request) = overlay.amend(stored, addresses).map_err(Refusal::Invalid)?;
        let earlier = std::mem::take(&mut self.progress);
        let never_taken = spec.submit.is_some() && earlier.submission == Submission::NotTaken;
        (self.spec, self.items) = (Arc::new(spec), None);
        self.progress = Progress {
            run: earlier.run + 1,
            since: Some(now),
            due: Some(now),
            submission: if names_job { Submission::Accepted } else { earlier.submission },
            remote_id: earlier.remote_id.filter(|_| keeps_remote_id),
            poll_link: earlier.poll_link.filter(|_| !names_job || !self.spec.poll.has_url()),
            // What another upstream job answered says nothing about this one.
            last_good_code: earlier.last_good_code.filter(|_| !names_job),
            last_status: earlier.last_status.filter(|_| !names_job),
            response: earlier.response,
            history: earlier.history,
            ..Progress::default()
        };
        self.learn_remote_id(now).ok();
        let advice = "if the upstream does have the job, resume with its remote_id or poll.url in the body";
        match self.request(Task::Poll, now) {
            _ if never_taken && !names_job => {
                conflict(format!("there is nothing to poll, as no submit was taken; {advice}"))
            }
            Err(failure) => conflict(format!("there is nothing to poll ({}); {advice}", failure.message)),
            Ok(_) => {
                self.enter(State::Polling);
                self.changes.resumed = Some(Box::new(request));
                Ok(())
            }
        }
    }

    /// Makes a job that has sent nothing yet wait for a place under `max_active_jobs`.
    pub fn queue(&mut self) {
        let progress = &mut self.progress;
        if progress.state == State::Submitting && progress.submitting_since.is_none() && progress.history.count == 0 {
            (progress.since, progress.due) = (None, None);
            self.enter(State::Submitting);
        }
    }

    pub fn admit(&mut self, now: Time) {
        if self.progress.is_queued() {
            (self.progress.since, self.progress.due) = (Some(now), Some(now));
            self.enter(State::Submitting);
        }
    }

    pub fn time_out_in_pause(&mut self, now: Time) {
        if self.deadline().is_some_and(|deadline| deadline <= now) && self.progress.submitting_since.is_none() {
            self.time_out("the upstream was paused until past", now);
        }
    }
}
