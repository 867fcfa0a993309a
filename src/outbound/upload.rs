//! Request bodies that are streamed: a stored file, a multipart form, or any that is large.

use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Request, RequestBuilder};
use tokio::time::{Instant, sleep_until};

use super::connection::{HttpResponse, NewConnection};
use super::faults::fault_of;
use crate::domain::http::answer::Fault;
use crate::domain::http::file::{FileInfo, FormField, FormValue, Payload};

/// A larger body may still be on its way when the server answers, so it is sent as a file would be.
pub const MAX_UNWATCHED_BYTES: usize = 256 * 1024;
/// Small, so that even a slow link is seen to take one within the timeout.
const PIECE_BYTES: usize = 32 * 1024;
/// No server gives up on a body that has paused for less.
const NOTICEABLE_STALL: Duration = Duration::from_secs(1);

/// Gives the bytes of the files that a request sends.
pub trait FileSource: Sync {
    fn read(&self, file: &FileInfo) -> BoxStream<'static, io::Result<Bytes>>;
}

/// How far an upload has come. The connection's own task takes its pieces, so this is shared.
#[derive(Clone)]
pub struct Upload(Arc<Mutex<UploadState>>);

struct UploadState {
    /// The bytes of files, or of a large body, that the connection has not been given.
    unsent: u64,
    waiting_since: Instant,
    /// Otherwise it waits for the upstream.
    waits_for_storage: bool,
    longest_wait_for_storage: Duration,
    is_stopped: bool,
}

impl UploadState {
    fn wait_for_storage(&mut self) {
        if !std::mem::replace(&mut self.waits_for_storage, true) {
            self.waiting_since = Instant::now();
        }
    }

    fn wait_for_upstream(&mut self) {
        self.longest_wait_for_storage = self.longest_wait_for_storage();
        self.waits_for_storage = false;
        self.waiting_since = Instant::now();
    }

    fn longest_wait_for_storage(&self) -> Duration {
        let current = if self.waits_for_storage { self.waiting_since.elapsed() } else { Duration::ZERO };
        self.longest_wait_for_storage.max(current)
    }
}

impl Upload {
    pub fn of(payload: &Payload) -> Upload {
        let unsent = match payload {
            Payload::Bytes(bytes) => bytes.len() as u64,
            _ => payload.files().iter().map(|file| file.size).sum(),
        };
        Upload(Arc::new(Mutex::new(UploadState {
            unsent,
            waiting_since: Instant::now(),
            waits_for_storage: false,
            longest_wait_for_storage: Duration::ZERO,
            is_stopped: false,
        })))
    }

    /// `None` if the upstream has neither taken any of the body, nor answered, for as long as `timeout`.
    pub async fn send(
        &self,
        connection: NewConnection,
        request: http::Request<reqwest::Body>,
        timeout: Duration,
    ) -> Option<Result<HttpResponse, Fault>> {
        tokio::select! {
            biased;
            sent = connection.send(request) => Some(sent.map(|(response, _)| response)),
            () = self.silence(timeout) => None,
        }
    }

    /// Gives the request its body, which is watched as it goes out.
    pub fn attach(
        &self,
        client: &Client,
        request: Request,
        payload: Payload,
        files: &dyn FileSource,
    ) -> Result<Request, Fault> {
        attach(client, request, payload, files, self).map_err(fault_of)
    }

    /// Removes the doubt from a failure that came before the whole body had gone out: no server takes a request that is
    /// shorter than its stated length.
    pub fn settle(&self, outcome: Result<HttpResponse, Fault>) -> Result<HttpResponse, Fault> {
        let why = match &outcome {
            Err(Fault::Broken(why)) => why.clone(),
            Ok(response) if self.is_no_refusal(response) => format!("the upstream answered HTTP {}", response.status()),
            _ => return outcome,
        };
        let mut state = crate::lock(&self.0);
        if state.unsent == 0 {
            return outcome;
        }
        // Under the same lock, so that the rest cannot go out after all.
        state.is_stopped = true;
        Err(Fault::NotConnected(format!("the upload did not go out whole, and so was not taken: {why}")))
    }

