//! `keep_replies`: each reply becomes a part exactly once, though a resumed job may be given its last one again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Job;
use super::effects::{Effects, KeptReply};
use super::fetch::describe_part;
use super::part_limit::{MAX_PARTS, too_many_parts};
use super::progress::{Keeping, Kept, Owed, ReplyKind, Tally};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Fault};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::keywords::{Failure, Outcome};
use crate::domain::verdict::detect::remaining_coding;
use crate::expression::Scope;
use crate::formats::reply::Reply;

const KEPT_REPLY_NAME: &str = "poll";

impl Kept {
    fn of(reply: &Reply) -> Kept {
        let mut hasher = DefaultHasher::new();
        reply.body.hash(&mut hasher);
        Kept { digest: hasher.finish(), size: reply.body.len() as u64 }
    }
}

fn with_poll(scope: Scope, poll: Option<&Arc<Reply>>) -> Scope {
    let last_step = scope.steps.last().map(|(_, reply)| reply);
    let reply = poll.or(scope.submit.as_ref()).or(last_step).cloned();
    Scope { poll: poll.cloned(), reply, ..scope }
}

impl Job {
    /// Whether each kept reply names the next, and one of them has come from a poll.
    fn keeps_pages(&self) -> bool {
        self.spec.keep_replies.is_some() && self.spec.poll.reads_poll && self.progress.remote.last_good_code.is_some()
    }

    /// The names that the next poll is made from.
    pub(super) fn poll_scope(&self, now: Time) -> Scope {
        match self.progress.keeping.rewinds {
            true => self.scope_after(self.reply(ReplyKind::BeforeVerdict), now),
            false => self.scope(now),
        }
    }

    /// The names as they would be if `poll` were the latest poll reply.
    pub(super) fn scope_after(&self, poll: Option<&Arc<Reply>>, now: Time) -> Scope {
        with_poll(self.scope(now), poll)
    }

    /// Called before a terminal poll reply takes the place of the one that it was asked for with.
    pub(super) fn save_cursor(&mut self, effects: &mut Effects) {
        if self.spec.keep_replies.is_none() || !self.spec.poll.reads_poll || self.progress.keeping.rewinds {
            return;
        }
        match self.reply(ReplyKind::Poll).cloned() {
            Some(previous) => self.store_reply(ReplyKind::BeforeVerdict, previous, effects),
            None => self.outdate_reply(ReplyKind::BeforeVerdict),
        }
    }

    /// Evaluates `keep_replies` over a pending or terminal reply, which `scope` holds.
    pub(super) fn keep_reply(
        &mut self,
        answer: &Answer,
        verdict: Option<Outcome>,
        scope: &Scope,
        limits: ByteLimits,
        effects: &mut Effects,
    ) -> Result<(), Failure> {
        let spec = self.spec.clone();
        let Some(keep) = &spec.keep_replies else { return Ok(()) };
        let before = self.progress.keeping;
        // This stands if anything below fails.
        self.progress.keeping.owed = Some(Owed { verdict });
        let new = Kept::of(&answer.reply);
        // Work that has succeeded has given all of its rows, whatever is said of it later.
        let earlier_verdict = before
            .verdict
            .filter(|earlier| verdict.is_some_and(|verdict| *earlier == verdict || *earlier == Outcome::Succeeded));
        let is_repeat = before.kept.is_some_and(|kept| earlier_verdict.is_some() || (before.may_repeat && kept == new));
        let kept = if is_repeat {
            before.kept
        } else if keep.eval(scope)?.is_true() {
            if let Some(coding) = remaining_coding(&answer.reply) {
                return Err(keep.failure(format!("cannot read a reply in the coding {}", excerpt(coding))));
            }
            // The answer to the same cursor has the same rows, and perhaps more.
            self.add_kept_reply(answer, before.kept.filter(|_| before.rewinds), limits, effects)?;
            Some(new)
        } else if before.rewinds && before.kept.is_some() && self.repeats_cursor(verdict, scope) {
            // The rows that were kept for this cursor are still to come again.
            self.progress.keeping = Keeping { owed: None, ..before };
            return Ok(());
        } else {
            before.kept.filter(|_| before.verdict.is_some() && verdict.is_some())
        };
        self.progress.keeping = Keeping {
            verdict: earlier_verdict.or(verdict),
            kept,
            may_repeat: is_repeat || verdict.is_some(),
            rewinds: verdict.is_some() && self.keeps_pages(),
            owed: None,
        };
        Ok(())
    }

