//! At most one progress event a second for each job. A change that comes sooner waits in `held_progress`, where a
//! newer one replaces it, until its time comes or the job's ending makes it needless.

use std::collections::HashMap;

use super::append::NewEvent;
use super::deliveries::{self, Topic};
use super::outbox::{NewDelivery, Recipient};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::keywords::EventType;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Result, Store};

const SECONDS_APART: f64 = 1.0;
const RELEASED_PER_BATCH: i64 = 500;
const COLUMNS: &str = "job_id, salt, tenant, event_id, due_at, group_name, data, lane, receiver";

/// From the `COLUMNS` of `held_progress`.
struct Held(NewEvent);

impl FromRow for Held {
    fn from_row(row: &mut Row) -> Result<Held> {
        let (job, tenant, id, at, group, data) = row.read::<(JobId, _, _, _, _, _)>()?;
        let webhook = Recipient::read(row)?.map(|recipient| NewDelivery::new(Topic::Progress(job.key), recipient));
        Ok(Held(NewEvent { tenant, id, kind: EventType::JobProgress, at, job: Some(job), group, data, webhook }))
    }
}

/// Holds back the events that come too soon, and gives the others. Each comes with its job, which has none held.
pub async fn hold_back<'e>(tx: &mut Tx<'_>, events: Vec<(i64, &'e NewEvent)>) -> Result<Vec<&'e NewEvent>> {
    let latest =
        "SELECT v.id, (SELECT created_at FROM events e WHERE e.job_id = v.id ORDER BY e.number DESC LIMIT 1) FROM v";
    let jobs = Rows::ids(events.iter().map(|(job, _)| *job));
    let latest: HashMap<i64, Option<Time>> = tx.query_batch(&jobs, latest).await?.into_iter().collect();
    let allowed_at = |job: i64| latest[&job].map(|told| told.plus(SECONDS_APART));
    let (early, timely): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|(job, event)| Some(event.at) < allowed_at(*job));

    let rows = early.into_iter().map(|(key, NewEvent { tenant, id, job, group, data, webhook, .. })| {
        let (lane, receiver) = webhook.as_ref().map(|webhook| webhook.recipient.columns()).unzip();
        params![key, job.map(|job| job.salt), tenant, id, allowed_at(key), group.as_ref(), data.get(), lane, receiver]
    });
    let rows = Rows::new(COLUMNS, rows);
    tx.execute_batch(&rows, &format!("INSERT INTO held_progress ({COLUMNS}) SELECT * FROM v")).await?;
    Ok(timely.into_iter().map(|(_, event)| event).collect())
}

/// This waits for a node that is releasing one of them, so that the next statement sees its event.
pub async fn drop_held(tx: &mut Tx<'_>, jobs: &[i64]) -> Result<()> {
    let jobs = Rows::ids(jobs.iter().copied());
    tx.execute_batch(&jobs, "DELETE FROM held_progress WHERE job_id IN (SELECT id FROM v)").await.map(drop)
}

impl Store {
    /// Publishes one batch of the held events whose time has come. Gives when the earliest held event was due.
    pub async fn release_held_progress(&self) -> Result<Option<Time>> {
        let earliest = "SELECT due_at FROM held_progress ORDER BY due_at LIMIT 1";
        let earliest: Option<Time> = self.db.query_optional(earliest, &[]).await?;
        let now = self.clock.now();
        if earliest.is_none_or(|due| due > now) {
            return Ok(earliest);
        }
        let mut tx = self.db.write().await?;
        let take = format!(
            "DELETE FROM held_progress WHERE job_id IN \
             (SELECT job_id FROM held_progress WHERE due_at <= $1 ORDER BY due_at LIMIT $2 {}) RETURNING {COLUMNS}",
            tx.locking("FOR UPDATE SKIP LOCKED")
        );
        let held: Vec<Held> = tx.query(&take, &params![now, RELEASED_PER_BATCH]).await?;
        let events: Vec<_> = held.into_iter().map(|Held(event)| NewEvent { at: now, ..event }).collect();
        let mut notices = Vec::new();
        let replaced = events.iter().filter_map(|event| Some(event.webhook.as_ref()?.topic)).collect();
        deliveries::remove(&mut tx, replaced, &mut notices).await?;
        self.publish(&mut tx, &Vec::from_iter(&events), &mut notices).await?;
        tx.commit().await?;
        self.announce(notices);
        Ok(earliest)
    }
}
