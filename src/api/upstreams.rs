//! Routes for upstreams' limits, and for presets.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Tenant;
use super::extract::{Body, Name};
use super::{Problem, Shared};
use crate::domain::spec::{PRESETS, Preset, find_preset};
use crate::domain::time::Time;
use crate::domain::upstream::{DEFAULT_MAX_CONCURRENT, Lane, Limits};
use crate::domain::view::Stamp;
use crate::service::Error;
use crate::store::{Upstream, UpstreamLoad};

/// An upstream's limits and its present state.
#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = Upstream)]
pub struct UpstreamView {
    pub name: String,
    /// The set rate, over all nodes.
    pub requests_per_second: Option<f64>,
    /// On each node.
    pub max_concurrent: u32,
    pub max_active_jobs: Option<u32>,
    /// Paused by a `PUT`, until the next.
    pub paused: bool,
    /// The end of a pause that the upstream caused, by throttling or by an outage.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_until: Option<Stamp>,
    /// The rate that polld has felt its way to since it was throttled.
    pub learned_requests_per_second: Option<f64>,
    /// Jobs with a request to come, not counting the queued ones.
    pub active_jobs: i64,
    /// Jobs that wait, unsubmitted, for a place under `max_active_jobs`.
    pub queued_jobs: i64,
}

impl UpstreamView {
    pub fn new(load: UpstreamLoad, now: Time) -> UpstreamView {
        let Upstream { lane, limits, pace, .. } = load.upstream;
        UpstreamView {
            name: lane.name().into(),
            requests_per_second: limits.requests_per_second,
            max_concurrent: limits.max_concurrent.unwrap_or(DEFAULT_MAX_CONCURRENT),
            max_active_jobs: limits.max_active_jobs,
            paused: limits.is_paused(),
            paused_until: pace.paused_until(now).map(Stamp),
            learned_requests_per_second: pace.learned_rate(now).map(|rate| (rate * 1e3).round() / 1e3),
            active_jobs: load.active_jobs,
            queued_jobs: load.queued_jobs,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Upstreams {
    items: Vec<UpstreamView>,
}

/// Set an upstream's limits
///
/// Replaces them all, and ends a pause unless `paused` is true.
#[utoipa::path(put, path = "/v1/upstreams/{name}", tag = "upstreams", request_body = Limits,
    responses((status = 200, description = "The upstream.", body = UpstreamView)))]
pub async fn put_upstream(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
    body: Body,
) -> Result<Json<UpstreamView>, Problem> {
    let (store, lane) = (&api.service.store, Lane::new(&tenant, &name));
    api.service.set_limits(&lane, body.read()?).await?;
    let unused = || UpstreamLoad { upstream: Upstream::unrestricted(lane.clone()), active_jobs: 0, queued_jobs: 0 };
    Ok(Json(UpstreamView::new(store.upstream(lane.clone()).await?.unwrap_or_else(unused), store.clock.now())))
}

/// Get an upstream
///
/// One that has limits or jobs.
#[utoipa::path(get, path = "/v1/upstreams/{name}", tag = "upstreams",
    responses((status = 200, description = "The upstream.", body = UpstreamView)))]
pub async fn get_upstream(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
) -> Result<Json<UpstreamView>, Problem> {
    let load = api.service.store.upstream(Lane::new(&tenant, &name)).await?.ok_or(Error::NotFound("upstream"))?;
    Ok(Json(UpstreamView::new(load, api.service.store.clock.now())))
}

/// List upstreams
#[utoipa::path(get, path = "/v1/upstreams", tag = "upstreams",
    responses((status = 200, description = "The first 1,000 by name, of those that have limits or jobs.", body = Upstreams)))]
pub async fn list_upstreams(State(api): Shared, Tenant(tenant): Tenant) -> Result<Json<Upstreams>, Problem> {
    let (loads, now) = (api.service.store.upstreams(&tenant).await?, api.service.store.clock.now());
    Ok(Json(Upstreams { items: loads.into_iter().map(|load| UpstreamView::new(load, now)).collect() }))
}

/// Remove an upstream's limits
///
/// Also ends its pause. Its jobs go on under the defaults.
#[utoipa::path(delete, path = "/v1/upstreams/{name}", tag = "upstreams",
    responses((status = 204, description = "It has no limits now.")))]
pub async fn delete_upstream(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    api.service.set_limits(&Lane::new(&tenant, &name), Limits::default()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct Presets {
    items: Vec<Preset>,
}

/// List presets
#[utoipa::path(get, path = "/v1/presets", tag = "presets", responses((status = 200, description = "All of them.", body = Presets)))]
pub async fn list_presets(_: Tenant) -> Json<Presets> {
    Json(Presets { items: PRESETS.clone() })
}

/// Get a preset
#[utoipa::path(get, path = "/v1/presets/{name}", tag = "presets", responses((status = 200, description = "The preset.", body = Preset)))]
pub async fn get_preset(_: Tenant, Name(name): Name) -> Result<Json<&'static Preset>, Problem> {
    Ok(Json(find_preset(&name).ok_or(Error::NotFound("preset"))?))
}
