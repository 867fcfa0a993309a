//! A caller, and what it may do.

use std::sync::Arc;

use super::{Key, Role};

/// What an operation needs of its caller. Every role may read the metrics.
#[derive(Clone, Copy)]
pub enum Permission {
    /// To see the tenant's data, except for its secrets.
    Read,
    /// To change the tenant's data, or to see its webhook secret.
    Write,
}

/// The caller's role does not allow the operation.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(&'static str);

/// Whoever an operation is done for.
#[derive(Clone)]
pub struct Principal {
    tenant: Arc<str>,
    key: Option<Arc<Key>>,
}

impl Principal {
    /// A caller that needs no key and may do anything in the tenant: anyone where no keys are set, or polld itself.
    pub fn trusted(tenant: &str) -> Principal {
        Principal { tenant: tenant.into(), key: None }
    }

    pub(super) fn holding(key: Arc<Key>) -> Principal {
        Principal { tenant: key.tenant.clone(), key: Some(key) }
    }

    /// The tenant whose data the caller may use in this way.
    pub fn tenant_for(&self, permission: Permission) -> Result<&str, Forbidden> {
        match (self.role(), permission) {
            (Role::Write, _) | (Role::Read, Permission::Read) => Ok(&self.tenant),
            (Role::Read, Permission::Write) => {
                Err(Forbidden("this key has the role `read`; use one with the role `write`"))
            }
            (Role::Metrics, _) => Err(Forbidden("this key has the role `metrics`, which may only read /metrics")),
        }
    }

    pub fn may(&self, permission: Permission) -> bool {
        self.tenant_for(permission).is_ok()
    }

    pub fn role(&self) -> Role {
        self.key.as_ref().map_or(Role::Write, |key| key.role)
    }

    /// For showing and logging only. To reach the tenant's data, use [`Principal::tenant_for`].
    pub fn tenant_name(&self) -> &str {
        &self.tenant
    }

    pub fn key(&self) -> Option<&Key> {
        self.key.as_deref()
    }
}
