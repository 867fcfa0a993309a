//! One run of a job: load it, render its request, send that, have the job decide, and record the outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fetcher;
use super::runner::{ClaimedJob, Runner};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::message::Message;
use crate::domain::http::answer::{Exchange, Fault};
use crate::domain::job::history::Step;
use crate::domain::job::{Ask, Decision, Effects, Job, Task};
use crate::domain::keywords::Verdict;
use crate::domain::pacing::Signal;
use crate::domain::spec::Outgoing;
use crate::domain::upstream::Lane;
use crate::domain::verdict::quote::without_quotes;
use crate::engine::budget::memory::{MemoryPermit, Purpose};
use crate::engine::credentials::secrets::Authorization;
use crate::engine::scheduler::{AfterRun, RequestSlot, RunContext};
use crate::engine::{RETRY_STORE_AFTER, retry_while_unavailable};
use crate::store::{BlobWriter, Claim, Fence, JobWrite, Loaded, PartBytes, ResultRead, StoreError, StoredJob};
use crate::threads;

/// A job that is due again this soon keeps its claim, which saves a write and its compiling.
const KEEP_CLAIM_WITHIN: Duration = Duration::from_millis(1500);
const MAX_KEPT_BYTES: usize = 128 * 1024;
/// About how many times larger a small spec is once it is compiled.
const COMPILED_SIZE_FACTOR: usize = 4;
/// After a longer wait, a lane with a rate may make the job queue for a new slot.
const SHORT_WAIT: Duration = Duration::from_millis(50);

pub struct CompiledJob {
    pub job: Job,
    /// The ask that was on the job's row when it was loaded.
    ask: Option<Ask>,
    spec_bytes: usize,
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

/// `None` if the run has nothing to record, and gives its claim back.
type Finished = Result<Option<LastWrite>, Interruption>;

/// All that is kept of a run while its last write waits for a commit.
///
/// Hundreds of runs wait at once. The rest of each is freed first, so that the next run gets memory that is still in the
/// processor's cache.
struct LastWrite {
    write: JobWrite,
    after: AfterRun<ClaimedJob>,
    /// Stored even if the claim has been lost, because it may name paid work.
    late: Option<Box<(Task, Exchange)>>,
    _job_memory: MemoryPermit,
    _reply_memory: Option<MemoryPermit>,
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
    kept_reply_bytes: Option<PartBytes>,
    began: Instant,
}

impl<'a> JobRun<'a> {
    pub async fn run(
        runner: &'a Arc<Runner>,
        context: &'a RunContext<Runner>,
        job: ClaimedJob,
        slot: RequestSlot<Runner>,
    ) -> Result<AfterRun<ClaimedJob>, Interruption> {
        let finished = Box::pin(JobRun::do_due_task(runner, context, job, slot)).await?;
        let Some(last) = finished else { return Ok(AfterRun::ReleaseClaim) };
        let recorded = record(runner, last.write).await;
        if let (Err(_), Some(late)) = (&recorded, last.late) {
            Box::pin(keep_late(runner, context, late.0, &late.1)).await;
        }
        recorded.map(|()| last.after)
    }

    async fn do_due_task(
        runner: &'a Arc<Runner>,
        context: &'a RunContext<Runner>,
        job: ClaimedJob,
        slot: RequestSlot<Runner>,
    ) -> Finished {
        let began = Instant::now();
        let mut slot = Some(slot);
        let mut memory = runner.memory.permit(&context.lane, Purpose::Job);
        let compiled = match job {
            ClaimedJob::Compiled(compiled) => compiled,
            ClaimedJob::Stored(stored) => Box::pin(load(runner, context, stored, &mut memory, &mut slot)).await?,
        };
        let home = Lane::new(context.lane.tenant(), &compiled.job.spec.public.upstream);
        let unsaved = Effects::default();
        let mut run = JobRun {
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
        };
        if context.is_capped
            && let Some(effects) = run.compiled.job.join_queue_unless_placed()
        {
            run.unsaved = effects;
            return Ok(Some(run.finish().await));
        }
        run.load_lacking_replies().await?;
        match run.due_task() {
            None => {
                let now = run.due_moment();
                run.compiled.job.tell_held_change(now, &mut run.unsaved);
                Ok(Some(run.finish().await))
            }
            Some(Task::Fetch(_)) => {
                Box::pin(fetcher::fetch_parts(&mut run)).await?;
                Ok(Some(run.finish().await))
            }
            Some(task) => run.exchange(task).await,
        }
    }

