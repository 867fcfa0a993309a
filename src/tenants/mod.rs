//! Who may use polld: the tenants, with their keys, quotas and networks, as the flags and the tenants file give them.

mod file;
mod key;
mod principal;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::watch;

pub use self::key::{Key, KeyDigest, Keys, Role};
pub use self::principal::{Forbidden, Permission, Principal};
use crate::domain::http::address::AddressRule;

/// The tenant of every request when no keys are set.
pub const DEFAULT_TENANT: &str = "default";

const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How callers are told apart.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessMode {
    /// There are no keys, and only this machine can connect.
    Local,
    /// There are no keys, since the operator's own gateway guards the port.
    Gateway,
    Keys,
}

pub struct TenantSettings {
    pub mode: AccessMode,
    /// Those of `--api-key`.
    pub keys: Keys,
    /// What every tenant may reach.
    pub addresses: AddressRule,
    pub file: Option<PathBuf>,
}

/// What the tenants file sets for one tenant, besides its keys.
struct Allowance {
    max_active_jobs: Option<u32>,
    max_stored_bytes: Option<u64>,
    addresses: Arc<AddressRule>,
}

/// All tenants at one moment. A reload replaces it whole.
struct Directory {
    keys: Keys,
    allowances: HashMap<String, Allowance>,
}

pub struct Tenants {
    pub mode: AccessMode,
    flag_keys: Keys,
    common_addresses: Arc<AddressRule>,
    file: Option<PathBuf>,
    /// What the file held when it was last taken up or refused, or why it could not be read.
    last_tried: Mutex<Result<String, String>>,
    is_file_good: AtomicBool,
    directory: watch::Sender<Directory>,
}

impl Tenants {
    pub fn load(TenantSettings { mode, keys, addresses, file }: TenantSettings) -> Result<Tenants, String> {
        let directory = Directory { keys: keys.clone(), allowances: HashMap::new() };
        let text = read_file(file.as_deref())?;
        let tenants = Tenants {
            mode,
            flag_keys: keys,
            common_addresses: Arc::new(addresses),
            file,
            last_tried: Mutex::new(Ok(text.clone())),
            is_file_good: AtomicBool::new(true),
            directory: watch::Sender::new(directory),
        };
        tenants.adopt(&text)?;
        Ok(tenants)
    }

    /// The holder of the key with this digest, if it is a current one.
    pub fn principal(&self, digest: &KeyDigest) -> Option<Principal> {
        let key = self.directory.borrow().keys.get(digest).cloned()?;
        Some(Principal::holding(key))
    }

    /// Ends once the principal's key is removed, is moved to another tenant, or loses the right to read.
    pub async fn revocation_of(&self, principal: &Principal) {
        let Some(held) = principal.key() else { return std::future::pending().await };
        let still_holds = |key: &Key| key.tenant == held.tenant && (key.role == held.role || key.role != Role::Metrics);
        let is_revoked = |directory: &Directory| !directory.keys.get(&held.digest).is_some_and(|key| still_holds(key));
        self.directory.subscribe().wait_for(is_revoked).await.ok();
    }

    /// What the tenant's jobs, webhooks and token requests may reach. It may change with each reload.
    pub fn addresses(&self, tenant: &str) -> Arc<AddressRule> {
        let directory = self.directory.borrow();
        directory.allowances.get(tenant).map_or(&self.common_addresses, |allowance| &allowance.addresses).clone()
    }

    pub fn max_active_jobs(&self, tenant: &str) -> Option<u32> {
        self.directory.borrow().allowances.get(tenant)?.max_active_jobs
    }

    pub fn max_stored_bytes(&self, tenant: &str) -> Option<u64> {
        self.directory.borrow().allowances.get(tenant)?.max_stored_bytes
    }

    /// Each tenant that has a `max_active_jobs`, with it.
    pub fn quotas(&self) -> Vec<(String, u32)> {
        let directory = self.directory.borrow();
        let quota = |(tenant, allowance): (&String, &Allowance)| Some((tenant.clone(), allowance.max_active_jobs?));
        directory.allowances.iter().filter_map(quota).collect()
    }

    /// False while the tenants file is bad, and an earlier one is in use.
    pub fn is_file_good(&self) -> bool {
        self.is_file_good.load(Relaxed)
    }

    /// Whether more than one tenant has keys, or may come to have them.
    pub fn may_be_several(&self) -> bool {
        self.file.is_some() || self.flag_keys.tenants().len() > 1
    }

    /// The names of the tenants that have keys, in order.
    pub fn names(&self) -> Vec<Arc<str>> {
        self.directory.borrow().keys.tenants()
    }

    /// Reads the tenants file again, at once.
    pub fn reload(&self) {
        if self.file.is_some() {
            self.adopt_or_log(read_file(self.file.as_deref()));
        }
    }

    /// Reloads whenever the file's text has changed. Comparing the text also notices a symlink that was swapped.
    pub async fn follow_file(self: Arc<Self>) {
        if self.file.is_none() {
            return;
        }
        let mut previous = crate::lock(&self.last_tried).clone();
        loop {
            tokio::time::sleep(FILE_CHECK_INTERVAL).await;
            let path = self.file.clone();
            let Ok(text) = tokio::task::spawn_blocking(move || read_file(path.as_deref())).await else { return };
            // A file that is being written may be empty or cut short for a moment, which would revoke good keys.
            let has_settled = text == previous;
            if has_settled && text != *crate::lock(&self.last_tried) {
                self.adopt_or_log(text.clone());
            }
            previous = text;
        }
    }

    fn adopt_or_log(&self, text: Result<String, String>) {
        *crate::lock(&self.last_tried) = text.clone();
        let outcome = text.and_then(|text| self.adopt(&text));
        self.is_file_good.store(outcome.is_ok(), Relaxed);
        match outcome {
            Ok(()) => tracing::info!(tenants = self.names().len(), "the tenants file was reloaded"),
            Err(error) => tracing::error!(%error, "the tenants file is bad, so the last good one stays in use"),
        }
    }

    fn adopt(&self, source: &str) -> Result<(), String> {
        let Some(path) = &self.file else { return Ok(()) };
        let mut keys = self.flag_keys.clone();
        let allowances = file::read(source, &mut keys, &self.common_addresses)
            .map_err(|fault| format!("--tenants-file {}, {fault}", path.display()))?;
        self.directory.send_replace(Directory { keys, allowances });
        Ok(())
    }
}

fn read_file(path: Option<&Path>) -> Result<String, String> {
    let Some(path) = path else { return Ok(String::new()) };
    std::fs::read_to_string(path).map_err(|error| format!("--tenants-file {}: {error}", path.display()))
}

/// A tenant's name goes into logs, metrics and lanes as it is.
pub fn check_name(name: &str) -> Result<Arc<str>, &'static str> {
    let fits = (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
    if fits { Ok(name.into()) } else { Err("must be a name of up to 64 letters, digits or -_.@") }
}

/// A network in CIDR notation, or a single address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from)).ok()
}
