//! What a run holds, and how the job's own code is run on it.

use std::sync::Arc;
use std::time::Instant;

use super::runner::Runner;
use crate::base::time::Time;
use crate::domain::job::{Ask, Effects, Job};
use crate::domain::upstream::Lane;
use crate::engine::budget::memory::MemoryPermit;
use crate::engine::scheduler::{RequestSlot, RunContext};
use crate::store::{PartBytes, StoreError, StoredJob};
use crate::threads;

pub enum ClaimedJob {
    Stored(Box<StoredJob>),
    /// It has kept its claim since its last run.
    Compiled(Box<CompiledJob>),
}

impl From<StoredJob> for ClaimedJob {
    fn from(stored: StoredJob) -> ClaimedJob {
        ClaimedJob::Stored(Box::new(stored))
    }
}

pub struct CompiledJob {
    pub job: Job,
    /// The ask that was on the job's row when it was loaded.
    pub ask: Option<Ask>,
    pub spec_bytes: usize,
    /// A download may have been begun and not finished, and so may have stored some bytes.
    pub may_have_unfinished: bool,
}

/// Why a run stops where it is.
pub enum Interruption {
    /// The claim was taken away, or has been given back with the job's ending.
    ClaimGone,
    Store(StoreError),
}

impl From<StoreError> for Interruption {
    fn from(error: StoreError) -> Interruption {
        Interruption::Store(error)
    }
}

pub struct JobRun<'a> {
    pub runner: &'a Arc<Runner>,
    pub context: &'a RunContext<Runner>,
    pub compiled: Box<CompiledJob>,
    /// The lane of the job's upstream. A job that is downloading may run in another.
    pub home: Lane,
    /// The lane in which the job is to wait for its next download, and when that is due.
    pub next_download: Option<(Lane, Time)>,
    /// What has happened to the job since it was last stored.
    pub unsaved: Effects,
    /// `None` once it has been used, or given up for a wait.
    pub slot: Option<RequestSlot<Runner>>,
    pub memory: MemoryPermit,
    /// Set if the kept reply among the unsaved effects has been put in a blob.
    pub kept_reply_bytes: Option<PartBytes>,
    pub began: Instant,
}

impl JobRun<'_> {
    pub fn held_bytes(&self) -> usize {
        self.compiled.spec_bytes + self.compiled.job.reply_bytes()
    }

    /// Runs the job's own code, which may evaluate expressions over `bytes` of a new reply.
    pub async fn run_job_code<T>(&mut self, bytes: usize, work: impl Fn(&mut Job) -> T) -> T {
        if !self.compiled.job.spec.has_formulas() {
            return threads::heavy(self.held_bytes() + bytes, || work(&mut self.compiled.job));
        }
        let (changed, result) = self.run_on_copy(bytes, work).await;
        self.compiled.job = changed;
        result
    }

    /// Work that turns out to be costly is stopped and begun again, so each try is made on a copy.
    pub async fn run_on_copy<T>(&mut self, bytes: usize, work: impl Fn(&mut Job) -> T) -> (Job, T) {
        let job = &self.compiled.job;
        let try_on_copy = || {
            let mut copy = job.clone();
            let result = work(&mut copy);
            (copy, result)
        };
        threads::run_job_code(&self.context.lane.0, self.held_bytes() + bytes, try_on_copy).await
    }
}

/// Gives the slot up if it must wait, because those who hold the memory may be waiting for a slot.
pub async fn wait_for_memory(memory: &mut MemoryPermit, total: usize, slot: &mut Option<RequestSlot<Runner>>) {
    if !memory.try_grow_to(total) {
        *slot = None;
        memory.grow_to(total).await;
    }
}
