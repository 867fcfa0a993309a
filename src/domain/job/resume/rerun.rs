//! Starting an ended job's work anew, from its first step.

use std::sync::Arc;

use super::secrets::{Amendment, Occasion};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::input::{Invalid, require};
use crate::domain::job::callback::Callback;
use crate::domain::job::control::{Refusal, conflict};
use crate::domain::job::progress::{OwnNaming, Progress, Sending, Start, Turn};
use crate::domain::job::{Effects, Job};
use crate::domain::keywords::{Outcome, State};
use crate::domain::spec::wire::{Strings, Values};
use crate::domain::spec::{Admission, CheckedJob, JobRequest};
use crate::expression::Name;
use crate::formats::json::Json;

#[derive(Clone, Default)]
pub struct Rerun {
    /// Fields to lay over the job or, with `replace`, a whole job to take its place.
    pub change: JobRequest,
    pub replace: bool,
    /// Whether work that has succeeded, or may still be running, may be started a second time.
    pub force: bool,
}

impl OwnNaming {
    pub(super) fn of(job: &JobRequest) -> OwnNaming {
        OwnNaming {
            remote_id: job.remote_id.clone(),
            poll_url: job.poll.as_ref().and_then(|poll| poll.url.clone()),
            lets: job.lets.clone().unwrap_or_default(),
            poll_query: job.poll.as_ref().and_then(|poll| poll.query.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn restore(self, job: &mut JobRequest) {
        job.remote_id = self.remote_id;
        if let Some(poll) = &mut job.poll {
            poll.url = self.poll_url;
            if !self.poll_query.is_empty() {
                poll.query.get_or_insert_default().extend(self.poll_query);
            }
        }
        if let Some(lets) = &mut job.lets {
            lets.extend(self.lets);
        }
    }
}

impl Progress {
    /// Why a rerun could pay for the same work twice, with what to do instead.
    pub fn risk_of_rerun(&self) -> Option<&'static str> {
        match self.outcome() {
            _ if self.state() == State::Succeeded => Some("the job has succeeded"),
            Some(Outcome::Succeeded) => {
                Some("the work succeeded at the upstream, and a resume would download it again")
            }
            Some(Outcome::Failed | Outcome::Canceled) => None,
            None if self.start.sending == Sending::NotTaken => None,
            None if self.start.sending == Sending::Taken => {
                Some("the upstream gave no verdict, so the work may still be running")
            }
            None => Some("the upstream may or may not have taken the job, so the work may be running"),
        }
    }
}

impl Job {
    /// `stored` is the job's request. `callback` is used if the job turns out to need one and has none.
    /// The job must have its stored replies. On a refusal it must be discarded.
    pub fn rerun(
        &mut self,
        Rerun { change, replace, force }: Rerun,
        mut stored: JobRequest,
        admission: &Admission,
        callback: Option<Callback>,
        now: Time,
    ) -> Result<Effects, Refusal> {
        self.check_rerun(force)?;
        let (listing, earlier_spec) = (self.listing(), self.spec.clone());
        if let Some(naming) = self.progress.own_naming.take() {
            naming.restore(&mut stored);
        }
        let checked = match replace {
            true => admit_in_place(change.clone(), &stored, admission),
            false => change.clone().amend_start(stored.clone(), admission),
        };
        let checked = checked.map_err(Refusal::Invalid)?;

        let mut effects = Effects::default();
        self.begin_new_run(callback.filter(|_| checked.uses_callback), now, &mut effects);
        // Under the earlier spec, which may have had more steps.
        self.forget_start_from(0);
        self.spec = Arc::new(checked.spec);
        if !replace {
            self.check_new_files(&earlier_spec, 0).map_err(Refusal::Invalid)?;
            let amendment =
                Amendment { stored: &stored, overlay: &change, amended: &checked.request, occasion: Occasion::Rerun };
            self.withhold_secrets(&earlier_spec, amendment, admission.presets).map_err(Refusal::Invalid)?;
        }
        let progress = &mut self.progress;
        progress.latest_rerun = Some(progress.run);
        progress.start = Start::default();
        progress.turn = Turn::default();
        progress.cookies = Default::default();
        progress.was_called_back = false;
        self.start_again(now, &mut effects);
        effects.resumed = Some(Box::new(checked.request));
        Ok(self.effects_since(&listing, effects))
    }

    pub fn check_rerun(&self, force: bool) -> Result<(), Refusal> {
        let state = self.progress.state();
        if !self.spec.has_submit() {
            return conflict("the job has no submit, so polld cannot start its work anew; resume it to poll again");
        }
        if !state.has_ended() {
            return conflict(format!("the job is {state}; cancel it first"));
        }
        if self.progress.due().is_some() {
            return conflict("the upstream is still being told to cancel; try again later");
        }
        match self.progress.risk_of_rerun().filter(|_| !force) {
            Some(risk) => conflict(format!("{risk}; to start it again all the same, rerun with ?force=true")),
            None => Ok(()),
        }
    }

    /// What the upstream is given as the job's id. Upstreams answer a known one with the old work, so each rerun has
    /// its own.
    pub(in crate::domain::job) fn id_for_upstream(&self) -> JobId {
        self.progress.latest_rerun.map_or(self.id, |run| self.id.variant(run))
    }

    /// For a resume that names work, once the job has its new spec. `before` is how the job named it until now.
    pub(super) fn note_own_naming(&mut self, before: OwnNaming, overlay: &JobRequest) {
        let given = OwnNaming::of(overlay);
        let untouched = || OwnNaming { lets: Strings::new(), poll_query: Values::new(), ..before.clone() };
        let mut own = self.progress.own_naming.take().unwrap_or_else(untouched);
        // What follows from the start is a mend, and serves later work too.
        let from_start = [Name::Submit, Name::Steps, Name::JobId];
        let is_id_from_start =
            self.spec.remote_id.as_ref().is_some_and(|id| from_start.into_iter().any(|name| id.inner.reads(name)));
        let is_url_from_start = from_start.into_iter().any(|name| self.spec.poll.url_reads(name));
        let url_reads_id = self.spec.poll.url_reads(Name::RemoteId);
        if is_id_from_start {
            own.remote_id = given.remote_id.or(own.remote_id);
        }
        if is_url_from_start || (url_reads_id && own.remote_id.is_some()) {
            own.poll_url = given.poll_url.or(own.poll_url);
        }
        if !(is_url_from_start || (url_reads_id && is_id_from_start)) {
            for (name, source) in before.lets.into_iter().filter(|(name, _)| given.lets.contains_key(name)) {
                own.lets.entry(name).or_insert(source);
            }
        }
        for (name, value) in given.poll_query {
            if is_template(&value) {
                own.poll_query.shift_remove(&name);
            } else if let Some(template) = before.poll_query.get(&name).filter(|earlier| is_template(earlier)) {
                own.poll_query.insert(name, template.clone());
            }
        }
        self.progress.own_naming = Some(own);
    }
}

fn is_template(value: &Option<Json>) -> bool {
    value.as_ref().and_then(Json::as_str).is_some_and(|text| text.contains("{{"))
}

fn admit_in_place(mut job: JobRequest, stored: &JobRequest, admission: &Admission) -> Result<CheckedJob, Invalid> {
    require(job.submit.is_some(), "submit", "is required in a job that replaces another")?;
    let group = stored.group.as_deref().map(str::trim);
    let stays = job.group.as_deref().is_none_or(|given| Some(given.trim()) == group);
    require(stays, "group", "a job stays in the group that it was registered with")?;
    job.group.clone_from(&stored.group);
    job.admit(admission)
}