    async fn load_lacking_replies(&mut self) -> Result<(), StoreError> {
        let Some(set) = self.compiled.job.lacking_replies() else { return Ok(()) };
        let total = self.held_bytes() + self.compiled.job.progress.stored_reply_bytes() as usize;
        wait_for_memory(&mut self.memory, total, &mut self.slot).await;
        Box::pin(self.runner.store.jobs().load_replies(&self.runner.reply_reader, &mut self.compiled.job, set)).await
    }

    fn due_task(&self) -> Option<Task> {
        let CompiledJob { job, ask, .. } = &*self.compiled;
        // An ask wakes the row even where a hint keeps the job from being polled yet, and so does held progress.
        let may_be_early = ask.is_some() || job.progress.held_change_due().is_some();
        job.next_task().filter(|_| !(may_be_early && job.progress.due() > Some(self.due_moment())))
    }

    /// Now, though a timer may fire a little before the row is due.
    fn due_moment(&self) -> Time {
        self.runner.clock.now().max(self.context.row.due)
    }

    /// A `prepare` step, the submit, a poll or the cancel. All that may take time comes before the slot is confirmed, so
    /// that a rate or a pause holds at the moment when the request leaves.
    async fn exchange(mut self, task: Task) -> Finished {
        let Some(request) = self.render_within_budget(task).await else { return Ok(Some(self.finish().await)) };
        if let Some(sent_at) = self.interrupted_send(task) {
            let why = "polld stopped, or lost its claim, while the request was under way";
            return self.conclude_unsent(task, Exchange::new(&request, sent_at, Err(Fault::Broken(why.into())))).await;
        }
        let sender = &self.runner.sender;
        let tenant = self.context.lane.tenant();
        let supplies = match sender.supplies(tenant, &self.compiled.job.spec, &request).await {
            Ok(supplies) => supplies,
            Err(fault) => {
                let exchange = Exchange::new(&request, self.runner.clock.now(), Err(fault));
                return self.conclude_unsent(task, exchange).await;
            }
        };
        let departure = match request.goes_at_most_once {
            true => Box::pin(self.store_intent_and_confirm(task, &request)).await?,
            false => self.confirm_slot().await.map(|slot| (slot, self.runner.clock.now())),
        };
        let Some((slot, sent_at)) = departure else { return Ok(None) };
        let mut reply_memory = self.runner.memory.permit(&self.context.lane, Purpose::Reply);
        let result = sender.exchange(tenant, &request, &supplies, &mut reply_memory).await;
        let exchange = Exchange::new(&request, sent_at, result);
        slot.finish(self.decide(task, &exchange, supplies.authorization.as_ref()).await?);
        if self.unsaved.kept_reply.is_some() {
            Box::pin(self.offload_kept_reply()).await;
        }
        if self.compiled.job.downloads().next().is_some() {
            Box::pin(self.choose_lane_of_next_download(&[])).await;
        }
        let late = matches!(task, Task::Start(_)).then(|| Box::new((task, exchange)));
        Ok(Some(LastWrite { late, _reply_memory: Some(reply_memory), ..self.finish().await }))
    }

    async fn offload_kept_reply(&mut self) {
        let Some(kept) = &self.unsaved.kept_reply else { return };
        let row = &self.context.row;
        let mut writer = BlobWriter::for_kept_reply(self.home.tenant(), row.key, row.claim);
        if self.runner.store.blobs().offload(&mut writer, kept.body.clone()).await {
            self.kept_reply_bytes = Some(PartBytes { blob_id: writer.blob().id, tail: Default::default() });
        }
    }

    /// `None` if the request cannot be made, of which the job has then been told.
    pub async fn render(&mut self, task: Task) -> Option<Outgoing> {
        let now = self.runner.clock.now();
        let failure = match self.run_job_code(0, |job| job.request(task, now)).await {
            Ok(request) => return Some(request),
            Err(failure) => failure,
        };
        let job = &self.compiled.job;
        let phase = job.phase(task).as_str();
        tracing::warn!(job_id = %job.id, phase, reason = failure.message, "a request cannot be made");
        let effects = self.run_job_code(0, |job| job.abandon(task, failure.clone(), now)).await;
        self.unsaved.extend(effects);
        None
    }

    /// A body's size is known only once it is rendered. One that does not fit is dropped while the job waits.
    pub async fn render_within_budget(&mut self, task: Task) -> Option<Outgoing> {
        let request = self.render(task).await?;
        let total = self.held_bytes() + request.body_bytes();
        if self.memory.try_grow_to(total) {
            return Some(request);
        }
        drop(request);
        wait_for_memory(&mut self.memory, total, &mut self.slot).await;
        self.render(task).await
    }

    pub fn held_bytes(&self) -> usize {
        self.compiled.spec_bytes + self.compiled.job.reply_bytes()
    }

