//! What a change to a job asks of the store, beyond writing its progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::progress::{Part, Progress, ReplyKind};
use super::stage::PartKey;
use crate::base::time::Time;
use crate::domain::durations::Observation;
use crate::domain::keywords::{ErrorCode, State};
use crate::domain::spec::{JobRequest, PublicSpec};
use crate::domain::view::Event;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

#[derive(Default)]
#[must_use = "effects must be stored with the job's progress"]
pub struct Effects {
    /// Set if it has changed.
    pub listing: Option<Listing>,
    pub replies: Vec<(ReplyKind, Arc<Reply>)>,
    /// A new verdict has taken the place of the stored [`ReplyKind::EarlierResult`].
    pub drops_earlier_result: bool,
    pub part: Option<NewPart>,
    pub kept_reply: Option<KeptReply>,
    /// Made after `part` and `kept_reply` are stored, in the order in which [`PartsMove`] lists them.
    pub parts_moves: Vec<PartsMove>,
    /// The job has begun a new run, with this spec.
    pub resumed: Option<Box<JobRequest>>,
    pub events: Vec<Event>,
    /// What the poll of an adaptive job has shown. It goes to the job's kind, and is stored later.
    pub observation: Option<Observation>,
}

impl Effects {
    /// Adds the effects of a later change. Of the changes that are stored together, only one may bring a part.
    pub fn extend(&mut self, later: Effects) {
        self.listing = later.listing.or(self.listing.take());
        self.replies.retain(|(kind, _)| later.replies.iter().all(|(newer, _)| newer != kind));
        self.replies.extend(later.replies);
        self.drops_earlier_result |= later.drops_earlier_result;
        self.part = later.part.or(self.part.take());
        self.kept_reply = later.kept_reply.or(self.kept_reply.take());
        self.parts_moves.extend(later.parts_moves);
        self.resumed = later.resumed.or(self.resumed.take());
        self.events.extend(later.events);
        self.observation = later.observation.or(self.observation);
    }
}

/// What jobs are looked up by. It is stored apart from the progress, and only when it changes.
#[derive(Clone, PartialEq)]
pub struct Listing {
    pub state: State,
    pub error_code: Option<ErrorCode>,
    pub deadline: Option<Time>,
    pub finished_at: Option<Time>,
    pub remote_id: Option<String>,
    pub is_retrying: bool,
}

impl Listing {
    pub fn of(progress: &Progress, spec: &PublicSpec) -> Listing {
        Listing {
            state: progress.state(),
            error_code: progress.error().map(|error| error.code),
            deadline: progress.deadline(spec.strategy.max_wait),
            finished_at: progress.finished_at(),
            remote_id: progress.remote_id(),
            is_retrying: progress.retrying.is_some(),
        }
    }
}

/// A page that has been downloaded. Its bytes are with whoever downloaded it.
pub struct NewPart {
    pub key: PartKey,
    pub part: Part,
    /// Set if a later entry fetches `from` it, or `output` reads it.
    pub as_source: Option<SourcePart>,
}

/// A part as the entries that fetch `from` it see it.
#[derive(Clone)]
pub struct SourcePart {
    pub key: PartKey,
    pub reply: Arc<Reply>,
    pub item: Option<Json>,
}

/// A poll reply that becomes a part. It takes the place of any with the same `page`.
pub struct KeptReply {
    pub part: Part,
    pub body: Bytes,
    /// It is hidden until [`PartsMove::ReplaceWithWaitingReplies`], since the job still shows other work's parts.
    pub waits: bool,
}

/// What becomes of the parts of a job that was resumed. Those that wait or are set aside are stored, but not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartsMove {
    DropWaitingReplies,
    /// All the parts that were shown are dropped.
    ReplaceWithWaitingReplies,
    SetDownloadsAside,
    DropSetAside,
    /// The downloads that were made since are dropped.
    RestoreSetAside,
}

/// Something of each of a job's kept replies and downloads, held in memory as the store would hold them.
#[derive(Clone)]
pub struct Shelves<R, D> {
    /// These and the `waiting` ones go by their page.
    pub kept: BTreeMap<u32, R>,
    pub waiting: BTreeMap<u32, R>,
    pub downloads: BTreeMap<PartKey, D>,
    pub set_aside: BTreeMap<PartKey, D>,
}

impl<R, D> Default for Shelves<R, D> {
    fn default() -> Self {
        Shelves {
            kept: BTreeMap::new(),
            waiting: BTreeMap::new(),
            downloads: BTreeMap::new(),
            set_aside: BTreeMap::new(),
        }
    }
}

impl<R, D> Shelves<R, D> {
    pub(super) fn shelf_for(&mut self, reply: &KeptReply) -> &mut BTreeMap<u32, R> {
        if reply.waits { &mut self.waiting } else { &mut self.kept }
    }

    pub(super) fn make_moves(&mut self, moves: &[PartsMove]) {
        for parts_move in BTreeSet::from_iter(moves) {
            match parts_move {
                PartsMove::DropWaitingReplies => self.waiting.clear(),
                PartsMove::ReplaceWithWaitingReplies => {
                    self.downloads.clear();
                    self.kept = std::mem::take(&mut self.waiting);
                }
                PartsMove::SetDownloadsAside => self.set_aside.append(&mut self.downloads),
                PartsMove::DropSetAside => self.set_aside.clear(),
                PartsMove::RestoreSetAside => self.downloads = std::mem::take(&mut self.set_aside),
            }
        }
    }
}
