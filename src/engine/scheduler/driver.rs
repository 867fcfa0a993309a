//! Runs a scheduler on the real clock, and carries out each of its commands on a task of its own.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::messages::{AfterRun, ClaimedLane, ClaimedRow, Command, Conditions, SchedulerEvent, SharedRow};
use super::state::Scheduler;
use super::worker::{RequestSlot, Requester, RunContext, SchedulerHandle, Worker, WorkerEvent, new_row};
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::pacing::Report;
use crate::domain::upstream::Lane;
use crate::engine::budget::fairness::FairShares;
use crate::engine::budget::memory::CLAIMED_ROWS_BYTES;
use crate::engine::lease::Lease;
use crate::engine::retry::{RETRY_STORE_AFTER, log_failure, retry_while_unavailable};
use crate::store::{Claim, ClaimOrder, Claimable, Claimed, RELEASED_PER_COMMIT, Store};

const MAX_EVENTS_PER_ROUND: usize = 4096;
/// No event says that the lease was lost or regained, so a round is run at least this often.
const CHECK_VALID_LEASE_EVERY: Duration = Duration::from_secs(1);
const CHECK_LAPSED_LEASE_EVERY: Duration = Duration::from_millis(50);
/// A commit whose connection was cut can still land for this long.
const COMMIT_IN_DOUBT_FOR: Duration = Duration::from_secs(30);

/// What a driver works with.
#[derive(Clone)]
pub struct DriverParts {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub lease: Arc<Lease>,
    pub stopping: CancellationToken,
    pub max_concurrent: usize,
    pub has_several_tenants: bool,
}

pub struct Driver<W: Worker> {
    worker: Arc<W>,
    shared: DriverParts,
    handle: SchedulerHandle<W>,
    /// Where commits run. On threads that are busy with requests, each of a claim's statements would wait its turn.
    claiming_threads: runtime::Handle,
}

