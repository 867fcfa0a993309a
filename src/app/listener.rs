//! Accepts connections, up to a limit, and serves HTTP/1.1 on each.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::web::{Dispatcher, Problem};

/// Connections past the limit, each for one quick answer.
const MAX_OVERFLOW_CONNECTIONS: usize = 64;
const OVERFLOW_IDLE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// A client that stops reading its reply is cut off after this.
#[cfg(target_os = "linux")]
const UNREAD_TIME: Duration = Duration::from_secs(30);
/// A proxy that has just connected as the stop comes gets this long to send its request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Listener {
    pub dispatcher: Dispatcher,
    /// How long a connection has until the end of its next request's headers.
    pub idle_timeout: Duration,
    pub max_connections: u32,
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

/// Which share of the connections one is counted in.
#[derive(Clone, Copy, PartialEq)]
enum ConnectionClass {
    Regular,
    /// The node has all the connections that it takes. This one gets a health probe answered, or else a 503.
    Overflow,
}

impl Listener {
    pub async fn accept(self, socket: TcpListener) {
        let regular = Arc::new(Semaphore::new(connection_limit(self.max_connections.into())));
        let overflow = Arc::new(Semaphore::new(MAX_OVERFLOW_CONNECTIONS));
        loop {
            let stream = match socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let (share, permit) = tokio::select! {
                biased;
                Ok(permit) = regular.clone().acquire_owned() => (ConnectionClass::Regular, permit),
                Ok(permit) = overflow.clone().acquire_owned(), if regular.available_permits() == 0 => {
                    (ConnectionClass::Overflow, permit)
                }
            };
            self.tasks.spawn(self.clone().serve(stream, share, permit));
        }
    }

    async fn serve(self, stream: TcpStream, share: ConnectionClass, _permit: OwnedSemaphorePermit) {
        stream.set_nodelay(true).ok();
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_TIME)).ok();
        let has_asked = AtomicBool::new(false);
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            has_asked.store(true, Relaxed);
            let dispatcher = self.dispatcher.clone();
            async move {
                let is_probe = matches!(request.uri().path().rsplit('/').next(), Some("healthz" | "readyz"));
                if share == ConnectionClass::Overflow && !is_probe {
                    return Ok(Problem::unavailable("this node has too many connections").into_response());
                }
                Ok::<_, Infallible>(dispatcher.answer(request.map(Body::new)).await)
            }
        });
        let idle_timeout = if share == ConnectionClass::Regular { self.idle_timeout } else { OVERFLOW_IDLE_TIMEOUT };
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout).max_buf_size(MAX_HEADER_BYTES);
        builder.keep_alive(share == ConnectionClass::Regular);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_some() {
            return;
        }
        if !has_asked.load(Relaxed) && tokio::time::timeout(FIRST_REQUEST_GRACE, connection.as_mut()).await.is_ok() {
            return;
        }
        // A client that has not finished its first request's headers by now must not hold up the stop.
        if has_asked.load(Relaxed) {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}

/// Callers get at most half of the file descriptors, since jobs, webhooks and the database need the rest.
fn connection_limit(wanted: u64) -> usize {
    let descriptors = rlimit::increase_nofile_limit(2 * wanted).unwrap_or(u64::MAX);
    wanted.min(descriptors / 2) as usize
}
