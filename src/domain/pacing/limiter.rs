//! One node's side of an upstream's pace.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::learned::LEAST_SEARCH_RATE;
use super::messages::{Grant, Mode, Report, SEND_TIME_LIFE, Seen, SendTimes, Throttling, View, with_margin};
use super::outage::{self, FAILING_JOBS, FIRST_PAUSE, FailedRequest};
use super::pace::Pace;
use crate::base::time::Time;

/// More send times are asked for this long before the last one, plus the time that a sync takes.
const ASK_AHEAD: Duration = Duration::from_millis(50);
/// The least time from one report to the next.
const REPORT_GAP: Duration = Duration::from_millis(10);
const RETRY_SYNC_AFTER: Duration = Duration::from_millis(250);
/// A failure is kept back this long, since on a busy upstream an answer soon makes it moot.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
/// Under a set rate, a request may leave this much sooner than even spacing would have it.
const SPACING_TOLERANCE: Duration = Duration::from_millis(25);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaySend {
    /// Send: a send time was taken.
    Now,
    /// Ask again then.
    At(Time),
    /// Nothing can go until a sync or an observation.
    AfterSync,
}

/// What became of a request that was allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    /// Any reply that is none of the others.
    Answered,
    /// A throttled reply, with its hint or else the job's retry delay.
    Throttled { pause: f64 },
    /// A 503 with a hint.
    Unavailable { pause: f64 },
    /// A network error, a timeout or another 5xx.
    Failed,
    /// No request went out.
    NotSent,
}

#[derive(Debug, Default)]
pub struct LocalLimiter {
    mode: Mode,
    paused_until: Time,
    revision: u64,
    timeline: u64,
    set_rate: Option<f64>,
    send_times: VecDeque<SendTimes>,
    unused: Option<SendTimes>,
    probe: Option<Probe>,
    /// The failures in a row on all nodes, as far as they are known here.
    failures: Vec<FailedRequest>,
    /// When the latest request that was answered here was sent.
    answered: Time,
    recent: RecentSends,
    seen: Seen,
    /// When the first of `seen.failures` came in.
    failing_since: Time,
    /// A sync is wanted even with nothing waiting.
    must_report: bool,
    sync: SyncState,
    next_report: Time,
    /// How long the last grant took to get here.
    lag: Duration,
    /// When the latest request under a set rate would have left, had all been evenly spaced.
    spaced_until: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum SyncState {
    #[default]
    Idle,
    Outstanding,
    /// The pace changed meanwhile, so the grant may be out of date when it comes.
    Overtaken,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    expires: Time,
    sent_at: Option<Time>,
}

/// Roughly how many requests went out in the last second while the upstream was free: where learning starts from.
#[derive(Debug, Default)]
struct RecentSends {
    second_ends: Time,
    this_second: u32,
    last_second: u32,
}

impl RecentSends {
    fn roll(&mut self, now: Time) {
        if now >= self.second_ends {
            *self = if now < self.second_ends + SECOND {
                RecentSends { second_ends: self.second_ends + SECOND, this_second: 0, last_second: self.this_second }
            } else {
                RecentSends { second_ends: now + SECOND, this_second: 0, last_second: 0 }
            };
        }
    }

    fn take(&mut self, now: Time) -> f64 {
        self.roll(now);
        let RecentSends { second_ends, this_second, last_second } = mem::take(self);
        f64::from(this_second) + f64::from(last_second) * second_ends.since(now).min(1.0)
    }
}

impl LocalLimiter {
    /// Asks to send one request now.
    pub fn try_send(&mut self, now: Time) -> MaySend {
        match self.mode {
            Mode::Free => {
                self.recent.roll(now);
                self.recent.this_second = self.recent.this_second.saturating_add(1);
                MaySend::Now
            }
            _ if now < self.paused_until => MaySend::At(self.paused_until),
            Mode::Paced { .. } => self.take_send_time(now),
            Mode::Down { .. } => match &mut self.probe {
                Some(probe) if probe.sent_at.is_none() && now < probe.expires => {
                    probe.sent_at = Some(now);
                    MaySend::Now
                }
                _ => MaySend::AfterSync,
            },
        }
    }

