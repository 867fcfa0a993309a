//! What is known of each row. It is held for all the rows at once, so it is kept small.

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::keywords::{ErrorCode, Outcome, State};
use crate::domain::view::JobView;
use crate::formats::json::Json;

/// The state of a row that has no job.
const NOT_STARTED: &str = "not_started";

#[derive(Default)]
pub struct RowStanding {
    pub job: Option<Box<RowJob>>,
    /// What went wrong on this side, such as a full disk.
    pub trouble: Option<Box<RowProblem>>,
    /// The paths of its saved files, one to a line.
    pub files: Box<str>,
    /// Its job is active, and this run waits for it.
    pub is_awaited: bool,
    /// The run has stopped without learning how its job stands by now.
    pub is_outdated: bool,
}

pub struct RowProblem {
    pub code: Box<str>,
    pub message: Box<str>,
}

pub struct RowJob {
    pub id: JobId,
    pub run: u32,
    pub state: State,
    pub outcome: Option<Outcome>,
    pub error: Option<Box<RowProblem>>,
    pub upstream: Box<str>,
    pub remote_id: Option<Box<str>>,
    pub output: Option<Json>,
    pub finished_at: Time,
    pub part_count: u32,
    pub has_result: bool,
}

impl RowProblem {
    pub fn new(code: &str, message: &str) -> Box<RowProblem> {
        Box::new(RowProblem { code: code.into(), message: message.into() })
    }
}

impl RowJob {
    pub fn new(job: &JobView) -> Box<RowJob> {
        Box::new(RowJob {
            id: job.id,
            run: job.run,
            state: job.state,
            outcome: job.outcome,
            error: job.error.as_ref().map(|error| RowProblem::new(&error.code, &error.message)),
            upstream: job.upstream.as_str().into(),
            remote_id: job.remote_id.as_deref().map(Into::into),
            output: job.output.clone(),
            finished_at: job.finished_at.map(|moment| moment.0).unwrap_or_default(),
            part_count: job.part_count.unwrap_or(0),
            has_result: job.response.is_some(),
        })
    }

    pub fn is_submit_in_doubt(&self) -> bool {
        self.error.as_ref().is_some_and(|error| *error.code == *ErrorCode::SubmitUnknown.as_str())
    }
}

impl RowStanding {
    pub fn state(&self) -> Option<State> {
        self.job.as_ref().map(|job| job.state)
    }

    pub fn state_word(&self) -> &'static str {
        if self.is_outdated { "unknown" } else { self.state().map_or(NOT_STARTED, State::as_str) }
    }

    pub fn problem(&self) -> Option<&RowProblem> {
        self.trouble.as_deref().or_else(|| self.job.as_ref()?.error.as_deref())
    }

    pub fn is_success(&self) -> bool {
        self.state() == Some(State::Succeeded) && self.trouble.is_none()
    }
}
