//! A picture of a job's latest run: a dot for each request, and a hop for each wait.
//!
//! Lengths along the axis are percentages, so the picture fills any width while its text and dots keep their size.

use maud::{Markup, html};

use super::format::duration;
use crate::base::time::Time;
use crate::domain::job::history::Step;
use crate::domain::keywords::{ErrorCode, Phase, Verdict};
use crate::service::JobDetails;

/// In pixels from the top.
const BASELINE: f64 = 100.0;
const HIGHEST_HOP: f64 = 70.0;
/// The share of the axis that a short label needs on a wide screen, and on a phone.
const LABEL_ROOM: (f64, f64) = (0.04, 0.14);
/// More requests than this get smaller dots.
const CROWD: usize = 40;

struct Axis {
    start: Time,
    seconds: f64,
}

impl Axis {
    fn share(&self, moment: Time) -> f64 {
        moment.since(self.start) / self.seconds
    }

    /// Seconds between ticks: a round number that gives at most six.
    fn tick(&self) -> f64 {
        let round = [0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0];
        let hours = [1.0, 2.0, 3.0, 6.0, 12.0].map(|hours| hours * 3600.0);
        let least = self.seconds / 5.5;
        round.into_iter().chain(hours).find(|&tick| tick >= least).unwrap_or((least / 86_400.0).ceil() * 86_400.0)
    }
}

fn percent(share: f64) -> String {
    format!("{:.3}%", share * 100.0)
}

struct DrawnWait<'a> {
    after: &'a Step,
    chosen: f64,
    /// Sooner than chosen after a poll on request or a cancel.
    until: Time,
}

fn waits<'a>(steps: &'a [Step], finished_at: Option<Time>) -> Vec<DrawnWait<'a>> {
    let wait = |(index, step): (usize, &'a Step)| {
        let chosen = step.delay.filter(|&delay| delay > 0.0)?;
        // Parts are fetched side by side, so only its own retry ends a part's wait.
        let next = steps[index + 1..].iter().find(|next| step.phase != Phase::Fetch || next.url == step.url);
        let cut = next.map(|next| next.at).or(finished_at.filter(|_| step.phase != Phase::Cancel));
        let planned = step.at.plus(chosen);
        Some(DrawnWait { after: step, chosen, until: cut.map_or(planned, |cut| cut.clamp(step.at, planned)) })
    };
    steps.iter().enumerate().filter_map(wait).collect()
}

/// `forgotten` steps came before the first of `steps`.
pub fn picture(steps: &[Step], forgotten: i64, job: &JobDetails, now: Time) -> Markup {
    // A resume may come days later, and would squeeze both runs to nothing.
    let resumed_at = job.since.filter(|_| job.run > 1);
    let earlier =
        resumed_at.map_or(0, |since| steps.partition_point(|step| step.at.unix_millis() < since.unix_millis()));
    let steps = &steps[earlier..];
    let (Some(first), Some(last)) = (steps.first(), steps.last()) else {
        return html! { p.empty { "No request has been recorded" @if earlier > 0 { " in this run" } "." } };
    };
    let finished_at = job.finished_at.map(|at| at.0);
    let waits = waits(steps, finished_at);
    let deadline = job.since.zip(job.strategy.max_wait).map(|(since, seconds)| since.plus(seconds));
    let marker = match (finished_at, job.error_code()) {
        (None, _) => Some(("now", now)),
        (_, Some(ErrorCode::MaxWait)) => deadline.map(|deadline| ("max_wait", deadline)),
        _ => None,
    };
    let end = waits.iter().map(|wait| wait.until).chain(marker.map(|(_, at)| at)).fold(last.at, Time::max);
    let axis = Axis { start: first.at, seconds: end.since(first.at).max(1.0) };
    let longest = waits.iter().map(|wait| wait.until.since(wait.after.at)).fold(0.001, f64::max);
    let (tick, is_crowded) = (axis.tick(), steps.len() > CROWD);
    let radius = if is_crowded { 3.5 } else { 6.0 };
    html! {
        figure {
            svg.timeline.crowded[is_crowded] width="100%" height="160" role="group" aria-label="Requests and waits" {
                @for seconds in (0..=(axis.seconds / tick) as u32).map(|index| f64::from(index) * tick) {
                    @let x = percent(seconds / axis.seconds);
                    line.grid x1=(x) x2=(x) y1="14" y2="140" {}
                    text.tick x=(x) y="155" { (duration(seconds)) }
                }
                @for wait in &waits { (hop(wait, longest, &axis, now)) }
                line.axis x1="0" x2="100%" y1=(BASELINE) y2=(BASELINE) {}
                (statuses(steps, finished_at.unwrap_or(now).min(end), &axis))
                @if let Some((name, moment)) = marker {
                    @let x = percent(axis.share(moment).max(0.0));
                    line.marker x1=(x) x2=(x) y1="0" y2="140" {}
                    text.marker x=(x) dx="-5" y="9" { (name) }
                }
                @for (number, step) in (forgotten + earlier as i64 + 1..).zip(steps) {
                    a href={ "#step-" (number) } tabindex="-1" {
                        title { "#" (number) " " (step.phase) ": " (step.reason) }
                        @let x = percent(axis.share(step.at));
                        circle.request.(step.verdict) cx=(x) cy=(BASELINE) r=(radius) {}
                    }
                }
            }
            figcaption {
                @for &verdict in Verdict::OF_STEPS {
                    @if steps.iter().any(|step| step.verdict == verdict) { span.legend.(verdict) { (verdict) } }
                }
                span.explanation {
                    @if job.run > 1 { "Run " (job.run) ". " }
                    "Each dot is a request, and each hop the wait chosen after it."
                }
            }
        }
    }
}

