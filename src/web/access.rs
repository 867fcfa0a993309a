//! Who is calling, by key or by session; and, without keys, the checks that keep other sites' pages out.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use cookie::Cookie;
use url::Url;

use super::{Problem, Web};
use crate::base::text::authority;
use crate::domain::job::callback::CALLBACKS_PATH;
use crate::domain::links::LINKS_PATH;
use crate::tenants::{AccessMode, DEFAULT_TENANT, KeyDigest, Permission, Principal};

/// What follows one of these in a path is a secret, and is all the key that the request needs.
pub(super) const SECRET_PATHS: [&str; 2] = [CALLBACKS_PATH, LINKS_PATH];
pub const SESSION_COOKIE: &str = "polld_session";

/// Marks a request whose caller is known by the session cookie.
#[derive(Clone)]
pub struct SignedIn;

impl Web {
    /// Finds the caller, and leaves it in the request's extensions for the route to take.
    pub(super) fn identify(&self, request: &mut Request) -> Option<Principal> {
        let mut caller = match self.service.tenants.mode {
            AccessMode::Local | AccessMode::Gateway => Some(Principal::trusted(DEFAULT_TENANT)),
            AccessMode::Keys => self.key_holder(request.headers()),
        };
        // A browser sends its cookie whichever page asks, and only the dashboard's forms guard against that.
        if caller.is_none() && request.uri().path().split('/').nth(1) == Some("ui") {
            caller = self.session_holder(request.headers());
            if caller.is_some() {
                request.extensions_mut().insert(SignedIn);
            }
        }
        request.extensions_mut().insert(caller.clone()?);
        caller
    }

    fn key_holder(&self, headers: &HeaderMap) -> Option<Principal> {
        let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
        self.service.tenants.principal(&KeyDigest::of(key)?).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }

    fn session_holder(&self, headers: &HeaderMap) -> Option<Principal> {
        let lines = headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == SESSION_COOKIE);
        cookies.filter_map(|cookie| self.service.session_holder(cookie.value())).find(|held| held.may(Permission::Read))
    }

    /// False if a browser sent the request on behalf of another site's page.
    pub fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        let Some(origin) = headers.get(header::ORIGIN) else { return true };
        let Some(origin) = origin.to_str().ok().and_then(|text| Url::parse(text).ok()) else { return false };
        host(headers).is_some_and(|host| host.eq_ignore_ascii_case(authority(&origin)))
            || self.public_url.as_ref().is_some_and(|own| own.origin() == origin.origin())
    }

    /// Without keys, whatever can reach the port is trusted, and a page in the operator's browser can reach it.
    pub(super) fn refuse_other_sites(&self, request: &Request) -> Result<(), Problem> {
        let mode = self.service.tenants.mode;
        // A callback's URL or a link is its own key, and is used from anywhere.
        if mode == AccessMode::Keys || SECRET_PATHS.iter().any(|path| request.uri().path().starts_with(path)) {
            return Ok(());
        }
        if mode == AccessMode::Local && !host(request.headers()).is_some_and(is_loopback_name) {
            return Err(Problem::forbidden(
                "in local mode, Host must be localhost or a loopback address; set --api-key to serve other names",
            ));
        }
        if !self.is_own_origin(request.headers()) {
            return Err(Problem::forbidden("without keys, polld takes no request from another site's page"));
        }
        Ok(())
    }
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

fn is_loopback_name(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    name == "localhost"
        || name.ends_with(".localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}