    /// When an earlier run sent this very request, if it never recorded what came of it.
    fn interrupted_send(&self, task: Task) -> Option<Time> {
        self.compiled.job.progress.start.sending.in_flight_since().filter(|_| matches!(task, Task::Start(_)))
    }

    /// A slot with which a request may leave now. `None` if the lane is paused, the claim is void or the node is stopping.
    async fn confirm_slot(&mut self) -> Option<RequestSlot<Runner>> {
        let slot = match self.slot.take() {
            Some(slot) => slot,
            None => self.context.request_slot(self.context.lane.clone(), self.context.row.priority).await.ok()?,
        };
        slot.confirm().await
    }

    /// For a request that may go at most once. Gives its slot and the time in the stored intent, or `None` if it has
    /// got no slot and no intent stands.
    async fn store_intent_and_confirm(
        &mut self,
        task: Task,
        request: &Outgoing,
    ) -> Result<Option<(RequestSlot<Runner>, Time)>, Interruption> {
        // While the intent stands, a crash leaves the request in doubt. Any queueing for a slot therefore comes first.
        if self.slot.is_none() || self.began.elapsed() > SHORT_WAIT {
            let Some(slot) = self.confirm_slot().await else { return Ok(None) };
            self.slot = Some(slot);
        }
        let intended_at = self.runner.clock.now();
        self.compiled.job.begin_sending(intended_at);
        self.save(Fence::KeepClaim, None).await?;
        if let Some(slot) = self.confirm_slot().await {
            return Ok(Some((slot, intended_at)));
        }
        self.compiled.job.withdraw_sending();
        let withdrawn = self.save(Fence::KeepClaim, None).await;
        if withdrawn.is_err() {
            let unsent = Err(Fault::NotConnected("the job changed hands before the request was sent".into()));
            keep_late(self.runner, self.context, task, &Exchange::new(request, intended_at, unsent)).await;
        }
        withdrawn.map(|()| None)
    }

    async fn conclude_unsent(mut self, task: Task, exchange: Exchange) -> Finished {
        self.decide(task, &exchange, None).await?;
        Ok(Some(self.finish().await))
    }

    /// Hands the exchange to the job. Gives what it says about the upstream as a whole.
    pub async fn decide(
        &mut self,
        task: Task,
        exchange: &Exchange,
        authorization: Option<&Authorization>,
    ) -> Result<Signal, StoreError> {
        let runner = self.runner;
        let bytes = exchange.reply().map_or(0, |reply| reply.body.len());
        let kind = self.compiled.job.learning_kind(&self.home);
        let forecast = match &kind {
            Some(kind) => Box::pin(runner.kinds.forecast(kind)).await,
            None => None,
        };
        let decide =
            |job: &mut Job| runner.with_inputs(forecast.as_deref(), |inputs| job.decide(task, exchange, inputs));
        let decision = match task {
            Task::Poll if self.compiled.job.spec.has_formulas => self.decide_poll(bytes, decide).await?,
            _ => self.run_job_code(bytes, decide).await,
        };
        if let Some((kind, observation)) = kind.zip(decision.effects.observation) {
            runner.kinds.observe(&kind, observation);
        }
        if let Some(refused) = authorization.filter(|_| decision.refuses_token) {
            refused.drop_token();
        }
        self.unsaved.extend(decision.effects);
        runner.metrics.count_request(&self.home, decision.step.phase, decision.step.verdict);
        log_step(self.compiled.job.id, &self.home, &decision.step);
        Ok(decision.signal)
    }

    /// A poll that ends the polling may turn out to need stored replies. It is then decided again, with them.
    async fn decide_poll(
        &mut self,
        bytes: usize,
        decide: impl Fn(&mut Job) -> Decision,
    ) -> Result<Decision, StoreError> {
        let Runner { store, reply_reader, .. } = &**self.runner;
        loop {
            let (changed, decision) = self.run_on_copy(bytes, &decide).await;
            let Some(set) = changed.lacking_replies() else {
                self.compiled.job = changed;
                return Ok(decision);
            };
            // The reply in hand may be the only word of the ending, so an outage of the database is waited out.
            while let Err(error) = Box::pin(store.jobs().load_replies(reply_reader, &mut self.compiled.job, set)).await
            {
                if !error.is_passing() {
                    return Err(error);
                }
                tokio::time::sleep(RETRY_STORE_AFTER).await;
            }
        }
    }

    /// Runs the job's own code, which may evaluate expressions over `bytes` of a new reply.
    pub async fn run_job_code<T>(&mut self, bytes: usize, work: impl Fn(&mut Job) -> T) -> T {
        if !self.compiled.job.spec.has_formulas {
            return threads::heavy(self.held_bytes() + bytes, || work(&mut self.compiled.job));
        }
        let (changed, result) = self.run_on_copy(bytes, work).await;
        self.compiled.job = changed;
        result
    }

