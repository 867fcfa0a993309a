//! Reading one job.

use bytes::Bytes;

use super::codec::SealedProgress;
use super::specs::SealedSpec;
use super::{JobStore, replies};
use crate::base::id::JobId;
use crate::domain::job::history::{Series, Step};
use crate::domain::job::progress::Progress;
use crate::domain::keywords::State;
use crate::domain::spec::{JobRequest, PublicSpec, ReplySet};
use crate::domain::view::JobView;
use crate::store::blobs::{self, parts};
use crate::store::crypto::seal::Sealer;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::db::transactions::Access;
use crate::store::{Loaded, Result, from_json};
use crate::threads::{heavy, run_job_code};

/// The columns of a [`FoundRow`], from `jobs j` and `schedule s`.
pub const FOUND: &str = "j.id, j.salt, j.shown, s.progress, s.asked_at, s.asked_by, j.state";

pub struct FoundRow {
    id: JobId,
    shown: String,
    progress: SealedProgress,
    state: State,
}

impl FoundRow {
    pub fn open(self, sealer: &Sealer) -> Result<FoundJob> {
        // One damaged row must not take its whole page of a list with it.
        let progress =
            self.progress.open(sealer).unwrap_or_else(|_| Progress::unreadable(self.state, self.id.created_at()));
        Ok(FoundJob { id: self.id, spec: from_json(&self.shown)?, progress })
    }
}

impl FromRow for FoundRow {
    fn from_row(row: &mut Row) -> Result<FoundRow> {
        let (id, shown, progress, state) = row.read()?;
        Ok(FoundRow { id, shown, progress, state })
    }
}

pub struct FoundJob {
    pub id: JobId,
    pub spec: PublicSpec,
    pub progress: Progress,
}

impl JobStore {
    /// Begins a read, unless the tenant has no such job.
    async fn begin_on(&self, tenant: &str, id: JobId) -> Result<Option<(Tx<'_>, FoundJob)>> {
        let mut tx = self.db.read_for_caller().await?;
        let sql = format!("SELECT {FOUND}, j.tenant FROM jobs j CROSS JOIN schedule s WHERE j.id = $1 AND s.id = $1");
        match tx.query_optional::<(FoundRow, String)>(&sql, &params![id.key]).await? {
            Some((row, owner)) if row.id == id && owner == tenant => Ok(Some((tx, row.open(&self.sealer)?))),
            _ => Ok(None),
        }
    }

    pub async fn find(&self, tenant: &str, id: JobId) -> Result<Option<FoundJob>> {
        let Some((tx, found)) = self.begin_on(tenant, id).await? else { return Ok(None) };
        tx.commit().await.map(|()| Some(found))
    }

    /// What the job was registered with, and any resume laid over that.
    pub async fn request(&self, tenant: &str, id: JobId) -> Result<Option<JobRequest>> {
        let sql = format!("SELECT {} FROM jobs j WHERE id = $1 AND salt = $2 AND tenant = $3", SealedSpec::WHOLE);
        let sealed: Option<SealedSpec> =
            self.db.query_as(Access::CallerRead, &sql, &params![id.key, id.salt, tenant]).await?.pop();
        let Some(mut sealed) = sealed else { return Ok(None) };
        sealed.read_start(&self.blobs, &self.sealer).await?;
        heavy(sealed.held_bytes(), || sealed.request(&self.sealer, &self.plans)).map(Some)
    }

    /// A copy of the job as it runs, with its stored replies. Nothing is locked, so the copy must not be written back.
    pub async fn load(&self, tenant: &str, id: JobId) -> Result<Option<Loaded>> {
        let sql = format!(
            "SELECT {}, {} FROM jobs j CROSS JOIN schedule s \
             WHERE j.id = $1 AND s.id = $1 AND j.salt = $2 AND j.tenant = $3",
            SealedProgress::COLUMNS,
            SealedSpec::NEEDED
        );
        let mut tx = self.db.read_for_caller().await?;
        let row = tx.query_optional::<(SealedProgress, SealedSpec)>(&sql, &params![id.key, id.salt, tenant]).await?;
        let Some((progress, mut spec)) = row else { return tx.commit().await.map(|()| None) };
        tx.expect_bytes(progress.open(&self.sealer).map_or(0, |progress| progress.stored_reply_bytes() as usize));
        let stored = replies::read(&mut tx, &[(id.key, ReplySet::ALL)]).await?.pop().unwrap_or_default();
        tx.commit().await?;
        spec.read_start(&self.blobs, &self.sealer).await?;
        let mut loaded = run_job_code(tenant, spec.held_bytes(), || self.decode(id, &progress, &spec)).await;
        loaded.job.give_replies(ReplySet::ALL, self.open_replies(&stored)?);
        Ok(Some(loaded))
    }

    /// With its response's body and its parts.
    pub async fn view(&self, tenant: &str, id: JobId) -> Result<Option<JobView>> {
        let Some((mut tx, FoundJob { spec, progress, .. })) = self.begin_on(tenant, id).await? else { return Ok(None) };
        let mut view = JobView::new(id, spec, &progress, self.db.now());
        if let Some(response) = progress.response.filter(|_| view.inlines_body()) {
            view.set_body(replies::body(&mut tx, &self.sealer, id.key, response.kind).await?);
        }
        if view.part_count.is_some() {
            view.set_parts(parts::describe(&mut tx, id.key).await?, "");
        }
        if view.state == State::Fetching {
            view.downloading = blobs::downloading(&mut tx, id.key, self.db.now()).await?;
        }
        tx.commit().await.map(|()| Some(view))
    }

    /// With the body of its response, once it has ended.
    pub async fn result(&self, tenant: &str, id: JobId) -> Result<Option<(Progress, Bytes)>> {
        let Some((mut tx, FoundJob { progress, .. })) = self.begin_on(tenant, id).await? else { return Ok(None) };
        let body = match progress.response.as_ref().filter(|_| progress.state().has_ended()) {
            Some(response) => {
                tx.expect_bytes(response.size as usize);
                replies::body(&mut tx, &self.sealer, id.key, response.kind).await?
            }
            None => Bytes::new(),
        };
        tx.commit().await.map(|()| Some((progress, body)))
    }

    /// Oldest first.
    pub async fn history(&self, tenant: &str, id: JobId) -> Result<Option<Vec<Step>>> {
        let Some((mut tx, found)) = self.begin_on(tenant, id).await? else { return Ok(None) };
        let mut series = Vec::new();
        for page in tx
            .query::<String>("SELECT page FROM history WHERE job_id = $1 ORDER BY last_step", &params![id.key])
            .await?
        {
            series.extend(from_json::<Vec<Series>>(&page)?);
        }
        tx.commit().await?;
        let mut steps: Vec<_> = series.iter().chain(&found.progress.history.recent).flat_map(Series::steps).collect();
        // Parts that are fetched side by side are recorded as they finish.
        steps.sort_by_key(|step| step.at.unix_millis());
        Ok(Some(steps))
    }

    /// Those of the jobs that have ended or are gone.
    pub async fn no_longer_active(&self, keys: &[i64]) -> Result<Vec<i64>> {
        let sql =
            "SELECT id FROM v WHERE NOT EXISTS (SELECT 1 FROM jobs j WHERE j.id = v.id AND j.finished_at IS NULL)";
        let (mut tx, keys) = (self.db.read().await?, Rows::ids(keys.iter().copied()));
        let inactive = tx.query_batch(&keys, sql).await?;
        tx.commit().await.map(|()| inactive)
    }
}
