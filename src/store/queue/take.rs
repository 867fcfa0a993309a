//! Claiming due rows, and giving them back.

use std::collections::HashMap;

use super::QueueStore;
use super::claims::{Claim, ClaimOrder, Claimable, Claimed, Queue, RELEASED, release};
use crate::base::time::Time;
use crate::domain::upstream::{Lane, Priority};
use crate::store::Result;
use crate::store::db::distinct::distinct;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::upstreams::state;

impl QueueStore {
    /// Gives one answer for each order, in their sequence. It takes the same few statements however many there are.
    pub async fn claim<T: Claimable>(&self, orders: &[ClaimOrder], node: i64, claim: Claim) -> Result<Vec<Claimed<T>>> {
        let (table, priority) = (T::QUEUE.table(), T::QUEUE.priority());
        let rows =
            orders.iter().map(|order| params![&*order.lane.0, order.priority as i64, order.count as i64, order.due_by]);
        let ordered = Rows::new("lane, priority, most, due_by", rows);
        let mut tx = self.db.write().await?;
        let mut due = lock_due_rows::<T>(&mut tx, &ordered).await?;
        let next_due_times = format!(
            "SELECT v.lane, v.priority, (SELECT wake_at FROM {table} q WHERE lane = v.lane AND {priority} = v.priority \
             AND wake_at > v.due_by ORDER BY wake_at LIMIT 1) FROM v"
        );
        let later: HashMap<(Lane, Priority), Option<Time>> =
            tx.query_batch(&ordered, &next_due_times).await?.into_iter().collect();
        // A node that has the database to itself knows of every change that it makes.
        let mut upstreams = match T::QUEUE {
            Queue::Jobs if tx.is_shared() => {
                let lanes: Vec<Lane> = due.keys().map(|(lane, _)| lane.clone()).collect();
                state::stored(&mut tx, &lanes).await?
            }
            _ => HashMap::new(),
        };

        let mut answers = Vec::new();
        for order in orders {
            let tier = (order.lane.clone(), order.priority);
            let mut rows = due.remove(&tier).unwrap_or_default();
            rows.sort_unstable_by_key(|(key, due, _)| (*due, *key));
            let next_due = match last_that_fits(&rows, order) {
                Some(last) => {
                    rows.truncate(last + 1);
                    Some(rows[last].1)
                }
                None => later.get(&tier).copied().flatten(),
            };
            answers.push(Claimed { rows, next_due, upstream: upstreams.remove(&order.lane) });
        }
        let keys = answers.iter().flat_map(|answer| &answer.rows).map(|(key, ..)| params![*key, node, claim.0]);
        let taken = Rows::new("id, node, claim", keys);
        let take =
            format!("UPDATE {table} SET wake_at = NULL, node = v.node, claim = v.claim FROM v WHERE {table}.id = v.id");
        tx.execute_batch(&taken, &take).await?;
        tx.commit().await.map(|()| answers)
    }

    /// Those of the rows that still bear these claims, each with its due time. Nothing is written.
    pub async fn read_claimed<T: Claimable>(&self, rows: &[(i64, Claim)]) -> Result<HashMap<(i64, Claim), (Time, T)>> {
        let sql =
            format!("SELECT q.id, q.claim, q.due_at, {} q.id IN (SELECT id FROM v) AND q.claim IS NOT NULL", T::SELECT);
        let mut tx = self.db.read().await?;
        let read = tx.query_batch(&Rows::ids(rows.iter().map(|(key, _)| *key)), &sql).await?;
        tx.commit().await.map(|()| read.into_iter().collect())
    }

    pub async fn release(&self, queue: Queue, rows: &[(i64, Claim)]) -> Result<()> {
        let mut tx = self.db.write().await?;
        release(&mut tx, queue, rows).await?;
        tx.commit().await
    }

    /// For a claim that ended in an error, and so may or may not have been committed.
    pub async fn release_claim(&self, queue: Queue, node: i64, claim: Claim) -> Result<()> {
        let sql = format!("UPDATE {} SET {RELEASED} WHERE node = $1 AND claim = $2", queue.table());
        self.db.execute(&sql, &params![node, claim.0]).await.map(drop)
    }

    /// Each lane and priority that has an unclaimed row due by then, whichever node wrote it, with the earliest such time.
    pub async fn due_lanes(&self, queue: Queue, due_by: Time) -> Result<Vec<(Lane, Priority, Time)>> {
        let (table, priority) = (queue.table(), queue.priority());
        let priorities = Priority::ALL.map(|each| format!("SELECT CAST({} AS bigint) AS priority", each as i64));
        let sql = format!(
            "{} SELECT * FROM (SELECT value, p.priority, (SELECT wake_at FROM {table} q WHERE lane = hops.value \
             AND {priority} = p.priority AND wake_at IS NOT NULL ORDER BY wake_at LIMIT 1) AS due \
             FROM hops CROSS JOIN ({}) p WHERE value IS NOT NULL) earliest WHERE due <= $1",
            distinct(table, "lane", "wake_at IS NOT NULL"),
            priorities.join(" UNION ALL "),
        );
        self.db.query(&sql, &params![due_by]).await
    }
}

/// The earliest due rows for each order: at least as many as it asks for, if it has them.
async fn lock_due_rows<T: Claimable>(
    tx: &mut Tx<'_>,
    ordered: &Rows<'_>,
) -> Result<HashMap<(Lane, Priority), Vec<(i64, Time, T)>>> {
    let (table, priority) = (T::QUEUE.table(), T::QUEUE.priority());
    let select = format!("SELECT q.lane, {priority}, q.id, q.wake_at, {}", T::SELECT);
    let earliest = format!(
        "q.lane = v.lane AND {priority} = v.priority AND q.wake_at <= v.due_by \
         ORDER BY q.wake_at, q.id"
    );
    let sql = tx.first_of_each(table, &select, &earliest, "FOR UPDATE OF q SKIP LOCKED");
    let mut by_order: HashMap<_, Vec<_>> = HashMap::new();
    for (tier, key, due, stored) in tx.query_batch::<((Lane, Priority), i64, Time, T)>(ordered, &sql).await? {
        by_order.entry(tier).or_default().push((key, due, stored));
    }
    Ok(by_order)
}

/// The index of the row that fills the order, if any does.
fn last_that_fits<T: Claimable>(rows: &[(i64, Time, T)], order: &ClaimOrder) -> Option<usize> {
    let mut bytes = 0;
    rows.iter().enumerate().position(|(index, (_, _, stored))| {
        bytes += stored.bytes();
        index + 1 >= order.count || bytes >= order.bytes
    })
}
