//! Signing in and out, and keeping other sites' pages from posting here.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use cookie::{Cookie, SameSite};
use maud::html;

use super::form::parameter;
use super::layout::{self, ErrorPage};
use super::viewer::Viewer;
use crate::service::Error;
use crate::tenants::{KeyDigest, Permission, Principal};
use crate::web::access::{SESSION_COOKIE, SignedIn};
use crate::web::{Problem, Shared, Web, link};

const SESSION_TIME: Duration = Duration::from_secs(12 * 3600);
const MAX_FORM_BYTES: usize = 32 * 1024;

impl FromRequestParts<Arc<Web>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Web>) -> Result<Viewer, Response> {
        let is_signed_in = parts.extensions.get::<SignedIn>().is_some();
        let Some(caller) = parts.extensions.get::<Principal>().cloned() else {
            let next = link(page_for(&parts.uri));
            return Err(sign_in_page(&next, None, fetch_site(&parts.headers) == Some(b"cross-site")));
        };
        caller.tenant_for(Permission::Read).map_err(|refusal| ErrorPage::from(refusal).into_response())?;
        Ok(Viewer { caller, is_signed_in })
    }
}

/// Where signing in leads. A download would leave the form on the screen, so its job's page stands in for it.
fn page_for(target: &Uri) -> String {
    match target.path().split('/').collect::<Vec<_>>()[..] {
        ["", "ui", "jobs", id, card @ ("result" | "parts"), ..] => format!("/ui/jobs/{id}#{card}"),
        _ => target.path_and_query().map_or("/ui", |target| target.as_str()).into(),
    }
}

fn fetch_site(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("sec-fetch-site").map(|value| value.as_bytes())
}

/// The body of a form on one of polld's own pages. `SameSite` alone would let in the host's other ports.
pub async fn own_form(web: &Web, headers: &HeaderMap, body: Body) -> Result<Bytes, Problem> {
    // Browsers send Sec-Fetch-Site only over https and to localhost.
    let is_own = fetch_site(headers).map_or_else(|| web.is_own_origin(headers), |site| site == b"same-origin");
    if !is_own {
        let detail = "the dashboard takes no form from another site's page; behind a proxy, set --public-url";
        return Err(Problem::forbidden(detail));
    }
    match tokio::time::timeout(web.client_timeout, to_bytes(body, MAX_FORM_BYTES)).await {
        Ok(Ok(form)) => Ok(form),
        _ => Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_query", "a form must arrive whole, in at most 32 KiB")),
    }
}

/// The same for a form that names the tenant whose page it was on. Another tab may have signed in anew since.
pub async fn tenants_form(web: &Web, viewer: &Viewer, headers: &HeaderMap, body: Body) -> Result<Bytes, ErrorPage> {
    let tenant = viewer.caller.tenant_for(Permission::Write)?;
    let form = own_form(web, headers, body).await?;
    if parameter(&form, "tenant").as_deref() != Some(tenant) {
        let why = "that page was for another tenant than you are signed in for, so nothing was done";
        return Err(Error::Conflict(why.into()).into());
    }
    Ok(form)
}

pub async fn sign_in(State(web): Shared, headers: HeaderMap, body: Body) -> Result<Response, ErrorPage> {
    let form = own_form(&web, &headers, body).await?;
    let next = parameter(&form, "next").filter(|next| is_dashboard_path(next)).unwrap_or_else(|| link("/ui"));
    let digest = parameter(&form, "key").as_deref().and_then(KeyDigest::of);
    let caller = digest.and_then(|digest| web.service.tenants.principal(&digest));
    let Some((caller, key)) = caller.as_ref().and_then(|caller| Some((caller, caller.key()?))) else {
        return Ok(sign_in_page(&next, Some("That is not one of this server’s keys."), false));
    };
    caller.tenant_for(Permission::Read)?;
    Ok(set_cookie(&headers, &web.service.open_session(key, SESSION_TIME), SESSION_TIME, &next))
}

pub async fn sign_out(State(web): Shared, headers: HeaderMap, body: Body) -> Result<Response, ErrorPage> {
    own_form(&web, &headers, body).await?;
    Ok(set_cookie(&headers, "", Duration::ZERO, &link("/ui")))
}

fn set_cookie(headers: &HeaderMap, token: &str, lifetime: Duration, next: &str) -> Response {
    // TLS ends at a proxy, so only the browser knows the page's scheme.
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((SESSION_COOKIE, token))
        .path(link("/ui"))
        .max_age(lifetime.try_into().unwrap_or_default())
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_https);
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
}

fn is_dashboard_path(target: &str) -> bool {
    let is_under_ui =
        target.strip_prefix(&link("/ui")).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    is_under_ui && target.bytes().all(|byte| byte.is_ascii_graphic())
}

/// A link from another site arrives without the strict cookie. With `may_have_cookie`, the script asks again with it.
fn sign_in_page(next: &str, complaint: Option<&str>, may_have_cookie: bool) -> Response {
    let page = layout::plain(
        "Sign in",
        html! {
            form.stack method="post" action=(link("/ui/sign-in")) data-recheck[may_have_cookie] {
                p.muted { "Enter an API key to see its tenant’s jobs." }
                @if let Some(complaint) = complaint { p.notice.failed role="alert" { (complaint) } }
                input type="hidden" name="next" value=(next);
                label { "API key" input type="password" name="key" autocomplete="current-password" required autofocus; }
                button.primary { "Sign in" }
            }
        },
    );
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_this_server() {
        for target in ["/ui", "/ui?state=failed", "/ui/jobs/1"] {
            assert!(is_dashboard_path(target), "{target}");
        }
        for target in ["", "//a.example/ui", "https://a.example/ui", "/uix", "/v1/jobs", "/ui/\r\nA: b", "/ui/é"] {
            assert!(!is_dashboard_path(target), "{target}");
        }
    }
}
