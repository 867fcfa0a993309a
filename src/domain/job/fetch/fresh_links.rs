//! When a signed link has expired, the job asks once more for a fresh one, and keeps the parts that it has.

use super::links::digest_of_files;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::job::progress::ReplyKind;
use crate::domain::job::retry::RETRY_WINDOW;
use crate::domain::job::stage::{Fetching, LinkPoll, OpenDownload, Relisting, Tries};
use crate::domain::job::{Effects, Inputs, Job, Task};
use crate::domain::keywords::{ErrorCode, Phase};
use crate::domain::verdict::judge::{Finding, Judged};
use crate::expression::{Name, Scope};

impl LinkPoll {
    fn at(now: Time, relisting: Option<Box<Relisting>>) -> LinkPoll {
        LinkPoll { since: now, due: now, tries: Tries::default(), relisting }
    }
}

impl Job {
    /// Gives the download as it is to be tried again, if there is a way to a link that has not been tried.
    pub(super) fn plan_fresh_link(
        &mut self,
        fetching: &mut Fetching,
        download: OpenDownload,
        now: Time,
    ) -> Option<OpenDownload> {
        if download.has_fresh_link {
            return None;
        }
        // If the request that is owed already does not help this download, it gets its own afterwards.
        if fetching.link_poll.as_ref().is_some_and(|owed| owed.relisting.is_some() || download.from.is_some()) {
            return Some(download);
        }
        let link_poll = match download.from {
            Some(from) => self.plan_relisting(from, now).map(|mut relisting| {
                relisting.awaits_poll = relisting.awaits_poll && self.can_poll_again(now);
                LinkPoll::at(now, Some(relisting))
            }),
            None => (!fetching.has_fresh_links && self.can_poll_again(now)).then(|| LinkPoll::at(now, None)),
        };
        let download = match (download.follows_link_of_page(), &link_poll) {
            (true, _) if download.seen.is_empty() => download.rewound(),
            (false, Some(_)) => download,
            _ => return None,
        };
        fetching.link_poll = fetching.link_poll.take().or(link_poll);
        Some(OpenDownload { has_fresh_link: true, ..download })
    }

    /// A poll that moves on with each reply gives the last one again only if the job has kept its cursor.
    fn can_poll_again(&mut self, now: Time) -> bool {
        let poll = &self.spec.poll;
        let moves_on = poll.url_reads(Name::Poll) || (poll.reads_poll && self.spec.keep_replies.is_some());
        (!moves_on || self.progress.keeping.rewinds) && self.request(Task::Poll, now).is_ok()
    }

    /// The verdict stands whatever this poll says. If it brings no links, the old ones get their last try.
    pub(in crate::domain::job) fn after_link_poll(
        &mut self,
        mut fetching: Fetching,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let now = inputs.now;
        let Some(mut poll) = fetching.link_poll.take() else {
            return Judged::fatal(ErrorCode::InternalError.because("no poll for fresh links was due"));
        };
        if poll.relisting.as_ref().is_some_and(|relisting| !relisting.awaits_poll) {
            return self.after_relisting(fetching, poll, exchange, inputs);
        }
        let mut judged = match &exchange.result {
            Ok(answer) => self.judge_link_poll(answer, &fetching, &poll.tries, now),
            Err(fault) => Judged::of_fault(fault),
        };
        match (&judged.finding, &exchange.result) {
            (Finding::Ended(outcome), Ok(answer)) if *outcome == fetching.outcome => {
                if self.lists_same_downloads(answer, now) {
                    self.set_response(ReplyKind::Poll, &answer.reply, effects);
                    self.items = None;
                    judged.add("the downloads go on with its links");
                } else {
                    judged.add("it lists other files than before, so its links are not used");
                }
            }
            (Finding::Transient | Finding::Throttled | Finding::Outdated, _) => {
                let deadline = Some(poll.since.plus(RETRY_WINDOW));
                let retry = self.plan_retry(&mut judged, &mut poll.tries, exchange, deadline, inputs);
                fetching.link_poll = retry.ok().map(|due| LinkPoll { due, ..poll.clone() });
            }
            _ => judged.add("it brings no fresh links"),
        }
        fetching.has_fresh_links = fetching.link_poll.is_none();
        if let Some(mut relisting) = poll.relisting.filter(|_| fetching.link_poll.is_none()) {
            relisting.awaits_poll = false;
            if self.relisting_request(&relisting, now).is_ok() {
                fetching.link_poll = Some(LinkPoll::at(now, Some(relisting)));
            }
        }
        self.advance(fetching, now);
        judged
    }

    fn judge_link_poll(&self, answer: &Answer, fetching: &Fetching, tries: &Tries, now: Time) -> Judged {
        let mut scope = self.scope(now);
        let found = self.read_status(answer, &mut scope);
        let judged = self
            .judge_by_rules(Phase::Poll, answer, tries, &scope)
            .or_else(|| self.judge_by_code(answer, tries))
            .unwrap_or_else(|| self.judge_status(answer, &found));
        // A result with no status word was known by the 202 before it, which does not come again.
        let is_wordless = matches!(&judged.finding, Finding::Fatal(failure) if failure.code == ErrorCode::NoStatus);
        match is_wordless && answer.reply.json().is_some() {
            true => Judged::new(Finding::Ended(fetching.outcome), "the reply is the result again"),
            false => judged,
        }
    }

    fn lists_same_downloads(&self, answer: &Answer, now: Time) -> bool {
        let old = self.scope(now);
        let new = Scope { poll: Some(answer.reply.clone()), reply: Some(answer.reply.clone()), ..old.clone() };
        let entries = self.spec.fetch.iter().filter(|entry| entry.from.is_none());
        let mut lists = entries.filter_map(|entry| entry.for_each.as_ref());
        lists.all(|for_each| digest_of_files(for_each, &old, true) == digest_of_files(for_each, &new, true))
    }
}
