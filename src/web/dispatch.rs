//! What happens to every request around its route: the prefix, the caller, the log line and the request id.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tower::ServiceExt;
use tower_http::catch_panic::CatchPanicLayer;
use tracing::Instrument;

use super::access::SECRET_PATHS;
use super::{Problem, Web, prefix};
use crate::base::id::JobId;
use crate::base::text::clean;
use crate::service::Readiness;
use crate::tenants::Principal;

/// The POSTs that may wait for long, and that leave nothing half done when they are dropped.
const ABANDONED_WITH_CALLER: [&str; 2] = ["/v1/jobs", "/v1/jobs/preview"];

#[derive(Clone)]
pub struct Dispatcher {
    web: Arc<Web>,
    router: Router,
}

impl Dispatcher {
    pub fn new(web: Web, routes: Router<Arc<Web>>) -> Dispatcher {
        let no_route =
            async || Problem::new(StatusCode::NOT_FOUND, "not_found", "there is no such route; /docs lists them");
        let no_method = async || {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "this route takes other methods; see Allow",
            )
        };
        let web = Arc::new(web);
        let router = routes
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            .layer(CatchPanicLayer::custom(|_| Problem::internal().into_response()))
            .with_state(web.clone());
        Dispatcher { web, router }
    }

    pub async fn answer(self, mut request: Request) -> Response {
        if let Some(target) = prefix::strip(&self.web.service.path_prefix, request.uri()) {
            *request.uri_mut() = target;
        }
        if request.method().is_safe() || ABANDONED_WITH_CALLER.contains(&request.uri().path()) {
            return self.answer_and_log(request).await;
        }
        // This future is dropped if the caller hangs up. In a task of its own, a change still finishes and is logged.
        let change = self.web.tasks.clone().spawn(self.answer_and_log(request));
        change.await.unwrap_or_else(|_| Problem::internal().into_response())
    }

    async fn answer_and_log(self, mut request: Request) -> Response {
        let request_id = format!("{:016x}", rand::random::<u64>());
        let method = request.method().clone();
        let path = loggable_path(request.uri().path());
        let caller = self.web.identify(&mut request);
        let routing = prefix::scope(self.web.service.path_prefix.clone(), self.route(request, caller.as_ref()));
        let mut response = routing.instrument(tracing::error_span!("request", request_id)).await;

        let named = || path.split('/').find_map(JobId::parse);
        let job_id = response.extensions().get::<JobId>().copied().or_else(named).map(tracing::field::display);
        let status = response.status().as_u16();
        let tenant = caller.as_ref().map(Principal::tenant_name);
        let key = caller.as_ref().and_then(Principal::key).map(|key| &*key.name);
        if method.is_safe() {
            tracing::debug!(request_id, %method, path, status, tenant, key, job_id, "api");
        } else {
            tracing::info!(request_id, %method, path, status, tenant, key, job_id, "api");
        }

        if let Ok(request_id) = HeaderValue::try_from(request_id) {
            response.headers_mut().insert("x-request-id", request_id);
        }
        if self.web.service.readiness() == Readiness::Stopping {
            // Otherwise a proxy could send its next request just as the stop closes this connection.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// A read, and the stream that it answers with, lasts only as long as its caller's key.
    async fn route(&self, request: Request, caller: Option<&Principal>) -> Response {
        if let Err(problem) = self.web.refuse_other_sites(&request) {
            return problem.into_response();
        }
        let key_holder = caller.filter(|caller| caller.key().is_some() && request.method().is_safe()).cloned();
        let routed = self.router.clone().oneshot(request);
        let Some(key_holder) = key_holder else { return routed.await.into_response() };
        let tenants = self.web.service.tenants.clone();
        let mut revocation = Box::pin(async move { tenants.revocation_of(&key_holder).await });
        let response = tokio::select! {
            response = routed => response.into_response(),
            () = &mut revocation => return Problem::unauthorized().into_response(),
        };
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        response.map(|stream| Body::from_stream(stream.into_data_stream().take_until(revocation)))
    }
}

/// The query is left out because it holds tenants' labels, and the end of a callback or a link because it is a secret.
fn loggable_path(path: &str) -> String {
    match SECRET_PATHS.iter().find_map(|start| Some(path.find(start)? + start.len())) {
        Some(secret_at) => clean(&format!("{}…", &path[..secret_at])),
        None => clean(path),
    }
}
