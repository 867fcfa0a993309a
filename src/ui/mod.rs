//! The dashboard.

use std::sync::Arc;

use axum::Router;

use crate::api::Api;

pub fn pages() -> Router<Arc<Api>> {
    Router::new()
}
