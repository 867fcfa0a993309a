//! Sets rows going: registers a new row's job, and takes up one that failed or timed out.

use http::Method;

use super::check::FirstRows;
use super::flags::RunFlags;
use super::job_file::JobFile;
use super::rows::{TableRows, digest};
use super::standing::RowJob;
use super::state::{ROW_LABEL, RUN_LABEL, RunState, SOURCE_LABEL};
use crate::base::id::JobId;
use crate::cli::console::Error;
use crate::cli::remote::batch;
use crate::cli::remote::client::QueryPairs;
use crate::domain::keywords::{Outcome, State};
use crate::domain::spec::JobRequest;
use crate::domain::view::JobView;

pub struct Starter<'a> {
    pub flags: &'a RunFlags,
    pub state: &'a RunState,
    pub rows: &'a TableRows,
    pub job_file: &'a JobFile,
    /// The stored credential and files, which are laid over each job.
    pub stored: JobRequest,
    pub upstreams: FirstRows,
}

pub enum StartOutcome {
    /// The job may have ended already.
    Going(Box<RowJob>),
    /// The tenant has all the active jobs that it may.
    Later,
    Refused(String),
}

/// The ways to take up a job that has ended. The server refuses one that does not fit.
#[derive(Clone, Copy)]
enum Retry {
    /// Goes on with the work that was paid for.
    Resume,
    Rerun,
    ForcedRerun,
}

/// How to take up one job.
pub struct RetryPlan {
    id: JobId,
    ways: &'static [Retry],
    /// A job file that now names another vendor has no token to give this job.
    takes_changes: bool,
}

pub fn label(job: &mut JobRequest, run: &str, mark: String, source: Option<String>) {
    let labels = job.labels.get_or_insert_default();
    labels.insert(RUN_LABEL.into(), Some(run.into()));
    labels.insert(ROW_LABEL.into(), Some(mark));
    labels.extend(source.map(|source| (SOURCE_LABEL.into(), Some(source))));
}

fn to_text(job: &JobRequest) -> String {
    serde_json::to_string(job).expect("a job is plain JSON")
}

impl Starter<'_> {
    pub fn job(&self, row: usize) -> Result<JobRequest, Error> {
        let job = self.rows.json(row).and_then(|cells| self.job_file.job(&cells)).map_err(Error::BadInput)?;
        let mut job = self.stored.clone().over(job);
        label(&mut job, &self.state.name, self.rows.mark(row), self.state.source.clone());
        Ok(job)
    }

    pub async fn register(&self, rows: &[usize]) -> Result<Vec<StartOutcome>, Error> {
        let keyed = |&row: &usize| {
            let key = format!("polld-run-{:032x}", digest([&self.state.name, &self.rows.mark(row)]));
            Ok(to_text(&JobRequest { idempotency_key: Some(key), ..self.job(row)? }))
        };
        let (client, jobs) = (&self.state.client, rows.iter().map(keyed).collect::<Result<Vec<_>, Error>>()?);
        let outcomes = client.retrying(async || batch::register(client, &jobs, None).await).await?;
        let starts = outcomes.into_iter().map(|outcome| match outcome {
            Ok(job) => StartOutcome::Going(RowJob::new(&job)),
            Err(problem) if problem.code == "quota_exceeded" => StartOutcome::Later,
            Err(problem) if problem.code == "idempotency_conflict" => {
                StartOutcome::Refused("another run has just registered this row; run again to follow it".into())
            }
            Err(problem) => StartOutcome::Refused(problem.detail),
        });
        Ok(starts.collect())
    }

    pub fn plan_retry(&self, job: &RowJob) -> RetryPlan {
        let ways: &[Retry] = match (job.state, job.outcome) {
            // A rerun is for one that ran out of time before the upstream took its submit.
            (State::TimedOut, _) if !self.flags.retry_failed => &[Retry::Resume, Retry::Rerun],
            // A job with no submit has nothing to rerun, but can be asked after again.
            (_, Some(Outcome::Failed | Outcome::Canceled)) => &[Retry::Rerun, Retry::Resume],
            (State::TimedOut, _) if self.flags.force => &[Retry::Resume, Retry::ForcedRerun],
            _ if self.flags.force => &[Retry::ForcedRerun, Retry::Resume],
            // Without the submit's reply, a poll could be answered about other work.
            _ if job.is_submit_in_doubt() => &[Retry::Rerun],
            _ => &[Retry::Resume, Retry::Rerun],
        };
        RetryPlan { id: job.id, ways, takes_changes: self.upstreams.contains_key(&*job.upstream) }
    }

    pub async fn retry(&self, row: usize, plan: RetryPlan) -> Result<StartOutcome, Error> {
        let mut refusal = String::new();
        for way in plan.ways {
            let on = |name| (name, "true".to_owned());
            let (route, query, body): (_, QueryPairs, _) = match way {
                Retry::Resume if plan.takes_changes => ("resume", Vec::new(), for_begun_work(self.job(row)?)),
                Retry::Resume => ("resume", Vec::new(), JobRequest::default()),
                Retry::Rerun => ("rerun", vec![on("replace")], self.job(row)?),
                Retry::ForcedRerun => ("rerun", vec![on("replace"), on("force")], self.job(row)?),
            };
            let client = &self.state.client;
            let request = client.request(Method::POST, &["jobs", &plan.id.to_string(), route], &query);
            match client.call::<JobView>(request.body(to_text(&body))).await {
                Ok(job) => return Ok(StartOutcome::Going(RowJob::new(&job))),
                Err(Error::Refused { status: 429, .. }) => return Ok(StartOutcome::Later),
                Err(Error::Refused { status: 409, detail }) => refusal = detail,
                Err(Error::Refused { status: 404 | 422, detail }) => return Ok(StartOutcome::Refused(detail)),
                Err(error) => return Err(error),
            }
        }
        Ok(StartOutcome::Refused(match plan.ways.last() {
            Some(Retry::Rerun) => {
                "the upstream may have the work; --retry-failed --force starts it anew even so".into()
            }
            _ => refusal,
        }))
    }
}

/// The fields that can change without naming other work.
fn for_begun_work(job: JobRequest) -> JobRequest {
    let mut poll = job.poll;
    poll.iter_mut().for_each(|poll| poll.url = None);
    JobRequest {
        preset: None,
        base_url: None,
        prepare: None,
        submit: None,
        remote_id: None,
        files: None,
        group: None,
        upstream: None,
        poll,
        ..job
    }
}
