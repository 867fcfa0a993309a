//! Splits each job's spec, which formats 1 and 2 sealed as one value, into its plan, its inputs and its start.

use super::page::RowPage;
use crate::base::id::JobId;
use crate::domain::spec::{JobRequest, JobSpec};
use crate::expression::as_accepted;
use crate::store::crypto::seal::Sealer;
use crate::store::db::error::{Result, StoreError};
use crate::store::db::sql::Tx;
use crate::store::jobs::specs::{self, NewSpec};

pub async fn convert(tx: &mut Tx<'_>, sealer: &Sealer, page: &RowPage) -> Result<()> {
    let sql = "SELECT id, salt, tenant, inputs FROM jobs WHERE id > $1 AND id <= $2";
    let mut converted = Vec::new();
    for (id, tenant, sealed) in page.read::<(JobId, String, Vec<u8>)>(tx, sql).await? {
        match split(sealer, &tenant, sealed) {
            Ok(spec) => converted.push((id.key, spec)),
            // It is left without a plan. As before, it ends with an internal error if it is run, and can be deleted.
            Err(error) => tracing::error!(job_id = %id, %error, "a stored job cannot be read"),
        }
    }
    specs::replace(tx, &Vec::from_iter(converted.iter().map(|(key, spec)| (*key, spec)))).await
}

fn split(sealer: &Sealer, tenant: &str, sealed: Vec<u8>) -> Result<NewSpec> {
    let mut request: JobRequest = as_accepted(|| sealer.open(sealed))?;
    let spec = JobSpec::compile(&mut request).map_err(StoreError::rejected)?;
    Ok(NewSpec::new(sealer, tenant, request, &spec))
}
