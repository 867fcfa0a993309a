//! The only way out of polld: guarded addresses, redirects by hand, and bounded reads.

mod answer_first;
mod body;
mod connection;
mod connector;
mod ending;
mod faults;
mod pool;
mod resolver;
mod routes;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use reqwest::{Body, Request};
use tokio::time::{Instant, sleep, timeout_at};
use url::Url;

pub use self::body::ReplyBody;
use self::body::TimeLimit;
use self::connection::{HttpResponse, NewConnection, Reuse, UsedConnection, as_sent};
use self::connector::Connector;
pub use self::connector::Egress;
pub use self::ending::BodyEnding;
use self::faults::blocked;
use self::routes::{ConnectionReuse, IdleConnections, Route};
pub use self::upload::FileSource;
use self::upload::{MAX_UNWATCHED_BYTES, Upload};
use crate::clock::Clock;
use crate::domain::credential::{Authority, TokenRequest};
use crate::domain::http::answer::{Auth, Fault};
use crate::domain::http::cookies::SetCookies;
use crate::domain::http::exchange::HopRequest;
use crate::domain::http::file::Payload;
use crate::domain::http::hop::{AfterReply, Hop};
use crate::domain::keywords::Phase;
use crate::domain::spec::Outgoing;
use crate::formats::reply::Reply;
use crate::tenants::Tenants;

const MAX_TOKEN_REPLY_BYTES: usize = 256 * 1024;

pub struct Outbound {
    tenants: Arc<Tenants>,
    connector: Connector,
    idle: IdleConnections,
}

/// A reply whose body is still to be read.
pub struct ReplyHead {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: ReplyBody,
    pub ending: BodyEnding,
}

/// The reply at the end of a job's request and its redirects.
pub struct Incoming {
    pub head: ReplyHead,
    pub method: Method,
    /// Without the credential's query.
    pub url: Url,
    pub after_303: bool,
    pub auth: Auth,
    pub cookies: SetCookies,
}

impl Outbound {
    pub fn new(egress: Egress, tenants: Arc<Tenants>) -> Result<Outbound, String> {
        Ok(Outbound { tenants, connector: Connector::new(egress)?, idle: IdleConnections::start() })
    }

    /// Sends a job's request, and follows its redirects.
    pub async fn open(
        &self,
        tenant: &str,
        request: &Outgoing,
        authority: Option<Authority<'_>>,
        files: &dyn FileSource,
        clock: &Clock,
    ) -> Result<Incoming, Fault> {
        let timeout = Duration::from_secs_f64(request.timeout);
        let sharing = if request.goes_at_most_once { ConnectionReuse::None } else { ConnectionReuse::OfJobs };
        let mut time_limit = match request.phase {
            Phase::Fetch => TimeLimit::Silence,
            _ => TimeLimit::Deadline(Instant::now() + timeout),
        };
        let mut hop = Hop::first(request);
        loop {
            let HopRequest { method, url, headers, body, auth } = hop.build_request(authority, clock.now())?;
            let wire = match body {
                None => Wire::new(method, url, headers, None),
                Some(Payload::Bytes(bytes)) if bytes.len() <= MAX_UNWATCHED_BYTES => {
                    Wire::new(method, url, headers, Some(bytes))
                }
                Some(upload) => Wire { upload: Some((upload, files)), ..Wire::new(method, url, headers, None) },
            };
            let head = self.send(tenant, wire, sharing, time_limit, timeout).await?;
            let AfterReply::Follow(wait) = hop.take_reply(head.code, &head.headers, clock.now())? else {
                let Hop { method, url, after_303, cookies, .. } = hop;
                return Ok(Incoming { head, method, url, after_303, auth, cookies });
            };
            drop(head);
            if !wait.is_zero() {
                sleep(wait).await;
                time_limit.extend(wait);
            }
        }
    }

    /// Sends a webhook or a request of `notify`. A redirect is not followed.
    pub async fn deliver(&self, tenant: &str, request: HopRequest, timeout: Duration) -> Result<ReplyHead, Fault> {
        let body = if let Some(Payload::Bytes(bytes)) = request.body { Some(bytes) } else { None };
        let wire = Wire::new(request.method, request.url, request.headers, body);
        self.send(tenant, wire, ConnectionReuse::OfWebhooks, TimeLimit::Deadline(Instant::now() + timeout), timeout)
            .await
    }

