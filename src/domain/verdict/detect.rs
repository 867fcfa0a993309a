//! Finds status words in a reply, for jobs that do not say where to look, and tells what is no answer at all.

use serde::de::IgnoredAny;
use serde_json::from_str;
use unicode_normalization::char::is_combining_mark;

use super::vocabulary::{
    is_in, is_named_for_work, is_named_like_a_result, is_named_like_a_status, says_all_is_well, suggested_by_status,
};
use crate::base::text::{clean, excerpt};
use crate::domain::keywords::Failure;
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

const STATUS_KEYS: &str = "status state phase";
const WRAPPER_KEYS: &str = "data job task result status state";

/// No honest reply has more; the cap bounds the work on one that repeats its keys.
const MAX_WORDS: usize = 64;
/// A longer text is data, whatever its name.
const MAX_WORD_BYTES: usize = 4096;
const MAX_ERROR_DEPTH: usize = 3;

pub struct Word {
    pub text: String,
    /// Where it stands, as `status.from` would name it.
    pub place: String,
    pub subject: Subject,
}

/// What a member's name says that its word is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Work,
    /// The member may hold a verdict, or the result itself.
    Result,
    Unknown,
}

impl std::fmt::Display for Word {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is \"{}\"", self.place, excerpt(&self.text))
    }
}

#[derive(Default)]
pub struct Detected {
    /// In the usual places.
    pub words: Vec<Word>,
    /// In other members that are named like a status.
    pub others: Vec<Word>,
    /// The place of an error, a conclusion or a flag that would contradict a success.
    pub doubt: Option<String>,
    /// That of `status.from`. It counts only if judging gets as far as the word.
    pub failure: Option<Failure>,
}

/// The expression for a member of `parent`.
pub fn place_of(parent: &str, key: &str) -> String {
    let is_name = key.starts_with(|first: char| !first.is_ascii_digit())
        && key.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_name { format!("{parent}.{}", excerpt(key)) } else { format!("{parent}['{}']", excerpt(key)) }
}

pub fn detect(reply: &Reply) -> Detected {
    let mut found = Detected::default();
    match reply.json() {
        Some(body) if body.kind() == Kind::Object => found.read_usual(body, "body"),
        // Of several items, each one's status is about that item.
        Some(body) if body.kind() == Kind::Array => {
            if let [only] = &body.items().take(2).collect::<Vec<_>>()[..] {
                found.read_others(only, "body[0]", "");
            }
        }
        Some(body) => found.note_phrase(&body.as_str().unwrap_or_default(), "body"),
        None => found.read_text(reply),
    }
    found
}

impl Detected {
    fn read_text(&mut self, reply: &Reply) {
        let text = reply.text();
        let text = text.trim();
        if !text.is_empty() && text.chars().all(|c| c.is_alphabetic() || is_combining_mark(c) || c == '_' || c == '-') {
            self.words.push(Word { text: clean(text), place: "text".into(), subject: Subject::Work });
        } else if let Some(tree) = text.starts_with('<').then(|| reply.xml()).flatten() {
            for (name, root) in tree.members() {
                self.read_others(&root, &place_of("xml", &name), &name);
            }
        } else {
            self.note_phrase(text, "text");
        }
    }

    fn note_phrase(&mut self, text: &str, place: &str) {
        if text.len() <= MAX_WORD_BYTES && suggested_by_status(text).is_some() {
            self.others.push(Word { text: clean(text.trim()), place: place.into(), subject: Subject::Result });
        }
    }

    /// Reads the top of a JSON reply, or an object there that may wrap the job.
    fn read_usual(&mut self, object: &Json, parent: &str) {
        let is_top = parent == "body";
        let words_before = self.words.len();
        let mut doubt = None;
        let mut done = None;
        let mut has_error = false;
        for (key, value) in object.members() {
            if contradicts_success(&key, &value, is_top) {
                doubt = Some(place_of(parent, &key));
            }
            has_error |= is_in("error", &key) && has_content(&value, 0);
            match value.kind() {
                _ if self.words.len() >= MAX_WORDS => {}
                Kind::String if is_in(STATUS_KEYS, &key) => {
                    let text = clean(value.as_str().unwrap_or_default().trim());
                    if !text.is_empty() {
                        self.words.push(Word { text, place: place_of(parent, &key), subject: Subject::Work });
                    }
                }
                Kind::String => self.note_other(&key, &value, parent, ""),
                Kind::Object if is_top && is_in(WRAPPER_KEYS, &key) => self.read_usual(&value, &place_of(parent, &key)),
                Kind::Object if is_top => self.read_others(&value, &place_of(parent, &key), &key),
                Kind::Bool if is_top && is_in("done", &key) => done = value.as_bool(),
                _ => {}
            }
        }
        if let Some(done) = done {
            let text = match (done, has_error) {
                (false, _) => "running",
                (true, true) => "error",
                (true, false) => "done",
            };
            self.words.push(Word { text: text.into(), place: place_of(parent, "done"), subject: Subject::Work });
        }
        if is_top || self.words.len() > words_before {
            self.doubt = self.doubt.take().or(doubt);
        }
    }

    /// `name` is the one under which the object stands.
    fn read_others(&mut self, object: &Json, parent: &str, name: &str) {
        for (key, value) in object.members().filter(|(_, value)| value.kind() == Kind::String) {
            self.note_other(&key, &value, parent, name);
        }
    }

