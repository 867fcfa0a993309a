//! Which page follows a page, and when a cursor that has been seen before ends the paging.

use aws_lc_rs::digest::{Context, SHA256, digest};

use crate::base::text::excerpt;
use crate::domain::job::Job;
use crate::domain::job::progress::Part;
use crate::domain::job::stage::{DownloadKey, OpenDownload, PageMark, Stage, Tries};
use crate::domain::keywords::{ErrorCode, Failure};
use crate::domain::spec::{Formula, link};
use crate::expression::{Expression, Name, Scope};
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

const MAX_CURSOR_BYTES: usize = 64 * 1024;
/// Lists are looked for in objects down to this depth.
const MAX_LIST_DEPTH: usize = 8;

/// Where a download stands after one of its pages.
pub enum Paging {
    Next(Box<OpenDownload>),
    Last,
    /// The page has come before, so keeping it would double its rows.
    Repeat,
}

/// What a page brings. Where it has lists, all else is left out, since timings and request ids differ on every reply.
struct PageContent {
    digest: u64,
    has_lists: bool,
    is_empty: bool,
}

impl PageContent {
    fn of(page: &Reply, follows_lists: bool) -> PageContent {
        let mut lists = Lists { digest: Context::new(&SHA256), found: false, has_items: false };
        if let Some(body) = page.json() {
            lists.gather(body, 0);
        }
        if lists.found {
            let digest = shortened(lists.digest.finish().as_ref());
            return PageContent { digest, has_lists: true, is_empty: !lists.has_items };
        }
        let is_read = !page.is_body_left_out;
        // Some encoders leave an empty list out.
        let is_empty = is_read && (page.body.trim_ascii().is_empty() || (follows_lists && page.json().is_some()));
        PageContent {
            digest: if is_read { digest_of(&page.body) } else { shortened(&page.sha256()) },
            has_lists: false,
            is_empty,
        }
    }
}

struct Lists {
    digest: Context,
    found: bool,
    has_items: bool,
}

impl Lists {
    fn gather(&mut self, value: &Json, depth: usize) {
        if value.kind() == Kind::Array {
            self.digest.update(value.bytes());
            self.found = true;
            self.has_items |= !value.is_blank();
        } else if depth < MAX_LIST_DEPTH {
            value.members().for_each(|(_, member)| self.gather(&member, depth + 1));
        }
    }
}

pub fn digest_of(bytes: &[u8]) -> u64 {
    shortened(digest(&SHA256, bytes).as_ref())
}

fn shortened(digest: &[u8]) -> u64 {
    u64::from_be_bytes(*digest.first_chunk().unwrap_or(&[0; 8]))
}

/// `None` if the page names no other.
fn read_cursor(next: &Formula<Expression>, page: &Reply, scope: &Scope) -> Result<Option<Json>, Failure> {
    let (cursor, used) = next.eval_noting_names(scope)?;
    // A page that cannot be read may have named another, so its silence must not pass for the end.
    let unreadable = match (used.has(Name::Body), used.has(Name::Xml), used.has(Name::Text)) {
        (false, false, false) => None,
        _ if page.is_body_left_out => Some("too large to read"),
        (true, ..) if page.json().is_none() => Some("not JSON"),
        (false, true, _) if page.xml().is_none() => Some("not XML"),
        _ => None,
    };
    if let Some(why) = unreadable {
        return Err(next.failure(format!("`{}` reads a page that is {why}", excerpt(next.inner.source()))));
    }
    match cursor.to_json().filter(|cursor| cursor.kind() == Kind::Number || !cursor.is_blank()) {
        Some(cursor) if cursor.bytes().len() > MAX_CURSOR_BYTES => {
            Err(next.failure("gives a cursor longer than 64 KiB"))
        }
        cursor => Ok(cursor),
    }
}

impl OpenDownload {
    /// Whether the link to its next page is one that the page before has given.
    pub(super) fn follows_link_of_page(&self) -> bool {
        let cursor = self.cursor.as_ref().and_then(Json::as_str);
        cursor.is_some_and(|text| link::has_scheme(&text) || text.contains('?'))
    }

