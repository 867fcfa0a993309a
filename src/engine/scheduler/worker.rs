//! What the tasks that run rows see of the scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::messages::{AfterRun, ClaimedRow, NewRow, SchedulerEvent, Slot, SlotRequester};
use super::parking::MAX_PARKED_ROWS;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::pacing::Signal;
use crate::domain::upstream::{Lane, Priority};
use crate::store::{Claim, Claimable};

/// A slot that is younger than this is used without asking the scheduler again, unless its lane has a set rate.
const FRESH_SLOT: Duration = Duration::from_millis(20);

/// Does the work of one queue's rows.
pub trait Worker: Send + Sync + Sized + 'static {
    type Stored: Claimable;
    type Item: From<Self::Stored> + Send + 'static;

    fn run(
        self: &Arc<Self>,
        item: Self::Item,
        context: RunContext<Self>,
        slot: RequestSlot<Self>,
    ) -> impl Future<Output = AfterRun<Self::Item>> + Send;

    /// Finds out with whom a row's poll may share a request. Only rows of [`Priority::SharedPoll`] come here.
    fn prepare(
        self: &Arc<Self>,
        item: Self::Item,
        context: RunContext<Self>,
    ) -> impl Future<Output = AfterRun<Self::Item>> + Send {
        std::future::ready(AfterRun::Prepared { item, sharing: None, bytes: context.row.bytes })
    }

    /// Sends one request for rows that were prepared to share it. Gives the run of each, in their order, or `None` if
    /// the request may not leave.
    fn send_shared(
        self: &Arc<Self>,
        _rows: Vec<(Self::Item, RunContext<Self>)>,
        _slot: RequestSlot<Self>,
    ) -> impl Future<Output = Option<Vec<BoxFuture<'static, AfterRun<Self::Item>>>>> + Send {
        async { None }
    }

    /// How many outcomes wait to be stored.
    fn unrecorded_outcomes(&self) -> usize;

    /// Whether a large reply from this lane would have to wait for memory.
    fn is_out_of_memory(&self, _lane: &Lane) -> bool {
        false
    }

    /// Ends a row whose run panicked, so that it is not tried for ever.
    fn mark_failed(&self, context: RunContext<Self>) -> impl Future<Output = ()> + Send;
}

pub(super) type Requester<W> = oneshot::Sender<RequestSlot<W>>;
pub(super) type WorkerEvent<W> = SchedulerEvent<<W as Worker>::Item, Requester<W>>;

impl<W: Worker> SlotRequester for Requester<W> {
    fn has_given_up(&self) -> bool {
        self.is_closed()
    }
}

pub(super) fn new_row<W: Worker>(key: i64, due: Time, stored: W::Stored) -> NewRow<W::Item> {
    NewRow { key, due, bytes: stored.bytes(), item: stored.into() }
}

/// The way to send events to a scheduler.
pub struct SchedulerHandle<W: Worker>(Arc<Link<W>>);

struct Link<W: Worker> {
    events: mpsc::UnboundedSender<WorkerEvent<W>>,
    clock: Clock,
    /// The `Time` until which rows that are claimed on writing would only be given back.
    refuses_claimed_rows_until: AtomicI64,
    /// As of the latest round.
    parked_rows: AtomicUsize,
}

impl<W: Worker> SchedulerHandle<W> {
    pub(super) fn new(events: mpsc::UnboundedSender<WorkerEvent<W>>, clock: Clock) -> Self {
        let (refuses_claimed_rows_until, parked_rows) = Default::default();
        SchedulerHandle(Arc::new(Link { events, clock, refuses_claimed_rows_until, parked_rows }))
    }

    pub fn send(&self, event: WorkerEvent<W>) {
        // A scheduler that has stopped has no more use for it.
        self.0.events.send(event).ok();
    }

    /// Hands over a row that was claimed for this node, in that epoch of its lease, as it was written.
    pub fn send_claimed_row(&self, lane: Lane, key: i64, due: Time, stored: W::Stored, claim: Claim, epoch: u64) {
        self.send(SchedulerEvent::ClaimedOnWrite { lane, row: new_row::<W>(key, due, stored), claim, epoch });
    }

    /// Whether it is of use to claim a row for this node as it is written.
    pub fn accepts_claimed_rows(&self, now: Time) -> bool {
        now >= Time(self.0.refuses_claimed_rows_until.load(Relaxed))
    }

    pub(super) fn note_parked_rows(&self, count: usize) {
        self.0.parked_rows.store(count, Relaxed);
    }

    pub(super) fn refuse_claimed_rows_until(&self, time: Time) {
        self.0.refuses_claimed_rows_until.store(time.0, Relaxed);
    }
}

impl<W: Worker> Clone for SchedulerHandle<W> {
    fn clone(&self) -> Self {
        SchedulerHandle(self.0.clone())
    }
}

/// The permission to send one request, counted against the node's and the lane's limits until it is dropped.
pub struct RequestSlot<W: Worker> {
    handle: SchedulerHandle<W>,
    /// `None` once it has gone back to the scheduler.
    slot: Option<Slot>,
    signal: Signal,
}

impl<W: Worker> RequestSlot<W> {
    pub(super) fn new(handle: SchedulerHandle<W>, slot: Slot) -> Self {
        RequestSlot { handle, slot: Some(slot), signal: Signal::NotSent }
    }

    /// Waits until the request may leave. Pauses and rates count from the moment of sending, so this comes after all
    /// else that a request waits for. Gives `None` if the lane is paused, the claim is void or the node is stopping.
    pub async fn confirm(mut self) -> Option<Self> {
        let slot = self.slot.as_ref()?;
        if !slot.needs_confirming && self.handle.0.clock.now() < slot.given_at + FRESH_SLOT {
            return Some(self);
        }
        loop {
            let (requester, answer) = oneshot::channel();
            self.handle.send(SchedulerEvent::ReadyToSend { slot: self.slot.take()?, requester });
            self = answer.await.ok()?;
            // A slot that was too old is answered with a new one, which is then confirmed in turn.
            if self.slot.as_ref()?.is_confirmed {
                return Some(self);
            }
        }
    }

    /// Frees the slot, and tells the lane's pace what came of the request.
    pub fn finish(mut self, signal: Signal) {
        self.signal = signal;
    }
}

impl<W: Worker> Drop for RequestSlot<W> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.handle.send(SchedulerEvent::SlotReturned { slot, signal: self.signal });
        }
    }
}

/// What a worker knows of the row that it runs, and its way to ask for further slots.
pub struct RunContext<W: Worker> {
    pub(super) handle: SchedulerHandle<W>,
    pub lane: Lane,
    pub row: ClaimedRow,
    /// False when others have been waiting for the place that this row holds.
    pub may_keep_claim: bool,
    /// The lane has `max_active_jobs`.
    pub is_capped: bool,
}

impl<W: Worker> RunContext<W> {
    pub fn has_room_to_park(&self) -> bool {
        self.handle.0.parked_rows.load(Relaxed) < MAX_PARKED_ROWS
    }

    /// The sender is dropped if the lane is paused, the claim is void or the node is stopping.
    pub fn request_slot(&self, lane: Lane, priority: Priority) -> oneshot::Receiver<RequestSlot<W>> {
        let (requester, answer) = oneshot::channel();
        self.handle.send(SchedulerEvent::SlotRequested { lane, priority, key: self.row.key, requester });
        answer
    }
}

impl<W: Worker> Clone for RunContext<W> {
    fn clone(&self) -> Self {
        RunContext { handle: self.handle.clone(), lane: self.lane.clone(), ..*self }
    }
}
