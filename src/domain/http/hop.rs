//! Following redirects: what each origin on the way is sent, and whether the request goes on.

use std::time::Duration;

use http::header::{ACCEPT_ENCODING, AUTHORIZATION, IF_NONE_MATCH, LOCATION, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method};
use url::Url;

use super::answer::{Auth, Fault};
use super::cookies::SetCookies;
use super::exchange::HopRequest;
use super::hint::retry_after;
use crate::base::time::Time;
use crate::domain::credential::Authority;
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::{Outgoing, link};

const MAX_REDIRECTS: u32 = 10;

/// The longest that a request waits, holding its slot, to follow a redirect.
const LONGEST_REDIRECT_WAIT: Duration = Duration::from_secs(60);

/// Where a request stands in a chain of redirects.
pub struct Hop<'a> {
    request: &'a Outgoing,
    /// Without the credential's query.
    pub url: Url,
    pub method: Method,
    pub after_303: bool,
    /// What the replies so far have set.
    pub cookies: SetCookies,
    keeps_body: bool,
    redirects: u32,
}

/// What follows a reply.
pub enum AfterReply {
    /// The reply is the job's to judge.
    Judge,
    /// The hop has moved on, and is to be sent after this wait.
    Follow(Duration),
}

impl<'a> Hop<'a> {
    pub fn first(request: &'a Outgoing) -> Hop<'a> {
        let url = request.url.clone();
        Hop {
            request,
            url,
            method: request.method.clone(),
            after_303: false,
            cookies: SetCookies::default(),
            keeps_body: true,
            redirects: 0,
        }
    }

    /// The request as this hop's origin may see it. This is where it is decided who gets which secret.
    pub fn build_request(&self, authority: Option<Authority<'_>>, now: Time) -> Result<HopRequest, Fault> {
        let origin = self.url.origin();
        let mut built = HopRequest {
            method: self.method.clone(),
            url: self.url.clone(),
            headers: HeaderMap::new(),
            body: None,
            auth: Auth::Withheld,
        };
        if self.request.trusted.contains(&origin) {
            built.headers = self.request.headers.clone();
            built.body = self.request.body.clone().filter(|_| self.keeps_body);
            built.auth = Auth::Own;
            if let Some(mut jar) = self.request.cookies.clone() {
                jar.update(&self.cookies);
                jar.add_to(&mut built.headers, &self.url);
            }
        } else if self.request.is_upload() {
            // A presigned link is on an origin that the job could not know. An upload follows no redirect, so this is it.
            built.headers = self.request.upload_headers.clone();
            built.body = self.request.body.clone();
        }
        if self.after_303 {
            // A tag in the job's own headers is the status's, and the result may happen to have the same.
            built.headers.remove(IF_NONE_MATCH);
        }
        if let Some((_, tag)) = self.request.etag.as_ref().filter(|(url, _)| *url == self.url) {
            built.headers.insert(IF_NONE_MATCH, tag.clone());
        }
        if let Some(basic) = self.request.basic.as_ref().filter(|_| origin == self.request.url.origin()) {
            built.headers.entry(AUTHORIZATION).or_insert(basic.clone());
        }
        built.state_empty_body();
        // The other codings are decoded too, but not asked for: their decoders need megabytes each.
        built.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        if let Some(headers) = &self.request.range_headers {
            built.headers.extend(HeaderMap::clone(headers));
        }
        if let Some(authority) = authority.filter(|authority| authority.credential.origins.contains(&origin)) {
            authority.authorize(&mut built, now).map_err(Fault::Fatal)?;
            built.auth = authority.token.map_or(Auth::Credential, |token| Auth::Token { issued_at: token.issued_at });
        }
        Ok(built)
    }

    /// Notes the reply's cookies, and moves on if it is a redirect to follow.
    pub fn take_reply(&mut self, code: u16, headers: &HeaderMap, now: Time) -> Result<AfterReply, Fault> {
        // Cookies know no ports, so a stranger on the same host could otherwise replace those of a trusted origin.
        if self.request.cookies.is_some() && self.request.trusted.contains(&self.url.origin()) {
            self.cookies.read(headers, &self.url);
        }
        let is_redirect =
            !self.request.goes_at_most_once && !self.request.is_upload() && matches!(code, 301 | 302 | 303 | 307 | 308);
        let Some(location) = is_redirect.then(|| headers.get(LOCATION)).flatten() else { return Ok(AfterReply::Judge) };
        let refuse = |why: String| Fault::Fatal(ErrorCode::HttpError.because(why));
        let mut target = link::follow(Some(&self.url), &String::from_utf8_lossy(location.as_bytes()))
            .map_err(|why| refuse(format!("the Location of an HTTP {code} {why}")))?;
        link::take_basic(&mut target);
        let becomes_get = (code == 303 && self.method != Method::HEAD) || (code < 303 && self.method == Method::POST);
        let method = if becomes_get { Method::GET } else { self.method.clone() };

        let wait = retry_after(headers, now).filter(|_| headers.contains_key(RETRY_AFTER)).unwrap_or_default();
        let leads_back = target == self.request.url && method == self.request.method;
        if !wait.is_zero() && (leads_back || wait > LONGEST_REDIRECT_WAIT) {
            // The job does the waiting, and then sends its request anew.
            return Ok(AfterReply::Judge);
        }
        self.redirects += 1;
        if self.redirects > MAX_REDIRECTS {
            return Err(refuse(format!("more than {MAX_REDIRECTS} redirects in a row")));
        }
        self.url = target;
        self.method = method;
        self.after_303 |= code == 303;
        self.keeps_body &= !becomes_get;
        Ok(AfterReply::Follow(wait))
    }
}
