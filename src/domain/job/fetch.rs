//! From the upstream's verdict to the job's end: what each downloaded page means, and which follows it.

mod fresh_links;
mod hosts;
mod interruptions;
mod links;
mod paging;
mod relisting;

use http::{HeaderMap, Method};

use self::hosts::host_of;
pub use self::interruptions::DownloadStanding;
use self::links::refuses_signed_link;
use self::paging::Paging;
use super::effects::{Effects, NewPart, SourcePart};
use super::part_limit::{MAX_PARTS, too_many_parts};
use super::progress::Part;
use super::retry::{NoMoreTries, RETRY_WINDOW};
use super::stage::{DownloadKey, Fetching, Losses, OpenDownload, PartKey, Stage};
use super::{Inputs, Job};
use crate::base::text::{clean, excerpt};
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::input::scalar_text;
use crate::domain::keywords::{ErrorCode, Failure, Outcome, Phase};
use crate::domain::spec::{JobSpec, LEAST_WAIT};
use crate::domain::verdict::detect::{is_typed_html, remaining_coding};
use crate::domain::verdict::json_error::why_only_an_error;
use crate::domain::verdict::judge::{Finding, Judged, unwanted_page};
use crate::domain::verdict::quote::with_quote;
use crate::expression::{Name, Scope};
use crate::formats::json::{Json, Kind};

/// A JSON error in place of a file may pass, but is too definite to be retried for an hour.
const JSON_ERROR_RETRIES: u32 = 2;
/// A larger item is left out of the part's description, which goes into lists and webhooks.
const MAX_SHOWN_ITEM_BYTES: usize = 4096;
/// They are written again with each download of the job, so only the first are kept.
const MAX_LOSS_MESSAGES: usize = 25;

pub(super) fn describe_part(name: &str, page: u32, item: Option<Json>, answer: &Answer) -> Part {
    Part {
        page,
        name: name.to_owned(),
        item: item.filter(|item| item.kind() != Kind::Null && item.text().len() <= MAX_SHOWN_ITEM_BYTES),
        code: answer.reply.code,
        content_type: answer.reply.true_content_type().map(clean),
        coding: remaining_coding(&answer.reply).map(clean),
        offered_name: answer.reply.offered_name(),
        size: answer.size,
        sha256: Some(hex::encode(answer.reply.sha256())),
        is_gzip: remaining_coding(&answer.reply).is_none().then_some(answer.reply.is_gzip),
        cursor_digest: None,
        content_digest: None,
    }
}

impl Fetching {
    pub(super) fn note_loss(&mut self, what: &str, cause: Failure) {
        use ErrorCode::{BlockedAddress, CredentialError, ExpressionError, FetchFailed, TooLarge};
        let is_exact = matches!(cause.code, TooLarge | BlockedAddress | CredentialError | ExpressionError);
        let message = clean(&format!("could not fetch {what}: {}", cause.message));
        self.lost += 1;
        if self.loss.as_ref().is_none_or(|earlier| is_exact && earlier.code == FetchFailed) {
            let code = if is_exact { cause.code } else { FetchFailed };
            self.loss = Some(code.because(&message));
        }
        if self.loss_messages.len() < MAX_LOSS_MESSAGES {
            self.loss_messages.push(message);
        }
    }

    /// The error that the job ends with, once nothing is left to download.
    fn error(&self) -> Option<Failure> {
        let others = if self.lost > 1 { format!(" ({} more could not be had)", self.lost - 1) } else { String::new() };
        let loss = self.loss.as_ref().map(|loss| loss.code.because(format!("{}{others}", loss.message)));
        let code = match self.outcome {
            Outcome::Succeeded => return loss,
            Outcome::Failed => ErrorCode::UpstreamFailed,
            Outcome::Canceled => ErrorCode::UpstreamCanceled,
        };
        let messages = self.reason.iter().chain(loss.as_ref().map(|loss| &loss.message));
        Some(code.because(messages.map(String::as_str).collect::<Vec<_>>().join("; ")))
    }
}

/// How much judging a page needs of its body, which otherwise goes straight to storage.
#[derive(Clone, Copy, PartialEq)]
pub enum PageNeed {
    None,
    /// The page is only compared with the one before: by its lists if it is a document, else by its digest.
    IfDocument,
    Whole,
}

impl PageNeed {
    /// Whether it is for a body that starts so.
    pub fn covers(self, start: &[u8]) -> bool {
        let first = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().first();
        match self {
            PageNeed::None => false,
            // The last three begin gzip and UTF-16.
            PageNeed::IfDocument => matches!(first, None | Some(b'{' | b'[' | b'<' | 0x1f | 0xfe | 0xff)),
            PageNeed::Whole => true,
        }
    }
}

