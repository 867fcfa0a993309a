//! Seals the replies to `prepare` steps, which format 2 stored as they came.

use super::page::RowPage;
use crate::store::crypto::seal::Sealer;
use crate::store::db::error::Result;
use crate::store::db::sql::{Rows, Tx, params};

/// How many bytes of a row of `replies` are read. The steps have the slots from 3 on.
pub const BYTES: &str = "CASE WHEN slot >= 3 THEN length(body) END";

pub async fn convert(tx: &mut Tx<'_>, sealer: &Sealer, page: &RowPage) -> Result<()> {
    let sql = "SELECT job_id, slot, body FROM replies WHERE job_id > $1 AND job_id <= $2 AND slot >= 3";
    let replies: Vec<(i64, i64, Vec<u8>)> = page.read(tx, sql).await?;
    let sealed: Vec<_> = replies.into_iter().map(|(job, slot, body)| (job, slot, sealer.current.seal(body))).collect();
    let rows = sealed.iter().map(|(job, slot, sealed)| params![*job, *slot, &[][..], sealed]);
    let rows = Rows::new("job_id, slot, body, sealed_body", rows);
    let sql = "UPDATE replies SET sealed_body = v.sealed_body, body = v.body \
               FROM v WHERE replies.job_id = v.job_id AND replies.slot = v.slot";
    tx.execute_batch(&rows, sql).await.map(drop)
}
