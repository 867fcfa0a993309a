//! When a signed link has expired, the job polls once more for a fresh one, and keeps the parts that it has.

use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Auth, Exchange};
use crate::domain::job::part_limit::MAX_PARTS;
use crate::domain::job::progress::ReplyKind;
use crate::domain::job::retry::RETRY_WINDOW;
use crate::domain::job::stage::{Download, Fetching, LinkPoll, Tries};
use crate::domain::job::{Effects, Inputs, Job, Task};
use crate::domain::keywords::{ErrorCode, Phase};
use crate::domain::spec::link;
use crate::domain::verdict::judge::{Finding, Judged};
use crate::expression::Name;
use crate::formats::json::Json;

/// Whether the reply refuses a link that may have expired. Some stores say only that access is denied.
pub fn refuses_signed_link(answer: &Answer) -> bool {
    let reply = &answer.reply;
    if !matches!(reply.code, 400 | 401 | 403 | 404 | 410) {
        return false;
    }
    let says_expired = reply.text().to_ascii_lowercase().contains("expired");
    match (link::is_signed(&reply.url), answer.auth == Auth::Withheld) {
        (true, true) => says_expired || matches!(reply.code, 401 | 403 | 410),
        (true, false) | (false, true) => says_expired,
        (false, false) => false,
    }
}

/// What tells an item from the others in its list: the files that it links to, or else the item itself.
fn identity(item: &Json) -> Vec<String> {
    fn gather_files(value: &Json, files: &mut Vec<String>) {
        if let Some(text) = value.as_str().filter(|text| link::has_scheme(text) || text.starts_with('/')) {
            files.extend(text.split('?').next().map(String::from));
        }
        value.items().chain(value.members().map(|(_, member)| member)).for_each(|inner| gather_files(&inner, files));
    }
    let mut files = Vec::new();
    gather_files(item, &mut files);
    if files.is_empty() { vec![item.text().into()] } else { files }
}

impl Job {
    /// Plans a poll for this download's link, if one could bring a link that has not been tried.
    pub(super) fn plan_link_poll(&mut self, fetching: &mut Fetching, download: &Download, now: Time) -> bool {
        let is_from_poll = download.from.is_none() && download.page == 0;
        // A poll that moves on with each reply would not give the same reply again.
        let can_repeat = self.spec.keep_replies.is_none() && !self.spec.poll.url_reads(Name::Poll);
        let has_had_its_poll = download.has_fresh_link || fetching.has_fresh_links;
        if !is_from_poll || has_had_its_poll || !can_repeat || self.request(Task::Poll, now).is_err() {
            return false;
        }
        fetching.link_poll.get_or_insert(LinkPoll { since: now, due: now, tries: Tries::default() });
        true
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
                fetching.link_poll = retry.ok().map(|due| LinkPoll { due, ..poll });
            }
            _ => judged.add("it brings no fresh links"),
        }
        fetching.has_fresh_links = fetching.link_poll.is_none();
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

    /// Downloads are known by their place in a list, so a list in another order would double some files and skip others.
    fn lists_same_downloads(&self, answer: &Answer, now: Time) -> bool {
        let old = self.scope(now);
        let mut new = old.clone();
        new.poll = Some(answer.reply.clone());
        new.reply = Some(answer.reply.clone());
        let lists = self.spec.fetch.iter().filter(|entry| entry.from.is_none());
        lists.filter_map(|entry| entry.for_each.as_ref()).all(|for_each| {
            let items = |scope| for_each.eval(scope).ok().and_then(|list| list.items(MAX_PARTS + 1));
            let (old, new) = (items(&old).unwrap_or_default(), items(&new).unwrap_or_default());
            old.len() == new.len() && (old.len() == 1 || old.iter().map(identity).eq(new.iter().map(identity)))
        })
    }
}
