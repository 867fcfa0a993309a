//! Writing an event's webhook, in the transaction that stores the event.
//!
//! The webhook of a job's ending may be written with a claim on it, so that its first try needs no transaction of its
//! own. The runner asks for that with `JobWrite::claim_webhook`, and after the commit `Notice::Claimed` takes the row to
//! the node's scheduler of webhooks.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::append::NewEvent;
use super::deliveries::{self, StoredDelivery, Topic};
use crate::base::text::{authority, clean};
use crate::base::time::Time;
use crate::base::trace::{JobTrace, TraceParent};
use crate::domain::events::delivery::Delivery;
use crate::domain::job::Job;
use crate::domain::job::progress::ReplyKind;
use crate::domain::spec::Webhook;
use crate::domain::spec::wire::WebhookFields;
use crate::domain::upstream::Lane;
use crate::domain::view::{JobView, PARTS_IN_WEBHOOK, Stamp, WebhookEvent};
use crate::store::blobs::parts;
use crate::store::db::row::Row;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::jobs::replies;
use crate::store::{Claim, Notice, Result, Store, to_json, to_raw_json};

/// Where a webhook goes, and the queue that it waits in.
#[derive(Clone)]
pub struct Recipient {
    lane: Lane,
    sealed_fields: Vec<u8>,
}

impl Recipient {
    /// From the columns `lane` and `receiver`, which are null where there is no webhook.
    pub fn read(row: &mut Row) -> Result<Option<Recipient>> {
        let (lane, sealed_fields): (Option<Lane>, Option<Vec<u8>>) = row.read()?;
        Ok(lane.zip(sealed_fields).map(|(lane, sealed_fields)| Recipient { lane, sealed_fields }))
    }

    pub fn columns(&self) -> (&str, &Vec<u8>) {
        (&self.lane.0, &self.sealed_fields)
    }

    /// Progress has a queue of its own, so that it never delays an ending.
    pub fn for_progress(self) -> Recipient {
        Recipient { lane: Lane(format!("{} progress", self.lane.0).into()), ..self }
    }
}

/// What the column `receiver` holds.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct SealedReceiver {
    #[serde(flatten)]
    pub fields: WebhookFields,
    /// Of the job. A group's webhook has none.
    pub run: Option<u32>,
    pub trace_parent: Option<TraceParent>,
}

impl SealedReceiver {
    fn new(webhook: &Webhook, trace: Option<JobTrace>) -> SealedReceiver {
        let run = trace.map(|trace| trace.run);
        SealedReceiver { fields: webhook.fields.clone(), run, trace_parent: trace.and_then(|trace| trace.parent) }
    }
}

/// The `data` of a webhook. An ending's has more than its event's: the reply's body and the first parts.
pub enum Payload {
    AsInEvent,
    Ready(Box<RawValue>),
    /// It lacks its parts, or the body of this reply, which only the database has.
    Incomplete(Box<JobView>, Option<ReplyKind>),
}

impl Payload {
    pub fn of_ending(job: &Job, mut view: JobView) -> Payload {
        let mut missing = job.progress.response.as_ref().filter(|_| view.inlines_body()).map(|response| response.kind);
        if let Some(reply) = missing.and_then(|kind| job.reply(kind)) {
            view.set_body(reply.body.clone());
            missing = None;
        }
        if missing.is_none() && view.part_count.is_none() {
            Payload::Ready(to_raw_json(&view))
        } else {
            Payload::Incomplete(Box::new(view), missing)
        }
    }
}

/// The node that is to make a webhook's first try.
#[derive(Clone, Copy)]
pub struct WebhookClaim {
    node: i64,
    /// Of the node's lease, from before the claim was written.
    pub epoch: u64,
    pub claim: Claim,
}

pub struct NewDelivery {
    pub topic: Topic,
    pub recipient: Recipient,
    pub payload: Payload,
    /// The job was resumed, so its row in `deliveries` may be taken.
    pub follows_earlier_ending: bool,
    pub sender: Option<WebhookClaim>,
}

