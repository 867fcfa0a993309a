//! Looks names up, and applies the address rule to the very addresses that will be dialled, so that no second lookup
//! can differ.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::Shared;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::oneshot;

use crate::domain::http::address::AddressRule;

/// Well above the requests that are in flight by default, so only lookups that outlive their requests can reach it.
const MAX_UNDER_WAY: usize = 4096;

type Resolved = Result<Vec<SocketAddr>, String>;

#[derive(Debug, thiserror::Error)]
#[error("{0} has no address that polld may reach")]
pub struct Blocked(pub String);

/// The system's lookup blocks and cannot be cancelled. All who want a name therefore share one lookup, and it gets a
/// thread of its own, where a dead name server cannot make it hold up another name.
pub struct Lookups {
    under_way: Mutex<HashMap<String, Shared<oneshot::Receiver<Resolved>>>>,
    look_up: fn(&str) -> io::Result<Vec<SocketAddr>>,
}

impl Lookups {
    pub fn of_the_system() -> Arc<Lookups> {
        Arc::new(Lookups { under_way: Mutex::default(), look_up: |name| Ok((name, 0).to_socket_addrs()?.collect()) })
    }

    fn join_or_start(self: &Arc<Self>, name: &str) -> io::Result<Shared<oneshot::Receiver<Resolved>>> {
        let mut under_way = crate::lock(&self.under_way);
        if let Some(lookup) = under_way.get(name) {
            return Ok(lookup.clone());
        }
        if under_way.len() >= MAX_UNDER_WAY {
            return Err(io::Error::other("too many names are waiting for their name servers"));
        }
        let (sender, receiver) = oneshot::channel();
        let lookups = self.clone();
        let own_name = name.to_owned();
        std::thread::Builder::new().name("polld-lookup".into()).spawn(move || {
            let found = (lookups.look_up)(&own_name).map_err(|error| error.to_string());
            crate::lock(&lookups.under_way).remove(&own_name);
            sender.send(found).ok();
        })?;
        Ok(under_way.entry(name.to_owned()).or_insert(receiver.shared()).clone())
    }
}

pub struct Resolver {
    pub lookups: Arc<Lookups>,
    /// `None` for the proxy's own name, which may well be on a private network.
    pub rule: Option<Arc<AddressRule>>,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self.lookups.join_or_start(name.as_str());
        let rule = self.rule.clone();
        Box::pin(async move {
            let mut found = lookup?.await??;
            found.retain(|address| rule.as_ref().is_none_or(|rule| rule.allows(address.ip())));
            if found.is_empty() {
                return Err(Blocked(name.as_str().to_owned()).into());
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::join_all;

    use super::*;

    static DEAD_SERVER: RwLock<()> = RwLock::new(());
    static DEAD_LOOKUPS: AtomicUsize = AtomicUsize::new(0);

    fn look_up(name: &str) -> io::Result<Vec<SocketAddr>> {
        if name.starts_with("dead") {
            DEAD_LOOKUPS.fetch_add(1, Relaxed);
            drop(DEAD_SERVER.read());
            return Err(io::Error::other("no answer"));
        }
        Ok(vec![([10, 0, 0, 1], 0).into(), ([10, 1, 0, 1], 0).into()])
    }

    #[test]
    fn dead_names_are_looked_up_once_each_and_hold_up_no_other() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let rule = AddressRule { local: false, allowed: vec!["10.1.0.0/16".parse().unwrap()] };
        let lookups = Arc::new(Lookups { under_way: Mutex::default(), look_up });
        let resolver = Resolver { lookups, rule: Some(Arc::new(rule)) };
        let resolve = |name: &str| resolver.resolve(name.parse().unwrap());

        let outage = DEAD_SERVER.write();
        let dead: Vec<_> = (0..200).map(|number| resolve(&format!("dead-{}.test", number % 20))).collect();
        let allowed: Vec<_> = runtime.block_on(resolve("alive.test")).unwrap().collect();
        assert_eq!(allowed, [([10, 1, 0, 1], 0).into()]);
        drop(outage);
        assert!(runtime.block_on(join_all(dead)).iter().all(Result::is_err));
        assert_eq!(DEAD_LOOKUPS.load(Relaxed), 20);
    }
}
