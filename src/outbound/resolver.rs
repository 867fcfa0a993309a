//! Applies the address rule to the very addresses that will be dialled, so that no second lookup can differ.

use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::domain::address::AddressRule;

#[derive(Debug, thiserror::Error)]
#[error("{0} has no address that polld may reach")]
pub struct Blocked(pub String);

pub struct GuardedResolver(pub Arc<AddressRule>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.0.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| rule.allows(address.ip())).collect();
            if allowed.is_empty() {
                return Err(Blocked(name.as_str().to_owned()).into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
