//! What the API, MCP and the dashboard share: who is calling, the path prefix, bodies, queries, problems and downloads.

pub mod access;
pub mod body;
pub mod caller;
mod dispatch;
mod download;
mod prefix;
mod problem;
pub mod query;
pub mod segments;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use tokio_util::task::TaskTracker;
use url::Url;

pub use self::dispatch::Dispatcher;
pub use self::download::serve_download;
pub use self::prefix::link;
pub use self::problem::Problem;
use crate::service::Service;

/// The state of every route.
pub struct Web {
    pub service: Arc<Service>,
    pub public_url: Option<Url>,
    /// The longest pause in a request's body.
    pub client_timeout: Duration,
    /// The work that a stop waits for.
    pub tasks: TaskTracker,
}

pub type Shared = State<Arc<Web>>;
