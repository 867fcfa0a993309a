//! Gives the webhooks of formats 1 and 2 a row each, which names its event and its job or group.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::page::RowPage;
use crate::store::Result;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};

/// A row's `id` was a group's key, which is below this, a job's key, which is above, or for progress its negation.
const LEAST_JOB_KEY: i64 = 1 << 56;

/// What the column `record` held.
#[derive(Deserialize)]
struct OldRecord {
    id: String,
    /// The event's type, without `job.`.
    ending: String,
    failures: u32,
    attempts: Box<RawValue>,
}

impl OldRecord {
    /// With the event's whole type. `None` if it is damaged: such a webhook could never be sent or shown.
    fn read(text: &str) -> Option<(OldRecord, String)> {
        let record: OldRecord = serde_json::from_str(text).ok()?;
        let kind = if record.ending.contains('.') { record.ending.clone() } else { format!("job.{}", record.ending) };
        Some((record, kind))
    }
}

/// The latest webhook of each job and group. No node is alive, so any claim on one is given back.
pub async fn convert_latest(tx: &mut Tx<'_>, _: &Sealer, page: &RowPage) -> Result<()> {
    let old: Vec<(i64, String)> =
        page.read(tx, "SELECT id, record FROM old_deliveries WHERE id > $1 AND id <= $2").await?;
    let old: Vec<_> = old.iter().filter_map(|(key, record)| Some((*key, OldRecord::read(record)?))).collect();
    let rows = old.iter().map(|(key, (record, kind))| {
        let group = Some(*key).filter(|key| (0..LEAST_JOB_KEY).contains(key));
        let job = group.is_none().then_some(key.abs());
        params![*key, job, group, &record.id, kind, record.failures, record.attempts.get()]
    });
    let copy = "INSERT INTO deliveries (tenant, job_id, group_id, event_id, type, created_at, lane, state, wake_at, \
                due_at, failures, attempts, receiver, body) \
                SELECT d.tenant, v.job_id, v.group_id, v.event_id, v.type, d.created_at, d.lane, d.state, d.due_at, \
                d.due_at, v.failures, v.attempts, d.receiver, d.body FROM v CROSS JOIN old_deliveries d WHERE d.id = v.id";
    tx.execute_batch(&Rows::new("id, job_id, group_id, event_id, type, failures, attempts", rows), copy).await?;
    // On SQLite the next page then takes this one's room, so the file does not hold every body twice.
    tx.execute("DELETE FROM old_deliveries WHERE id > $1 AND id <= $2", &page.bounds()).await.map(drop)
}

/// The records of the webhooks that resumed jobs sent for their earlier endings.
pub async fn convert_past(tx: &mut Tx<'_>, _: &Sealer, page: &RowPage) -> Result<()> {
    let select = "SELECT job_id, created_at, state, record FROM past_deliveries WHERE job_id > $1 AND job_id <= $2";
    let old: Vec<(i64, i64, String, String)> = page.read(tx, select).await?;
    let old: Vec<_> = old.iter().filter_map(|row| Some((row, OldRecord::read(&row.3)?))).collect();
    let rows = old.iter().map(|((job, at, state, _), (record, kind))| {
        params![*job, &record.id, kind, *at, state, record.failures, record.attempts.get()]
    });
    let copy = "INSERT INTO deliveries (tenant, job_id, event_id, type, created_at, lane, state, failures, attempts) \
                SELECT j.tenant, v.job_id, v.event_id, v.type, v.created_at, '', v.state, v.failures, v.attempts \
                FROM v CROSS JOIN jobs j WHERE j.id = v.job_id";
    let rows = Rows::new("job_id, event_id, type, created_at, state, failures, attempts", rows);
    tx.execute_batch(&rows, copy).await.map(drop)
}
