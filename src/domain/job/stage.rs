//! The stages of a job, each with the data that only it needs. Like `Progress`, these are a stored format.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::domain::http::answer::Auth;
use crate::domain::keywords::{Failure, Outcome, State};
use crate::formats::json::Json;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It waits for a place under its upstream's `max_active_jobs`.
    Queued,
    /// It sends its `prepare` steps and its submit.
    Starting(Starting),
    Polling(Polling),
    /// The upstream has given its verdict, and the parts are being downloaded.
    Fetching(Box<Fetching>),
    Ended(Box<Ended>),
}

impl Stage {
    /// A stage in that state, with nothing known about it.
    pub(super) fn empty(state: State, at: Time) -> Stage {
        match state {
            State::Submitting => Stage::Starting(Starting::at(at)),
            State::Polling => Stage::Polling(Polling::at(at)),
            State::Fetching => Stage::Fetching(Box::new(Fetching::new(Outcome::Failed, None, at))),
            _ => Stage::Ended(Box::new(Ended {
                state,
                at,
                outcome: None,
                error: None,
                output: None,
                cancel: None,
                losses: None,
            })),
        }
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
    /// When the first of the refused requests was sent. It has a meaning only while `renewed` holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_at: Time,
}

impl Tries {
    pub fn note_refused_credential(&mut self, sent_at: Time) {
        self.refused_at = if self.renewed { self.refused_at.min(sent_at) } else { sent_at };
        self.renewed = true;
    }