    /// Asks for a request that was allowed earlier to leave now, and gives the time to ask again if it may not. What
    /// requests wait for in between, such as a token, would otherwise bunch them up past a set rate.
    pub fn space_send(&mut self, set_rate: Option<f64>, now: Time) -> Option<Time> {
        let evenly_spaced = self.spaced_until.plus(1.0 / with_margin(set_rate?));
        if now < evenly_spaced - SPACING_TOLERANCE {
            return Some(evenly_spaced - SPACING_TOLERANCE);
        }
        self.spaced_until = evenly_spaced.max(now);
        None
    }

    /// Notes what became of a request. A throttle or an outage closes the limiter at once, before any sync.
    pub fn observe(&mut self, job: i64, sent_at: Time, signal: Signal, now: Time) {
        self.seen.note_job(job);
        match signal {
            Signal::Answered => self.note_answer(sent_at),
            Signal::Throttled { pause } => {
                self.note_answer(sent_at);
                self.note_refusal(sent_at, pause, now);
            }
            Signal::Unavailable { pause } => {
                self.note_failure(FailedRequest { job, sent_at }, now);
                self.note_refusal(sent_at, pause, now);
            }
            Signal::Failed => self.note_failure(FailedRequest { job, sent_at }, now),
            Signal::NotSent => match (self.mode, &mut self.probe) {
                (Mode::Free, _) => self.recent.this_second = self.recent.this_second.saturating_sub(1),
                (Mode::Paced { .. }, _) => self.seen.accepted -= 1.0,
                (Mode::Down { .. }, Some(probe)) => probe.sent_at = probe.sent_at.filter(|&at| sent_at < at),
                (Mode::Down { .. }, None) => {}
            },
        }
    }

    /// A report, if a sync is wanted now. `waiting` counts the requests that are due and could be sent from here.
    /// There is no other until this one is answered by [`LocalLimiter::granted`] or [`LocalLimiter::sync_failed`].
    pub fn report(&mut self, waiting: usize, now: Time) -> Option<Report> {
        self.expire_send_times(now);
        if self.next_report_at(waiting)? > now {
            return None;
        }
        self.sync = SyncState::Outstanding;
        self.must_report = false;
        self.next_report = now + REPORT_GAP;
        let unused_probe = self.probe.take_if(|probe| probe.sent_at.is_none() && waiting == 0);
        Some(Report {
            seen: mem::take(&mut self.seen),
            wanted: waiting.saturating_sub(self.send_times_held()),
            lead: self.lag.saturating_sub(SEND_TIME_LIFE / 2),
            unused: self.unused.take(),
            unused_probe: unused_probe.map(|probe| probe.expires),
            answered: self.answered,
        })
    }

    /// When to call [`LocalLimiter::report`] again if nothing else happens. It may be in the past.
    pub fn next_report_at(&self, waiting: usize) -> Option<Time> {
        if self.sync != SyncState::Idle {
            return None;
        }
        let spare_probe = waiting == 0 && self.probe.is_some_and(|probe| probe.sent_at.is_none());
        let urgent = (self.must_report || spare_probe).then_some(self.next_report);
        let failures = (!self.seen.failures.is_empty()).then(|| self.failing_since + FAILURE_DELAY);
        let need = self.runs_short_at(waiting).map(|at| at.max(self.paused_until));
        [urgent, failures, need].into_iter().flatten().min().map(|at| at.max(self.next_report))
    }

    pub fn granted(&mut self, grant: Grant, now: Time) {
        let overtaken = mem::take(&mut self.sync) == SyncState::Overtaken && grant.view.revision < self.revision;
        self.lag = now.duration_since(grant.made_at).min(SECOND);
        let timeline = grant.view.timeline;
        if overtaken {
            // A pause that was kept while the report was on its way may have been ended.
            self.must_report |= now < self.paused_until;
        } else {
            self.adopt(grant.view, now);
        }
        match self.mode {
            Mode::Paced { .. } if timeline == self.timeline => self.send_times.extend(grant.send_times),
            Mode::Down { next_probe } if grant.probe == Some(next_probe) => {
                self.probe = Some(Probe { expires: next_probe, sent_at: None });
            }
            _ => {}
        }
    }

