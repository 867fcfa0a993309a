//! Tells a JSON error that came with a 2xx from the file that was asked for.

use super::detect::{denies_success, has_content};
use super::judge::is_refusal_in_body;
use super::quote::with_quote;
use super::vocabulary::{is_in, is_named_like_a_status, suggested_by};
use crate::domain::http::answer::Exchange;
use crate::domain::keywords::Verdict;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

/// A larger download is more than an error. Any up to this size is read, whether or not an expression wants it.
pub const MAX_ERROR_BYTES: u64 = 64 * 1024;

/// Why this reply is not the part, if it is only an error.
pub fn why_only_an_error(exchange: &Exchange, reply: &Reply) -> Option<String> {
    let body = Some(reply).filter(|reply| reply.body.len() as u64 <= MAX_ERROR_BYTES)?.json()?;
    // A store gives this type to any file, so the JSON is then the file's own.
    let is_plain_file = reply.header("content-type").is_some_and(|kind| kind.contains("octet-stream"));
    let why = if is_refusal_in_body(reply) && !has_data(body) {
        "the reply is a JSON error, and not the file"
    } else if !exchange.accepts_json && !is_plain_file && tells_of_failure(body, 0) {
        "the reply is a JSON error, and not what the request's Accept asked for"
    } else {
        return None;
    };
    Some(with_quote(why, reply))
}

fn has_data(body: &Json) -> bool {
    body.members()
        .any(|(name, value)| is_in("data result results rows items records output", &name) && !value.is_blank())
}

/// Looks at the top of the reply, and one level down.
fn tells_of_failure(value: &Json, depth: usize) -> bool {
    let is_bad_news = |word: &Json| {
        matches!(word.as_str().and_then(|word| suggested_by(&word)), Some(Verdict::Failed | Verdict::Canceled))
    };
    let is_error = |name: &str| is_in("error errors errormessage errormsg errorcode", &name.replace('_', ""));
    let says_so = value.members().any(|(name, member)| {
        denies_success(&name, &member)
            || (is_error(&name) && has_content(&member, 0))
            || (is_named_like_a_status(&name) && is_bad_news(&member))
    });
    let mut inner = value.items().take(1).chain(value.members().map(|(_, member)| member));
    says_so || (depth == 0 && inner.any(|inner| tells_of_failure(&inner, 1)))
}
