//! A view of JSON text that builds no tree: memory stays near the size of the text, and numbers stay as sent.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

pub const MAX_DEPTH: usize = 128;

/// The length of a value above this size is noted once, so that no look-up has to read through it.
const LARGE: usize = 16 * 1024;

/// Valid JSON text. Clones and children share its bytes.
#[derive(Clone, Debug)]
pub struct Json {
    bytes: Bytes,
    /// The lengths of large strings, arrays and objects, by the address of their first byte.
    large: Option<Arc<HashMap<usize, usize>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("not JSON: {0}")]
    NotJson(String),
    #[error("JSON may be nested at most {MAX_DEPTH} deep")]
    TooDeep,
}

impl Json {
    /// `None` unless the bytes are JSON in UTF-8, no deeper than [`MAX_DEPTH`].
    pub fn parse(bytes: Bytes) -> Option<Json> {
        Json::parse_or_explain(bytes).ok()
    }

    pub fn parse_or_explain(bytes: Bytes) -> Result<Json, Unreadable> {
        let text = std::str::from_utf8(&bytes).map_err(|error| Unreadable::NotJson(error.to_string()))?;
        if text.len() > 2 * MAX_DEPTH && is_too_deep(text.as_bytes()) {
            return Err(Unreadable::TooDeep);
        }
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| Unreadable::NotJson(explain(text, &error)))?;
        let text = text.trim_ascii();
        let bytes = if text.len() == bytes.len() { bytes } else { bytes.slice_ref(text.as_bytes()) };
        let large = (bytes.len() > LARGE).then(|| Arc::new(large_values(&bytes)));
        Ok(Json { bytes, large })
    }

    /// The JSON string that holds `text`.
    pub fn string(text: &str) -> Json {
        Json { bytes: serde_json::Value::from(text).to_string().into(), large: None }
    }

    /// The text as sent. Takes time in proportion to its length.
    pub fn text(&self) -> &str {
        utf8(&self.bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn kind(&self) -> Kind {
        match self.bytes[0] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Bool,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    /// The members of an object, in order and with any repeated keys. Empty for other kinds.
    pub fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, Json)> {
        let mut spans = self.spans(Kind::Object);
        std::iter::from_fn(move || Some((unquote(&self.bytes[spans.next()?]), self.child(spans.next()?))))
    }

    /// The items of an array. Empty for other kinds.
    pub fn items(&self) -> impl Iterator<Item = Json> {
        self.spans(Kind::Array).map(|span| self.child(span))
    }

    /// A member of an object. Of repeated keys the last wins, as in most parsers.
    pub fn get(&self, key: &str) -> Option<Json> {
        self.get_metered(key).0
    }

    /// Like [`Json::get`], with the effort it took, in bytes read.
    pub fn get_metered(&self, key: &str) -> (Option<Json>, usize) {
        let mut spans = self.spans(Kind::Object);
        let mut found = None;
        while let (Some(name), Some(value)) = (spans.next(), spans.next()) {
            let name = &self.bytes[name];
            let same = if name.contains(&b'\\') {
                spans.effort += 32 + name.len();
                unquote(name) == key
            } else {
                spans.effort += name.len().saturating_sub(LARGE);
                &name[1..name.len() - 1] == key.as_bytes()
            };
            if same {
                found = Some(value);
            }
        }
        (found.map(|span| self.child(span)), spans.effort)
    }

    /// An item of an array, with the effort it took.
    pub fn item_metered(&self, index: usize) -> (Option<Json>, usize) {
        let mut spans = self.spans(Kind::Array);
        (spans.nth(index).map(|span| self.child(span)), spans.effort)
    }

    /// The number of items or members, with the effort it took.
    pub fn count_metered(&self) -> (usize, usize) {
        let is_object = self.kind() == Kind::Object;
        let mut spans = self.spans(if is_object { Kind::Object } else { Kind::Array });
        let count = spans.by_ref().count();
        (if is_object { count / 2 } else { count }, spans.effort)
    }

    /// The value of a string. A lone surrogate becomes U+FFFD.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        (self.kind() == Kind::String).then(|| unquote(&self.bytes))
    }

    pub fn as_bool(&self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.bytes[0] == b't')
    }

    /// Whether this is null, false, zero, or an empty string, array or object.
    pub fn is_blank(&self) -> bool {
        match self.kind() {
            Kind::Null => true,
            Kind::Bool => self.bytes[0] == b'f',
            Kind::Number => {
                self.bytes.iter().take_while(|byte| !matches!(byte, b'e' | b'E')).all(|byte| b"-0.".contains(byte))
            }
            Kind::String => self.bytes.len() == 2,
            Kind::Array | Kind::Object => self.bytes[1..].trim_ascii_start().len() == 1,
        }
    }

    /// Appends the text without the whitespace between its tokens.
    pub fn write_compact(&self, out: &mut Vec<u8>) {
        let mut rest = &self.bytes[..];
        while let Some(&byte) = rest.first() {
            let length = if byte == b'"' { string_length(rest).unwrap_or(rest.len()) } else { 1 };
            match byte {
                b'"' => out.extend_from_slice(&rest[..length]),
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => out.push(byte),
            }
            rest = &rest[length..];
        }
    }

    /// Every string that is a value, at any depth, with its name if it is a member of an object. It takes one pass.
    pub fn strings(&self) -> impl Iterator<Item = (Option<Cow<'_, str>>, Json)> {
        let (bytes, mut at, mut name) = (&self.bytes[..], 0, None);
        std::iter::from_fn(move || {
            loop {
                let start = at + bytes[at..].iter().position(|byte| *byte == b'"')?;
                let follows_name = bytes[at..start].trim_ascii() == b":";
                at = start + string_length(&bytes[start..])?;
                if bytes[at..].trim_ascii_start().starts_with(b":") {
                    name = Some(&bytes[start..at]);
                } else {
                    return Some((name.filter(|_| follows_name).map(unquote), self.child(start..at)));
                }
            }
        })
    }

    fn spans(&self, kind: Kind) -> Spans<'_> {
        Spans { json: self, at: if self.kind() == kind { 1 } else { self.bytes.len() }, effort: 0 }
    }

    fn child(&self, span: Range<usize>) -> Json {
        let large = if span.len() > LARGE { self.large.clone() } else { None };
        Json { bytes: self.bytes.slice(span), large }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.bytes).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Json::parse_or_explain(String::from(text).into()).map_err(de::Error::custom)
    }
}

