//! Finds status words in a reply, for jobs that do not say where to look.

use serde::de::IgnoredAny;
use unicode_normalization::char::is_combining_mark;

use crate::domain::json::{Json, Kind};
use crate::domain::reply::Reply;
use crate::domain::text::clean;

const STATUS_KEYS: [&str; 3] = ["status", "state", "phase"];
const WRAPPER_KEYS: [&str; 6] = ["data", "job", "task", "result", "status", "state"];

/// No honest reply has more; the cap bounds the work on one that repeats its keys.
const MAX_WORDS: usize = 64;

pub struct Word {
    pub text: String,
    /// Where it stands, as `status.from` would name it.
    pub place: String,
}

#[derive(Default)]
pub struct Detected {
    pub words: Vec<Word>,
    /// The place of an error or a conclusion that would contradict a success.
    pub doubt: Option<String>,
}

fn is_among(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| key.eq_ignore_ascii_case(name))
}

pub fn detect(reply: &Reply) -> Detected {
    let mut found = Detected::default();
    match reply.json() {
        Some(body) => found.read_object(body, None),
        None => {
            let text = std::str::from_utf8(plain_body(reply)).unwrap_or_default();
            if !text.is_empty()
                && text.chars().all(|c| c.is_alphabetic() || is_combining_mark(c) || c == '_' || c == '-')
            {
                found.words.push(Word { text: clean(text), place: "text".into() });
            }
        }
    }
    found
}

impl Detected {
    /// `wrapper` is the key under which a nested object stands.
    fn read_object(&mut self, object: &Json, wrapper: Option<&str>) {
        let place =
            |key: &str| wrapper.map_or_else(|| format!("body.{key}"), |wrapper| format!("body.{wrapper}.{key}"));
        let (words_before, mut doubt, mut done, mut has_error) = (self.words.len(), None, None, false);
        for (key, value) in object.members() {
            let is_error = is_among(&key, &["error", "errorResult"]) && !value.is_blank();
            let is_success = || value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("success"));
            if is_error || (is_among(&key, &["conclusion"]) && !is_success()) {
                doubt = Some(place(&key));
            }
            has_error |= is_among(&key, &["error"]) && value.kind() != Kind::Null;
            match value.kind() {
                _ if self.words.len() >= MAX_WORDS => {}
                Kind::String if is_among(&key, &STATUS_KEYS) => {
                    let text = clean(value.as_str().unwrap_or_default().trim());
                    self.words.extend((!text.is_empty()).then(|| Word { text, place: place(&key) }));
                }
                Kind::Object if wrapper.is_none() && is_among(&key, &WRAPPER_KEYS) => {
                    self.read_object(&value, Some(&key))
                }
                Kind::Bool if wrapper.is_none() && is_among(&key, &["done"]) => done = value.as_bool(),
                _ => {}
            }
        }
        if let Some(done) = done {
            let text = if !done {
                "running"
            } else if has_error {
                "error"
            } else {
                "done"
            };
            self.words.push(Word { text: text.into(), place: place("done") });
        }
        if wrapper.is_none() || self.words.len() > words_before {
            self.doubt = self.doubt.take().or(doubt);
        }
    }
}

/// Without a BOM or outer spacing.
pub fn plain_body(reply: &Reply) -> &[u8] {
    reply.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&reply.body).trim_ascii()
}

/// Names the kind, if this is the sort of reply that a proxy, a broken connection or a careless encoder leaves.
pub fn stray_kind(reply: &Reply) -> Option<&'static str> {
    let body = plain_body(reply);
    if reply.json().is_some() || body.is_empty() {
        return None;
    }
    let head = String::from_utf8_lossy(&body[..body.len().min(512)]).to_ascii_lowercase();
    let is_typed_html = reply.header("content-type").is_some_and(|kind| kind.to_ascii_lowercase().contains("html"));
    let has_tag = ["<!doctype html", "<html", "<head>", "<body"].iter().any(|tag| head.contains(tag));
    if is_typed_html || (body[0] == b'<' && has_tag) || head.starts_with("<h1>") || head.starts_with("<title>") {
        return Some("an HTML page");
    }
    if !matches!(body[0], b'{' | b'[') {
        return None;
    }
    // A cut inside a number is a syntax error to the parser, until a digit is added.
    let parse = |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text);
    if [body, &[body, b"0"].concat()].iter().any(|text| parse(text).is_err_and(|error| error.is_eof())) {
        return Some("JSON that is cut short");
    }
    // A status that cannot be read might have said "failed". Lines of JSON are a result like any other.
    let is_lines = body.iter().position(|&byte| byte == b'\n').is_some_and(|end| parse(&body[..end]).is_ok());
    let text = String::from_utf8_lossy(body).to_ascii_lowercase();
    let has_status = STATUS_KEYS.iter().chain(&["done", "error"]).any(|key| text.contains(&format!("\"{key}\"")));
    (body[0] == b'{' && has_status && !is_lines).then_some("JSON that is not valid")
}
