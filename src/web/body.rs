//! Request bodies, read within limits and refused as problem documents.

use std::sync::Arc;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use crate::domain::input;
use crate::formats::json::Json;
use crate::formats::reply::decode;
use crate::service::MemoryPermit;
use crate::tenants::Principal;
use crate::web::{Problem, Web};

const MAX_BODY_BYTES: u64 = 16 << 20;
const BODY_TIME: Duration = Duration::from_secs(120);

/// A request's body, whatever its content type.
pub struct Body {
    bytes: Bytes,
    _memory: MemoryPermit,
}

impl Body {
    pub fn is_blank(&self) -> bool {
        decode(&self.bytes, None).trim_ascii().is_empty()
    }

    pub fn json(&self) -> Result<Json, Problem> {
        Ok(crate::threads::heavy(self.bytes.len(), || input::document(self.bytes.clone()))?)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let json = self.json()?;
        Ok(crate::threads::heavy(self.bytes.len(), || input::read(&json))?)
    }
}

impl FromRequest<Arc<Web>> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, web: &Arc<Web>) -> Result<Body, Problem> {
        let (parts, body) = request.into_parts();
        let stated = stated_length(&parts.headers);
        let caller: &Principal = parts.extensions.get().ok_or_else(Problem::unauthorized)?;
        let mut pieces = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut memory = web.service.memory_for_body(caller);
        let mut deadline = Instant::now() + BODY_TIME;
        loop {
            let size = stated.unwrap_or(bytes.len() as u64);
            if size > MAX_BODY_BYTES {
                // A client that sent `Expect` holds its body back until told to go on, so there is nothing to drain.
                let is_sending = !bytes.is_empty() || !parts.headers.contains_key(header::EXPECT);
                return Err(too_large(is_sending.then_some(pieces)));
            }
            if !memory.try_grow_to(bytes.capacity()) {
                memory.grow_to(bytes.capacity()).await;
                deadline = Instant::now() + BODY_TIME;
            }
            match timeout_at(deadline.min(Instant::now() + web.client_timeout), pieces.next()).await {
                Ok(Some(Ok(piece))) => bytes.extend_from_slice(&piece),
                Ok(None) => return Ok(Body { bytes: bytes.into(), _memory: memory }),
                Ok(Some(Err(_))) => {
                    return Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_json", "the body was cut off"));
                }
                Err(_) => {
                    let detail = format!(
                        "the body must not pause for {:?}, nor take more than {BODY_TIME:?}",
                        web.client_timeout
                    );
                    return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail));
                }
            }
        }
    }
}

pub fn stated_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Most clients read a refusal only once they have sent everything, and a close before that is all they would see.
pub fn drain_briefly(mut rest: BodyDataStream) {
    tokio::spawn(timeout(Duration::from_secs(3), async move { while let Some(Ok(_)) = rest.next().await {} }));
}

fn too_large(rest: Option<BodyDataStream>) -> Problem {
    if let Some(rest) = rest {
        drain_briefly(rest);
    }
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", "a request to polld may be at most 16 MiB")
}
