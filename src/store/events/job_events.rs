//! The events of jobs, with all that goes with them in a job's write: deliveries, and the endings of groups.

use std::collections::HashSet;

use super::append::{self, NewEvent};
use super::deliveries::{self, Of};
use super::groups::GroupChanges;
use super::outbox::{self, NewDelivery};
use super::stored::DeliveryClaim;
use crate::base::text::clean;
use crate::domain::events::delivery::{Attempt, Delivery};
use crate::domain::events::message::Message;
use crate::domain::job::Job;
use crate::domain::keywords::EventType;
use crate::domain::upstream::Lane;
use crate::domain::view::Event;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Claim, Notice, Result, to_raw_json};

pub struct JobEvent {
    job: i64,
    pub event: NewEvent,
    /// The job's webhook is told of progress. This event says all that an earlier one of those would.
    outdates_progress: bool,
    follows_earlier_ending: bool,
    /// A commit that held it has seemed to fail, and may have landed all the same.
    pub is_in_doubt: bool,
}

impl JobEvent {
    pub fn new(sealer: &Sealer, tenant: &str, job: &Job, event: &Event, messages: Vec<Message>) -> JobEvent {
        let delivery = |Message { notify, lane, target, body }| {
            let mut delivery = Delivery { notify, ..Delivery::new(event.id.clone(), event.kind) };
            if let Err(why) = &target {
                let error = Some(clean(&format!("cannot be rendered: {why}")));
                delivery.attempts.push(Attempt { at: event.at, code: None, error });
            }
            let (lane, receiver) = (Lane::new(tenant, &lane), target.ok().map(|target| sealer.seal(&target)));
            NewDelivery { job: Some(job.id), group: None, at: event.at, delivery, lane, receiver, body, sender: None }
        };
        JobEvent {
            job: job.id.key,
            outdates_progress: job.spec.webhook.as_ref().is_some_and(|webhook| webhook.wants(EventType::JobProgress)),
            follows_earlier_ending: event.job.state.has_ended() && event.job.run > 1,
            is_in_doubt: false,
            event: NewEvent {
                tenant: tenant.into(),
                id: event.id.clone(),
                kind: event.kind,
                at: event.at,
                job: Some(job.id),
                group: job.spec.public.group.clone(),
                data: to_raw_json(&event.job),
                deliveries: messages.into_iter().map(delivery).collect(),
            },
        }
    }

    pub fn claim_deliveries(&mut self, node: i64, epoch: u64) {
        for new in self.event.deliveries.iter_mut().filter(|new| new.receiver.is_some()) {
            new.sender = Some(DeliveryClaim { node, epoch, claim: Claim(rand::random()) });
        }
    }
}

/// The last step of a write, which has these jobs locked. `resumed` jobs give up the deliveries of their last ending.
pub async fn publish(
    tx: &mut Tx<'_>,
    mut events: Vec<&JobEvent>,
    resumed: &[i64],
    groups: GroupChanges,
    notices: &mut Vec<Notice>,
) -> Result<()> {
    drop_published(tx, &mut events).await?;
    let jobs_where = |holds: fn(&JobEvent) -> bool| -> Vec<i64> {
        events.iter().filter(|event| holds(event)).map(|event| event.job).collect()
    };
    deliveries::remove(tx, Of::Progress, &jobs_where(|event| event.outdates_progress), notices).await?;
    deliveries::remove(tx, Of::Groups, &groups.reopened, notices).await?;
    deliveries::give_up_pending(tx, resumed, notices).await?;
    deliveries::keep_only_records(tx, &jobs_where(|event| event.follows_earlier_ending), notices).await?;
    let in_order: Vec<_> = events.iter().map(|event| &event.event).chain(&groups.endings).collect();
    append::publish(tx, &in_order, notices).await
}

/// A job that keeps its claim can be written twice, when the answer to a commit was lost. Its event is stored once.
async fn drop_published(tx: &mut Tx<'_>, events: &mut Vec<&JobEvent>) -> Result<()> {
    let in_doubt = events.iter().filter(|event| event.is_in_doubt).map(|event| params![event.job, &event.event.id]);
    let rows = Rows::new("job_id, id", in_doubt);
    let sql = "SELECT e.job_id FROM v CROSS JOIN events e WHERE e.job_id = v.job_id AND e.id = v.id";
    let published: HashSet<i64> = tx.query_batch(&rows, sql).await?.into_iter().collect();
    let twice = events.extract_if(.., |event| published.contains(&event.job));
    let unsent: Vec<_> = twice.flat_map(|event| &event.event.deliveries).collect();
    outbox::release(tx, &unsent).await
}
