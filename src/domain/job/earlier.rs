//! The result and the parts that a resumed job's earlier runs left. They stay until a run has replaced them.

use super::effects::{Effects, PartsMove};
use super::progress::{EarlierParts, EarlierResult, Progress, ReplyKind, ShownReply, Tally};
use super::stage::Stage;
use super::{Job, replies};
use crate::domain::keywords::State;
use crate::formats::reply::Reply;

impl Progress {
    /// How many parts callers see.
    pub fn part_count(&self) -> u32 {
        match self.earlier_parts {
            None | Some(EarlierParts::SetAside(_)) => self.parts.count,
            Some(EarlierParts::OfSameWork(earlier)) => self.parts.count + earlier.count,
            Some(EarlierParts::OfOtherWork(earlier)) => earlier.count,
        }
    }

    pub(super) fn shows_other_works_parts(&self) -> bool {
        matches!(self.earlier_parts, Some(EarlierParts::OfOtherWork(_)))
    }

    /// For a resume: the new run downloads everything anew, and goes on from the replies that are kept.
    pub(super) fn retire_downloads(&mut self) {
        let downloads = self.parts.without(self.kept_replies);
        if self.earlier_parts.is_none() && downloads.count > 0 {
            self.earlier_parts = Some(EarlierParts::OfSameWork(downloads));
        }
        self.parts = self.kept_replies;
    }

    /// For a resume, after [`Progress::retire_downloads`]: the new run keeps its replies from the first one on.
    pub(super) fn retire_kept_replies(&mut self, effects: &mut Effects) {
        let kept = std::mem::take(&mut self.kept_replies);
        self.parts = Tally::default();
        self.earlier_parts = match self.earlier_parts {
            Some(EarlierParts::OfOtherWork(shown)) => {
                effects.parts_moves.push(PartsMove::DropWaitingReplies);
                Some(EarlierParts::OfOtherWork(shown))
            }
            Some(EarlierParts::OfSameWork(downloads) | EarlierParts::SetAside(downloads)) => {
                Some(EarlierParts::OfOtherWork(kept.with(downloads)))
            }
            None => (kept.count > 0).then_some(EarlierParts::OfOtherWork(kept)),
        };
    }

    /// Makes `reply` the job's `response`, unless an earlier run's stands. False if it is of no use to anyone.
    pub(super) fn show_response(&mut self, kind: ReplyKind, reply: &Reply) -> bool {
        let response = Some(replies::describe(kind, reply));
        match (&mut self.earlier_result, kind) {
            (Some(EarlierResult::Verdict { .. }), ReplyKind::Other) => return false,
            (Some(EarlierResult::Answer), ReplyKind::Other) if !reply.is_2xx() => return false,
            (Some(EarlierResult::Verdict { latest }), _) => *latest = response,
            _ => (self.response, self.earlier_result) = (response, None),
        }
        true
    }

    /// Called after every change, so that no way to a verdict or an ending can forget it.
    pub(super) fn settle_earlier_runs(&mut self, effects: &mut Effects) {
        if self.outcome().is_some() {
            self.make_way_for_verdict(effects);
        }
        let Stage::Ended(ended) = &self.stage else { return };
        match self.earlier_parts {
            Some(EarlierParts::OfSameWork(earlier)) => self.parts = self.kept_replies.with(earlier),
            Some(EarlierParts::SetAside(earlier)) => {
                // Links expire, so a second try may well get less than the first. Two runs' downloads are never mixed.
                let has_fewer = self.parts.without(self.kept_replies).count < earlier.count;
                if has_fewer && ended.state != State::Succeeded {
                    self.parts = self.kept_replies.with(earlier);
                    effects.parts_moves.push(PartsMove::RestoreSetAside);
                } else {
                    effects.parts_moves.push(PartsMove::DropSetAside);
                }
            }
            Some(EarlierParts::OfOtherWork(_)) | None => return,
        }
        self.earlier_parts = None;
    }

    fn make_way_for_verdict(&mut self, effects: &mut Effects) {
        if let Some(EarlierResult::Verdict { latest: Some(latest) }) = self.earlier_result.take() {
            self.response = Some(latest);
            effects.drops_earlier_result = true;
        }
        match self.earlier_parts {
            Some(EarlierParts::OfSameWork(earlier)) => {
                self.earlier_parts = Some(EarlierParts::SetAside(earlier));
                effects.parts_moves.push(PartsMove::SetDownloadsAside);
            }
            Some(EarlierParts::OfOtherWork(_)) => {
                self.earlier_parts = None;
                effects.parts_moves.push(PartsMove::ReplaceWithWaitingReplies);
            }
            Some(EarlierParts::SetAside(_)) | None => {}
        }
    }
}

impl Job {
    /// For a resume, while the job still has its ending and its replies.
    pub(super) fn retire_result(&mut self, effects: &mut Effects) {
        let Some(response) = self.progress.response.clone().filter(|_| self.progress.earlier_result.is_none()) else {
            return;
        };
        // The new run's polls overwrite the reply where it is, so it is copied.
        if let Some(reply) = self.reply(response.kind).filter(|_| self.progress.outcome().is_some()).cloned() {
            self.store_reply(ReplyKind::EarlierResult, reply, effects);
            self.progress.response = Some(ShownReply { kind: ReplyKind::EarlierResult, ..response });
            self.progress.earlier_result = Some(EarlierResult::Verdict { latest: None });
        } else if (200..300).contains(&response.code) {
            self.progress.earlier_result = Some(EarlierResult::Answer);
        }
    }
}
