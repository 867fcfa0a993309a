//! What is stored of a message for its tries.

use serde::{Deserialize, Serialize};

use crate::base::trace::{JobTrace, TraceParent};
use crate::domain::spec::wire::WebhookFields;

/// Where a message goes, and with what. This is a stored format, and is sealed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub fields: WebhookFields,
    /// Of the job. A group's webhook has none.
    pub run: Option<u32>,
    pub trace_parent: Option<TraceParent>,
    /// For an entry of `notify`.
    pub request: Option<OwnRequest>,
}

/// What a request of the caller's own making has besides a URL and headers. Its body may hold vars, so it is sealed too.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct OwnRequest {
    pub method: String,
    pub body: Option<String>,
    pub credential: Option<String>,
    pub timeout: Option<f64>,
}

impl Target {
    pub fn new(fields: WebhookFields, trace: Option<JobTrace>) -> Target {
        let (run, trace_parent) = (trace.map(|trace| trace.run), trace.and_then(|trace| trace.parent));
        Target { fields, run, trace_parent, request: None }
    }
}
