//! `polld jobs follow`: one job's steps, or the endings of a group's jobs.

use std::process::ExitCode;

use indicatif::HumanCount;

use super::Format;
use super::client::{Client, WAIT_SECONDS};
use super::endings::{Endings, LabelFlag};
use super::events::{Feed, JOB_ENDINGS};
use super::filters::job_id;
use super::replies::{self, Group, Job, Page, Received};
use crate::base::id::JobId;
use crate::cli::console::{Error, INTERRUPTED, bar_of, exit_status, say, spinner};
use crate::cli::follow::{SeenSteps, counted, describe_step, span};
use crate::cli::process;
use crate::domain::job::history::Step;
use crate::domain::keywords::State;

/// Steps are no events, so a job's history is read again after each such wait for its end.
const SECONDS_BETWEEN_READS: &str = "0.5";

const EXIT_CODES: &str = "Exit status: 0 succeeded, 1 failed, 2 refused, 3 canceled, 124 timed out, 130 interrupted.
For a group it is 0 if every job succeeded, and otherwise 1.";

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
#[command(group = clap::ArgGroup::new("followed").args(["id", "group"]).required(true))]
pub struct FollowFlags {
    #[arg(value_parser = job_id)]
    id: Option<JobId>,
    /// Follow this group until it ends
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    #[command(flatten)]
    label: LabelFlag,
}

pub async fn run(client: &Client, format: Format, flags: FollowFlags) -> Result<ExitCode, Error> {
    let stop = process::stop_signal().map_err(Error::BadInput)?;
    let following = async {
        match flags.id {
            Some(id) => follow_job(client, format, id).await,
            None => follow_group(client, format, &flags.group.unwrap_or_default(), flags.label).await,
        }
    };
    tokio::select! {
        status = following => match status {
            // Status 0 would say that the work has succeeded.
            Err(Error::StdoutClosed) => Ok(INTERRUPTED.into()),
            status => status,
        },
        () = stop => Ok(INTERRUPTED.into()),
    }
}

async fn follow_job(client: &Client, format: Format, id: JobId) -> Result<ExitCode, Error> {
    let segment = id.to_string();
    let live_line = spinner();
    let mut seen = SeenSteps::default();
    let job = loop {
        let job: Job = client.get(&["jobs", &segment], &[("wait", SECONDS_BETWEEN_READS.into())]).await?;
        let mut history: Page<replies::Step> = client.get(&["jobs", &segment, "history"], &[]).await?;
        seen.keep_new(&mut history.items, |step| (step.at.0, step.url.clone()));
        for step in &history.items {
            live_line.suspend(|| format.print(step, |step| describe_step(id, &step.into())))?;
        }
        if job.state.has_ended() {
            break job;
        }
        live_line.set_message(format!("{}, {} {}", job.state, counted(job.attempts, "poll"), job.latest()));
    };
    drop(live_line);
    let why = job.error.map(|error| format!(": {}: {}", error.code, error.message)).unwrap_or_default();
    say(&format!("{} after {} in {}{why}", job.state, counted(job.attempts, "poll"), span(job.elapsed)));
    Ok(exit_status(job.state))
}

async fn follow_group(client: &Client, format: Format, name: &str, label: LabelFlag) -> Result<ExitCode, Error> {
    let filters = vec![("group", name.to_owned()), ("type", format!("{JOB_ENDINGS},group.ended"))];
    let mut feed = Feed::from_now(client, filters).await?;
    let mut group: Received<Group> = client.get(&["groups", name], &[]).await?;
    let (bar, mut endings) = (bar_of("jobs", group.ended, group.size), Endings::new(format, label));
    if bar.is_hidden() && group.finished_at.is_none() {
        say(&group.line());
    }
    loop {
        bar.set_length(group.size);
        bar.set_position(group.ended);
        bar.set_message(beside_the_count(&group));
        // The endings that an ended group counts are all in the feed, so none is left to wait for.
        let has_ended = group.finished_at.is_some();
        let events = feed.next(client, if has_ended { 0 } else { WAIT_SECONDS }).await?;
        for job in events.iter().filter_map(|event| event.subject::<Received<Job>>()) {
            bar.suspend(|| endings.print(&job))?;
        }
        if has_ended && events.is_empty() {
            break;
        }
        group = client.get(&["groups", name], &[]).await?;
    }
    drop(bar);
    endings.say_repeats();
    format.print(&group, Group::line)?;
    let all_succeeded = group.states.get(State::Succeeded.as_str()) == Some(&group.size);
    Ok(if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn beside_the_count(group: &Group) -> String {
    let failed = group.ended - group.states.get(State::Succeeded.as_str()).unwrap_or(&0);
    let counts = [(failed, "failed"), (group.size - group.registered, "not added")];
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {} {what}", HumanCount(*count)))
        .collect()
}

impl From<&replies::Step> for Step {
    fn from(step: &replies::Step) -> Step {
        Step {
            at: step.at.0,
            phase: step.phase,
            method: None,
            url: step.url.clone(),
            code: step.code,
            request_id: None,
            status: None,
            verdict: step.verdict,
            delay: step.delay,
            reason: step.reason.clone(),
        }
    }
}