    /// The same download from its first page on, which is the only way to a fresh link of a later one.
    pub(super) fn rewound(self) -> OpenDownload {
        let kept_pages = self.kept_pages.max(self.page);
        OpenDownload { page: 0, kept_pages, cursor: None, previous_url: None, fresh_url: None, furthest: None, ..self }
    }

    /// Whether a page whose cursor has been seen before is one that has come already.
    fn has_had(&self, mark: PageMark) -> bool {
        let Some(before) = self.marks.last().filter(|_| mark.content.is_some()) else { return false };
        // A scroll keeps one cursor and may well bring equal rows again later. Cursors that go round name fixed pages.
        before.content == mark.content || (before.cursor != mark.cursor && self.marks.contains(&mark))
    }
}

impl Job {
    pub(super) fn next_page(&self, done: OpenDownload, page: &Reply, scope: &Scope) -> Result<Paging, Failure> {
        let Some(next) = &self.spec.fetch[done.key.entry as usize].next else { return Ok(Paging::Last) };
        let Some(cursor) = read_cursor(next, page, scope)? else { return Ok(Paging::Last) };
        let content = PageContent::of(page, done.follows_lists);
        let mark = PageMark { cursor: digest_of(cursor.bytes()), content: Some(content.digest) };
        if done.marks.iter().any(|earlier| earlier.cursor == mark.cursor) || done.seen.contains(&mark.cursor) {
            if content.is_empty {
                return Ok(Paging::Last);
            }
            if done.has_had(mark) {
                return Ok(Paging::Repeat);
            }
        }
        let OpenDownload { key, from, mut marks, seen, .. } = done;
        marks.push(mark);
        Ok(Paging::Next(Box::new(OpenDownload {
            key,
            from,
            page: done.page + 1,
            cursor: Some(cursor),
            previous_url: Some(page.url.to_string()),
            follows_lists: content.has_lists,
            marks,
            seen,
            ..OpenDownload::default()
        })))
    }

    /// For a download that was rewound. Rows must not have moved between pages, or some would be skipped or doubled.
    pub(super) fn page_after_kept(
        &self,
        done: OpenDownload,
        page: &Reply,
        scope: &Scope,
    ) -> Result<OpenDownload, Failure> {
        let next = self.spec.fetch[done.key.entry as usize].next.as_ref();
        let cursor = next.map(|next| read_cursor(next, page, scope)).transpose()?.flatten();
        let kept = done.marks.get(done.page as usize).and_then(|mark| mark.content);
        if cursor.is_none() || kept != Some(PageContent::of(page, done.follows_lists).digest) {
            let why = "a later page's link was refused, and this page has changed since it was kept";
            return Err(ErrorCode::FetchFailed.because(format!("{why}; resume the job to download them all anew")));
        }
        Ok(OpenDownload {
            page: done.page + 1,
            cursor,
            previous_url: Some(page.url.to_string()),
            fresh_url: None,
            tries: Tries::default(),
            was_empty: false,
            furthest: None,
            ..done
        })
    }

    /// The open downloads whose earlier pages were fetched before the job was last loaded.
    pub fn downloads_lacking_cursors(&self) -> Vec<DownloadKey> {
        let open = self.fetching().into_iter().flat_map(|fetching| &fetching.open);
        open.filter(|open| open.marks.len() + open.seen.len() < open.page.max(open.kept_pages) as usize)
            .map(|open| open.key)
            .collect()
    }

    /// Hands the download the stored descriptions of its pages.
    pub fn give_pages(&mut self, key: DownloadKey, pages: &[Part]) {
        if let Stage::Fetching(fetching) = &mut self.progress.stage
            && let Some(download) = fetching.open.iter_mut().find(|open| open.key == key)
        {
            let mut pages: Vec<&Part> = pages.iter().collect();
            pages.sort_by_key(|part| part.page);
            let mark = |part: &Part| Some(PageMark { cursor: part.cursor_digest?, content: part.content_digest });
            download.marks = pages.into_iter().filter_map(mark).collect();
        }
    }
}
