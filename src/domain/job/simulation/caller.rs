//! What callers do to a simulated job.

use std::sync::LazyLock;

use rand::RngExt;
use serde_json::{Value, json};

use super::node::answer;
use super::plan::{self, Start};
use super::vendor::Mood;
use super::world::{InFlight, World};
use crate::domain::http::address::AddressRule;
use crate::domain::input;
use crate::domain::job::{Effects, Job, Rerun, Resume};
use crate::domain::spec::{Admission, JobRequest, Presets};
use crate::formats::json::Json;

/// What a resume changes.
#[derive(Clone, Copy, Debug)]
pub enum Mend {
    Nothing,
    /// Limits that no job reaches.
    Patience,
    /// The id of the work that the job has, or that a submit in doubt has started.
    SameId,
    OtherId,
    OtherUrl,
    NewFile,
    NewOrigin {
        gives_key: bool,
    },
}

pub fn with_admission<T>(work: impl FnOnce(&Admission) -> T) -> T {
    static PRESETS: LazyLock<Presets> = LazyLock::new(Presets::built_in);
    let addresses = AddressRule { local: false, allowed: Vec::new() };
    work(&Admission { addresses: &addresses, presets: &PRESETS, has_public_url: true })
}

pub fn read_job(job: &Value) -> JobRequest {
    input::read(&Json::parse(job.to_string().into()).unwrap()).unwrap()
}

impl World {
    /// Works a change out on the job as it is stored. `None` from `change` leaves it as it is.
    pub fn change(&mut self, change: impl FnOnce(&mut Job) -> Option<Effects>) {
        let mut job = self.store.load_to_change();
        if let Some(effects) = change(&mut job) {
            self.save_change(job, effects);
        }
    }

    /// False if it is refused.
    pub fn resume(&mut self, mend: Mend, resubmit: bool) -> bool {
        let mut job = self.store.load_to_change();
        let fresh = job.progress.run;
        let named = match mend {
            Mend::SameId => self.checks.named_work(&self.vendor),
            Mend::OtherId | Mend::OtherUrl => Some(self.vendor.add_work(None, &mut self.rng)),
            _ => None,
        };
        let overlay = match (mend, named) {
            (Mend::Patience, _) => json!({"strategy": {"max_wait": null, "max_attempts": 1000}}),
            (Mend::OtherUrl, Some(work)) => json!({"poll": {"url": self.plan.poll_url(&work.to_string())}}),
            (_, Some(work)) if self.rng.random() => json!({"remote_id": work.to_string()}),
            (_, Some(work)) => json!({"remote_id": work.to_string(), "poll": {"url": self.plan.poll_url("remote_id")}}),
            (Mend::NewFile, _) if self.plan.start == Start::Uploads => json!({"files": {"input": plan::file(fresh)}}),
            (Mend::NewOrigin { gives_key }, _) => json!({
                "base_url": format!("https://{fresh}.b.example"),
                "headers": {"X-Key": gives_key.then(|| format!("key-{fresh}"))},
            }),
            _ => json!({}),
        };
        // Work that is named needs no submit.
        let resume = Resume { overlay: read_job(&overlay), resubmit: resubmit && named.is_none() };
        let stored = self.store.request.clone();
        let resumed = with_admission(|admission| job.resume(resume, stored, admission, self.limits, None, self.now));
        self.log.push(format!("  {overlay}: {:?}", resumed.as_ref().err()));
        let Ok(effects) = resumed else { return false };
        self.checks.note_resume(named, overlay["files"]["input"]["id"].as_str(), &self.vendor);
        self.save_change(job, effects);
        true
    }

    /// False if it is refused.
    pub fn rerun(&mut self, force: bool) -> bool {
        let mut job = self.store.load_to_change();
        let change = match self.plan.start {
            Start::Uploads if self.rng.random() => json!({"files": {"input": plan::file(job.progress.run)}}),
            _ => json!({}),
        };
        let had_verdict = job.progress.outcome().is_some();
        let rerun = Rerun { change: read_job(&change), replace: false, force };
        let stored = self.store.request.clone();
        let rerun = with_admission(|admission| job.rerun(rerun, stored, admission, None, self.now));
        self.log.push(format!("  {change}: {:?}", rerun.as_ref().err()));
        let Ok(effects) = rerun else { return false };
        assert!(force || had_verdict || self.vendor.started.is_empty(), "work that may be running is started again");
        self.checks.note_rerun(change["files"]["input"]["id"].as_str());
        // A request that is still on its way arrives now, and its reply comes once the new run has left the queue.
        let late =
            self.in_flight.take().map(|sent| (self.vendor.answer(&sent.request, Mood::Slow, &mut self.rng), sent));
        self.vendor.expect_new_work();
        self.save_change(job, effects);
        if let Some((reply, sent)) = late {
            let now = self.now;
            self.change(|job| job.progress.leave_queue(now).then(Effects::default));
            self.decide(InFlight { job: None, ..sent }, Ok(answer(reply)));
        }
        true
    }
}