    /// Keeps what the report held, to try again shortly.
    pub fn sync_failed(&mut self, report: Report, now: Time) {
        self.sync = SyncState::Idle;
        self.seen.restore(report.seen);
        self.must_report = true;
        self.next_report = now + RETRY_SYNC_AFTER;
    }

    /// Takes in the shared pace as read from storage. One that is no newer than what is known never opens the limiter:
    /// where it disagrees, a sync settles the matter.
    pub fn apply_shared(&mut self, pace: &Pace, set_rate: Option<f64>, now: Time) {
        if pace.revision() > self.revision {
            if self.sync == SyncState::Outstanding {
                self.sync = SyncState::Overtaken;
            }
            self.adopt(pace.view(set_rate, now), now);
        } else if set_rate != self.set_rate {
            self.must_report = true;
            self.unused = self.send_times.drain(..).next_back();
            if let (Mode::Free, Some(rate)) = (self.mode, set_rate) {
                self.enter(Mode::Paced { rate }, now);
            }
        } else if pace.revision() == 0 && self.revision != 0 {
            // The row was deleted, or this was read before it was made.
            self.must_report |= self.mode != Mode::Free;
        }
    }

    /// The end of a true pause. Waiting for a send time or for a probe's result is none.
    pub fn paused_until(&self, now: Time) -> Option<Time> {
        (self.paused_until > now).then_some(self.paused_until)
    }

    /// About how many requests a second the upstream may get from all nodes; none while it is free.
    pub fn rate(&self) -> Option<f64> {
        match self.mode {
            Mode::Free => None,
            Mode::Paced { rate } => Some(rate),
            Mode::Down { .. } => Some(1.0),
        }
    }

    /// From when a new limiter that was given the shared pace would do as well as this one. `None` while it has a sync
    /// to make or to wait for.
    pub fn idle_at(&self) -> Option<Time> {
        if self.sync != SyncState::Idle || self.next_report_at(0).is_some() {
            return None;
        }
        let last_send_time = self.send_times.back().map_or(Time(0), |send_times| send_times.last() + SEND_TIME_LIFE);
        Some(self.paused_until.max(self.recent.second_ends).max(last_send_time).max(self.spaced_until + SECOND))
    }

    fn take_send_time(&mut self, now: Time) -> MaySend {
        self.expire_send_times(now);
        let Some(send_times) = self.send_times.front_mut() else { return MaySend::AfterSync };
        if send_times.first() > now {
            return MaySend::At(send_times.first());
        }
        send_times.count -= 1;
        if send_times.count == 0 {
            self.send_times.pop_front();
        }
        self.seen.accepted += 1.0;
        MaySend::Now
    }

    fn expire_send_times(&mut self, now: Time) {
        while let Some(send_times) = self.send_times.front_mut() {
            let alive = (send_times.end.since(now - SEND_TIME_LIFE) / send_times.interval) as usize;
            if alive > 0 {
                send_times.count = send_times.count.min(alive);
                return;
            }
            self.unused = self.send_times.pop_front();
        }
    }

    fn send_times_held(&self) -> usize {
        self.send_times.iter().map(|send_times| send_times.count).sum()
    }

    /// When the waiting requests will need another grant.
    fn runs_short_at(&self, waiting: usize) -> Option<Time> {
        match (self.mode, self.send_times.back()) {
            (Mode::Free, _) => None,
            _ if waiting == 0 => None,
            (Mode::Down { next_probe }, _) => Some(next_probe),
            (Mode::Paced { .. }, None) => Some(self.next_report),
            (Mode::Paced { .. }, Some(send_times)) if waiting > self.send_times_held() => {
                Some(send_times.last() - ASK_AHEAD - self.lag)
            }
            (Mode::Paced { .. }, Some(send_times)) => Some(send_times.last() + 2 * SEND_TIME_LIFE),
        }
    }

