//! What an upstream answered.

use std::sync::OnceLock;

use bytes::Bytes;
use http::HeaderMap;
use url::Url;

use super::json::Json;

pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    /// Decompressed, and otherwise as sent.
    pub body: Bytes,
    /// The URL that answered, after any redirects. It may hold secrets.
    pub url: Url,
    json: OnceLock<Option<Json>>,
}

impl Reply {
    pub fn new(code: u16, headers: HeaderMap, body: Bytes, url: Url) -> Reply {
        Reply { code, headers, body, url, json: OnceLock::new() }
    }

    /// The body if it is JSON, whatever its content type says.
    pub fn json(&self) -> Option<&Json> {
        self.json.get_or_init(|| Json::parse(self.body.clone())).as_ref()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn is_2xx(&self) -> bool {
        (200..300).contains(&self.code)
    }
}
