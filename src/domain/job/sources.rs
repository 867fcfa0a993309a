//! Which downloads a job has to make: one for each entry of `fetch`, each part that it is `from`, and each item.

use std::sync::Arc;

use super::effects::{Effects, SourcePart};
use super::part_limit::{MAX_PARTS, too_many_parts};
use super::stage::{DownloadKey, Fetching, OpenDownload, PartKey, SourceItem, Stage};
use super::{Job, ListedItems};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::keywords::{ErrorCode, Failure, Outcome};
use crate::domain::spec::Formula;
use crate::expression::{Expression, Name, Scope, Value};
use crate::formats::json::Json;
use crate::formats::reply::Reply;

/// A part that is larger is stored like any other, but expressions see no body in it.
pub const READABLE_PART_BYTES: u64 = 64 << 20;

/// Downloads under way or waiting for a retry. More than are fetched at once, so that a few bad ones hold up no others.
const MAX_OPEN: usize = 32;
/// No further source is loaded while those of the open downloads take this much memory.
const MAX_SOURCE_BYTES: usize = 1 << 20;

/// Why no further download can be opened for now.
enum HeldUp {
    /// The entry that the next one is `from` is still downloading, or enough is open.
    ByOpenDownloads,
    BySourceNotLoaded(PartKey),
}

fn first_part_of(entry: u32) -> PartKey {
    PartKey { download: DownloadKey { entry, item: 0 }, page: 0 }
}

/// Whether a `when` may rightly find no `body` in this source, as it sorts JSON listings from other files.
fn is_another_format(source: &Reply) -> bool {
    let kind = source.header("content-type").unwrap_or_default().to_ascii_lowercase();
    let starts_as_a_tree = matches!(source.body.trim_ascii_start().first(), Some(b'{' | b'[' | b'<') | None);
    let is_xml = || !kind.contains("html") && source.unparsed().xml().is_some();
    !source.is_body_left_out && !source.is_gzip && !kind.contains("json") && (!starts_as_a_tree || is_xml())
}

/// Fails if the expression looks into a source that cannot be read, which `or []` would pass off as an empty list.
fn eval_over_source(
    formula: &Formula<Expression>,
    mut scope: Scope,
    may_be_unread: impl Fn(&Reply) -> bool,
) -> Result<Value, Failure> {
    let members = formula.inner.members(Name::Source);
    let names = |member: &str| members.iter().any(|named| named == member);
    // A 204 has nothing to list, and nor has an error that a rule has kept.
    let source = scope.source.as_mut().map(|(reply, _)| reply).filter(|reply| reply.is_2xx() && reply.code != 204);
    let is_readable =
        |source: &Reply| (names("body") && source.json().is_some()) || (names("xml") && source.xml().is_some());
    let Some(source) = source.filter(|source| !is_readable(source) && !may_be_unread(source)) else {
        return formula.eval(&scope);
    };
    // A copy that nobody has parsed shows whether the branches that were taken needed to.
    let probe = Arc::new(source.unparsed());
    *source = probe.clone();
    let value = formula.eval(&scope);
    let why = match probe.failed_parse() {
        form if probe.is_body_left_out && (form.is_some() || names("text")) => {
            format!("too large to read (over {} MiB)", READABLE_PART_BYTES >> 20)
        }
        Some(form) => format!("cut short, or not {form}"),
        None => return value,
    };
    Err(formula.failure(format!("`{}` reads a source that is {why}", excerpt(formula.inner.source()))))
}

impl Fetching {
    fn move_to_next_entry(&mut self) {
        self.next = DownloadKey { entry: self.next.entry + 1, item: 0 };
        self.next_source = None;
    }
}

impl Job {
    pub(super) fn fetching(&self) -> Option<&Fetching> {
        if let Stage::Fetching(fetching) = &self.progress.stage { Some(fetching) } else { None }
    }

    /// The open downloads in the order of their parts, each with the time of its next request. None while
    /// fresh links are awaited.
    pub fn downloads(&self) -> impl Iterator<Item = (DownloadKey, Time)> {
        let fetching = self.fetching().filter(|fetching| fetching.link_poll.is_none());
        fetching.into_iter().flat_map(|fetching| &fetching.open).map(|open| (open.key, open.due))
    }

    pub(super) fn download(&self, key: DownloadKey) -> Option<&OpenDownload> {
        self.fetching()?.open.iter().find(|open| open.key == key)
    }

    /// A stored part that the job needs before it can go on: the first of that key's entry, from that key on.
    pub fn wanted_source(&self) -> Option<PartKey> {
        let fetching = self.fetching()?;
        let mut of_open = fetching.open.iter().filter_map(|open| Some(open.from?.part));
        of_open.find(|key| self.source(*key).is_none()).or_else(|| match self.blocked(fetching)? {
            HeldUp::BySourceNotLoaded(key) => Some(key),
            HeldUp::ByOpenDownloads => None,
        })
    }

    /// Answers [`Job::wanted_source`], with `None` if the entry has no such part.
    pub fn give_source(&mut self, wanted: PartKey, found: Option<SourcePart>, now: Time) -> Effects {
        self.change(|job| {
            let Some(mut fetching) = job.fetching().cloned() else { return };
            let is_for_open = fetching.open.iter().any(|open| open.from.is_some_and(|from| from.part == wanted));
            match &found {
                Some(part) if part.key == wanted => {}
                _ if is_for_open => {
                    return job.end(Some(ErrorCode::InternalError.because("a stored part is gone")), now);
                }
                Some(part) => fetching.next_source = Some(SourceItem { part: part.key, item: 0 }),
                None => fetching.move_to_next_entry(),
            }
            job.sources.extend(found);
            job.advance(fetching, now);
        })
    }

