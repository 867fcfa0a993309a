//! Taking up a job that has failed or timed out, so that nothing is lost and nothing is mixed.

mod queries;
mod rerun;
mod secrets;
mod work;

use std::sync::Arc;

pub use self::rerun::Rerun;
use self::secrets::{Amendment, Occasion};
use self::work::{Naming, Work};
use super::callback::Callback;
use super::control::{Refusal, conflict};
use super::effects::Effects;
use super::progress::{OwnNaming, Remote, ReplyKind, Sending, Start};
use super::stage::{Polling, Stage};
use super::{Job, Task};
use crate::base::time::Time;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::input::Invalid;
use crate::domain::spec::{Admission, JobRequest, JobSpec, RequestSpec};

#[derive(Clone, Default)]
pub struct Resume {
    /// Fields to lay over the job.
    pub overlay: JobRequest,
    /// Whether a submit, or a step, that surely was not taken may be sent again.
    pub resubmit: bool,
}

impl Job {
    /// `stored` is the job's request. `callback` is used if the job turns out to need one and has none.
    /// The job must have its stored replies. On a refusal it must be discarded.
    pub fn resume(
        &mut self,
        Resume { overlay, resubmit }: Resume,
        stored: JobRequest,
        admission: &Admission,
        limits: ByteLimits,
        callback: Option<Callback>,
        now: Time,
    ) -> Result<Effects, Refusal> {
        self.check_resumable()?;
        let earlier = self.clone();
        let earlier_naming = OwnNaming::of(&stored);
        let mut checked = overlay.clone().amend(stored.clone(), admission).map_err(Refusal::Invalid)?;
        self.spec = Arc::new(checked.spec);
        let resubmits = resubmit && self.start_was_refused();
        let first_unsent = if resubmits { self.progress.start.step } else { self.spec.start.len() };
        self.check_new_files(&earlier.spec, first_unsent).map_err(Refusal::Invalid)?;
        let occasion = Occasion::Resume { first_unsent };
        let amendment = Amendment { stored: &stored, overlay: &overlay, amended: &checked.request, occasion };
        self.withhold_secrets(&earlier.spec, amendment, admission.presets).map_err(Refusal::Invalid)?;
        let gives_query = overlay.poll.as_ref().is_some_and(|poll| poll.query.is_some());
        if self.spec.has_submit() && (gives_query || Naming::in_overlay(&overlay, &checked.request).names_work()) {
            self.note_own_naming(earlier_naming, &overlay);
        }

        let mut effects = Effects::default();
        self.begin_new_run(callback.filter(|_| checked.uses_callback), now, &mut effects);
        if resubmits {
            self.start_again(now, &mut effects);
        } else if self.poll_again(&earlier, &overlay, &mut checked.request, now, &mut effects)? == Work::Same {
            let rejudges = overlay.status.is_some() || overlay.until.is_some() || overlay.rules.is_some();
            if let Err(failure) = self.go_on_keeping(earlier.progress.outcome(), rejudges, limits, now, &mut effects) {
                return conflict(format!(
                    "the job's last reply still cannot be kept, and the job must not go on without it: {}",
                    failure.message
                ));
            }
        }
        if !resubmits && let Err(failure) = self.request(Task::Poll, now) {
            return conflict(earlier.why_nothing_to_poll(&failure.message));
        }
        if !resubmits && self.poll_url_lacks_remote_id(now) {
            return conflict(earlier.why_nothing_to_poll("poll.url needs a remote_id, and the job has none"));
        }
        effects.resumed = Some(Box::new(checked.request));
        Ok(self.effects_since(&earlier.listing(), effects))
    }

    pub fn check_resumable(&self) -> Result<(), Refusal> {
        let state = self.progress.state();
        if !state.can_resume() {
            return conflict(format!("only a failed or timed_out job can be resumed, and this one is {state}"));
        }
        if self.progress.upstream_cancel().is_some() {
            return conflict("the upstream was told to cancel this job");
        }
        Ok(())
    }

    fn start_was_refused(&self) -> bool {
        self.spec.has_submit() && self.progress.start.sending == Sending::NotTaken
    }

