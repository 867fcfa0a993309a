//! Routes that read jobs.

use axum::Json;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Tenant;
use super::extract::{Id, Index};
use super::query::{self, FilterQuery, Listing, PageQuery, WaitQuery};
use super::{Problem, Shared};
use crate::domain::keywords::DeliveryState;
use crate::domain::view::{JobView, Stamp, StepView, event_type};
use crate::service::{Error, NO_SUCH_JOB, Service};
use crate::store::{DeliveryRecord, Found};

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct JobPage {
    pub items: Vec<JobView>,
    /// Left out on the last page.
    pub next_cursor: Option<String>,
}

pub async fn page(
    service: &Service,
    tenant: &str,
    Listing { filter, before, limit }: Listing,
) -> Result<JobPage, Problem> {
    let (mut found, now) = (service.store.list(tenant, &filter, before, limit + 1).await?, service.store.clock.now());
    let next_cursor = (found.len() > limit).then(|| query::cursor_after(found[limit - 1].id.key));
    found.truncate(limit);
    let items =
        found.into_iter().map(|Found { id, shown, progress }| JobView::new(id, shown, &progress, now)).collect();
    Ok(JobPage { items, next_cursor })
}

/// List jobs
///
/// Newest first, without their responses' bodies or their parts.
#[utoipa::path(get, path = "/v1/jobs", tag = "jobs", params(FilterQuery, PageQuery),
    responses((status = 200, description = "A page of jobs.", body = JobPage)))]
pub async fn list_jobs(
    State(api): Shared,
    Tenant(tenant): Tenant,
    RawQuery(query): RawQuery,
) -> Result<Json<JobPage>, Problem> {
    page(&api.service, &tenant, query::listing(query.as_deref())?).await.map(Json)
}

/// Get a job
#[utoipa::path(get, path = "/v1/jobs/{id}", tag = "jobs", params(WaitQuery),
    responses((status = 200, description = "The job.", body = JobView)))]
pub async fn get_job(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Id(id): Id,
    RawQuery(query): RawQuery,
) -> Result<Json<JobView>, Problem> {
    Ok(Json(api.service.job(&tenant, id, query::wait(query.as_deref())?).await?))
}

/// Upstream bytes, served so that a browser never runs them.
fn inert(content_type: Option<String>, size: u64, body: Body) -> Response {
    let content_type = content_type.and_then(|text| HeaderValue::try_from(text).ok());
    let described = [
        (header::CONTENT_TYPE, content_type.unwrap_or(HeaderValue::from_static("application/octet-stream"))),
        (header::CONTENT_LENGTH, size.into()),
    ];
    let confined = [
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (described, confined, body).into_response()
}

/// Get a job's result
///
/// The exact bytes and content type of the job's `response`, after decompression.
#[utoipa::path(get, path = "/v1/jobs/{id}/result", tag = "jobs", responses(
    (status = 200, description = "The bytes, under the upstream's content type.", content_type = "application/octet-stream"),
    (status = 404, description = "There is no such job, or nothing ever answered it."),
    (status = 409, description = "The job is still active."),
))]
pub async fn get_result(State(api): Shared, Tenant(tenant): Tenant, Id(id): Id) -> Result<Response, Problem> {
    let (progress, body) = api.service.store.result(&tenant, id).await?.ok_or(NO_SUCH_JOB)?;
    if !progress.state.has_ended() {
        return Err(Error::Conflict(format!(
            "the job is still {}; wait for it with GET /v1/jobs/{id}?wait=60",
            progress.state
        ))
        .into());
    }
    let response = progress.response.ok_or(Error::NotFound("result: nothing ever answered this job"))?;
    Ok(inert(response.content_type, body.len() as u64, body.into()))
}

/// Get a fetched part
#[utoipa::path(get, path = "/v1/jobs/{id}/parts/{index}", tag = "jobs", responses(
    (status = 200, description = "The bytes, under the upstream's content type.", content_type = "application/octet-stream"),
    (status = 409, description = "The job is still active, so its parts are not numbered yet."),
))]
pub async fn get_part(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Id(id): Id,
    Index(index): Index,
) -> Result<Response, Problem> {
    let store = api.service.store.clone();
    let state = store.find(&tenant, id).await?.ok_or(NO_SUCH_JOB)?.progress.state;
    if !state.has_ended() {
        return Err(Error::Conflict(format!("the job is still {state}, so its parts are not numbered yet")).into());
    }
    let stored = store.part(id.key, index.ok_or(Error::NotFound("part"))?).await?.ok_or(Error::NotFound("part"))?;
    let (content_type, size) = (stored.part.content_type.clone(), stored.part.size);
    let pieces = store.read_part(stored).map(|piece| piece.map_err(std::io::Error::other));
    Ok(inert(content_type, size, Body::from_stream(pieces)))
}

#[derive(Serialize, ToSchema)]
pub struct History {
    /// Oldest first. At least the latest 100 are kept.
    items: Vec<StepView>,
}

/// Get a job's history
///
/// Each request, what polld made of its reply, and why it chose the wait that followed.
#[utoipa::path(get, path = "/v1/jobs/{id}/history", tag = "jobs",
    responses((status = 200, description = "The steps.", body = History)))]
pub async fn get_history(State(api): Shared, Tenant(tenant): Tenant, Id(id): Id) -> Result<Json<History>, Problem> {
    let steps = api.service.store.history(&tenant, id).await?.ok_or(NO_SUCH_JOB)?;
    Ok(Json(History { items: steps.into_iter().map(Into::into).collect() }))
}

#[derive(Serialize, ToSchema)]
pub struct Deliveries {
    /// One for each ending, oldest first.
    items: Vec<DeliveryView>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    /// Sent as `webhook-id`.
    id: String,
    #[serde(rename = "type")]
    #[schema(example = "job.succeeded")]
    kind: String,
    state: DeliveryState,
    #[schema(value_type = Option<String>, format = DateTime)]
    next_attempt_at: Option<Stamp>,
    attempts: Vec<AttemptView>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = DeliveryAttempt)]
pub struct AttemptView {
    #[schema(value_type = String, format = DateTime)]
    at: Stamp,
    /// The receiver's HTTP code.
    code: Option<u16>,
    /// Why there was no reply.
    error: Option<String>,
}

/// Get a job's webhook deliveries
#[utoipa::path(get, path = "/v1/jobs/{id}/deliveries", tag = "jobs",
    responses((status = 200, description = "The deliveries and their tries.", body = Deliveries)))]
pub async fn get_deliveries(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Id(id): Id,
) -> Result<Json<Deliveries>, Problem> {
    api.service.store.find(&tenant, id).await?.ok_or(NO_SUCH_JOB)?;
    let view = |DeliveryRecord { delivery, state, due }| DeliveryView {
        id: delivery.id,
        kind: event_type(delivery.ending),
        state,
        next_attempt_at: due.map(Stamp),
        attempts: (delivery.attempts.into_iter())
            .map(|attempt| AttemptView { at: Stamp(attempt.at), code: attempt.code, error: attempt.error })
            .collect(),
    };
    Ok(Json(Deliveries { items: api.service.store.deliveries(id.key).await?.into_iter().map(view).collect() }))
}
