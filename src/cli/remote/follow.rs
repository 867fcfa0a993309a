//! `polld jobs follow`: one job's steps, or the endings of a group's jobs.

use std::process::ExitCode;

use indicatif::HumanCount;

use super::Format;
use super::client::{Client, WAIT_SECONDS};
use super::endings::{Endings, LabelFlag};
use super::events::{Feed, JOB_ENDINGS, jobs_in};
use super::filters::job_id;
use super::received::{Received, ReceivedPage};
use crate::base::id::JobId;
use crate::cli::console::{Error, INTERRUPTED, bar_of, exit_status, say, spinner};
use crate::cli::follow::SeenSteps;
use crate::cli::process;
use crate::cli::words::{counted, describe_ending, describe_group, describe_latest, describe_step};
use crate::domain::events::group::GroupView;
use crate::domain::keywords::State;
use crate::domain::view::{JobView, StepView};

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
        let job: JobView = client.get(&["jobs", &segment], &[("wait", SECONDS_BETWEEN_READS.into())]).await?;
        let mut history: ReceivedPage<StepView> = client.get(&["jobs", &segment, "history"], &[]).await?;
        seen.keep_new(&mut history.items, |step| step);
        for step in &history.items {
            live_line.suspend(|| format.print(step, |step| describe_step(id, step)))?;
        }
        if job.state.has_ended() {
            break job;
        }
        live_line.set_message(format!("{}, {} {}", job.state, counted(job.attempts, "poll"), describe_latest(&job)));
    };
    drop(live_line);
    say(&describe_ending(&job));
    Ok(exit_status(job.state))
}

async fn follow_group(client: &Client, format: Format, name: &str, label: LabelFlag) -> Result<ExitCode, Error> {
    let filters = vec![("group", name.to_owned()), ("type", format!("{JOB_ENDINGS},group.ended"))];
    let mut feed = Feed::from_now(client, filters).await?;
    let mut group: Received<GroupView> = client.get(&["groups", name], &[]).await?;
    let (bar, mut endings) = (bar_of("jobs", group.ended.into(), group.size.into()), Endings::new(format, label));
    if bar.is_hidden() && group.finished_at.is_none() {
        say(&describe_group(&group));
    }
    loop {
        bar.set_length(group.size.into());
        bar.set_position(group.ended.into());
        bar.set_message(beside_the_count(&group));
        // The endings that an ended group counts are all in the feed, so none is left to wait for.
        let has_ended = group.finished_at.is_some();
        let events = feed.next(client, if has_ended { 0 } else { WAIT_SECONDS }).await?;
        for job in jobs_in(&events)? {
            bar.suspend(|| endings.print(&job))?;
        }
        if has_ended && events.is_empty() {
            break;
        }
        group = client.get(&["groups", name], &[]).await?;
    }
    drop(bar);
    endings.say_repeats();
    format.print(&group, describe_group)?;
    let all_succeeded = group.states.get(&State::Succeeded) == Some(&group.size);
    Ok(if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn beside_the_count(group: &GroupView) -> String {
    let failed = group.ended - group.states.get(&State::Succeeded).unwrap_or(&0);
    let counts = [(failed, "failed"), (group.size - group.registered, "not added")];
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!(", {} {what}", HumanCount((*count).into())))
        .collect()
}
