//! Bodies and path segments, read within limits and refused as problem documents.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Api, Problem};
use crate::domain::id::JobId;
use crate::domain::input;
use crate::domain::json::Json;
use crate::domain::upstream::{Lane, check_name};
use crate::outbound::Room;
use crate::service::NO_SUCH_JOB;

const MAX_BODY_BYTES: u64 = 16 << 20;
const BODY_SILENCE: Duration = Duration::from_secs(10);
const BODY_TIME: Duration = Duration::from_secs(120);

/// A request's body, whatever its content type.
pub struct Body {
    bytes: Bytes,
    _room: Room,
}

impl Body {
    pub fn is_blank(&self) -> bool {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii().is_empty()
    }

    pub fn json(&self) -> Result<Json, Problem> {
        Ok(crate::threads::heavy(self.bytes.len(), || input::document(self.bytes.clone()))?)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let json = self.json()?;
        Ok(crate::threads::heavy(self.bytes.len(), || input::read(&json))?)
    }
}

impl FromRequest<Arc<Api>> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Body, Problem> {
        let (parts, body) = request.into_parts();
        let stated =
            parts.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let lane = Lane::new(&api.access.tenant(&parts.headers).unwrap_or_default(), "");
        let (mut pieces, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), Room::default());
        let mut deadline = Instant::now() + BODY_TIME;
        loop {
            let size = stated.unwrap_or(bytes.len() as u64);
            if size > MAX_BODY_BYTES {
                // A client that waits for leave to send its body needs no draining.
                let is_sending = !bytes.is_empty() || !parts.headers.contains_key(header::EXPECT);
                return Err(too_large(is_sending.then_some(pieces)));
            }
            if !room.is_reserved() && size > Room::FREE_BYTES {
                room = api.rooms.reserve(&lane, stated.unwrap_or(MAX_BODY_BYTES)).await;
                deadline = Instant::now() + BODY_TIME;
            }
            match timeout_at(deadline.min(Instant::now() + BODY_SILENCE), pieces.next()).await {
                Ok(Some(Ok(piece))) => bytes.extend_from_slice(&piece),
                Ok(None) => return Ok(Body { bytes: bytes.into(), _room: room }),
                Ok(Some(Err(_))) => {
                    return Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_json", "the body was cut off"));
                }
                Err(_) => {
                    let detail = "the body must not pause for 10 s, nor take more than 120 s";
                    return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail));
                }
            }
        }
    }
}

fn too_large(rest: Option<BodyDataStream>) -> Problem {
    // Most clients read the reply only once they have sent everything, and a close before that is all they would see.
    if let Some(mut rest) = rest {
        tokio::spawn(timeout(Duration::from_secs(3), async move { while let Some(Ok(_)) = rest.next().await {} }));
    }
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", "a request to polld may be at most 16 MiB")
}

/// The decoded path segment that the route calls `name`.
pub async fn segment(parts: &mut Parts, name: &str) -> Option<String> {
    Path::<HashMap<String, String>>::from_request_parts(parts, &()).await.ok()?.0.remove(name)
}

/// The `{id}` of the route.
pub struct Id(pub JobId);

impl<S: Sync> FromRequestParts<S> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Id, Problem> {
        segment(parts, "id").await.as_deref().and_then(JobId::parse).map(Id).ok_or_else(|| NO_SUCH_JOB.into())
    }
}

/// The `{name}` of the route.
pub struct Name(pub String);

impl<S: Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Name, Problem> {
        Ok(Name(check_name(&segment(parts, "name").await.unwrap_or_default(), "name")?))
    }
}

/// The `{index}` of the route; `None` if it is no index at all.
pub struct Index(pub Option<u32>);

impl<S: Sync> FromRequestParts<S> for Index {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Index, Self::Rejection> {
        Ok(Index(segment(parts, "index").await.and_then(|text| text.parse().ok())))
    }
}
