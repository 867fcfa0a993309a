//! The state of an upstream that all nodes share.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::learned::Learned;
use super::messages::{Grant, Mode, Report, Seen, SendTimes, View, with_margin};
use super::outage::{self, FAILING_JOBS, FailedRequest, Outage};
use crate::base::time::Time;

/// One grant has the send times of this long.
const RESERVATION: Duration = Duration::from_millis(100);

/// A stored format: a field may be added, but none may change its meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    revision: u64,
    paused_until: Time,
    /// The first moment that no node has reserved.
    #[serde(rename = "next_slot")]
    next_send_time: Time,
    /// Changes when all reserved send times are called off.
    timeline: u64,
    /// The set rate that the send times were reserved under.
    set_rate: Option<f64>,
    learned: Option<Learned>,
    last_job: Option<i64>,
    /// The latest requests were all of one job.
    lone_job: bool,
    /// When the latest request known to have been answered was sent.
    answered: Time,
    /// One failure for each job that has failed since.
    failures: Vec<FailedRequest>,
    outage: Option<Outage>,
}

impl Pace {
    /// Absorbs what a node saw, and hands it send times.
    pub fn sync(&mut self, report: &Report, set_rate: Option<f64>, now: Time) -> Grant {
        self.forget_expired(now);
        let before = self.urgent_state();
        if self.set_rate.is_some() && self.set_rate != set_rate {
            self.cancel_send_times(now);
        }
        self.set_rate = set_rate;
        self.take_back(report, now);
        self.absorb_refusals(&report.seen, now);
        self.absorb_failures(report, now);

        let mut send_times = None;
        let mut probe = None;
        if report.wanted > 0 && now >= self.paused_until {
            match &mut self.outage {
                Some(outage) => probe = outage.take_probe(now),
                None => send_times = self.reserve(report, now),
            }
        }
        if self.urgent_state() != before {
            self.revise(now);
        }
        Grant { view: self.view(set_rate, now), made_at: now, send_times, probe }
    }

    pub fn paused_until(&self, now: Time) -> Option<Time> {
        (self.paused_until > now).then_some(self.paused_until)
    }

    /// Requests a second. During a pause, the rate that work will come back at.
    pub fn learned_rate(&self, now: Time) -> Option<f64> {
        let learned = self.learned.as_ref().filter(|learned| now < learned.forgotten_at(self.paused_until))?;
        Some(learned.resumed(self.paused_until, now).rate())
    }

    /// Ends a pause and an outage, and forgets the learned rate and the reserved send times.
    pub fn end_pause(&mut self, now: Time) {
        *self = Pace { revision: self.revision, timeline: self.timeline, answered: now, ..Pace::default() };
        self.cancel_send_times(now);
    }

    /// From this moment, with no further sync, the pace is as good as the default.
    pub fn restricts_until(&self) -> Time {
        let learned = self.learned.iter().map(|learned| learned.forgotten_at(self.paused_until));
        let failures = self.failures.iter().map(|failure| failure.sent_at + outage::MEMORY);
        let outage = self.outage.iter().map(Outage::forgotten_at);
        learned.chain(failures).chain(outage).fold(self.paused_until.max(self.next_send_time), Time::max)
    }