/// Names the habits from JavaScript and Python that JSON does not allow, for which serde_json's words are no help.
fn explain(text: &str, error: &serde_json::Error) -> String {
    if text.trim_ascii().is_empty() {
        return "it is empty".into();
    }
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, rest) = text.as_bytes().split_at((line_start + error.column()).saturating_sub(1).min(text.len()));
    let (habit, mend) = match rest {
        _ if error.is_eof() => return error.to_string(),
        [b'/', b'/' | b'*', ..] | [b'#', ..] => ("a comment", "JSON has none, so remove it"),
        [b']' | b'}', ..] if before.trim_ascii_end().ends_with(b",") => {
            ("a trailing comma before the bracket", "remove it")
        }
        [b'\'', ..] => ("a single quote", "JSON has only double quotes"),
        _ => return error.to_string(),
    };
    format!("{habit} at line {} column {}; {mend}", error.line(), error.column())
}

/// `part` as a slice of `whole` if it is borrowed from it.
pub fn share(whole: &Bytes, part: Cow<'_, str>) -> Bytes {
    match part {
        Cow::Borrowed(part) => whole.slice_ref(part.as_bytes()),
        Cow::Owned(part) => part.into(),
    }
}

/// Whether brackets outside strings nest deeper than [`MAX_DEPTH`]. The text need not be valid.
pub fn is_too_deep(text: &[u8]) -> bool {
    let mut depth = 0_usize;
    Landmarks { text, at: 0 }.any(|span| {
        match text[span.start] {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Where the children of an array or object lie: keys and values alike.
struct Spans<'a> {
    json: &'a Json,
    at: usize,
    effort: usize,
}

impl Iterator for Spans<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let bytes = &self.json.bytes[..];
        let gap = bytes[self.at..].iter().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?;
        let start = self.at + gap;
        let rest = &bytes[start..];
        self.effort += gap + 4;
        let (length, read) = match rest[0] {
            b']' | b'}' => return None,
            b'"' | b'[' | b'{' => match enclosed_length(&rest[..rest.len().min(LARGE)]) {
                Some(length) => (length, length),
                None => (*self.json.large.as_ref()?.get(&rest.as_ptr().addr())?, LARGE),
            },
            _ => {
                let length = rest.iter().position(|byte| matches!(byte, b',' | b']' | b'}' | ..=b' '))?;
                (length, length)
            }
        };
        self.effort += read;
        self.at = start + length;
        Some(start..self.at)
    }
}

/// Each bracket and each whole string. Ends at a string that is not closed.
struct Landmarks<'a> {
    text: &'a [u8],
    at: usize,
}