impl<W: Worker> Driver<W> {
    /// The future ends once `stopping` is cancelled and nothing runs any more.
    pub fn build(worker: W, shared: DriverParts) -> (SchedulerHandle<W>, impl Future<Output = ()>) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let handle = SchedulerHandle::new(sender, shared.clock.clone());
        let driver = Arc::new(Driver {
            worker: Arc::new(worker),
            shared,
            handle: handle.clone(),
            claiming_threads: runtime::Handle::current(),
        });
        (handle, driver.run(inbox))
    }

    async fn run(self: Arc<Self>, mut inbox: mpsc::UnboundedReceiver<WorkerEvent<W>>) {
        let DriverParts { clock, lease, stopping, max_concurrent, has_several_tenants, .. } = &self.shared;
        let slots = FairShares::new(*max_concurrent, *has_several_tenants);
        let memory = FairShares::new(CLAIMED_ROWS_BYTES, *has_several_tenants);
        let mut scheduler = Scheduler::new(slots, memory, lease.status().epoch);
        let mut events = Vec::new();
        let mut is_stopping = false;
        let mut wait = Duration::ZERO;
        while !is_stopping || scheduler.is_busy() {
            tokio::select! {
                biased;
                () = stopping.cancelled(), if !is_stopping => is_stopping = true,
                () = std::future::ready(()), if wait.is_zero() => {}
                _ = inbox.recv_many(&mut events, MAX_EVENTS_PER_ROUND) => {}
                () = sleep(wait) => {}
            }
            // Each event would wake this task at once; letting the other tasks run first makes one round of many.
            tokio::task::yield_now().await;
            events.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(MAX_EVENTS_PER_ROUND));

            let lease = lease.status();
            let conditions = Conditions {
                now: clock.now(),
                has_lease: lease.is_valid,
                epoch: lease.epoch,
                is_stopping,
                has_peers: lease.has_peers,
                unrecorded_outcomes: self.worker.unrecorded_outcomes(),
                is_out_of_memory: &|lane| self.worker.is_out_of_memory(lane),
            };
            scheduler.round(events.drain(..), &conditions).for_each(|command| self.execute(command));
            self.handle.note_parked_rows(scheduler.parked_rows());

            let longest = if lease.is_valid { CHECK_VALID_LEASE_EVERY } else { CHECK_LAPSED_LEASE_EVERY };
            wait = scheduler.next_round_at().map_or(longest, |at| clock.until(at).min(longest));
        }
    }

    fn execute(self: &Arc<Self>, command: Command<W::Item, Requester<W>>) {
        match command {
            Command::Run { row, item, slot, may_keep_claim, is_capped } => {
                let context =
                    RunContext { handle: self.handle.clone(), lane: slot.lane.clone(), row, may_keep_claim, is_capped };
                let slot = RequestSlot::new(self.handle.clone(), slot);
                let (worker, own) = (self.worker.clone(), context.clone());
                let run = async move { Box::pin(worker.run(item, own, slot)).await };
                tokio::spawn(report_run(self.worker.clone(), context, run));
            }
            Command::Prepare { lane, row, item } => {
                let context = self.context_of(lane, SharedRow { row, may_keep_claim: true });
                let (worker, own) = (self.worker.clone(), context.clone());
                let run = async move { Box::pin(worker.prepare(item, own)).await };
                tokio::spawn(report_run(self.worker.clone(), context, run));
            }
            Command::RunShared { rows, items, slot } => {
                let contexts = rows.into_iter().map(|row| self.context_of(slot.lane.clone(), row)).collect();
                tokio::spawn(run_shared(
                    self.worker.clone(),
                    items,
                    contexts,
                    RequestSlot::new(self.handle.clone(), slot),
                ));
            }
            // If the requester has gone, the slot is dropped, and so returned.
            Command::GiveSlot { slot, requester } => drop(requester.send(RequestSlot::new(self.handle.clone(), slot))),
            Command::Claim { orders, epoch } => drop(self.claiming_threads.spawn(self.clone().claim(orders, epoch))),
            Command::Reload(rows) => drop(self.claiming_threads.spawn(self.clone().reload(rows))),
            Command::Release(rows) => drop(tokio::spawn(self.clone().release(rows))),
            Command::SyncPaces(reports) => drop(tokio::spawn(self.clone().sync_paces(reports))),
            Command::ExpirePausedJobs(lanes) => drop(tokio::spawn(self.clone().expire_paused_jobs(lanes))),
            Command::RefuseClaimedRowsUntil(time) => self.handle.refuse_claimed_rows_until(time),
        }
    }

    fn context_of(&self, lane: Lane, SharedRow { row, may_keep_claim }: SharedRow) -> RunContext<W> {
        RunContext { handle: self.handle.clone(), lane, row, may_keep_claim, is_capped: false }
    }

    async fn claim(self: Arc<Self>, orders: Vec<ClaimOrder>, epoch: u64) {
        let DriverParts { store, lease, .. } = &self.shared;
        let claim = Claim(rand::random());
        match store.queue().claim::<W::Stored>(&orders, lease.node, claim).await {
            Ok(answers) => {
                let lanes = orders.into_iter().zip(answers).map(|(order, Claimed { rows, next_due, upstream })| {
                    let rows = rows.into_iter().map(|(key, due, stored)| new_row::<W>(key, due, stored)).collect();
                    ClaimedLane { lane: order.lane, priority: order.priority, rows, next_due, upstream }
                });
                self.handle.send(SchedulerEvent::Claimed { lanes: lanes.collect(), claim, epoch });
            }
            Err(error) => {
                log_failure("claim due rows", &error);
                self.undo_claim_after(RETRY_STORE_AFTER, claim).await;
                self.handle.send(SchedulerEvent::ClaimFailed(orders));
                self.undo_claim_after(COMMIT_IN_DOUBT_FOR, claim).await;
            }
        }
    }

    /// A claim that ended in an error may have been committed all the same.
    async fn undo_claim_after(&self, wait: Duration, claim: Claim) {
        let DriverParts { store, lease, .. } = &self.shared;
        sleep(wait).await;
        if let Err(error) =
            retry_while_unavailable(|| store.queue().release_claim(W::Stored::QUEUE, lease.node, claim)).await
        {
            log_failure("undo a claim", &error);
        }
    }

    async fn reload(self: Arc<Self>, rows: Vec<(Lane, ClaimedRow)>) {
        let read = self.shared.store.queue().read_claimed::<W::Stored>(&claims_of(&rows)).await;
        let mut read = read.inspect_err(|error| log_failure("read parked rows", error)).unwrap_or_default();
        let with_data = |(lane, row): (Lane, ClaimedRow)| {
            let new = read.remove(&(row.key, row.claim)).map(|(due, stored)| new_row::<W>(row.key, due, stored));
            (lane, row, new)
        };
        self.handle.send(SchedulerEvent::Reloaded(rows.into_iter().map(with_data).collect()));
    }

    async fn release(self: Arc<Self>, rows: Vec<(Lane, ClaimedRow)>) {
        for rows in rows.chunks(RELEASED_PER_COMMIT) {
            let claims = claims_of(rows);
            let release = || self.shared.store.queue().release(W::Stored::QUEUE, &claims);
            if let Err(error) = retry_while_unavailable(release).await {
                log_failure("give claims back", &error);
            }
            rows.iter()
                .for_each(|(lane, row)| self.handle.send(SchedulerEvent::Due(lane.clone(), row.priority, row.due)));
        }
    }

    async fn sync_paces(self: Arc<Self>, reports: Vec<(Lane, Report)>) {
        match self.shared.store.upstreams().sync_paces(&reports).await {
            Ok(grants) => self.handle.send(SchedulerEvent::Synced(grants)),
            Err(error) => {
                log_failure("share the pace of upstreams", &error);
                self.handle.send(SchedulerEvent::SyncFailed(reports));
            }
        }
    }

    async fn expire_paused_jobs(self: Arc<Self>, lanes: Vec<(Lane, Time)>) {
        let next_deadlines = self.shared.store.queue().expire_paused_jobs(&lanes).await.unwrap_or_else(|error| {
            log_failure("time out the jobs of paused upstreams", &error);
            let retry_at = self.shared.clock.now() + RETRY_STORE_AFTER;
            lanes.into_iter().map(|(lane, _)| (lane, retry_at)).collect()
        });
        self.handle.send(SchedulerEvent::Expired(next_deadlines));
    }
}

