//! What every page has around its content.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::format::sentence;
use super::viewer::Viewer;
use crate::web::{Problem, link};

pub type Page = Html<String>;

fn document(title: &str, body: Markup) -> Page {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · polld" }
                link rel="icon" href=(link("/ui/icon.svg"));
                link rel="stylesheet" href=(link("/ui/style.css"));
                script type="module" src=(link("/ui/live.js")) {}
            }
            body { (body) }
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href=(link("/ui")) { img src=(link("/ui/icon.svg")) alt="" width="24" height="24"; span { "polld" } } }
}

/// A page whose `content` the script fetches again from `url`. The `notice` stays as it is.
pub fn live(viewer: &Viewer, title: &str, url: &str, notice: Option<Markup>, content: Markup) -> Page {
    let is_upstreams = url.starts_with(&link("/ui/upstreams"));
    let is_groups = url.starts_with(&link("/ui/groups"));
    let body = html! {
        header.top {
            (brand())
            nav {
                a href=(link("/ui")) aria-current=[(!is_upstreams && !is_groups).then_some("true")] { "Jobs" }
                a href=(link("/ui/groups")) aria-current=[is_groups.then_some("true")] { "Groups" }
                a href=(link("/ui/upstreams")) aria-current=[is_upstreams.then_some("true")] { "Upstreams" }
                a.wide-only href=(link("/docs")) { "API" }
            }
            button #live .quiet type="button" title="Pause or resume refreshing" hidden {}
            @if viewer.caller.key().is_some() { span.tenant title="Tenant" { (viewer.caller.tenant_name()) } }
            @if viewer.is_signed_in {
                form method="post" action=(link("/ui/sign-out")) { button.quiet { "Sign out" } }
            }
        }
        main {
            @if let Some(notice) = notice { (notice) }
            div #content .stack data-url=(url) data-tenant=(viewer.caller.tenant_name()) { (content) }
        }
    };
    document(title, body)
}

/// A page of one small card, with no tenant's data.
pub fn plain(title: &str, content: Markup) -> Page {
    document(title, html! { main.plain { (brand()) section.card.padded.stack { h1 { (title) } (content) } } })
}

pub fn status_of(problem: &Problem) -> StatusCode {
    StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub fn complaint(problem: &Problem) -> Markup {
    html! { p.notice.failed role="alert" { (sentence(&problem.detail)) } }
}

/// A problem, told to a person.
pub struct ErrorPage(Problem);

impl<E: Into<Problem>> From<E> for ErrorPage {
    fn from(error: E) -> ErrorPage {
        ErrorPage(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let content =
            html! { p role="alert" { (sentence(&self.0.detail)) } a href=(link("/ui")) { "Back to the jobs" } };
        (status_of(&self.0), plain(&self.0.title, content)).into_response()
    }
}
