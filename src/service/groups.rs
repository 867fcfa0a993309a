//! Declaring and listing groups, and waiting for them.

use std::time::Duration;

use tokio::time::Instant;

use super::{Error, EventQuery, Service};
use crate::domain::events::feed::{EventFilter, FeedStart};
use crate::domain::events::group::{GroupCursor, GroupRequest, GroupSize, GroupView};
use crate::domain::keywords::EventType;
use crate::tenants::{Permission, Principal};

const NO_SUCH_GROUP: Error = Error::NotFound("group");

impl Service {
    /// Newest first. The cursor is the `before` of the next page, if there is one.
    pub async fn groups(
        &self,
        caller: &Principal,
        before: GroupCursor,
        limit: usize,
    ) -> Result<(Vec<GroupView>, Option<GroupCursor>), Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let mut found = self.store.events().list_groups(tenant, before, limit + 1).await?;
        let has_more = found.len() > limit;
        found.truncate(limit);
        let next = found.last().filter(|_| has_more).map(|(cursor, _)| *cursor);
        Ok((found.into_iter().map(|(_, group)| group).collect(), next))
    }

    pub async fn put_group(&self, caller: &Principal, name: &str, request: GroupRequest) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let size = request.size()?;
        let webhook = request.webhook(&self.tenants.addresses(tenant))?;
        Ok(self.store.events().put_group(tenant, name, size, webhook.as_ref()).await??)
    }

    pub async fn resize_group(&self, caller: &Principal, name: &str, change: GroupSize) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let size = GroupRequest { size: change.size, webhook: None }.size()?;
        Ok(self.store.events().resize_group(tenant, name, size).await?.ok_or(NO_SUCH_GROUP)??)
    }

    /// The group, once it has ended or `patience` has passed, or at once if the node is stopping.
    pub async fn group(&self, caller: &Principal, name: &str, patience: Duration) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let deadline = Instant::now() + patience;
        let filter =
            EventFilter { types: vec![EventType::GroupEnded], group: Some(name.into()), ..EventFilter::default() };
        let endings = |start| EventQuery { start, filter: filter.clone(), limit: 1 };
        let mut has_waited = false;
        loop {
            let may_wait = Instant::now() < deadline && !self.engine.stopping.is_cancelled();
            // The cursor is taken first, so that an ending just after the read is not missed.
            let cursor = if may_wait {
                Some(self.events(caller, endings(FeedStart::Now), Duration::ZERO).await?.next)
            } else {
                None
            };
            let group = self.store.events().group(tenant, name).await?.ok_or(NO_SUCH_GROUP)?;
            let Some(cursor) = cursor.filter(|_| group.finished_at.is_none()) else {
                // Whoever has waited for the ending gets what its event has, however far the webhook has come.
                return Ok(if has_waited { GroupView { delivery: None, ..group } } else { group });
            };
            has_waited = true;
            match self
                .events(caller, endings(FeedStart::After(cursor)), deadline.saturating_duration_since(Instant::now()))
                .await
            {
                Ok(_) | Err(Error::CursorExpired) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn redeliver_group(&self, caller: &Principal, name: &str) -> Result<GroupView, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let had_webhook = self.store.events().redeliver_group(tenant, name).await?;
        let group = self.store.events().group(tenant, name).await?.ok_or(NO_SUCH_GROUP)?;
        match group.finished_at {
            _ if had_webhook => Ok(group),
            Some(_) => Err(Error::Conflict("the group had no webhook when it ended".into())),
            None => Err(Error::Conflict("the group has not ended, so it has sent no webhook".into())),
        }
    }

    pub async fn delete_group(&self, caller: &Principal, name: &str) -> Result<(), Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        if self.store.events().delete_group(tenant, name).await? { Ok(()) } else { Err(NO_SUCH_GROUP) }
    }
}
