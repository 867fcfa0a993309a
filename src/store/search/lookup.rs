//! Look-ups that only the dashboard makes.

use super::SearchStore;
use super::filter::{Selection, has_delivery};
use crate::base::id::{JobId, ShortId};
use crate::domain::keywords::DeliveryFilter;
use crate::store::Result;
use crate::store::db::sql::{Parameters, Rows, params};
use crate::store::db::transactions::Access;

impl SearchStore {
    /// For the page of `limit` jobs that starts below the key `before`: how many jobs are newer, and the key below which
    /// the previous page starts, unless that is the first.
    pub async fn newer_than(&self, selection: Selection<'_>, before: i64, limit: usize) -> Result<(i64, Option<i64>)> {
        let mut tx = self.db.begin(Access::Search).await?;
        let search = self.plan_search(&mut tx, selection).await?;
        let mut values = Parameters::default();
        let newer = search.newest_keys(&tx, before..i64::MAX, i64::MAX, &mut values);
        let sql = format!("SELECT count(*) FROM ({newer}) newer");
        let count = tx.query_one(&sql, &values).await?;
        let sql = format!("SELECT id FROM ({newer}) newer ORDER BY id LIMIT 1 OFFSET {limit}");
        let previous = tx.query_optional(&sql, &values).await?;
        tx.commit().await?;
        Ok((count, previous))
    }

    /// The newest job whose id ends so. People ask this rarely, so it reads the tenant's jobs and has no index to keep.
    pub async fn job_by_short_id(&self, tenant: &str, short: ShortId) -> Result<Option<JobId>> {
        let sql = "SELECT id, salt FROM jobs WHERE tenant = $1 AND (salt & $2) = $3 ORDER BY id DESC LIMIT 1";
        let mut tx = self.db.read_for_caller().await?;
        let found = tx.query_optional(sql, &params![tenant, ShortId::SALT_MASK, short.0]).await?;
        tx.commit().await?;
        Ok(found)
    }

    /// Those of the jobs whose webhook has failed, or is pending after a failed try.
    pub async fn with_failing_webhooks(&self, tenant: &str, jobs: &[JobId]) -> Result<Vec<i64>> {
        let is_failing = has_delivery(DeliveryFilter::Failing);
        let sql = format!("SELECT j.id, j.tenant FROM v CROSS JOIN jobs j WHERE j.id = v.id AND {is_failing}");
        let mut tx = self.db.read_for_caller().await?;
        let failing: Vec<(i64, String)> = tx.query_batch(&Rows::ids(jobs.iter().map(|id| id.key)), &sql).await?;
        tx.commit().await?;
        Ok(failing.into_iter().filter(|(_, owner)| owner == tenant).map(|(key, _)| key).collect())
    }
}
