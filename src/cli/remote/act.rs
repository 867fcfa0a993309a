//! `polld jobs cancel`, `resume`, `rerun`, `redeliver` and `delete`.

use std::path::PathBuf;
use std::process::ExitCode;

use http::Method;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::json;

use super::Format;
use super::client::{Client, QueryPairs};
use super::filters::{Chosen, Filters, Targets};
use super::received::Received;
use crate::base::id::JobId;
use crate::cli::console::{Error, REFUSED, print, say, spinner};
use crate::cli::files;
use crate::cli::words::{counted, describe_job};
use crate::domain::view::JobView;
use crate::formats::json::Json;

#[derive(clap::Args)]
pub struct ResumeFlags {
    /// Send a submit, or a prepare step, again if it surely was not taken
    #[arg(long)]
    resubmit: bool,
    /// Fields to lay over each job, such as a longer max_wait, as JSON or YAML
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    #[command(flatten)]
    pub targets: Targets,
}

impl ResumeFlags {
    pub fn action(&self) -> Result<WantedAction, Error> {
        Ok(WantedAction::Resume(NewRun::new(&[("resubmit", self.resubmit)], self.job.as_ref())?))
    }
}

#[derive(clap::Args)]
pub struct RerunFlags {
    /// Also start work that has succeeded, or may still be running, a second time
    #[arg(long)]
    force: bool,
    /// Fields to lay over each job, `submit` too, as JSON or YAML
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// The file is a whole job, and takes the place of the stored one
    #[arg(long, requires_all = ["job", "ids"])]
    replace: bool,
    #[command(flatten)]
    pub targets: Targets,
}

impl RerunFlags {
    pub fn action(&self) -> Result<WantedAction, Error> {
        Ok(WantedAction::Rerun(NewRun::new(&[("force", self.force), ("replace", self.replace)], self.job.as_ref())?))
    }
}

/// What a resume or a rerun sends.
pub struct NewRun {
    switches: QueryPairs,
    change: Option<Json>,
}

impl NewRun {
    fn new(switches: &[(&'static str, bool)], file: Option<&PathBuf>) -> Result<NewRun, Error> {
        let read = |path: &PathBuf| {
            files::read_one(path).map_err(|why| Error::BadInput(format!("--job {}: {why}", path.display())))
        };
        let switches = switches.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (*name, "true".into())).collect();
        Ok(NewRun { switches, change: file.map(read).transpose()? })
    }
}

pub enum WantedAction {
    Cancel,
    Resume(NewRun),
    Rerun(NewRun),
    Redeliver,
    Delete,
}

impl WantedAction {
    /// The last segment of its route, and the word for having done it.
    fn words(&self) -> (&'static str, &'static str) {
        match self {
            WantedAction::Cancel => ("cancel", "canceled"),
            WantedAction::Resume(_) => ("resume", "resumed"),
            WantedAction::Rerun(_) => ("rerun", "reran"),
            WantedAction::Redeliver => ("redeliver", "queued the webhooks of"),
            WantedAction::Delete => ("delete", "deleted"),
        }
    }

    fn post(&self, client: &Client, path: &[&str], mut query: QueryPairs) -> RequestBuilder {
        let mut body = bytes::Bytes::new();
        if let WantedAction::Resume(run) | WantedAction::Rerun(run) = self {
            query.extend(run.switches.iter().cloned());
            body = run.change.as_ref().map_or(body, |change| change.bytes().clone());
        }
        client.request(Method::POST, path, &query).body(body)
    }
}

#[derive(Deserialize)]
struct Counts {
    count: u32,
    skipped: u32,
}

pub async fn run(client: &Client, format: Format, targets: &Targets, action: WantedAction) -> Result<ExitCode, Error> {
    let ids = match targets.chosen()? {
        Chosen::Filters(filters) => return act_on_all(client, format, filters, &action).await,
        Chosen::Ids(ids) => ids,
    };
    let mut status = ExitCode::SUCCESS;
    for &id in ids {
        match act_on_one(client, format, id, &action).await {
            Err(Error::Refused { status: 404 | 409, detail }) => {
                let detail = detail.replace("?force=true", "--force").replace("?resubmit=true", "--resubmit");
                say(&format!("polld: {id}: {detail}"));
                status = REFUSED.into();
            }
            // The other jobs are still to be acted on, though nobody reads of it.
            Err(Error::StdoutClosed) => {}
            outcome => outcome?,
        }
    }
    Ok(status)
}

async fn act_on_one(client: &Client, format: Format, id: JobId, action: &WantedAction) -> Result<(), Error> {
    let id = id.to_string();
    if let WantedAction::Delete = action {
        client.send(client.request(Method::DELETE, &["jobs", &id], &[])).await?;
        return print(&match format {
            Format::Json => json!({"id": id, "deleted": true}).to_string(),
            Format::Text => format!("{id}  deleted"),
        });
    }
    let (route, _) = action.words();
    let job: Received<JobView> = client.call(action.post(client, &["jobs", &id, route], QueryPairs::new())).await?;
    format.print(&job, describe_job)
}

async fn act_on_all(
    client: &Client,
    format: Format,
    filters: &Filters,
    action: &WantedAction,
) -> Result<ExitCode, Error> {
    let (route, done) = action.words();
    let spinner = spinner().with_message("waiting for the server");
    let counts: Received<Counts> = client.call(action.post(client, &["jobs", route], filters.query())).await?;
    drop(spinner);
    format.print(&counts, |counts| format!("{done} {}, skipped {}", counted(counts.count, "job"), counts.skipped))?;
    match action {
        WantedAction::Rerun(_) if counts.skipped > 0 => {
            say("a rerun skips jobs that are active or have no submit, and without --force those whose work succeeded \
             or may be running")
        }
        WantedAction::Resume(_) if counts.count > 0 && format == Format::Text => {
            say(
                "a resume asks after the same work again; `polld jobs rerun` starts work anew that the upstream failed",
            );
        }
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}