    /// A new file must be sent by a request that is still to come, and by none that is over.
    fn check_new_files(&self, earlier: &JobSpec, first_unsent: usize) -> Result<(), Invalid> {
        let is_new = |name: &str, id: &str| earlier.files.get(name).ok().is_none_or(|old| old.id != id);
        let (over, unsent) = self.spec.start.split_at(first_unsent);
        for (name, _) in self.spec.files.iter().filter(|(name, file)| is_new(name, &file.id)) {
            let sends_it = |request: &RequestSpec| request.sends_file(name);
            let later = self.spec.fetch.iter().map(|entry| &entry.request).chain(self.spec.cancel.as_deref());
            let mut to_come = unsent.iter().map(|start| &start.request).chain([&self.spec.poll]).chain(later);
            let why = match over.iter().find(|start| sends_it(&start.request)) {
                Some(start) => format!("is sent by {}, which only a rerun sends again", start.request.field),
                None if to_come.any(sends_it) => continue,
                None => "is sent by none of the job's requests".into(),
            };
            return Err(Invalid::new(format!("files.{name}"), why));
        }
        Ok(())
    }

    fn begin_new_run(&mut self, callback: Option<Callback>, now: Time, effects: &mut Effects) {
        self.retire_result(effects);
        self.sources.clear();
        self.items = None;
        let progress = &mut self.progress;
        progress.retire_downloads();
        progress.stage = Stage::Polling(Polling::at(now));
        progress.run += 1;
        progress.since = Some(now);
        progress.attempts = 0;
        progress.poll_digest = None;
        progress.callback = progress.callback.take().or(callback);
        if progress.start.sending.in_flight_since().is_some() {
            progress.start.sending = Sending::InDoubt;
        }
    }

    /// Queues the job for the request that `progress.start` names. The steps before it stand.
    fn start_again(&mut self, now: Time, effects: &mut Effects) {
        self.progress.stage = Stage::Queued;
        self.progress.since = None;
        self.progress.remote = Remote::default();
        self.forget_start_from(self.progress.start.step);
        self.forget_polls(effects);
        self.skip_unwanted_steps(now).ok();
    }

    fn forget_start_from(&mut self, first_step: usize) {
        for step in first_step..self.spec.start.len() {
            self.outdate_reply(if self.spec.is_submit(step) { ReplyKind::Submit } else { ReplyKind::Step(step) });
        }
    }

    /// Sets the job to poll the work that it had, or the one that `overlay` names. `request` is what will be stored.
    fn poll_again(
        &mut self,
        earlier: &Job,
        overlay: &JobRequest,
        request: &mut JobRequest,
        now: Time,
        effects: &mut Effects,
    ) -> Result<Work, Refusal> {
        let naming = Naming::in_overlay(overlay, request);
        let has_submit = self.spec.has_submit();
        let is_submit_unsent = has_submit && !self.spec.is_submit(self.progress.start.step);
        let was_refused = self.start_was_refused() && earlier.progress.outcome().is_none();
        if !naming.names_work() && (was_refused || is_submit_unsent) {
            return conflict(earlier.why_nothing_to_poll("no submit was taken"));
        }
        if naming.gives_id || !has_submit {
            self.progress.remote.id = None;
        }
        self.learn_remote_id(now).ok();
        let work = self.work_named(earlier, naming, now);
        if work != Work::Same {
            self.leave_earlier_work(work, request, now, effects)?;
        }
        if work == Work::OtherId && !naming.gives_url && self.polls_as_before(earlier, now) {
            return conflict(
                "the job's poll does not use remote_id, so it would ask after the old work; give poll.url too",
            );
        }
        if naming.names_work() {
            self.progress.remote.poll_link.take_if(|_| self.spec.poll.has_url());
            self.progress.start = Start { step: self.spec.start.len().saturating_sub(1), sending: Sending::Taken };
        }
        Ok(work)
    }

    fn leave_earlier_work(
        &mut self,
        work: Work,
        request: &mut JobRequest,
        now: Time,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let keeps_id = work != Work::OtherUrl || self.poll_url_holds_remote_id(now);
        let Remote { id, poll_link, .. } = std::mem::take(&mut self.progress.remote);
        self.progress.remote.id = id.filter(|_| keeps_id);
        self.forget_polls(effects);
        match work {
            Work::OtherIdFromSubmit => self.progress.remote.poll_link = poll_link,
            _ => self.forget_start_from(0),
        }
        if !keeps_id && request.remote_id.take().is_some() {
            request.poll_many = None;
            self.spec = Arc::new(JobSpec::compile(request).map_err(Refusal::Invalid)?);
        }
        Ok(())
    }

    fn why_nothing_to_poll(&self, cause: &str) -> String {
        let mend = match self.start_was_refused() {
            true => "to send the request that was not taken again, resume with ?resubmit=true",
            false => "if the upstream does have the job, resume with its remote_id or poll.url in the body",
        };
        format!("there is nothing to poll ({cause}); {mend}")
    }
}