    /// Changes whenever other nodes must learn of it at once.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn view(&self, set_rate: Option<f64>, now: Time) -> View {
        let rate = set_rate.into_iter().chain(self.learned_rate(now)).reduce(f64::min);
        let mode = match (self.outage.as_ref().filter(|outage| now < outage.forgotten_at()), rate) {
            (Some(outage), _) => Mode::Down { next_probe: outage.next_probe },
            (None, Some(rate)) => Mode::Paced { rate },
            (None, None) => Mode::Free,
        };
        let Pace { revision, paused_until, timeline, .. } = *self;
        View { revision, mode, set_rate, paused_until, timeline, failures: self.failures.clone() }
    }

    /// What other nodes cannot wait for their next sync to learn. Failures are among it since a node that gets
    /// answers must say so, before the failures of others add up to an outage.
    fn urgent_state(&self) -> (Time, [bool; 3]) {
        (self.paused_until, [self.learned.is_some(), self.outage.is_some(), self.failures.is_empty()])
    }

    /// Revisions follow the clock, so that they still rise after the row has been deleted and made anew.
    fn revise(&mut self, now: Time) {
        self.revision = (self.revision + 1).max(now.0.try_into().unwrap_or(0));
    }

    fn cancel_send_times(&mut self, now: Time) {
        self.revise(now);
        self.timeline = self.revision;
        self.next_send_time = Time(0);
    }

    fn forget_expired(&mut self, now: Time) {
        self.learned.take_if(|learned| now >= learned.forgotten_at(self.paused_until));
        self.outage.take_if(|outage| now >= outage.forgotten_at());
        self.failures.retain(|failure| now < failure.sent_at + outage::MEMORY);
    }

    fn take_back(&mut self, report: &Report, now: Time) {
        if let Some(unused) = report.unused.filter(|unused| unused.end == self.next_send_time) {
            self.next_send_time = unused.first();
        }
        if let Some(outage) = self.outage.as_mut().filter(|outage| report.unused_probe == Some(outage.next_probe)) {
            outage.next_probe = now;
            self.revise(now);
        }
    }

    fn pause(&mut self, until: Time, now: Time) {
        if until > self.paused_until {
            self.paused_until = until;
            // A set rate must hold even while some node does not know of the pause, so its send times are never given out twice.
            if self.set_rate.is_none() {
                self.cancel_send_times(now);
            }
        }
    }

    fn absorb_refusals(&mut self, seen: &Seen, now: Time) {
        if let Some(refusal) = seen.refusal {
            self.pause(refusal.until, now);
            self.learned.get_or_insert_default().refused(refusal.sent_at);
        }
        if let Some(learned) = &mut self.learned {
            learned.count_accepted(seen.accepted);
        }
        if seen.last_job.is_some() {
            self.lone_job = !seen.several_jobs && seen.last_job == self.last_job;
            self.last_job = seen.last_job;
        }
    }

    fn absorb_failures(&mut self, report: &Report, now: Time) {
        self.answered = self.answered.max(report.answered);
        let next = if let Some(outage) = &self.outage {
            if self.answered >= outage.probes_from {
                self.outage = None;
                self.learned = Some(self.learned.take().unwrap_or_default().after_outage(now));
                return;
            }
            let probe_failed = report.seen.failures.iter().any(|failure| failure.sent_at >= outage.probes_from);
            probe_failed.then(|| outage.after_failed_probe(now))
        } else {
            for failure in &report.seen.failures {
                self.failures.retain(|known| known.job != failure.job);
                self.failures.push(*failure);
            }
            self.failures.retain(|failure| failure.sent_at >= self.answered);
            (self.failures.len() >= FAILING_JOBS).then(|| Outage::begin(now))
        };
        if let Some(outage) = next {
            self.pause(outage.probes_from, now);
            self.failures.clear();
            self.outage = Some(outage);
        }
    }

    fn reserve(&mut self, report: &Report, now: Time) -> Option<SendTimes> {
        self.learned = self.learned.take().map(|learned| learned.resumed(self.paused_until, now));
        // A send time reserved beyond the next one would be another job's.
        let is_alone = self.lone_job && report.wanted == 1;
        self.learned.take_if(|learned| is_alone && self.next_send_time <= now.plus(1.0 / learned.rate()));

        let learned_rate = self.learned.as_ref().map(Learned::rate);
        let rate = self.set_rate.map(with_margin).into_iter().chain(learned_rate).reduce(f64::min)?;
        let count = report.wanted.min((rate * RESERVATION.as_secs_f64()).ceil() as usize);
        let earliest = now + report.lead;
        self.next_send_time = self.next_send_time.max(earliest).plus(count as f64 / rate);
        let send_times = SendTimes { end: self.next_send_time, interval: 1.0 / rate, count };
        if let Some(learned) = &mut self.learned {
            let binds = learned.rate() <= rate && (count < report.wanted || send_times.last() > earliest + RESERVATION);
            learned.spend(count, binds.then_some(send_times.end));
        }
        Some(send_times)
    }
}
