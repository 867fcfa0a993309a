//! `polld jobs cancel`, `resume`, `redeliver` and `delete`.

use std::path::PathBuf;
use std::process::ExitCode;

use http::Method;
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::json;

use super::Format;
use super::client::{Client, Query};
use super::filters::{Chosen, Filters, Targets};
use super::replies::{Job, Received};
use crate::base::id::JobId;
use crate::cli::console::{Error, REFUSED, print, say, spinner};
use crate::cli::files;
use crate::cli::follow::counted;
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
    pub fn action(&self) -> Result<Action, Error> {
        let read = |path: &PathBuf| {
            files::read_one(path).map_err(|why| Error::BadInput(format!("--job {}: {why}", path.display())))
        };
        Ok(Action::Resume { resubmit: self.resubmit, overlay: self.job.as_ref().map(read).transpose()? })
    }
}

pub enum Action {
    Cancel,
    Resume { resubmit: bool, overlay: Option<Json> },
    Redeliver,
    Delete,
}

impl Action {
    /// The last segment of its route, and the word for having done it.
    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Action::Cancel => ("cancel", "canceled"),
            Action::Resume { .. } => ("resume", "resumed"),
            Action::Redeliver => ("redeliver", "queued the webhooks of"),
            Action::Delete => ("delete", "deleted"),
        }
    }

    fn post(&self, client: &Client, path: &[&str], mut query: Query) -> RequestBuilder {
        let mut body = bytes::Bytes::new();
        if let Action::Resume { resubmit, overlay } = self {
            query.extend(resubmit.then(|| ("resubmit", "true".into())));
            body = overlay.as_ref().map_or(body, |overlay| overlay.bytes().clone());
        }
        client.request(Method::POST, path, &query).body(body)
    }
}

#[derive(Deserialize)]
struct Counts {
    count: u32,
    skipped: u32,
}

pub async fn run(client: &Client, format: Format, targets: &Targets, action: Action) -> Result<ExitCode, Error> {
    let ids = match targets.chosen()? {
        Chosen::Filters(filters) => return act_on_all(client, format, filters, &action).await,
        Chosen::Ids(ids) => ids,
    };
    let mut status = ExitCode::SUCCESS;
    for &id in ids {
        match act_on_one(client, format, id, &action).await {
            Err(Error::Refused { status: 404 | 409, detail }) => {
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

async fn act_on_one(client: &Client, format: Format, id: JobId, action: &Action) -> Result<(), Error> {
    let id = id.to_string();
    if let Action::Delete = action {
        client.send(client.request(Method::DELETE, &["jobs", &id], &[])).await?;
        return print(&match format {
            Format::Json => json!({"id": id, "deleted": true}).to_string(),
            Format::Text => format!("{id}  deleted"),
        });
    }
    let (route, _) = action.words();
    let job: Received<Job> = client.call(action.post(client, &["jobs", &id, route], Query::new())).await?;
    format.print(&job, Job::line)
}

async fn act_on_all(client: &Client, format: Format, filters: &Filters, action: &Action) -> Result<ExitCode, Error> {
    let (route, done) = action.words();
    let spinner = spinner().with_message("waiting for the server");
    let counts: Received<Counts> = client.call(action.post(client, &["jobs", route], filters.query())).await?;
    drop(spinner);
    format.print(&counts, |counts| format!("{done} {}, skipped {}", counted(counts.count, "job"), counts.skipped))?;
    Ok(ExitCode::SUCCESS)
}
