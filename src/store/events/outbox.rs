//! Writing an event's deliveries, in the transaction that stores the event.
//!
//! Those of a job's ending may be written with a claim on them, so that their first try needs no transaction of its
//! own. The runner asks for that with `JobWrite::claim_deliveries`, and after the commit `Notice::Claimed` takes each row
//! to the node's scheduler of webhooks.

use std::collections::HashMap;

use bytes::Bytes;

use super::stored::{ClaimedDelivery, DeliveryClaim, StoredDelivery};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::delivery::Delivery;
use crate::domain::keywords::DeliveryState;
use crate::domain::upstream::Lane;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::queue::claims::RELEASED;
use crate::store::{Notice, Result, to_json};

/// A message, ready to be written.
pub struct NewDelivery {
    pub job: Option<JobId>,
    pub group: Option<i64>,
    pub at: Time,
    pub delivery: Delivery,
    pub lane: Lane,
    /// A sealed `Target`. Without one there is nothing to send, and the delivery has failed.
    pub receiver: Option<Vec<u8>>,
    pub body: Bytes,
    pub sender: Option<DeliveryClaim>,
}

pub async fn insert(tx: &mut Tx<'_>, deliveries: &[&NewDelivery], notices: &mut Vec<Notice>) -> Result<()> {
    const COLUMNS: &str = "tenant, job_id, group_id, event_id, type, notify, created_at, lane, state, wake_at, due_at, \
                           node, claim, failures, attempts, receiver, body";
    let attempts: Vec<_> = deliveries.iter().map(|new| to_json(&new.delivery.attempts)).collect();
    let rows = deliveries.iter().zip(&attempts).map(|(new, attempts)| {
        let NewDelivery { job, group, at, delivery, lane, receiver, body, sender } = new;
        let due = receiver.is_some().then_some(*at);
        let state = if due.is_some() { DeliveryState::Pending } else { DeliveryState::Failed };
        let (node, claim) = sender.map(|sender| (sender.node, sender.claim.0)).unzip();
        params![
            lane.tenant(),
            job.map(|job| job.key),
            *group,
            &delivery.event_id,
            delivery.kind.as_str(),
            delivery.notify,
            *at,
            &*lane.0,
            state.as_str(),
            due.filter(|_| claim.is_none()),
            due,
            node,
            claim,
            0_i64,
            attempts,
            receiver.as_ref(),
            &body[..]
        ]
    });
    let insert = format!("INSERT INTO deliveries ({COLUMNS}) SELECT * FROM v RETURNING claim, id");
    let inserted: Vec<(Option<i64>, i64)> = tx.query_batch(&Rows::new(COLUMNS, rows), &insert).await?;
    let keys: HashMap<_, _> = inserted.into_iter().collect();
    notices.extend(deliveries.iter().filter_map(|new| {
        let (receiver, lane) = (new.receiver.as_ref()?, new.lane.clone());
        let Some(sender) = new.sender else { return Some(Notice::WebhookDue(lane, new.at)) };
        let stored = StoredDelivery {
            key: keys[&Some(sender.claim.0)],
            job_id: new.job,
            delivery: new.delivery.clone(),
            receiver: receiver.clone(),
            body: new.body.clone(),
        };
        Some(Notice::Claimed(Box::new(ClaimedDelivery { lane, due: new.at, sender, stored })))
    }));
    Ok(())
}

/// For deliveries whose commit seemed to fail. If it landed all the same, nobody was told to send them.
pub async fn release(tx: &mut Tx<'_>, deliveries: &[&NewDelivery]) -> Result<()> {
    let claims: Vec<_> = deliveries.iter().filter_map(|new| Some(params![new.job?.key, new.sender?.claim.0])).collect();
    let sql = format!(
        "UPDATE deliveries SET {RELEASED} FROM v WHERE deliveries.job_id = v.job_id AND deliveries.claim = v.claim"
    );
    tx.execute_batch(&Rows::new("job_id, claim", claims), &sql).await.map(drop)
}
