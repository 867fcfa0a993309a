//! What callers do to jobs that exist, one at a time or by filter.

use indexmap::IndexMap;

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::JobId;
use crate::domain::job::{Asker, Effects, Refusal, Rerun, Resume};
use crate::domain::spec::{Admission, JobRequest, Presets};
use crate::store::{Changed, Filter, Loaded, Selection};
use crate::tenants::{Permission, Principal};
use crate::threads::run_job_code;

/// How many jobs a change by filter takes at a time.
pub(super) const JOBS_PER_PAGE: usize = 500;
const REASONS_KEPT: usize = 3;

pub enum Action {
    Cancel,
    PollNow,
    Resume(Box<Resume>),
    Rerun(Box<Rerun>),
    Redeliver,
    Delete,
}

/// What came of an action on the jobs that a filter selected.
#[derive(Default)]
pub struct BulkCount {
    pub changed: usize,
    /// The action did not fit these.
    pub skipped: usize,
    /// The first few reasons for which jobs were refused, each with the number of those jobs.
    pub reasons: IndexMap<String, usize>,
}

impl BulkCount {
    fn note_refusal(&mut self, reason: &str) {
        if self.reasons.len() < REASONS_KEPT || self.reasons.contains_key(reason) {
            *self.reasons.entry(reason.to_owned()).or_default() += 1;
        }
    }
}

/// What can still be done about a job that has ended without success.
#[derive(Default)]
pub struct Remedies {
    pub can_resume: bool,
    /// A resume must send a submit, or a step, that surely was not taken.
    pub can_resubmit: bool,
    /// Without `force`.
    pub can_rerun: bool,
    pub can_cancel_upstream: bool,
}

