//! Where a run's jobs are kept: on a server, or in a file that this process serves. Either is reached by the API.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::flags::RunFlags;
use super::rows::{TableRows, digest};
use super::standing::RowJob;
use crate::app::EmbeddedApi;
use crate::cli::console::Error;
use crate::cli::remote::client::{Client, QueryPairs};
use crate::cli::remote::list::{Pages, newest_job};
use crate::cli::remote::upstreams;
use crate::cli::scratch;
use crate::domain::keywords::State;
use crate::domain::view::{JobSummary, JobView};
use crate::service::Service;

/// The label that names a job's run, and the one that holds its row's mark.
pub const RUN_LABEL: &str = "polld.run";
pub const ROW_LABEL: &str = "polld.row";
/// On a server, the digests of the table's path and of the job file.
pub const SOURCE_LABEL: &str = "polld.source";
/// A state file forgets no row: this is about 95 years.
const RETENTION: Duration = Duration::from_secs(3_000_000_000);
/// A command may use nearly all of the disk. This much is kept for noting which work has been paid for.
const MIN_FREE_BYTES: bytesize::ByteSize = bytesize::ByteSize::mib(16);
/// A little over the time that one try of a webhook has.
const SETTLE_TIME: Duration = Duration::from_secs(20);

pub struct RunState {
    pub client: Client,
    /// The value of each job's `RUN_LABEL`.
    pub name: String,
    /// That of `SOURCE_LABEL`. A state file needs none, since it lies in the folder.
    pub source: Option<String>,
    /// Selects the run's jobs.
    pub filter: QueryPairs,
    /// `None` on a server.
    pub service: Option<Arc<Service>>,
    _lock: Option<File>,
}

pub fn file_of(flags: &RunFlags) -> PathBuf {
    flags.state.clone().unwrap_or_else(|| flags.rows.with_added_extension("polld.db"))
}

fn job_name(flags: &RunFlags) -> String {
    flags.job.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// The lock lasts as long as the file is open. `None` if the file cannot be locked at all.
fn lock(file: std::io::Result<File>, state: &str) -> Result<Option<File>, Error> {
    let Ok(file) = file else { return Ok(None) };
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(_)) => Ok(None),
        Err(TryLockError::WouldBlock) => {
            Err(Error::BadInput(format!("another `polld run` is running on {state}; wait for it to end, or stop it")))
        }
    }
}

impl RunState {
    pub fn on_server(flags: &RunFlags, url: &str, client: Client, job_digest: &str) -> Result<RunState, Error> {
        let table_name = flags.rows.file_name().unwrap_or_default().display();
        let default = || format!("{}/{table_name}", job_name(flags));
        let name = flags.state.as_ref().map_or_else(default, |name| name.to_string_lossy().into());
        // This keeps out a second run on this machine. The rows' idempotency keys guard against one on another.
        let key = std::env::var("POLLD_KEY").unwrap_or_default();
        let path = std::env::temp_dir().join(format!("polld-run-{:032x}.lock", digest([url, &key, &name])));
        let lock = lock(File::create_new(&path).or_else(|_| File::open(&path)), &name)?;
        let filter = vec![("label", format!("{RUN_LABEL}:{name}"))];
        let table = std::path::absolute(&flags.rows).unwrap_or_default();
        let source = Some(format!("{:012x} {job_digest}", digest([table.to_string_lossy()]) >> 80));
        Ok(RunState { client, name, source, filter, service: None, _lock: lock })
    }