/// What follows one request of a download.
enum AfterPage {
    /// The same page again, or the next.
    Continue(Box<OpenDownload>),
    Done,
    /// A rule has dropped the reply, and has made that the job's outcome.
    Dropped,
    Lost(Failure),
}

impl Job {
    /// The upstream has given its verdict.
    pub(super) fn conclude(&mut self, outcome: Outcome, reason: &str, now: Time) {
        let fetching = Fetching::new(outcome, (outcome != Outcome::Succeeded).then(|| clean(reason)), now);
        self.advance(fetching, now);
    }

    /// Opens further downloads, and ends the job if none is left.
    pub(super) fn advance(&mut self, mut fetching: Fetching, now: Time) {
        // Expressions read the outcome from the stage.
        self.progress.stage = Stage::Fetching(Box::new(Fetching::new(fetching.outcome, None, now)));
        let mut is_complete = self.open_downloads(&mut fetching, now);
        if (self.progress.parts.count + fetching.lost + fetching.dropped) as usize >= MAX_PARTS
            && let Some(first) = std::mem::take(&mut fetching.open).first()
        {
            fetching.note_loss(&self.name_download(first, None), too_many_parts());
            is_complete = true;
        }
        let awaits_parts = self.output_reads_parts() && fetching.error().is_none();
        if is_complete && fetching.open.is_empty() && !awaits_parts {
            self.end(fetching.error(), now);
            if let Stage::Ended(ended) = &mut self.progress.stage {
                ended.losses =
                    (fetching.lost > 1).then_some(Losses { count: fetching.lost, messages: fetching.loss_messages });
            }
            return;
        }
        let next_download = || fetching.open.iter().map(|open| open.due).min();
        fetching.due =
            fetching.link_poll.as_ref().map(|poll| poll.due).or_else(next_download).map_or(now, |due| due.max(now));
        self.progress.stage = Stage::Fetching(Box::new(fetching));
    }

    pub fn page_need(spec: &JobSpec, key: DownloadKey, code: u16, headers: &HeaderMap) -> PageNeed {
        let next = spec.fetch[key.entry as usize].next.as_ref();
        let rules = spec.rules.iter().filter(|rule| rule.concerns(Phase::Fetch, code));
        let is_read =
            |name| rules.clone().any(|rule| rule.reads(name)) || next.is_some_and(|next| next.inner.reads(name));
        // An error's body says why, and a web page may stand in for the file that was asked for.
        let is_suspect = !(200..300).contains(&code) || code == 203 || is_typed_html(headers);
        if is_suspect || [Name::Body, Name::Text, Name::Xml, Name::Status].into_iter().any(is_read) {
            return PageNeed::Whole;
        }
        if next.is_some() { PageNeed::IfDocument } else { PageNeed::None }
    }

    pub fn reads_md5(spec: &JobSpec, key: DownloadKey) -> bool {
        let next = spec.fetch[key.entry as usize].next.as_ref();
        spec.rules.iter().any(|rule| rule.reads(Name::Md5)) || next.is_some_and(|next| next.inner.reads(Name::Md5))
    }

    pub(super) fn lose_download(&mut self, key: DownloadKey, cause: Failure, now: Time) {
        if let Some((fetching, download)) = self.fetching().zip(self.download(key)) {
            let what = self.name_download(download, None);
            self.continue_download(fetching.clone(), key, AfterPage::Lost(cause), &what, now);
        }
    }

    /// For messages. An item that looks like a link is not shown, since its query may be a secret.
    fn name_download(&self, download: &OpenDownload, item: Option<&Json>) -> String {
        let entry = &self.spec.fetch[download.key.entry as usize];
        let mut name = format!("\"{}\"", excerpt(&entry.name));
        match item.and_then(scalar_text).filter(|text| !text.contains(['?', '@'])) {
            Some(text) => name += &format!(", item \"{}\"", excerpt(&text)),
            None if entry.for_each.is_some() || entry.from.is_some() => {
                name += &format!(", item {}", download.key.item)
            }
            None => {}
        }
        if download.page > 0 {
            name += &format!(", page {}", download.page);
        }
        name
    }

    fn continue_download(&mut self, mut fetching: Fetching, key: DownloadKey, after: AfterPage, what: &str, now: Time) {
        match after {
            AfterPage::Continue(following) => {
                fetching.open.iter_mut().filter(|open| open.key == key).for_each(|open| open.clone_from(&following));
            }
            AfterPage::Done => fetching.open.retain(|open| open.key != key),
            AfterPage::Dropped => {
                fetching.open.retain(|open| open.key != key);
                fetching.dropped += 1;
            }
            AfterPage::Lost(cause) => {
                fetching.open.retain(|open| open.key != key);
                fetching.note_loss(what, cause);
            }
        }
        self.advance(fetching, now);
    }

