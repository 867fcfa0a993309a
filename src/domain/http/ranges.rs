//! When a download that broke off may go on from where it was, so that bytes of two versions are never joined.

use headers::{ContentRange, HeaderMapExt};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, DATE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::domain::spec::Outgoing;

/// What tells one version of one file from any other. It is stored with an unfinished download.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileVersion {
    validator: Validator,
    /// Tags and dates mean nothing from one file to the next. The query is left out, as a fresh link has another.
    path: String,
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Validator {
    Etag(String),
    LastModified(String),
}

/// What comes before the body of a reply to a download.
#[derive(Clone, Copy)]
pub struct Preamble<'a> {
    pub code: u16,
    pub headers: &'a HeaderMap,
    /// After any redirects.
    pub url: &'a Url,
    /// Whether a content coding is being undone. Ranges count the coded bytes, which are not the stored ones.
    pub is_decoded: bool,
}

/// What a reply does for a request for the rest of a file.
#[derive(Debug, PartialEq)]
pub enum Rest {
    /// It has the bytes from there to `end`, of a file of `size` bytes.
    Follows { end: u64, size: u64 },
    /// It cannot be joined to the stored bytes, for this reason.
    Unusable(&'static str),
    /// It is a reply like any other: the whole file, or an error.
    Unrelated,
}

impl Preamble<'_> {
    fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
    }

    fn is_coded(&self) -> bool {
        self.is_decoded || self.headers.contains_key(CONTENT_ENCODING)
    }

    /// Only a strong one, as RFC 9110 has it for `If-Range`.
    fn validator(&self) -> Option<Validator> {
        if let Some(tag) = self.header(ETAG) {
            return (!tag.to_ascii_uppercase().starts_with("W/")).then(|| Validator::Etag(tag.into()));
        }
        // A file that was written within the reply's own second may change again under the same date.
        let date = |name| self.header(name).and_then(|text| httpdate::parse_http_date(text).ok());
        let modified = date(LAST_MODIFIED)?;
        date(DATE)
            .is_none_or(|sent| sent > modified)
            .then_some(Validator::LastModified(self.header(LAST_MODIFIED)?.into()))
    }
}

impl FileVersion {
    /// `None` if the rest of this reply could not safely be asked for. `size` is the length that it states.
    pub fn of(request: &Outgoing, reply: Preamble, size: Option<u64>) -> Option<FileVersion> {
        let is_plain_get = request.method == Method::GET && !request.headers.contains_key(RANGE);
        FileVersion::of_reply(reply, size).filter(|_| is_plain_get)
    }

    fn of_reply(reply: Preamble, size: Option<u64>) -> Option<FileVersion> {
        let validator = reply.validator().filter(|_| reply.code == 200 && !reply.is_coded())?;
        Some(FileVersion { validator, path: reply.url.path().into(), size })
    }

    /// The headers that ask for all but the first `stored` bytes.
    pub fn ask_for_rest(&self, stored: u64) -> HeaderMap {
        let (Validator::Etag(validator) | Validator::LastModified(validator)) = &self.validator;
        let mut headers = ask_for_plain_bytes();
        if let (Ok(range), Ok(validator)) = (format!("bytes={stored}-").parse(), validator.parse()) {
            headers.extend::<[(HeaderName, HeaderValue); 2]>([(RANGE, range), (IF_RANGE, validator)]);
        }
        headers
    }

    pub fn rest_in(&self, reply: Preamble, stored: u64) -> Rest {
        match reply.code {
            206 => self.check_partial(reply, stored).unwrap_or_else(Rest::Unusable),
            400 | 405 | 406 | 412 | 416 | 501 => Rest::Unusable("the server refused a range"),
            _ => Rest::Unrelated,
        }
    }

