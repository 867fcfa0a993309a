//! Watches a job from inside the process, and puts what it does into words.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::id::JobId;
use crate::base::text::{clean, excerpt};
use crate::base::time::Time;
use crate::domain::job::history::Step;
use crate::domain::job::progress::Progress;
use crate::domain::keywords::Phase;
use crate::formats::json::Json;
use crate::service::{Error, NO_SUCH_JOB, Service};
use crate::tenants::Principal;

const LEAST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Follower<'a> {
    pub service: &'a Service,
    pub id: JobId,
    pub caller: Principal,
    step_count: i64,
    seen: SeenSteps,
}

/// Steps cannot be told by their place: old ones are dropped, and parallel fetches land out of order.
#[derive(Default)]
pub struct SeenSteps(HashMap<(Time, String), usize>);

impl SeenSteps {
    /// Leaves in a job's whole history the steps that the last call did not have.
    pub fn keep_new<T>(&mut self, history: &mut Vec<T>, time_and_url: impl Fn(&T) -> (Time, String)) {
        let earlier = std::mem::take(&mut self.0);
        history.retain(|step| {
            let key = time_and_url(step);
            let known = earlier.get(&key).copied().unwrap_or(0);
            let count = self.0.entry(key).or_default();
            *count += 1;
            *count > known
        });
    }
}

impl<'a> Follower<'a> {
    pub async fn register(service: &'a Service, caller: Principal, job: &impl serde::Serialize) -> Result<Self, Error> {
        let json = serde_json::to_vec(job).ok().and_then(|text| Json::parse(text.into()));
        let json = json.expect("a job is written as JSON no deeper than it was read");
        let admitted = service.register(&caller, vec![(json, None)], None, None).await?.pop().ok_or(NO_SUCH_JOB)??;
        Ok(Follower { service, id: admitted.id, caller, step_count: 0, seen: SeenSteps::default() })
    }

    /// The job as it is now, and the steps that it has made since the last look.
    pub async fn look(&mut self) -> Result<(Progress, Vec<Step>), Error> {
        let progress = self.service.progress(&self.caller, self.id).await?;
        if progress.history.count == self.step_count {
            return Ok((progress, Vec::new()));
        }
        let mut steps = self.service.history(&self.caller, self.id).await?;
        self.seen.keep_new(&mut steps, |step| (step.at, step.url.clone()));
        self.step_count = progress.history.count;
        Ok((progress, steps))
    }

    /// Sleeps until another look is worth taking.
    pub async fn pause(&self, progress: &Progress) {
        let until_due = progress.due().map_or(Duration::ZERO, |due| self.service.clock.until(due));
        tokio::time::sleep(until_due.clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
    }
}

pub fn describe_step(job: JobId, step: &Step) -> String {
    let code = step.code.map_or("---".into(), |code| code.to_string());
    let at = span(step.at.since(job.created_at()));
    // A reason ends with what chose the delay. Fetches have only their URLs to tell them apart.
    let detail = step.delay.filter(|delay| *delay > 0.0).map(span);
    let detail = detail.or_else(|| (step.phase == Phase::Fetch).then(|| clean(&step.url)));
    let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!("{at:>8}  {:<6} {code}  {:<9}  {}{detail}", step.phase.as_str(), step.verdict.as_str(), clean(&step.reason))
}

pub fn describe_ending(progress: &Progress) -> String {
    let took = span(progress.elapsed(progress.finished_at().unwrap_or_default()));
    let why = progress.error().map(|error| format!(": {}: {}", error.code, clean(&error.message)));
    format!("{} after {} in {took}{}", progress.state(), counted(progress.attempts, "poll"), why.unwrap_or_default())
}

pub fn describe_standing(progress: &Progress, now: Time) -> String {
    let mut facts = vec![progress.state().to_string()];
    facts.extend(progress.remote.last_status.as_deref().map(|status| format!("\"{}\"", excerpt(status))));
    facts.push(counted(progress.attempts, "poll"));
    facts.extend((progress.parts.count > 0).then(|| counted(progress.parts.count, "part")));
    let wait = progress.due().map(|due| due.since(now)).filter(|seconds| *seconds > 0.0);
    facts.extend(wait.map(|seconds| format!("next in {} s", seconds.ceil())));
    facts.join(", ")
}

pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(seconds: f64) -> String {
    format!("{:.1} s", seconds.max(0.0))
}