    /// Whether a refusal of `auth` earns another try. A token from before the first refusal does not count as the one
    /// renewal: it may be another node's, and have been revoked as well.
    pub fn may_renew(&self, auth: Auth) -> bool {
        match auth {
            Auth::Token { issued_at } => !self.renewed || issued_at < self.refused_at,
            Auth::Outdated => !self.renewed,
            Auth::Own | Auth::Withheld | Auth::Credential => false,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Starting {
    pub due: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tries: Tries,
    /// The request's link refused its signature, and may have been signed for no content type.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omits_content_type: bool,
}

impl Starting {
    pub fn at(due: Time) -> Starting {
        Starting { due, tries: Tries::default(), omits_content_type: false }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Polling {
    pub due: Time,
    #[serde(skip_serializing_if = "is_default")]
    pub tries: Tries,
    /// This run began with a submit, whose job the upstream may need a moment to know of.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_submit: bool,
    pub etag: Option<Etag>,
    pub last_sent: Option<Time>,
    /// When the upstream's latest hint runs out. Noted only where a callback or a shared poll could undercut it.
    pub hinted_until: Option<Time>,
    /// A shared poll has left it open how the job is, so the next is the job's own.
    #[serde(skip_serializing_if = "is_default")]
    pub owes_own_poll: bool,
    /// Set while the next poll is one that a callback has asked for.
    pub postponed: Option<PlannedPoll>,
    /// How many of the job's attempts were asked for by callbacks, or only led to its own poll, and so count toward no budget.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_polls: u32,
    /// For an adaptive job: how many seconds into polling its latest pending poll was sent.
    #[serde(skip_serializing_if = "is_default")]
    pub pending_after: f32,
    /// For an adaptive job: the median end of its kind's jobs that ran that long.
    pub expected_at: Option<Time>,
}

impl Polling {
    pub fn at(due: Time) -> Polling {
        Polling { due, ..Polling::default() }
    }
}

/// The poll that the strategy had planned, before a callback put another in front of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PlannedPoll {
    pub due: Time,
    pub tries: Tries,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Etag {
    /// The URL that gave the tag. At any other, the same tag may name something else.
    pub url: String,
    pub tag: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Fetching {
    pub due: Time,
    pub outcome: Outcome,
    /// The upstream's reason for an outcome that is no success.
    pub reason: Option<String>,
    /// The first download that has not been opened.
    pub next: DownloadKey,
    /// Where `next` stands among the parts that its entry fetches `from`.
    pub next_source: Option<SourceItem>,
    pub open: Vec<OpenDownload>,
    pub lost: u32,
    /// The most exact reason for a lost part.
    pub loss: Option<Failure>,
    /// What became of each of the first lost parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loss_messages: Vec<String>,
    /// Replies that a rule has dropped. Like lost downloads, they count toward the limit on parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failing_hosts: Vec<FailingHost>,
    /// While this is set, no download begins.
    pub link_poll: Option<LinkPoll>,
    /// Nothing has been kept or retried since the latest poll for fresh links, so another would be no better.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_fresh_links: bool,
}

/// A host whose latest answers to downloads all called for a retry.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailingHost {
    pub host: String,
    pub since: Time,
    /// The downloads from it that have run out of time since.
    pub timed_out: u32,
}

/// The request that is owed because a signed link was refused.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkPoll {
    pub since: Time,
    pub due: Time,
    pub tries: Tries,
    /// Set if the link came from a source, and not from the poll's reply.
    pub relisting: Option<Box<Relisting>>,
}

/// A source that is to be asked for again, for fresh links.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Relisting {
    pub part: PartKey,
    pub item: Option<Json>,
    /// The URL that answered, where the request was made from a cursor or a source that the job no longer has.
    pub url: Option<String>,
    /// The source's own link is signed, so the job polls first.
    pub awaits_poll: bool,
    /// Each entry that fetches from it, with a digest of the files that it lists for that entry.
    pub lists: Vec<(u32, u64)>,
}

impl Fetching {
    pub fn new(outcome: Outcome, reason: Option<String>, due: Time) -> Fetching {
        let next = DownloadKey::default();
        Fetching {
            due,
            outcome,
            reason,
            next,
            next_source: None,
            open: Vec::new(),
            lost: 0,
            loss: None,
            loss_messages: Vec::new(),
            dropped: 0,
            failing_hosts: Vec::new(),
            link_poll: None,
            has_fresh_links: false,
        }
    }
}

/// An entry of `fetch`, and one of its downloads. They are counted through the entry's sources and their items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DownloadKey {
    pub entry: u32,
    pub item: u32,
}

/// A page of a download. Parts are numbered in the order of their keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartKey {
    pub download: DownloadKey,
    pub page: u32,
}

/// A part that a later entry fetches `from`, and an item of that entry's `for_each` over it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceItem {
    pub part: PartKey,
    pub item: u32,
}

/// The page of a download that is to be fetched next.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenDownload {
    #[serde(alias = "source")]
    pub key: DownloadKey,
    pub from: Option<SourceItem>,
    pub page: u32,
    pub cursor: Option<Json>,
    pub previous_url: Option<String>,
    /// Those of the earlier pages, so that a cycle of pages ends. Each is stored with its page, since the whole list
    /// would be written again with every page.
    #[serde(skip)]
    pub marks: Vec<PageMark>,
    /// The digests of the cursors of the pages that format 1 fetched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<u64>,
    pub tries: Tries,
    pub first_tried: Option<Time>,
    pub due: Time,
    /// The page before was JSON with lists in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows_lists: bool,
    /// This page has come empty once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_empty: bool,
    /// Its link was refused, and it has had its poll for a fresh one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_fresh_link: bool,
    /// That link, if it came from a source. The stored source still has the old one.
    pub fresh_url: Option<String>,
    /// The link to this page was refused, so the pages before it are gone through again, and not kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_pages: u32,
    /// Set once the page's body has broken off: the most bytes that any try has kept of it.
    pub furthest: Option<u64>,
    /// Set while polld has no room for it.
    pub waits_since: Option<Time>,
}

/// Digests by which a page is known when it comes again.
#[derive(Clone, Copy, PartialEq)]
pub struct PageMark {
    /// Of the cursor that it named.
    pub cursor: u64,
    /// Of what it brought, if that could be read.
    pub content: Option<u64>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Ended {
    pub state: State,
    pub at: Time,
    pub outcome: Option<Outcome>,
    pub error: Option<Failure>,
    pub output: Option<Json>,
    pub cancel: Option<UpstreamCancel>,
    pub losses: Option<Losses>,
}

/// The downloads that a run could not get, if there are several. The job's error has room for only one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Losses {
    pub count: u32,
    /// What became of each of the first ones.
    pub messages: Vec<String>,
}

/// The `cancel` request of a job that has ended while the upstream may still be working.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpstreamCancel {
    /// A submit is in flight, and only its reply names the work. It is waited for until then.
    AwaitingSubmit {
        until: Time,
    },
    Owed {
        since: Time,
        due: Time,
        tries: Tries,
    },
    /// It was answered, or given up.
    Sent,
}