fn hop(wait: &DrawnWait, longest: f64, axis: &Axis, now: Time) -> Markup {
    let (from, seconds) = (axis.share(wait.after.at), wait.until.since(wait.after.at));
    let (width, height) = (seconds / axis.seconds, (HIGHEST_HOP * (seconds / longest).powf(0.6)).max(6.0).round());
    let is_cut = wait.chosen - seconds > 0.05;
    html! {
        g.wait.(wait.after.verdict).ahead[wait.until > now] {
            title { "Wait " (duration(wait.chosen)) @if is_cut { ", cut short" } ": " (wait.after.reason) }
            // The inner picture hides the lower half of the ellipse.
            svg height=(BASELINE) {
                ellipse cx=(percent(from + width / 2.0)) cy=(BASELINE) rx=(percent(width / 2.0)) ry=(height) {}
            }
            @let room = if is_cut { width / 2.0 } else { width };
            @if room >= LABEL_ROOM.0 {
                text.wide-only[room < LABEL_ROOM.1] x=(percent(from + width / 2.0)) y=(BASELINE - height - 6.0) {
                    (duration(wait.chosen)) @if is_cut { ", cut short" }
                }
            }
        }
    }
}

/// A band of the upstream's status words, each from when it was first seen.
fn statuses(steps: &[Step], end: Time, axis: &Axis) -> Markup {
    let mut changes: Vec<_> = steps.iter().filter_map(|step| Some((step.at, step.status.as_deref()?))).collect();
    changes.dedup_by_key(|(_, status)| *status);
    let ends = changes.iter().skip(1).map(|(at, _)| *at).chain([end]);
    html! {
        @for ((from, status), until) in changes.iter().zip(ends) {
            @let width = until.since(*from) / axis.seconds;
            @if width > 0.005 {
                svg.status x=(percent(axis.share(*from))) y="114" width=(percent(width)) height="20" {
                    title { (status) }
                    rect width="100%" height="20" rx="5" {}
                    @if width >= LABEL_ROOM.0 { text.wide-only[width < LABEL_ROOM.1] x="8" y="14" { (status) } }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_of_any_length_has_a_few_ticks() {
        for seconds in (0..110).map(|power| 1.2_f64.powi(power)) {
            let ticks = seconds / Axis { start: Time(0), seconds }.tick();
            assert!((2.0..6.0).contains(&ticks), "{ticks} ticks in {seconds} s");
        }
    }

    #[test]
    fn a_wait_ends_as_chosen_unless_a_request_or_the_ending_comes_first() {
        let second = |n: i64| Time(n * 1_000_000);
        let poll = |(at, delay)| Step {
            at: second(at),
            phase: Phase::Poll,
            method: None,
            url: String::new(),
            request_id: None,
            code: Some(200),
            status: None,
            verdict: Verdict::Pending,
            delay: Some(delay),
            reason: String::new(),
        };
        let steps = [(0, 1.0), (5, 30.0), (7, 60.0)].map(poll);
        for (finished_at, ends) in [(None, [1, 7, 67]), (Some(second(9)), [1, 7, 9])] {
            let waits = waits(&steps, finished_at);
            assert_eq!(waits.iter().map(|wait| wait.until).collect::<Vec<_>>(), ends.map(second));
        }
    }
}
