//! One connection to a server.
//!
//! reqwest makes it, under its rules for proxies, TLS and addresses, and hyper sends the requests. reqwest's own sending
//! would hide the connection, whose age, first use and failed writes all matter here.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use hyper::client::conn::http1::{Builder, SendRequest};
use reqwest::{Body, Client, ClientBuilder, Request};
use tower::BoxError;
use tower::util::MapResultLayer;
use url::{Position, Url};

use super::answer_first::{AnswerFirst, Socket};
use super::faults::{broken, fault_of, unsendable};
use super::pool::Reusable;
use crate::domain::http::answer::Fault;

const AGENT: &str = concat!("polld/", env!("CARGO_PKG_VERSION"));

pub type HttpResponse = http::Response<hyper::body::Incoming>;
type Handover = Arc<Mutex<Option<Box<dyn Socket>>>>;

/// Nothing has been sent on it yet.
pub struct NewConnection {
    /// It can build requests, and sends none.
    pub client: Client,
    socket: Box<dyn Socket>,
}

impl NewConnection {
    pub async fn open(builder: ClientBuilder, url: &Url) -> Result<NewConnection, Fault> {
        let handover = Handover::default();
        let layer = MapResultLayer::new(hand_over(handover.clone()));
        let client = builder.pool_max_idle_per_host(0).connector_layer(layer).build().map_err(fault_of)?;
        let outcome = client.get(url.clone()).send().await;
        let socket = crate::lock(&handover).take();
        match socket {
            Some(socket) => Ok(NewConnection { client, socket }),
            None => Err(outcome.err().map_or_else(unsendable, fault_of)),
        }
    }

    pub async fn send(self, request: http::Request<Body>) -> Result<(HttpResponse, UsedConnection), Fault> {
        let mut settings = Builder::new();
        // One odd header, of the kind that browsers put up with, must not make a whole reply unreadable.
        settings
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let handshake = settings.handshake(AnswerFirst::new(self.socket));
        let (mut sender, connection) = handshake.await.map_err(|error| broken(&error))?;
        let opened_at = Instant::now();
        // The request is queued first, so that it hears of anything wrong that the server has already sent.
        let response = sender.send_request(request);
        // It ends once the sender is dropped, and the last reply has been read or dropped.
        tokio::spawn(connection);
        Ok((response.await.map_err(|error| broken(&error))?, UsedConnection { sender, opened_at }))
    }
}

pub struct UsedConnection {
    sender: SendRequest<Body>,
    opened_at: Instant,
}

pub enum Reuse {
    Answered(HttpResponse),
    /// The connection turned out to be closed before any of the request had left.
    Unsent(http::Request<Body>),
}

impl UsedConnection {
    pub async fn send(&mut self, request: http::Request<Body>) -> Result<Reuse, Fault> {
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(Reuse::Answered(response)),
            Err(mut error) => error.take_message().map(Reuse::Unsent).ok_or_else(|| broken(&error.into_error())),
        }
    }
}

impl Reusable for UsedConnection {
    fn opened_at(&self) -> Instant {
        self.opened_at
    }

    fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

/// `proxy_headers` are set if the other end is a proxy that forwards plain HTTP, and are what it is to be told.
pub fn as_sent(request: &mut Request, proxy_headers: Option<HeaderMap>) -> Result<http::Request<Body>, Fault> {
    let mut sent = http::Request::new(request.body_mut().take().unwrap_or_default());
    *sent.method_mut() = request.method().clone();
    *sent.headers_mut() = std::mem::take(request.headers_mut());
    let url = request.url();
    let start = if proxy_headers.is_some() { Position::BeforeScheme } else { Position::BeforePath };
    *sent.uri_mut() = url[start..Position::AfterQuery].parse().map_err(|_| unsendable())?;
    let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]).map_err(|_| unsendable())?;
    let headers = sent.headers_mut();
    headers.entry(HOST).or_insert(host);
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    headers.extend(proxy_headers.unwrap_or_default());
    Ok(sent)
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
