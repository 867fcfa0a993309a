//! Who may call: keys and their tenants, or, without keys, the checks that keep web pages out.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use url::Url;

use super::{Api, Problem};
use crate::domain::text::authority;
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
