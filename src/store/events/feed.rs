//! Reading a tenant's events.

use std::sync::{Arc, OnceLock};

use super::EventStore;
use crate::domain::events::feed::{Cursor, EventFilter, FeedEvent, FeedPage, FeedStart, PageSize};
use crate::domain::label::Label;
use crate::store::Result;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Parameters, Rows, Tx, params};

/// One read looks at no more events than this, so that a filter that skips millions holds no connection for long.
const SPAN: i64 = 20_000;

#[derive(Debug)]
pub enum BadCursor {
    /// Retention has removed events after it.
    Expired,
    /// The feed has not come so far.
    Ahead,
}

impl FromRow for FeedEvent {
    fn from_row(row: &mut Row) -> Result<FeedEvent> {
        let (number, id, kind, at, group, data) = row.read()?;
        Ok(FeedEvent { cursor: Cursor(number), id, kind, at, group, data, job: OnceLock::new() })
    }
}

impl EventStore {
    /// A page may be empty and yet not the last.
    pub async fn events(
        &self,
        tenant: &str,
        start: FeedStart,
        filter: &EventFilter,
        size: PageSize,
    ) -> Result<Result<FeedPage, BadCursor>> {
        let _turn = self.db.feed_turns.take(tenant).await?;
        read_page(self.db.read_for_caller().await?, tenant, start, filter, size).await
    }

    /// Every event, for the node's own copy of the latest ones. It does not queue behind callers.
    pub async fn all_events(
        &self,
        tenant: &str,
        start: FeedStart,
        size: PageSize,
    ) -> Result<Result<FeedPage, BadCursor>> {
        read_page(self.db.read().await?, tenant, start, &EventFilter::default(), size).await
    }

    /// Where each feed ends. A tenant that has had no event is left out.
    pub async fn feed_ends(&self, tenants: &[Arc<str>]) -> Result<Vec<(String, Cursor)>> {
        let mut tx = self.db.read().await?;
        let rows = Rows::new("tenant", tenants.iter().map(|tenant| params![&**tenant]));
        let sql = "SELECT f.tenant, f.newest FROM v CROSS JOIN feeds f WHERE f.tenant = v.tenant";
        let ends = tx.query_batch(&rows, sql).await?;
        tx.commit().await.map(|()| ends)
    }
}

async fn read_page(
    mut tx: Tx<'_>,
    tenant: &str,
    start: FeedStart,
    filter: &EventFilter,
    size: PageSize,
) -> Result<Result<FeedPage, BadCursor>> {
    let bounds = tx.query_optional("SELECT expired, newest FROM feeds WHERE tenant = $1", &params![tenant]).await?;
    let (expired, newest): (Cursor, Cursor) = bounds.unwrap_or_default();
    let after = match start {
        FeedStart::Oldest => expired,
        FeedStart::Now => newest,
        FeedStart::After(cursor) if cursor < expired => return Ok(Err(BadCursor::Expired)),
        FeedStart::After(cursor) if cursor > newest => return Ok(Err(BadCursor::Ahead)),
        FeedStart::After(cursor) => cursor,
    };
    // One job's events have an index of their own.
    let until = if filter.job.is_some() { newest } else { newest.min(Cursor(after.0 + SPAN)) };
    let found = if after < until { candidates(&mut tx, tenant, after, until, filter, size).await? } else { Vec::new() };
    let (found, is_full) = size.take(found, |(_, bytes)| *bytes);
    let next = found.last().filter(|_| is_full).map_or(until, |(cursor, _)| *cursor);

    let rows = Rows::new("tenant, number", found.iter().map(|(cursor, _)| params![tenant, cursor.0]));
    let whole = "SELECT e.number, e.id, e.type, e.created_at, e.group_name, e.data FROM v CROSS JOIN events e \
                 WHERE e.tenant = v.tenant AND e.number = v.number ORDER BY e.number";
    tx.expect_bytes(found.iter().map(|(_, bytes)| bytes).sum());
    let events: Vec<FeedEvent> = tx.query_batch(&rows, whole).await?;
    tx.commit().await?;
    let events = events.into_iter().filter(|event| filter.matches(event)).map(Arc::new).collect();
    Ok(Ok(FeedPage { events, next, is_last: next == newest }))
}

/// The place and the size of each event that may match. `EventFilter::matches` has the last word.
async fn candidates(
    tx: &mut Tx<'_>,
    tenant: &str,
    after: Cursor,
    until: Cursor,
    filter: &EventFilter,
    size: PageSize,
) -> Result<Vec<(Cursor, usize)>> {
    let members: Vec<_> = filter.labels.iter().map(Label::as_json_member).collect();
    let mut values = Parameters::default();
    let mut terms = vec![format!("number > {} AND number <= {}", values.add(after.0), values.add(until.0))];
    terms.push(match filter.job {
        // The concatenation keeps a planner from taking the tenant's index instead.
        Some(job) => format!("job_id = {} AND tenant || '' = {}", values.add(job.key), values.add(tenant)),
        None => format!("tenant = {}", values.add(tenant)),
    });
    if !filter.types.is_empty() {
        let types: Vec<_> = filter.types.iter().map(|kind| values.add(kind.as_str())).collect();
        terms.push(format!("type IN ({})", types.join(", ")));
    }
    terms.extend(filter.group.as_ref().map(|name| format!("group_name = {}", values.add(name))));
    terms.extend(members.iter().map(|member| tx.contains("data", &values.add(member))));
    let sql = format!(
        "SELECT number, CAST(octet_length(data) AS bigint) FROM events WHERE {} ORDER BY number LIMIT {}",
        terms.join(" AND "),
        values.add(size.events as i64)
    );
    tx.query(&sql, &values).await
}
