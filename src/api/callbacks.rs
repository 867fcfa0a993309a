//! The route that upstreams' own webhooks call. Its secret URL is all the key that it needs.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::body::drain_briefly;
use crate::web::{Problem, Shared};

/// The body is thrown away: a callback only brings the next poll forward.
pub async fn call_back(State(web): Shared, Path(token): Path<String>, body: Body) -> Result<StatusCode, Problem> {
    let mut body = body.into_data_stream();
    if let Err(error) = web.service.call_back(&token).await {
        drain_briefly(body);
        return Err(error.into());
    }
    // A sender whose body was left unread would see a broken pipe in place of the answer, and send it all again.
    timeout(web.client_timeout, async { while let Some(Ok(_)) = body.next().await {} }).await.ok();
    Ok(StatusCode::NO_CONTENT)
}
