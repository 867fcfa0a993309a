//! All that changes as a job runs. This is a stored format: add fields with defaults, and rename none.

use serde::{Deserialize, Serialize};

use crate::domain::history::History;
use crate::domain::json::Json;
use crate::domain::keywords::{Failure, Outcome, State};
use crate::domain::time::Time;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub state: State,
    pub run: u32,
    /// When the clock of `max_wait` started. Absent while the job waits for a place under `max_active_jobs`.
    pub since: Option<Time>,
    /// When the next request is to go out. An ended job has one while it owes the upstream a cancel.
    pub due: Option<Time>,
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub tries: Tries,
    /// Set just before a submit is sent, and cleared with its outcome.
    pub submitting_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub submission: Submission,
    pub remote_id: Option<String>,
    pub poll_link: Option<PollLink>,
    /// The code of the latest poll reply that was pending or terminal.
    pub last_good_code: Option<u16>,
    pub last_status: Option<String>,
    pub etag: Option<String>,
    pub response: Option<Response>,
    /// Of the stored poll reply, so that an unchanged one is not written again.
    pub poll_digest: Option<u64>,
    pub outcome: Option<Outcome>,
    /// While fetching, the upstream's reason for a failed or canceled outcome.
    pub error: Option<Failure>,
    pub finished_at: Option<Time>,
    pub fetching: Option<Fetching>,
    #[serde(skip_serializing_if = "is_default")]
    pub part_count: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub part_bytes: u64,
    pub upstream_cancel: Option<UpstreamCancel>,
    pub history: History,
}

impl Default for Progress {
    fn default() -> Progress {
        Progress {
            state: State::Polling,
            run: 1,
            since: None,
            due: None,
            attempts: 0,
            tries: Tries::default(),
            submitting_since: None,
            submission: Submission::NotTaken,
            remote_id: None,
            poll_link: None,
            last_good_code: None,
            last_status: None,
            etag: None,
            response: None,
            poll_digest: None,
            outcome: None,
            error: None,
            finished_at: None,
            fetching: None,
            part_count: 0,
            part_bytes: 0,
            upstream_cancel: None,
            history: History::default(),
        }
    }
}

impl Progress {
    pub fn is_queued(&self) -> bool {
        self.state == State::Submitting && self.since.is_none()
    }

    pub fn had_good_reply(&self) -> bool {
        self.submission == Submission::Accepted || self.last_good_code.is_some()
    }

    pub fn elapsed(&self, now: Time) -> f64 {
        self.since.map_or(0.0, |since| self.finished_at.unwrap_or(now).since(since).max(0.0))
    }
}

/// Failures in a row of one request.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    pub failures: u32,
    /// How many of the failures were throttled replies.
    pub throttled: u32,
    /// The credential was renewed after a 401, and has not been accepted since.
    pub renewed: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Submission {
    #[default]
    NotTaken,
    MaybeTaken,
    Accepted,
}

/// A poll URL that came from a reply's header.
#[derive(Clone, Serialize, Deserialize)]
pub struct PollLink {
    pub url: String,
    pub from_location: bool,
    /// It is the `Location` of a 202 submit reply, where the result itself may be the first thing to appear.
    pub promises_result: bool,
}

/// The replies that a job keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Submit = 0,
    /// The latest pending or terminal poll reply.
    Poll = 1,
    /// The latest poll reply that was neither.
    Other = 2,
}

/// The reply that the job shows as its `response`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Response {
    pub slot: Slot,
    pub code: u16,
    pub content_type: Option<String>,
    pub size: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpstreamCancel {
    /// Asked for in mid-submit: it is owed once the reply names the job.
    AwaitingSubmit,
    OwedSince(Time),
    Sent,
}

/// An entry of `fetch`, and an item of its `for_each`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub entry: u32,
    pub item: u32,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fetching {
    /// The first source that has not been opened.
    pub next: Source,
    pub open: Vec<Download>,
    pub lost: u32,
    /// The most exact reason for a lost part.
    pub loss: Option<Failure>,
}

/// The page of a source that is to be fetched next.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Download {
    pub source: Source,
    pub page: u32,
    pub cursor: Option<Json>,
    pub previous_url: Option<String>,
    /// Digests of the cursors so far, so that a cycle of pages ends.
    pub seen: Vec<u64>,
    pub tries: Tries,
    pub first_tried: Option<Time>,
    pub due: Time,
}

/// A fetched page.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub source: Source,
    pub page: u32,
    pub name: String,
    pub item: Option<Json>,
    pub code: u16,
    pub content_type: Option<String>,
    pub size: u64,
}
