//! `polld jobs list`, `summary` and `show`.

use std::process::ExitCode;

use indicatif::{HumanBytes, HumanCount};

use super::Format;
use super::client::{Client, QueryPairs};
use super::endings::LabelFlag;
use super::filters::Filters;
use super::received::{Received, ReceivedPage};
use crate::base::id::JobId;
use crate::base::text::excerpt;
use crate::cli::console::{Error, print_json, print_table, print_table_to_fit, say, terminal_width};
use crate::cli::words::{describe_latest, span};
use crate::domain::view::{JobSummary, JobView};

/// The most that the server gives at a time.
const PAGE_SIZE: usize = 500;
const WIDTH_OF_ALL_COLUMNS: usize = 140;

#[derive(clap::Args)]
pub struct ListFlags {
    /// Stop after this many jobs [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    label: LabelFlag,
    #[command(flatten)]
    filters: Filters,
}

/// The way through the pages of a list.
pub struct Pages {
    filters: QueryPairs,
    /// Empty before the first page, and `None` after the last.
    cursor: Option<String>,
    jobs_left: usize,
}

impl Pages {
    pub fn of(filters: QueryPairs) -> Pages {
        Pages { filters, cursor: Some(String::new()), jobs_left: usize::MAX }
    }

    pub async fn next(&mut self, client: &Client) -> Result<Option<Vec<Received<JobView>>>, Error> {
        let Some(cursor) = self.cursor.take().filter(|_| self.jobs_left > 0) else { return Ok(None) };
        let mut query = self.filters.clone();
        query.extend([("cursor", cursor), ("limit", self.jobs_left.min(PAGE_SIZE).to_string())]);
        let page: ReceivedPage<JobView> = client.get(&["jobs"], &query).await?;
        self.cursor = page.next_cursor;
        self.jobs_left = self.jobs_left.saturating_sub(page.items.len());
        Ok(Some(page.items))
    }
}

pub async fn newest_job(client: &Client, filters: &QueryPairs) -> Result<Option<Received<JobView>>, Error> {
    let page: ReceivedPage<JobView> = client.get(&["jobs"], &[&filters[..], &[("limit", "1".into())]].concat()).await?;
    Ok(page.items.into_iter().next())
}

pub async fn list(client: &Client, format: Format, flags: ListFlags) -> Result<ExitCode, Error> {
    let jobs_left = flags.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut pages = Pages { jobs_left, ..Pages::of(flags.filters.query()) };
    let heading = ["ID", "STATE", "UPSTREAM", "REMOTE ID", "POLLS", "CREATED", "LATEST"].map(String::from);
    let is_narrow = terminal_width().is_some_and(|width| width < WIDTH_OF_ALL_COLUMNS);
    let mut heading = Some(columns(heading, flags.label.heading(), is_narrow));
    let row = |job: &Received<JobView>| columns(row(job), flags.label.of(job), is_narrow);
    while let Some(jobs) = pages.next(client).await? {
        match format {
            Format::Json => jobs.iter().try_for_each(|job| print_json(job.json()))?,
            Format::Text if jobs.is_empty() => {}
            Format::Text => print_table_to_fit(heading.take().into_iter().chain(jobs.iter().map(row)))?,
        }
    }
    if format == Format::Text && heading.is_some() {
        say("no jobs");
    }
    Ok(ExitCode::SUCCESS)
}

/// The label goes after the id. A narrow terminal gets only the id, the state and the latest news besides.
fn columns(cells: [String; 7], label: Option<String>, is_narrow: bool) -> Vec<String> {
    let mut cells = Vec::from(cells);
    if is_narrow {
        cells.drain(2..6);
    }
    cells.splice(1..1, label);
    cells
}

fn row(job: &JobView) -> [String; 7] {
    [
        job.id.to_string(),
        job.state.to_string(),
        excerpt(&job.upstream),
        job.remote_id.as_deref().map_or("-".into(), excerpt),
        job.attempts.to_string(),
        job.id.created_at().to_string(),
        describe_latest(job),
    ]
}

pub async fn summary(client: &Client, format: Format, filters: &Filters) -> Result<ExitCode, Error> {
    let summary: Received<JobSummary> = client.get(&["jobs", "summary"], &filters.query()).await?;
    if format == Format::Json {
        print_json(summary.json())?;
    } else {
        let states = summary.states.iter().map(|(state, count)| (state.as_str(), *count));
        let counts = states.chain([("total", summary.total)]);
        print_table(counts.map(|(name, count)| [name.into(), HumanCount(count).to_string()]))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn show(client: &Client, format: Format, id: JobId) -> Result<ExitCode, Error> {
    let job: Received<JobView> = client.get(&["jobs", &id.to_string()], &[]).await?;
    match format {
        Format::Json => print_json(job.json())?,
        Format::Text => print_table(facts(&job))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn facts(job: &JobView) -> impl Iterator<Item = [String; 2]> {
    let labels: Vec<_> = job.labels.iter().flatten().map(|(name, value)| format!("{name}:{value}")).collect();
    let response = job.response.as_ref().map(|response| {
        let kind = response.content_type.as_deref().unwrap_or("no type");
        format!("HTTP {}, {kind}, {}", response.code, HumanBytes(response.size))
    });
    let facts = [
        ("id", Some(job.id.to_string())),
        ("state", Some(job.state.to_string())),
        ("error", job.error.as_ref().map(|error| format!("{}: {}", error.code, error.message))),
        ("retrying", job.retrying.as_ref().map(|retrying| format!("since {}: {}", retrying.since.0, retrying.reason))),
        ("upstream", Some(job.upstream.clone())),
        ("remote id", job.remote_id.clone()),
        ("status", job.last_status.clone()),
        ("progress", job.progress.as_ref().map(|json| json.text().into())),
        ("output", job.output.as_ref().map(|json| json.text().into())),
        ("polls", Some(format!("{} in {}", job.attempts, span(job.elapsed)))),
        ("run", (job.run > 1).then(|| job.run.to_string())),
        ("reply", response),
        ("parts", job.part_count.map(|count| count.to_string())),
        ("group", job.group.clone()),
        ("labels", (!labels.is_empty()).then(|| labels.join(" "))),
        ("metadata", job.metadata.as_ref().map(|json| json.text().into())),
        ("created", Some(job.id.created_at().to_string())),
        ("next poll", job.next_poll_at.map(|moment| moment.0.to_string())),
        ("ended", job.finished_at.map(|moment| moment.0.to_string())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))
}
