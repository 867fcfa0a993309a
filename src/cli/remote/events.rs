//! `polld events`, and the way through the feed for other commands.

use std::process::ExitCode;

use super::Format;
use super::client::{Client, Query, WAIT_SECONDS};
use super::filters::job_id;
use super::replies::{Event, Group, Job, Page, Received};
use crate::base::id::JobId;
use crate::base::text::clean;
use crate::cli::console::Error;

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

pub struct Feed {
    filters: Query,
    cursor: Option<String>,
}

impl Feed {
    /// Of the events from this moment on.
    pub async fn from_now(client: &Client, filters: Query) -> Result<Feed, Error> {
        let mut feed = Feed { filters, cursor: Some("now".into()) };
        feed.next(client, 0).await?;
        Ok(feed)
    }

    /// Empty if no event comes within the wait.
    pub async fn next(&mut self, client: &Client, wait_seconds: u32) -> Result<Vec<Received<Event>>, Error> {
        let mut query = self.filters.clone();
        query.extend([("limit", "1000".into()), ("wait", wait_seconds.to_string())]);
        query.extend(self.cursor.clone().map(|cursor| ("after", cursor)));
        let page: Page<Event> = client.get(&["events"], &query).await?;
        self.cursor = page.next_cursor;
        Ok(page.items)
    }
}

pub async fn run(client: Client, format: Format, flags: FeedFlags) -> Result<ExitCode, Error> {
    let client = if flags.follow { client.outlasting_outages() } else { client };
    let mut filters: Query = flags.label.into_iter().map(|label| ("label", label)).collect();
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

fn line(event: &Event) -> String {
    let subject = match event.subject::<Job>() {
        Some(job) => format!("{}  {}", job.id, job.latest()),
        None => event.subject::<Group>().map(|group| group.line()).unwrap_or_default(),
    };
    clean(format!("{}  {}  {:<13}  {subject}", event.cursor, event.timestamp.0, event.kind).trim_end())
}