    /// Work that turns out to be costly is stopped and begun again, so each try is made on a copy.
    async fn run_on_copy<T>(&mut self, bytes: usize, work: impl Fn(&mut Job) -> T) -> (Job, T) {
        let job = &self.compiled.job;
        let try_on_copy = || {
            let mut copy = job.clone();
            let result = work(&mut copy);
            (copy, result)
        };
        threads::run_job_code(&self.context.lane.0, self.held_bytes() + bytes, try_on_copy).await
    }

    /// The write gives the claim back, unless the job is due again soon.
    async fn finish(mut self) -> LastWrite {
        self.slot = None;
        let messages = self.messages().await;
        let CompiledJob { job, spec_bytes, .. } = &*self.compiled;
        let reply_bytes = if job.spec.reply_reads.ever().is_empty() { 0 } else { job.reply_bytes() };
        let bytes = COMPILED_SIZE_FACTOR * spec_bytes + reply_bytes;
        let soon = self.runner.clock.now().plus(KEEP_CLAIM_WITHIN.as_secs_f64());
        let may_stay = self.context.may_keep_claim && bytes <= MAX_KEPT_BYTES;
        let priority = job.progress.priority();
        let (lane, due) = self.next_turn();
        let (write, after) = match due.filter(|due| may_stay && *due <= soon) {
            Some(due) => {
                let write = self.take_write(Fence::KeepClaim, None, messages);
                (write, AfterRun::KeepClaim { item: ClaimedJob::Compiled(self.compiled), lane, priority, due, bytes })
            }
            None => (self.take_write(Fence::ReleaseClaim, None, messages), AfterRun::ClaimGone),
        };
        LastWrite { write, after, late: None, _job_memory: self.memory, _reply_memory: None }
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
            Some(read) => Some(Box::pin(runner.result_reader.run_patiently(read)).await.1),
            None => None,
        };
        Box::pin(runner.store.jobs().messages(job, effects, read)).await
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
        write.wait_in(lane, due);
        if has_messages && webhooks.accepts_claimed_rows(clock.now()) {
            write.claim_deliveries(lease.node, lease.status().epoch);
        }
        job.drop_unread_replies();
        write
    }
}

async fn record(runner: &Runner, write: JobWrite) -> Result<(), Interruption> {
    let holds_claim = runner.recorder.run_patiently(write).await.1?;
    if holds_claim { Ok(()) } else { Err(Interruption::ClaimGone) }
}

async fn load(
    runner: &Runner,
    context: &RunContext<Runner>,
    stored: StoredJob,
    memory: &mut MemoryPermit,
    slot: &mut Option<RequestSlot<Runner>>,
) -> Result<Box<CompiledJob>, StoreError> {
    let spec_bytes = stored.spec_bytes();
    wait_for_memory(memory, spec_bytes, slot).await;
    let (job, ask) = runner.store.jobs().unseal(&runner.spec_reader, stored, &context.lane).await?;
    Ok(Box::new(CompiledJob { job, ask, spec_bytes }))
}

/// Gives the slot up if it must wait, because those who hold the memory may be waiting for a slot.
async fn wait_for_memory(memory: &mut MemoryPermit, total: usize, slot: &mut Option<RequestSlot<Runner>>) {
    if !memory.try_grow_to(total) {
        *slot = None;
        memory.grow_to(total).await;
    }
}

/// Hands the outcome of a `prepare` step or a submit to the job as it is stored, whoever has its claim.
async fn keep_late(runner: &Runner, context: &RunContext<Runner>, task: Task, exchange: &Exchange) {
    let Task::Start(step) = task else { return };
    let decide = |loaded: &mut Loaded, _: Option<Claim>| {
        let decision = runner.with_inputs(None, |inputs| loaded.job.decide_late(step, exchange, inputs));
        Ok(decision.map(|decision| decision.effects))
    };
    let keys = [context.row.key];
    retry_while_unavailable(|| runner.store.jobs().change(&keys, None, decide)).await.ok();
}

fn log_step(job_id: JobId, lane: &Lane, step: &Step) {
    let tenant = lane.tenant();
    let upstream = lane.name();
    let (phase, verdict) = (step.phase.as_str(), step.verdict.as_str());
    let Step { url, code, delay, .. } = step;
    let reason = || without_quotes(&step.reason);
    if matches!(step.verdict, Verdict::Retry | Verdict::Throttled) {
        tracing::warn!(%job_id, tenant, upstream, phase, url, code, verdict, delay, reason = reason(), "retry");
    } else {
        tracing::debug!(%job_id, tenant, upstream, phase, url, code, verdict, delay, reason = reason(), "request");
    }
}
