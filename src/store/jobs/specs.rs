//! A job's spec in the database: its plan in `plans`, its inputs in `jobs`, and what starts it in `starts`.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::plans::{self, LoadedPlan, NewPlan, PlanCache};
use crate::domain::spec::{JobRequest, JobSpec, Plan, PublicSpec, SplitSpec, StartFields};
use crate::expression::as_accepted;
use crate::store::blobs::{self, BlobStore, BlobWriter};
use crate::store::crypto::seal::Sealer;
use crate::store::db::error::{Result, StoreError};
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::from_json;
use crate::threads::heavy;

/// A spec that is ready to be stored.
pub struct NewSpec {
    pub plan: NewPlan,
    pub inputs: Vec<u8>,
    /// With a blob, this is only what is needed to read that.
    start: Option<Vec<u8>>,
    pub start_blob: Option<BlobWriter>,
}

impl NewSpec {
    /// `spec` was compiled from `request`.
    pub fn new(sealer: &Sealer, tenant: &str, request: JobRequest, spec: &JobSpec) -> NewSpec {
        let SplitSpec { plan, inputs, start } = SplitSpec::new(request, spec);
        NewSpec {
            plan: NewPlan::new(sealer, tenant, &plan),
            inputs: sealer.seal(&inputs),
            start: start.map(|start| sealer.seal(&start)),
            start_blob: None,
        }
    }

    pub async fn offload_start(&mut self, blobs: &BlobStore, sealer: &Sealer, tenant: &str) {
        let Some(sealed) = self.start.as_ref().filter(|sealed| blobs.would_offload(sealed.len())) else { return };
        let Ok(json) = heavy(sealed.len(), || sealer.open_bytes(sealed.clone())) else { return };
        let mut writer = BlobWriter::for_upload(tenant);
        if Box::pin(blobs.offload(&mut writer, json.into())).await {
            (self.start, self.start_blob) = (Some(sealer.seal(&writer.blob())), Some(writer));
        }
    }

    pub fn bytes(&self) -> usize {
        (self.bytes_without_start() + self.start_bytes()) as usize
    }

    /// The column `spec_bytes`.
    pub fn bytes_without_start(&self) -> i64 {
        (self.plan.sealed.len() + self.inputs.len()) as i64
    }

    pub fn start_bytes(&self) -> i64 {
        let in_row = self.start.as_ref().map_or(0, Vec::len) as i64;
        self.start_blob.as_ref().map_or(in_row, |writer| writer.blob().size as i64)
    }
}

/// `dropped` are the digests of plans that are used once less.
async fn add_plans_and_starts(tx: &mut Tx<'_>, specs: &[(i64, &NewSpec)], dropped: &[Vec<u8>]) -> Result<()> {
    let blob_of = |spec: &NewSpec| spec.start_blob.as_ref().map(|writer| writer.blob().id);
    let starts = specs.iter().filter_map(|(key, spec)| Some(params![*key, spec.start.as_ref()?, blob_of(spec)]));
    let starts = Rows::new("job_id, sealed, blob_id", starts);
    tx.execute_batch(&starts, "INSERT INTO starts (job_id, sealed, blob_id) SELECT * FROM v").await?;
    let kept: Vec<_> = specs.iter().filter_map(|(key, spec)| Some((blob_of(spec)?, Some(*key)))).collect();
    blobs::keep(tx, &kept).await?;
    let added: Vec<_> = specs.iter().map(|(_, spec)| &spec.plan).collect();
    plans::change_uses(tx, &added, dropped).await
}

/// Stores what the rows of these new jobs refer to.
pub async fn add(tx: &mut Tx<'_>, specs: &[(i64, &NewSpec)]) -> Result<()> {
    add_plans_and_starts(tx, specs, &[]).await
}

