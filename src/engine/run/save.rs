//! Storing what has happened in a run, and deciding whether the job keeps its claim.

use std::time::Duration;

use super::runner::Runner;
use super::state::{ClaimedJob, CompiledJob, Interruption, JobRun};
use crate::base::time::Time;
use crate::domain::events::message::Message;
use crate::domain::http::answer::Exchange;
use crate::domain::job::Task;
use crate::domain::upstream::{Lane, Priority};
use crate::engine::budget::memory::MemoryPermit;
use crate::engine::retry::retry_while_unavailable;
use crate::engine::scheduler::{AfterRun, HORIZON, RunContext};
use crate::store::{BlobWriter, COMPILED_SIZE_FACTOR, Claim, Fence, JobWrite, Loaded, PartBytes, ResultRead};

/// A job that is due again this soon stays in memory, which saves reading and compiling it.
const STAY_WITHIN: Duration = Duration::from_millis(1500);
pub const MAX_KEPT_BYTES: usize = 128 * 1024;

/// All that is kept of a run while its last write waits for a commit.
///
/// Hundreds of runs wait at once. The rest of each is freed first, so that the next run gets memory that is still in the
/// processor's cache.
pub struct LastWrite {
    write: JobWrite,
    after: AfterRun<ClaimedJob>,
    /// Stored even if the claim has been lost, because it may name paid work.
    late: Option<Box<(Task, Exchange)>>,
    _job_memory: MemoryPermit,
    _reply_memory: Option<MemoryPermit>,
}

impl LastWrite {
    /// Keeps what the commit needs of the exchange that the job has just decided on.
    pub fn after(self, task: Task, exchange: Exchange, reply_memory: MemoryPermit) -> LastWrite {
        let late = matches!(task, Task::Start(_)).then(|| Box::new((task, exchange)));
        LastWrite { late, _reply_memory: Some(reply_memory), ..self }
    }

    pub async fn commit(
        self,
        runner: &Runner,
        context: &RunContext<Runner>,
    ) -> Result<AfterRun<ClaimedJob>, Interruption> {
        let recorded = record(runner, self.write).await;
        if let (Err(_), Some(late)) = (&recorded, self.late) {
            Box::pin(store_late_outcome(runner, context, late.0, &late.1)).await;
        }
        recorded.map(|()| self.after)
    }
}

impl JobRun<'_> {
    /// The job stays in memory if it is due again soon. Otherwise it is parked, or else gives its claim back.
    pub async fn finish(mut self) -> LastWrite {
        self.slot = None;
        let messages = self.messages().await;
        self.compiled.job.drop_unread_replies();
        let CompiledJob { job, spec_bytes, .. } = &*self.compiled;
        let bytes = COMPILED_SIZE_FACTOR * spec_bytes + job.reply_bytes();
        let now = self.runner.clock.now();
        let may_stay = self.context.may_keep_claim && bytes <= MAX_KEPT_BYTES;
        let may_park = self.context.has_room_to_park() && !self.runner.lease.status().has_peers;
        let priority = job.priority();
        let (lane, due) = self.next_turn();
        let (write, after) = match due {
            Some(due) if may_stay && due <= now + STAY_WITHIN => {
                let write = self.take_write(Fence::KeepClaim, None, messages);
                (write, AfterRun::KeepClaim { item: ClaimedJob::Compiled(self.compiled), lane, priority, due, bytes })
            }
            Some(due) if may_park && due <= now + HORIZON => {
                (self.take_write(Fence::KeepClaim, None, messages), AfterRun::Park { lane, priority, due })
            }
            _ => (self.take_write(Fence::ReleaseClaim, None, messages), AfterRun::ClaimGone),
        };
        LastWrite { write, after, late: None, _job_memory: self.memory, _reply_memory: None }
    }

    pub async fn offload_kept_reply(&mut self) {
        let Some(kept) = &self.unsaved.kept_reply else { return };
        let row = &self.context.row;
        let mut writer = BlobWriter::for_kept_reply(self.home.tenant(), row.key, row.claim);
        if self.runner.store.blobs().offload(&mut writer, kept.body.clone()).await {
            self.kept_reply_bytes = Some(PartBytes { blob_id: writer.blob().id, tail: Default::default() });
        }
    }

    /// The lane in which the job waits for its next request, and when it is next to run.
    fn next_turn(&self) -> (Lane, Option<Time>) {
        let progress = &self.compiled.job.progress;
        let (lane, due) = match &self.next_download {
            Some((lane, due)) => (lane.clone(), Some(*due)),
            None if self.compiled.job.downloads().next().is_some() => (self.context.lane.clone(), progress.due()),
            None => (self.home.clone(), progress.due()),
        };
        (lane, due.into_iter().chain(progress.held_change_due()).min())
    }

    /// `part` has the bytes of the part among the unsaved effects, if there is one.
    pub async fn save(&mut self, fence: fn(Claim) -> Fence, part: Option<PartBytes>) -> Result<(), Interruption> {
        let messages = self.messages().await;
        record(self.runner, self.take_write(fence, part, messages)).await
    }

    /// Those of the unsaved event. The job may have had its only word of an ending, so an outage is waited out.
    async fn messages(&mut self) -> Vec<Message> {
        let (runner, job, effects) = (self.runner, &self.compiled.job, &self.unsaved);
        if effects.events.is_empty() {
            return Vec::new();
        }
        let read = match ResultRead::of(job, effects) {
            Some(read) => Some(Box::pin(runner.result_reader.run_with_retries(read)).await.1),
            None => None,
        };
        Box::pin(runner.store.jobs().messages(self.home.tenant(), job, effects, read)).await
    }

    fn take_write(&mut self, fence: fn(Claim) -> Fence, part: Option<PartBytes>, messages: Vec<Message>) -> JobWrite {
        let (lane, due) = self.next_turn();
        let part = part.or(self.kept_reply_bytes.take());
        let Runner { store, clock, webhooks, lease, .. } = &**self.runner;
        let CompiledJob { job, ask, .. } = &mut *self.compiled;
        let effects = std::mem::take(&mut self.unsaved);
        let has_messages = !messages.is_empty();
        let mut write =
            store.jobs().job_write(job, effects, messages, &self.home, fence(self.context.row.claim), *ask, part);
        // A run that began with a poll makes only this one write, so the row is still as the context says.
        let was = (&self.context.lane, self.context.row.priority);
        write.is_routine = was == (&lane, job.priority()) && matches!(was.1, Priority::Poll | Priority::SharedPoll);
        write.wait_in(lane, due);
        if has_messages && webhooks.accepts_claimed_rows(clock.now()) {
            write.claim_deliveries(lease.node, lease.status().epoch);
        }
        write
    }
}

async fn record(runner: &Runner, write: JobWrite) -> Result<(), Interruption> {
    let holds_claim = runner.recorder.run_with_retries(write).await.1?;
    if holds_claim { Ok(()) } else { Err(Interruption::ClaimGone) }
}

/// Hands the outcome of a `prepare` step or a submit to the job as it is stored, whoever has its claim.
pub async fn store_late_outcome(runner: &Runner, context: &RunContext<Runner>, task: Task, exchange: &Exchange) {
    let Task::Start(step) = task else { return };
    let decide = |loaded: &mut Loaded, _: Option<Claim>| {
        let decision = runner.with_inputs(None, |inputs| loaded.job.decide_late(step, exchange, inputs));
        Ok(decision.map(|decision| decision.effects))
    };
    let keys = [context.row.key];
    retry_while_unavailable(|| runner.store.jobs().change(&keys, None, decide)).await.ok();
}
