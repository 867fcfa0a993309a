//! The route that takes back jobs which have not begun.

use axum::Json;
use axum::extract::{RawQuery, State};

use super::actions::Count;
use super::caller::Caller;
use crate::web::query::{self, FilterQuery, Query, names};
use crate::web::{Problem, Shared};

/// Withdraw jobs that have not begun
///
/// Erases every job that the filters select and of which no upstream has taken anything, with no event. The jobs of
/// groups are skipped. At least one filter is required.
#[utoipa::path(post, path = "/v1/jobs/withdraw", tag = "jobs", params(FilterQuery),
    responses((status = 200, description = "How many.", body = Count)))]
pub async fn withdraw_jobs(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(query): RawQuery,
) -> Result<Json<Count>, Problem> {
    let filter = query::selection(&Query::new(query.as_deref(), &names::<FilterQuery>())?)?;
    let count = web.service.withdraw(&caller, &filter).await?;
    Ok(Json(Count { count: count.changed as u64, skipped: count.skipped as u64 }))
}
