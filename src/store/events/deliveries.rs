//! The stored webhooks: claiming them, recording their tries, and sending them again.
//!
//! A delivery belongs to one event, whose id it bears. It keeps its own body, because it may outlive the event.

use std::ops::Range;

use bytes::Bytes;

use super::outbox::SealedReceiver;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::base::trace::JobTrace;
use crate::domain::events::delivery::{Delivery, Receiver};
use crate::domain::keywords::DeliveryState;
use crate::domain::upstream::Lane;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Access, Rows, Tx, params};
use crate::store::queue::claims::{Claimable, Queue};
use crate::store::search::filter::IS_OF_PRESENT_ENDING;
use crate::store::{Batched, Claim, Notice, Result, Selection, Store, StoreError, from_json, to_json};

/// What an event is about, by the key of its job or its group. A newer event outdates the webhook of an older one, so
/// `deliveries` has one row for each topic: that of its latest event.
#[derive(Clone, Copy)]
pub enum Topic {
    Ending(i64),
    Progress(i64),
    Group(i64),
}

impl Topic {
    /// A job's key begins with its time of creation, and so is far above these.
    pub const GROUP_KEYS: Range<i64> = 1..1 << 56;

    /// The `id` of its row.
    pub fn key(self) -> i64 {
        match self {
            Topic::Ending(key) | Topic::Group(key) => key,
            Topic::Progress(job) => -job,
        }
    }
}

/// What a try needs.
#[derive(Clone)]
pub struct StoredDelivery {
    pub key: i64,
    /// `None` for a group's webhook.
    pub job_id: Option<JobId>,
    pub(in crate::store) record: String,
    pub(in crate::store) receiver: Vec<u8>,
    pub body: Bytes,
}

impl FromRow for StoredDelivery {
    fn from_row(row: &mut Row) -> Result<StoredDelivery> {
        let (key, salt, record, receiver, body): (i64, Option<i64>, _, _, _) = row.read()?;
        let job_id = salt.map(|salt| JobId { key: key.abs(), salt });
        Ok(StoredDelivery { key, job_id, record, receiver, body })
    }
}

impl Claimable for StoredDelivery {
    const QUEUE: Queue = Queue::Webhooks;
    const SELECT: &str =
        "q.id, (SELECT salt FROM jobs WHERE id = abs(q.id)), q.record, q.receiver, q.body FROM deliveries q WHERE";

    fn bytes(&self) -> usize {
        self.record.len() + self.receiver.len() + self.body.len()
    }
}

/// What came of one try.
pub struct DeliveryWrite {
    pub key: i64,
    pub lane: Lane,
    pub claim: Claim,
    pub state: DeliveryState,
    pub due: Option<Time>,
    /// `None` leaves the stored one, which could not be read.
    pub delivery: Option<Delivery>,
}

pub struct DeliveryRecord {
    pub delivery: Delivery,
    pub state: DeliveryState,
    pub due: Option<Time>,
}

impl Store {
    pub fn unseal_delivery(&self, stored: &StoredDelivery) -> Result<(Delivery, Receiver, Option<JobTrace>)> {
        let SealedReceiver { fields, run, trace_parent } = self.sealer.open(stored.receiver.clone())?;
        let trace = stored.job_id.zip(run).map(|(job_id, run)| JobTrace { job_id, run, parent: trace_parent });
        Ok((from_json(&stored.record)?, Receiver::new(&fields).map_err(StoreError::rejected)?, trace))
    }

    /// The webhooks of the job's endings, oldest first.
    pub async fn deliveries(&self, job: i64) -> Result<Vec<DeliveryRecord>> {
        let sql = "SELECT record, state, due_at, created_at FROM deliveries WHERE id = $1 UNION ALL \
                   SELECT record, state, NULL, created_at FROM past_deliveries WHERE job_id = $1 ORDER BY created_at";
        let rows: Vec<(String, DeliveryState, Option<Time>, Time)> =
            self.db.query_as(Access::CallerRead, sql, &params![job]).await?;
        rows.into_iter()
            .map(|(record, state, due, _)| Ok(DeliveryRecord { delivery: from_json(&record)?, state, due }))
            .collect()
    }

    /// Sends each job's latest webhook again, on a fresh schedule. Gives how many had one.
    /// With a `selection`, a webhook from before its job's resume is left alone.
    pub async fn redeliver(&self, jobs: &[i64], selection: Option<Selection<'_>>) -> Result<usize> {
        let mut tx = self.db.write().await?;
        let locking = tx.locking("ORDER BY d.id FOR UPDATE OF d");
        let sql = format!(
            "SELECT d.id, d.lane, d.claim, d.record FROM v CROSS JOIN deliveries d WHERE d.id = v.id {locking}"
        );
        let (keys, now) = (Rows::ids(jobs.iter().copied()), self.clock.now());
        let (mut records, mut notices) = (Vec::new(), Vec::new());
        let locked: Vec<(i64, Lane, Option<Claim>, String)> = tx.query_batch(&keys, &sql).await?;
        let mut selected = self.still_selected(&mut tx, selection, jobs).await?;
        if selection.is_some() {
            let present = format!(
                "SELECT d.id FROM v CROSS JOIN deliveries d CROSS JOIN jobs j \
                 WHERE d.id = v.id AND j.id = v.id AND {IS_OF_PRESENT_ENDING}"
            );
            selected = tx.query_batch(&Rows::ids(selected), &present).await?;
        }
        for (key, lane, claim, record) in locked.into_iter().filter(|(key, ..)| selected.contains(key)) {
            records.push((key, to_json(&Delivery { failures: 0, ..from_json(&record)? })));
            notices.extend(claim.map(|claim| Notice::Revoked(Queue::Webhooks, key, claim)));
            notices.push(Notice::WebhookDue(lane, now));
        }
        let rows = Rows::new("id, due_at, record", records.iter().map(|(key, record)| params![*key, now, record]));
        let restart = "UPDATE deliveries SET state = 'pending', wake_at = v.due_at, due_at = v.due_at, node = NULL, \
                       claim = NULL, record = v.record FROM v WHERE deliveries.id = v.id";
        tx.execute_batch(&rows, restart).await?;
        tx.commit().await?;
        self.announce(notices);
        Ok(records.len())
    }

