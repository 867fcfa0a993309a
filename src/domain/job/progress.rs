//! All that changes as a job runs. This is a stored format: add fields with defaults, and rename none.

use serde::{Deserialize, Serialize};

use super::callback::Callback;
use super::history::History;
use super::stage::{Ended, Stage, Tries, UpstreamCancel, is_default};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::base::trace::{JobTrace, TraceParent};
use crate::domain::http::cookies::CookieJar;
use crate::domain::input::scalar_text;
use crate::domain::keywords::{Failure, Outcome, State};
use crate::domain::spec::wire::{Strings, Values};
use crate::formats::json::Json;

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "state")]
    pub stage: Stage,
    /// 1, plus 1 for each resume or rerun.
    pub run: u32,
    /// The run with which the present work began, unless that was the first.
    pub latest_rerun: Option<u32>,
    pub own_naming: Option<OwnNaming>,
    /// When the clock of `max_wait` last started. It has not for a job that is queued.
    pub since: Option<Time>,
    /// This run's polls that were judged pending or terminal.
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Start,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: Turn,
    #[serde(default)]
    pub remote: Remote,
    pub retrying: Option<Retrying>,
    pub last_told: Option<LastTold>,
    pub response: Option<ShownReply>,
    /// Set while `response` is that of an earlier run.
    pub earlier_result: Option<EarlierResult>,
    /// The stored replies that are not of the work which the job now names. All others are current. No expression sees
    /// these, though one may still be the job's `response`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated_replies: Vec<ReplyKind>,
    /// Of the stored poll reply, so that an unchanged one is not written again.
    pub poll_digest: Option<u64>,
    /// The size of that reply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub poll_bytes: u64,
    /// The sizes of the replies to the steps and the submit, added up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_bytes: u64,
    /// This run's parts, the kept poll replies included. Callers see [`Progress::part_count`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub parts: Tally,
    /// The poll replies that are kept as parts. A resume of the same work goes on from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_replies: Tally,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeping: Keeping,
    pub earlier_parts: Option<EarlierParts>,
    pub callback: Option<Callback>,
    /// A callback came before there was anything to poll.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_called_back: bool,
    #[serde(default, skip_serializing_if = "CookieJar::is_empty")]
    pub cookies: CookieJar,
    /// That of the registration.
    pub trace_parent: Option<TraceParent>,
    pub history: History,
}

impl Progress {
    pub fn new(stage: Stage, since: Option<Time>) -> Progress {
        Progress {
            stage,
            run: 1,
            latest_rerun: None,
            own_naming: None,
            since,
            attempts: 0,
            start: Start::default(),
            turn: Turn::default(),
            remote: Remote::default(),
            retrying: None,
            last_told: None,
            response: None,
            earlier_result: None,
            outdated_replies: Vec::new(),
            poll_digest: None,
            poll_bytes: 0,
            start_bytes: 0,
            parts: Tally::default(),
            kept_replies: Tally::default(),
            keeping: Keeping::default(),
            earlier_parts: None,
            callback: None,
            was_called_back: false,
            cookies: CookieJar::default(),
            trace_parent: None,
            history: History::default(),
        }
    }

    /// Stands in for a damaged row, of which only the state is known.
    pub fn unreadable(state: State, created_at: Time) -> Progress {
        Progress::new(Stage::empty(state, created_at), None)
    }

    pub fn trace(&self, job_id: JobId) -> JobTrace {
        JobTrace { job_id, run: self.run, parent: self.trace_parent }
    }

    pub fn state(&self) -> State {
        match &self.stage {
            Stage::Queued | Stage::Starting(_) => State::Submitting,
            Stage::Polling(_) => State::Polling,
            Stage::Fetching(_) => State::Fetching,
            Stage::Ended(ended) => ended.state,
        }
    }

    /// When the next request is to go out.
    pub fn due(&self) -> Option<Time> {
        match &self.stage {
            Stage::Queued => None,
            Stage::Starting(starting) => Some(starting.due),
            Stage::Polling(polling) => Some(polling.due),
            Stage::Fetching(fetching) => Some(fetching.due),
            Stage::Ended(ended) => match ended.cancel.as_ref()? {
                UpstreamCancel::AwaitingSubmit { until } => Some(*until),
                UpstreamCancel::Owed { due, .. } => Some(*due),
                UpstreamCancel::Sent => None,
            },
        }
    }

