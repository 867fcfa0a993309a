//! What a commit tells the rest of its own node.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::events::stored::ClaimedDelivery;
use super::queue::claims::{Claim, Queue};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::base::trace::JobTrace;
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::domain::view::JobView;

/// Something that this node has just committed. But for `Claimed`, notices only save time: the background services find
/// the same things.
pub enum Notice {
    /// This many jobs were created.
    Registered(usize),
    JobDue(Lane, Priority, Time),
    WebhookDue(Lane, Time),
    /// The claim on this row, which may be this node's, is void.
    Revoked(Queue, i64, Claim),
    /// An early poll has been asked of the job that bears this claim, which may be this node's.
    Asked(i64, Claim),
    /// This node is to send the webhook, or give the claim back.
    Claimed(Box<ClaimedDelivery>),
    Ended(Arc<EndedJob>),
    /// Some job of this lane waits for a place under `max_active_jobs`.
    Queued(Lane),
    /// Some feed has new events.
    EventsStored,
    Upstreams(Vec<Upstream>),
}

/// A run of a job that has just ended.
pub struct EndedJob {
    pub id: JobId,
    pub lane: Lane,
    pub trace: JobTrace,
    pub began: Time,
    pub view: JobView,
}

pub type Notices = mpsc::UnboundedReceiver<Vec<Notice>>;

#[derive(Clone)]
pub struct Announcer(mpsc::UnboundedSender<Vec<Notice>>);

impl Announcer {
    pub fn new() -> (Announcer, Notices) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Announcer(sender), receiver)
    }

    pub fn announce(&self, notices: Vec<Notice>) {
        if !notices.is_empty() {
            self.0.send(notices).ok();
        }
    }
}
