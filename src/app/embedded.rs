//! The API without a port, for a command that runs jobs in its own process.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use tokio_util::task::TaskTracker;

use crate::api;
use crate::service::Service;
use crate::web::{Dispatcher, Web};

/// The caller is this process, so a pause in a request's body is only a slow disk.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct EmbeddedApi(Dispatcher);

impl EmbeddedApi {
    /// The service must be in local mode, where callers need no key.
    pub fn new(service: Arc<Service>) -> EmbeddedApi {
        let web = Web { service, public_url: None, client_timeout: LONGEST_PAUSE, tasks: TaskTracker::new() };
        EmbeddedApi(Dispatcher::new(web, api::router()))
    }

    pub async fn answer(&self, mut request: Request) -> Response {
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
        self.0.clone().answer(request).await
    }
}
