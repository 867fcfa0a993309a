//! An access token, and why none could be had.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::domain::http::answer::Fault;
use crate::domain::keywords::ErrorCode;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(Debug))]
pub struct Token {
    pub(super) value: Arc<str>,
    #[serde(default)]
    pub issued_at: Time,
    pub renew_at: Time,
    /// A little before it expires, so that it is still good when a request arrives.
    pub usable_until: Time,
}

impl Token {
    /// `None` if the value cannot go in a header.
    pub(super) fn new(value: &str, issued_at: Time, life: Duration) -> Option<Token> {
        let before_the_end = |margin: Duration| issued_at.plus((life - margin).as_secs_f64());
        let is_sendable = !value.is_empty() && HeaderValue::from_str(value).is_ok();
        is_sendable.then(|| Token {
            value: value.into(),
            issued_at,
            renew_at: before_the_end((life / 4).min(Duration::from_secs(60))),
            usable_until: before_the_end((life / 20).min(Duration::from_secs(5))),
        })
    }

    pub(super) fn value(&self) -> &str {
        &self.value
    }

    pub(super) fn header_value(&self, prefix: &str) -> HeaderValue {
        HeaderValue::try_from([prefix, &self.value].concat()).expect("the value was checked when the token was made")
    }
}

#[derive(Clone)]
pub struct TokenFailure {
    pub fault: Fault,
    /// For how long the endpoint asks to be left alone.
    pub wait: Option<Duration>,
    /// The endpoint itself has said no.
    pub is_refusal: bool,
}

impl TokenFailure {
    pub fn transient(why: &str) -> TokenFailure {
        TokenFailure::of(Fault::NoToken(format!("no token could be had: {why}")))
    }

    pub fn lasting(why: &str) -> TokenFailure {
        TokenFailure::of(Fault::Fatal(ErrorCode::CredentialError.because(why)))
    }

    pub(super) fn refusal(why: &str) -> TokenFailure {
        TokenFailure { is_refusal: true, ..TokenFailure::lasting(why) }
    }

    pub fn of(fault: Fault) -> TokenFailure {
        TokenFailure { fault, wait: None, is_refusal: false }
    }
}

pub struct TokenReply {
    pub token: Result<Token, TokenFailure>,
    pub refresh_token: Option<String>,
}
