//! What is sent for an event. A message is rendered once, and stored with its event, so that every try is the same.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;
use utoipa::ToSchema;

use crate::base::text::{authority, clean};
use crate::base::time::Time;
use crate::base::trace::{JobTrace, TraceParent};
use crate::domain::keywords::EventType;
use crate::domain::spec::Webhook;
use crate::domain::spec::wire::WebhookFields;
use crate::domain::view::{JobView, Stamp};

/// Where a message goes, and with what. This is a stored format, and is sealed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub fields: WebhookFields,
    /// Of the job. A group's webhook has none.
    pub run: Option<u32>,
    pub trace_parent: Option<TraceParent>,
}

impl Target {
    pub fn new(fields: WebhookFields, trace: Option<JobTrace>) -> Target {
        Target { fields, run: trace.map(|trace| trace.run), trace_parent: trace.and_then(|trace| trace.parent) }
    }
}

pub struct Message {
    /// The name of the lane that it waits in.
    pub lane: String,
    pub target: Target,
    pub body: Bytes,
}

impl Message {
    pub fn webhook(webhook: &Webhook, trace: JobTrace, kind: EventType, at: Time, job: &JobView) -> Message {
        let lane = lane_name(&webhook.receiver.url);
        Message {
            // Progress has a lane of its own, so that it never delays an ending.
            lane: if kind == EventType::JobProgress { lane + " progress" } else { lane },
            target: Target::new(webhook.fields.clone(), Some(trace)),
            body: webhook_body(kind, at, job),
        }
    }
}

pub fn lane_name(receiver: &Url) -> String {
    clean(authority(receiver))
}

/// What polld POSTs to `webhook.url`.
#[derive(Serialize, ToSchema)]
pub struct WebhookEvent<'a> {
    /// `job.succeeded`, `job.failed`, `job.canceled` or `job.timed_out`, or `job.progress` if it was asked for.
    /// A group's webhook gets `group.ended`, with the group as its `data`.
    #[serde(rename = "type")]
    #[schema(example = "job.succeeded")]
    pub kind: &'a str,
    /// When it happened.
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Stamp,
    #[schema(value_type = JobView)]
    pub data: &'a RawValue,
}

pub fn webhook_body(kind: EventType, at: Time, data: &impl Serialize) -> Bytes {
    let data = serde_json::value::to_raw_value(data).expect("views have string keys");
    let event = WebhookEvent { kind: kind.as_str(), timestamp: Stamp(at), data: &data };
    serde_json::to_vec(&event).expect("an event is plain JSON").into()
}
