//! Routes for groups of jobs.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::body::Body;
use super::caller::Caller;
use crate::domain::events::group::{GroupRequest, GroupSize, GroupView};
use crate::web::query::{self, PageQuery, WaitQuery};
use crate::web::segments::Name;
use crate::web::{Problem, Shared};

/// Declare or change a group
///
/// Jobs join it by its name, in their `group`. Once `size` of them have ended, the event `group.ended` is stored and
/// sent to the group's webhook.
#[utoipa::path(put, path = "/v1/groups/{name}", tag = "groups", request_body = GroupRequest, responses(
    (status = 200, description = "The group.", body = GroupView),
    (status = 409, description = "The group has ended, so its size is fixed."),
))]
pub async fn put_group(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<GroupView>, Problem> {
    Ok(Json(web.service.put_group(&caller, &name, body.read()?).await?))
}

/// Change a group's size
///
/// Its webhook stays. A larger size opens a group that has ended, which then ends again under a new event id.
#[utoipa::path(patch, path = "/v1/groups/{name}", tag = "groups", request_body = GroupSize,
    responses((status = 200, description = "The group.", body = GroupView)))]
pub async fn patch_group(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<GroupView>, Problem> {
    Ok(Json(web.service.resize_group(&caller, &name, body.read()?).await?))
}

/// Get a group
#[utoipa::path(get, path = "/v1/groups/{name}", tag = "groups", params(WaitQuery),
    responses((status = 200, description = "The group.", body = GroupView)))]
pub async fn get_group(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    RawQuery(query): RawQuery,
) -> Result<Json<GroupView>, Problem> {
    Ok(Json(web.service.group(&caller, &name, query::wait(query.as_deref())?).await?))
}

/// Send a group's webhook again
///
/// It keeps its id and its body, and goes to the `webhook` that the group has now, on a fresh schedule.
#[utoipa::path(post, path = "/v1/groups/{name}/redeliver", tag = "groups", responses(
    (status = 200, description = "The group.", body = GroupView),
    (status = 409, description = "The group has sent no webhook."),
))]
pub async fn redeliver_group(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<Json<GroupView>, Problem> {
    Ok(Json(web.service.redeliver_group(&caller, &name).await?))
}

/// Delete a group
///
/// Its jobs stay and go on. Its webhook, if that is pending, is dropped.
#[utoipa::path(delete, path = "/v1/groups/{name}", tag = "groups",
    responses((status = 204, description = "It is gone.")))]
pub async fn delete_group(State(web): Shared, Caller(caller): Caller, Name(name): Name) -> Result<StatusCode, Problem> {
    web.service.delete_group(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct GroupPage {
    items: Vec<GroupView>,
    /// Left out on the last page.
    next_cursor: Option<String>,
}

/// List groups
///
/// Newest first.
#[utoipa::path(get, path = "/v1/groups", tag = "groups", params(PageQuery),
    responses((status = 200, description = "A page of groups.", body = GroupPage)))]
pub async fn list_groups(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
) -> Result<Json<GroupPage>, Problem> {
    let (before, limit) = query::group_listing(query.as_deref())?;
    let (items, next) = web.service.groups(&caller, before, limit).await?;
    Ok(Json(GroupPage { items, next_cursor: next.map(|cursor| cursor.to_string()) }))
}
