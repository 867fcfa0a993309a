//! Writing events, in the transaction that causes them, and removing them.
//!
//! A tenant's row in `feeds` numbers its events. It stays locked until the commit, so the numbers are in the order of
//! the commits, and a reader who has seen one has had the chance to see all before it. Other transactions, however
//! long, play no part. Because a tenant's endings queue for this lock, it is the last that a transaction takes.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

use super::EventStore;
use super::outbox::{self, NewDelivery};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::keywords::EventType;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Notice, Result};

const EXPIRED_PER_BATCH: i64 = 2000;

pub struct NewEvent {
    pub tenant: String,
    pub id: String,
    pub kind: EventType,
    pub at: Time,
    pub job: Option<JobId>,
    pub group: Option<String>,
    pub data: Box<RawValue>,
    pub deliveries: Vec<NewDelivery>,
}

/// Stores the events, in this order, with their deliveries. Only the commit may follow.
pub(super) async fn publish(tx: &mut Tx<'_>, events: &[&NewEvent], notices: &mut Vec<Notice>) -> Result<()> {
    if events.is_empty() {
        return Ok(());
    }
    let deliveries: Vec<_> = events.iter().flat_map(|event| &event.deliveries).collect();
    outbox::insert(tx, &deliveries, notices).await?;

    let mut counts: BTreeMap<&str, i64> = BTreeMap::new();
    for event in events {
        *counts.entry(&event.tenant).or_default() += 1;
    }
    let rows = Rows::new("tenant, added", counts.iter().map(|(tenant, count)| params![*tenant, *count]));
    let advance = "INSERT INTO feeds (tenant, newest, expired) SELECT tenant, added, 0 FROM v WHERE true \
                   ON CONFLICT (tenant) DO UPDATE SET newest = feeds.newest + excluded.newest RETURNING tenant, newest";
    let newest: HashMap<String, i64> = tx.query_batch(&rows, advance).await?.into_iter().collect();

    const COLUMNS: &str = "tenant, number, id, type, created_at, job_id, group_name, data";
    let rows = events.iter().map(|NewEvent { tenant, id, kind, at, job, group, data, .. }| {
        let still_to_come = counts.entry(tenant).and_modify(|count| *count -= 1).or_default();
        params![
            tenant,
            newest[tenant] - *still_to_come,
            id,
            kind.as_str(),
            *at,
            job.map(|job| job.key),
            group.as_ref(),
            data.get()
        ]
    });
    let rows = Rows::new(COLUMNS, rows);
    tx.execute_batch(&rows, &format!("INSERT INTO events ({COLUMNS}) SELECT * FROM v")).await?;
    notices.push(Notice::EventsStored);
    Ok(())
}

impl EventStore {
    /// Removes one batch of each tenant's oldest events, as far as they are from before `until`.
    /// True if there were any.
    pub async fn expire_events(&self, until: Time) -> Result<bool> {
        let with_old_events = "SELECT tenant FROM feeds f WHERE (SELECT created_at FROM events e \
                               WHERE e.tenant = f.tenant ORDER BY e.number LIMIT 1) < $1";
        let mut has_removed = false;
        for tenant in self.db.query::<String>(with_old_events, &params![until]).await? {
            let mut tx = self.db.write().await?;
            let locking = tx.locking("FOR UPDATE SKIP LOCKED");
            let oldest =
                format!("SELECT number, created_at FROM events WHERE tenant = $1 ORDER BY number LIMIT $2 {locking}");
            let oldest: Vec<(i64, Time)> = tx.query(&oldest, &params![&tenant, EXPIRED_PER_BATCH]).await?;
            // Times are only roughly in order, and a gap would expire the cursors of events that are still there.
            let expired: Vec<i64> =
                oldest.iter().take_while(|(_, at)| *at < until).map(|(number, _)| *number).collect();
            let rows = Rows::new("tenant, number", expired.iter().map(|number| params![&tenant, *number]));
            tx.execute_batch(&rows, "DELETE FROM events WHERE (tenant, number) IN (SELECT tenant, number FROM v)")
                .await?;
            expire_cursors(&mut tx, expired.last().map(|number| (tenant, *number))).await?;
            tx.commit().await?;
            has_removed |= !expired.is_empty();
        }
        Ok(has_removed)
    }
}

/// Gives the tenant and the number of each event that was removed.
pub async fn remove_of_jobs(tx: &mut Tx<'_>, jobs: &Rows<'_>) -> Result<Vec<(String, i64)>> {
    tx.query_batch(jobs, "DELETE FROM events WHERE job_id IN (SELECT id FROM v) RETURNING tenant, number").await
}

/// Notes that retention has removed these events, so that a reader who is still before one of them is told.
pub async fn expire_cursors(tx: &mut Tx<'_>, removed: impl IntoIterator<Item = (String, i64)>) -> Result<()> {
    let mut latest: BTreeMap<String, i64> = BTreeMap::new();
    for (tenant, number) in removed {
        let known = latest.entry(tenant).or_default();
        *known = number.max(*known);
    }
    for (tenant, number) in &latest {
        tx.execute("UPDATE feeds SET expired = $2 WHERE tenant = $1 AND expired < $2", &params![tenant, *number])
            .await?;
    }
    Ok(())
}
