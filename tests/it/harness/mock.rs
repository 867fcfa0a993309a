//! A scripted HTTP server that records what it is sent: an upstream, a webhook receiver or a plain HTTP proxy.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Body;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Authority, PATIENCE, RUNTIME, Reply, code, eventually, sleep};

#[derive(Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// As sent, not decoded.
    pub path: String,
    /// Decoded, as an object of strings.
    pub query: Value,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn form(&self) -> Value {
        decode_pairs(&self.body)
    }

    pub fn is_signed_by(&self, secret: &str) -> bool {
        standardwebhooks::Webhook::new(secret).unwrap().verify(&self.body, &self.headers).is_ok()
    }

    /// The event in a webhook, whose signature must hold.
    #[track_caller]
    pub fn event(&self, secret: &str) -> Value {
        assert!(self.is_signed_by(secret), "bad signature on {self:?}");
        self.json()
    }

    fn fits(&self, route: &str) -> bool {
        let (method, path) = route.split_once(' ').unwrap_or((&self.method, route));
        method == self.method && path.strip_suffix('*').map_or(path == self.path, |start| self.path.starts_with(start))
    }
}

fn decode_pairs(encoded: &[u8]) -> Value {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

type Answer = Box<dyn Fn(&Request, usize) -> Reply + Send>;

struct Script {
    route: String,
    answer: Answer,
    calls_by_path: HashMap<String, usize>,
}

#[derive(Default)]
struct Record {
    scripts: Vec<Script>,
    requests: Vec<Arc<Request>>,
    connections: usize,
    unanswered: usize,
    most_unanswered: usize,
}

type Shared = Arc<Mutex<Record>>;

/// A route is `[METHOD ]/path`, and may end in `*`. Each mock has its own port, so it is an origin and an upstream.
pub struct Mock {
    pub address: SocketAddr,
    /// `host:port`, which is also its default upstream name.
    pub name: String,
    /// The origin, with no slash at the end.
    pub url: String,
    record: Shared,
    socket: Mutex<Option<TcpSocket>>,
    tls: Option<TlsAcceptor>,
    stop: CancellationToken,
}

impl Mock {
    pub fn start() -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST)
    }

    pub fn start_at(loopback: Ipv4Addr) -> Self {
        let mock = Self::bind(loopback, None);
        mock.listen();
        mock
    }

    pub fn start_https(authority: &Authority) -> Self {
        let mock = Self::bind(Ipv4Addr::LOCALHOST, Some(authority.acceptor()));
        mock.listen();
        mock
    }

    /// Holds its port, but refuses connections until [`Mock::listen`].
    pub fn refusing() -> Self {
        Self::bind(Ipv4Addr::LOCALHOST, None)
    }

    fn bind(loopback: Ipv4Addr, tls: Option<TlsAcceptor>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((loopback, 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        Self {
            address,
            name: address.to_string(),
            url: format!("{}://{address}", if tls.is_some() { "https" } else { "http" }),
            record: Shared::default(),
            socket: Mutex::new(Some(socket)),
            tls,
            stop: CancellationToken::new(),
        }
    }

    pub fn listen(&self) {
        let _runtime = RUNTIME.enter();
        let listener = self.socket.lock().unwrap().take().unwrap().listen(4096).unwrap();
        let (record, tls, stop) = (self.record.clone(), self.tls.clone(), self.stop.clone());
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(async move {
            loop {
                let (stream, _) = listener.accept().await.expect("a mock could not accept; is `ulimit -n` too low?");
                stream.set_nodelay(true).ok();
                record.lock().unwrap().connections += 1;
                let (record, tls) = (record.clone(), tls.clone());
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(stream).await?, record).await,
                        None => serve(stream, record).await,
                    }
                }));
            }
        }));
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// Each path that fits gets these replies in order, and the last repeats. Returns the route's URL.
    pub fn on(&self, route: &str, replies: impl Into<Vec<Reply>>) -> String {
        let replies = replies.into();
        self.answer(route, move |_, earlier| replies[earlier.min(replies.len() - 1)].clone())
    }

    /// `answer` gets the request and the number of earlier ones to its path. The latest script that fits wins.
    pub fn answer(&self, route: &str, answer: impl Fn(&Request, usize) -> Reply + Send + 'static) -> String {
        let script = Script { route: route.to_owned(), answer: Box::new(answer), calls_by_path: HashMap::new() };
        self.record.lock().unwrap().scripts.push(script);
        self.at(route.rsplit(' ').next().unwrap())
    }

    /// The job field that sends webhooks to this mock's `/hook`, which takes them.
    pub fn as_receiver(&self) -> Value {
        serde_json::json!({"webhook": {"url": self.on("POST /hook", [code(204)])}})
    }

    pub fn seen(&self, route: &str) -> Vec<Arc<Request>> {
        self.record.lock().unwrap().requests.iter().filter(|request| request.fits(route)).cloned().collect()
    }

    pub fn count(&self, route: &str) -> usize {
        self.seen(route).len()
    }

    pub fn paths(&self) -> Vec<String> {
        self.seen("*").iter().map(|request| request.path.clone()).collect()
    }

    /// The route's requests, once there are at least `count`.
    #[track_caller]
    pub fn wait_for(&self, route: &str, count: usize) -> Vec<Arc<Request>> {
        eventually(PATIENCE, || match self.seen(route) {
            seen if seen.len() >= count => Ok(seen),
            seen => Err(format!("{} of {count} requests to {route}", seen.len())),
        })
    }

    #[track_caller]
    pub fn first(&self, route: &str) -> Arc<Request> {
        self.wait_for(route, 1).swap_remove(0)
    }

    /// Lets requests that are on their way arrive, then asserts that no more follow.
    #[track_caller]
    pub fn assert_falls_silent(&self, route: &str) {
        sleep(1.2);
        let before = self.count(route);
        sleep(0.8);
        assert_eq!(self.count(route), before, "requests to {route} go on");
    }

    pub fn connections(&self) -> usize {
        self.record.lock().unwrap().connections
    }

    pub fn most_at_once(&self) -> usize {
        self.record.lock().unwrap().most_unanswered
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, record: Shared) -> io::Result<()> {
    let service = hyper::service::service_fn(move |request| respond(request, record.clone()));
    let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

async fn respond(request: http::Request<Incoming>, record: Shared) -> io::Result<http::Response<Body>> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
    let request = Request {
        at: Instant::now(),
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: decode_pairs(head.uri.query().unwrap_or_default().as_bytes()),
        headers: head.headers,
        body,
    };
    let reply = record.lock().unwrap().receive(request);
    let _unanswered = Unanswered(record);
    reply.play().await
}

impl Record {
    fn receive(&mut self, request: Request) -> Reply {
        let reply = self.scripts.iter_mut().rfind(|script| request.fits(&script.route)).map_or(code(404), |script| {
            let calls = script.calls_by_path.entry(request.path.clone()).or_default();
            *calls += 1;
            (script.answer)(&request, *calls - 1)
        });
        self.requests.push(Arc::new(request));
        self.unanswered += 1;
        self.most_unanswered = self.most_unanswered.max(self.unanswered);
        reply
    }
}

/// A guard, because a request also stops counting when its client hangs up.
struct Unanswered(Shared);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.lock().unwrap().unanswered -= 1;
    }
}