    pub(super) fn after_fetch(
        &mut self,
        mut fetching: Fetching,
        key: DownloadKey,
        exchange: &Exchange,
        inputs: &mut Inputs,
        effects: &mut Effects,
    ) -> Judged {
        let now = inputs.now;
        let Some(mut download) = self.download(key).cloned() else { return Judged::fatal(too_many_parts()) };
        let mut scope = self.download_scope(key, now).unwrap_or_default();
        let mut judged = match &exchange.result {
            Ok(answer) => self.judge_page(exchange, answer, &download, &mut scope),
            Err(fault) => Judged::of_fault(fault),
        };
        self.take_outcome_of_rule(&mut fetching, &judged);
        Job::note_break(&mut fetching, &mut download, exchange, &mut judged);
        let what = format!("{} ({})", self.name_download(&download, scope.item.as_ref()), excerpt(&exchange.url));
        let is_retried = !matches!(judged.finding, Finding::Ended(_) | Finding::Fatal(_));
        if !is_retried {
            fetching.note_working_host(host_of(&exchange.url));
        }
        let after = match (judged.finding.clone(), &exchange.result) {
            (Finding::Ended(Outcome::Succeeded), Ok(answer)) if is_first_empty_reply(answer, &download, &judged) => {
                judged = Judged::new(Finding::Pending, "the reply is empty, so it is asked for once more");
                let least = self.least_wait(exchange, &judged, now).map_or(LEAST_WAIT, |least| least.seconds);
                let wait = self.spec.retry.delay(0, &mut inputs.rng).max(least).min(RETRY_WINDOW);
                judged.delay = Some(wait);
                AfterPage::Continue(Box::new(OpenDownload { due: now.plus(wait), was_empty: true, ..download }))
            }
            (Finding::Ended(Outcome::Succeeded), Ok(answer)) if download.page < download.kept_pages => {
                judged.reason = "the page is kept already, and was asked for again for its link to the next".into();
                let following = self.page_after_kept(download, &answer.reply, &scope);
                following.map_or_else(AfterPage::Lost, |following| AfterPage::Continue(Box::new(following)))
            }
            (Finding::Ended(Outcome::Succeeded), Ok(answer)) => {
                self.take_page(&mut fetching, download, answer, &scope, &mut judged, effects)
            }
            (Finding::Ended(_), _) if self.deciding_rule(&judged).is_some_and(|rule| rule.outcome.is_some()) => {
                AfterPage::Dropped
            }
            (Finding::Ended(_), _) => given_up(&judged),
            (Finding::Fatal(_), Ok(answer)) if judged.rule.is_none() && refuses_signed_link(answer) => {
                self.after_refused_link(&mut fetching, download, answer, &mut judged, now)
            }
            (Finding::Fatal(failure), _) => AfterPage::Lost(failure),
            _ => self.retry_download(&mut fetching, download, &mut judged, exchange, inputs),
        };
        self.continue_download(fetching, key, after, &what, now);
        judged
    }

    fn take_page(
        &mut self,
        fetching: &mut Fetching,
        download: OpenDownload,
        answer: &Answer,
        scope: &Scope,
        judged: &mut Judged,
        effects: &mut Effects,
    ) -> AfterPage {
        let key = PartKey { download: download.key, page: download.page };
        let after = match self.next_page(download, &answer.reply, scope) {
            Ok(Paging::Next(following)) => AfterPage::Continue(following),
            Ok(Paging::Last) => AfterPage::Done,
            Ok(Paging::Repeat) => {
                judged.reason = "the page and its cursor have come before, so it is dropped and the paging ends".into();
                return AfterPage::Done;
            }
            Err(failure) => {
                judged.add(&failure.message);
                AfterPage::Lost(failure)
            }
        };
        let kept = effects.part.insert(self.keep_page(key, answer, scope.item.clone()));
        if let AfterPage::Continue(following) = &after
            && let Some(mark) = following.marks.last()
        {
            kept.part.cursor_digest = Some(mark.cursor);
            kept.part.content_digest = mark.content;
        }
        // Links grow old while others are downloaded.
        fetching.has_fresh_links = false;
        fetching.open.iter_mut().filter(|open| open.fresh_url.is_some()).for_each(|open| open.has_fresh_link = false);
        after
    }