    fn source(&self, key: PartKey) -> Option<&SourcePart> {
        self.sources.iter().find(|part| part.key == key)
    }

    /// The source and item that the next download would be for, if its entry has a `from`.
    fn next_source(&self, fetching: &Fetching) -> Option<SourceItem> {
        let from = self.spec.fetch.get(fetching.next.entry as usize)?.from?;
        Some(fetching.next_source.unwrap_or(SourceItem { part: first_part_of(from), item: 0 }))
    }

    fn blocked(&self, fetching: &Fetching) -> Option<HeldUp> {
        if fetching.open.len() >= MAX_OPEN {
            return Some(HeldUp::ByOpenDownloads);
        }
        let key = self.next_source(fetching)?.part;
        let loaded_bytes = || self.sources.iter().map(|part| part.reply.body.len()).sum::<usize>();
        if self.source(key).is_some() {
            None
        } else if fetching.open.iter().any(|open| open.key.entry == key.download.entry)
            || loaded_bytes() > MAX_SOURCE_BYTES
        {
            Some(HeldUp::ByOpenDownloads)
        } else {
            Some(HeldUp::BySourceNotLoaded(key))
        }
    }

    /// Opens further downloads, as far as it can. True if every entry has had all of its own.
    pub(super) fn open_downloads(&mut self, fetching: &mut Fetching, now: Time) -> bool {
        let spec = self.spec.clone();
        let is_complete = loop {
            let Some(entry) = spec.fetch.get(fetching.next.entry as usize) else { break true };
            self.forget_unused_sources(fetching);
            if self.blocked(fetching).is_some() {
                break false;
            }
            let from = self.next_source(fetching);
            let item = from.map_or(fetching.next.item, |from| from.item);
            let count = self.count_downloads(fetching, from, item, now).unwrap_or_else(|failure| {
                fetching.note_loss(&format!("\"{}\"", excerpt(&entry.name)), failure);
                0
            });
            if (item as usize) < count {
                let due = if entry.delay > 0.0 { now.plus(entry.delay) } else { Time::default() };
                fetching.open.push(OpenDownload { key: fetching.next, from, due, ..OpenDownload::default() });
                fetching.next.item += 1;
                fetching.next_source = from.map(|from| SourceItem { item: item + 1, ..from });
            } else if let Some(SourceItem { part, .. }) = from {
                fetching.next_source = Some(SourceItem { part: PartKey { page: part.page + 1, ..part }, item: 0 });
            } else {
                fetching.move_to_next_entry();
            }
        };
        self.forget_unused_sources(fetching);
        is_complete
    }

    fn forget_unused_sources(&mut self, fetching: &Fetching) {
        let next = self.next_source(fetching);
        let in_use = || fetching.open.iter().filter_map(|open| open.from).chain(next);
        self.sources.retain(|part| in_use().any(|from| from.part == part.key));
    }

    /// How many downloads the next entry has for that source. `when` is asked only before the first.
    fn count_downloads(
        &mut self,
        fetching: &Fetching,
        from: Option<SourceItem>,
        item: u32,
        now: Time,
    ) -> Result<usize, Failure> {
        let entry = fetching.next.entry;
        let scope = || Scope { outcome: Some(fetching.outcome.as_str()), ..self.source_scope(from, now) };
        let is_wanted = match &self.spec.fetch[entry as usize].when {
            _ if item > 0 => true,
            Some(when) => eval_over_source(when, scope(), is_another_format)?.is_true(),
            None => fetching.outcome == Outcome::Succeeded,
        };
        Ok(if is_wanted { self.items(entry, from, now)?.map_or(1, |items| items.len()) } else { 0 })
    }

    pub(super) fn source_scope(&self, from: Option<SourceItem>, now: Time) -> Scope {
        let source = from.and_then(|from| self.source(from.part));
        Scope { source: source.map(|part| (part.reply.clone(), part.item.clone())), ..self.scope(now) }
    }

    /// `None` for an entry without `for_each`.
    pub(super) fn items(
        &mut self,
        entry: u32,
        from: Option<SourceItem>,
        now: Time,
    ) -> Result<Option<Arc<[Json]>>, Failure> {
        let Some(for_each) = &self.spec.fetch[entry as usize].for_each else { return Ok(None) };
        let source = from.map(|from| from.part);
        if let Some(items) = self.items.as_ref().filter(|items| items.entry == entry && items.source == source) {
            return Ok(Some(items.list.clone()));
        }
        let list = eval_over_source(for_each, self.source_scope(from, now), |_| false)?.items(MAX_PARTS + 1);
        let list =
            list.ok_or_else(|| for_each.failure(format!("`{}` is not a list", excerpt(for_each.inner.source()))))?;
        if list.len() > MAX_PARTS {
            return Err(too_many_parts());
        }
        Ok(Some(self.items.insert(ListedItems { entry, source, list: list.into() }).list.clone()))
    }

    /// The names that an open download's request and reply see.
    pub(super) fn download_scope(&mut self, key: DownloadKey, now: Time) -> Result<Scope, Failure> {
        let from = self.download(key).and_then(|open| open.from);
        let index = from.map_or(key.item, |from| from.item) as usize;
        let item = self.items(key.entry, from, now)?.and_then(|items| items.get(index).cloned());
        let cursor = self.download(key).and_then(|open| open.cursor.clone());
        Ok(Scope { item, cursor, ..self.source_scope(from, now) })
    }
}