impl Iterator for Landmarks<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let is_landmark = |byte: &u8| matches!(byte, b'"' | b'[' | b']' | b'{' | b'}');
        let start = self.at + self.text[self.at..].iter().position(is_landmark)?;
        self.at = start + if self.text[start] == b'"' { string_length(&self.text[start..])? } else { 1 };
        Some(start..self.at)
    }
}

/// The length of the string, array or object that `text` starts with, if it ends within `text`.
fn enclosed_length(text: &[u8]) -> Option<usize> {
    let mut depth = 0;
    let last = Landmarks { text, at: 0 }.find(|span| {
        match text[span.start] {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    last.map(|span| span.end)
}

/// The length, with both quotes, of the string that `text` starts with.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += text.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn large_values(text: &[u8]) -> HashMap<usize, usize> {
    let mut large = HashMap::new();
    let mut open = Vec::new();
    for span in (Landmarks { text, at: 0 }) {
        let start = match text[span.start] {
            b'[' | b'{' => {
                open.push(span.start);
                continue;
            }
            b'"' => span.start,
            _ => open.pop().unwrap_or(span.start),
        };
        if span.end - start > LARGE {
            large.insert(text[start..].as_ptr().addr(), span.end - start);
        }
    }
    large
}

/// Valid JSON is only ever cut at ASCII bytes, so the check cannot fail; it stands in for `unsafe`.
fn utf8(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// Decodes a valid JSON string. serde_json would refuse a lone surrogate, which upstreams do send when they cut text.
fn unquote(quoted: &[u8]) -> Cow<'_, str> {
    let mut rest = utf8(&quoted[1..quoted.len() - 1]);
    if !rest.contains('\\') {
        return Cow::Borrowed(rest);
    }
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = rest.bytes().position(|byte| byte == b'\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("\\u") {
            let units = std::iter::from_fn(|| {
                let unit = u16::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok()?;
                rest = &rest[6..];
                Some(unit)
            });
            text.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)));
        } else {
            text.push(match rest.as_bytes()[1] {
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                other => char::from(other),
            });
            rest = &rest[2..];
        }
    }
    text.push_str(rest);
    Cow::Owned(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn parse(text: &str) -> Option<Json> {
        Json::parse(Bytes::copy_from_slice(text.as_bytes()))
    }

    /// Rebuilds the tree through the view alone.
    fn tree(json: &Json) -> Value {
        match json.kind() {
            Kind::Null => Value::Null,
            Kind::Bool => json.as_bool().into(),
            Kind::Number => serde_json::from_str(json.text()).unwrap(),
            Kind::String => json.as_str().into(),
            Kind::Array => json.items().map(|item| tree(&item)).collect(),
            Kind::Object => json.members().map(|(key, _)| (key.to_string(), tree(&json.get(&key).unwrap()))).collect(),
        }
    }

    #[test]
    fn only_whole_json_in_utf8_is_accepted() {
        assert_eq!(parse(" {\"a\": 1}\r\n").unwrap().text(), "{\"a\": 1}");
        for text in ["", " ", "{", "[1,]", "{} {}", "01", "NaN", "'a'", "\"\n\"", "\"\\x\"", "\"\\u12\""] {
            assert!(parse(text).is_none(), "{text:?}");
        }
        assert!(Json::parse(Bytes::from_static(b"\"\xff\"")).is_none());
    }

    #[test]
    fn habits_from_other_languages_are_named() {
        for (text, said) in [
            ("{\n  // why\n  \"a\": 1}", "a comment at line 2 column 3"),
            ("{\"é\": 1 /* why */}", "a comment at line 1"),
            ("# why\r\n{}", "a comment at line 1 column 1"),
            ("{}\r\n// end", "a comment at line 2 column 1"),
            ("{\"a\": 1,\r\n}", "a trailing comma before the bracket at line 2 column 1"),
            ("[1, ]", "a trailing comma"),
            ("{'a': 1}", "a single quote"),
            ("{\"a\": \"#", "EOF while parsing a string"),
            (" \n", "it is empty"),
        ] {
            let error = Json::parse_or_explain(text.into()).unwrap_err().to_string();
            assert!(error.contains(said), "{text}: {error}");
        }
    }

    #[test]
    fn depth_is_limited_and_brackets_in_strings_do_not_count() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(&nested(MAX_DEPTH)).is_some());
        assert!(parse(&nested(MAX_DEPTH + 1)).is_none());
        assert!(is_too_deep("{".repeat(MAX_DEPTH + 1).as_bytes()));
        assert!(!is_too_deep(format!("\"\\\"{}\"", "[".repeat(500)).as_bytes()));
        assert!(serde_json::from_str::<Json>(&nested(MAX_DEPTH + 1)).is_err());
    }

    #[test]
    fn numbers_stay_as_sent() {
        let text = r#"{"a":1.50,"b":123456789012345678901234567890123456789012,"c":1e999}"#;
        let json: Json = serde_json::from_str(text).unwrap();
        assert_eq!(json.get("a").unwrap().text(), "1.50");
        assert_eq!(serde_json::to_string(&json).unwrap(), text);
    }

    #[test]
    fn escapes_are_decoded_and_the_last_repeated_key_wins() {
        let json = parse(r#"{"a": 1, "\u0061": "\ud83d\ude00 \ud83d \ude00\u00e9\/\\u0041"}"#).unwrap();
        assert_eq!(json.get("a").unwrap().as_str().unwrap(), "😀 \u{fffd} \u{fffd}é/\\u0041");
    }

    #[test]
    fn blank_values() {
        for text in ["null", "false", "0", "-0.0", "0e5", "\"\"", "[ ]", "{\n}"] {
            assert!(parse(text).unwrap().is_blank(), "{text}");
        }
        for text in ["true", "10", "0.01", "\" \"", "\"0\"", "[0]", "[[]]", "{\"a\":null}"] {
            assert!(!parse(text).unwrap().is_blank(), "{text}");
        }
    }

    #[test]
    fn large_values_are_stepped_over_without_reading_them() {
        for size in LARGE - 8..LARGE + 2 {
            let value = json!([{"a": ["x".repeat(size)], "b": 1}, "\\".repeat(size / 2), 2]);
            assert_eq!(tree(&parse(&value.to_string()).unwrap()), value);
        }
        let json = parse(&json!({"a": vec![0; 20 * LARGE], "z": true}).to_string()).unwrap();
        let (found, effort) = json.get_metered("z");
        assert_eq!(found.unwrap().as_bool(), Some(true));
        assert!(effort < 2 * LARGE);
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = || "(?s)(.|[\\[\\]{}\",:\\\\ ]){0,6}";
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 32, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_view_agrees_with_serde_json(value in values()) {
            for text in [value.to_string(), format!("{value:#}")] {
                let json = parse(&text).unwrap();
                prop_assert_eq!(&tree(&json), &value);
                let mut compact = Vec::new();
                json.write_compact(&mut compact);
                prop_assert_eq!(compact, value.to_string().into_bytes());
            }
        }

        #[test]
        fn damaged_text_is_judged_as_serde_json_judges_it(value in values(), at: prop::sample::Index, byte: u8) {
            let mut text = value.to_string().into_bytes();
            *at.get_mut(&mut text) = byte;
            prop_assert!(!is_too_deep(&text));
            let valid = serde_json::from_slice::<&RawValue>(&text).is_ok();
            let json = Json::parse(text.clone().into());
            prop_assert_eq!(json.is_some(), valid);
            if let Ok(expected) = serde_json::from_slice::<Value>(&text) {
                prop_assert_eq!(tree(&json.unwrap()), expected);
            }
        }
    }
}
