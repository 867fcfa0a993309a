//! `polld jobs download`: fills a folder with the results and parts of ended jobs.

use std::cell::Cell;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use futures_util::{TryStreamExt, stream};
use http::Method;
use indicatif::{HumanBytes, ProgressBar};
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Format;
use super::client::{Client, PATIENCE, Query, WAIT_SECONDS};
use super::events::{Feed, JOB_ENDINGS};
use super::filters::{Chosen, Filters, Targets};
use super::list::Pages;
use super::replies::{Job, Received, Summary};
use crate::base::id::JobId;
use crate::cli::console::{Error, REFUSED, bar_of_jobs, say};
use crate::cli::follow::counted;
use crate::formats::filename;

const JOBS_AT_ONCE: usize = 4;
const FILES_AT_ONCE_PER_JOB: usize = 4;
/// Jobs that end within this time of each other share one round of calls.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct DownloadFlags {
    /// The folder, which is made if it is missing. The files that it has are skipped
    #[arg(long, short, value_name = "DIR", value_parser = crate::cli::files::folder())]
    output: PathBuf,
    /// Go on until none of the jobs is active
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    targets: Targets,
}

struct Downloader {
    client: Client,
    format: Format,
    folder: PathBuf,
    follows: bool,
    bar: ProgressBar,
    files_saved: Cell<u32>,
    files_skipped: Cell<u32>,
    bytes_saved: Cell<u64>,
}

/// One of a job's files.
struct File {
    /// The segments of its route, after the job's id.
    route: Vec<String>,
    name: String,
    size: u64,
}

pub async fn run(client: Client, format: Format, flags: DownloadFlags) -> Result<ExitCode, Error> {
    let chosen = flags.targets.chosen()?;
    fs::create_dir_all(&flags.output).await.map_err(cannot_write(&flags.output))?;
    let downloader = Downloader {
        client: if flags.follow { client.outlasting_outages() } else { client },
        format,
        folder: flags.output,
        follows: flags.follow,
        bar: bar_of_jobs(0),
        files_saved: Cell::new(0),
        files_skipped: Cell::new(0),
        bytes_saved: Cell::new(0),
    };
    let status = match chosen {
        Chosen::Ids(ids) => downloader.save_by_id(ids).await?,
        Chosen::Filters(filters) => downloader.save_by_filters(filters).await.map(|()| ExitCode::SUCCESS)?,
    };
    downloader.bar.finish_and_clear();
    say(&format!(
        "saved {} ({}) to {}, and skipped {} that it had",
        counted(downloader.files_saved.get(), "file"),
        HumanBytes(downloader.bytes_saved.get()),
        downloader.folder.display(),
        downloader.files_skipped.get(),
    ));
    Ok(status)
}

impl Downloader {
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

    async fn job(&self, id: JobId, wait_seconds: u32) -> Result<Received<Job>, Error> {
        self.client.get(&["jobs", &id.to_string()], &[("wait", wait_seconds.to_string())]).await
    }

    async fn save_by_filters(&self, filters: &Filters) -> Result<(), Error> {
        let mut endings: Query = filters.label.iter().map(|label| ("label", label.clone())).collect();
        endings.extend(filters.group.clone().map(|group| ("group", group)));
        endings.push(("type", JOB_ENDINGS.into()));
        // The feed is opened before the list is read, so that a job that ends in between is in one of them.
        let mut feed = Feed::from_now(&self.client, endings).await?;
        let Summary { total, active, .. } = self.summary(filters).await?;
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
            let events = feed.next(&self.client, if active == 0 { 0 } else { WAIT_SECONDS }).await?;
            let Some(earliest) = events.iter().map(|event| event.timestamp.0).min() else {
                if active == 0 {
                    return Ok(());
                }
                continue;
            };
            // The feed knows only some of the filters, so the list says which of these jobs are wanted.
            let ended: Vec<JobId> = events.iter().filter_map(|event| Some(event.subject::<Job>()?.id)).collect();
            let mut recent = filters.clone();
            recent.finished_after = filters.finished_after.max(Some(earliest.plus(-0.001)));
            self.save_listed(&recent, |job| ended.contains(&job.id)).await?;
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    }

    async fn summary(&self, filters: &Filters) -> Result<Summary, Error> {
        self.client.get(&["jobs", "summary"], &filters.query()).await
    }