/// Gives locked jobs another spec.
pub async fn replace(tx: &mut Tx<'_>, specs: &[(i64, &NewSpec)]) -> Result<()> {
    let dropped = remove_starts(tx, &Rows::ids(specs.iter().map(|(key, _)| *key))).await?;
    let rows = specs.iter().map(|(key, spec)| {
        params![*key, &spec.plan.digest, &spec.inputs, spec.bytes_without_start(), spec.start_bytes()]
    });
    let rows = Rows::new("id, plan_digest, inputs, spec_bytes, start_bytes", rows);
    let sql = "UPDATE jobs SET plan_digest = v.plan_digest, inputs = v.inputs, spec_bytes = v.spec_bytes, \
               start_bytes = v.start_bytes FROM v WHERE jobs.id = v.id";
    tx.execute_batch(&rows, sql).await?;
    add_plans_and_starts(tx, specs, &dropped).await
}

/// For locked jobs whose rows are about to be deleted.
pub async fn remove(tx: &mut Tx<'_>, keys: &Rows<'_>) -> Result<()> {
    let dropped = remove_starts(tx, keys).await?;
    plans::change_uses(tx, &[], &dropped).await
}

/// Gives the digest of each job's plan.
async fn remove_starts(tx: &mut Tx<'_>, keys: &Rows<'_>) -> Result<Vec<Vec<u8>>> {
    let delete = "DELETE FROM starts WHERE job_id IN (SELECT id FROM v) RETURNING blob_id";
    let in_blobs: Vec<Option<i64>> = tx.query_batch(keys, delete).await?;
    blobs::release(tx, &Rows::ids(in_blobs.into_iter().flatten())).await?;
    let sql = "SELECT j.plan_digest FROM v CROSS JOIN jobs j WHERE j.id = v.id AND j.plan_digest IS NOT NULL";
    tx.query_batch(keys, sql).await
}

/// The condition that the job `j` may still need its steps and its submit.
macro_rules! needs_start {
    () => {
        "j.state NOT IN ('polling', 'fetching')"
    };
}

/// The columns of a [`SealedSpec`] from `jobs j`. Each argument is a condition for reading that piece.
macro_rules! spec_columns {
    (plan: $plan:expr, inputs: $inputs:expr, start: $start:expr) => {
        concat!(
            "j.shown, j.plan_digest, j.spec_bytes, j.start_bytes, CASE WHEN ",
            $plan,
            " THEN (SELECT sealed FROM plans WHERE digest = j.plan_digest) END, CASE WHEN ",
            $inputs,
            " THEN j.inputs END, CASE WHEN j.start_bytes > 0 AND ",
            $start,
            " THEN (SELECT sealed FROM starts WHERE job_id = j.id) END, CASE WHEN j.start_bytes > 0 AND ",
            $start,
            " THEN (SELECT blob_id FROM starts WHERE job_id = j.id) END"
        )
    };
}

pub(super) use {needs_start, spec_columns};

/// The pieces of a spec that a statement has read.
pub struct SealedSpec {
    shown: String,
    /// `None` for a job that was unreadable when it was migrated.
    plan_digest: Option<Vec<u8>>,
    spec_bytes: usize,
    start_bytes: usize,
    plan: Option<Vec<u8>>,
    cached_plan: Option<Arc<LoadedPlan>>,
    inputs: Option<Vec<u8>>,
    start: Option<Vec<u8>>,
    /// Set while `start` is only what is needed to read this blob.
    start_blob: Option<i64>,
}

impl FromRow for SealedSpec {
    fn from_row(row: &mut Row) -> Result<SealedSpec> {
        let (shown, plan_digest, spec_bytes, start_bytes, plan, inputs, start) = row.read()?;
        Ok(SealedSpec {
            shown,
            plan_digest,
            spec_bytes,
            start_bytes,
            plan,
            cached_plan: None,
            inputs,
            start,
            start_blob: row.read()?,
        })
    }
}

impl SealedSpec {
    pub const WHOLE: &str = spec_columns!(plan: "true", inputs: "true", start: "true");
    /// All that the job needs in its state.
    pub const NEEDED: &str = spec_columns!(plan: "true", inputs: "true", start: needs_start!());
    /// How many bytes that is.
    pub const NEEDED_BYTES: &str =
        concat!("j.spec_bytes + CASE WHEN ", needs_start!(), " THEN j.start_bytes ELSE 0 END");

