//! A link that came from a source is renewed by asking for that source again. The stored source stays as it is.

use std::sync::Arc;

use http::Method;
use url::Url;

use super::hosts::host_of;
use super::links::digest_of_files;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::job::part_limit::MAX_PARTS;
use crate::domain::job::retry::RETRY_WINDOW;
use crate::domain::job::stage::{Fetching, LinkPoll, OpenDownload, PartKey, Relisting, SourceItem, Tries};
use crate::domain::job::{Inputs, Job, Task};
use crate::domain::keywords::{Failure, Outcome};
use crate::domain::spec::{Outgoing, link};
use crate::domain::verdict::judge::{Finding, Judged};
use crate::expression::Scope;
use crate::formats::reply::Reply;

impl OpenDownload {
    fn has_link_from(&self, part: PartKey) -> bool {
        self.from.is_some_and(|from| from.part == part) && !self.follows_link_of_page()
    }
}

impl Job {
    /// `None` if the source cannot be asked for again. It `awaits_poll` if its own link is signed.
    pub(super) fn plan_relisting(&mut self, from: SourceItem, now: Time) -> Option<Box<Relisting>> {
        let (part, scope) = (from.part, self.source_scope(Some(from), now));
        let (reply, item) = scope.source.clone()?;
        let entry = &self.spec.fetch[part.download.entry as usize];
        let url = (part.page > 0 || entry.from.is_some()).then(|| reply.url.to_string());
        if url.is_some() && entry.request.method != Method::GET {
            return None;
        }
        let entries = 0..self.spec.fetch.len() as u32;
        let lists = entries.filter_map(|entry| Some((entry, self.digest_of_listing(entry, part, &scope)?))).collect();
        let mut relisting = Box::new(Relisting { part, item, url, awaits_poll: false, lists });
        let request = self.relisting_request(&relisting, now).ok()?;
        relisting.awaits_poll = relisting.url.is_none() && link::is_signed(&request.url);
        Some(relisting)
    }

    /// Of the files that the source in `scope` lists for that entry. `None` if the entry is not from it, or if nothing
    /// would tell the source from another of its pages.
    fn digest_of_listing(&self, entry: u32, part: PartKey, scope: &Scope) -> Option<u64> {
        let entry = Some(&self.spec.fetch[entry as usize]).filter(|entry| entry.from == Some(part.download.entry))?;
        let is_only_page = self.spec.fetch[part.download.entry as usize].next.is_none();
        match &entry.for_each {
            Some(for_each) => Some(digest_of_files(for_each, scope, is_only_page)),
            None => is_only_page.then_some(0),
        }
    }

    /// Set while the job's [`Task::Poll`] is the request for a source.
    pub(in crate::domain::job) fn due_relisting(&self) -> Option<Box<Relisting>> {
        self.fetching()?.link_poll.as_ref()?.relisting.clone().filter(|relisting| !relisting.awaits_poll)
    }

    pub(in crate::domain::job) fn relisting_request(&mut self, of: &Relisting, now: Time) -> Result<Outgoing, Failure> {
        let (spec, key) = (self.spec.clone(), of.part.download);
        let (task, request) = (Task::Fetch(key), &spec.fetch[key.entry as usize].request);
        if let Some(url) = of.url.as_deref().and_then(|url| Url::parse(url).ok()) {
            let scope = Scope { item: of.item.clone(), ..self.scope(now) };
            // The URL has its query already, with the cursor that the scope lacks.
            return Ok(Outgoing { url: url.clone(), ..self.render(task, request, url, &scope)? });
        }
        let item = self.items(key.entry, None, now)?.and_then(|items| items.get(key.item as usize).cloned());
        self.request_after_polling(task, request, &Scope { item, ..self.scope(now) }, None)
    }

    /// If it brings no links, the old ones get their last try.
    pub(super) fn after_relisting(
        &mut self,
        mut fetching: Fetching,
        mut poll: LinkPoll,
        exchange: &Exchange,
        inputs: &mut Inputs,
    ) -> Judged {
        let (now, host) = (inputs.now, host_of(&exchange.url));
        let mut judged = match &exchange.result {
            Ok(answer) => self.judge_relisting(answer, &poll.tries),
            Err(fault) => Judged::of_fault(fault),
        };
        if matches!(judged.finding, Finding::Transient | Finding::Throttled | Finding::Outdated) {
            let deadline = poll.since.plus(RETRY_WINDOW).min(fetching.note_failing_host(host, now));
            let retry = self.plan_retry(&mut judged, &mut poll.tries, exchange, Some(deadline), inputs);
            fetching.link_poll = retry.ok().map(|due| LinkPoll { due, ..poll.clone() });
        } else {
            fetching.note_working_host(host);
        }
        if let Some(relisting) = poll.relisting.filter(|_| fetching.link_poll.is_none()) {
            let helped = fetching.open.iter_mut().filter(|open| open.has_link_from(relisting.part));
            helped.for_each(|open| open.has_fresh_link = true);
            let source = exchange.reply().filter(|_| judged.finding == Finding::Ended(Outcome::Succeeded));
            match source.is_some_and(|source| self.take_fresh_links(&mut fetching, &relisting, source, now)) {
                true => judged.add("the downloads go on with its links"),
                false => judged.add("it brings no fresh links to the same files"),
            }
        }
        self.advance(fetching, now);
        judged
    }

    fn judge_relisting(&self, answer: &Answer, tries: &Tries) -> Judged {
        self.judge_by_code(answer, tries).unwrap_or_else(|| match answer.reply.code == 202 || answer.cut.is_some() {
            true => Judged::new(Finding::Transient, "the source was asked for again, and has not come whole"),
            false => Judged::new(Finding::Ended(Outcome::Succeeded), "the source has come again"),
        })
    }

    /// False if no download gets one.
    fn take_fresh_links(&self, fetching: &mut Fetching, of: &Relisting, source: &Arc<Reply>, now: Time) -> bool {
        let scope = Scope { source: Some((source.clone(), of.item.clone())), ..self.scope(now) };
        let mut has_any = false;
        for &(index, digest) in &of.lists {
            let is_waiting = |open: &OpenDownload| open.key.entry == index && open.has_link_from(of.part);
            if !fetching.open.iter().any(is_waiting) || self.digest_of_listing(index, of.part, &scope) != Some(digest) {
                continue;
            }
            let entry = &self.spec.fetch[index as usize];
            let items = entry.for_each.as_ref().and_then(|for_each| for_each.eval(&scope).ok()?.items(MAX_PARTS));
            for open in fetching.open.iter_mut().filter(|open| is_waiting(open)) {
                let item = items.as_ref().zip(open.from).and_then(|(items, from)| items.get(from.item as usize));
                let scope = Scope { item: item.cloned(), cursor: open.cursor.clone(), ..scope.clone() };
                let url = entry.request.url(&scope, self.spec.base_url.as_ref(), Some(&source.url));
                open.fresh_url = url.and_then(Result::ok).map(String::from);
                has_any |= open.fresh_url.is_some();
            }
        }
        has_any
    }
}
