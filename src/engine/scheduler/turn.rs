//! What passes between the scheduler and the tasks that it starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tokio::sync::{mpsc, oneshot};

use crate::domain::pacing::{Grant, Report, Signal};
use crate::domain::time::Time;
use crate::domain::upstream::Lane;
use crate::store::{Claim, Claimable, Claimed, StoreError, Upstream, Want};

/// Does the work of one queue's rows.
pub trait Worker: Send + Sync + Sized + 'static {
    type Stored: Claimable;
    type Item: From<Self::Stored> + Send + 'static;

    fn run(
        self: &Arc<Self>,
        item: Self::Item,
        turn: Turn<Self>,
        slot: Slot<Self>,
    ) -> impl Future<Output = Next<Self::Item>> + Send;

    /// How many outcomes wait to be stored.
    fn unrecorded(&self) -> usize;

    /// Whether a large reply from this lane would have to wait for memory.
    fn is_out_of_room(&self, _lane: &Lane) -> bool {
        false
    }

    /// Sees to a row whose run panicked, so that it is not tried for ever.
    fn give_up(&self, turn: Turn<Self>) -> impl Future<Output = ()> + Send;
}

/// What becomes of a row after its turn.
pub enum Next<T> {
    /// It is still claimed, and due again soon.
    Stay { item: T, due: Time, bytes: usize },
    /// Its claim is gone.
    Gone,
    /// Nothing was written, so the scheduler is to give the claim back.
    Release,
}

/// The scheduler's account of a claimed row.
#[derive(Clone, Copy)]
pub struct Hold {
    pub key: i64,
    pub claim: Claim,
    pub due: Time,
    pub bytes: usize,
    pub claimed_at: Time,
}

pub enum Event<W: Worker> {
    Due(Lane, Time),
    Revoked(i64, Claim),
    /// With a time, this is every upstream there is: any other that was known from before then is gone.
    Upstreams(Vec<Upstream>, Option<Time>),
    Claimed {
        wants: Vec<Want>,
        claim: Claim,
        epoch: u64,
        result: Result<Vec<Claimed<W::Stored>>, StoreError>,
    },
    /// A row that was claimed for this node as it was written, with its key and due time.
    Handed {
        lane: Lane,
        row: (i64, Time, W::Stored),
        claim: Claim,
        epoch: u64,
    },
    Synced(Vec<(Lane, Report)>, Result<Vec<(Lane, Grant)>, StoreError>),
    Swept(Lane),
    Answered {
        lane: Lane,
        key: i64,
        sent_at: Time,
        signal: Signal,
    },
    WantsSlot(Lane, i64, oneshot::Sender<Slot<W>>),
    Done(Lane, Hold, Next<W::Item>),
}

pub struct Mailbox<W: Worker> {
    events: mpsc::UnboundedSender<Event<W>>,
    /// The `Time` until which rows that are handed over would only be given back.
    behind_until: Arc<AtomicI64>,
}

impl<W: Worker> Mailbox<W> {
    pub(super) fn new(events: mpsc::UnboundedSender<Event<W>>) -> Mailbox<W> {
        Mailbox { events, behind_until: Arc::default() }
    }

    pub fn takes_handed_rows(&self, now: Time) -> bool {
        now >= Time(self.behind_until.load(Relaxed))
    }

    pub(super) fn take_no_handed_rows_until(&self, time: Time) {
        self.behind_until.store(time.0, Relaxed);
    }

    pub fn send(&self, event: Event<W>) {
        // A scheduler that has stopped has no more use for it.
        self.events.send(event).ok();
    }
}

impl<W: Worker> Clone for Mailbox<W> {
    fn clone(&self) -> Self {
        Mailbox { events: self.events.clone(), behind_until: self.behind_until.clone() }
    }
}

/// Leave to make one request. Dropping it frees the slot.
pub struct Slot<W: Worker> {
    pub(super) mailbox: Mailbox<W>,
    pub(super) lane: Lane,
    pub(super) key: i64,
    pub(super) given_at: Time,
    pub(super) signal: Signal,
}

impl<W: Worker> Slot<W> {
    pub fn finish(mut self, signal: Signal) {
        self.signal = signal;
    }
}

impl<W: Worker> Drop for Slot<W> {
    fn drop(&mut self) {
        let (lane, key, sent_at, signal) = (self.lane.clone(), self.key, self.given_at, self.signal);
        self.mailbox.send(Event::Answered { lane, key, sent_at, signal });
    }
}

/// A row's time to run.
pub struct Turn<W: Worker> {
    pub(super) mailbox: Mailbox<W>,
    pub lane: Lane,
    pub hold: Hold,
    /// False when others have been waiting for the place that this row holds.
    pub may_stay: bool,
}

impl<W: Worker> Turn<W> {
    /// The sender is dropped if the lane is paused, or the node is stopping.
    pub fn ask_for_slot(&self) -> oneshot::Receiver<Slot<W>> {
        let (sender, receiver) = oneshot::channel();
        self.mailbox.send(Event::WantsSlot(self.lane.clone(), self.hold.key, sender));
        receiver
    }
}

impl<W: Worker> Clone for Turn<W> {
    fn clone(&self) -> Self {
        Turn { mailbox: self.mailbox.clone(), lane: self.lane.clone(), hold: self.hold, may_stay: self.may_stay }
    }
}
