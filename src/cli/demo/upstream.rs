//! An example of an asynchronous API, for the demo's jobs to poll.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

/// How often each job has been polled since it last ended.
type Polls = State<Arc<Mutex<HashMap<String, u32>>>>;

pub fn router() -> Router {
    let submit = || async { (StatusCode::ACCEPTED, Json(json!({"id": "r-7"}))) };
    let file = |Path((_, name)): Path<(String, String)>| async move {
        ([(header::CONTENT_TYPE, "text/csv")], format!("file,total\n{name},42\n"))
    };
    Router::new()
        .route("/reports", post(submit))
        .route("/reports/{id}/files/{name}", get(file))
        .route("/{kind}/{id}", get(poll))
        .with_state(Arc::default())
}

/// Each job ends at its third poll, and then starts over, so that the same URL can be tried again.
async fn poll(State(polls): Polls, Path((kind, id)): Path<(String, String)>) -> Response {
    let (mut polls, key) = (crate::lock(&polls), format!("{kind}/{id}"));
    let earlier = polls.remove(&key).unwrap_or(0);
    if earlier < 2 {
        polls.insert(key, earlier + 1);
    }
    let body = match (kind.as_str(), earlier) {
        (_, 0) => json!({"status": "queued"}),
        ("busy", 1) => return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response(),
        (_, 1) => json!({"status": "running"}),
        ("doomed", _) => json!({"status": "failed", "error": "the input has no rows"}),
        ("reports", _) => json!({"status": "done", "files": ["north.csv", "south.csv"]}),
        _ => json!({"status": "done", "answer": 42}),
    };
    Json(body).into_response()
}
