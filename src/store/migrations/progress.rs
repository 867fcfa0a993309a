//! Converts the progress of format 1, and indexes those jobs by remote id and by whether they are retrying.

use super::format1::Format1Progress;
use super::page::RowPage;
use crate::base::text::clean;
use crate::domain::job::progress::Progress;
use crate::store::crypto::seal::Sealer;
use crate::store::db::error::Result;
use crate::store::db::sql::{Rows, Tx, params};

pub async fn convert(tx: &mut Tx<'_>, sealer: &Sealer, page: &RowPage) -> Result<()> {
    // Format 2 did each of the two in its own time, so a job may have had either.
    let sql = "SELECT j.id, j.tenant, s.version, s.progress FROM schedule s CROSS JOIN jobs j \
               WHERE s.id > $1 AND s.id <= $2 AND j.id = s.id AND (s.version = 1 OR j.remote_id IS NULL)";
    let mut jobs = Vec::new();
    for (key, tenant, version, sealed) in page.read::<(i64, String, i64, Vec<u8>)>(tx, sql).await? {
        let progress = match version {
            1 => sealer.open::<Format1Progress>(sealed).map(Progress::from),
            _ => sealer.open::<Progress>(sealed),
        };
        let Ok(progress) = progress else { continue };
        let remote_id = progress.remote_id().map(|id| sealer.digest(&tenant, clean(&id).trim().as_bytes()));
        jobs.push((key, sealer.seal(&progress), remote_id.unwrap_or_default(), progress.retrying.map(|_| true)));
    }
    let rows = Rows::new("id, progress", jobs.iter().map(|(key, progress, ..)| params![*key, progress]));
    tx.execute_batch(&rows, "UPDATE schedule SET progress = v.progress FROM v WHERE schedule.id = v.id").await?;
    let rows = jobs.iter().map(|(key, _, remote_id, retrying)| params![*key, remote_id, *retrying]);
    let rows = Rows::new("id, remote_id, retrying", rows);
    let sql = "UPDATE jobs SET remote_id = v.remote_id, retrying = v.retrying FROM v WHERE jobs.id = v.id";
    tx.execute_batch(&rows, sql).await.map(drop)
}
