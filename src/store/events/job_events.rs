//! The events of jobs, with all that goes with them in a job's write: webhooks, held progress and groups' endings.

use std::collections::HashSet;

use super::append::NewEvent;
use super::deliveries::{self, Topic};
use super::groups::GroupChanges;
use super::outbox::{NewDelivery, Payload};
use super::progress_events;
use crate::domain::job::Job;
use crate::domain::keywords::EventType;
use crate::domain::view::Event;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::queue::claims;
use crate::store::{Notice, Queue, Result, Store, to_raw_json};

pub struct JobEvent {
    job: i64,
    pub event: NewEvent,
    has_progress: bool,
    /// A commit that held it has seemed to fail, and may have landed all the same.
    pub is_in_doubt: bool,
}

impl JobEvent {
    fn is_progress(&self) -> bool {
        self.event.kind == EventType::JobProgress
    }
}

impl Store {
    pub(in crate::store) fn job_event(&self, tenant: &str, job: &Job, event: &Event) -> JobEvent {
        let key = job.id.key;
        let webhook = job.spec.webhook.as_ref().filter(|webhook| webhook.wants(event.kind)).map(|webhook| {
            let recipient = self.recipient(tenant, webhook, Some(job.progress.trace(job.id)));
            match event.kind {
                EventType::JobProgress => NewDelivery::new(Topic::Progress(key), recipient.for_progress()),
                _ => NewDelivery {
                    payload: Payload::of_ending(job, event.job.clone()),
                    follows_earlier_ending: event.job.run > 1,
                    ..NewDelivery::new(Topic::Ending(key), recipient)
                },
            }
        });
        let event = NewEvent {
            tenant: tenant.into(),
            id: event.id.clone(),
            kind: event.kind,
            at: event.at,
            job: Some(job.id),
            group: job.spec.public.group.clone(),
            data: to_raw_json(&event.job),
            webhook,
        };
        JobEvent { job: key, event, has_progress: job.spec.progress.is_some(), is_in_doubt: false }
    }

    /// The last step of a write, which has these jobs locked. `resumed` jobs give up the webhook of their last ending.
    pub(in crate::store) async fn publish_job_events(
        &self,
        tx: &mut Tx<'_>,
        mut events: Vec<&JobEvent>,
        resumed: &[i64],
        groups: GroupChanges,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        drop_published(tx, &mut events).await?;
        // A job's latest event says all that an earlier change of its progress would, and nothing may follow its ending.
        let with_progress: Vec<i64> = events.iter().filter(|event| event.has_progress).map(|event| event.job).collect();
        progress_events::drop_held(tx, &with_progress).await?;
        let (progress, endings): (Vec<_>, Vec<_>) = events.into_iter().partition(|event| event.is_progress());
        let progress = progress.into_iter().map(|change| (change.job, &change.event)).collect();
        let progress = progress_events::hold_back(tx, progress).await?;

        let ended_with_progress =
            endings.iter().filter(|ending| ending.has_progress).map(|ending| Topic::Progress(ending.job));
        let replaced = progress.iter().filter_map(|event| Some(event.webhook.as_ref()?.topic));
        let outdated: Vec<_> = ended_with_progress.chain(replaced).chain(groups.reopened).collect();
        deliveries::remove(tx, outdated, notices).await?;
        deliveries::give_up_pending(tx, resumed, notices).await?;

        let endings = endings.into_iter().map(|ending| &ending.event);
        let in_order: Vec<_> = progress.into_iter().chain(endings).chain(&groups.endings).collect();
        self.publish(tx, &in_order, notices).await
    }
}

/// A job that keeps its claim can be written twice, when the answer to a commit was lost. Its event is stored once.
async fn drop_published(tx: &mut Tx<'_>, events: &mut Vec<&JobEvent>) -> Result<()> {
    let in_doubt = events.iter().filter(|event| event.is_in_doubt).map(|event| params![event.job, &event.event.id]);
    let rows = Rows::new("job_id, id", in_doubt);
    let sql = "SELECT e.job_id FROM v CROSS JOIN events e WHERE e.job_id = v.job_id AND e.id = v.id";
    let published: HashSet<i64> = tx.query_batch(&rows, sql).await?.into_iter().collect();
    let twice = events.extract_if(.., |event| published.contains(&event.job));
    // Nobody was told to send these webhooks.
    let unheard: Vec<_> = twice.filter_map(|event| event.event.webhook.as_ref()?.claim()).collect();
    claims::release(tx, Queue::Webhooks, &unheard).await
}