impl Service {
    pub async fn act(&self, caller: &Principal, id: JobId, action: &Action) -> Result<(), Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let state = self.store.jobs().find(tenant, id).await?.ok_or(NO_SUCH_JOB)?.progress.state();
        self.check(tenant, action).await?;
        if matches!(action, Action::PollNow) && state.has_ended() {
            return Err(Error::Conflict(format!("the job is {state} already")));
        }
        let mut changed = self.apply(tenant, &[id.key], None, action).await?;
        let why_not = match action {
            _ if changed.count > 0 => return Ok(()),
            _ if changed.over_quota > 0 => return Err(self.refuse_over_quota(tenant)),
            Action::Redeliver => "the job has sent no webhook, nor any request of notify".into(),
            Action::Delete if state.has_ended() => "the upstream is still being told to cancel; try again later".into(),
            Action::Delete => format!("the job is {state}; cancel it first"),
            _ => return changed.refusals.pop().map_or(Ok(()), |refusal| Err(refusal.into())),
        };
        Err(Error::Conflict(why_not))
    }

    pub async fn act_on_all(&self, caller: &Principal, filter: &Filter, action: &Action) -> Result<BulkCount, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        self.check(tenant, action).await?;
        let selection = Selection { tenant, filter };
        let mut before = i64::MAX;
        let mut count = BulkCount::default();
        let mut over_quota = 0;
        let mut invalid = None;
        loop {
            let keys = self.store.search().list_keys(selection, before, JOBS_PER_PAGE).await?;
            let Some(&last) = keys.last() else { break };
            let changed = self.apply(tenant, &keys, Some(selection), action).await?;
            before = last;
            count.changed += changed.count;
            count.skipped += keys.len() - changed.count;
            over_quota += changed.over_quota;
            for refusal in changed.refusals.into_iter().map(Error::from) {
                count.note_refusal(&refusal.to_string());
                invalid = invalid.or(Some(refusal).filter(|refusal| matches!(refusal, Error::Invalid(_))));
            }
        }
        if over_quota > 0 {
            let refusal = self.refuse_over_quota(tenant);
            if count.changed == 0 {
                return Err(refusal);
            }
            count.reasons.insert(refusal.to_string(), over_quota);
        }
        // A body that fits no job is the caller's mistake, which a count of 0 would hide.
        invalid.filter(|_| count.changed == 0).map_or(Ok(count), Err)
    }

    /// The answers depend on the sealed spec, so each action is tried on a copy of the job that is not stored.
    pub async fn remedies(&self, caller: &Principal, id: JobId) -> Result<Remedies, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let loaded = self.store.jobs().load(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
        let can_rerun = loaded.job.check_rerun(false).is_ok();
        if !loaded.job.progress.state().can_resume() || loaded.job.progress.upstream_cancel().is_some() {
            return Ok(Remedies { can_rerun, ..Remedies::default() });
        }
        let try_each = || {
            let resumes =
                |resubmit| self.resume(tenant, &mut loaded.clone(), &Resume { resubmit, ..Resume::default() }).is_ok();
            let can_resume = resumes(false);
            let can_cancel_upstream = loaded.job.clone().cancel(self.clock.now()).is_ok();
            Remedies { can_resume, can_resubmit: !can_resume && resumes(true), can_rerun, can_cancel_upstream }
        };
        Ok(run_job_code(tenant, loaded.job.reply_bytes(), try_each).await)
    }

    async fn check(&self, tenant: &str, action: &Action) -> Result<(), Error> {
        let change = match action {
            Action::Resume(resume) => resume.overlay.check_amendment().map(|()| &resume.overlay)?,
            Action::Rerun(rerun) if rerun.replace => &rerun.change,
            Action::Rerun(rerun) => rerun.change.check_lasting_fields().map(|()| &rerun.change)?,
            Action::Cancel | Action::PollNow | Action::Redeliver | Action::Delete => return Ok(()),
        };
        for (index, entry) in change.notify.iter().flatten().enumerate() {
            let checked = self.check_credential(tenant, entry.credential.as_deref()).await?;
            checked.map_err(|invalid| invalid.within(format!("notify[{index}]")))?;
        }
        Ok(self.check_credential(tenant, change.credential.as_deref()).await??)
    }

    async fn apply(
        &self,
        tenant: &str,
        keys: &[i64],
        selection: Option<Selection<'_>>,
        action: &Action,
    ) -> Result<Changed, Error> {
        let counted = |count| Changed { count, ..Changed::default() };
        Ok(match action {
            Action::Cancel => {
                let cancel = |loaded: &mut Loaded, _| {
                    // Canceling an ended job's work rules out a resume for good, so a filter must ask for that.
                    let state = loaded.job.progress.state();
                    if state.has_ended() && selection.is_some_and(|chosen| !chosen.filter.states.contains(&state)) {
                        return Err(Refusal::Conflict(format!("the job is {state} already")));
                    }
                    loaded.job.cancel(self.clock.now())
                };
                self.store.jobs().change(keys, selection, cancel).await?
            }
            Action::Resume(resume) => {
                let mut resume = resume.clone();
                self.attach_files(tenant, &mut resume.overlay).await?;
                self.store
                    .jobs()
                    .change(keys, selection, |loaded, _| self.resume(tenant, loaded, &resume).map(Some))
                    .await?
            }
            Action::Rerun(rerun) => {
                let mut rerun = rerun.clone();
                self.attach_files(tenant, &mut rerun.change).await?;
                let saved = match &rerun.change.preset {
                    Some(name) => self.saved_presets_for(tenant, name).await?,
                    None => None,
                };
                let presets = saved.as_ref().unwrap_or(&self.presets);
                self.store
                    .jobs()
                    .change(keys, selection, |loaded, _| self.rerun(tenant, loaded, &rerun, presets).map(Some))
                    .await?
            }
            Action::Redeliver => counted(self.store.events().redeliver(keys, selection).await?),
            Action::Delete => counted(self.store.jobs().erase(keys, selection).await?),
            Action::PollNow => {
                self.store.jobs().ask_for_polls(keys, Asker::Caller).await?;
                counted(keys.len())
            }
        })
    }

    fn resume(&self, tenant: &str, loaded: &mut Loaded, resume: &Resume) -> Result<Effects, Refusal> {
        loaded.job.check_resumable()?;
        let stored = stored_request(loaded)?;
        let addresses = self.tenants.addresses(tenant);
        loaded.job.resume(
            resume.clone(),
            stored,
            &self.admission(&addresses),
            self.limits,
            self.new_callback(),
            self.clock.now(),
        )
    }

    fn rerun(&self, tenant: &str, loaded: &mut Loaded, rerun: &Rerun, presets: &Presets) -> Result<Effects, Refusal> {
        loaded.job.check_rerun(rerun.force)?;
        let stored = stored_request(loaded)?;
        let addresses = self.tenants.addresses(tenant);
        let admission = Admission { presets, ..self.admission(&addresses) };
        loaded.job.rerun(rerun.clone(), stored, &admission, self.new_callback(), self.clock.now())
    }

    pub async fn delete(&self, caller: &Principal, id: JobId) -> Result<(), Error> {
        self.act(caller, id, &Action::Delete).await
    }
}

fn stored_request(loaded: &mut Loaded) -> Result<JobRequest, Refusal> {
    loaded.request.take().ok_or_else(|| Refusal::Conflict("the stored job cannot be read".into()))
}
