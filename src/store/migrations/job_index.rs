//! Indexes the jobs of format 1 by remote id and by whether they are retrying. Both are in their sealed progress.

use super::page::Page;
use crate::domain::job::format1::Format1Progress;
use crate::domain::job::progress::Progress;
use crate::store::Result;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};

pub async fn convert(tx: &mut Tx<'_>, sealer: &Sealer, page: &Page) -> Result<()> {
    let sql = "SELECT j.id, j.tenant, s.version, s.progress FROM schedule s CROSS JOIN jobs j \
               WHERE s.id > $1 AND s.id <= $2 AND j.id = s.id AND j.remote_id IS NULL";
    let index = |(key, tenant, version, sealed): (i64, String, i64, Vec<u8>)| {
        let progress = match version {
            1 => sealer.open::<Format1Progress>(sealed).map(Progress::from).ok(),
            _ => sealer.open::<Progress>(sealed).ok(),
        };
        let remote_id = progress.as_ref().and_then(|progress| progress.remote_id());
        let digest = remote_id
            .map(|id| sealer.digest(&tenant, crate::base::text::clean(&id).trim().as_bytes()))
            .unwrap_or_default();
        (key, digest, progress.is_some_and(|progress| progress.retrying.is_some()))
    };
    let indexed: Vec<_> = page.read(tx, sql).await?.into_iter().map(index).collect();
    let rows = indexed.iter().map(|(key, digest, is_retrying)| params![*key, digest, is_retrying.then_some(true)]);
    let write = "UPDATE jobs SET remote_id = v.remote_id, retrying = v.retrying FROM v WHERE jobs.id = v.id";
    tx.execute_batch(&Rows::new("id, remote_id, retrying", rows), write).await.map(drop)
}
