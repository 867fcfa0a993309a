//! Routes that make links to a job's downloads, and serve them. A link is all the key that it needs.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::response::Response;

use super::body::Body;
use super::caller::ReadingCaller;
use crate::domain::links::{LINKS_PATH, Links, LinksRequest};
use crate::web::segments::Id;
use crate::web::{Problem, Shared, serve_download};

/// Make links to a job's downloads
///
/// Each is a path under `/v1/links/`, after `--public-url` if there is one. A `GET` of it needs no key, and answers as
/// the result's or the part's own route does. It is a 404 once it has expired, or the job has begun another run.
#[utoipa::path(post, path = "/v1/jobs/{id}/links", tag = "jobs",
    request_body(content = LinksRequest, description = "Optional.", example = json!({"expires_in": 3600})),
    responses(
        (status = 200, description = "The links.", body = Links),
        (status = 409, description = "The job is still active."),
    ))]
pub async fn create_links(
    State(web): Shared,
    ReadingCaller(caller): ReadingCaller,
    Id(id): Id,
    body: Body,
) -> Result<Json<Links>, Problem> {
    let request: Option<LinksRequest> = if body.is_blank() { None } else { body.read()? };
    Ok(Json(web.service.links(&caller, id, &request.unwrap_or_default()).await?))
}

pub async fn open_link(State(web): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    // Taken as it is written, so that a broken escape is an altered link like any other.
    let token = uri.path().strip_prefix(LINKS_PATH).unwrap_or_default();
    let mut response = serve_download(web.service.open_link(token).await?, &headers);
    // With no `Authorization` in the request, a shared cache would go on serving it after the link has expired.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    Ok(response)
}
