//! The route that lists groups.

use axum::Json;
use axum::extract::{RawQuery, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Caller;
use crate::domain::events::group::GroupView;
use crate::web::query::{self, PageQuery};
use crate::web::{Problem, Shared};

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
