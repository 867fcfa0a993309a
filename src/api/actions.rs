//! Routes that change jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::body::Body;
use super::caller::Caller;
use crate::base::id::JobId;
use crate::domain::job::{Rerun, Resume};
use crate::domain::spec::JobRequest;
use crate::domain::view::JobView;
use crate::service::Action;
use crate::tenants::Principal;
use crate::web::query::{self, FilterQuery, Query, names};
use crate::web::segments::Id;
use crate::web::{Problem, Shared, Web};

type JobReply = Result<Json<JobView>, Problem>;
type Counted = Result<Json<Count>, Problem>;

#[derive(Serialize, ToSchema)]
pub struct Count {
    /// How many jobs were changed.
    pub(super) count: u64,
    /// How many were selected and left as they were, because the action does not fit them.
    pub(super) skipped: u64,
}

async fn act(web: &Web, caller: &Principal, id: JobId, action: Action) -> JobReply {
    web.service.act(caller, id, &action).await?;
    Ok(Json(web.service.job(caller, id, Duration::ZERO).await?))
}

async fn act_on_all(web: &Web, caller: &Principal, query: &Query<'_>, action: Action) -> Counted {
    let count = web.service.act_on_all(caller, &query::selection(query)?, &action).await?;
    Ok(Json(Count { count: count.changed as u64, skipped: count.skipped as u64 }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ResumeQuery {
    /// Send a submit, or a `prepare` step, again if it surely was not taken. Default false.
    #[param(value_type = Option<bool>)]
    resubmit: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RerunQuery {
    /// Also start work that has succeeded, or may still be running, a second time. Default false.
    #[param(value_type = Option<bool>)]
    force: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReplaceQuery {
    /// The body is a whole job, and takes the place of the stored one. Default false.
    #[param(value_type = Option<bool>)]
    replace: Option<String>,
}

fn change_in(body: &Body) -> Result<JobRequest, Problem> {
    let change: Option<JobRequest> = if body.is_blank() { None } else { body.read()? };
    Ok(change.unwrap_or_default())
}

fn resume(query: &Query, body: &Body) -> Result<Action, Problem> {
    let resubmit = query::switch(query.read::<ResumeQuery>()?.resubmit, "resubmit")?;
    Ok(Action::Resume(Box::new(Resume { overlay: change_in(body)?, resubmit })))
}

fn rerun(query: &Query, body: &Body) -> Result<Action, Problem> {
    let force = query::switch(query.read::<RerunQuery>()?.force, "force")?;
    let replace = query::switch(query.read::<ReplaceQuery>()?.replace, "replace")?;
    Ok(Action::Rerun(Box::new(Rerun { change: change_in(body)?, replace, force })))
}

/// Cancel a job
///
/// Sends the job's `cancel` request, if it has one and the upstream knows of the job. A `failed` or `timed_out` job
/// with no `outcome` keeps its state and sends that request, once.
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", tag = "jobs", responses(
    (status = 200, description = "The job.", body = JobView),
    (status = 409, description = "The job has ended, and there is nothing to cancel."),
))]
pub async fn cancel_job(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> JobReply {
    act(&web, &caller, id, Action::Cancel).await
}

/// Poll a job now
///
/// Undercuts the schedule and the upstream's hint. The upstream's pauses and limits still hold. A poll that is in
/// flight is kept, and one more follows it.
#[utoipa::path(post, path = "/v1/jobs/{id}/poll", tag = "jobs", responses(
    (status = 200, description = "The job.", body = JobView),
    (status = 409, description = "The job has ended."),
))]
pub async fn poll_job(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> JobReply {
    act(&web, &caller, id, Action::PollNow).await
}

/// Resume a job
///
/// A `failed` or `timed_out` job polls again at once, with fresh budgets, and downloads anew. It submits again only
/// with `resubmit`, and only what surely was not taken.
#[utoipa::path(post, path = "/v1/jobs/{id}/resume", tag = "jobs", params(ResumeQuery),
    request_body(content = JobRequest, description = "Optional. Laid over the job: any field but `prepare`, `submit` and `preset`.", example = json!({})),
    responses(
        (status = 200, description = "The job.", body = JobView),
        (status = 409, description = "The job is in another state, has nothing to poll, or was canceled upstream."),
    ))]
pub async fn resume_job(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
    RawQuery(query): RawQuery,
    body: Body,
) -> JobReply {
    let query = Query::new(query.as_deref(), &names::<ResumeQuery>())?;
    act(&web, &caller, id, resume(&query, &body)?).await
}

