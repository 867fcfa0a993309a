//! The HTTP API. Each handler declares its route and its OpenAPI description in one place.

mod actions;
mod callbacks;
mod events;
mod files;
mod groups;
mod health;
mod job_schema;
mod jobs;
mod links;
mod openapi;
mod presets;
mod reference;
mod register;
mod secrets;
mod upstreams;
mod withdraw;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::callbacks::call_back;
pub use self::job_schema::job_schema;
pub use self::openapi::document;
use crate::domain::job::callback::CALLBACKS_PATH;
use crate::domain::links::LINKS_PATH;
use crate::web::{Shared, Web, body, caller};

fn routes() -> OpenApiRouter<Arc<Web>> {
    OpenApiRouter::with_openapi(openapi::Outline::openapi())
        .routes(routes!(register::create_job, jobs::list_jobs))
        .routes(routes!(register::create_jobs))
        .routes(routes!(register::preview_job))
        .routes(routes!(jobs::get_job, actions::delete_job))
        .routes(routes!(jobs::get_spec))
        .routes(routes!(jobs::get_result))
        .routes(routes!(jobs::get_part))
        .routes(routes!(links::create_links))
        .routes(routes!(jobs::get_history))
        .routes(routes!(jobs::get_deliveries))
        .routes(routes!(actions::cancel_job))
        .routes(routes!(actions::poll_job))
        .routes(routes!(actions::resume_job))
        .routes(routes!(actions::rerun_job))
        .routes(routes!(actions::redeliver_job))
        .routes(routes!(actions::cancel_jobs))
        .routes(routes!(actions::resume_jobs))
        .routes(routes!(actions::rerun_jobs))
        .routes(routes!(actions::redeliver_jobs))
        .routes(routes!(actions::delete_jobs))
        .routes(routes!(withdraw::withdraw_jobs))
        .routes(routes!(jobs::summarize_jobs))
        .routes(routes!(events::list_events))
        .routes(routes!(groups::list_groups))
        .routes(routes!(groups::put_group, groups::patch_group, groups::get_group, groups::delete_group))
        .routes(routes!(groups::redeliver_group))
        .routes(routes!(secrets::get_webhook_secret))
        .routes(routes!(secrets::rotate_webhook_secret))
        .routes(routes!(secrets::list_credentials))
        .routes(routes!(secrets::put_credential, secrets::get_credential, secrets::delete_credential))
        .routes(routes!(files::upload_file))
        .routes(routes!(files::get_file, files::delete_file))
        .routes(routes!(upstreams::list_upstreams))
        .routes(routes!(
            upstreams::put_upstream,
            upstreams::patch_upstream,
            upstreams::get_upstream,
            upstreams::delete_upstream
        ))
        .routes(routes!(presets::list_presets))
        .routes(routes!(presets::put_preset, presets::get_preset, presets::delete_preset))
        .routes(routes!(health::health))
        .routes(routes!(health::readiness))
}

pub fn router() -> Router<Arc<Web>> {
    let describe =
        async |State(web): Shared| ([(header::CONTENT_TYPE, "application/json")], document(&web.service.path_prefix));
    Router::from(routes())
        .route("/metrics", get(health::metrics))
        .route(&format!("{CALLBACKS_PATH}{{token}}"), get(call_back).post(call_back).put(call_back))
        .route(&format!("{LINKS_PATH}{{token}}"), get(links::open_link))
        .route("/openapi.json", get(describe))
        .merge(reference::router())
}