    /// Whether the poll after the reply in `scope` would be the one that a rewound job has just sent.
    fn repeats_cursor(&self, verdict: Option<Outcome>, scope: &Scope) -> bool {
        let rewound = with_poll(scope.clone(), self.reply(ReplyKind::BeforeVerdict));
        verdict.is_some() || self.polls_alike(&rewound, &with_poll(scope.clone(), self.reply(ReplyKind::Poll)))
    }

    fn add_kept_reply(
        &mut self,
        answer: &Answer,
        replaced: Option<Kept>,
        limits: ByteLimits,
        effects: &mut Effects,
    ) -> Result<(), Failure> {
        let progress = &mut self.progress;
        let replaced = replaced.map_or(Tally::default(), |kept| Tally { count: 1, bytes: kept.size });
        let (mut parts, mut kept_replies) = (progress.parts.without(replaced), progress.kept_replies.without(replaced));
        if parts.count as usize >= MAX_PARTS {
            return Err(too_many_parts());
        }
        if let Err(Fault::Fatal(failure)) = limits.check_parts(parts.bytes + answer.size) {
            return Err(failure);
        }
        effects.kept_reply = Some(KeptReply {
            part: describe_part(KEPT_REPLY_NAME, kept_replies.count, None, answer),
            body: answer.reply.body.clone(),
            waits: progress.shows_other_works_parts(),
        });
        parts.add(answer.size);
        kept_replies.add(answer.size);
        (progress.parts, progress.kept_replies) = (parts, kept_replies);
        Ok(())
    }

    /// For a resume of the same work, whose last run had that `outcome`. `rejudges` if `status` or `rules` have changed.
    /// The failure is that of keeping the reply which ended that run.
    pub(super) fn go_on_keeping(
        &mut self,
        outcome: Option<Outcome>,
        rejudges: bool,
        limits: ByteLimits,
        now: Time,
        effects: &mut Effects,
    ) -> Result<(), Failure> {
        let Some(reply) = self.reply(ReplyKind::Poll).filter(|_| self.spec.keep_replies.is_some()).cloned() else {
            return Ok(());
        };
        let keeping = self.progress.keeping;
        if let Some(Owed { verdict }) = keeping.owed {
            let answer = Answer::plain(reply.clone());
            let mut scope = self.scope(now);
            self.read_status(&answer, &mut scope);
            self.keep_reply(&answer, verdict, &scope, limits, effects)?;
        } else if outcome.is_some() && keeping.verdict.is_none() {
            // The verdict came in the submit's reply, or before the job kept replies, or under an earlier version.
            if self.keeps_pages() {
                self.forget_polls(effects);
                return Ok(());
            }
            let kept = (self.progress.kept_replies.count > 0).then(|| Kept::of(&reply));
            self.progress.keeping = Keeping { verdict: outcome, kept, may_repeat: true, ..Keeping::default() };
        }
        let was_owed = keeping.owed.is_some();
        let keeping = &mut self.progress.keeping;
        // A new run's first poll is not conditional, so what would have been a 304 is the whole reply again.
        keeping.may_repeat |= reply.header("etag").is_some() || (was_owed && !self.spec.poll.reads_poll);
        if rejudges {
            keeping.verdict = None;
        }
        Ok(())
    }

    /// The job polls from the beginning, and nothing that its polls have brought so far is used again.
    pub(super) fn forget_polls(&mut self, effects: &mut Effects) {
        self.outdate_reply(ReplyKind::Poll);
        self.progress.keeping = Keeping::default();
        self.progress.retire_kept_replies(effects);
    }
}