    fn note_answer(&mut self, sent_at: Time) {
        self.answered = self.answered.max(sent_at);
        self.must_report |= matches!(self.mode, Mode::Down { .. });
        if !self.failures.is_empty() {
            self.drop_answered_failures();
        }
    }

    /// An answer breaks the row of failures, and other nodes must learn of that if they knew of the row.
    fn drop_answered_failures(&mut self) {
        let answered = self.answered;
        let unreported = &mut self.seen.failures;
        self.must_report |=
            self.failures.iter().any(|failure| failure.sent_at < answered && !unreported.contains(failure));
        unreported.retain(|failure| failure.sent_at >= answered);
        self.failures.retain(|failure| failure.sent_at >= answered);
    }

    fn note_failure(&mut self, failure: FailedRequest, now: Time) {
        if let Mode::Down { .. } = self.mode {
            // All that matters now is whether a probe failed, and the latest request tells.
            let latest = self.seen.failures.drain(..).chain([failure]).max_by_key(|failure| failure.sent_at);
            self.seen.failures.extend(latest);
            self.must_report = true;
            return;
        }
        self.failures.retain(|known| now < known.sent_at + outage::MEMORY);
        let is_known = self.failures.iter().any(|known| known.job == failure.job);
        if is_known || failure.sent_at < self.answered || self.failures.len() >= FAILING_JOBS {
            return;
        }
        if self.seen.failures.is_empty() {
            self.failing_since = now;
        }
        self.failures.push(failure);
        self.seen.failures.push(failure);
        self.close_if_down(now);
    }

    fn close_if_down(&mut self, now: Time) {
        if self.failures.len() >= FAILING_JOBS {
            self.close(now + FIRST_PAUSE, now);
        }
    }

    fn note_refusal(&mut self, sent_at: Time, pause: f64, now: Time) {
        let until = now.plus(pause);
        self.close(until, now);
        self.seen.accepted -= 1.0;
        self.seen.note_refusal(Throttling { sent_at, until });
    }

    fn close(&mut self, until: Time, now: Time) {
        if self.mode == Mode::Free {
            self.enter(Mode::Paced { rate: LEAST_SEARCH_RATE }, now);
        }
        self.paused_until = self.paused_until.max(until);
        self.must_report = true;
    }

    fn enter(&mut self, mode: Mode, now: Time) {
        if self.mode == Mode::Free && mode != Mode::Free {
            self.seen.accepted = self.recent.take(now);
        }
        if !matches!(mode, Mode::Paced { .. }) {
            self.send_times.clear();
        }
        self.probe.take_if(|probe| mode != Mode::Down { next_probe: probe.expires });
        self.mode = mode;
    }

    /// Goes by the shared state, and by what has been seen here that it does not hold yet.
    fn adopt(&mut self, view: View, now: Time) {
        if view.timeline != self.timeline {
            self.send_times.clear();
            self.unused = None;
        }
        // A report on its way may hold a pause that a view read meanwhile lacks.
        let own_pause = if self.sync == SyncState::Idle { Time(0) } else { self.paused_until };
        let own_pause = self.seen.refusal.map_or(own_pause, |refusal| refusal.until.max(own_pause));
        if view.mode != Mode::Free || own_pause <= now {
            self.enter(view.mode, now);
        }
        self.paused_until = if self.mode == Mode::Free { Time(0) } else { view.paused_until.max(own_pause) };
        self.revision = view.revision;
        self.timeline = view.timeline;
        self.set_rate = view.set_rate;
        // The run is judged when the pause ends, by what every node got through.
        self.must_report |= now < self.paused_until && self.seen.accepted != 0.0;

        self.failures = view.failures;
        if !matches!(self.mode, Mode::Down { .. }) {
            self.failures.retain(|known| self.seen.failures.iter().all(|failure| failure.job != known.job));
            self.failures.extend(&self.seen.failures);
            self.drop_answered_failures();
            self.close_if_down(now);
        }
    }
}
