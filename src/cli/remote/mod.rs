//! The commands that talk to a server: `polld jobs`, `events`, `upstreams` and `credentials`.

mod act;
mod add;
pub mod batch;
pub mod client;
mod credentials;
mod download;
mod endings;
pub mod events;
mod filters;
mod follow;
mod format;
pub mod list;
pub mod received;
pub mod uploads;
pub mod upstreams;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use self::act::{RerunFlags, ResumeFlags, WantedAction};
use self::client::Client;
use self::filters::{Filters, Targets, job_id};
use self::format::Format;
use super::console::Error;
use crate::base::id::JobId;

const AFTER_HELP: &str = "The API key, if the server needs one, is read from POLLD_KEY.
A refusal, or a server that cannot be reached, exits with 2.";

#[derive(Args)]
#[command(next_help_heading = "Server and output")]
struct CommonFlags {
    /// The server
    #[arg(long, global = true, env = "POLLD_URL", default_value = "http://127.0.0.1:8080", hide_env_values = true)]
    url: String,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct JobsFlags {
    #[command(subcommand)]
    command: JobsCommand,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Subcommand)]
enum JobsCommand {
    /// Register the jobs of a file, and print their ids
    Add(add::AddFlags),
    /// List jobs, newest first
    List(list::ListFlags),
    /// Count jobs by state
    Summary(Filters),
    /// Show one job
    Show {
        #[arg(value_parser = job_id)]
        id: JobId,
    },
    /// Print a job's steps, or a group's endings, as they come
    Follow(follow::FollowFlags),
    /// Cancel jobs
    Cancel(Targets),
    /// Poll failed or timed-out jobs again, with fresh budgets
    Resume(ResumeFlags),
    /// Start the work of ended jobs anew, from the first step
    Rerun(RerunFlags),
    /// Send jobs' latest webhooks again
    Redeliver(Targets),
    /// Erase ended jobs
    Delete(Targets),
    /// Save the results and parts of ended jobs under DIR/JOB_ID/
    Download(download::DownloadFlags),
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct EventsFlags {
    #[command(flatten)]
    feed: events::FeedFlags,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct UpstreamsFlags {
    #[command(subcommand)]
    command: upstreams::UpstreamsCommand,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct CredentialsFlags {
    #[command(subcommand)]
    command: credentials::CredentialsCommand,
    #[command(flatten)]
    common: CommonFlags,
}

/// A name that becomes a segment of a URL's path, where dots alone would lead to another route.
fn name(text: &str) -> Result<String, String> {
    let name = crate::domain::upstream::check_name(text, "name").map_err(|invalid| invalid.message)?;
    if matches!(name.as_str(), "." | "..") { Err("a name cannot be `.` or `..`".into()) } else { Ok(name) }
}

impl CommonFlags {
    fn open(&self) -> Result<(Client, Format), Error> {
        let client = Client::new(&self.url, std::env::var("POLLD_KEY").ok().as_deref())?;
        Ok((client, if self.json { Format::Json } else { Format::Text }))
    }
}

pub async fn jobs(flags: JobsFlags) -> Result<ExitCode, Error> {
    let (client, format) = flags.common.open()?;
    match flags.command {
        JobsCommand::Add(flags) => add::run(&client, format, flags).await,
        JobsCommand::List(flags) => list::list(&client, format, flags).await,
        JobsCommand::Summary(filters) => list::summary(&client, format, &filters).await,
        JobsCommand::Show { id } => list::show(&client, format, id).await,
        JobsCommand::Follow(flags) => follow::run(&client.outlasting_outages(), format, flags).await,
        JobsCommand::Cancel(targets) => act::run(&client, format, &targets, WantedAction::Cancel).await,
        JobsCommand::Resume(flags) => act::run(&client, format, &flags.targets, flags.action()?).await,
        JobsCommand::Rerun(flags) => act::run(&client, format, &flags.targets, flags.action()?).await,
        JobsCommand::Redeliver(targets) => act::run(&client, format, &targets, WantedAction::Redeliver).await,
        JobsCommand::Delete(targets) => act::run(&client, format, &targets, WantedAction::Delete).await,
        JobsCommand::Download(flags) => download::run(client, format, flags).await,
    }
}

pub async fn events(flags: EventsFlags) -> Result<ExitCode, Error> {
    let (client, format) = flags.common.open()?;
    events::run(client, format, flags.feed).await
}

pub async fn upstreams(flags: UpstreamsFlags) -> Result<ExitCode, Error> {
    let (client, format) = flags.common.open()?;
    upstreams::run(&client, format, flags.command).await
}

pub async fn credentials(flags: CredentialsFlags) -> Result<ExitCode, Error> {
    let (client, format) = flags.common.open()?;
    credentials::run(&client, format, flags.command).await
}
