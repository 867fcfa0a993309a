//! A poll that asks after many jobs: each job is prepared, one request is sent, and each job decides by itself.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::job_run::follow_up;
use super::runner::Runner;
use super::save::MAX_KEPT_BYTES;
use super::state::{ClaimedJob, Interruption, JobRun};
use crate::domain::http::answer::Fault;
use crate::domain::job::{Job, SharedAnswer, Task};
use crate::domain::keywords::Verdict;
use crate::engine::budget::memory::{MemoryPermit, MemoryUse};
use crate::engine::credentials::secrets::Authorization;
use crate::engine::scheduler::{AfterRun, RequestSlot, RunContext};
use crate::store::COMPILED_SIZE_FACTOR;
use crate::threads::run_job_code;

/// A shared request that has been made. It lasts until the last of its jobs is stored.
pub struct SharedPoll {
    answer: SharedAnswer,
    authorization: Option<Authorization>,
    /// The first job to decide hands it back, with what the reply says about the upstream.
    slot: Mutex<Option<RequestSlot<Runner>>>,
    /// The request has stood in for one job's poll, so each further one is a request saved.
    has_served: AtomicBool,
    _reply_memory: MemoryPermit,
}

/// A job that is too large to wait in memory polls by itself.
pub async fn prepare(
    runner: &Arc<Runner>,
    context: &RunContext<Runner>,
    job: ClaimedJob,
) -> Result<AfterRun<ClaimedJob>, Interruption> {
    if matches!(&job, ClaimedJob::Stored(stored) if COMPILED_SIZE_FACTOR * stored.spec_bytes() > MAX_KEPT_BYTES) {
        return Ok(AfterRun::Prepared { item: job, sharing: None, bytes: context.row.bytes });
    }
    let mut run = JobRun::load(runner, context, job, None).await?;
    let job = &run.compiled.job;
    let is_small = job.lacking_replies().is_none() || job.progress.stored_reply_bytes() <= MAX_KEPT_BYTES as u64;
    // A row is also woken by an ask that a hint holds back, and to tell of progress.
    let is_for_poll = job.progress.due() <= Some(context.row.due);
    let mut sharing = None;
    if is_small && is_for_poll {
        run.load_lacking_replies().await?;
        let (job, now) = (&run.compiled.job, runner.clock.now());
        sharing = run_job_code(&context.lane.0, run.held_bytes(), || job.sharing(now)).await;
    }
    let bytes = COMPILED_SIZE_FACTOR * run.compiled.spec_bytes + run.compiled.job.reply_bytes();
    Ok(AfterRun::Prepared { item: ClaimedJob::Compiled(run.compiled), sharing, bytes })
}

/// `None` if the request may not leave after all.
pub async fn send(
    runner: &Runner,
    rows: &[(ClaimedJob, RunContext<Runner>)],
    slot: RequestSlot<Runner>,
) -> Option<SharedPoll> {
    let mut jobs: Vec<&Job> = Vec::new();
    for (job, context) in rows {
        runner.metrics.lateness.observe(runner.clock.now().since(context.row.due).max(0.0));
        if let ClaimedJob::Compiled(compiled) = job {
            jobs.push(&compiled.job);
        }
    }
    // The jobs agree on all that makes the request, so the first speaks for them.
    let (first, lane) = (*jobs.first()?, &rows.first()?.1.lane);
    let ids: Vec<_> = jobs.iter().filter_map(|job| job.progress.remote.id.clone()).collect();
    let now = runner.clock.now();
    let ready = match run_job_code(&lane.0, 0, || first.shared_request(&ids, now)).await {
        Ok(request) => {
            let attachments = runner.sender.attachments(lane.tenant(), &first.spec, &request).await;
            attachments.map(|attachments| (request, attachments))
        }
        Err(failure) => Err(Fault::Fatal(failure)),
    };
    let mut memory = runner.memory.permit(lane, MemoryUse::Reply);
    let (slot, at, result, authorization) = match ready {
        Ok((request, attachments)) => {
            let slot = slot.confirm().await?;
            let at = runner.clock.now();
            runner.metrics.shared_polls.inc();
            let result = runner.sender.exchange(lane.tenant(), &request, &attachments, &mut memory).await;
            (slot, at, result, attachments.authorization)
        }
        Err(fault) => (slot, now, Err(fault), None),
    };
    let bytes = result.as_ref().map_or(0, |answer| answer.reply.body.len());
    let answer = run_job_code(&lane.0, bytes, || first.split_answer(at, result.clone())).await;
    let (slot, has_served) = (Mutex::new(Some(slot)), AtomicBool::new(false));
    Some(SharedPoll { answer, authorization, slot, has_served, _reply_memory: memory })
}

pub async fn take_answer(
    runner: &Arc<Runner>,
    context: &RunContext<Runner>,
    job: ClaimedJob,
    poll: &SharedPoll,
) -> Result<AfterRun<ClaimedJob>, Interruption> {
    let mut run = JobRun::load(runner, context, job, None).await?;
    if let Some(own) = run.render(Task::Poll).await {
        let job = &run.compiled.job;
        let exchange = run_job_code(&context.lane.0, 0, || job.shared_exchange(&own, &poll.answer)).await;
        let (signal, step) = run.decide_uncounted(Task::Poll, &exchange, poll.authorization.as_ref()).await?;
        let slot = poll.slot.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(slot) = slot {
            slot.finish(signal);
            runner.metrics.count_request(&run.home, step.phase, step.verdict);
        }
        let is_answered =
            !matches!(step.verdict, Verdict::Retry | Verdict::Throttled) && !run.compiled.job.owes_own_poll();
        if is_answered && poll.has_served.swap(true, Relaxed) {
            runner.metrics.count_saved_request(&run.home);
        }
        follow_up(&mut run).await;
    }
    run.finish().await.commit(runner, context).await
}
