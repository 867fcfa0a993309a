//! Routes for upstreams' limits.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::body::Body;
use super::caller::Caller;
use crate::domain::upstream::LimitsChange;
use crate::service::{Error, UpstreamView};
use crate::web::query::{self, UpstreamPageQuery};
use crate::web::segments::Name;
use crate::web::{Problem, Shared};

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = Upstreams)]
pub struct UpstreamList {
    items: Vec<UpstreamView>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    next_cursor: Option<String>,
}

/// Set an upstream's limits
///
/// Replaces them all, and ends a pause unless `paused` is true.
#[utoipa::path(put, path = "/v1/upstreams/{name}", tag = "upstreams", request_body = LimitsChange,
    responses((status = 200, description = "The upstream.", body = UpstreamView)))]
pub async fn put_upstream(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<UpstreamView>, Problem> {
    let change = body.read::<LimitsChange>()?.replacing_all();
    Ok(Json(web.service.change_limits(&caller, &name, change).await?))
}

/// Change some of an upstream's limits
///
/// Keeps those that are left out, and removes those that are null. Only `paused` ends a pause.
#[utoipa::path(patch, path = "/v1/upstreams/{name}", tag = "upstreams", request_body = LimitsChange,
    responses((status = 200, description = "The upstream.", body = UpstreamView)))]
pub async fn patch_upstream(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<UpstreamView>, Problem> {
    Ok(Json(web.service.change_limits(&caller, &name, body.read()?).await?))
}

/// Get an upstream
///
/// One that has limits or jobs.
#[utoipa::path(get, path = "/v1/upstreams/{name}", tag = "upstreams",
    responses((status = 200, description = "The upstream.", body = UpstreamView)))]
pub async fn get_upstream(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<Json<UpstreamView>, Problem> {
    Ok(Json(web.service.upstream(&caller, &name).await?.ok_or(Error::NotFound("upstream"))?))
}

/// List upstreams
///
/// Those that have limits or jobs, by name.
#[utoipa::path(get, path = "/v1/upstreams", tag = "upstreams", params(UpstreamPageQuery),
    responses((status = 200, description = "One page.", body = UpstreamList)))]
pub async fn list_upstreams(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
) -> Result<Json<UpstreamList>, Problem> {
    let page = web.service.upstreams(&caller, &query::upstream_listing(query.as_deref())?).await?;
    let next_cursor = page.continues_after.as_deref().map(query::cursor_after_upstream);
    Ok(Json(UpstreamList { items: page.upstreams, next_cursor }))
}

/// Remove an upstream's limits
///
/// Also ends its pause. Its jobs go on under the defaults.
#[utoipa::path(delete, path = "/v1/upstreams/{name}", tag = "upstreams",
    responses((status = 204, description = "It has no limits now.")))]
pub async fn delete_upstream(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    web.service.change_limits(&caller, &name, LimitsChange::default().replacing_all()).await?;
    Ok(StatusCode::NO_CONTENT)
}