    fn after_refused_link(
        &mut self,
        fetching: &mut Fetching,
        download: OpenDownload,
        answer: &Answer,
        judged: &mut Judged,
        now: Time,
    ) -> AfterPage {
        let refusal = with_quote(&format!("HTTP {} to a signed link", answer.reply.code), &answer.reply);
        if let Some(download) = self.plan_fresh_link(fetching, download, now) {
            *judged = Judged::new(Finding::Pending, format!("{refusal}; asking once more for a fresh one"));
            return AfterPage::Continue(Box::new(download));
        }
        let advice = "if the link has expired, resume the job to ask for a fresh one";
        *judged = Judged::fatal(ErrorCode::FetchFailed.because(format!("{refusal}; {advice}")));
        given_up(judged)
    }

    fn retry_download(
        &self,
        fetching: &mut Fetching,
        mut download: OpenDownload,
        judged: &mut Judged,
        exchange: &Exchange,
        inputs: &mut Inputs,
    ) -> AfterPage {
        let host = host_of(&exchange.url);
        // Links grow old while a retry is waited for.
        fetching.has_fresh_links = false;
        let own_deadline = download.first_tried.get_or_insert(inputs.now).plus(RETRY_WINDOW);
        let deadline = own_deadline.min(fetching.note_failing_host(host, inputs.now));
        match self.plan_retry(judged, &mut download.tries, exchange, Some(deadline), inputs) {
            Ok(due) => return AfterPage::Continue(Box::new(OpenDownload { due, has_fresh_link: false, ..download })),
            Err(NoMoreTries::OutOfTime) => {
                fetching.note_download_out_of_time(host);
            }
            Err(NoMoreTries::Exhausted(_)) => {}
        }
        given_up(judged)
    }

    fn judge_page(&self, exchange: &Exchange, answer: &Answer, download: &OpenDownload, scope: &mut Scope) -> Judged {
        self.read_status(answer, scope);
        let judged = self
            .judge_by_rules(Phase::Fetch, answer, &download.tries, scope)
            .or_else(|| self.judge_by_code(answer, &download.tries))
            .unwrap_or_else(|| self.judge_2xx_page(exchange, answer, download));
        self.why_no_result(exchange, &judged).map_or(judged, |why| Judged::fatal(ErrorCode::FetchFailed.because(why)))
    }

    fn judge_2xx_page(&self, exchange: &Exchange, answer: &Answer, download: &OpenDownload) -> Judged {
        if answer.reply.code == 202 {
            return Judged::new(Finding::Transient, "HTTP 202: the part is not ready");
        }
        if let Some(why) = unwanted_page(exchange, &answer.reply) {
            return Judged::fatal(ErrorCode::FetchFailed.because(why));
        }
        // After a failure, an error is just what a download is expected to hold.
        let has_succeeded = self.progress.outcome() == Some(Outcome::Succeeded);
        match why_only_an_error(exchange, &answer.reply).filter(|_| has_succeeded) {
            Some(why) if download.tries.failures < JSON_ERROR_RETRIES => Judged::new(Finding::Transient, why),
            Some(why) => Judged::fatal(ErrorCode::FetchFailed.because(why)),
            None => Judged::new(Finding::Ended(Outcome::Succeeded), "the part is kept"),
        }
    }

    /// Some upstreams tell of a failure only in the download. The first bad news stands.
    fn take_outcome_of_rule(&self, fetching: &mut Fetching, judged: &Judged) {
        if let Some(outcome) = self.deciding_rule(judged).and_then(|rule| rule.outcome)
            && fetching.outcome == Outcome::Succeeded
        {
            fetching.outcome = outcome;
            fetching.reason = Some(clean(&judged.reason));
        }
    }

    fn keep_page(&mut self, key: PartKey, answer: &Answer, item: Option<Json>) -> NewPart {
        self.progress.parts.add(answer.size);
        let entry = key.download.entry;
        let is_source = self.output_reads_parts() || self.spec.fetch.iter().any(|later| later.from == Some(entry));
        NewPart {
            key,
            as_source: is_source.then(|| SourcePart { key, reply: answer.reply.clone(), item: item.clone() }),
            part: describe_part(&self.spec.fetch[entry as usize].name, key.page, item, answer),
        }
    }
}

fn given_up(judged: &Judged) -> AfterPage {
    AfterPage::Lost(ErrorCode::FetchFailed.because(&judged.reason))
}

/// Some servers answer an empty 200 in the moment before the file is written.
fn is_first_empty_reply(answer: &Answer, download: &OpenDownload, judged: &Judged) -> bool {
    let is_empty = answer.reply.code == 200 && answer.size == 0 && answer.reply.method != Method::HEAD;
    is_empty && !download.was_empty && judged.rule.is_none()
}
