//! The running server: the service, its listener, and an orderly stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::config::ServeFlags;
use crate::service::Service;
use crate::{api, ui};

/// Also how long an idle connection is kept.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// A client that stops reading its reply is cut off after this.
#[cfg(target_os = "linux")]
const UNREAD_TIME: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 * 1024;
const MAX_CONNECTIONS: usize = 10_000;
/// From the signal until the last connection is cut.
const STOP_WITHIN: Duration = Duration::from_millis(8700);

pub struct Server {
    pub service: Arc<Service>,
    pub address: SocketAddr,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub async fn start(flags: &ServeFlags) -> Result<Server, String> {
        let (settings, access) = flags.resolve()?;
        let cannot_listen =
            |error| format!("cannot listen on {}: {error}; choose another address with --listen", flags.listen);
        // Bound before any job runs, so that a port in use stops the start with nothing begun.
        let socket = bind(flags.listen).map_err(cannot_listen)?;
        let service = Service::start(settings).await.map_err(|error| error.to_string())?;
        let listener = socket.listen(1024).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let (closing, connections) = (CancellationToken::new(), TaskTracker::new());
        let accepting =
            accept(listener, api::router(service.clone(), access, ui::pages()), closing.clone(), connections.clone());
        tokio::spawn(closing.clone().run_until_cancelled_owned(accepting));
        tracing::info!("listening on http://{address}");
        Ok(Server { service, address, closing, connections })
    }

    /// The port stays open while the engine drains, so that `/readyz` can tell a load balancer why.
    pub async fn stop(self) {
        let deadline = Instant::now() + STOP_WITHIN;
        tracing::info!("stopping");
        self.service.engine.stop().await;
        self.closing.cancel();
        self.connections.close();
        timeout_at(deadline, self.connections.wait()).await.ok();
        timeout(Duration::from_millis(700), self.service.store.close()).await.ok();
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address).map(|()| socket)
}

async fn accept(listener: TcpListener, router: Router, closing: CancellationToken, connections: TaskTracker) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let serving = serve_connection(stream, router.clone(), closing.clone());
                connections.spawn(async move { (serving.await, drop(place)) });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, router: Router, closing: CancellationToken) {
    stream.set_nodelay(true).ok();
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_TIME)).ok();
    let has_asked = AtomicBool::new(false);
    let service = hyper::service::service_fn(|request| {
        has_asked.store(true, Relaxed);
        router.clone().oneshot(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A client that has not finished its first request's headers is owed nothing, and must not hold up the stop.
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() && has_asked.load(Relaxed) {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
