//! The replies that a job keeps, and which of them it needs in memory.
//!
//! Most polls read no earlier reply, so stored ones are loaded only for a stage whose formulas read them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::progress::{ReplyKind, ShownReply};
use super::stage::Stage;
use super::{Effects, Job};
use crate::base::text::clean;
use crate::domain::spec::ReplySet;
use crate::domain::verdict::detect;
use crate::formats::reply::Reply;

/// Larger replies are loaded before a request is sent, while the job can still wait for the memory that they take.
const MAX_BYTES_LOADED_LATE: u64 = 64 * 1024;
/// A reply's headers point into the buffer that it was read with, which therefore lasts as long as the reply.
const REPLY_OVERHEAD_BYTES: usize = 9 * 1024;

pub(super) fn describe(kind: ReplyKind, reply: &Reply) -> ShownReply {
    ShownReply {
        kind,
        code: reply.code,
        content_type: reply.true_content_type().map(clean),
        coding: detect::remaining_coding(reply).map(clean),
        size: reply.body.len() as u64,
    }
}

impl Job {
    /// The stored replies that must be loaded before the job goes on.
    ///
    /// If a poll's decision leaves the job lacking any, it was made without them, and must be made again with them.
    pub fn lacking_replies(&self) -> Option<ReplySet> {
        Some(self.needed_replies() & self.unloaded).filter(|lacking| !lacking.is_empty())
    }

    fn needed_replies(&self) -> ReplySet {
        let reads = &self.spec.reply_reads;
        match self.progress.stage {
            Stage::Queued | Stage::Starting(_) => reads.ever() | self.spec.start.reply_reads,
            Stage::Polling(_) if self.progress.stored_reply_bytes() <= MAX_BYTES_LOADED_LATE => reads.in_every_stage,
            _ => reads.in_every_stage | reads.after_polling,
        }
    }

    /// Hands the job the stored replies of that set.
    pub fn give_replies(&mut self, set: ReplySet, mut stored: Vec<(ReplyKind, Arc<Reply>)>) {
        stored.retain(|(kind, _)| self.reply(*kind).is_none() && !self.progress.outdated_replies.contains(kind));
        self.replies.extend(stored);
        self.unloaded = ReplySet { start: self.unloaded.start && !set.start, poll: self.unloaded.poll && !set.poll };
    }

    /// Lets go of the replies that no expression of this stage reads. They must be stored before the job goes on.
    pub fn drop_unread_replies(&mut self) {
        let needed = self.needed_replies();
        let is_of_start = |kind: &ReplyKind| matches!(kind, ReplyKind::Submit | ReplyKind::Step(_));
        for (kind, _) in
            self.replies.extract_if(.., |(kind, _)| !if is_of_start(kind) { needed.start } else { needed.poll })
        {
            self.unloaded = self.unloaded | ReplySet { start: is_of_start(&kind), poll: !is_of_start(&kind) };
        }
    }

    /// About how much memory the replies that it holds take.
    pub fn reply_bytes(&self) -> usize {
        let replies = self.replies.iter().map(|(_, reply)| reply).chain(self.sources.iter().map(|part| &part.reply));
        replies.map(|reply| REPLY_OVERHEAD_BYTES + reply.body.len()).sum()
    }

    pub fn reply(&self, kind: ReplyKind) -> Option<&Arc<Reply>> {
        self.replies.iter().find(|(kept, _)| *kept == kind).map(|(_, reply)| reply)
    }

    /// Takes a reply that has just come.
    pub(super) fn set_response(&mut self, kind: ReplyKind, reply: &Arc<Reply>, effects: &mut Effects) {
        if !self.progress.show_response(kind, reply) {
            return;
        }
        match kind {
            ReplyKind::Poll => {
                self.progress.poll_bytes = reply.body.len() as u64;
                self.unloaded.poll = false;
                let digest = Some(self.digest_of(reply));
                if std::mem::replace(&mut self.progress.poll_digest, digest) == digest {
                    return self.hold_reply(kind, reply.clone());
                }
            }
            ReplyKind::Submit | ReplyKind::Step(_) => self.progress.start_bytes += reply.body.len() as u64,
            ReplyKind::Other | ReplyKind::BeforeVerdict | ReplyKind::EarlierResult => {}
        }
        self.store_reply(kind, reply.clone(), effects);
    }

    pub(super) fn store_reply(&mut self, kind: ReplyKind, reply: Arc<Reply>, effects: &mut Effects) {
        self.hold_reply(kind, reply.clone());
        effects.replies.push((kind, reply));
    }

    fn hold_reply(&mut self, kind: ReplyKind, reply: Arc<Reply>) {
        self.progress.outdated_replies.retain(|outdated| *outdated != kind);
        self.replies.retain(|(held, _)| *held != kind);
        self.replies.push((kind, reply));
    }

    /// The stored reply of that kind, if there is one, is not used again.
    pub(super) fn outdate_reply(&mut self, kind: ReplyKind) {
        self.replies.retain(|(held, _)| *held != kind);
        if !self.progress.outdated_replies.contains(&kind) {
            self.progress.outdated_replies.push(kind);
        }
    }

    /// Covers all of a poll reply that anyone can read back.
    fn digest_of(&self, reply: &Reply) -> u64 {
        let mut hasher = DefaultHasher::new();
        (reply.code, &reply.body, &reply.url).hash(&mut hasher);
        if self.spec.reads_poll_headers {
            reply.headers.iter().filter(|(name, _)| *name != "date").for_each(|header| header.hash(&mut hasher));
        }
        hasher.finish()
    }
}
