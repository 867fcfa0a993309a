//! Asking for a job to be polled ahead of its time.
//!
//! An ask only wakes the row, and takes no claim away: a request in flight is kept, and whoever next claims the job
//! hands the ask to it. If this node keeps the job's claim between requests, it is told to read the job again.

use std::collections::{BTreeSet, HashMap};

use super::JobStore;
use super::read::{FOUND, FoundRow};
use crate::base::id::JobId;
use crate::domain::job::Asker;
use crate::domain::job::progress::Progress;
use crate::domain::upstream::{Lane, Priority};
use crate::store::db::sql::{Rows, params};
use crate::store::queue::claims::Claim;
use crate::store::{Batched, Notice, Result};

/// A call to a job's `callback_url`. However many come at once, they share one read and one commit.
pub struct IncomingCallback {
    pub job: JobId,
    pub secret: String,
}

impl Batched for IncomingCallback {
    type Handle = JobStore;
    /// The job's tenant. `None` if there is no such job, or the secret is not its own.
    type Output = Option<String>;

    fn bytes(&self) -> usize {
        self.secret.len()
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<Option<String>>> {
        let jobs = store.called_jobs(batch.iter().map(|call| call.job.key).collect()).await?;
        let mut waiting = Vec::new();
        let mut tenants = Vec::new();
        for call in batch {
            let job = jobs.get(&call.job.key).filter(|job| job.accepts(call));
            if job.is_some_and(|job| job.progress.outcome().is_none() && job.progress.ended().is_none()) {
                waiting.push(call.job.key);
            }
            tenants.push(job.map(|job| job.tenant.clone()));
        }
        store.ask_for_polls(&waiting, Asker::Callback).await?;
        Ok(tenants)
    }
}

struct CalledJob {
    id: JobId,
    tenant: String,
    progress: Progress,
}

impl CalledJob {
    fn accepts(&self, call: &IncomingCallback) -> bool {
        self.id == call.job && self.progress.callback.as_ref().is_some_and(|own| own.has_secret(&call.secret))
    }
}

impl JobStore {
    /// Whoever's they are, since a callback proves its right by the job's own secret.
    async fn called_jobs(&self, keys: BTreeSet<i64>) -> Result<HashMap<i64, CalledJob>> {
        let sql = format!(
            "SELECT {FOUND}, j.tenant FROM v CROSS JOIN jobs j CROSS JOIN schedule s WHERE j.id = v.id AND s.id = v.id"
        );
        let mut tx = self.db.read_for_caller().await?;
        let rows: Vec<(FoundRow, String)> = tx.query_batch(&Rows::ids(keys), &sql).await?;
        tx.commit().await?;
        let mut jobs = HashMap::new();
        for (row, tenant) in rows {
            let found = row.open(&self.sealer)?;
            jobs.insert(found.id.key, CalledJob { id: found.id, tenant, progress: found.progress });
        }
        Ok(jobs)
    }

    /// Does nothing to a job that has no request to come.
    pub async fn ask_for_polls(&self, keys: &[i64], by: Asker) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let keys: BTreeSet<i64> = keys.iter().copied().collect();
        let mut tx = self.db.write().await?;
        tx.lock_in_order("schedule", &Rows::ids(keys.iter().copied())).await?;
        let now = self.db.now();
        let asks = Rows::new("job_id, moment, asker", keys.iter().map(|key| params![*key, now, by.as_str()]));
        let update = "UPDATE schedule SET asked_at = v.moment, asked_by = v.asker, \
                      wake_at = CASE WHEN wake_at > v.moment THEN v.moment ELSE wake_at END, \
                      due_at = CASE WHEN due_at > v.moment THEN v.moment ELSE due_at END \
                      FROM v WHERE schedule.id = v.job_id AND due_at IS NOT NULL \
                      RETURNING id, lane, priority, claim";
        let asked: Vec<(i64, Lane, Priority, Option<Claim>)> = tx.query_batch(&asks, update).await?;
        tx.commit().await?;
        let notice = |(key, lane, priority, claim)| match claim {
            Some(claim) => Notice::Asked(key, claim),
            None => Notice::JobDue(lane, priority, now),
        };
        self.announcer.announce(asked.into_iter().map(notice).collect());
        Ok(())
    }
}
