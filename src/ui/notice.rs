//! What a press did. It reaches the next page in a cookie, so that it is shown once and no link can bring it back.

use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::time::Duration;
use cookie::{Cookie, CookieBuilder, SameSite};
use maud::{Markup, html};
use url::form_urlencoded;

use super::form::parameter;
use crate::web::link;

const COOKIE: &str = "polld_notice";
const LIFETIME: Duration = Duration::seconds(30);

type SetCookie = [(HeaderName, String); 1];

#[derive(Clone)]
pub enum PageNotice {
    Done(String),
    /// The press was taken, but did something other than its button says.
    Otherwise(String),
}

impl PageNotice {
    /// Redirects to `url`, whose page then shows this.
    pub fn show_at(&self, url: &str) -> Response {
        let (path, _) = url.split_once('?').unwrap_or((url, ""));
        let said = match self {
            PageNotice::Done(text) => ("done", text.as_str()),
            PageNotice::Otherwise(text) => ("otherwise", text.as_str()),
        };
        let value = form_urlencoded::Serializer::new(String::new()).extend_pairs([("page", path), said]).finish();
        (set(Cookie::build((COOKIE, value)).max_age(LIFETIME)), Redirect::to(url)).into_response()
    }

    /// The notice for the page at `path`, if there is one, and the header that makes the browser forget it.
    pub fn take(headers: &HeaderMap, path: &str) -> (Option<Markup>, Option<SetCookie>) {
        let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == COOKIE);
        let field = |name| parameter(cookie.as_ref()?.value().as_bytes(), name);
        if field("page").as_deref() != Some(path) {
            return (None, None);
        }
        let notice = html! {
            @if let Some(text) = field("done") { p.notice.succeeded role="status" { (text) } }
            @if let Some(text) = field("otherwise") { p.notice.retry role="status" { (text) } }
        };
        (Some(notice), Some(set(Cookie::build(COOKIE).max_age(Duration::ZERO))))
    }
}

fn set(cookie: CookieBuilder) -> SetCookie {
    [(header::SET_COOKIE, cookie.path(link("/ui")).http_only(true).same_site(SameSite::Strict).to_string())]
}
