//! Routes that take new jobs.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body::Body;
use super::caller::{Caller, ReadingCaller};
use crate::base::trace::{TRACEPARENT, TraceParent};
use crate::domain::input::{objects, require};
use crate::domain::preview::{Preview, PreviewRequest};
use crate::domain::spec::JobRequest;
use crate::domain::view::JobView;
use crate::formats::json::{self, Kind};
use crate::service::{Admitted, Defaults, Error};
use crate::web::query::{self, WaitQuery};
use crate::web::{Problem, Shared, link};

const MAX_BATCH: usize = 1000;

fn idempotency_key(headers: &HeaderMap) -> Option<String> {
    headers.get("idempotency-key").map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned())
}

fn trace_parent(headers: &HeaderMap) -> Option<TraceParent> {
    TraceParent::parse(headers.get(TRACEPARENT)?.to_str().ok()?)
}

/// Register a job
///
/// Answers once the job is durable. The body is read as JSON whatever its content type.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs", request_body = JobRequest,
    params(WaitQuery, ("Idempotency-Key" = Option<String>, Header, description = "The same job under the same key is registered once.")),
    responses(
        (status = 201, description = "The new job.", body = JobView, headers(("Location" = String, description = "The job's path."))),
        (status = 200, description = "The job that was registered before under this idempotency key.", body = JobView),
        (status = 409, description = "Another job has this idempotency key."),
    ))]
pub async fn create_job(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let patience = query::wait(query.as_deref())?;
    let mut results = web
        .service
        .register(&caller, vec![(body.json()?, idempotency_key(&headers))], None, trace_parent(&headers))
        .await?;
    let Admitted { mut view, is_new } = results.remove(0)?;
    let id = view.id;
    drop(body);
    if !patience.is_zero() {
        tokio::select! {
            // The job is stored, so its id must reach the caller even if the wait fails.
            later = web.service.job(&caller, id, patience) => if let Ok(later) = later {
                view = JobView { warnings: view.warnings, ..later };
            },
            () = web.service.tenants.revocation_of(&caller) => {}
        }
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, axum::Extension(id), [(header::LOCATION, link(format!("/v1/jobs/{id}")))], Json(view)).into_response())
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct BatchRequest {
    /// At most 1,000.
    #[schema(value_type = Vec<JobRequest>)]
    jobs: json::Json,
    /// A job that each of them is laid over, as over a preset.
    #[schema(value_type = Option<JobRequest>)]
    defaults: Option<json::Json>,
}

objects!(BatchRequest);

#[derive(Serialize, ToSchema)]
pub struct BatchResult {
    /// In the order of the jobs.
    items: Vec<BatchItem>,
}

/// Either the job, or why it was refused.
#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct BatchItem {
    job: Option<JobView>,
    error: Option<Problem>,
}

/// Register many jobs
///
/// The valid ones are stored together; a bad one harms no other.
#[utoipa::path(post, path = "/v1/jobs/batch", tag = "jobs", request_body = BatchRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "Each job without a key of its own gets `KEY/INDEX`.")),
    responses((status = 200, description = "One item for each job.", body = BatchResult)))]
pub async fn create_jobs(
    State(web): Shared,
    Caller(caller): Caller,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let BatchRequest { jobs, defaults } = body.read()?;
    require(jobs.kind() == Kind::Array, "jobs", "must be a list")?;
    let key = idempotency_key(&headers);
    let keyed = |(index, job): (usize, json::Json)| {
        let has_own = || job.get("idempotency_key").is_some_and(|own| own.kind() != Kind::Null);
        let key = key.as_ref().filter(|_| !has_own()).map(|key| format!("{key}/{index}"));
        (job, key)
    };
    let jobs: Vec<_> = jobs.items().take(MAX_BATCH + 1).enumerate().map(keyed).collect();
    require(jobs.len() <= MAX_BATCH, "jobs", "may hold at most 1,000 jobs; send the rest in another batch")?;
    let defaults =
        defaults.map(|json| Defaults::new(&json, jobs.len())).transpose().map_err(|bad| bad.within("defaults"))?;
    let item = |(index, result): (usize, Result<Admitted, Error>)| match result {
        Ok(admitted) => BatchItem { job: Some(admitted.view), error: None },
        Err(Error::Invalid(invalid)) => {
            BatchItem { job: None, error: Some(invalid.within(format!("jobs[{index}]")).into()) }
        }
        Err(error) => BatchItem { job: None, error: Some(error.into()) },
    };
    let items = web
        .service
        .register(&caller, jobs, defaults.as_ref(), trace_parent(&headers))
        .await?
        .into_iter()
        .enumerate()
        .map(item)
        .collect();
    Ok(Json(BatchResult { items }).into_response())
}

/// Preview a job
///
/// Plays the job against scripted replies on a simulated clock, with the code that runs real jobs.
/// Stores and sends nothing, and stops after 1,000 steps or 5 s of work.
#[utoipa::path(post, path = "/v1/jobs/preview", tag = "jobs", request_body = PreviewRequest,
    responses((status = 200, description = "How the job would go.", body = Preview)))]
pub async fn preview_job(
    State(web): Shared,
    ReadingCaller(caller): ReadingCaller,
    body: Body,
) -> Result<Json<Preview>, Problem> {
    Ok(Json(web.service.preview(&caller, body.read()?).await?))
}
