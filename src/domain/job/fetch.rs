//! From the upstream's verdict to the job's end: the parts to download, page by page.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rand::Rng;

use super::judge::{Finding, Judged, RETRY_WINDOW};
use super::progress::{Download, Fetching, Part, Source};
use super::{Answer, Fault, Job};
use crate::domain::expression::{Name, Scope};
use crate::domain::json::{Json, Kind};
use crate::domain::keywords::{ErrorCode, Failure, Outcome, RulePhase, State};
use crate::domain::spec::{FetchSpec, JobSpec};
use crate::domain::text::{clean, excerpt};
use crate::domain::time::Time;

const MAX_PARTS: usize = 10_000;
/// Sources under way or waiting for a retry. More than are fetched at once, so that a few bad ones hold up no others.
const MAX_OPEN: usize = 32;
const MAX_CURSOR_BYTES: usize = 64 * 1024;
/// A larger item is left out of the part's description, which goes into lists and webhooks.
const MAX_SHOWN_ITEM_BYTES: usize = 4096;

fn too_many_parts() -> Failure {
    ErrorCode::TooLarge.because("a job may have at most 10,000 parts")
}

impl Fetching {
    fn note_loss(&mut self, name: &str, cause: Failure) {
        use ErrorCode::{BlockedAddress, CredentialError, ExpressionError, FetchFailed, TooLarge};
        let is_exact = matches!(cause.code, TooLarge | BlockedAddress | CredentialError | ExpressionError);
        self.lost += 1;
        if self.loss.as_ref().is_none_or(|earlier| is_exact && earlier.code == FetchFailed) {
            let code = if is_exact { cause.code } else { FetchFailed };
            self.loss = Some(code.because(format!("could not fetch \"{}\": {}", excerpt(name), cause.message)));
        }
    }
}

impl Job {
    /// The upstream has given its verdict.
    pub(super) fn conclude(&mut self, outcome: Outcome, reason: &str, now: Time) {
        self.progress.outcome = Some(outcome);
        self.progress.error = match outcome {
            Outcome::Succeeded => None,
            Outcome::Failed => Some(ErrorCode::UpstreamFailed.because(reason)),
            Outcome::Canceled => Some(ErrorCode::UpstreamCanceled.because(reason)),
        };
        self.enter(State::Fetching);
        self.advance(Fetching::default(), now);
    }

    /// The open sources in the order of their parts, each with the time of its next request.
    pub fn downloads(&self) -> impl Iterator<Item = (Source, Time)> {
        self.progress.fetching.iter().flat_map(|fetching| &fetching.open).map(|open| (open.source, open.due))
    }

    pub(super) fn download(&self, source: Source) -> Option<&Download> {
        self.progress.fetching.as_ref()?.open.iter().find(|open| open.source == source)
    }

    /// Opens further sources, and ends the job if none is left.
    fn advance(&mut self, mut fetching: Fetching, now: Time) {
        let spec = self.spec.clone();
        while let Some(entry) = spec.fetch.get(fetching.next.entry as usize).filter(|_| fetching.open.len() < MAX_OPEN)
        {
            let count = self.source_count(fetching.next, entry, now).unwrap_or_else(|failure| {
                fetching.note_loss(&entry.name, failure);
                0
            });
            if (fetching.next.item as usize) < count {
                fetching.open.push(Download { source: fetching.next, ..Download::default() });
                fetching.next.item += 1;
            } else {
                fetching.next = Source { entry: fetching.next.entry + 1, item: 0 };
            }
        }
        if self.progress.part_count as usize >= MAX_PARTS
            && let Some(first) = std::mem::take(&mut fetching.open).first()
        {
            fetching.note_loss(&spec.fetch[first.source.entry as usize].name, too_many_parts());
        }
        if let Some(due) = fetching.open.iter().map(|open| open.due).min() {
            (self.progress.due, self.progress.fetching) = (Some(due.max(now)), Some(fetching));
            return;
        }
        let others =
            if fetching.lost > 1 { format!(" ({} more could not be had)", fetching.lost - 1) } else { String::new() };
        let error = match (self.progress.error.take(), fetching.loss) {
            (Some(error), Some(loss)) => {
                Some(error.code.because(format!("{}; {}{others}", error.message, loss.message)))
            }
            (None, Some(loss)) => Some(loss.code.because(loss.message + &others)),
            (error, None) => error,
        };
        self.end(error, now);
    }

    fn source_count(&mut self, next: Source, entry: &FetchSpec, now: Time) -> Result<usize, Failure> {
        let is_wanted = match &entry.when {
            _ if next.item > 0 => true,
            Some(when) => when.eval(&self.scope(now))?.is_true(),
            None => self.progress.outcome == Some(Outcome::Succeeded),
        };
        Ok(if is_wanted { self.items(next.entry, now)?.map_or(1, |items| items.len()) } else { 0 })
    }

    /// `None` for an entry without `for_each`.
    fn items(&mut self, entry: u32, now: Time) -> Result<Option<Arc<[Json]>>, Failure> {
        let Some(for_each) = &self.spec.fetch[entry as usize].for_each else { return Ok(None) };
        if self.items.as_ref().is_none_or(|(cached, _)| *cached != entry) {
            let items = for_each.eval(&self.scope(now))?.items(MAX_PARTS + 1);
            let items = items
                .ok_or_else(|| for_each.failure(format!("`{}` is not a list", excerpt(for_each.inner.source()))))?;
            if items.len() > MAX_PARTS {
                return Err(too_many_parts());
            }
            self.items = Some((entry, items.into()));
        }
        Ok(self.items.as_ref().map(|(_, items)| items.clone()))
    }

