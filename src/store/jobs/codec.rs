//! Between rows and jobs.

use super::JobStore;
use super::specs::{SealedSpec, needs_start, spec_columns};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::job::progress::Progress;
use crate::domain::job::{Ask, Asker, Job};
use crate::domain::keywords::State;
use crate::domain::spec::wire::RequestFields;
use crate::domain::spec::{JobRequest, JobSpec};
use crate::domain::upstream::Lane;
use crate::store::batcher::{Batched, Batcher};
use crate::store::crypto::seal::Sealer;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Rows, params};
use crate::store::queue::claims::{Claimable, Queue};
use crate::store::{Result, StoreError};
use crate::threads::run_job_code;

/// About how many times larger a small spec is once it is compiled.
pub const COMPILED_SIZE_FACTOR: usize = 6;

/// What a job's `schedule` row holds of it.
pub struct SealedProgress {
    pub sealed: Vec<u8>,
    pub ask: Option<Ask>,
}

impl SealedProgress {
    /// From `schedule s`.
    pub const COLUMNS: &str = "s.progress, s.asked_at, s.asked_by";

    /// The progress, with any ask for a poll applied.
    pub fn open(&self, sealer: &Sealer) -> Result<Progress> {
        let mut progress = sealer.open::<Progress>(self.sealed.clone())?;
        self.ask.into_iter().for_each(|ask| progress.take_ask(ask));
        Ok(progress)
    }
}

impl FromRow for SealedProgress {
    fn from_row(row: &mut Row) -> Result<SealedProgress> {
        let (sealed, at, by): (_, Option<Time>, Option<Asker>) = row.read()?;
        Ok(SealedProgress { sealed, ask: at.zip(by).map(|(at, by)| Ask { at, by }) })
    }
}

/// A claimed job, still sealed.
pub struct StoredJob {
    id: JobId,
    progress: SealedProgress,
    spec: SealedSpec,
    is_past_start: bool,
}

impl StoredJob {
    /// The size of all that loading it reads of its spec.
    pub fn spec_bytes(&self) -> usize {
        self.spec.needed_bytes(self.is_past_start)
    }
}

impl FromRow for StoredJob {
    fn from_row(row: &mut Row) -> Result<StoredJob> {
        let (id, progress, spec, state): (_, _, _, State) = row.read()?;
        Ok(StoredJob { id, progress, spec, is_past_start: matches!(state, State::Polling | State::Fetching) })
    }
}

impl Claimable for StoredJob {
    const QUEUE: Queue = Queue::Jobs;
    const SELECT: &str = concat!(
        "j.id, j.salt, q.progress, q.asked_at, q.asked_by, ",
        // The plan is likely to be cached, and a large piece stays in the database until the job runs.
        spec_columns!(
            plan: "false",
            inputs: "length(j.inputs) <= 16384",
            start: concat!("j.start_bytes <= 16384 AND ", needs_start!())
        ),
        ", j.state FROM schedule q CROSS JOIN jobs j WHERE j.id = q.id AND"
    );

    fn bytes(&self) -> usize {
        self.progress.sealed.len() + COMPILED_SIZE_FACTOR * self.spec.held_bytes()
    }
}

/// A read of the pieces of a spec that did not come with its job's claim.
pub struct SpecRead {
    job: i64,
    bytes: usize,
}

impl Batched for SpecRead {
    type Handle = JobStore;
    /// `None` if the job is gone.
    type Output = Option<SealedSpec>;

    fn bytes(&self) -> usize {
        self.bytes
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<Option<SealedSpec>>> {
        let sql = format!("SELECT v.place, {} FROM v CROSS JOIN jobs j WHERE j.id = v.id", SealedSpec::NEEDED);
        let rows = Rows::new("place, id", (0_i64..).zip(&*batch).map(|(place, read)| params![place, read.job]));
        let mut tx = store.db.read().await?;
        tx.expect_bytes(batch.iter().map(Batched::bytes).sum());
        let mut specs: Vec<_> = batch.iter().map(|_| None).collect();
        for (place, spec) in tx.query_batch::<(usize, SealedSpec)>(&rows, &sql).await? {
            specs[place] = Some(spec);
        }
        tx.commit().await.map(|()| specs)
    }
}

#[derive(Clone)]
pub struct Loaded {
    pub job: Job,
    /// What the job was registered with. `None` while it is polling or downloading, and if the row cannot be read.
    pub request: Option<JobRequest>,
    /// The ask that the job has been handed. Writing the job takes it off the row.
    pub ask: Option<Ask>,
}

impl JobStore {
    /// A row that cannot be read gives a stand-in, so that the job can still be ended and deleted.
    pub(in crate::store) fn decode(&self, id: JobId, stored: &SealedProgress, spec: &SealedSpec) -> Loaded {
        let ask = stored.ask;
        let progress = stored.open(&self.sealer);
        let is_past_start = progress.as_ref().is_ok_and(Progress::is_past_start);
        let (error, progress) = match (spec.compile_to_change(&self.sealer, &self.plans, is_past_start), progress) {
            (Ok((spec, request)), Ok(progress)) => {
                return Loaded { job: Job::restore(id, spec, progress), request, ask };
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
    pub async fn unseal(
        &self,
        reader: &Batcher<SpecRead>,
        stored: StoredJob,
        lane: &Lane,
    ) -> Result<(Job, Option<Ask>)> {
        let StoredJob { id, progress: sealed, mut spec, .. } = stored;
        let progress = sealed.open(&self.sealer)?;
        let is_past_start = progress.is_past_start();
        let bytes = spec.needed_bytes(is_past_start);
        if !spec.complete_from(&self.plans, is_past_start) {
            let read = reader.run(SpecRead { job: id.key, bytes }).await.1?;
            spec = read.ok_or_else(|| StoreError::rejected("the job has been deleted"))?;
        }
        spec.read_start(&self.blobs, &self.sealer).await?;
        let compile = || spec.compile_to_run(&self.sealer, &self.plans, is_past_start);
        let spec = run_job_code(&lane.0, bytes, compile).await?;
        Ok((Job::restore(id, spec, progress), sealed.ask))
    }
}
