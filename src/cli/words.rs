//! Jobs, their steps and groups, put into a line each.

use super::console::describe_transfer;
use crate::base::id::JobId;
use crate::base::text::{clean, excerpt};
use crate::base::time::Time;
use crate::domain::events::group::GroupView;
use crate::domain::keywords::Phase;
use crate::domain::view::{DownloadingView, JobView, StepView};
use crate::formats::json::Json;
use crate::service::JobDetails;

pub fn describe_step(job: JobId, step: &StepView) -> String {
    let code = step.code.map_or("---".into(), |code| code.to_string());
    let at = span(step.at.map_or(0.0, |at| at.0.since(job.created_at())));
    // A reason ends with what chose the delay. Fetches have only their URLs to tell them apart.
    let detail = step.delay.filter(|delay| *delay > 0.0).map(span);
    let detail = detail.or_else(|| (step.phase == Phase::Fetch).then(|| clean(&step.url)));
    let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!("{at:>8}  {:<6} {code}  {:<9}  {}{detail}", step.phase.as_str(), step.verdict.as_str(), clean(&step.reason))
}

pub fn describe_ending(job: &JobView) -> String {
    let took = span(job.elapsed);
    let why = job.error.as_ref().map(|error| clean(&format!(": {}: {}", error.code, error.message)));
    format!("{} after {} in {took}{}", job.state, counted(job.attempts, "poll"), why.unwrap_or_default())
}

pub fn describe_standing(job: &JobDetails, now: Time) -> String {
    let mut facts = vec![job.state.to_string()];
    facts.extend(job.last_status.as_deref().map(|status| format!("\"{}\"", excerpt(status))));
    facts.push(counted(job.attempts, "poll"));
    facts.extend(job.part_count.map(|count| counted(count, "part")));
    let wait = job.due.map(|due| due.since(now)).filter(|seconds| *seconds > 0.0);
    facts.extend(wait.map(|seconds| format!("next in {} s", seconds.ceil())));
    facts.join(", ")
}

/// The most telling thing that is known of the job, in a few words.
pub fn describe_latest(job: &JobView) -> String {
    if let Some(error) = &job.error {
        return excerpt(&format!("{}: {}", error.code, error.message));
    }
    if let Some(retrying) = &job.retrying {
        return excerpt(&format!("retrying: {}", retrying.reason));
    }
    if let Some(DownloadingView { bytes, total_bytes, bytes_per_second, .. }) = job.downloading {
        return describe_transfer(bytes, total_bytes, bytes_per_second);
    }
    let progress = job.progress.as_ref().map(Json::text);
    excerpt(&[job.last_status.as_deref(), progress].into_iter().flatten().collect::<Vec<_>>().join(" "))
}

pub fn describe_job(job: &JobView) -> String {
    format!("{}  {:<10}  {}", job.id, job.state.as_str(), describe_latest(job)).trim_end().into()
}

pub fn describe_group(group: &GroupView) -> String {
    let mut facts = vec![format!("group {}: {} of {} ended", group.name, group.ended, group.size)];
    facts.extend(group.states.iter().map(|(state, count)| format!("{count} {state}")));
    if group.registered < group.size {
        facts.push(format!("{} yet to be added", group.size - group.registered));
    }
    clean(&facts.join(", "))
}

pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(seconds: f64) -> String {
    format!("{:.1} s", seconds.max(0.0))
}