    pub fn ended(&self) -> Option<&Ended> {
        if let Stage::Ended(ended) = &self.stage { Some(ended) } else { None }
    }

    pub fn expected_at(&self) -> Option<Time> {
        if let Stage::Polling(polling) = &self.stage { polling.expected_at } else { None }
    }

    /// Whether the job is polling or downloading, and so has no use for its steps and its submit.
    pub fn is_past_start(&self) -> bool {
        matches!(self.stage, Stage::Polling(_) | Stage::Fetching(_))
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued)
    }

    pub fn finished_at(&self) -> Option<Time> {
        Some(self.ended()?.at)
    }

    pub fn error(&self) -> Option<&Failure> {
        self.ended()?.error.as_ref()
    }

    pub fn upstream_cancel(&self) -> Option<&UpstreamCancel> {
        self.ended()?.cancel.as_ref()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match &self.stage {
            Stage::Fetching(fetching) => Some(fetching.outcome),
            Stage::Ended(ended) => ended.outcome,
            Stage::Queued | Stage::Starting(_) | Stage::Polling(_) => None,
        }
    }

    pub fn remote_id(&self) -> Option<String> {
        scalar_text(self.remote.id.as_ref()?)
    }

    /// What loading the replies that expressions can see takes, at most.
    pub fn stored_reply_bytes(&self) -> u64 {
        self.start_bytes + self.poll_bytes
    }

    pub fn had_good_reply(&self) -> bool {
        self.start.sending == Sending::Taken || self.remote.last_good_code.is_some()
    }

    pub fn elapsed(&self, now: Time) -> f64 {
        // The clock stands while a step or the submit waits its turn.
        let now = if let Stage::Starting(starting) = &self.stage { now.min(starting.due) } else { now };
        self.since.map_or(0.0, |since| self.finished_at().unwrap_or(now).since(since).max(0.0))
    }

    /// When `max_wait` passes, while it applies.
    pub fn deadline(&self, max_wait: Option<f64>) -> Option<Time> {
        let is_waiting = matches!(self.stage, Stage::Starting(_) | Stage::Polling(_));
        Some(self.since.filter(|_| is_waiting)?.plus(max_wait?))
    }
}

/// How far the requests that start the work have got: the `prepare` steps in order, then the submit.
///
/// It outlives its stage, because a late reply, a cancel and a resume all depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The request in hand. All those before it were taken or skipped.
    pub step: usize,
    pub sending: Sending,
}

/// What has become of a request that may reach the upstream at most once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sending {
    /// It was never sent, or was surely refused.
    #[default]
    NotTaken,
    /// Stored before the request leaves, so that whoever finds it without an outcome knows not to send it again.
    InFlight {
        since: Time,
        was_in_doubt: bool,
    },
    InDoubt,
    /// Only the submit stays so: a step that is taken makes way for the next.
    Taken,
}

impl Sending {
    pub fn in_flight_since(self) -> Option<Time> {
        if let Sending::InFlight { since, .. } = self { Some(since) } else { None }
    }

    /// Whether a try that is over may have been taken.
    pub fn is_in_doubt(self) -> bool {
        matches!(self, Sending::InDoubt | Sending::InFlight { was_in_doubt: true, .. })
    }
}

/// What is known of the upstream's own job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remote {
    /// A string or a number, as the upstream gave it.
    pub id: Option<Json>,
    pub poll_link: Option<PollLink>,
    /// The code of the latest poll reply that was pending or terminal.
    pub last_good_code: Option<u16>,
    pub last_status: Option<String>,
    /// Members outside the usual places that have held a word of progress, and so are the status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub status_places: Vec<String>,
    /// The latest value of the job's `progress` expression.
    pub reported_progress: Option<Json>,
}

/// A poll URL that came from a reply's header.
#[derive(Clone, Serialize, Deserialize)]
pub struct PollLink {
    pub url: String,
    pub from_location: bool,
    /// It is the `Location` of a 202 submit reply, where the result itself may be the first thing to appear.
    pub promises_result: bool,
}

/// The job's latest request was transient or throttled.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Retrying {
    /// When the first of the failures in a row was sent.
    pub since: Time,
    pub reason: String,
}