/// Rerun a job
///
/// An ended job with a `submit` starts its work anew, from the first step: the same id, `run` one higher, a new
/// idempotency key for the upstream, and its turn under `max_active_jobs`.
#[utoipa::path(post, path = "/v1/jobs/{id}/rerun", tag = "jobs", params(RerunQuery, ReplaceQuery),
    request_body(content = JobRequest, description = "Optional. Laid over the job: any field but `preset` and `group`.", example = json!({})),
    responses(
        (status = 200, description = "The job.", body = JobView),
        (status = 409, description = "The job is active or has no submit; or, without `force`, its work succeeded or may be running."),
    ))]
pub async fn rerun_job(
    State(web): Shared,
    Caller(caller): Caller,
    Id(id): Id,
    RawQuery(query): RawQuery,
    body: Body,
) -> JobReply {
    let query = Query::new(query.as_deref(), &[names::<RerunQuery>(), names::<ReplaceQuery>()].concat())?;
    act(&web, &caller, id, rerun(&query, &body)?).await
}

/// Send a job's webhook again
///
/// The latest one, now, with the same id and its schedule afresh.
#[utoipa::path(post, path = "/v1/jobs/{id}/redeliver", tag = "jobs", responses(
    (status = 200, description = "The job.", body = JobView),
    (status = 409, description = "The job has sent no webhook."),
))]
pub async fn redeliver_job(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> JobReply {
    act(&web, &caller, id, Action::Redeliver).await
}

/// Delete a job
///
/// Erases an ended job, its data and its pending webhooks.
#[utoipa::path(delete, path = "/v1/jobs/{id}", tag = "jobs", responses(
    (status = 204, description = "It is gone."),
    (status = 409, description = "The job is active, or still owes its upstream a cancel."),
))]
pub async fn delete_job(State(web): Shared, Caller(caller): Caller, Id(id): Id) -> Result<StatusCode, Problem> {
    web.service.delete(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Cancel many jobs
///
/// Every active job that the filters select. Ended jobs are skipped unless `state` names theirs. At least one filter is
/// required.
#[utoipa::path(post, path = "/v1/jobs/cancel", tag = "jobs", params(FilterQuery),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn cancel_jobs(State(web): Shared, Caller(caller): Caller, RawQuery(query): RawQuery) -> Counted {
    act_on_all(&web, &caller, &Query::new(query.as_deref(), &names::<FilterQuery>())?, Action::Cancel).await
}

/// Resume many jobs
///
/// Every job that the filters select and that a resume fits. At least one filter is required.
#[utoipa::path(post, path = "/v1/jobs/resume", tag = "jobs", params(FilterQuery, ResumeQuery),
    request_body(content = JobRequest, description = "Optional. Laid over each job: any field but `prepare`, `submit` and `preset`.", example = json!({})),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn resume_jobs(State(web): Shared, Caller(caller): Caller, RawQuery(query): RawQuery, body: Body) -> Counted {
    let query = Query::new(query.as_deref(), &[names::<FilterQuery>(), names::<ResumeQuery>()].concat())?;
    act_on_all(&web, &caller, &query, resume(&query, &body)?).await
}

/// Rerun many jobs
///
/// Every job that the filters select and that a rerun fits. At least one filter is required.
#[utoipa::path(post, path = "/v1/jobs/rerun", tag = "jobs", params(FilterQuery, RerunQuery),
    request_body(content = JobRequest, description = "Optional. Laid over each job: any field but `preset` and `group`.", example = json!({})),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn rerun_jobs(State(web): Shared, Caller(caller): Caller, RawQuery(query): RawQuery, body: Body) -> Counted {
    let query = Query::new(query.as_deref(), &[names::<FilterQuery>(), names::<RerunQuery>()].concat())?;
    act_on_all(&web, &caller, &query, rerun(&query, &body)?).await
}

/// Send many webhooks again
///
/// That of the present ending of every job that the filters select, delivered or not. At least one filter is required.
#[utoipa::path(post, path = "/v1/jobs/redeliver", tag = "jobs", params(FilterQuery),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn redeliver_jobs(State(web): Shared, Caller(caller): Caller, RawQuery(query): RawQuery) -> Counted {
    act_on_all(&web, &caller, &Query::new(query.as_deref(), &names::<FilterQuery>())?, Action::Redeliver).await
}

/// Delete many jobs
///
/// Erases every ended job that the filters select. At least one filter is required.
#[utoipa::path(post, path = "/v1/jobs/delete", tag = "jobs", params(FilterQuery),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn delete_jobs(State(web): Shared, Caller(caller): Caller, RawQuery(query): RawQuery) -> Counted {
    act_on_all(&web, &caller, &Query::new(query.as_deref(), &names::<FilterQuery>())?, Action::Delete).await
}
