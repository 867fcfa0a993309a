//! What callers do to a simulated job.

use std::sync::LazyLock;

use rand::RngExt;
use serde_json::{Value, json};

use super::plan::{self, Start};
use super::story::World;
use crate::domain::http::address::AddressRule;
use crate::domain::input;
use crate::domain::job::{Effects, Job, Resume};
use crate::domain::spec::{Admission, JobRequest, Presets, ReplySet};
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
        let mut job = self.load_whole();
        if let Some(effects) = change(&mut job) {
            self.save_change(job, effects);
        }
    }

    fn load_whole(&self) -> Job {
        let mut job = self.store.load();
        self.store.load_replies(&mut job, ReplySet::ALL);
        job
    }

    /// False if it is refused.
    pub fn resume(&mut self, mend: Mend, resubmit: bool) -> bool {
        let mut job = self.load_whole();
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
}