    fn note_other(&mut self, key: &str, value: &Json, parent: &str, parent_name: &str) {
        if !is_named_like_a_status(key) || value.bytes().len() > MAX_WORD_BYTES {
            return;
        }
        let text = clean(value.as_str().unwrap_or_default().trim());
        // Past the cap, only evidence is kept, so that no amount of data can hide it.
        if self.others.len() >= if suggested_by_status(&text).is_some() { 2 * MAX_WORDS } else { MAX_WORDS } {
            return;
        }
        let subject = if is_named_like_a_result(key) {
            Subject::Result
        } else if is_named_for_work(key) || is_named_for_work(&[parent_name, key].concat()) {
            Subject::Work
        } else {
            Subject::Unknown
        };
        self.others.push(Word { text, place: place_of(parent, key), subject });
    }
}

pub fn contradicts_success(key: &str, value: &Json, is_top: bool) -> bool {
    if is_in("error errorResult", key) {
        has_content(value, 0)
    } else if is_in("conclusion", key) {
        value.as_str().is_none_or(|word| !word.trim().eq_ignore_ascii_case("success"))
    } else {
        is_top && (denies_success(key, value) || (is_in("failed", key) && value.as_bool() == Some(true)))
    }
}

/// `"success": false` and its like.
pub fn denies_success(key: &str, value: &Json) -> bool {
    is_in("success succeeded ok", key) && value.as_bool() == Some(false)
}

/// Many encoders write an error that is not there as `{"code": 0, "message": ""}`.
pub fn has_content(error: &Json, depth: usize) -> bool {
    let is_filled = |inner: Json| depth >= MAX_ERROR_DEPTH || has_content(&inner, depth + 1);
    match error.kind() {
        Kind::Object => error.members().map(|(_, member)| member).any(is_filled),
        Kind::Array => error.items().any(is_filled),
        Kind::String => error.as_str().is_some_and(|text| !text.trim().is_empty() && !says_all_is_well(&text)),
        _ => !error.is_blank() && !says_all_is_well(error.text()),
    }
}

/// The coding that the body is still in. Servers also put words such as `utf-8` in this header, over plain text.
pub fn remaining_coding(reply: &Reply) -> Option<&str> {
    let is_no_coding = |name: &str| is_in("identity none binary utf-8 utf8 chunked 8bit", name);
    reply.header("content-encoding").filter(|name| !is_no_coding(name) && reply.json().is_none())
}

pub fn is_typed_html(headers: &http::HeaderMap) -> bool {
    let kind = headers.get("content-type").and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().contains("html"))
}

/// By its markup. The content type is not enough, since many servers give it to whatever they send.
pub fn is_web_page(reply: &Reply) -> bool {
    let text = reply.text();
    let text = text.trim_start();
    if !text.starts_with('<') {
        return false;
    }
    let head = text[..text.floor_char_boundary(512)].to_ascii_lowercase();
    let has_tag = ["<!doctype html", "<html", "<head>", "<body"].iter().any(|tag| head.contains(tag));
    let is_declared_xml = head.starts_with("<?xml");
    has_tag
        || head.starts_with("<h1>")
        || head.starts_with("<title>")
        || (is_typed_html(&reply.headers) && !is_declared_xml)
}

/// A reply that says nothing about the job, because a proxy, a broken connection or a careless encoder made it.
#[derive(Clone, Copy, PartialEq)]
pub enum UnusableReply {
    WebPage,
    UnknownCoding,
    BrokenJson,
    DeepJson,
}

impl std::fmt::Display for UnusableReply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            UnusableReply::WebPage => "an HTML page",
            UnusableReply::UnknownCoding => "in a content coding that polld cannot read",
            UnusableReply::BrokenJson => "JSON that is cut short or not valid",
            UnusableReply::DeepJson => "JSON that is nested too deep to read",
        })
    }
}

pub fn why_unreadable(reply: &Reply) -> Option<UnusableReply> {
    if reply.json().is_some() || reply.body.is_empty() {
        return None;
    }
    if remaining_coding(reply).is_some() {
        return Some(UnusableReply::UnknownCoding);
    }
    let text = reply.text();
    let text = text.trim();
    if !text.is_empty() && (is_typed_html(&reply.headers) || is_web_page(reply)) {
        return Some(UnusableReply::WebPage);
    }
    // Python's servers write NaN, which is not JSON. Such a reply is a result like any other, unless it names a status,
    // which might have said "failed". Lines of JSON always are.
    let names_status = || {
        let lower = text.to_ascii_lowercase();
        STATUS_KEYS.split(' ').chain(["done", "error"]).any(|key| lower.contains(&format!("{key}\"")))
    };
    let is_lines = || text.split_once('\n').is_some_and(|(first, _)| from_str::<IgnoredAny>(first).is_ok());
    match from_str::<IgnoredAny>(text) {
        Err(error) if error.is_eof() && text.starts_with(['{', '[']) => Some(UnusableReply::BrokenJson),
        _ if !text.starts_with('{') || is_lines() => None,
        Err(_) => (!text.ends_with('}') || names_status()).then_some(UnusableReply::BrokenJson),
        // Depth is the only reason for which polld refuses valid JSON.
        Ok(_) => names_status().then_some(UnusableReply::DeepJson),
    }
}
