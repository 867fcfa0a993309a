//! Errors as RFC 9457 problem documents.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::input::Invalid;
use crate::formats::json::Unreadable;
use crate::service::Error;
use crate::tenants::Forbidden;

/// An error, as RFC 9457 describes.
#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, ToSchema)]
#[schema(examples(json!({
    "status": 422, "title": "Unprocessable Entity", "code": "invalid_field", "field": "strategy.multiplier",
    "detail": "strategy.multiplier: must be at least 1"
})))]
pub struct Problem {
    pub status: u16,
    pub title: String,
    /// What is wrong, and how to mend it.
    pub detail: String,
    /// Stable: `invalid_json`, `invalid_query`, `unauthorized`, `forbidden`, `not_found`, `method_not_allowed`,
    /// `request_timeout`, `conflict`, `idempotency_conflict`, `cursor_expired`, `too_large`, `invalid_range`, `invalid_field`, `quota_exceeded`,
    /// `internal_error` or
    /// `unavailable`.
    pub code: String,
    /// The field at fault, such as `rules[0].when`.
    pub field: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Problem {
        let title = status.canonical_reason().unwrap_or_default().into();
        Problem { status: status.as_u16(), title, detail: detail.into(), code: code.into(), field: None }
    }

    pub fn of_query(invalid: Invalid) -> Problem {
        let problem = Problem::new(StatusCode::BAD_REQUEST, "invalid_query", invalid.to_string());
        Problem { field: Some(invalid.field), ..problem }
    }

    pub fn unauthorized() -> Problem {
        Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", "send a valid key, as `Authorization: Bearer KEY`")
    }

    pub fn forbidden(detail: &str) -> Problem {
        Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn unavailable(detail: &str) -> Problem {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
    }

    pub fn internal() -> Problem {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "polld failed; its log has the details")
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Problem {
        let problem = Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_field", invalid.to_string());
        Problem { field: Some(invalid.field).filter(|field| !field.is_empty()), ..problem }
    }
}

impl From<Unreadable> for Problem {
    fn from(unreadable: Unreadable) -> Problem {
        match unreadable {
            Unreadable::NotJson(_) => {
                Problem::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body is {unreadable}"))
            }
            Unreadable::TooDeep => Invalid::new("", unreadable.to_string()).into(),
        }
    }
}

impl From<Forbidden> for Problem {
    fn from(forbidden: Forbidden) -> Problem {
        Problem::forbidden(&forbidden.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let (status, code) = match error {
            Error::Invalid(invalid) => return invalid.into(),
            Error::Forbidden(forbidden) => return forbidden.into(),
            Error::Store(error) if error.is_transient() => {
                return Problem::unavailable(
                    "the database or the storage is unavailable; try again shortly, under the same idempotency key if any",
                );
            }
            Error::Store(error) => {
                tracing::error!(%error, "the database refused an operation");
                return Problem::internal();
            }
            Error::UnknownCursor => return Problem::of_query(Invalid::new("after", error.to_string())),
            Error::CursorExpired => (StatusCode::GONE, "cursor_expired"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Error::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Error::QuotaExceeded(_) | Error::StorageQuotaExceeded(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "quota_exceeded")
            }
            Error::IdempotencyConflict => (StatusCode::CONFLICT, "idempotency_conflict"),
        };
        Problem::new(status, code, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(self)).into_response();
        response.headers_mut().extend(match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("2"))),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, HeaderValue::from_static("10"))),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        response
    }
}
