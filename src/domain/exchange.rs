//! The rules of one HTTP exchange, shared by real requests and previews: redirects and size limits.

use http::header::LOCATION;
use http::{HeaderMap, Method};
use url::Url;

use super::job::Fault;
use super::keywords::{ErrorCode, Phase};
use super::spec::{Outgoing, link};

const MAX_REDIRECTS: u32 = 10;

/// Where a request stands in a chain of redirects.
pub struct Hop {
    pub url: Url,
    pub method: Method,
    pub keeps_body: bool,
    pub after_303: bool,
    redirects: u32,
}

impl Hop {
    pub fn first(request: &Outgoing) -> Hop {
        Hop {
            url: request.url.clone(),
            method: request.method.clone(),
            keeps_body: true,
            after_303: false,
            redirects: 0,
        }
    }

    /// Moves on and returns true, if this reply is a redirect to follow.
    pub fn redirect(&mut self, phase: Phase, code: u16, headers: &HeaderMap) -> Result<bool, Fault> {
        let is_redirect = phase != Phase::Submit && matches!(code, 301 | 302 | 303 | 307 | 308);
        let Some(location) = is_redirect.then(|| headers.get(LOCATION)).flatten() else { return Ok(false) };
        let refuse = |why: String| Fault::Fatal(ErrorCode::HttpError.because(why));
        self.redirects += 1;
        if self.redirects > MAX_REDIRECTS {
            return Err(refuse(format!("more than {MAX_REDIRECTS} redirects in a row")));
        }
        self.url = link::follow(Some(&self.url), &String::from_utf8_lossy(location.as_bytes()))
            .map_err(|why| refuse(format!("the Location of an HTTP {code} {why}")))?;
        link::take_basic(&mut self.url);
        self.after_303 |= code == 303;
        if (code == 303 && self.method != Method::HEAD) || (code < 303 && self.method == Method::POST) {
            (self.method, self.keeps_body) = (Method::GET, false);
        }
        Ok(true)
    }
}

/// In bytes, after decompression.
#[derive(Clone, Copy)]
pub struct ByteLimits {
    pub reply: u64,
    pub parts: u64,
}

impl ByteLimits {
    pub fn check_reply(self, size: u64) -> Result<(), Fault> {
        within(size, self.reply, "the reply is larger than --max-reply-bytes")
    }

    pub fn check_parts(self, total: u64) -> Result<(), Fault> {
        within(total, self.parts, "the job's parts are larger than --max-fetch-bytes")
    }
}

fn within(size: u64, limit: u64, complaint: &str) -> Result<(), Fault> {
    if size > limit { Err(Fault::Fatal(ErrorCode::TooLarge.because(format!("{complaint} ({limit})")))) } else { Ok(()) }
}
