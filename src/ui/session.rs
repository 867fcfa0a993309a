//! Who is looking: signing in and out, and keeping other sites' pages from posting here.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use maud::html;

use super::layout::{self, ErrorPage};
use super::parameter;
use crate::api::{Api, Problem, Shared};

const COOKIE: &str = "polld_session";
const SESSION_SECONDS: u32 = 12 * 3600;
const MAX_FORM_BYTES: usize = 32 * 1024;
const FORM_TIME: Duration = Duration::from_secs(10);

/// The tenant whose dashboard this is. Without one, the reply is the sign-in page.
pub struct Viewer {
    pub tenant: Arc<str>,
    /// By the cookie, which signing out removes.
    pub is_signed_in: bool,
}

impl FromRequestParts<Arc<Api>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Viewer, Response> {
        if let Some(tenant) = api.access.tenant(&parts.headers) {
            return Ok(Viewer { tenant, is_signed_in: false });
        }
        let now = api.service.store.clock.now();
        let cookies = parts.headers.get_all(header::COOKIE).into_iter().map(|line| line.as_bytes());
        let tenant = (cookies.flat_map(|line| line.split(|&byte| byte == b';')))
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.strip_prefix('='))
            .find_map(|ticket| api.access.tenant_of_ticket(ticket, now));
        tenant.map(|tenant| Viewer { tenant, is_signed_in: true }).ok_or_else(|| {
            let next = parts.uri.path_and_query().map_or("/ui", |target| target.as_str());
            sign_in_page(next, None, fetch_site(&parts.headers) == Some(b"cross-site"))
        })
    }
}

fn fetch_site(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("sec-fetch-site").map(|value| value.as_bytes())
}

/// The body of a form on one of polld's own pages. `SameSite` alone would let in the host's other ports.
pub async fn own_form(api: &Api, headers: &HeaderMap, body: Body) -> Result<Bytes, Problem> {
    // Browsers send Sec-Fetch-Site only over https and to localhost.
    let is_own = fetch_site(headers).map_or_else(|| api.access.is_own_origin(headers), |site| site == b"same-origin");
    if !is_own {
        let detail = "the dashboard takes no form from another site's page; behind a proxy, set --public-url";
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
    }
    match tokio::time::timeout(FORM_TIME, to_bytes(body, MAX_FORM_BYTES)).await {
        Ok(Ok(form)) => Ok(form),
        _ => Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_query", "a form must arrive whole, in at most 32 KiB")),
    }
}

pub async fn sign_in(State(api): Shared, headers: HeaderMap, body: Body) -> Result<Response, ErrorPage> {
    let form = own_form(&api, &headers, body).await?;
    let next = parameter(&form, "next").filter(|next| is_dashboard_path(next)).unwrap_or_else(|| "/ui".into());
    let expiry = api.service.store.clock.now().plus(SESSION_SECONDS.into());
    Ok(match api.access.ticket(&parameter(&form, "key").unwrap_or_default(), expiry) {
        Some(ticket) => set_cookie(&headers, &ticket, SESSION_SECONDS, &next),
        None => sign_in_page(&next, Some("That is not one of this server’s keys."), false),
    })
}

pub async fn sign_out(State(api): Shared, headers: HeaderMap, body: Body) -> Result<Response, ErrorPage> {
    own_form(&api, &headers, body).await?;
    Ok(set_cookie(&headers, "", 0, "/ui"))
}

fn set_cookie(headers: &HeaderMap, ticket: &str, seconds: u32, next: &str) -> Response {
    // TLS ends at a proxy, so only the browser knows the page's scheme.
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={ticket}; Path=/ui; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

fn is_dashboard_path(target: &str) -> bool {
    let is_under_ui = target.strip_prefix("/ui").is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    is_under_ui && target.bytes().all(|byte| byte.is_ascii_graphic())
}

/// A link from another site arrives without the strict cookie. With `may_have_cookie`, the script asks again with it.
fn sign_in_page(next: &str, complaint: Option<&str>, may_have_cookie: bool) -> Response {
    let page = layout::plain(
        "Sign in",
        html! {
            form.stack method="post" action="/ui/sign-in" data-recheck[may_have_cookie] {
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
