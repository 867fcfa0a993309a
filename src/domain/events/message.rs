//! What is sent for an event. A message is rendered once, and stored with its event, so that every try is the same.

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use url::Url;
use utoipa::ToSchema;

use super::target::Target;
use crate::base::text::{authority, clean};
use crate::base::time::Time;
use crate::base::trace::JobTrace;
use crate::domain::keywords::EventType;
use crate::domain::links::Links;
use crate::domain::spec::Webhook;
use crate::domain::view::{JobView, Stamp};

pub struct Message {
    /// The index of its entry in `notify`. A webhook has none.
    pub notify: Option<u32>,
    /// The name of the lane that it waits in.
    pub lane: String,
    /// Or why it cannot be rendered.
    pub target: Result<Target, String>,
    /// That of a webhook.
    pub body: Bytes,
}

impl Message {
    pub fn of_notify(index: u32, rendered: Result<(Url, Target), String>) -> Message {
        let lane = rendered.as_ref().map(|(url, _)| lane_name(url)).unwrap_or_default();
        Message { notify: Some(index), lane, target: rendered.map(|(_, target)| target), body: Bytes::new() }
    }

    pub fn webhook(webhook: &Webhook, trace: JobTrace, kind: EventType, body: Bytes) -> Message {
        let lane = webhook.url().as_ref().map(lane_name).unwrap_or_default();
        Message {
            notify: None,
            // Progress has a lane of its own, so that it never delays an ending.
            lane: if kind == EventType::JobProgress { lane + " progress" } else { lane },
            target: Ok(Target::new(webhook.fields.clone(), Some(trace))),
            body,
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
    /// For the ending of a job whose webhook asks for them. They last for 7 days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<&'a Links>,
}

pub fn webhook_body(kind: EventType, at: Time, data: &impl Serialize, links: Option<&Links>) -> Bytes {
    let data = serde_json::value::to_raw_value(data).expect("views have string keys");
    let event = WebhookEvent { kind: kind.as_str(), timestamp: Stamp(at), data: &data, links };
    serde_json::to_vec(&event).expect("an event is plain JSON").into()
}
