//! What callers, and their upstream's limits, do to a job between its requests. `None` for effects means no change.

use super::Job;
use super::effects::Effects;
use super::progress::Progress;
use super::stage::{PlannedPoll, Stage};
use crate::base::time::Time;
use crate::domain::input::Invalid;
use crate::domain::keywords::{ErrorCode, State, keywords};

/// Callbacks make at most one more poll in this many seconds.
const CALLBACK_SPACING: f64 = 1.0;
/// The nodes' clocks may differ by this many seconds.
const CLOCK_TOLERANCE: f64 = 0.02;

#[derive(Debug)]
pub enum Refusal {
    /// The action does not fit the job as it is now.
    Conflict(String),
    Invalid(Invalid),
}

pub(super) fn conflict<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Conflict(message.into()))
}

keywords! {
    /// Who wants a job polled ahead of its time.
    Asker { Caller = "caller", Callback = "callback" }
}

/// It is stored beside the job and not in it, so that asking takes no claim away from a request in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    pub by: Asker,
    pub at: Time,
}

impl Progress {
    /// Brings the next request forward, as far as the asker may.
    pub fn take_ask(&mut self, ask: Ask) {
        match (&mut self.stage, ask.by) {
            (Stage::Polling(polling), _) if polling.last_sent > Some(ask.at.plus(CLOCK_TOLERANCE)) => {}
            (Stage::Polling(polling), Asker::Caller) => {
                polling.due = polling.due.min(ask.at);
                polling.postponed = None;
            }
            (Stage::Polling(polling), Asker::Callback) => {
                let spaced = polling.last_sent.map(|sent| sent.plus(CALLBACK_SPACING));
                let earliest = spaced.into_iter().chain(polling.hinted_until).fold(ask.at, Time::max);
                if earliest < polling.due {
                    let tries = std::mem::take(&mut polling.tries);
                    polling.postponed.get_or_insert(PlannedPoll { due: polling.due, tries });
                    polling.due = earliest;
                }
            }
            (Stage::Starting(starting), Asker::Caller) => starting.due = starting.due.min(ask.at),
            (Stage::Starting(_), Asker::Callback) => self.was_called_back = true,
            (Stage::Fetching(fetching), Asker::Caller) => {
                fetching.due = fetching.due.min(ask.at);
                fetching.open.iter_mut().for_each(|open| open.due = open.due.min(ask.at));
            }
            _ => {}
        }
    }

    /// Hands a callback that came while the job was starting to its first poll.
    pub(super) fn take_early_callback(&mut self, now: Time) {
        if !matches!(self.stage, Stage::Starting(_)) && std::mem::take(&mut self.was_called_back) {
            self.take_ask(Ask { by: Asker::Callback, at: now });
        }
    }
}

impl Job {
    pub fn cancel(&mut self, now: Time) -> Result<Option<Effects>, Refusal> {
        let state = self.progress.state();
        if !state.has_ended() {
            return Ok(Some(self.change(|job| {
                job.end(Some(ErrorCode::CanceledByClient.because("the job was canceled on request")), now);
                job.owe_cancel_or_say_why_not(now);
            })));
        }
        if state == State::Canceled || self.progress.upstream_cancel().is_some() {
            return Ok(None);
        }
        self.owe_cancel(now).ok();
        match self.progress.upstream_cancel() {
            Some(_) => Ok(Some(Effects::default())),
            None => conflict(format!("the job is {state} already, and there is nothing to cancel upstream")),
        }
    }
}
