//! Routes for the files that jobs send.

use axum::Json;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use super::body::{drain_briefly, stated_length};
use super::caller::Caller;
use crate::domain::http::file::{self, DEFAULT_CONTENT_TYPE, FileInfo};
use crate::service::NewFile;
use crate::web::query::{Query, names};
use crate::web::segments::segment;
use crate::web::{Problem, Shared, link};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UploadQuery {
    /// The name that goes with it in a `multipart` body, such as `in.jsonl`. Default `file`.
    name: Option<String>,
}

/// Upload a file
///
/// The body is the file's own bytes, with their `Content-Type`. A job names the file in `files`, by its id.
#[utoipa::path(post, path = "/v1/files", tag = "files", params(UploadQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 201, description = "The file is stored.", body = FileInfo),
        (status = 400, description = "The query is not valid, or the body was cut off."),
        (status = 413, description = "The file is larger than `--max-file-bytes`.")))]
pub async fn upload_file(State(web): Shared, Caller(caller): Caller, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let mut body = body.into_data_stream();
    // A client that sent `Expect` holds its body back until it is read from.
    let mut is_sending = !head.headers.contains_key(header::EXPECT);
    let pieces = stream::unfold((&mut body, &mut is_sending), |(body, is_sending)| async {
        *is_sending = true;
        let piece = match timeout(web.client_timeout, body.next()).await {
            Ok(piece) => {
                piece?.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "incomplete_body", "the file was cut off"))
            }
            Err(_) => {
                let detail = format!("the file must not pause for {:?}", web.client_timeout);
                Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail))
            }
        };
        Some((piece, (body, is_sending)))
    });
    let added = async { web.service.add_file(&caller, describe(head.uri.query(), &head.headers)?, pieces).await }.await;
    if added.is_err() && is_sending {
        drain_briefly(body);
    }
    let file = added?;
    Ok((StatusCode::CREATED, [(header::LOCATION, link(format!("/v1/files/{}", file.id)))], Json(file)).into_response())
}

fn describe(query: Option<&str>, headers: &HeaderMap) -> Result<NewFile, Problem> {
    let query: UploadQuery = Query::new(query, &names::<UploadQuery>())?.read()?;
    let content_type = headers.get(header::CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let content_type = content_type.as_deref().filter(|text| !text.is_empty()).unwrap_or(DEFAULT_CONTENT_TYPE);
    Ok(NewFile {
        name: file::check_name(query.name.as_deref().unwrap_or("file"), "name").map_err(Problem::of_query)?,
        content_type: file::check_content_type(content_type, "Content-Type")?,
        stated_size: stated_length(headers),
    })
}

/// Get a file's description
#[utoipa::path(get, path = "/v1/files/{id}", tag = "files",
    responses((status = 200, description = "The file, without its bytes.", body = FileInfo)))]
pub async fn get_file(
    State(web): Shared,
    Caller(caller): Caller,
    FileId(id): FileId,
) -> Result<Json<FileInfo>, Problem> {
    Ok(Json(web.service.file(&caller, &id).await?))
}

/// Delete a file
#[utoipa::path(delete, path = "/v1/files/{id}", tag = "files",
    responses((status = 204, description = "It is gone."), (status = 409, description = "An active job names it.")))]
pub async fn delete_file(
    State(web): Shared,
    Caller(caller): Caller,
    FileId(id): FileId,
) -> Result<StatusCode, Problem> {
    web.service.delete_file(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The `{id}` of the route. What cannot be decoded reads as an id that no file has.
pub struct FileId(String);

impl<S: Sync> FromRequestParts<S> for FileId {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<FileId, Self::Rejection> {
        Ok(FileId(segment(parts, "id").await.unwrap_or_default()))
    }
}
