//! One run of a job, as the list of its steps.

use std::sync::Arc;

use super::fetcher;
use super::runner::Runner;
use super::save::LastWrite;
use super::state::{ClaimedJob, Interruption, JobRun};
use crate::domain::job::Task;
use crate::engine::scheduler::{AfterRun, RequestSlot, RunContext};

/// `None` if the run has nothing to record, and gives its claim back.
type Finished = Result<Option<LastWrite>, Interruption>;

pub async fn run(
    runner: &Arc<Runner>,
    context: &RunContext<Runner>,
    job: ClaimedJob,
    slot: RequestSlot<Runner>,
) -> Result<AfterRun<ClaimedJob>, Interruption> {
    // Boxed, so that its memory is free again during the wait for the commit.
    let Some(last) = Box::pin(do_due_task(runner, context, job, slot)).await? else {
        return Ok(AfterRun::ReleaseClaim);
    };
    last.commit(runner, context).await
}

async fn do_due_task(
    runner: &Arc<Runner>,
    context: &RunContext<Runner>,
    job: ClaimedJob,
    slot: RequestSlot<Runner>,
) -> Finished {
    let mut run = JobRun::load(runner, context, job, Some(slot)).await?;
    if run.join_queue_if_capped() {
        return Ok(Some(run.finish().await));
    }
    run.load_lacking_replies().await?;
    match run.due_task() {
        Some(Task::Fetch(_)) => Box::pin(fetcher::fetch_parts(&mut run)).await?,
        Some(task) => return make_request(run, task).await,
        None => run.tell_held_progress(),
    }
    Ok(Some(run.finish().await))
}

/// A `prepare` step, the submit, a poll or the cancel.
async fn make_request(mut run: JobRun<'_>, task: Task) -> Finished {
    let Some(request) = run.render_within_budget(task).await else { return Ok(Some(run.finish().await)) };
    let attachments = match run.gather_attachments(task, &request).await {
        Ok(attachments) => attachments,
        Err(unsent) => {
            run.decide(task, &unsent, None).await?;
            return Ok(Some(run.finish().await));
        }
    };
    let Some(departure) = run.wait_for_departure(task, &request).await? else { return Ok(None) };
    let (exchange, reply_memory) = run.send(&request, &attachments, departure.at).await;
    let signal = run.decide(task, &exchange, attachments.authorization.as_ref()).await?;
    departure.slot.finish(signal);
    follow_up(&mut run).await;
    Ok(Some(run.finish().await.after(task, exchange, reply_memory)))
}

/// What a decision may call for before it is stored.
pub async fn follow_up(run: &mut JobRun<'_>) {
    if run.unsaved.kept_reply.is_some() {
        Box::pin(run.offload_kept_reply()).await;
    }
    if run.compiled.job.downloads().next().is_some() {
        Box::pin(run.choose_lane_of_next_download(&[])).await;
    }
}
