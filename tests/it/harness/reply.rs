//! What a mock answers with.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

/// Holds replies back until it is opened.
#[derive(Clone, Debug, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn open(&self) {
        self.0.cancel();
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Transfer {
    #[default]
    Whole,
    Repeated {
        times: usize,
        pause: Duration,
    },
    BrokenOff,
    Stalled,
    Dropped,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    code: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
    delay: Duration,
    gate: Option<Gate>,
    transfer: Transfer,
}

/// An empty reply.
pub fn code(code: u16) -> Reply {
    Reply { code, ..Reply::default() }
}

pub fn word(status: &str) -> Reply {
    Reply::json(json!({"status": status}))
}

pub fn running() -> Reply {
    word("running")
}

pub fn done() -> Reply {
    word("done")
}

pub fn failed() -> Reply {
    word("failed")
}

/// A submit's 202, which points at the job.
pub fn accepted(location: &str) -> Reply {
    code(202).header("location", location)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

impl Reply {
    pub fn bytes(content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..code(200) }.header("content-type", content_type)
    }

    pub fn json(body: Value) -> Self {
        Self::bytes("application/json", body.to_string())
    }

    pub fn text(body: &str) -> Self {
        Self::bytes("text/plain", body.to_owned())
    }

    /// Closes the connection once the request is read.
    pub fn dropped() -> Self {
        Self { transfer: Transfer::Dropped, ..code(200) }
    }

    /// Never answers.
    pub fn hang() -> Self {
        code(200).behind(&Gate::default())
    }

    pub fn code(self, code: u16) -> Self {
        Self { code, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn after(self, seconds: f64) -> Self {
        Self { delay: Duration::from_secs_f64(seconds), ..self }
    }

    pub fn behind(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Streams the body this many times over, with no length given and a pause before each.
    pub fn repeated(self, times: usize, pause_seconds: f64) -> Self {
        Self { transfer: Transfer::Repeated { times, pause: Duration::from_secs_f64(pause_seconds) }, ..self }
    }

    /// Sends the body as the start of a longer one, then closes the connection.
    pub fn broken_off(self) -> Self {
        Self { transfer: Transfer::BrokenOff, ..self }
    }

    /// Sends the body as the start of a longer one, and then nothing more.
    pub fn stalled(self) -> Self {
        Self { transfer: Transfer::Stalled, ..self }
    }

    /// This reply as `POST /v1/jobs/preview` takes it.
    pub fn for_preview(&self) -> Value {
        let headers: Value = self.headers.iter().cloned().collect();
        let mut scripted = json!({"code": self.code, "headers": headers});
        match serde_json::from_slice::<Value>(&self.body) {
            Ok(body) if headers["content-type"] == "application/json" => scripted["json"] = body,
            _ if self.body.is_empty() => {}
            _ => scripted["text"] = std::str::from_utf8(&self.body).unwrap().into(),
        }
        scripted
    }

    pub(super) async fn play(self) -> io::Result<http::Response<Body>> {
        pause_for(self.delay).await;
        if let Some(gate) = &self.gate {
            gate.0.cancelled().await;
        }
        let body = match self.transfer {
            Transfer::Whole => Body::from(self.body),
            Transfer::Repeated { times, pause } => {
                Body::from_stream(stream::repeat(self.body).take(times).then(move |chunk| async move {
                    pause_for(pause).await;
                    io::Result::Ok(chunk)
                }))
            }
            Transfer::BrokenOff => Body::from_stream(stream::iter([Ok(self.body)]).chain(stream::once(async {
                pause_for(Duration::from_millis(100)).await;
                Err(io::Error::other("broken off"))
            }))),
            Transfer::Stalled => Body::from_stream(stream::iter([io::Result::Ok(self.body)]).chain(stream::pending())),
            Transfer::Dropped => return Err(io::Error::other("dropped")),
        };
        let head = http::Response::builder().status(self.code);
        Ok(self.headers.iter().fold(head, |head, (name, value)| head.header(name, value)).body(body).unwrap())
    }
}

async fn pause_for(pause: Duration) {
    if !pause.is_zero() {
        tokio::time::sleep(pause).await;
    }
}
