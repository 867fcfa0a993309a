//! Finding a part of an ended job by its index, which whoever saves a large batch's results does for every file.

use super::parts::{KEPT_REPLY_ENTRY, PartColumns, StoredPart};
use super::{BlobStore, SMALL_BYTES};
use crate::base::id::JobId;
use crate::store::Result;
use crate::store::batcher::{Batched, Batcher};
use crate::store::db::sql::{Access, Rows, params};

/// Most jobs have one part, and the first needs no counting, so these reads share their statements.
pub struct FirstPartRead {
    tenant: String,
    job: JobId,
}

impl Batched for FirstPartRead {
    type Handle = BlobStore;
    type Output = Option<PartColumns>;

    fn bytes(&self) -> usize {
        SMALL_BYTES
    }

    async fn run(store: &BlobStore, batch: &mut [Self]) -> Result<Vec<Option<PartColumns>>> {
        let shown =
            format!("FROM parts WHERE job_id = v.id AND entry >= {KEPT_REPLY_ENTRY} ORDER BY entry, item, page");
        let sql = format!(
            "SELECT v.place, p.description, p.blob_id, p.tail FROM v CROSS JOIN parts p WHERE p.job_id = v.id \
             AND p.entry = (SELECT entry {shown} LIMIT 1) AND p.item = (SELECT item {shown} LIMIT 1) \
             AND p.page = (SELECT page {shown} LIMIT 1) \
             AND (SELECT salt = v.salt AND tenant = v.tenant AND finished_at IS NOT NULL FROM jobs WHERE id = v.id)"
        );
        let rows =
            (0_i64..).zip(&*batch).map(|(place, read)| params![place, read.job.key, read.job.salt, &read.tenant]);
        let mut tx = store.db.read_for_caller().await?;
        tx.expect_bytes(batch.iter().map(Batched::bytes).sum());
        let mut parts = vec![None; batch.len()];
        for (place, part) in tx.query_batch::<(usize, _)>(&Rows::new("place, id, salt, tenant", rows), &sql).await? {
            parts[place] = Some(part);
        }
        tx.commit().await.map(|()| parts)
    }
}

impl BlobStore {
    /// `None` also if the tenant has no such job, or it is active.
    pub async fn part_of_ended_job(
        &self,
        first_parts: &Batcher<FirstPartRead>,
        tenant: &str,
        job: JobId,
        index: u32,
    ) -> Result<Option<StoredPart>> {
        let found = match index {
            0 => first_parts.run(FirstPartRead { tenant: tenant.into(), job }).await.1?,
            _ => self.later_part(tenant, job, index).await?,
        };
        let Some(columns) = found else { return Ok(None) };
        self.open_part(columns).await.map(Some)
    }

    async fn later_part(&self, tenant: &str, job: JobId, index: u32) -> Result<Option<PartColumns>> {
        let sql = "SELECT description, blob_id, tail FROM parts WHERE (job_id, entry, item, page) IN \
                   (SELECT job_id, entry, item, page FROM parts WHERE job_id = $1 AND entry >= $3 \
                   ORDER BY entry, item, page LIMIT 1 OFFSET $2) \
                   AND (SELECT salt = $4 AND tenant = $5 AND finished_at IS NOT NULL FROM jobs WHERE id = $1)";
        let params = params![job.key, index, KEPT_REPLY_ENTRY, job.salt, tenant];
        Ok(self.db.query_as(Access::CallerRead, sql, &params).await?.pop())
    }
}
