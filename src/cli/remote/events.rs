//! `polld events`, and the way through the feed for other commands.

use std::process::ExitCode;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::Format;
use super::client::{Client, QueryPairs, WAIT_SECONDS};
use super::filters::job_id;
use super::received::{Received, ReceivedPage};
use crate::base::id::JobId;
use crate::base::text::clean;
use crate::base::time::Stamp;
use crate::cli::console::Error;
use crate::cli::words::{describe_group, describe_latest};
use crate::domain::events::group::GroupView;
use crate::domain::view::JobView;

pub const JOB_ENDINGS: &str = "job.succeeded,job.failed,job.canceled,job.timed_out";

#[derive(clap::Args)]
pub struct FeedFlags {
    /// Start after this event's cursor, or `now` [default: at the oldest]
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Keep printing events as they come
    #[arg(long, short)]
    follow: bool,
    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// One or more types, with commas, such as job.failed
    #[arg(long = "type", value_name = "TYPE,…")]
    types: Vec<String>,
    /// Repeat it for the events of jobs that have several
    #[arg(long, value_name = "NAME:VALUE")]
    label: Vec<String>,
    /// The events of this group and of its jobs
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    #[arg(long, value_name = "ID", value_parser = job_id)]
    job_id: Option<JobId>,
}

#[derive(Deserialize)]
pub struct ReceivedEvent {
    cursor: String,
    #[serde(rename = "type")]
    kind: String,
    pub timestamp: Stamp,
    data: Box<RawValue>,
}

impl ReceivedEvent {
    fn subject<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.get())
    }
}

/// A job that cannot be read is an error, since whoever waits for its ending would never hear of it again.
pub fn jobs_in(events: &[Received<ReceivedEvent>]) -> Result<Vec<Received<JobView>>, Error> {
    let jobs = events.iter().filter(|event| event.kind.starts_with("job.")).map(|event| event.subject());
    let why = |error| format!("an event's job cannot be read ({error}); use the same version of polld as the server");
    jobs.collect::<Result<_, _>>().map_err(|error| Error::Refused { status: 200, detail: why(error) })
}

pub struct Feed {
    filters: QueryPairs,
    cursor: Option<String>,
}

impl Feed {
    /// Of the events from this moment on.
    pub async fn from_now(client: &Client, filters: QueryPairs) -> Result<Feed, Error> {
        let mut feed = Feed { filters, cursor: Some("now".into()) };
        feed.next(client, 0).await?;
        Ok(feed)
    }

    /// Empty if no event comes within the wait.
    pub async fn next(&mut self, client: &Client, wait_seconds: u32) -> Result<Vec<Received<ReceivedEvent>>, Error> {
        let mut query = self.filters.clone();
        query.extend([("limit", "1000".into()), ("wait", wait_seconds.to_string())]);
        query.extend(self.cursor.clone().map(|cursor| ("after", cursor)));
        let page: ReceivedPage<ReceivedEvent> = client.get(&["events"], &query).await?;
        self.cursor = page.next_cursor;
        Ok(page.items)
    }
}

pub async fn run(client: Client, format: Format, flags: FeedFlags) -> Result<ExitCode, Error> {
    let client = if flags.follow { client.outlasting_outages() } else { client };
    let mut filters: QueryPairs = flags.label.into_iter().map(|label| ("label", label)).collect();
    filters.extend((!flags.types.is_empty()).then(|| ("type", flags.types.join(","))));
    filters.extend(flags.group.map(|group| ("group", group)));
    filters.extend(flags.job_id.map(|id| ("job_id", id.to_string())));
    let mut feed = Feed { filters, cursor: flags.after };
    let mut events_left = flags.limit.map_or(usize::MAX, |limit| limit as usize);
    // The first call does not wait: until it is answered, `now` is no cursor that a later try could go on from.
    let mut wait_seconds = 0;
    while events_left > 0 {
        let events = feed.next(&client, wait_seconds).await?;
        if flags.follow {
            wait_seconds = WAIT_SECONDS;
        } else if events.is_empty() {
            break;
        }
        events.iter().take(events_left).try_for_each(|event| format.print(event, line))?;
        events_left = events_left.saturating_sub(events.len());
    }
    Ok(ExitCode::SUCCESS)
}

fn line(event: &ReceivedEvent) -> String {
    let subject = match event.subject::<JobView>() {
        Ok(job) => format!("{}  {}", job.id, describe_latest(&job)),
        Err(_) => event.subject::<GroupView>().map(|group| describe_group(&group)).unwrap_or_default(),
    };
    clean(format!("{}  {}  {:<13}  {subject}", event.cursor, event.timestamp.0, event.kind).trim_end())
}
