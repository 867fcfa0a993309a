//! Checks the header names and values that callers give.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::wire::Strings;
use crate::domain::input::{Invalid, require};

const MAX_HEADERS: usize = 100;
const MAX_VALUE_BYTES: usize = 32 * 1024;

/// These describe the connection and the framing, which are polld's own business.
const MANAGED: [&str; 8] =
    ["accept-encoding", "connection", "content-length", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"];

pub fn header_value(text: &str) -> Result<HeaderValue, &'static str> {
    if text.chars().any(char::is_control) {
        return Err("holds a control character, such as a line end; a header's value cannot");
    }
    if text.len() > MAX_VALUE_BYTES {
        return Err("is longer than 32 KiB, the limit for a header's value");
    }
    HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| "cannot be a header's value")
}

/// Each header's name, its value as written, and the field that holds it.
pub fn entries<'a>(headers: &'a Option<Strings>, field: &str) -> Result<Vec<(HeaderName, &'a str, String)>, Invalid> {
    let Some(headers) = headers else { return Ok(Vec::new()) };
    require(headers.len() <= MAX_HEADERS, field, "may hold at most 100 headers")?;
    let mut entries = Vec::new();
    for (name, value) in headers {
        let field = format!("{field}.{name}");
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| Invalid::new(&field, "is not a header name; use letters, digits and dashes"))?;
        if let Some(value) = value.as_deref().filter(|_| !MANAGED.contains(&name.as_str())) {
            entries.push((name, value, field));
        }
    }
    Ok(entries)
}

/// Headers that are not templates.
pub fn literal_headers(headers: &Option<Strings>, field: &str) -> Result<HeaderMap, Invalid> {
    let checked = |(name, value, field)| Ok((name, header_value(value).map_err(|why| Invalid::new(field, why))?));
    entries(headers, field)?.into_iter().map(checked).collect()
}