    /// Whether the reply tells only that the server gave up, as a broken connection would.
    fn is_no_refusal(&self, response: &HttpResponse) -> bool {
        match response.status().as_u16() {
            // S3's answer to a body that has stalled.
            400 => crate::lock(&self.0).longest_wait_for_storage() > NOTICEABLE_STALL,
            503 => !response.headers().contains_key(RETRY_AFTER),
            408 | 500.. => true,
            _ => false,
        }
    }

    /// Ends once the upstream has taken nothing for this long.
    async fn silence(&self, timeout: Duration) {
        loop {
            let deadline = match &*crate::lock(&self.0) {
                UploadState { waits_for_storage: true, .. } => Instant::now() + timeout,
                UploadState { waiting_since, .. } => *waiting_since + timeout,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    /// The client asks for each piece only when it has written those before.
    fn watch(
        &self,
        mut chunks: BoxStream<'static, io::Result<Bytes>>,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        let upload = self.clone();
        let mut chunk = Bytes::new();
        stream::poll_fn(move |context| {
            crate::lock(&upload.0).wait_for_storage();
            let piece = loop {
                if !chunk.is_empty() {
                    break Some(Ok(chunk.split_to(chunk.len().min(PIECE_BYTES))));
                }
                match ready!(chunks.poll_next_unpin(context)) {
                    Some(Ok(next)) => chunk = next,
                    end => break end,
                }
            };
            let mut state = crate::lock(&upload.0);
            if state.is_stopped {
                return Poll::Ready(Some(Err(io::Error::other("the upload was given up"))));
            }
            if let Some(Ok(piece)) = &piece {
                state.unsent = state.unsent.saturating_sub(piece.len() as u64);
            }
            state.wait_for_upstream();
            Poll::Ready(piece)
        })
    }
}

/// Gives the request its body, with the body's length.
fn attach(
    client: &Client,
    mut request: Request,
    payload: Payload,
    files: &dyn FileSource,
    upload: &Upload,
) -> reqwest::Result<Request> {
    let body_of = |file: &FileInfo| reqwest::Body::wrap_stream(upload.watch(files.read(file)));
    match payload {
        Payload::Bytes(bytes) => {
            request.headers_mut().insert(CONTENT_LENGTH, bytes.len().into());
            *request.body_mut() = Some(reqwest::Body::wrap_stream(upload.watch(stream::iter([Ok(bytes)]).boxed())));
        }
        Payload::File(file) => {
            request.headers_mut().insert(CONTENT_LENGTH, file.size.into());
            *request.body_mut() = Some(body_of(&file));
        }
        Payload::Multipart(fields) => {
            // Names go as browsers send them: quoted, and not in RFC 5987's encoding, which few servers read.
            let mut form = Form::new().percent_encode_noop();
            for FormField { name, filename, content_type, value } in fields {
                let mut part = match value {
                    FormValue::Text(text) => Part::text(text),
                    FormValue::File(file) => Part::stream_with_length(body_of(&file), file.size),
                };
                if let Some(filename) = filename {
                    part = part.file_name(filename);
                }
                if let Some(content_type) = content_type {
                    part = part.mime_str(&content_type)?;
                }
                form = form.part(name, part);
            }
            let given_type = request.headers_mut().remove(CONTENT_TYPE);
            let boundary = format!("; boundary={}", form.boundary());
            request = RequestBuilder::from_parts(client.clone(), request).multipart(form).build()?;
            let with_boundary =
                |given: HeaderValue| HeaderValue::try_from([given.as_bytes(), boundary.as_bytes()].concat());
            if let Some(Ok(content_type)) = given_type.map(with_boundary) {
                request.headers_mut().insert(CONTENT_TYPE, content_type);
            }
        }
    }
    Ok(request)
}
