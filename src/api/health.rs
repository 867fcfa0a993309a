//! Routes for whoever runs polld: liveness, readiness and metrics.

use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use super::access::Tenant;
use super::{Problem, Shared};
use crate::store::{Result, Store};

/// Liveness
///
/// 200 for as long as the process serves, whatever the database does.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()),
    responses((status = 200, description = "It is alive.", body = String, content_type = "text/plain")))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Readiness
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses(
    (status = 200, description = "It takes jobs.", body = String, content_type = "text/plain"),
    (status = 503, description = "The database is away or full, or the node is stopping."),
))]
pub async fn readiness(State(api): Shared) -> Result<&'static str, Problem> {
    match api.service.engine.is_ready() {
        true => Ok("ok\n"),
        false if api.service.engine.stopping.is_cancelled() => Err(Problem::unavailable("this node is stopping")),
        false => Err(Problem::unavailable("the database is not taking writes")),
    }
}

pub async fn metrics(State(api): Shared, _: Tenant) -> impl IntoResponse {
    let store = &api.service.store;
    let mut fresh_until = api.counted.lock().await;
    if Instant::now() >= *fresh_until {
        // The other metrics matter most when the database is away, so the counts are then left as they were.
        let began = Instant::now();
        tokio::time::timeout(Duration::from_secs(2), count(store)).await.ok();
        // Counting millions of jobs is slow, and is then done less often.
        *fresh_until = Instant::now() + began.elapsed() * 20;
    }
    store.metrics.ready.set(api.service.engine.is_ready().into());
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], store.metrics.render())
}

async fn count(store: &Store) -> Result<()> {
    let (backlog, oldest) = store.webhook_backlog().await?;
    store.metrics.webhook_backlog.set(backlog);
    store.metrics.webhook_backlog_age.set(oldest.map_or(0, |ended| store.clock.now().since(ended) as i64));
    for (state, count) in store.count_by_state(None).await? {
        store.metrics.jobs.get_or_create(&[("state", state.as_str())]).set(count);
    }
    Ok(())
}
