//! Between rows and jobs.

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::job::format1::Format1Progress;
use crate::domain::job::progress::{Progress, Sending};
use crate::domain::job::stage::Stage;
use crate::domain::job::{Ask, Asker, Job};
use crate::domain::keywords::State;
use crate::domain::spec::wire::RequestFields;
use crate::domain::spec::{JobRequest, JobSpec};
use crate::domain::upstream::Lane;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::params;
use crate::store::queue::claims::{Claimable, Queue};
use crate::store::{Result, Store, StoreError};
use crate::threads::run_job_code;

/// What a job's `schedule` row holds of it.
pub struct SealedProgress {
    version: i64,
    pub sealed: Vec<u8>,
    pub ask: Option<Ask>,
}

impl SealedProgress {
    /// From `schedule s`.
    pub const COLUMNS: &str = "s.version, s.progress, s.asked_at, s.asked_by";
}

impl FromRow for SealedProgress {
    fn from_row(row: &mut Row) -> Result<SealedProgress> {
        let (version, sealed, at, by): (_, _, Option<Time>, Option<Asker>) = row.read()?;
        Ok(SealedProgress { version, sealed, ask: at.zip(by).map(|(at, by)| Ask { at, by }) })
    }
}

/// A claimed job, still sealed.
pub struct StoredJob {
    id: JobId,
    progress: SealedProgress,
    /// A large one stays in the database until the job runs.
    spec: Option<Vec<u8>>,
    pub spec_bytes: usize,
}

impl FromRow for StoredJob {
    fn from_row(row: &mut Row) -> Result<StoredJob> {
        let (id, progress, spec, spec_bytes) = row.read()?;
        Ok(StoredJob { id, progress, spec, spec_bytes })
    }
}

impl Claimable for StoredJob {
    const QUEUE: Queue = Queue::Jobs;
    const SELECT: &str = "j.id, j.salt, q.version, q.progress, q.asked_at, q.asked_by, \
                          CASE WHEN length(j.spec) <= 16384 THEN j.spec END, \
                          CAST(length(j.spec) AS bigint) FROM schedule q CROSS JOIN jobs j WHERE j.id = q.id AND";

    fn bytes(&self) -> usize {
        // A compiled spec takes a few times the room of its text.
        self.progress.sealed.len() + 4 * self.spec.as_ref().map_or(0, Vec::len)
    }
}

#[derive(Clone)]
pub struct Loaded {
    pub job: Job,
    /// What the job was registered with. `None` if the row cannot be read, and `job` is only a stand-in.
    pub request: Option<JobRequest>,
    /// The ask that the job has been handed. Writing the job takes it off the row.
    pub ask: Option<Ask>,
}

impl Store {
    /// The progress in today's form, with any ask for a poll applied.
    pub(super) fn open_progress(&self, stored: &SealedProgress) -> Result<Progress> {
        let mut progress = match stored.version {
            1 => self.sealer.open::<Format1Progress>(stored.sealed.clone())?.into(),
            _ => self.sealer.open::<Progress>(stored.sealed.clone())?,
        };
        stored.ask.into_iter().for_each(|ask| progress.take_ask(ask));
        Ok(progress)
    }

    fn open_spec(&self, sealed: Vec<u8>) -> Result<(JobSpec, JobRequest)> {
        let mut request = self.sealer.open(sealed)?;
        Ok((JobSpec::compile(&mut request).map_err(StoreError::rejected)?, request))
    }

    /// A row that cannot be read gives a stand-in, so that the job can still be ended and deleted.
    pub(in crate::store) fn decode(&self, id: JobId, stored: &SealedProgress, spec: Vec<u8>) -> Loaded {
        let ask = stored.ask;
        let progress = self.open_progress(stored);
        let (error, progress) = match (self.open_spec(spec), progress) {
            (Ok((spec, request)), Ok(progress)) => {
                return Loaded { job: Job::restore(id, spec, progress), request: Some(request), ask };
            }
            (Err(error), Ok(progress)) => (error, progress),
            (_, Err(error)) => (error, Progress::unreadable(State::Polling, id.created_at())),
        };
        tracing::error!(job_id = %id, %error, "a stored job cannot be read");
        let poll = RequestFields { url: Some("http://unreadable.invalid".into()), ..Default::default() };
        let spec = JobSpec::compile(&mut JobRequest { poll: Some(poll), ..Default::default() });
        Loaded { job: Job::restore(id, spec.expect("the stand-in is valid"), progress), request: None, ask }
    }

    /// Gives the job without its stored replies, and the ask that it has been handed. It must not be resumed.
    pub async fn unseal(&self, mut stored: StoredJob, lane: &Lane) -> Result<(Job, Option<Ask>)> {
        let spec = match stored.spec.take() {
            Some(spec) => spec,
            None => {
                let mut tx = self.db.read().await?;
                tx.expect_bytes(stored.spec_bytes);
                let spec = tx.query_optional("SELECT spec FROM jobs WHERE id = $1", &params![stored.id.key]).await?;
                tx.commit().await?;
                spec.unwrap_or_default()
            }
        };
        let open = || {
            let progress = self.open_progress(&stored.progress)?;
            let is_started = progress.start.sending == Sending::Taken
                && matches!(progress.stage, Stage::Polling(_) | Stage::Fetching(_));
            let shared =
                if is_started { JobSpec::compile_started(&self.sealer.open_as_json(spec.clone())?) } else { None };
            let spec = shared.map_or_else(|| self.open_spec(spec.clone()).map(|(spec, _)| spec), Ok)?;
            Ok((Job::restore(stored.id, spec, progress), stored.progress.ask))
        };
        run_job_code(&lane.0, spec.len(), open).await
    }
}
