//! Routes for presets.

use axum::Json;
use axum::extract::{RawQuery, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::caller::Caller;
use crate::domain::spec::{JobRequest, Preset, PresetVar};
use crate::service::Error;
use crate::web::query::{self, Query};
use crate::web::segments::Name;
use crate::web::{Problem, Shared};

#[derive(Serialize, ToSchema)]
pub struct Presets {
    items: Vec<ListedPreset>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
pub struct ListedPreset {
    name: String,
    description: String,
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
    responses((status = 200, description = "All of them.", body = Presets)))]
pub async fn list_presets(State(web): Shared, _: Caller, RawQuery(text): RawQuery) -> Result<Json<Presets>, Problem> {
    let FormQuery { short } = Query::new(text.as_deref(), &query::names::<FormQuery>())?.read()?;
    let is_short = query::switch(short, "short")?;
    let listed = |Preset { name, description, vars, job }| ListedPreset {
        name,
        description,
        vars,
        job: (!is_short).then_some(job),
    };
    Ok(Json(Presets { items: web.service.presets.all().iter().cloned().map(listed).collect() }))
}

/// Get a preset
#[utoipa::path(get, path = "/v1/presets/{name}", tag = "presets", responses((status = 200, description = "The preset.", body = Preset)))]
pub async fn get_preset(State(web): Shared, _: Caller, Name(name): Name) -> Result<Json<Preset>, Problem> {
    Ok(Json(web.service.presets.find(&name).cloned().ok_or(Error::NotFound("preset"))?))
}