    /// How many webhooks are pending, and the time of the oldest of their events.
    pub async fn webhook_backlog(&self) -> Result<(i64, Option<Time>)> {
        let sql = "SELECT count(*), min(created_at) FROM deliveries WHERE state <> 'delivered' AND state = 'pending'";
        Ok(self.db.query_as(Access::Search, sql, &[]).await?.pop().unwrap_or_default())
    }
}

/// Locks those of the rows that exist, and notes that their claims are about to become void.
async fn take_over(
    tx: &mut Tx<'_>,
    keys: impl IntoIterator<Item = i64>,
    notices: &mut Vec<Notice>,
) -> Result<Rows<'static>> {
    let locking = tx.locking("ORDER BY d.id FOR UPDATE OF d");
    let sql = format!("SELECT d.id, d.claim FROM v CROSS JOIN deliveries d WHERE d.id = v.id {locking}");
    let rows: Vec<(i64, Option<Claim>)> = tx.query_batch(&Rows::ids(keys), &sql).await?;
    notices.extend(rows.iter().filter_map(|(key, claim)| Some(Notice::Revoked(Queue::Webhooks, *key, (*claim)?))));
    Ok(Rows::ids(rows.into_iter().map(|(key, _)| key)))
}

const DELETE: &str = "DELETE FROM deliveries WHERE id IN (SELECT id FROM v)";

pub async fn remove(tx: &mut Tx<'_>, topics: Vec<Topic>, notices: &mut Vec<Notice>) -> Result<()> {
    let rows = take_over(tx, topics.into_iter().map(Topic::key), notices).await?;
    tx.execute_batch(&rows, DELETE).await.map(drop)
}

/// For the webhooks of these jobs' endings.
pub async fn give_up_pending(tx: &mut Tx<'_>, jobs: &[i64], notices: &mut Vec<Notice>) -> Result<()> {
    let rows = take_over(tx, jobs.iter().copied(), notices).await?;
    let sql = "UPDATE deliveries SET state = 'failed', wake_at = NULL, due_at = NULL, node = NULL, claim = NULL \
               WHERE id IN (SELECT id FROM v) AND due_at IS NOT NULL";
    tx.execute_batch(&rows, sql).await.map(drop)
}

/// Makes way for the webhooks of these jobs' next endings. Only the record of the earlier ones is kept.
pub async fn archive(tx: &mut Tx<'_>, jobs: &[i64], notices: &mut Vec<Notice>) -> Result<()> {
    let rows = take_over(tx, jobs.iter().copied(), notices).await?;
    let copy = "INSERT INTO past_deliveries (job_id, created_at, state, record) \
                SELECT d.id, d.created_at, CASE d.state WHEN 'pending' THEN 'failed' ELSE d.state END, d.record \
                FROM v CROSS JOIN deliveries d WHERE d.id = v.id";
    tx.execute_batch(&rows, copy).await?;
    tx.execute_batch(&rows, DELETE).await.map(drop)
}

impl Batched for DeliveryWrite {
    type Output = ();

    fn bytes(&self) -> usize {
        1000
    }

    async fn run(store: &Store, batch: &mut [Self]) -> Result<Vec<()>> {
        let mut writes: Vec<_> = batch.iter().map(|write| (write, write.delivery.as_ref().map(to_json))).collect();
        writes.sort_unstable_by_key(|(write, _)| write.key);
        let rows = writes.iter().map(|(w, record)| params![w.key, w.claim.0, w.state.as_str(), w.due, record.as_ref()]);
        let rows = Rows::new("id, claim, state, due_at, record", rows);
        let sql = "UPDATE deliveries SET state = v.state, wake_at = v.due_at, due_at = v.due_at, node = NULL, claim = NULL, \
                   record = coalesce(v.record, deliveries.record) FROM v WHERE deliveries.id = v.id AND deliveries.claim = v.claim";
        let mut tx = store.db.write().await?;
        tx.execute_batch(&rows, sql).await?;
        tx.commit().await?;
        store.announce(batch.iter().filter_map(|w| Some(Notice::WebhookDue(w.lane.clone(), w.due?))).collect());
        Ok(vec![(); batch.len()])
    }
}
