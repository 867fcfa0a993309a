//! Who may call: keys and their tenants, or, without keys, the checks that keep web pages out.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use aws_lc_rs::hmac;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use url::Url;

use super::{Api, Problem};
use crate::domain::text::authority;
use crate::domain::time::Time;
use crate::service::DEFAULT_TENANT;

pub struct Access {
    /// Digests of the keys, each with its tenant.
    keys: Vec<(Digest, Arc<str>)>,
    is_local: bool,
    public_url: Option<Url>,
}

impl Access {
    /// `keys` are pairs of a tenant and a key.
    pub fn new(keys: &[(String, String)], is_local: bool, public_url: Option<Url>) -> Access {
        let keys = keys.iter().map(|(tenant, key)| (digest(&SHA256, key.as_bytes()), tenant.as_str().into())).collect();
        Access { keys, is_local, public_url }
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Every key is compared, in constant time, whichever matches.
    pub fn tenant_of(&self, key: &str) -> Option<Arc<str>> {
        let given = digest(&SHA256, key.trim().as_bytes());
        let matching =
            self.keys.iter().filter(|(known, _)| verify_slices_are_equal(known.as_ref(), given.as_ref()).is_ok());
        matching.fold(None, |_, (_, tenant)| Some(tenant.clone()))
    }

    /// What a browser keeps in place of a valid `key`. It is signed with the key, so every node that has the key
    /// honours it with nothing stored, and none does once the key is removed.
    pub fn ticket(&self, key: &str, expiry: Time) -> Option<String> {
        self.tenant_of(key).map(|_| sign_ticket(&digest(&SHA256, key.trim().as_bytes()), expiry))
    }

    pub fn tenant_of_ticket(&self, ticket: &str, now: Time) -> Option<Arc<str>> {
        let expiry = ticket.split_once('.')?.0.parse().ok().map(Time).filter(|&expiry| expiry > now)?;
        let signed = |key| verify_slices_are_equal(sign_ticket(key, expiry).as_bytes(), ticket.as_bytes()).is_ok();
        self.keys.iter().find(|(key, _)| signed(key)).map(|(_, tenant)| tenant.clone())
    }

    /// By the `Authorization` header, where keys are set.
    pub fn tenant(&self, headers: &HeaderMap) -> Option<Arc<str>> {
        if !self.has_keys() {
            return Some(DEFAULT_TENANT.into());
        }
        let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
        self.tenant_of(key).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }

    /// False if a browser sent the request on behalf of another site's page.
    pub fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        let Some(origin) = headers.get(header::ORIGIN) else { return true };
        let Some(origin) = origin.to_str().ok().and_then(|text| Url::parse(text).ok()) else { return false };
        host(headers).is_some_and(|host| host.eq_ignore_ascii_case(authority(&origin)))
            || self.public_url.as_ref().is_some_and(|own| own.origin() == origin.origin())
    }

    /// Without keys, whatever can reach the port is trusted, and a page in the operator's browser can.
    pub fn screen(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let forbidden = |detail| Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
        if self.is_local && !host(headers).is_some_and(is_loopback_name) {
            return forbidden(
                "in local mode, Host must be localhost or a loopback address; set --api-key to serve other names",
            );
        }
        if !self.has_keys() && !self.is_own_origin(headers) {
            return forbidden("without keys, polld takes no request from another site's page");
        }
        Ok(())
    }
}

fn sign_ticket(key: &Digest, Time(expiry): Time) -> String {
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), format!("ticket {expiry}").as_bytes());
    format!("{expiry}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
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

/// The caller's tenant.
pub struct Tenant(pub Arc<str>);

impl FromRequestParts<Arc<Api>> for Tenant {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Tenant, Problem> {
        let refused = || {
            Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", "send a valid key, as `Authorization: Bearer KEY`")
        };
        api.access.tenant(&parts.headers).map(Tenant).ok_or_else(refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_holds_until_it_expires_or_its_key_is_removed() {
        let node = |keys: &[(&str, &str)]| {
            Access::new(&keys.iter().map(|&(tenant, key)| (tenant.into(), key.into())).collect::<Vec<_>>(), false, None)
        };
        let (issuer, other) = (node(&[("a", "one"), ("b", "two")]), node(&[("b", "two"), ("b", "three")]));
        let ticket = issuer.ticket(" two\n", Time(100)).unwrap();
        assert_eq!(other.tenant_of_ticket(&ticket, Time(99)).as_deref(), Some("b"));
        assert_eq!(other.tenant_of_ticket(&ticket, Time(100)), None);
        assert_eq!(other.tenant_of_ticket(&ticket.replacen("100", "200", 1), Time(99)), None);
        assert_eq!(node(&[("b", "three")]).tenant_of_ticket(&ticket, Time(99)), None);
        assert_eq!((issuer.tenant_of(&ticket), issuer.ticket("three", Time(100))), (None, None));
    }
}