    async fn save_listed(&self, filters: &Filters, is_wanted: impl Fn(&Job) -> bool) -> Result<(), Error> {
        let mut pages = Pages::of(filters);
        while let Some(jobs) = pages.next(&self.client).await? {
            let wanted = jobs.iter().filter(|job| job.state.has_ended() && is_wanted(job));
            let save = async |listed: &Received<Job>| {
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

    async fn save_job(&self, job: &Received<Job>) -> Result<(), Error> {
        let Some(ended) = job.finished_at else { return Ok(()) };
        let ended = SystemTime::UNIX_EPOCH + Duration::from_millis(ended.0.unix_millis().max(0) as u64);
        let folder = self.folder.join(job.id.to_string());
        fs::create_dir_all(&folder).await.map_err(cannot_write(&folder))?;
        let has_news = Cell::new(false);
        let save = async |file: File| {
            if Path::new(&file.name).file_name() != Some(OsStr::new(&file.name)) {
                return Err(Error::CannotWrite(format!("the server names a file of {} with a path", job.id)));
            }
            // A file is dated by its job's ending, so that one from before a resume is known to be old.
            let found = fs::metadata(folder.join(&file.name)).await;
            if found.is_ok_and(|found| found.len() == file.size && found.modified().is_ok_and(|date| date >= ended)) {
                self.files_skipped.update(|count| count + 1);
                return Ok(());
            }
            self.client.retrying(async || self.save_file(job.id, &file, &folder, ended).await).await?;
            self.files_saved.update(|count| count + 1);
            has_news.set(true);
            Ok(())
        };
        stream::iter(files_of(job).map(Ok)).try_for_each_concurrent(FILES_AT_ONCE_PER_JOB, &save).await?;
        self.bar.inc(1);
        match has_news.get().then(|| self.bar.suspend(|| self.format.print(job, Job::line))) {
            // The folder is still to be filled, though nobody reads of it.
            None | Some(Err(Error::StdoutClosed)) => Ok(()),
            Some(printed) => printed,
        }
    }

    /// A file gets its name only when it is whole.
    async fn save_file(&self, id: JobId, file: &File, folder: &Path, date: SystemTime) -> Result<(), Error> {
        let id = id.to_string();
        let route: Vec<&str> = ["jobs", &id].into_iter().chain(file.route.iter().map(String::as_str)).collect();
        let fell_silent = |error: tokio::time::error::Elapsed| self.client.unreachable(&error);
        let request = self.client.request(Method::GET, &route, &[]);
        let mut reply = timeout(PATIENCE, self.client.send(request)).await.map_err(fell_silent)??;

        let path = folder.join(&file.name);
        let partial = folder.join(format!(".{}.partial", file.name));
        // What an interrupted run left is replaced, but a link in its place is not followed.
        fs::remove_file(&partial).await.ok();
        let mut output = fs::File::create_new(&partial).await.map_err(cannot_write(&path))?;
        loop {
            let piece = timeout(PATIENCE, reply.chunk()).await.map_err(fell_silent)?;
            let Some(piece) = piece.map_err(|error| self.client.unreachable(&error))? else { break };
            output.write_all(&piece).await.map_err(cannot_write(&path))?;
            self.bytes_saved.update(|bytes| bytes + piece.len() as u64);
            self.bar.set_message(HumanBytes(self.bytes_saved.get()).to_string());
        }
        output.flush().await.map_err(cannot_write(&path))?;
        output.sync_data().await.map_err(cannot_write(&path))?;
        output.into_std().await.set_modified(date).map_err(cannot_write(&path))?;
        fs::rename(&partial, &path).await.map_err(cannot_write(&path))
    }
}

/// The names of parts start with their index, so none is that of the result or of another part.
fn files_of(job: &Job) -> impl Iterator<Item = File> {
    let result = job.response.as_ref().map(|response| File {
        route: vec!["result".into()],
        name: filename::of_result("result", response.content_type.as_deref()),
        size: response.size,
    });
    result.into_iter().chain(job.parts.iter().map(|part| File {
        route: vec!["parts".into(), part.index.to_string()],
        name: part.filename.clone(),
        size: part.size,
    }))
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::CannotWrite(format!("cannot write {}: {error}", path.display()))
}
