//! A delivery as it is claimed for a try.

use bytes::Bytes;

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::delivery::Delivery;
use crate::domain::upstream::Lane;
use crate::store::Result;
use crate::store::db::row::{FromRow, Row};
use crate::store::queue::claims::{Claim, Claimable, Queue};

/// What a try needs.
#[derive(Clone)]
pub struct StoredDelivery {
    pub key: i64,
    /// `None` for a group's webhook.
    pub job_id: Option<JobId>,
    pub delivery: Delivery,
    pub(super) receiver: Vec<u8>,
    pub body: Bytes,
}

impl FromRow for StoredDelivery {
    fn from_row(row: &mut Row) -> Result<StoredDelivery> {
        let (key, job, salt, delivery, receiver, body): (_, Option<i64>, Option<i64>, _, _, _) = row.read()?;
        Ok(StoredDelivery {
            key,
            job_id: job.zip(salt).map(|(key, salt)| JobId { key, salt }),
            delivery,
            receiver,
            body,
        })
    }
}

impl Claimable for StoredDelivery {
    const QUEUE: Queue = Queue::Webhooks;
    const SELECT: &str = "q.id, q.job_id, (SELECT salt FROM jobs WHERE id = q.job_id), q.event_id, q.type, q.notify, \
                          q.failures, q.attempts, q.receiver, q.body FROM deliveries q WHERE";

    fn bytes(&self) -> usize {
        200 * (1 + self.delivery.attempts.len()) + self.receiver.len() + self.body.len()
    }
}

/// The node that is to make the first try of an event's deliveries.
#[derive(Clone, Copy)]
pub struct DeliveryClaim {
    pub node: i64,
    /// Of the node's lease, from before the claim was written.
    pub epoch: u64,
    pub claim: Claim,
}

pub struct ClaimedDelivery {
    pub lane: Lane,
    pub due: Time,
    pub sender: DeliveryClaim,
    pub stored: StoredDelivery,
}
