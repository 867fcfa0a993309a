//! The only way out of polld: guarded addresses, redirects by hand, and bounded reads.

mod body;
mod connector;
mod ending;
mod faults;
mod pool;
mod resolver;
mod upload;
mod upload_connection;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use reqwest::{Client, Request, Response};
use tokio::time::{Instant, sleep, timeout_at};
use url::{Origin, Url};

pub use self::body::ReplyBody;
use self::body::TimeLimit;
use self::connector::Connector;
pub use self::connector::Egress;
pub use self::ending::BodyEnding;
use self::faults::{blocked, fault_of};
use self::pool::{InFlight, Pools};
pub use self::upload::FileSource;
use self::upload::{MAX_UNWATCHED_BYTES, Upload};
use self::upload_connection::UploadConnection;
use crate::clock::Clock;
use crate::domain::credential::{Authority, TokenRequest};
use crate::domain::http::address::AddressRule;
use crate::domain::http::answer::{Auth, Fault};
use crate::domain::http::cookies::SetCookies;
use crate::domain::http::exchange::HopRequest;
use crate::domain::http::file::Payload;
use crate::domain::http::hop::{AfterReply, Hop};
use crate::domain::keywords::Phase;
use crate::domain::spec::Outgoing;
use crate::formats::reply::Reply;
use crate::tenants::Tenants;

const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);
/// Fewer are kept where they would take more than a quarter of the process's descriptors.
const MAX_IDLE_CONNECTIONS: u64 = 4096;
const MAX_TOKEN_REPLY_BYTES: usize = 256 * 1024;

pub struct Outbound {
    tenants: Arc<Tenants>,
    connector: Connector,
    pools: Pools<Route, Client>,
}

/// Which connection a request may use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Connection {
    /// For a request that must not be repeated. On a used connection that the server has just closed, it would look
    /// as if it had been cut off on its way.
    New,
    OfJobs,
    /// A connection is served by the threads that opened it, and webhooks have their own.
    OfWebhooks,
}

/// Requests share a connection only under the same address rule, since the rule is applied when it is opened.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    origin: Origin,
    rule: Arc<AddressRule>,
    connection: Connection,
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
        // Asking for no increase gives the limit as it is, on every system.
        let descriptors = rlimit::increase_nofile_limit(0).ok().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let pools = Pools::new(MAX_CONNECTION_AGE, MAX_IDLE_CONNECTIONS.min(descriptors / 4) as usize);
        Ok(Outbound { tenants, connector: Connector::new(egress)?, pools })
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
        let connection = if request.goes_at_most_once { Connection::New } else { Connection::OfJobs };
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
            let head = self.send(tenant, wire, connection, time_limit, timeout).await?;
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
        self.send(tenant, wire, Connection::OfWebhooks, TimeLimit::Deadline(Instant::now() + timeout), timeout).await
    }

    /// A redirect is not followed.
    pub async fn ask_for_token(&self, tenant: &str, request: &TokenRequest, timeout: Duration) -> Result<Reply, Fault> {
        let TokenRequest { method, url, headers, body } = request;
        let body = (!body.is_empty()).then(|| body.clone().into());
        let wire = Wire::new(method.clone(), url.clone(), headers.clone(), body);
        let time_limit = TimeLimit::Deadline(Instant::now() + timeout);
        let mut head = self.send(tenant, wire, Connection::New, time_limit, timeout).await?;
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
        connection: Connection,
        mut time_limit: TimeLimit,
        timeout: Duration,
    ) -> Result<ReplyHead, Fault> {
        let route = Route { origin: request.url().origin(), rule: self.tenants.addresses(tenant), connection };
        // The client hands a literal address to no resolver.
        if !route.rule.allows_url(request.url()) {
            return Err(blocked(request.url().host_str().unwrap_or_default()));
        }
        let (mut response, in_flight) = match upload {
            None => self.execute(&route, request, time_limit.next_deadline(timeout), timeout).await?,
            Some((payload, files)) => {
                let began = Instant::now();
                let response = Box::pin(self.upload(&route, request, payload, files, timeout)).await?;
                time_limit.extend(began.elapsed());
                (response, None)
            }
        };
        let code = response.status().as_u16();
        let mut headers = std::mem::take(response.headers_mut());
        let body = ReplyBody::new(response, &mut headers, time_limit, timeout, in_flight);
        Ok(ReplyHead { code, ending: BodyEnding::of(code, &headers), headers, body })
    }

    async fn execute(
        &self,
        route: &Route,
        request: Request,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<(Response, Option<InFlight>), Fault> {
        let mut has_connected = None;
        let (client, in_flight) = if route.connection == Connection::New {
            (self.client_for_one_request(route, has_connected.insert(Arc::default()))?, None)
        } else {
            let new_client = || self.connector.client_for(&route.origin, &route.rule).build().map_err(fault_of);
            let (client, in_flight) = self.pools.take(route, std::time::Instant::now(), new_client)?;
            (client, Some(in_flight))
        };
        match timeout_at(deadline, client.execute(request)).await {
            Ok(sent) => Ok((sent.map_err(fault_of)?, in_flight)),
            Err(_) if has_connected.is_some_and(|flag| !flag.load(Relaxed)) => Err(no_connection(timeout)),
            Err(_) => Err(no_reply(timeout)),
        }
    }

    async fn upload(
        &self,
        route: &Route,
        request: Request,
        payload: Payload,
        files: &dyn FileSource,
        timeout: Duration,
    ) -> Result<Response, Fault> {
        let builder = self.connector.client_for(&route.origin, &route.rule);
        let opening = UploadConnection::open(builder, self.connector.proxy_headers(request.url()), request.url());
        let connection = tokio::time::timeout(timeout, opening).await.map_err(|_| no_connection(timeout))??;
        let upload = Upload::of(&payload);
        let sent = upload.send(connection, request, payload, files, timeout).await;
        upload.settle(sent.unwrap_or_else(|| Err(no_reply(timeout))))
    }

    /// `has_connected` is set once the connection is there. Until then, the request surely has not been sent.
    fn client_for_one_request(&self, route: &Route, has_connected: &Arc<AtomicBool>) -> Result<Client, Fault> {
        let has_connected = has_connected.clone();
        let note_connection = tower::util::MapResponseLayer::new(move |connection| {
            has_connected.store(true, Relaxed);
            connection
        });
        let builder = self.connector.client_for(&route.origin, &route.rule);
        builder.pool_max_idle_per_host(0).connector_layer(note_connection).build().map_err(fault_of)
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