    fn check_partial(&self, reply: Preamble, stored: u64) -> Result<Rest, &'static str> {
        const CHANGED: &str = "the file has changed";
        const WRONG_RANGE: &str = "the reply has a wrong Content-Range";
        // Some servers obey `Range` and ignore `If-Range`, so the reply has to show its version itself.
        let is_same_version = match &self.validator {
            Validator::Etag(tag) => reply.header(ETAG) == Some(tag),
            Validator::LastModified(date) => reply.header(LAST_MODIFIED) == Some(date),
        };
        if !is_same_version || reply.url.path() != self.path || reply.is_coded() {
            return Err(CHANGED);
        }
        let range = reply.headers.typed_get::<ContentRange>().ok_or(WRONG_RANGE)?;
        let size = range.bytes_len().or(self.size).ok_or(WRONG_RANGE)?;
        if self.size.is_some_and(|known| known != size) {
            return Err(CHANGED);
        }
        match range.bytes_range() {
            Some((first, last)) if first == stored && (first..size).contains(&last) => {
                Ok(Rest::Follows { end: last + 1, size })
            }
            _ => Err(WRONG_RANGE),
        }
    }
}

/// For a download that has broken off before. A reply that is not compressed can be gone on with.
pub fn ask_for_plain_bytes() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))])
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONDAY: &str = "Mon, 05 Jan 2026 10:00:00 GMT";

    fn with_reply<T>(code: u16, lines: &str, url: &str, read: impl FnOnce(Preamble) -> T) -> T {
        let header =
            |line: &str| line.split_once(": ").map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let headers: HeaderMap = lines.split('|').filter_map(header).collect();
        read(Preamble { code, headers: &headers, url: &url.parse().unwrap(), is_decoded: lines.contains("decoded") })
    }

    fn version(lines: &str, size: Option<u64>) -> Option<FileVersion> {
        with_reply(200, lines, "https://files.test/a?sig=1", |reply| FileVersion::of_reply(reply, size))
    }

    #[test]
    fn only_plain_bytes_under_a_strong_validator_can_be_gone_on_with() {
        let dated = |sent: &str| format!("last-modified: {MONDAY}|date: {sent}");
        for (lines, validator) in [("etag: \"1\"", "\"1\""), (&dated("Mon, 05 Jan 2026 10:00:01 GMT"), MONDAY)] {
            let asked = version(lines, None).unwrap().ask_for_rest(7);
            assert!(asked[RANGE] == "bytes=7-" && asked[IF_RANGE] == validator, "{lines}");
        }
        let weak = format!("etag: W/\"1\"|last-modified: {MONDAY}");
        for lines in
            ["", &weak, &dated(MONDAY), "last-modified: soon", "etag: 1|decoded", "etag: 1|content-encoding: x"]
        {
            assert!(version(lines, None).is_none(), "{lines}");
        }
    }

    #[test]
    fn a_reply_is_joined_only_if_it_has_the_next_bytes_of_the_same_file() {
        let known = version("etag: 1", Some(100)).unwrap();
        let rest = |code, lines: &str, url: &str| with_reply(code, lines, url, |reply| known.rest_in(reply, 40));
        let fresh_link = "https://mirror.test/a?sig=2";
        for (range, end) in [("40-99/100", 100), ("40-59/100", 60), ("40-99/*", 100)] {
            let lines = format!("etag: 1|content-range: bytes {range}");
            assert_eq!(rest(206, &lines, fresh_link), Rest::Follows { end, size: 100 }, "{range}");
        }
        for range in ["0-99/100", "41-99/100", "40-100/100", "40-39/100", "40-119/120", "*/100", "soon"] {
            let lines = format!("etag: 1|content-range: bytes {range}");
            assert!(matches!(rest(206, &lines, fresh_link), Rest::Unusable(_)), "{range}");
        }
        for (lines, url) in [
            ("etag: 2", fresh_link),
            ("", fresh_link),
            ("etag: 1|decoded", fresh_link),
            ("etag: 1", "https://files.test/b"),
        ] {
            let lines = format!("{lines}|content-range: bytes 40-99/100");
            assert!(matches!(rest(206, &lines, url), Rest::Unusable(_)), "{lines} {url}");
        }
        assert!(matches!(rest(416, "", fresh_link), Rest::Unusable(_)));
        assert!([200, 403, 503].iter().all(|code| rest(*code, "etag: 1", fresh_link) == Rest::Unrelated));
    }
}