impl NewDelivery {
    pub fn new(topic: Topic, recipient: Recipient) -> NewDelivery {
        NewDelivery { topic, recipient, payload: Payload::AsInEvent, follows_earlier_ending: false, sender: None }
    }

    pub fn claim_for(&mut self, node: i64, epoch: u64) {
        self.sender = Some(WebhookClaim { node, epoch, claim: Claim(rand::random()) });
    }

    pub fn claim(&self) -> Option<(i64, Claim)> {
        Some((self.topic.key(), self.sender?.claim))
    }
}

pub struct ClaimedDelivery {
    pub lane: Lane,
    pub due: Time,
    pub sender: WebhookClaim,
    pub stored: StoredDelivery,
}

impl Store {
    pub(super) fn recipient(&self, tenant: &str, webhook: &Webhook, trace: Option<JobTrace>) -> Recipient {
        let lane = Lane::new(tenant, &clean(authority(&webhook.receiver.url)));
        Recipient { lane, sealed_fields: self.sealer.seal(&SealedReceiver::new(webhook, trace)) }
    }

    pub(super) async fn insert_deliveries(
        &self,
        tx: &mut Tx<'_>,
        events: &[&NewEvent],
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let mut owed = Vec::new();
        for (event, new) in events.iter().filter_map(|event| Some((event, event.webhook.as_ref()?))) {
            let stored = StoredDelivery {
                key: new.topic.key(),
                job_id: event.job,
                record: to_json(&Delivery::new(event.id.clone(), event.kind)),
                receiver: new.recipient.sealed_fields.clone(),
                body: self.webhook_body(tx, event, new).await?,
            };
            owed.push((new, event.at, stored));
        }
        let reruns = owed.iter().filter(|(new, ..)| new.follows_earlier_ending);
        let reruns: Vec<i64> = reruns.map(|(.., stored)| stored.key).collect();
        deliveries::archive(tx, &reruns, notices).await?;

        let rows = owed.iter().map(|(new, at, StoredDelivery { key, record, receiver, body, .. })| {
            let lane = &new.recipient.lane;
            let (node, claim) = new.sender.map(|sender| (sender.node, sender.claim.0)).unzip();
            params![*key, lane.tenant(), &*lane.0, *at, node, claim, record, receiver, &body[..]]
        });
        let rows = Rows::new("id, tenant, lane, due_at, node, claim, record, receiver, body", rows);
        let insert = format!(
            "INSERT INTO deliveries \
             (id, version, tenant, lane, state, created_at, wake_at, due_at, node, claim, record, receiver, body) \
             SELECT id, 3, tenant, lane, 'pending', due_at, CASE WHEN claim IS NULL THEN due_at END, due_at, \
             node, claim, record, receiver, body FROM v WHERE true ON CONFLICT DO NOTHING"
        );
        tx.execute_batch(&rows, &insert).await?;
        notices.extend(owed.into_iter().map(|(new, due, stored)| {
            let lane = new.recipient.lane.clone();
            match new.sender {
                Some(sender) => Notice::Claimed(Box::new(ClaimedDelivery { lane, due, sender, stored })),
                None => Notice::WebhookDue(lane, due),
            }
        }));
        Ok(())
    }

    async fn webhook_body(&self, tx: &mut Tx<'_>, event: &NewEvent, new: &NewDelivery) -> Result<Bytes> {
        let completed;
        let data = match &new.payload {
            Payload::AsInEvent => &event.data,
            Payload::Ready(data) => data,
            Payload::Incomplete(view, missing) => {
                let mut view = view.clone();
                if let Some(kind) = missing {
                    view.set_body(replies::body(tx, &self.sealer, new.topic.key(), *kind).await?);
                }
                if view.part_count.is_some() {
                    view.set_parts(parts::describe(tx, new.topic.key(), PARTS_IN_WEBHOOK).await?, &self.public_url);
                }
                completed = to_raw_json(&view);
                &completed
            }
        };
        Ok(to_json(&WebhookEvent { kind: event.kind.as_str(), timestamp: Stamp(event.at), data }).into())
    }
}