    pub async fn in_file(flags: &RunFlags) -> Result<RunState, Error> {
        let path = file_of(flags);
        let refuse = |why: String| Error::BadInput(format!("{}: {why}; --state names another file", path.display()));
        // The database takes this lock itself, but its refusal speaks of servers.
        drop(lock(File::open(path.with_added_extension("lock")), &path.to_string_lossy())?);
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).map_err(|error| refuse(error.to_string()))?;
        }
        let mut reach = flags.reach.0.clone();
        reach.database_url = scratch::sqlite_url(&path);
        reach.retention = RETENTION;
        reach.min_free_bytes = MIN_FREE_BYTES;
        let settings = reach.service_settings().map_err(Error::BadInput)?;
        // A row that has not begun is registered anew, as the table and the job file now have it.
        let service = Service::start_with_begun_jobs(settings).await.map_err(|error| refuse(error.to_string()))?;
        let client = Client::embedded(EmbeddedApi::new(service.clone()))?.outlasting_outages();
        Ok(RunState {
            client,
            name: job_name(flags),
            source: None,
            filter: QueryPairs::new(),
            service: Some(service),
            _lock: None,
        })
    }

    /// A state's default name says little, and one job's results must not pass for another's.
    pub async fn check_owner(&self, file: &Path) -> Result<(), Error> {
        let Some(newest) = newest_job(&self.client, &self.filter).await? else { return Ok(()) };
        if let Some(owner) = newest.label(RUN_LABEL).filter(|owner| *owner != self.name) {
            return Err(Error::BadInput(format!(
                "{0} holds the rows of the job `{owner}`. For another job, give another --state; if the job file was \
                 only renamed, give --state {0}",
                file.display()
            )));
        }
        // A run may move to another folder, or have its job mended. With both, it is probably someone else's.
        let differs_wholly = |(own, theirs): (&str, &str)| own.split(' ').zip(theirs.split(' ')).all(|(a, b)| a != b);
        if self.source.as_deref().zip(newest.label(SOURCE_LABEL)).is_some_and(differs_wholly) {
            return Err(Error::BadInput(format!(
                "the server has a run named {0}, of another job in another folder. For a run of your own, give it a \
                 name with --state; to go on with that one, give --state {0}",
                self.name
            )));
        }
        Ok(())
    }

    /// The newest job of each row.
    pub async fn jobs_of(&self, rows: &TableRows) -> Result<Vec<Option<Box<RowJob>>>, Error> {
        let mut found: Vec<_> = (0..rows.count()).map(|_| None).collect();
        let mut pages = Pages::of(self.filter.clone());
        while let Some(jobs) = pages.next(&self.client).await? {
            for job in &jobs {
                if let Some(row) = row_of(job, rows) {
                    found[row].get_or_insert_with(|| RowJob::new(job));
                }
            }
        }
        Ok(found)
    }

    /// Takes the run's jobs that have not begun off a server. True if there were any.
    pub async fn withdraw_unbegun(&self) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Withdrawn {
            count: u64,
        }
        if self.service.is_some() {
            return Ok(false);
        }
        let query = [&self.filter[..], &[("state", "active".into())]].concat();
        let withdrawn: Withdrawn =
            self.client.call(self.client.request(Method::POST, &["jobs", "withdraw"], &query)).await?;
        Ok(withdrawn.count > 0)
    }

    pub async fn count(&self, filter: &[(&'static str, String)]) -> Result<JobSummary, Error> {
        self.client.get(&["jobs", "summary"], &[&self.filter[..], filter].concat()).await
    }

    /// Without a rate, a state file loses that of the last run. A server's may be someone else's, and stays.
    pub async fn set_rate(&self, upstreams: impl Iterator<Item = &str>, rate: Option<f64>) -> Result<(), Error> {
        let names: Vec<String> = match rate {
            Some(_) => upstreams.map(String::from).collect(),
            None if self.service.is_none() => Vec::new(),
            None => {
                let limited =
                    upstreams::list(&self.client).await?.into_iter().filter(|one| one.requests_per_second.is_some());
                limited.map(|upstream| upstream.name.clone()).collect()
            }
        };
        for name in names {
            let request = self.client.request(Method::PATCH, &["upstreams", &name], &[]);
            self.client.send(request.body(json!({"requests_per_second": rate}).to_string())).await?;
        }
        Ok(())
    }

    /// Gives the webhooks and cancels that a state file's jobs owe their first try. The next run makes the others.
    pub async fn settle(&self) {
        let is_settled = async || {
            let total =
                async |delivery: &str| Ok::<_, Error>(self.count(&[("delivery", delivery.into())]).await?.total);
            let tried = total("failing").await?.saturating_sub(total("failed").await?);
            let with_requests: u64 =
                upstreams::list(&self.client).await?.iter().map(|one| one.active_jobs as u64).sum();
            Ok::<_, Error>(total("pending").await? <= tried && with_requests <= self.count(&[]).await?.active)
        };
        let settling = async {
            while !is_settled().await.unwrap_or(true) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        if self.service.is_some() {
            timeout(SETTLE_TIME, settling).await.ok();
        }
    }

    /// Stops a state file's jobs, once the requests in flight have been answered.
    pub async fn stop_jobs(&self) {
        if let Some(service) = &self.service {
            service.drain().await;
        }
    }

    pub async fn close(&self) {
        if let Some(service) = &self.service {
            service.close().await;
        }
    }
}

pub fn row_of(job: &JobView, rows: &TableRows) -> Option<usize> {
    rows.marked(job.label(ROW_LABEL)?)
}

/// Whether a run takes up a job that ended before it.
pub fn is_retried(state: State, flags: &RunFlags) -> bool {
    state == State::TimedOut || (flags.retry_failed && matches!(state, State::Failed | State::Canceled))
}

/// The name of each upstream that the checked rows go to, with the first of those rows.
pub type FirstRows = indexmap::IndexMap<String, usize>;