    /// A redirect is not followed.
    pub async fn ask_for_token(&self, tenant: &str, request: &TokenRequest, timeout: Duration) -> Result<Reply, Fault> {
        let TokenRequest { method, url, headers, body } = request;
        let body = (!body.is_empty()).then(|| body.clone().into());
        let wire = Wire::new(method.clone(), url.clone(), headers.clone(), body);
        let time_limit = TimeLimit::Deadline(Instant::now() + timeout);
        let mut head = self.send(tenant, wire, ConnectionReuse::None, time_limit, timeout).await?;
        let mut body = Vec::new();
        while body.len() < MAX_TOKEN_REPLY_BYTES
            && let Some(piece) =
                head.body.next().await.or_else(|fault| head.ending.forgive(fault, &body).map(|()| None))?
        {
            body.extend_from_slice(&piece);
        }
        Ok(Reply::new(method.clone(), head.code, head.headers, body.into(), url.clone()))
    }

    async fn send(
        &self,
        tenant: &str,
        Wire { request, upload }: Wire<'_>,
        sharing: ConnectionReuse,
        mut time_limit: TimeLimit,
        timeout: Duration,
    ) -> Result<ReplyHead, Fault> {
        let route = Route { origin: request.url().origin(), rule: self.tenants.addresses(tenant), sharing };
        // The client hands a literal address to no resolver.
        if !route.rule.allows_url(request.url()) {
            return Err(blocked(request.url().host_str().unwrap_or_default()));
        }
        let (response, in_use) = match upload {
            None => {
                let (response, connection) =
                    self.execute(&route, request, time_limit.next_deadline(timeout), timeout).await?;
                (response, self.idle.lend(route, connection))
            }
            Some((payload, files)) => {
                let began = Instant::now();
                let response = Box::pin(self.upload(&route, request, payload, files, timeout)).await?;
                time_limit.extend(began.elapsed());
                (response, None)
            }
        };
        let (http::response::Parts { status, mut headers, .. }, body) = response.into_parts();
        let (code, body) =
            (status.as_u16(), ReplyBody::new(Body::wrap(body), &mut headers, time_limit, timeout, in_use));
        Ok(ReplyHead { code, ending: BodyEnding::of(code, &headers), headers, body })
    }

    async fn execute(
        &self,
        route: &Route,
        mut request: Request,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<(HttpResponse, UsedConnection), Fault> {
        let proxy_headers = self.connector.proxy_headers(request.url());
        let mut unsent = as_sent(&mut request, proxy_headers)?;
        while let Some(mut connection) = self.idle.take(route) {
            match timeout_at(deadline, connection.send(unsent)).await.map_err(|_| no_reply(timeout))?? {
                Reuse::Answered(response) => return Ok((response, connection)),
                Reuse::Unsent(request) => unsent = request,
            }
        }
        // Boxed, since most requests need no new connection, and would carry this large future all the same.
        let on_new_connection = Box::pin(async {
            let connection = self.connect(route, request.url(), deadline, timeout).await?;
            timeout_at(deadline, connection.send(unsent)).await.map_err(|_| no_reply(timeout))?
        });
        on_new_connection.await
    }

    /// An upload has a connection of its own.
    async fn upload(
        &self,
        route: &Route,
        request: Request,
        payload: Payload,
        files: &dyn FileSource,
        timeout: Duration,
    ) -> Result<HttpResponse, Fault> {
        let connection = self.connect(route, request.url(), Instant::now() + timeout, timeout).await?;
        let (upload, proxy_headers) = (Upload::of(&payload), self.connector.proxy_headers(request.url()));
        let mut request = upload.attach(&connection.client, request, payload, files)?;
        let sent = upload.send(connection, as_sent(&mut request, proxy_headers)?, timeout).await;
        upload.settle(sent.unwrap_or_else(|| Err(no_reply(timeout))))
    }

    async fn connect(
        &self,
        route: &Route,
        url: &Url,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<NewConnection, Fault> {
        let opening = NewConnection::open(self.connector.client_for(&route.origin, &route.rule), url);
        timeout_at(deadline, opening).await.map_err(|_| no_connection(timeout))?
    }
}

fn no_connection(timeout: Duration) -> Fault {
    Fault::NotConnected(format!("no connection within the timeout of {} s", timeout.as_secs_f64()))
}

fn no_reply(timeout: Duration) -> Fault {
    Fault::Broken(format!("no reply within the timeout of {} s", timeout.as_secs_f64()))
}

/// A request for the HTTP client.
struct Wire<'a> {
    request: Request,
    /// A body that is still to be attached.
    upload: Option<(Payload, &'a dyn FileSource)>,
}

impl Wire<'_> {
    fn new(method: Method, url: Url, headers: HeaderMap, body: Option<Bytes>) -> Self {
        let mut request = Request::new(method, url);
        *request.headers_mut() = headers;
        *request.body_mut() = body.map(Into::into);
        Wire { request, upload: None }
    }
}