/// The replies that a job keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyKind {
    Submit,
    /// The latest pending or terminal poll reply.
    Poll,
    /// The latest poll reply that was neither.
    Other,
    /// The reply to the `prepare` step of this index.
    Step(usize),
    /// The poll reply before the terminal one, for a job that keeps replies and makes each poll from the one before.
    BeforeVerdict,
    /// A copy of the terminal reply of an earlier run.
    EarlierResult,
}

/// The reply that the job shows as its `response`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct ShownReply {
    #[serde(rename = "slot")]
    pub kind: ReplyKind,
    pub code: u16,
    pub content_type: Option<String>,
    /// A content coding that polld could not undo.
    pub coding: Option<String>,
    pub size: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u32,
    pub bytes: u64,
}

impl Tally {
    pub fn add(&mut self, bytes: u64) {
        self.count += 1;
        self.bytes += bytes;
    }

    pub fn with(self, more: Tally) -> Tally {
        Tally { count: self.count + more.count, bytes: self.bytes + more.bytes }
    }

    pub fn without(self, some: Tally) -> Tally {
        Tally { count: self.count.saturating_sub(some.count), bytes: self.bytes.saturating_sub(some.bytes) }
    }
}

/// The description of a fetched page, or of a poll reply that is kept.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub page: u32,
    pub name: String,
    pub item: Option<Json>,
    pub code: u16,
    pub content_type: Option<String>,
    /// A content coding that polld could not undo.
    pub coding: Option<String>,
    /// The upstream's own name for the file, made harmless.
    pub offered_name: Option<String>,
    pub size: u64,
    /// In hexadecimal. Unknown for a part that was damaged when it was migrated.
    pub sha256: Option<String>,
    /// Whether its bytes are a gzip file. Unknown for one that is still in a coding, or that format 2 stored.
    pub is_gzip: Option<bool>,
    /// Of the cursor that this page named.
    pub cursor_digest: Option<u64>,
    /// Of what this page brought, if it named a cursor.
    pub content_digest: Option<u64>,
}

/// What a job keeps of its turn until its submit is taken.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    /// It has come through the queue, so it is within its upstream's `max_active_jobs`.
    pub(super) has_place: bool,
    /// It has made a request since it last left the queue.
    pub(super) has_begun: bool,
    /// For a queued job: when its next request was due, and how often that had failed.
    pub(super) set_aside: Option<(Time, Tries)>,
}

/// What a resumed job still has of the parts of its earlier runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EarlierParts {
    /// The downloads of the work that the job still names. Its kept replies simply go on.
    OfSameWork(Tally),
    /// The same, once this run has begun downloads of its own.
    SetAside(Tally),
    /// All the parts of work that the job no longer names. The new work's kept replies wait for its verdict.
    OfOtherWork(Tally),
}

/// Why the job's `response` is still that of an earlier run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EarlierResult {
    /// It gave a verdict, so only another verdict replaces it. `latest` is the reply that would.
    Verdict { latest: Option<ShownReply> },
    /// It was a 2xx without a verdict, so any reply but an HTTP error replaces it.
    Answer,
}

/// What became of the latest pending or terminal poll reply.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keeping {
    pub(super) verdict: Option<Outcome>,
    /// Set if the reply is the last of those that are kept.
    pub(super) kept: Option<Kept>,
    /// The next reply may be this one again.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) may_repeat: bool,
    /// A terminal reply names no cursor, so a later poll is made from the reply before it, and asks for it again.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) rewinds: bool,
    /// Set if the stored poll reply could not be kept. The other fields are then about the reply before it.
    pub(super) owed: Option<Owed>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) digest: u64,
    pub(super) size: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Owed {
    pub(super) verdict: Option<Outcome>,
}

/// How a job found the work of its own submit, before a resume wrote out which work to poll. A rerun must go back to
/// this, or it would start new work and report on the old.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnNaming {
    pub(super) remote_id: Option<Json>,
    pub(super) poll_url: Option<String>,
    /// What the lets were that those resumes gave, since the two fields may use them.
    pub(super) lets: Strings,
    /// The templates of the poll's query that those resumes replaced with fixed values.
    pub(super) poll_query: Values,
}

/// The job's latest progress event.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LastTold {
    pub(super) at: Time,
    pub(super) has_changed_since: bool,
}
