//! The stored deliveries: claiming them, recording their tries, and sending them again.
//!
//! A delivery belongs to one event, which may have several. It keeps its own body, because it may outlive the event.

use std::collections::HashSet;
use std::time::Duration;

use super::EventStore;
use super::stored::StoredDelivery;
use crate::base::time::Time;
use crate::domain::events::delivery::{Delivery, DeliveryRecord};
use crate::domain::events::target::Target;
use crate::domain::keywords::DeliveryState;
use crate::domain::upstream::Lane;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Access, Rows, Tx, params};
use crate::store::queue::claims::Queue;
use crate::store::search::filter::{IS_OF_PRESENT_ENDING, is_selected_delivery};
use crate::store::{Batched, Claim, Notice, Result, Selection, from_json, to_json};

/// What a [`DeliveryRecord`] is read from, in `deliveries d`.
pub const RECORD: &str = "d.event_id, d.type, d.notify, d.failures, d.attempts, d.state, d.due_at";

impl FromRow for Delivery {
    fn from_row(row: &mut Row) -> Result<Delivery> {
        let (event_id, kind, notify, failures, attempts): (_, _, Option<usize>, _, String) = row.read()?;
        // A damaged list of tries must not keep the next from being made.
        let attempts = from_json(&attempts).unwrap_or_default();
        Ok(Delivery { event_id, kind, notify: notify.map(|index| index as u32), failures, attempts })
    }
}

impl FromRow for DeliveryRecord {
    fn from_row(row: &mut Row) -> Result<DeliveryRecord> {
        let (delivery, state, due) = row.read()?;
        Ok(DeliveryRecord { delivery, state, due })
    }
}

/// What came of one try.
pub struct DeliveryWrite {
    pub key: i64,
    pub lane: Lane,
    pub claim: Claim,
    pub state: DeliveryState,
    pub due: Option<Time>,
    /// `None` leaves the stored tries as they are.
    pub delivery: Option<Delivery>,
}

/// Some of the deliveries of the jobs or the groups whose keys are given.
#[derive(Clone, Copy)]
pub enum Of {
    Jobs,
    Endings,
    Progress,
    Groups,
}

impl Of {
    /// Gives those `columns` of the deliveries `d`, and locks them.
    fn lock(self, tx: &Tx<'_>, columns: &str, condition: &str) -> String {
        let belongs = match self {
            Of::Jobs => "d.job_id = v.id",
            Of::Endings => "d.job_id = v.id AND d.type <> 'job.progress'",
            Of::Progress => "d.job_id = v.id AND d.type = 'job.progress'",
            Of::Groups => "d.group_id = v.id",
        };
        let locking = tx.locking("ORDER BY d.id FOR UPDATE OF d");
        format!("SELECT {columns} FROM v CROSS JOIN deliveries d WHERE {belongs} AND {condition} {locking}")
    }
}

impl EventStore {
    pub fn unseal_target(&self, stored: &StoredDelivery) -> Result<Target> {
        self.sealer.open(stored.receiver.clone())
    }

    /// Those of the job's endings, oldest first.
    pub async fn deliveries(&self, job: i64) -> Result<Vec<DeliveryRecord>> {
        let sql = format!(
            "SELECT {RECORD} FROM deliveries d WHERE d.job_id = $1 AND d.type <> 'job.progress' \
             ORDER BY d.created_at, coalesce(d.notify, -1)"
        );
        self.db.query_as(Access::CallerRead, &sql, &params![job]).await
    }

    /// Sends the deliveries of each job's latest ending again, on a fresh schedule. Gives how many jobs had one.
    ///
    /// With a `selection`, an ending from before its job's resume is left alone. If that selects jobs by their
    /// deliveries, only those deliveries are sent.
    pub async fn redeliver(&self, jobs: &[i64], selection: Option<Selection<'_>>) -> Result<usize> {
        let mut tx = self.db.write().await?;
        let mut conditions = vec!["d.receiver IS NOT NULL".to_owned()];
        if let Some(Selection { filter, .. }) = selection {
            conditions.push(format!("EXISTS (SELECT 1 FROM jobs j WHERE j.id = d.job_id AND {IS_OF_PRESENT_ENDING})"));
            conditions.extend(filter.delivery.map(|filter| is_selected_delivery("d", filter)));
        }
        let lock = Of::Endings.lock(&tx, "d.job_id, d.id, d.lane, d.claim", &conditions.join(" AND "));
        let mut locked: Vec<(i64, Restart)> = tx.query_batch(&Rows::ids(jobs.iter().copied()), &lock).await?;
        let selected: HashSet<i64> = self.search.still_selected(&mut tx, selection, jobs).await?.into_iter().collect();
        locked.retain(|(job, _)| selected.contains(job));
        let (jobs, deliveries): (HashSet<i64>, Vec<_>) = locked.into_iter().unzip();
        self.restart(tx, deliveries).await.map(|()| jobs.len())
    }

    /// Sends the group's webhook again, to where the group now says. False if it has sent none.
    pub async fn redeliver_group(&self, tenant: &str, name: &str) -> Result<bool> {
        let mut tx = self.db.write().await?;
        let update = "UPDATE deliveries SET lane = coalesce(g.lane, deliveries.lane), \
                      receiver = coalesce(g.receiver, deliveries.receiver) FROM job_groups g \
                      WHERE g.tenant = $1 AND g.name = $2 AND deliveries.group_id = g.id \
                      RETURNING deliveries.id, deliveries.lane, deliveries.claim";
        let deliveries: Vec<Restart> = tx.query(update, &params![tenant, name]).await?;
        let has_any = !deliveries.is_empty();
        self.restart(tx, deliveries).await.map(|()| has_any)
    }

