//! `polld jobs download`: fills a folder with the results and parts of ended jobs.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use indicatif::ProgressBar;

use super::Format;
use super::client::{Client, QueryPairs, WAIT_SECONDS};
use super::endings::{Endings, LabelFlag};
use super::events::{Feed, JOB_ENDINGS, jobs_in};
use super::filters::{Chosen, Filters, Targets};
use super::list::Pages;
use super::received::Received;
use crate::base::id::JobId;
use crate::cli::console::{Error, REFUSED, bar_of, say};
use crate::cli::saving::{Destination, File, KnownBy, Saver};
use crate::domain::events::group::GroupView;
use crate::domain::view::{JobSummary, JobView};
use crate::formats::filename;

const JOBS_AT_ONCE: usize = 4;
/// Jobs that end within this time of each other share one round of calls.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct DownloadFlags {
    /// A folder, which is made if it is missing, or s3://BUCKET/PREFIX. The files that it has are skipped
    #[arg(long, short, value_name = "DIR", value_parser = crate::cli::files::folder_or_bucket())]
    output: PathBuf,
    /// Go on until none of the jobs is active
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    label: LabelFlag,
    #[command(flatten)]
    targets: Targets,
}

struct Downloader<'a> {
    client: &'a Client,
    saver: Saver<'a>,
    endings: RefCell<Endings>,
    follows: bool,
    bar: ProgressBar,
}

pub async fn run(client: Client, format: Format, flags: DownloadFlags) -> Result<ExitCode, Error> {
    let chosen = flags.targets.chosen()?;
    let client = &if flags.follow { client.outlasting_outages() } else { client };
    let (destination, bar) = (Destination::open(&flags.output).await?, bar_of("jobs", 0, 0));
    let downloader = Downloader {
        client,
        saver: Saver::new(client, destination, bar.clone()),
        endings: Endings::new(format, flags.label).into(),
        follows: flags.follow,
        bar,
    };
    let status = match chosen {
        Chosen::Ids(ids) => downloader.save_by_id(ids).await?,
        Chosen::Filters(filters) => downloader.save_by_filters(filters).await.map(|()| ExitCode::SUCCESS)?,
    };
    downloader.bar.finish_and_clear();
    downloader.endings.borrow().say_repeats();
    say(&downloader.saver.summary());
    Ok(status)
}

impl Downloader<'_> {
    async fn save_by_id(&self, ids: &[JobId]) -> Result<ExitCode, Error> {
        self.bar.set_length(ids.len() as u64);
        let mut status = ExitCode::SUCCESS;
        for id in ids {
            let mut job = self.job(*id, 0).await?;
            while self.follows && !job.state.has_ended() {
                job = self.job(*id, WAIT_SECONDS).await?;
            }
            if job.state.has_ended() {
                self.save_job(&job).await?;
            } else {
                self.bar.suspend(|| say(&format!("polld: {id} is still {}; --follow waits for it", job.state)));
                status = REFUSED.into();
            }
        }
        Ok(status)
    }

    async fn job(&self, id: JobId, wait_seconds: u32) -> Result<Received<JobView>, Error> {
        self.client.get(&["jobs", &id.to_string()], &[("wait", wait_seconds.to_string())]).await
    }

    async fn save_by_filters(&self, filters: &Filters) -> Result<(), Error> {
        let mut endings: QueryPairs = filters.label.iter().map(|label| ("label", label.clone())).collect();
        endings.extend(filters.group.clone().map(|group| ("group", group)));
        endings.push(("type", JOB_ENDINGS.into()));
        // The feed is opened before the list is read, so that a job that ends in between is in one of them.
        let mut feed = Feed::from_now(self.client, endings).await?;
        let JobSummary { total, active, .. } = self.summary(filters).await?;
        if let Some(group) = filters.group.as_ref().filter(|_| total == 0) {
            // A mistyped name must not pass for a group with nothing to save.
            self.client.get::<GroupView>(&["groups", group], &[]).await?;
        }
        self.bar.set_length(if self.follows { total } else { total - active });
        self.save_listed(filters, |_| true).await?;
        if !self.follows {
            if active > 0 {
                self.bar.suspend(|| say(&format!("{active} of the jobs are still active; --follow waits for them")));
            }
            return Ok(());
        }
        loop {
            // A job's ending is stored with its event, so once none is active the feed has them all.
            let active = self.summary(&filters.whatever_the_ending()).await?.active;
            self.bar.set_length(self.bar.position() + active);
            let events = feed.next(self.client, if active == 0 { 0 } else { WAIT_SECONDS }).await?;
            let Some(earliest) = events.iter().map(|event| event.timestamp.0).min() else {
                if active == 0 {
                    return Ok(());
                }
                continue;
            };
            // The feed knows only some of the filters, so the list says which of these jobs are wanted.
            let ended: Vec<JobId> = jobs_in(&events)?.iter().map(|job| job.id).collect();
            let mut recent = filters.clone();
            recent.finished_after = filters.finished_after.max(Some(earliest.plus(-0.001)));
            self.save_listed(&recent, |job| ended.contains(&job.id)).await?;
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    }

    async fn summary(&self, filters: &Filters) -> Result<JobSummary, Error> {
        self.client.get(&["jobs", "summary"], &filters.query()).await
    }

    async fn save_listed(&self, filters: &Filters, is_wanted: impl Fn(&JobView) -> bool) -> Result<(), Error> {
        let mut pages = Pages::of(filters.query());
        while let Some(jobs) = pages.next(self.client).await? {
            let wanted = jobs.iter().filter(|job| job.state.has_ended() && is_wanted(job));
            let save = async |listed: &Received<JobView>| {
                let saved = match listed.part_count {
                    None => self.save_job(listed).await,
                    // A list leaves the parts out.
                    Some(_) => async { self.save_job(&self.job(listed.id, 0).await?).await }.await,
                };
                match saved {
                    // It was deleted or resumed after it was listed.
                    Err(Error::Refused { status: 404 | 409, detail }) => {
                        self.bar.suspend(|| say(&format!("skipped {}: {detail}", listed.id)));
                        Ok(())
                    }
                    saved => saved,
                }
            };
            stream::iter(wanted.map(Ok)).try_for_each_concurrent(JOBS_AT_ONCE, &save).await?;
        }
        Ok(())
    }

    async fn save_job(&self, job: &Received<JobView>) -> Result<(), Error> {
        let Some(ended) = job.finished_at else { return Ok(()) };
        let has_news = self.saver.save(job.id, ended.0, &files_of(job)).await?;
        self.bar.inc(1);
        match has_news.then(|| self.bar.suspend(|| self.endings.borrow_mut().print(job))) {
            // The folder is still to be filled, though nobody reads of it.
            None | Some(Err(Error::StdoutClosed)) => Ok(()),
            Some(printed) => printed,
        }
    }
}

/// The names of parts start with their index, so none is that of the result or of another part.
fn files_of(job: &JobView) -> Vec<File> {
    let file =
        |part, name: &str, size| File { part, name: format!("{}/{name}", job.id), known_by: KnownBy::Size(size) };
    let result = (job.response.as_ref())
        .map(|reply| file(None, &filename::of_result("result", reply.content_type.as_deref()), reply.size));
    result
        .into_iter()
        .chain(job.parts.iter().flatten().map(|part| file(Some(part.index), &part.filename, part.size)))
        .collect()
}
