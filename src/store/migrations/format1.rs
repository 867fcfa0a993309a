//! A job's progress as storage format 1 has it.

use serde::Deserialize;

use crate::base::time::Time;
use crate::domain::job::history::{History, Series};
use crate::domain::job::progress::{PollLink, Progress, Remote, Retrying, Sending, ShownReply, Start, Tally};
use crate::domain::job::stage::{
    DownloadKey, Ended, Fetching, OpenDownload, Polling, Stage, Starting, Tries, UpstreamCancel,
};
use crate::domain::keywords::{Failure, Outcome, State, Verdict};
use crate::formats::json::Json;

#[derive(Deserialize)]
pub struct Format1Progress {
    state: State,
    run: u32,
    since: Option<Time>,
    due: Option<Time>,
    attempts: u32,
    #[serde(default)]
    tries: Tries,
    submitting_since: Option<Time>,
    submission: Option<Submission>,
    remote_id: Option<Json>,
    poll_link: Option<PollLink>,
    last_good_code: Option<u16>,
    last_status: Option<String>,
    response: Option<ShownReply>,
    outcome: Option<Outcome>,
    error: Option<Failure>,
    finished_at: Option<Time>,
    fetching: Option<Downloads>,
    #[serde(default)]
    part_count: u32,
    #[serde(default)]
    part_bytes: u64,
    upstream_cancel: Option<Cancel>,
    history: History,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Submission {
    MaybeTaken,
    Accepted,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Cancel {
    AwaitingSubmit,
    OwedSince(Time),
    Sent,
}

#[derive(Default, Deserialize)]
struct Downloads {
    next: DownloadKey,
    open: Vec<OpenDownload>,
    lost: u32,
    loss: Option<Failure>,
}

impl Format1Progress {
    /// Format 1 does not store this, but its latest steps show it.
    fn retrying(&self) -> Option<Retrying> {
        if self.state.has_ended() {
            return None;
        }
        let steps: Vec<_> = self.history.recent.iter().flat_map(Series::steps).collect();
        if steps.is_empty() {
            // They have just moved to a page of their own.
            let since = self.since.filter(|_| self.tries.failures > 0)?;
            return Some(Retrying { since, reason: "the latest request failed".into() });
        }
        let failures =
            steps.iter().rev().take_while(|step| matches!(step.verdict, Verdict::Retry | Verdict::Throttled));
        // Earlier steps belong to an earlier run.
        let first = failures.filter(|step| self.run == 1 || Some(step.at) >= self.since).last()?;
        Some(Retrying { since: first.at, reason: steps.last()?.reason.clone() })
    }
}

impl From<Format1Progress> for Progress {
    fn from(old: Format1Progress) -> Progress {
        let sending = match (old.submission, old.submitting_since) {
            (Some(Submission::Accepted), _) => Sending::Taken,
            (earlier, Some(since)) => Sending::InFlight { since, was_in_doubt: earlier.is_some() },
            (Some(Submission::MaybeTaken), None) => Sending::InDoubt,
            (None, None) => Sending::NotTaken,
        };
        let due = old.due.unwrap_or_default();
        let tries = old.tries;
        let retrying = old.retrying();
        let stage = match old.state {
            State::Submitting if old.since.is_none() => Stage::Queued,
            State::Submitting => Stage::Starting(Starting { tries, ..Starting::at(due) }),
            // The ETag is left behind, since nothing says which URL gave it.
            State::Polling => Stage::Polling(Polling {
                tries,
                follows_submit: sending == Sending::Taken && old.run == 1,
                ..Polling::at(due)
            }),
            State::Fetching => {
                let Downloads { next, open, lost, loss } = old.fetching.unwrap_or_default();
                let reason = old.error.map(|error| error.message);
                let concluded = Fetching::new(old.outcome.unwrap_or(Outcome::Failed), reason, due);
                Stage::Fetching(Box::new(Fetching { next, open, lost, loss, ..concluded }))
            }
            state => {
                let cancel = old.upstream_cancel.map(|cancel| match cancel {
                    Cancel::AwaitingSubmit => UpstreamCancel::AwaitingSubmit { until: due },
                    Cancel::OwedSince(since) => UpstreamCancel::Owed { since, due, tries },
                    Cancel::Sent => UpstreamCancel::Sent,
                });
                let at = old.finished_at.unwrap_or_default();
                Stage::Ended(Box::new(Ended {
                    state,
                    at,
                    outcome: old.outcome,
                    error: old.error,
                    output: None,
                    losses: None,
                    cancel,
                }))
            }
        };
        Progress {
            run: old.run,
            attempts: old.attempts,
            start: Start { step: 0, sending },
            remote: Remote {
                id: old.remote_id,
                poll_link: old.poll_link,
                last_good_code: old.last_good_code,
                last_status: old.last_status,
                ..Remote::default()
            },
            // Format 1 knows the size of the latest reply only.
            poll_bytes: old.response.as_ref().map_or(0, |response| response.size),
            response: old.response,
            parts: Tally { count: old.part_count, bytes: old.part_bytes },
            retrying,
            history: old.history,
            ..Progress::new(stage, old.since)
        }
    }
}