/// In the order of their keys, in which rows are locked.
fn claims_of(rows: &[(Lane, ClaimedRow)]) -> Vec<(i64, Claim)> {
    let mut claims: Vec<_> = rows.iter().map(|(_, row)| (row.key, row.claim)).collect();
    claims.sort_unstable_by_key(|(key, _)| *key);
    claims
}

/// Once the reply is there, each row runs on a task of its own, so that a costly one holds up no other.
async fn run_shared<W: Worker>(
    worker: Arc<W>,
    items: Vec<W::Item>,
    contexts: Vec<RunContext<W>>,
    slot: RequestSlot<W>,
) {
    let rows = items.into_iter().zip(contexts.clone()).collect();
    let sent = AssertUnwindSafe(Box::pin(worker.send_shared(rows, slot))).catch_unwind().await.map_err(drop);
    match sent {
        Ok(Some(runs)) => {
            for (context, run) in contexts.into_iter().zip(runs) {
                tokio::spawn(report_run(worker.clone(), context, run));
            }
        }
        Ok(None) => contexts.into_iter().for_each(|context| report_end(context, AfterRun::ReleaseClaim)),
        Err(()) => {
            for context in contexts {
                Box::pin(AssertUnwindSafe(worker.mark_failed(context.clone())).catch_unwind()).await.ok();
                report_end(context, AfterRun::ClaimGone);
            }
        }
    }
}

async fn report_run<W: Worker>(worker: Arc<W>, context: RunContext<W>, run: impl Future<Output = AfterRun<W::Item>>) {
    let after = match AssertUnwindSafe(run).catch_unwind().await {
        Ok(after) => after,
        Err(_) => {
            Box::pin(AssertUnwindSafe(worker.mark_failed(context.clone())).catch_unwind()).await.ok();
            AfterRun::ClaimGone
        }
    };
    report_end(context, after);
}

fn report_end<W: Worker>(context: RunContext<W>, after: AfterRun<W::Item>) {
    context.handle.send(SchedulerEvent::RunEnded { lane: context.lane, row: context.row, after });
}
