//! The rules of one HTTP exchange, shared by real requests and previews: what is sent, and limits on size.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use super::answer::{Auth, Fault};
use super::file::Payload;
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::Outgoing;

/// What one hop's origin is sent.
pub struct HopRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Payload>,
    pub auth: Auth,
}

impl HopRequest {
    /// Some servers answer 411 to a POST that states no length.
    pub fn state_empty_body(&mut self) {
        if self.body.is_none() && matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            self.headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
    }
}

impl Outgoing {
    /// The memory that its body takes.
    pub fn body_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, Payload::memory_bytes)
    }

    pub fn is_upload(&self) -> bool {
        self.body.as_ref().is_some_and(Payload::is_upload)
    }
}

impl Fault {
    pub fn message(&self) -> &str {
        match self {
            Fault::NotConnected(why) | Fault::Broken(why) | Fault::NoToken(why) | Fault::TokenThrottled(why) => why,
            Fault::Fatal(failure) => &failure.message,
        }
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
