//! Deleting ended jobs: on request, or once they are past the retention.

use super::{JobStore, replies, specs};
use crate::base::time::Time;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::events::deliveries::{self, Of};
use crate::store::events::{append, groups};
use crate::store::{Notice, Result, Selection, blobs};

/// One transaction erases at most this many jobs, and stops after this many bytes.
const BATCH_JOBS: usize = 500;
const BATCH_BYTES: i64 = 32 << 20;

/// The size of the small parts of the job `j`. Its blobs are erased later.
const PART_BYTES: &str = "(SELECT coalesce(sum(length(tail)), 0) FROM parts WHERE job_id = j.id)";
const OWES_NO_WEBHOOK: &str = "NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.job_id = j.id AND d.due_at IS NOT NULL)";

impl JobStore {
    /// Gives how many were erased. A job stays if it is active, owes its upstream a cancel, or has left the selection.
    pub async fn erase(&self, keys: &[i64], selection: Option<Selection<'_>>) -> Result<usize> {
        let mut count = 0;
        let mut rest = keys;
        while !rest.is_empty() {
            let mut tx = self.db.write().await?;
            let batch;
            (batch, rest) = rest.split_at(batch_length(&mut tx, rest).await?);
            let locking = tx.locking("ORDER BY s.id FOR UPDATE OF s");
            let lock = format!("SELECT s.id FROM v CROSS JOIN schedule s WHERE s.id = v.id {locking}");
            let locked: Vec<i64> = tx.query_batch(&Rows::ids(batch.iter().copied()), &lock).await?;
            let selected = self.search.still_selected(&mut tx, selection, &locked).await?;
            let mut notices = Vec::new();
            count += erase_settled(&mut tx, &selected, &mut notices).await?.jobs;
            tx.commit().await?;
            self.announcer.announce(notices);
        }
        Ok(count)
    }

    /// Erases one batch of the jobs that ended from `from` to `until`, owe nothing, and are not kept by their group.
    /// Gives where the next batch starts, if there may be more.
    pub async fn prune(&self, from: Time, until: Time) -> Result<Option<Time>> {
        // Most passes find nothing, and need not hold up the writer to learn that.
        let candidates = format!(
            "SELECT j.id, j.finished_at, j.group_id FROM jobs j WHERE j.finished_at >= $1 AND j.finished_at < $2 \
             AND {OWES_NO_WEBHOOK} AND NOT EXISTS (SELECT 1 FROM schedule s WHERE s.id = j.id AND s.due_at IS NOT NULL) \
             ORDER BY j.finished_at LIMIT {BATCH_JOBS}"
        );
        let candidates: Vec<ExpiringJob> = self.db.query(&candidates, &params![from, until]).await?;
        let Some(&(_, latest, _)) = candidates.last() else { return Ok(None) };
        let mut tx = self.db.read().await?;
        let mut jobs = not_kept_by_groups(&mut tx, candidates, until).await?;
        jobs.truncate(batch_length(&mut tx, &keys_of(&jobs)).await?);
        tx.commit().await?;
        let Some(&(_, next, _)) = jobs.last() else { return Ok(Some(Time(latest.0 + 1))) };

        let mut tx = self.db.write().await?;
        let locking = tx.locking("FOR UPDATE OF s SKIP LOCKED");
        let lock = format!("SELECT s.id FROM v CROSS JOIN schedule s WHERE s.id = v.id {locking}");
        let locked: Vec<i64> = tx.query_batch(&Rows::ids(keys_of(&jobs)), &lock).await?;
        // A job, or another of its group, may have been resumed, and may even have ended again, since it was chosen.
        let still_expired = format!(
            "SELECT j.id, j.finished_at, j.group_id FROM v CROSS JOIN jobs j \
             WHERE j.id = v.id AND j.finished_at < v.until AND {OWES_NO_WEBHOOK}"
        );
        let locked = Rows::new("id, until", locked.into_iter().map(|key| params![key, until]));
        let expired = tx.query_batch(&locked, &still_expired).await?;
        let expired = not_kept_by_groups(&mut tx, expired, until).await?;
        let erased = erase_settled(&mut tx, &keys_of(&expired), &mut Vec::new()).await?;
        append::expire_cursors(&mut tx, erased.events).await?;
        tx.commit().await.map(|()| (erased.jobs > 0).then_some(next))
    }
}

/// A job's key, when it ended, and its group's key.
type ExpiringJob = (i64, Time, Option<i64>);

fn keys_of(jobs: &[ExpiringJob]) -> Vec<i64> {
    jobs.iter().map(|(key, ..)| *key).collect()
}

async fn not_kept_by_groups(tx: &mut Tx<'_>, mut jobs: Vec<ExpiringJob>, until: Time) -> Result<Vec<ExpiringJob>> {
    let groups = groups::read(tx, jobs.iter().filter_map(|(.., group)| *group).collect()).await?;
    jobs.retain(|(.., group)| !group.and_then(|key| groups.get(&key)).is_some_and(|group| group.keeps_its_jobs(until)));
    Ok(jobs)
}

/// How many of the first jobs go into one transaction: at least one, if there is any.
async fn batch_length(tx: &mut Tx<'_>, keys: &[i64]) -> Result<usize> {
    let sizes = format!(
        "SELECT CAST({PART_BYTES} + {} + coalesce((SELECT start_bytes FROM jobs WHERE id = j.id), 0) AS bigint) \
         FROM (SELECT id FROM v) j",
        replies::BYTES_OF_JOB
    );
    let sizes: Vec<i64> = tx.query_batch(&Rows::ids(keys.iter().copied().take(BATCH_JOBS)), &sizes).await?;
    let mut bytes = 0;
    let fitting = sizes.into_iter().take_while(|size| {
        let has_room = bytes < BATCH_BYTES;
        bytes += size;
        has_room
    });
    Ok(fitting.count())
}

pub(super) struct Erased {
    jobs: usize,
    /// The tenant and the number of each of their events.
    events: Vec<(String, i64)>,
}

/// The jobs must be locked.
pub(super) async fn erase_settled(tx: &mut Tx<'_>, keys: &[i64], notices: &mut Vec<Notice>) -> Result<Erased> {
    let settled = "DELETE FROM schedule WHERE id IN (SELECT id FROM v) AND due_at IS NULL AND queued = 0 RETURNING id";
    let erased: Vec<i64> = tx.query_batch(&Rows::ids(keys.iter().copied()), settled).await?;
    let keys = Rows::ids(erased.iter().copied());
    specs::remove(tx, &keys).await?;
    blobs::release_of_jobs(tx, &keys).await?;
    tx.execute_batch(&keys, "DELETE FROM jobs WHERE id IN (SELECT id FROM v)").await?;
    for table in ["labels", "replies", "history", "parts", "job_files"] {
        tx.execute_batch(&keys, &format!("DELETE FROM {table} WHERE job_id IN (SELECT id FROM v)")).await?;
    }
    deliveries::remove(tx, Of::Jobs, &erased, notices).await?;
    Ok(Erased { jobs: erased.len(), events: append::remove_of_jobs(tx, &keys).await? })
}
