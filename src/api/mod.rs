//! The HTTP API. Each handler declares its route and its OpenAPI description in one place.

pub mod access;
mod actions;
pub mod extract;
mod health;
pub mod jobs;
mod openapi;
mod problem;
pub mod query;
mod register;
mod secrets;
pub mod upstreams;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{Mutex, Semaphore};
use tower_http::catch_panic::CatchPanicLayer;
use tracing::Instrument;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::access::Access;
pub use self::openapi::DOCUMENT;
pub use self::problem::Problem;
use crate::domain::id::JobId;
use crate::domain::text::clean;
use crate::outbound::Rooms;
use crate::service::Service;

/// Previews keep a thread busy each.
const PREVIEWS_AT_ONCE: usize = 4;

pub struct Api {
    pub service: Arc<Service>,
    pub access: Access,
    /// For large request bodies.
    rooms: Rooms,
    previews: Semaphore,
    /// Until when the metrics that come from the database are fresh.
    counted: Mutex<Instant>,
}

pub type Shared = State<Arc<Api>>;

fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::with_openapi(openapi::Outline::openapi())
        .routes(routes!(register::create_job, jobs::list_jobs))
        .routes(routes!(register::create_jobs))
        .routes(routes!(register::preview_job))
        .routes(routes!(jobs::get_job, actions::delete_job))
        .routes(routes!(jobs::get_result))
        .routes(routes!(jobs::get_part))
        .routes(routes!(jobs::get_history))
        .routes(routes!(jobs::get_deliveries))
        .routes(routes!(actions::cancel_job))
        .routes(routes!(actions::poll_job))
        .routes(routes!(actions::resume_job))
        .routes(routes!(actions::redeliver_job))
        .routes(routes!(actions::cancel_jobs))
        .routes(routes!(actions::resume_jobs))
        .routes(routes!(actions::redeliver_jobs))
        .routes(routes!(secrets::get_webhook_secret))
        .routes(routes!(secrets::rotate_webhook_secret))
        .routes(routes!(secrets::list_credentials))
        .routes(routes!(secrets::put_credential, secrets::get_credential, secrets::delete_credential))
        .routes(routes!(upstreams::list_upstreams))
        .routes(routes!(upstreams::put_upstream, upstreams::get_upstream, upstreams::delete_upstream))
        .routes(routes!(upstreams::list_presets))
        .routes(routes!(upstreams::get_preset))
        .routes(routes!(health::health))
        .routes(routes!(health::readiness))
}

/// `pages` are served beside the API, behind the same checks.
pub fn router(service: Arc<Service>, access: Access, pages: Router<Arc<Api>>) -> Router {
    let (previews, counted) = (Semaphore::new(PREVIEWS_AT_ONCE), Mutex::new(Instant::now()));
    let api = Arc::new(Api { service, access, rooms: Rooms::default(), previews, counted });
    let no_route = || Problem::new(StatusCode::NOT_FOUND, "not_found", "there is no such route; /docs lists them");
    let no_method = || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route takes other methods; see Allow")
    };
    Router::from(routes())
        .route("/metrics", get(health::metrics))
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())))
        .merge(SwaggerUi::new("/docs").config(Config::from("../openapi.json").validator_url("none")))
        .merge(pages)
        .fallback(async move || no_route())
        .method_not_allowed_fallback(async move || no_method())
        .layer(CatchPanicLayer::custom(|_| Problem::internal().into_response()))
        .layer(middleware::from_fn_with_state(api.clone(), screen_and_log))
        .with_state(api)
}

async fn screen_and_log(State(api): Shared, request: Request, next: Next) -> Response {
    let request_id = format!("{:016x}", rand::random::<u64>());
    // The query is left out of the log: it holds tenants' labels.
    let (method, path) = (request.method().clone(), clean(request.uri().path()));
    let mut response = match api.access.screen(request.headers()) {
        Ok(()) => next.run(request).instrument(tracing::error_span!("request", request_id)).await,
        Err(problem) => problem.into_response(),
    };
    let named = || path.split('/').find_map(JobId::parse);
    let job_id = response.extensions().get::<JobId>().copied().or_else(named).map(tracing::field::display);
    let status = response.status().as_u16();
    if method.is_safe() {
        tracing::debug!(request_id, %method, path, status, job_id, "api");
    } else {
        tracing::info!(request_id, %method, path, status, job_id, "api");
    }
    response
        .headers_mut()
        .extend(HeaderValue::try_from(request_id).map(|id| (header::HeaderName::from_static("x-request-id"), id)));
    response
}
