//! The page of groups, and the button that sends a group's webhook again.

use axum::Extension;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use maud::html;

use super::form::parameter;
use super::group;
use super::layout::{self, ErrorPage};
use super::notice::PageNotice;
use super::presses::RecentPresses;
use super::session::tenants_form;
use super::viewer::Viewer;
use crate::domain::events::group::GroupCursor;
use crate::domain::upstream::check_name;
use crate::tenants::Permission;
use crate::web::{Shared, link, query};

fn page_url(before: GroupCursor, limit: usize) -> String {
    link(format!("/ui/groups?cursor={before}&limit={limit}"))
}

/// The address of the page that was asked for, which is the plain one if it had no query.
fn own_url(query: Option<&str>, before: GroupCursor, limit: usize) -> String {
    if query.is_some() { page_url(before, limit) } else { link("/ui/groups") }
}

pub async fn show(
    State(web): Shared,
    viewer: Viewer,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, ErrorPage> {
    let (before, limit) = query::group_listing(query.as_deref())?;
    let (groups, next) = web.service.groups(&viewer.caller, before, limit).await?;
    let url = own_url(query.as_deref(), before, limit);
    let now = web.service.clock.now();
    let button = |name: &str| {
        html! {
            @if viewer.caller.may(Permission::Write) {
                form method="post" action=(url) {
                    input type="hidden" name="tenant" value=(viewer.caller.tenant_name());
                    button name="group" value=(name) { "Redeliver webhook" }
                }
            }
        }
    };
    let content = html! {
        .heading { h1 { "Groups" } }
        @if groups.is_empty() {
            section.card { p.empty { "No groups. Declare one with " code { "PUT /v1/groups/{name}" } "." } }
        }
        #all-groups .stack {
            @for group in &groups {
                div id={ "group-" (hex::encode(&group.name)) } { (group::card_of(group, button(&group.name), now)) }
            }
        }
        @if before != GroupCursor::START || next.is_some() {
            nav.buttons aria-label="Pages" {
                @if before != GroupCursor::START { a.button href=(page_url(GroupCursor::START, limit)) { "Newest" } }
                @if let Some(next) = next { a.button href=(page_url(next, limit)) { "Older" } }
            }
        }
    };
    let (notice, forget_notice) = PageNotice::take(&headers, &link("/ui/groups"));
    Ok((forget_notice, layout::live(&viewer, "Groups", &url, notice, content)).into_response())
}

pub async fn press(
    State(web): Shared,
    Extension(presses): Extension<RecentPresses>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    let form = tenants_form(&web, &viewer, &headers, body).await?;
    let (before, limit) = query::group_listing(query.as_deref())?;
    let name = check_name(&parameter(&form, "group").unwrap_or_default(), "group")?;
    let redeliver = async {
        web.service.redeliver_group(&viewer.caller, &name).await?;
        Ok(PageNotice::Done("The group’s webhook was queued again.".into()))
    };
    let notice = presses.once(&viewer.caller, "redeliver-group", &name, redeliver).await?;
    Ok(notice.show_at(&own_url(query.as_deref(), before, limit)))
}