    /// Reads a start that is in the storage. One that is lost is left out, so that its job can still be ended.
    pub async fn read_start(&mut self, blobs: &BlobStore, sealer: &Sealer) -> Result<()> {
        if self.start_blob.take().is_none() {
            return Ok(());
        }
        let Some(blob) = self.start.take().and_then(|sealed| sealer.open(sealed).ok()) else { return Ok(()) };
        match Box::pin(blobs.read_whole(blob)).await {
            Ok(json) => self.start = Some(heavy(json.len(), || sealer.current.seal(json.into()))),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::error!(%error, "a job's start cannot be read from the storage"),
        }
        Ok(())
    }

    /// The size of what it holds.
    pub fn held_bytes(&self) -> usize {
        self.shown.len() + [&self.plan, &self.inputs, &self.start].into_iter().flatten().map(Vec::len).sum::<usize>()
    }

    /// The size of all the pieces that a job needs.
    pub fn needed_bytes(&self, is_past_start: bool) -> usize {
        self.shown.len() + self.spec_bytes + if is_past_start { 0 } else { self.start_bytes }
    }

    /// Takes the plan from the cache, and tells whether it then has all that a job needs.
    pub fn complete_from(&mut self, cache: &PlanCache, is_past_start: bool) -> bool {
        self.cached_plan = self.plan_digest.as_ref().and_then(|digest| cache.get(digest));
        self.cached_plan.is_some() && self.inputs.is_some() && (is_past_start || !self.lacks_start())
    }

    fn lacks_start(&self) -> bool {
        self.start_bytes > 0 && self.start.is_none()
    }

    /// Compiles only the job's start, if it still needs that, and a plan that is not cached.
    pub fn compile_to_run(&self, sealer: &Sealer, cache: &PlanCache, is_past_start: bool) -> Result<JobSpec> {
        let LoadedPlan { plan, compiled } = &*self.load_plan(sealer, cache)?;
        let start = if is_past_start { None } else { self.open_start(sealer)? };
        let (inputs, shown) = (open(sealer, &self.inputs)?, from_json(&self.shown)?);
        JobSpec::on_plan(plan, compiled.clone(), inputs, start, shown).map_err(StoreError::rejected)
    }

    /// Also gives the job's request, unless it is past its start and so cannot be resumed.
    pub fn compile_to_change(
        &self,
        sealer: &Sealer,
        cache: &PlanCache,
        is_past_start: bool,
    ) -> Result<(JobSpec, Option<JobRequest>)> {
        if is_past_start {
            return Ok((self.compile_to_run(sealer, cache, is_past_start)?, None));
        }
        let mut request = self.request(sealer, cache)?;
        Ok((JobSpec::compile(&mut request).map_err(StoreError::rejected)?, Some(request)))
    }

    pub fn request(&self, sealer: &Sealer, cache: &PlanCache) -> Result<JobRequest> {
        let split = SplitSpec {
            plan: self.load_plan(sealer, cache)?.plan.clone(),
            inputs: open(sealer, &self.inputs)?,
            start: self.open_start(sealer)?,
        };
        Ok(split.join(&from_json::<PublicSpec>(&self.shown)?))
    }

    fn open_start(&self, sealer: &Sealer) -> Result<Option<StartFields>> {
        (self.start_bytes > 0).then(|| open(sealer, &self.start)).transpose()
    }

    fn load_plan(&self, sealer: &Sealer, cache: &PlanCache) -> Result<Arc<LoadedPlan>> {
        let digest = self.plan_digest.as_deref().unwrap_or_default();
        if let Some(cached) = self.cached_plan.clone().or_else(|| cache.get(digest)) {
            return Ok(cached);
        }
        let plan: Plan = open(sealer, &self.plan)?;
        let loaded = Arc::new(LoadedPlan { compiled: Arc::new(plan.compile().map_err(StoreError::rejected)?), plan });
        cache.insert(digest, loaded.clone(), self.plan.as_ref().map_or(0, Vec::len));
        Ok(loaded)
    }
}

fn open<T: DeserializeOwned>(sealer: &Sealer, piece: &Option<Vec<u8>>) -> Result<T> {
    let sealed =
        piece.clone().ok_or_else(|| StoreError::rejected("a piece of the job's spec is missing or damaged"))?;
    as_accepted(|| sealer.open(sealed))
}