    /// The transaction has these deliveries locked, and is committed.
    async fn restart(&self, mut tx: Tx<'_>, deliveries: Vec<Restart>) -> Result<()> {
        let now = self.db.now();
        let rows = Rows::new("id, due_at", deliveries.iter().map(|(key, ..)| params![*key, now]));
        let restart = "UPDATE deliveries SET state = 'pending', wake_at = v.due_at, due_at = v.due_at, node = NULL, \
                       claim = NULL, failures = 0 FROM v WHERE deliveries.id = v.id";
        tx.execute_batch(&rows, restart).await?;
        tx.commit().await?;
        let mut notices = Vec::new();
        for (key, lane, claim) in deliveries {
            notices.extend(revoked(&(key, claim)));
            notices.push(Notice::WebhookDue(lane, now));
        }
        self.announcer.announce(notices);
        Ok(())
    }

    /// How many deliveries are pending, and the time of the oldest of their events.
    pub async fn webhook_backlog(&self) -> Result<(i64, Option<Time>)> {
        let sql = "SELECT count(*), min(created_at) FROM deliveries WHERE state <> 'delivered' AND state = 'pending'";
        Ok(self.db.query_as(Access::Search, sql, &[]).await?.pop().unwrap_or_default())
    }
}

/// A delivery's key, its lane, and any claim on it.
type Restart = (i64, Lane, Option<Claim>);

fn revoked((key, claim): &(i64, Option<Claim>)) -> Option<Notice> {
    Some(Notice::Revoked(Queue::Webhooks, *key, (*claim)?))
}

pub async fn remove(tx: &mut Tx<'_>, of: Of, keys: &[i64], notices: &mut Vec<Notice>) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let sql = format!("DELETE FROM deliveries WHERE id IN ({}) RETURNING id, claim", of.lock(tx, "d.id", "true"));
    let removed = tx.query_batch(&Rows::ids(keys.iter().copied()), &sql).await?;
    notices.extend(removed.iter().filter_map(revoked));
    Ok(())
}

/// For the deliveries of these jobs' endings.
pub async fn give_up_pending(tx: &mut Tx<'_>, jobs: &[i64], notices: &mut Vec<Notice>) -> Result<()> {
    give_up(tx, jobs, "d.due_at IS NOT NULL", "", notices).await
}

/// For jobs that end again. The deliveries of their earlier endings are still listed, but can never be sent.
pub async fn keep_only_records(tx: &mut Tx<'_>, jobs: &[i64], notices: &mut Vec<Notice>) -> Result<()> {
    give_up(tx, jobs, "d.receiver IS NOT NULL", ", receiver = NULL, body = NULL", notices).await
}

async fn give_up(
    tx: &mut Tx<'_>,
    jobs: &[i64],
    condition: &str,
    more_changes: &str,
    notices: &mut Vec<Notice>,
) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let lock = Of::Endings.lock(tx, "d.id, d.claim", condition);
    let locked: Vec<(i64, Option<Claim>)> = tx.query_batch(&Rows::ids(jobs.iter().copied()), &lock).await?;
    notices.extend(locked.iter().filter_map(revoked));
    let sql = format!(
        "UPDATE deliveries SET state = CASE state WHEN 'pending' THEN 'failed' ELSE state END, wake_at = NULL, \
         due_at = NULL, node = NULL, claim = NULL{more_changes} WHERE id IN (SELECT id FROM v)"
    );
    tx.execute_batch(&Rows::ids(locked.iter().map(|(key, _)| *key)), &sql).await.map(drop)
}

impl Batched for DeliveryWrite {
    type Handle = EventStore;
    type Output = ();
    const SPACING: Duration = Duration::from_millis(40);

    fn bytes(&self) -> usize {
        1000
    }

    async fn run(store: &EventStore, batch: &mut [Self]) -> Result<Vec<()>> {
        let tries = |delivery: &Delivery| (delivery.failures as i64, to_json(&delivery.attempts));
        let mut writes: Vec<_> =
            batch.iter().map(|write| (write, write.delivery.as_ref().map(tries).unzip())).collect();
        writes.sort_unstable_by_key(|(write, _)| write.key);
        let rows = writes.iter().map(|(write, (failures, attempts))| {
            params![write.key, write.claim.0, write.state.as_str(), write.due, *failures, attempts.as_ref()]
        });
        let rows = Rows::new("id, claim, state, due_at, failures, attempts", rows);
        let sql = "UPDATE deliveries SET state = v.state, wake_at = v.due_at, due_at = v.due_at, node = NULL, claim = NULL, \
                   failures = coalesce(v.failures, deliveries.failures), attempts = coalesce(v.attempts, deliveries.attempts) \
                   FROM v WHERE deliveries.id = v.id AND deliveries.claim = v.claim";
        let mut tx = store.db.write().await?;
        tx.execute_batch(&rows, sql).await?;
        tx.commit().await?;
        store
            .announcer
            .announce(batch.iter().filter_map(|w| Some(Notice::WebhookDue(w.lane.clone(), w.due?))).collect());
        Ok(vec![(); batch.len()])
    }
}
