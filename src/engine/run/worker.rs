//! The scheduler's worker for jobs: gives each its run, and sees to a run that cannot be finished.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::runner::Runner;
use super::state::{ClaimedJob, Interruption};
use super::{job_run, shared};
use crate::domain::job::Task;
use crate::domain::keywords::ErrorCode;
use crate::domain::upstream::Lane;
use crate::engine::retry::retry_while_unavailable;
use crate::engine::scheduler::{AfterRun, RequestSlot, RunContext, Worker};
use crate::store::{Claim, Loaded, StoredJob};

/// So that a database which is away is not asked for the same job over and over.
const PAUSE_AFTER_STORE_ERROR: Duration = Duration::from_millis(500);

impl Worker for Runner {
    type Stored = StoredJob;
    type Item = ClaimedJob;

    async fn run(
        self: &Arc<Self>,
        job: ClaimedJob,
        context: RunContext<Self>,
        slot: RequestSlot<Self>,
    ) -> AfterRun<ClaimedJob> {
        self.metrics.lateness.observe(self.clock.now().since(context.row.due).max(0.0));
        match job_run::run(self, &context, job, slot).await {
            Ok(after) => after,
            Err(interruption) => Box::pin(self.after_interruption(&context, interruption)).await,
        }
    }

    async fn prepare(self: &Arc<Self>, job: ClaimedJob, context: RunContext<Self>) -> AfterRun<ClaimedJob> {
        match shared::prepare(self, &context, job).await {
            Ok(after) => after,
            Err(interruption) => Box::pin(self.after_interruption(&context, interruption)).await,
        }
    }

    async fn send_shared(
        self: &Arc<Self>,
        rows: Vec<(ClaimedJob, RunContext<Self>)>,
        slot: RequestSlot<Self>,
    ) -> Option<Vec<BoxFuture<'static, AfterRun<ClaimedJob>>>> {
        let poll = Arc::new(shared::send(self, &rows, slot).await?);
        let mut runs: Vec<BoxFuture<'static, AfterRun<ClaimedJob>>> = Vec::new();
        for (job, context) in rows {
            let (runner, poll) = (self.clone(), poll.clone());
            runs.push(Box::pin(async move {
                match shared::take_answer(&runner, &context, job, &poll).await {
                    Ok(after) => after,
                    Err(interruption) => Box::pin(runner.after_interruption(&context, interruption)).await,
                }
            }));
        }
        Some(runs)
    }

    fn unrecorded_outcomes(&self) -> usize {
        self.recorder.pending()
    }

    fn is_out_of_memory(&self, lane: &Lane) -> bool {
        self.memory.is_used_up(lane)
    }

    async fn mark_failed(&self, context: RunContext<Self>) {
        self.end_with_internal_error(&context, "a bug in polld stopped this job; its log has the details").await;
    }
}

impl Runner {
    /// Trouble with the database only delays a job; trouble with its data ends it.
    async fn after_interruption(&self, context: &RunContext<Self>, interruption: Interruption) -> AfterRun<ClaimedJob> {
        match interruption {
            Interruption::ClaimGone => AfterRun::ClaimGone,
            Interruption::Store(error) if error.is_transient() => {
                tokio::time::sleep(PAUSE_AFTER_STORE_ERROR).await;
                AfterRun::ReleaseClaim
            }
            Interruption::Store(error) => {
                self.end_with_internal_error(context, &format!("polld could not store or read this job: {error}"))
                    .await;
                AfterRun::ClaimGone
            }
        }
    }

    async fn end_with_internal_error(&self, context: &RunContext<Self>, why: &str) {
        let end = |loaded: &mut Loaded, claim: Option<Claim>| {
            let task = loaded.job.next_task().unwrap_or(Task::Poll);
            let is_ours = claim == Some(context.row.claim);
            Ok(is_ours.then(|| loaded.job.abandon(task, ErrorCode::InternalError.because(why), self.clock.now())))
        };
        let keys = [context.row.key];
        if let Err(error) = retry_while_unavailable(|| self.store.jobs().change(&keys, None, end)).await {
            tracing::error!(%error, why, "a job can be neither run nor ended; it waits for the next start of polld");
        }
    }
}
