//! A request that was made, and what came of it: all that the outside world tells a job.

use std::sync::Arc;

use http::Method;
use http::header::{ACCEPT, RETRY_AFTER};
use url::Url;

use super::aws;
use super::cookies::SetCookies;
use crate::base::text::shown_url;
use crate::base::time::Time;
use crate::domain::keywords::Failure;
use crate::domain::spec::Outgoing;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

#[derive(Clone)]
pub struct Exchange {
    /// When the request was sent.
    pub at: Time,
    /// The run of the job that sent it.
    pub run: u32,
    pub method: Method,
    /// As shown: without secrets.
    pub url: String,
    /// False if the request's `Accept` asked for something other than a web page.
    pub accepts_html: bool,
    /// False if it asked for something other than JSON of any kind.
    pub accepts_json: bool,
    pub result: Result<Answer, Fault>,
    /// For a download whose body broke off: how many of its bytes the next try need not ask for.
    pub kept_bytes: Option<u64>,
    /// Set if the request asked after many jobs.
    pub shared: Option<Box<PollShare>>,
}

/// One job's part in the reply to a shared poll.
#[derive(Clone)]
pub struct PollShare {
    pub item: SharedItem,
    /// Where the job's own poll would have gone. It may hold secrets.
    pub own_url: Url,
    pub own_method: Method,
}

#[derive(Clone)]
pub enum SharedItem {
    Found(Json),
    Absent,
    Doubled,
    /// There is no list of items, for this reason.
    NoList(String),
}

impl Exchange {
    pub fn new(request: &Outgoing, at: Time, result: Result<Answer, Fault>) -> Exchange {
        let accept = request.headers.get(ACCEPT).and_then(|value| value.to_str().ok());
        let accepts_html = accept.is_none_or(allows_html);
        let accepts_json = accept.is_none_or(allows_json);
        Exchange {
            at,
            run: request.trace.run,
            method: request.method.clone(),
            url: shown_url(&request.url),
            accepts_html,
            accepts_json,
            result,
            kept_bytes: None,
            shared: None,
        }
    }

    pub fn reply(&self) -> Option<&Arc<Reply>> {
        self.result.as_ref().ok().map(|answer| &answer.reply)
    }
}

fn allows_html(accept: &str) -> bool {
    allows(accept, &["text/html", "application/xhtml+xml", "text/*", "*/*"])
}

/// JSON goes by many names, such as `application/x-ndjson`.
fn allows_json(accept: &str) -> bool {
    let kinds = accept.split(',').filter_map(|range| range.split(';').next()).map(str::trim);
    let of_json = kinds.filter(|kind| kind.to_ascii_lowercase().contains("json"));
    allows(accept, &of_json.chain(["application/*", "*/*"]).collect::<Vec<_>>())
}

/// `covering` lists media ranges from the most exact, which decides, as RFC 9110 has it.
fn allows(accept: &str, covering: &[&str]) -> bool {
    let quality = |wanted: &str| {
        let mut ranges = accept.split(',').map(|range| range.split(';').map(str::trim));
        let mut parameters =
            ranges.find(|range| range.clone().next().is_some_and(|kind| kind.eq_ignore_ascii_case(wanted)))?;
        Some(parameters.find_map(|parameter| parameter.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
    };
    accept.trim().is_empty() || covering.iter().copied().find_map(quality).is_some_and(|quality: f64| quality > 0.0)
}

#[derive(Clone)]
pub struct Answer {
    /// A part's body is here only if [`crate::domain::job::Job::page_need`] asked for it, and it is small enough to read.
    pub reply: Arc<Reply>,
    pub size: u64,
    pub after_303: bool,
    pub auth: Auth,
    /// Why the body broke off, for a reply whose head may say enough without it.
    pub cut: Option<String>,
    /// What this reply and the redirects before it have set, if the job keeps cookies.
    pub cookies: SetCookies,
}

impl Answer {
    /// Of a reply that came whole, to a request with the job's own headers.
    pub fn plain(reply: Arc<Reply>) -> Answer {
        let size = reply.body.len() as u64;
        Answer { reply, size, after_303: false, auth: Auth::Own, cut: None, cookies: SetCookies::default() }
    }

    /// A 401, or what AWS sends in its place.
    pub fn is_unauthorized(&self) -> bool {
        let bore_a_key = matches!(self.auth, Auth::Credential | Auth::Outdated);
        self.reply.code == 401 || (bore_a_key && aws::refuses_key(&self.reply))
    }

    /// A redirect that was not followed, because it asks for a wait first.
    pub fn is_delayed_redirect(&self) -> bool {
        matches!(self.reply.code, 301..=303 | 307 | 308) && self.reply.headers.contains_key(RETRY_AFTER)
    }
}

/// What the request that was answered carried, which decides the meaning of a 401.
#[derive(Clone, Copy, PartialEq)]
pub enum Auth {
    /// The job's own headers.
    Own,
    /// Nothing: the origin is not trusted.
    Withheld,
    Credential,
    /// A credential's token, which can be renewed.
    Token {
        issued_at: Time,
    },
    /// A credential without tokens that has since been replaced.
    Outdated,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// No connection was made, or an upload did not go out whole, so the upstream has not taken the request.
    NotConnected(String),
    /// A timeout or a dropped connection: the upstream may have acted.
    Broken(String),
    /// The token endpoint is out, so the upstream was not tried.
    NoToken(String),
    /// The token endpoint wants to be left alone for a while, so the upstream was not tried.
    TokenThrottled(String),
    /// Trying again would not help.
    Fatal(Failure),
}

#[cfg(test)]
mod tests {
    use super::allows_html;

    #[test]
    fn the_most_exact_range_says_whether_html_is_accepted() {
        for accept in ["", "*/*", "Text/HTML", "application/json, text/*;q=0.1", "application/pdf , */*; q=0.8"] {
            assert!(allows_html(accept), "{accept}");
        }
        for accept in ["application/json", "text/csv", "*/*, text/html;q=0", "application/ld+json; v=1"] {
            assert!(!allows_html(accept), "{accept}");
        }
    }
}
