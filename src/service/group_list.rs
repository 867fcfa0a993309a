//! Listing groups.

use super::{Error, Service};
use crate::domain::events::group::{GroupCursor, GroupView};
use crate::tenants::{Permission, Principal};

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
}