    pub(super) fn fetch_scope(&mut self, source: Source, now: Time) -> Result<Scope, Failure> {
        let item = self.items(source.entry, now)?.and_then(|items| items.get(source.item as usize).cloned());
        Ok(Scope { item, cursor: self.download(source).and_then(|open| open.cursor.clone()), ..self.scope(now) })
    }

    /// Whether judging a page with this code needs its body, which otherwise goes straight to storage.
    pub fn reads_page(spec: &JobSpec, source: Source, code: u16) -> bool {
        let next = spec.fetch[source.entry as usize].next.as_ref();
        let rules = spec.rules.iter().filter(|rule| rule.concerns(RulePhase::Fetch, code));
        [Name::Body, Name::Text, Name::Status]
            .into_iter()
            .any(|name| next.is_some_and(|next| next.inner.reads(name)) || rules.clone().any(|rule| rule.reads(name)))
    }

    pub(super) fn lose_part(&mut self, source: Source, cause: Failure, now: Time) {
        self.close(source, None, Some(cause), now);
    }

    /// Ends one page's download: `following` is what takes its place.
    fn close(&mut self, source: Source, following: Option<Download>, loss: Option<Failure>, now: Time) {
        let Some(mut fetching) = self.progress.fetching.take() else { return };
        if let Some(index) = fetching.open.iter().position(|open| open.source == source) {
            fetching.open.splice(index..=index, following);
        }
        if let Some(cause) = loss {
            fetching.note_loss(&self.spec.fetch[source.entry as usize].name, cause);
        }
        self.advance(fetching, now);
    }

    pub(super) fn after_fetch(
        &mut self,
        source: Source,
        result: &Result<Answer, Fault>,
        now: Time,
        rng: &mut impl Rng,
    ) -> Judged {
        let Some(mut download) = self.download(source).cloned() else {
            return Judged::fatal(too_many_parts());
        };
        let mut scope = self.fetch_scope(source, now).unwrap_or_default();
        let mut judged = result.as_ref().map_or_else(Judged::of_fault, |answer| {
            self.take_in_hand(answer, &mut scope);
            (self.judge_by_rules(RulePhase::Fetch, answer, &scope))
                .or_else(|| self.judge_by_code(answer, &download.tries))
                .unwrap_or_else(|| match answer.reply.code {
                    202 => Judged::new(Finding::Transient, "HTTP 202: the part is not ready"),
                    _ => Judged::new(Finding::Ended(Outcome::Succeeded), "the part is kept"),
                })
        });
        let given_up = |reason: &str| Some(ErrorCode::FetchFailed.because(reason));
        let (following, loss) = match (judged.finding.clone(), result) {
            (Finding::Ended(Outcome::Succeeded), Ok(answer)) => {
                self.keep_part(&download, answer, scope.item.clone());
                match self.next_page(download, answer, &scope) {
                    Ok(following) => (following, None),
                    Err(failure) => {
                        judged.add(&failure.message);
                        (None, Some(failure))
                    }
                }
            }
            (Finding::Ended(_), _) => (None, given_up(&judged.reason)),
            (Finding::Fatal(failure), _) => (None, Some(failure)),
            _ => {
                let deadline = download.first_tried.get_or_insert(now).plus(RETRY_WINDOW);
                match self.plan_retry(&mut judged, &mut download.tries, result, Some(deadline), now, rng) {
                    Ok(due) => (Some(Download { due, ..download }), None),
                    Err(_) => (None, given_up(&judged.reason)),
                }
            }
        };
        self.close(source, following, loss, now);
        judged
    }

    fn keep_part(&mut self, download: &Download, answer: &Answer, item: Option<Json>) {
        self.progress.part_count += 1;
        self.progress.part_bytes += answer.size;
        self.changes.part = Some(Part {
            source: download.source,
            page: download.page,
            name: self.spec.fetch[download.source.entry as usize].name.clone(),
            item: item.filter(|item| item.kind() != Kind::Null && item.text().len() <= MAX_SHOWN_ITEM_BYTES),
            code: answer.reply.code,
            content_type: answer.reply.header("content-type").map(clean),
            size: answer.size,
        });
    }

    fn next_page(&self, done: Download, answer: &Answer, scope: &Scope) -> Result<Option<Download>, Failure> {
        let Some(next) = &self.spec.fetch[done.source.entry as usize].next else { return Ok(None) };
        if next.inner.reads(Name::Body) && answer.reply.json().is_none() {
            return Err(next.failure(format!("`{}` reads a page that is not JSON", excerpt(next.inner.source()))));
        }
        let cursor = next.eval(scope)?.to_json().filter(|cursor| cursor.kind() == Kind::Number || !cursor.is_blank());
        let Some(cursor) = cursor else { return Ok(None) };
        if cursor.text().len() > MAX_CURSOR_BYTES {
            return Err(next.failure("gives a cursor longer than 64 KiB"));
        }
        let hash = digest(&SHA256, cursor.text().as_bytes());
        let hash = u64::from_be_bytes(*hash.as_ref().first_chunk().unwrap_or(&[0; 8]));
        let Download { source, page, mut seen, .. } = done;
        if seen.contains(&hash) {
            return Ok(None);
        }
        seen.push(hash);
        let previous_url = Some(answer.reply.url.to_string());
        Ok(Some(Download { source, page: page + 1, cursor: Some(cursor), previous_url, seen, ..Download::default() }))
    }
}
