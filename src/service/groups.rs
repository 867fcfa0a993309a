//! Declaring groups, and waiting for them.

use std::time::Duration;

use tokio::time::Instant;

use super::{Error, EventQuery, Service};
use crate::domain::events::feed::{EventFilter, Start};
use crate::domain::events::group::{GroupRequest, GroupView};
use crate::domain::keywords::EventType;
use crate::tenants::{Permission, Principal};

const NO_SUCH_GROUP: Error = Error::NotFound("group");

impl Service {
    pub async fn put_group(&self, caller: &Principal, name: &str, request: GroupRequest) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let size = request.size()?;
        let webhook = request.webhook(&self.tenants.addresses(tenant))?;
        Ok(self.store.put_group(tenant, name, size, webhook.as_ref()).await??)
    }

    /// The group, once it has ended or `patience` has passed, or at once if the node is stopping.
    pub async fn group(&self, caller: &Principal, name: &str, patience: Duration) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let deadline = Instant::now() + patience;
        let filter =
            EventFilter { types: vec![EventType::GroupEnded], group: Some(name.into()), ..EventFilter::default() };
        let endings = |start| EventQuery { start, filter: filter.clone(), limit: 1 };
        loop {
            let may_wait = Instant::now() < deadline && !self.engine.stopping.is_cancelled();
            // The cursor is taken first, so that an ending just after the read is not missed.
            let cursor = if may_wait {
                Some(self.events(caller, endings(Start::Now), Duration::ZERO).await?.next)
            } else {
                None
            };
            let group = self.store.group(tenant, name).await?.ok_or(NO_SUCH_GROUP)?;
            let Some(cursor) = cursor.filter(|_| group.finished_at.is_none()) else { return Ok(group) };
            match self
                .events(caller, endings(Start::After(cursor)), deadline.saturating_duration_since(Instant::now()))
                .await
            {
                Ok(_) | Err(Error::CursorExpired) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn delete_group(&self, caller: &Principal, name: &str) -> Result<(), Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        if self.store.delete_group(tenant, name).await? { Ok(()) } else { Err(NO_SUCH_GROUP) }
    }
}
