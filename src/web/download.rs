//! Serves bytes that came from an upstream, whole or in a range, so that a browser never runs them.

use std::ops::Range;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use headers::{AcceptRanges, ContentLength, ContentRange, ETag, HeaderMapExt, IfNoneMatch, IfRange};
use http_range::{HttpRange, HttpRangeParseError};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Problem;
use crate::service::StoredBody;

enum Wanted {
    Whole,
    Range(Range<u64>),
    PastTheEnd,
}

/// Answers a request that has these headers.
pub fn serve_download(download: StoredBody, request: &HeaderMap) -> Response {
    let size = download.size;
    let etag: ETag = format!("\"{}\"", download.version).parse().expect("a version has only characters of a tag");
    let mut headers = HeaderMap::new();
    headers.typed_insert(etag.clone());
    headers.typed_insert(AcceptRanges::bytes());
    // A browser lays the headers of a 304 over those that it has stored, so every reply carries the policy.
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if request.typed_get::<IfNoneMatch>().is_some_and(|known| !known.precondition_passes(&etag)) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    let (status, range) = match wanted(request, &etag, size) {
        Wanted::Whole => (StatusCode::OK, 0..size),
        Wanted::Range(range) => {
            headers.typed_insert(ContentRange::bytes(range.clone(), size).expect("the range is not empty"));
            (StatusCode::PARTIAL_CONTENT, range)
        }
        Wanted::PastTheEnd => {
            headers.typed_insert(ContentRange::unsatisfied_bytes(size));
            let detail = format!("the range lies past the end of these {size} bytes");
            return (headers, Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, "invalid_range", detail)).into_response();
        }
    };
    headers.typed_insert(ContentLength(range.end - range.start));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    for (name, text) in [
        (header::CONTENT_TYPE, &download.content_type),
        (header::CONTENT_ENCODING, &download.coding),
        (header::CONTENT_DISPOSITION, &Some(attachment(&download.filename))),
    ] {
        if let Some(value) = text.as_ref().and_then(|text| HeaderValue::try_from(text).ok()) {
            headers.insert(name, value);
        }
    }
    (status, headers, Body::from_stream(download.read(range))).into_response()
}

/// RFC 9110 lets a server ignore a `Range`. polld does so for one that is malformed or asks for several ranges.
fn wanted(request: &HeaderMap, etag: &ETag, size: u64) -> Wanted {
    let is_current = match request.typed_try_get::<IfRange>() {
        Ok(condition) => condition.is_none_or(|condition| !condition.is_modified(Some(etag), None)),
        Err(_) => false,
    };
    let Some(range) = request.get(header::RANGE).filter(|_| is_current) else { return Wanted::Whole };
    match HttpRange::parse_bytes(range.as_bytes(), size).as_deref() {
        Ok(&[HttpRange { start, length }]) if length > 0 => Wanted::Range(start..start + length),
        Err(HttpRangeParseError::NoOverlap) => Wanted::PastTheEnd,
        _ => Wanted::Whole,
    }
}

/// As RFC 6266 says. polld's file names have no quotes or backslashes.
fn attachment(filename: &str) -> String {
    if filename.is_ascii() {
        return format!("attachment; filename=\"{filename}\"");
    }
    let in_ascii = filename.replace(|c: char| !c.is_ascii(), "_");
    format!("attachment; filename=\"{in_ascii}\"; filename*=UTF-8''{}", utf8_percent_encode(filename, NON_ALPHANUMERIC))
}
