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
use crate::cli::remote::received::ReceivedPage;
use crate::domain::keywords::{Outcome, Phase, State};
use crate::domain::spec::JobRequest;
use crate::domain::view::{JobView, StepView};
use crate::formats::json::Json;

/// A resume may read a reply's URL only if it gives the job's query values again. It cannot give all their fields.
const QUERY_VALUES_VAR: &str = "polld_query_values";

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
#[derive(Clone, Copy, PartialEq)]
enum Retry {
    /// Goes on with the work that was paid for.
    Resume,
    /// Sends a submit that was not taken, after the `prepare` steps that were.
    Resubmit,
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
            (State::TimedOut, None) if self.flags.force => &[Retry::Resume, Retry::Resubmit, Retry::ForcedRerun],
            // The last two are for one that ran out of time before the upstream took its submit.
            (State::TimedOut, None) => &[Retry::Resume, Retry::Resubmit, Retry::Rerun],
            (State::TimedOut, _) if !self.flags.retry_failed => &[Retry::Resume],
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
        let (mut refusal, mut why_no_resume) = (String::new(), None);
        for &way in plan.ways {
            if way == Retry::Resubmit && !self.has_prepared(plan.id).await? {
                continue;
            }
            match self.take_up(row, &plan, way).await {
                Ok(job) => return Ok(StartOutcome::Going(RowJob::new(&job))),
                Err(Error::Refused { status: 429, .. }) => return Ok(StartOutcome::Later),
                // A rerun that is not forced pays for nothing twice, and may take a change that a resume cannot.
                Err(Error::Refused { status: 409 | 422, detail })
                    if way == Retry::Resume && plan.ways.last() == Some(&Retry::Rerun) =>
                {
                    why_no_resume = Some(detail);
                }
                Err(Error::Refused { status: 409, detail }) => refusal = detail,
                Err(Error::Refused { status: 404 | 422, detail }) => return Ok(StartOutcome::Refused(detail)),
                Err(error) => return Err(error),
            }
        }
        if plan.ways.last() == Some(&Retry::Rerun) {
            refusal = "the upstream may have the work; --retry-failed --force starts it anew even so".into();
            refusal.extend(why_no_resume.map(|why| format!(". It cannot be resumed: {why}")));
        }
        Ok(StartOutcome::Refused(refusal))
    }

    async fn take_up(&self, row: usize, plan: &RetryPlan, way: Retry) -> Result<JobView, Error> {
        let on = |name| (name, "true".to_owned());
        let (route, query): (_, QueryPairs) = match way {
            Retry::Resume => ("resume", Vec::new()),
            Retry::Resubmit => ("resume", vec![on("resubmit")]),
            Retry::Rerun => ("rerun", vec![on("replace")]),
            Retry::ForcedRerun => ("rerun", vec![on("replace"), on("force")]),
        };
        let body = match way {
            Retry::Rerun | Retry::ForcedRerun => self.job(row)?,
            _ if plan.takes_changes => for_begun_work(self.job(row)?),
            _ => JobRequest::default(),
        };
        let client = &self.state.client;
        let request = client.request(Method::POST, &["jobs", &plan.id.to_string(), route], &query);
        client.call(request.body(to_text(&body))).await
    }

    /// Whether the upstream has taken a `prepare` step of the job, which may have cost something.
    async fn has_prepared(&self, id: JobId) -> Result<bool, Error> {
        let history = self.state.client.get::<ReceivedPage<StepView>>(&["jobs", &id.to_string(), "history"], &[]).await;
        let is_taken = |step: &StepView| step.phase == Phase::Prepare && step.code.is_some_and(|code| code < 400);
        match history {
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            history => Ok(history?.items.iter().any(|step| is_taken(step))),
        }
    }
}

/// The fields that can change without naming other work.
fn for_begun_work(mut job: JobRequest) -> JobRequest {
    let values: Vec<_> = job.written_query_values().into_iter().map(|(_, value)| value).collect();
    if !values.is_empty() {
        job.vars.get_or_insert_default().insert(QUERY_VALUES_VAR.into(), Some(Json::string(&values.join("\n"))));
    }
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
