//! Routes for presets.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::body::Body;
use super::caller::Caller;
use crate::domain::spec::{JobRequest, Preset, PresetVar};
use crate::web::query::{self, Query};
use crate::web::segments::Name;
use crate::web::{Problem, Shared};

#[derive(Serialize, ToSchema)]
#[schema(as = Presets)]
pub struct PresetList {
    items: Vec<ListedPreset>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct ListedPreset {
    name: String,
    description: String,
    /// True if it is an MCP tool, and otherwise left out.
    tool: Option<bool>,
    vars: Vec<PresetVar>,
    /// Left out of the short form.
    job: Option<JobRequest>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FormQuery {
    /// Leave out each preset's `job`. Default false.
    #[param(value_type = Option<bool>)]
    short: Option<String>,
}

/// List presets
#[utoipa::path(get, path = "/v1/presets", tag = "presets", params(FormQuery),
    responses((status = 200, description = "The server's, and then the tenant's own.", body = PresetList)))]
pub async fn list_presets(
    State(web): Shared,
    Caller(caller): Caller,
    RawQuery(text): RawQuery,
) -> Result<Json<PresetList>, Problem> {
    let FormQuery { short } = Query::new(text.as_deref(), &query::names::<FormQuery>())?.read()?;
    let is_short = query::switch(short, "short")?;
    let listed = |Preset { name, description, tool, vars, job }| ListedPreset {
        name,
        description,
        tool: tool.then_some(true),
        vars,
        job: (!is_short).then_some(job),
    };
    Ok(Json(PresetList { items: web.service.list_presets(&caller).await?.into_iter().map(listed).collect() }))
}

/// Get a preset
#[utoipa::path(get, path = "/v1/presets/{name}", tag = "presets", responses((status = 200, description = "The preset.", body = Preset)))]
pub async fn get_preset(State(web): Shared, Caller(caller): Caller, Name(name): Name) -> Result<Json<Preset>, Problem> {
    Ok(Json(web.service.preset(&caller, &name).await?))
}

/// Save a preset
///
/// It replaces the tenant's own of that name. Jobs that exist keep the preset as it was.
#[utoipa::path(put, path = "/v1/presets/{name}", tag = "presets", request_body = Preset,
    responses(
        (status = 200, description = "The preset, with its fixed vars masked.", body = Preset),
        (status = 409, description = "The name is one of the server's own, or the tenant has 100 presets.")))]
pub async fn put_preset(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<Preset>, Problem> {
    Ok(Json(web.service.put_preset(&caller, &name, &body.json()?).await?))
}

/// Delete a saved preset
#[utoipa::path(delete, path = "/v1/presets/{name}", tag = "presets",
    responses(
        (status = 204, description = "It is gone. Its jobs go on."),
        (status = 409, description = "It is one of the server's own.")))]
pub async fn delete_preset(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    web.service.delete_preset(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
