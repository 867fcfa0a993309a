//! A connection of an upload's own, on which an early answer is always read.
//!
//! A server that refuses an upload often answers and closes while the body is still coming. The next write then fails,
//! and the HTTP client reports that failure without looking for the answer that lies ready. It lets nobody wrap its
//! sockets, so it only makes the connection here, under all of its usual rules, and hyper sends the request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use hyper::rt::{Read, ReadBufCursor, Write};
use reqwest::{Body, Client, ClientBuilder, Request, Response};
use tokio::time::{Sleep, sleep};
use tower::BoxError;
use tower::util::MapResultLayer;
use url::{Position, Url};

use super::connector::AGENT;
use super::faults::{broken, fault_of, unsendable};
use crate::domain::http::answer::Fault;

/// The answer has come before the failure, so this only has to outlast one look at the sockets.
const WAIT_FOR_ANSWER: Duration = Duration::from_millis(200);

trait Socket: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Socket for T {}

type Handover = Arc<Mutex<Option<Box<dyn Socket>>>>;

pub struct UploadConnection {
    /// It can build requests, and sends none.
    pub client: Client,
    socket: Box<dyn Socket>,
    /// Set if the other end is a proxy that forwards plain HTTP, with what that proxy is to be told.
    proxy_headers: Option<HeaderMap>,
}

impl UploadConnection {
    pub async fn open(
        builder: ClientBuilder,
        proxy_headers: Option<HeaderMap>,
        url: &Url,
    ) -> Result<UploadConnection, Fault> {
        let handover = Handover::default();
        let layer = MapResultLayer::new(hand_over(handover.clone()));
        let client = builder.pool_max_idle_per_host(0).connector_layer(layer).build().map_err(fault_of)?;
        let outcome = client.get(url.clone()).send().await;
        let socket = crate::lock(&handover).take();
        match socket {
            Some(socket) => Ok(UploadConnection { client, socket, proxy_headers }),
            None => Err(outcome.err().map_or_else(unsendable, fault_of)),
        }
    }

    pub async fn send(self, request: Request) -> Result<Response, Fault> {
        let url = request.url().clone();
        let mut request = http::Request::<Body>::try_from(request).map_err(fault_of)?;
        let start = if self.proxy_headers.is_some() { Position::BeforeScheme } else { Position::BeforePath };
        *request.uri_mut() = url[start..Position::AfterQuery].parse().map_err(|_| unsendable())?;
        let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]).map_err(|_| unsendable())?;
        let headers = request.headers_mut();
        headers.entry(HOST).or_insert(host);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.extend(self.proxy_headers.unwrap_or_default());

        let mut settings = hyper::client::conn::http1::Builder::new();
        settings
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let socket = AnswerFirst { socket: self.socket, failed_write: None };
        let (mut sender, connection) = settings.handshake(socket).await.map_err(|error| broken(&error))?;
        // It ends once the reply has been read or dropped.
        tokio::spawn(connection);
        let response = sender.send_request(request).await.map_err(|error| broken(&error))?;
        Ok(response.map(Body::wrap).into())
    }
}

/// Takes each new connection away from the client, whose own request therefore fails unsent.
fn hand_over<S: Socket + 'static>(
    handover: Handover,
) -> impl Fn(Result<S, BoxError>) -> Result<S, BoxError> + Clone + Send + Sync {
    move |connected| {
        *crate::lock(&handover) = Some(Box::new(connected?));
        Err("the connection was handed over".into())
    }
}

/// Holds a failed write back, so that what the server has sent is read first.
struct AnswerFirst {
    socket: Box<dyn Socket>,
    failed_write: Option<(io::ErrorKind, Pin<Box<Sleep>>)>,
}

impl AnswerFirst {
    fn write<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (kind, wait) = match &mut self.failed_write {
            Some(failed) => failed,
            none => match ready!(write(Pin::new(&mut *self.socket), context)) {
                Ok(written) => return Poll::Ready(Ok(written)),
                Err(error) => none.insert((error.kind(), Box::pin(sleep(WAIT_FOR_ANSWER)))),
            },
        };
        wait.as_mut().poll(context).map(|()| Err((*kind).into()))
    }
}

impl Read for AnswerFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_read(context, buffer)
    }
}

impl Write for AnswerFirst {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(context, |socket, context| socket.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(context, |socket, context| socket.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_shutdown(context)
    }
}
