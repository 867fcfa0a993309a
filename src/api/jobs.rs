//! Routes that read jobs.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use super::caller::Caller;
use crate::domain::events::delivery::DeliveryView;
use crate::domain::view::{JobSummary, JobView, StepView};
use crate::formats::json;
use crate::web::query::{self, FilterQuery, PageQuery, WaitQuery};
use crate::web::segments::{Id, Index};
use crate::web::{Problem, Shared, serve_download};

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct JobPage {
    items: Vec<JobView>,
    /// Left out on the last page.
    next_cursor: Option<String>,
}

/// List jobs
///
/// Newest first, without their responses' bodies or their parts.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(FilterQuery, PageQuery),
    responses((status = 200, description = "A page of jobs.", body = JobPage)))]
pub async fn list_jobs(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
) -> Result<Json<JobPage>, Problem> {
    let page = web.service.list(&caller, &query::listing(query.as_deref())?).await?;
    Ok(Json(JobPage { items: page.jobs, next_cursor: page.next.map(query::cursor_after) }))
}

/// Count jobs
#[utoipa::path(get, path = "/v1/jobs/summary", tag = "jobs", params(FilterQuery),
    responses((status = 200, description = "The selected jobs, by state.", body = JobSummary)))]
pub async fn summarize_jobs(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
) -> Result<Json<JobSummary>, Problem> {
    let counts = web.service.summary(&caller, &query::filter(query.as_deref())?).await?;
    Ok(Json(JobSummary::new(&counts)))
}

/// Get a job
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(WaitQuery),
    responses((status = 200, description = "The job.", body = JobView)))]
pub async fn get_job(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
    RawQuery(query): RawQuery,
) -> Result<Json<JobView>, Problem> {
    Ok(Json(web.service.job(&caller, id, query::wait(query.as_deref())?).await?))
}

/// Get a job's spec
///
/// The job as it runs, with its preset laid under it. `***` stands for each body, and for the values of headers,
/// queries, `vars` and secrets.
#[utoipa::path(get, path = "/v1/jobs/{id}/spec", tag = "jobs",
    responses((status = 200, description = "The fields of a job to register.", body = HashMap<String, Value>)))]
pub async fn get_spec(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> Result<Json<json::Json>, Problem> {
    Ok(Json(web.service.spec(&caller, id).await?))
}

/// Get a job's result
///
/// The exact bytes and content type of the job's `response`, after decompression. It has an `ETag`, and obeys `Range`,
/// `If-Range` and `If-None-Match`.
#[utoipa::path(get, path = "/v1/jobs/{id}/result", tag = "jobs", responses(
    (status = 200, description = "The bytes, under the upstream's content type.", content_type = "application/octet-stream"),
    (status = 404, description = "There is no such job, or nothing ever answered it."),
    (status = 409, description = "The job is still active."),
))]
pub async fn get_result(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(serve_download(web.service.result(&caller, id).await?, &headers))
}

/// Get a fetched part
///
/// It has an `ETag`, and obeys `Range`, `If-Range` and `If-None-Match`.
#[utoipa::path(get, path = "/v1/jobs/{id}/parts/{index}", tag = "jobs", responses(
    (status = 200, description = "The bytes, under the upstream's content type.", content_type = "application/octet-stream"),
    (status = 409, description = "The job is still active, so its parts are not numbered yet."),
))]
pub async fn get_part(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
    Index(index): Index,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(serve_download(web.service.part(&caller, id, index).await?, &headers))
}

#[derive(Serialize, ToSchema)]
#[schema(as = History)]
pub struct StepList {
    /// Oldest first. At least the latest 100 are kept.
    items: Vec<StepView>,
}

/// Get a job's history
///
/// Each request, what polld made of its reply, and why it chose the wait that followed.
#[utoipa::path(get, path = "/v1/jobs/{id}/history", tag = "jobs",
    responses((status = 200, description = "The steps.", body = StepList)))]
pub async fn get_history(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> Result<Json<StepList>, Problem> {
    let steps = web.service.history(&caller, id).await?;
    Ok(Json(StepList { items: steps.into_iter().map(Into::into).collect() }))
}

#[derive(Serialize, ToSchema)]
pub struct Deliveries {
    /// Each ending's webhook and then its requests of `notify`, oldest ending first.
    items: Vec<DeliveryView>,
}

/// Get a job's webhook deliveries
#[utoipa::path(get, path = "/v1/jobs/{id}/deliveries", tag = "jobs",
    responses((status = 200, description = "The deliveries and their tries.", body = Deliveries)))]
pub async fn get_deliveries(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
) -> Result<Json<Deliveries>, Problem> {
    Ok(Json(Deliveries { items: web.service.deliveries(&caller, id).await?.into_iter().map(Into::into).collect() }))
}
