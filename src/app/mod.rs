//! The running server: the service, its listener, and an orderly stop.

mod embedded;
mod listener;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::embedded::EmbeddedApi;
use self::listener::Listener;
pub use crate::api::job_schema;
use crate::config::ServeFlags;
use crate::service::Service;
use crate::tenants::{AccessMode, Tenants};
use crate::web::{Dispatcher, Web};
use crate::{api, mcp, ui};

const LISTEN_BACKLOG: u32 = 1024;

pub fn openapi_document() -> String {
    api::document("")
}

pub struct Server {
    pub service: Arc<Service>,
    pub address: SocketAddr,
    stop_delay: Duration,
    close_timeout: Duration,
    /// Cancelled when no more connections are to be taken.
    closing: CancellationToken,
    /// The connections, and the changes that they began.
    tasks: TaskTracker,
}

impl Server {
    pub async fn start(flags: &ServeFlags) -> Result<Server, String> {
        let settings = flags.service_settings()?;
        let public_url = settings.public_url.clone();
        let cannot_listen =
            |error| format!("cannot listen on {}: {error}; choose another address with --listen", flags.listen);
        // Bound before any job runs, so that a port in use stops the start with nothing begun.
        let socket = bind(flags.listen).map_err(cannot_listen)?;
        let service = Service::start(settings).await.map_err(|error| error.to_string())?;
        let socket = socket.listen(LISTEN_BACKLOG).map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;

        let closing = CancellationToken::new();
        let tasks = TaskTracker::new();
        let web =
            Web { service: service.clone(), public_url, client_timeout: flags.client_timeout, tasks: tasks.clone() };
        let listener = Listener {
            dispatcher: Dispatcher::new(web, api::router().merge(mcp::router()).merge(ui::router())),
            idle_timeout: flags.idle_timeout,
            max_connections: flags.max_connections,
            closing: closing.clone(),
            tasks: tasks.clone(),
        };
        tokio::spawn(closing.clone().run_until_cancelled_owned(listener.accept(socket)));
        tokio::spawn(closing.clone().run_until_cancelled_owned(service.tenants.clone().follow_file()));
        tracing::info!("{}", describe_access(&service.tenants));
        tracing::info!("listening on http://{address}");
        Ok(Server {
            service,
            address,
            stop_delay: flags.stop_delay,
            close_timeout: flags.close_timeout,
            closing,
            tasks,
        })
    }

    /// Turns `/readyz` to 503, and then gives a load balancer the stop delay to take notice.
    pub async fn announce_stop(&self) {
        self.service.announce_stop();
        if !self.stop_delay.is_zero() {
            tracing::info!("no longer ready; stopping in {:?}", self.stop_delay);
            sleep(self.stop_delay).await;
        }
    }

    /// The port stays open while the engine drains, so that `/readyz` can tell a load balancer why.
    pub async fn stop(self) {
        let deadline = Instant::now() + self.close_timeout;
        tracing::info!("stopping");
        self.service.drain().await;
        self.closing.cancel();
        self.tasks.close();
        timeout_at(deadline, self.tasks.wait()).await.ok();
        self.service.close().await;
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address).map(|()| socket)
}

fn describe_access(tenants: &Tenants) -> String {
    match tenants.mode {
        AccessMode::Local => "access: local mode; no key is needed, and only this machine can connect".into(),
        AccessMode::Gateway => "access: --no-auth; no key is needed, so a gateway must guard this port".into(),
        AccessMode::Keys => format!("access: by API keys; tenants with keys: {}", tenants.names().len()),
    }
}
