//! Which requests may share a connection, and the connections that wait for them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use url::Origin;

use super::connection::UsedConnection;
use super::pool::IdlePool;
use crate::domain::http::address::AddressRule;

/// Fewer are kept where they would take more than a quarter of the process's descriptors.
const MAX_IDLE_CONNECTIONS: u64 = 4096;
const CLOSE_SPENT_EVERY: Duration = Duration::from_secs(5);

/// Which connection a request may use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConnectionReuse {
    /// For a request that must not be repeated. On a used connection that the server has just closed, it would look
    /// as if it had been cut off on its way.
    None,
    OfJobs,
    /// A connection is served by the threads that opened it, and webhooks have their own.
    OfWebhooks,
}

/// Requests share a connection only under the same address rule, since the rule is applied when it is opened.
#[derive(PartialEq, Eq, Hash)]
pub struct Route {
    pub origin: Origin,
    pub rule: Arc<AddressRule>,
    pub sharing: ConnectionReuse,
}

#[derive(Clone)]
pub struct IdleConnections(Arc<Mutex<IdlePool<Route, UsedConnection>>>);

impl IdleConnections {
    pub fn start() -> IdleConnections {
        // Asking for no increase gives the limit as it is, on every system.
        let descriptors = rlimit::increase_nofile_limit(0).ok().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let pool = Arc::new(Mutex::new(IdlePool::new(MAX_IDLE_CONNECTIONS.min(descriptors / 4) as usize)));
        let watched = Arc::downgrade(&pool);
        tokio::spawn(async move {
            while watched.upgrade().map(|pool| crate::lock(&pool).close_spent(Instant::now())).is_some() {
                tokio::time::sleep(CLOSE_SPENT_EVERY).await;
            }
        });
        IdleConnections(pool)
    }

    pub fn take(&self, route: &Route) -> Option<UsedConnection> {
        crate::lock(&self.0).take(route, Instant::now())
    }

    /// `None` if the connection is to be closed after its reply.
    pub fn lend(&self, route: Route, connection: UsedConnection) -> Option<InUse> {
        (route.sharing != ConnectionReuse::None).then(|| InUse { idle: self.clone(), lent: Some((route, connection)) })
    }
}

/// A connection whose reply is being read. It is idle again once this is dropped.
pub struct InUse {
    idle: IdleConnections,
    lent: Option<(Route, UsedConnection)>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some((route, connection)) = self.lent.take() {
            crate::lock(&self.idle.0).put_back(route, connection, Instant::now());
        }
    }
}
