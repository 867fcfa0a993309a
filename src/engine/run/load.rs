//! The first steps of a run: getting the job into memory, and finding what it is to do.

use std::sync::Arc;
use std::time::Instant;

use super::runner::Runner;
use super::state::{ClaimedJob, CompiledJob, JobRun, wait_for_memory};
use crate::base::time::Time;
use crate::domain::job::{Effects, Task};
use crate::domain::keywords::State;
use crate::domain::upstream::Lane;
use crate::engine::budget::memory::{MemoryPermit, MemoryUse};
use crate::engine::scheduler::{RequestSlot, RunContext};
use crate::store::{StoreError, StoredJob};

impl<'a> JobRun<'a> {
    pub async fn load(
        runner: &'a Arc<Runner>,
        context: &'a RunContext<Runner>,
        job: ClaimedJob,
        mut slot: Option<RequestSlot<Runner>>,
    ) -> Result<JobRun<'a>, StoreError> {
        let began = Instant::now();
        let mut memory = runner.memory.permit(&context.lane, MemoryUse::Job);
        let compiled = match job {
            ClaimedJob::Compiled(compiled) => compiled,
            ClaimedJob::Stored(stored) => Box::pin(compile(runner, context, *stored, &mut memory, &mut slot)).await?,
        };
        let (lane, upstream) = (&context.lane, &compiled.job.spec.public.upstream);
        let home = if lane.name() == upstream { lane.clone() } else { Lane::new(lane.tenant(), upstream) };
        let unsaved = Effects::default();
        Ok(JobRun {
            runner,
            context,
            compiled,
            home,
            next_download: None,
            unsaved,
            slot,
            memory,
            kept_reply_bytes: None,
            began,
        })
    }

    /// True if the job has had to join the queue under its upstream's `max_active_jobs`.
    pub fn join_queue_if_capped(&mut self) -> bool {
        let joined = if self.context.is_capped { self.compiled.job.join_queue_unless_placed() } else { None };
        joined.map(|effects| self.unsaved.extend(effects)).is_some()
    }

    pub async fn load_lacking_replies(&mut self) -> Result<(), StoreError> {
        let Some(set) = self.compiled.job.lacking_replies() else { return Ok(()) };
        let total = self.held_bytes() + self.compiled.job.progress.stored_reply_bytes() as usize;
        wait_for_memory(&mut self.memory, total, &mut self.slot).await;
        Box::pin(self.runner.store.jobs().load_replies(&self.runner.reply_reader, &mut self.compiled.job, set)).await
    }

    pub fn due_task(&self) -> Option<Task> {
        let CompiledJob { job, ask, .. } = &*self.compiled;
        // An ask wakes the row even where a hint keeps the job from being polled yet, and so does held progress.
        let may_be_early = ask.is_some() || job.progress.held_change_due().is_some();
        job.next_task().filter(|_| !(may_be_early && job.progress.due() > Some(self.due_moment())))
    }

    /// Tells of a change of progress that was held back, if its time has come.
    pub fn tell_held_progress(&mut self) {
        let now = self.due_moment();
        self.compiled.job.tell_held_change(now, &mut self.unsaved);
    }

    /// Now, though a timer may fire a little before the row is due.
    fn due_moment(&self) -> Time {
        self.runner.clock.now().max(self.context.row.due)
    }
}

async fn compile(
    runner: &Runner,
    context: &RunContext<Runner>,
    stored: StoredJob,
    memory: &mut MemoryPermit,
    slot: &mut Option<RequestSlot<Runner>>,
) -> Result<Box<CompiledJob>, StoreError> {
    let spec_bytes = stored.spec_bytes();
    wait_for_memory(memory, spec_bytes, slot).await;
    let (job, ask) = runner.store.jobs().unseal(&runner.spec_reader, stored, &context.lane).await?;
    let may_have_unfinished = job.progress.state() == State::Fetching;
    Ok(Box::new(CompiledJob { job, ask, spec_bytes, may_have_unfinished }))
}
