//! What goes into the scheduler, and what comes out.
//!
//! `Item` is what a worker needs to run a row, and `Requester` is the way to answer a running row that asks for a slot. The
//! scheduler only keeps both and hands them back.

use crate::base::time::Time;
use crate::domain::pacing::{Grant, Report, Signal};
use crate::domain::upstream::{Lane, Priority, Sharing, Upstream};
use crate::store::{Claim, ClaimOrder};

pub enum SchedulerEvent<Item, Requester> {
    /// This node has stored a row that is due then, and that nobody has claimed.
    Due(Lane, Priority, Time),
    /// The database shows when the earliest unclaimed row of each of these lanes and priorities is due.
    Discovered(Vec<(Lane, Priority, Time)>),
    /// The claim on the row with this key is void.
    Revoked(i64, Claim),
    /// The row with this key has an ask on it, which its job gets only by being claimed anew.
    Asked(i64, Claim),
    UpstreamsChanged(Vec<Upstream>),
    /// Every upstream that is stored. Any other that was known from before `as_of` has been deleted.
    AllUpstreams {
        upstreams: Vec<Upstream>,
        as_of: Time,
    },
    /// The answer to [`Command::Claim`].
    Claimed {
        lanes: Vec<ClaimedLane<Item>>,
        claim: Claim,
        epoch: u64,
    },
    ClaimFailed(Vec<ClaimOrder>),
    /// The answer to [`Command::Reload`]. A row has no data if its claim is void, or it could not be read.
    Reloaded(Vec<(Lane, ClaimedRow, Option<NewRow<Item>>)>),
    /// A webhook was claimed for this node by the transaction that wrote it.
    ClaimedOnWrite {
        lane: Lane,
        row: NewRow<Item>,
        claim: Claim,
        epoch: u64,
    },
    /// The answer to [`Command::SyncPaces`].
    Synced(Vec<(Lane, Grant)>),
    SyncFailed(Vec<(Lane, Report)>),
    /// The answer to [`Command::ExpirePausedJobs`]: when the next job of each lane runs out of time, if any does.
    Expired(Vec<(Lane, Time)>),
    /// A running row wants to send one more request. The requester is dropped if it cannot have a slot.
    SlotRequested {
        lane: Lane,
        priority: Priority,
        key: i64,
        requester: Requester,
    },
    /// A request is ready to leave, and trades its slot for one that is good at this moment.
    ReadyToSend {
        slot: Slot,
        requester: Requester,
    },
    SlotReturned {
        slot: Slot,
        signal: Signal,
    },
    /// The answer to [`Command::Run`] and [`Command::Prepare`], and for each row of [`Command::RunShared`].
    RunEnded {
        lane: Lane,
        row: ClaimedRow,
        after: AfterRun<Item>,
    },
}

pub enum Command<Item, Requester> {
    /// Run the row, whose first request has `slot`.
    Run {
        row: ClaimedRow,
        item: Item,
        slot: Slot,
        may_keep_claim: bool,
        /// The lane has `max_active_jobs`.
        is_capped: bool,
    },
    /// Find out with whom the row's poll may share a request. Nothing is sent.
    Prepare {
        lane: Lane,
        row: ClaimedRow,
        item: Item,
    },
    /// Send one request for all of these rows, and then run each with its part of the reply.
    RunShared {
        rows: Vec<SharedRow>,
        /// One for each row.
        items: Vec<Item>,
        slot: Slot,
    },
    GiveSlot {
        slot: Slot,
        requester: Requester,
    },
    Claim {
        orders: Vec<ClaimOrder>,
        epoch: u64,
    },
    /// Read these rows, which were parked.
    Reload(Vec<(Lane, ClaimedRow)>),
    /// Give these claims back, and then report each row as [`SchedulerEvent::Due`].
    Release(Vec<(Lane, ClaimedRow)>),
    SyncPaces(Vec<(Lane, Report)>),
    /// Time out the jobs of each lane whose `max_wait` has passed since the time given, when its pause began.
    ExpirePausedJobs(Vec<(Lane, Time)>),
    /// Until then, a row that is claimed on writing would only be given back.
    RefuseClaimedRowsUntil(Time),
}

/// How things stand outside the scheduler during one round.
pub struct Conditions<'a> {
    pub now: Time,
    pub has_lease: bool,
    /// Changes when the node has lost all its claims.
    pub epoch: u64,
    pub is_stopping: bool,
    /// Other nodes share the database.
    pub has_peers: bool,
    pub unrecorded_outcomes: usize,
    /// Whether a large reply from the lane would have to wait for memory.
    pub is_out_of_memory: &'a dyn Fn(&Lane) -> bool,
}

pub trait SlotRequester {
    /// A slot that went to it now would be wasted.
    fn has_given_up(&self) -> bool;
}

/// The scheduler's account of one request that may be sent.
#[derive(Clone)]
pub struct Slot {
    pub lane: Lane,
    pub priority: Priority,
    pub key: i64,
    pub given_at: Time,
    /// The lane has a set rate, so the request may leave only after [`SchedulerEvent::ReadyToSend`] has been answered.
    pub needs_confirming: bool,
    /// It is the answer to [`SchedulerEvent::ReadyToSend`].
    pub is_confirmed: bool,
}

pub struct ClaimedLane<Item> {
    pub lane: Lane,
    pub priority: Priority,
    pub rows: Vec<NewRow<Item>>,
    /// When the earliest unclaimed row of that lane and priority is due, or a little sooner.
    pub next_due: Option<Time>,
    pub upstream: Option<Upstream>,
}

/// A row that has just been claimed.
pub struct NewRow<Item> {
    pub key: i64,
    pub due: Time,
    pub bytes: usize,
    pub item: Item,
}

/// The scheduler's account of a claimed row.
#[derive(Clone, Copy)]
pub struct ClaimedRow {
    pub key: i64,
    pub claim: Claim,
    pub priority: Priority,
    pub due: Time,
    pub bytes: usize,
    pub claimed_at: Time,
}

pub struct SharedRow {
    pub row: ClaimedRow,
    pub may_keep_claim: bool,
}

/// What becomes of a row after it has run.
pub enum AfterRun<Item> {
    /// It is still claimed, and due again soon, perhaps in another lane.
    KeepClaim { item: Item, lane: Lane, priority: Priority, due: Time, bytes: usize },
    /// It is still claimed, and is to be read again before it is due.
    Park { lane: Lane, priority: Priority, due: Time },
    /// It is ready for its poll, which is its own unless it has `sharing`.
    Prepared { item: Item, sharing: Option<Sharing>, bytes: usize },
    /// The worker's write gave the claim back, or found it void.
    ClaimGone,
    /// Nothing was written, so the scheduler is to give the claim back.
    ReleaseClaim,
}
