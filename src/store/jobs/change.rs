//! Changing jobs from outside their own run, which voids their claims.
//!
//! A change may compile and evaluate expressions, so it is worked out with no lock held. It is then written only if
//! the job's row is still as it was read, and is otherwise worked out again.

use std::collections::{HashMap, HashSet};

use super::JobStore;
use super::codec::SealedProgress;
use super::record::Fence;
use super::replies::{self, StoredReply};
use super::specs::SealedSpec;
use crate::base::id::JobId;
use crate::domain::job::{Effects, Refusal};
use crate::domain::spec::ReplySet;
use crate::domain::upstream::Lane;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::search::filter::Selection;
use crate::store::{Claim, JobWrite, Loaded, Notice, Queue, Result};
use crate::threads::{heavy, run_job_code};

/// How much of specs and replies is read at once.
const GROUP_BYTES: i64 = 8 << 20;
const GROUP_JOBS: usize = 250;
/// A job that has moved on this many times in a row is stopped for a moment, so that the change cannot starve.
const TRIES_BEFORE_STOPPING: usize = 3;
const STOP_SECONDS: f64 = 5.0;

/// `None` if the job is to stay as it is.
pub type Change = Result<Option<Effects>, Refusal>;

#[derive(Default)]
pub struct Changed {
    pub count: usize,
    pub refusals: Vec<Refusal>,
    /// How many were not resumed, because their tenant has all the active jobs that it may.
    pub over_quota: usize,
}

/// A job as it was read.
struct Snapshot {
    id: JobId,
    lane: Lane,
    claim: Option<Claim>,
    progress: SealedProgress,
    spec: SealedSpec,
    replies: Vec<StoredReply>,
}

/// A change that waits to be written, with the claim and the progress that it was worked out from.
struct Planned {
    write: JobWrite,
    claim: Option<Claim>,
    progress: Vec<u8>,
}

impl JobStore {
    /// Calls `change` on each of these jobs that exists, with its claim, perhaps more than once.
    /// With a `selection`, a job that no longer belongs to it is left alone.
    pub async fn change(
        &self,
        keys: &[i64],
        selection: Option<Selection<'_>>,
        change: impl Fn(&mut Loaded, Option<Claim>) -> Change + Send + Sync,
    ) -> Result<Changed> {
        let mut changed = Changed::default();
        let mut rest = keys;
        while !rest.is_empty() {
            let group;
            (group, rest) = rest.split_at(self.group_size(rest).await?);
            let mut unsettled = group.to_vec();
            for tries in 1.. {
                let planned = self.plan_changes(&unsettled, &change, &mut changed.refusals).await?;
                let stops_moved_jobs = tries >= TRIES_BEFORE_STOPPING;
                unsettled = self.write_changes(planned, selection, stops_moved_jobs, &mut changed).await?;
                if unsettled.is_empty() {
                    break;
                }
            }
        }
        Ok(changed)
    }

    /// How many of the first keys are read together: at least one.
    async fn group_size(&self, keys: &[i64]) -> Result<usize> {
        if keys.len() == 1 {
            return Ok(1);
        }
        let sql = format!(
            "SELECT CAST(coalesce((SELECT {} + {} FROM jobs j WHERE j.id = v.id), 0) AS bigint) FROM v",
            SealedSpec::NEEDED_BYTES,
            replies::BYTES_OF_JOB
        );
        let mut tx = self.db.read().await?;
        let sizes: Vec<i64> = tx.query_batch(&Rows::ids(keys.iter().copied().take(GROUP_JOBS)), &sql).await?;
        tx.commit().await?;
        let totals = sizes.iter().scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        Ok(totals.take_while(|total| *total <= GROUP_BYTES).count().max(1))
    }

    async fn snapshots(&self, keys: &[i64]) -> Result<Vec<Snapshot>> {
        let sql = format!(
            "SELECT s.id, j.salt, coalesce(s.home, s.lane), s.claim, {}, {} \
             FROM v CROSS JOIN schedule s CROSS JOIN jobs j WHERE s.id = v.id AND j.id = v.id",
            SealedProgress::COLUMNS,
            SealedSpec::NEEDED
        );
        let mut tx = self.db.read().await?;
        tx.expect_bytes(GROUP_BYTES as usize);
        let rows: Vec<(JobId, _, _, _, _)> = tx.query_batch(&Rows::ids(keys.iter().copied()), &sql).await?;
        let wanted: Vec<_> = rows.iter().map(|(id, ..)| (id.key, ReplySet::ALL)).collect();
        let replies = replies::read(&mut tx, &wanted).await?;
        tx.commit().await?;
        let snapshot =
            |((id, lane, claim, progress, spec), replies)| Snapshot { id, lane, claim, progress, spec, replies };
        Ok(rows.into_iter().zip(replies).map(snapshot).collect())
    }

    async fn plan_changes(
        &self,
        keys: &[i64],
        change: &(impl Fn(&mut Loaded, Option<Claim>) -> Change + Sync),
        refusals: &mut Vec<Refusal>,
    ) -> Result<Vec<Planned>> {
        let mut planned = Vec::new();
        for Snapshot { id, lane, claim, progress, mut spec, replies } in self.snapshots(keys).await? {
            spec.read_start(&self.blobs, &self.sealer).await?;
            let bytes = spec.held_bytes() + replies.iter().map(StoredReply::bytes).sum::<usize>();
            let plan = || {
                let mut loaded = self.decode(id, &progress, &spec);
                // A reply that cannot be read must not keep its job from being ended.
                loaded.job.give_replies(ReplySet::ALL, self.open_replies(&replies).unwrap_or_default());
                change(&mut loaded, claim).map(|effects| effects.map(|effects| (loaded, effects)))
            };
            match run_job_code(&lane.0, bytes, plan).await {
                Ok(Some((Loaded { mut job, ask, .. }, effects))) => {
                    let messages = self.read_and_render(lane.tenant(), &job, &effects).await?;
                    let mut write =
                        heavy(bytes, || self.job_write(&mut job, effects, messages, &lane, Fence::Locked, ask, None));
                    if let Some(spec) = write.new_spec() {
                        spec.offload_start(&self.blobs, &self.sealer, lane.tenant()).await;
                    }
                    planned.push(Planned { write, claim, progress: progress.sealed });
                }
                Ok(None) => {}
                Err(refusal) => refusals.push(refusal),
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(planned)
    }

    /// Counts what it writes in `changed`, and gives the keys of the jobs that have moved on since they were read.
    async fn write_changes(
        &self,
        mut planned: Vec<Planned>,
        selection: Option<Selection<'_>>,
        stops_moved_jobs: bool,
        changed: &mut Changed,
    ) -> Result<Vec<i64>> {
        if planned.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<i64> = planned.iter().map(|plan| plan.write.key()).collect();
        let mut tx = self.db.write().await?;
        let resuming = planned.iter().filter_map(|plan| plan.write.resuming_tenant());
        let mut places = self.lock_quotas(&mut tx, resuming.collect()).await?;
        let locking = tx.locking("ORDER BY s.id FOR UPDATE OF s");
        let sql = format!("SELECT s.id, s.claim, s.progress FROM v CROSS JOIN schedule s WHERE s.id = v.id {locking}");
        let current: HashMap<i64, (Option<Claim>, Vec<u8>)> =
            tx.query_batch(&Rows::ids(keys.iter().copied()), &sql).await?.into_iter().collect();
        let selected: HashSet<i64> = self.search.still_selected(&mut tx, selection, &keys).await?.into_iter().collect();
        planned.retain(|plan| selected.contains(&plan.write.key()) && current.contains_key(&plan.write.key()));
        let (unmoved, moved): (Vec<_>, Vec<_>) = planned.into_iter().partition(|plan| {
            let (claim, progress) = &current[&plan.write.key()];
            *claim == plan.claim && *progress == plan.progress
        });

        let (unmoved, over_quota): (Vec<_>, Vec<_>) =
            unmoved.into_iter().partition(|plan| plan.write.resuming_tenant().is_none_or(|tenant| places.take(tenant)));

        let mut voided: Vec<i64> = unmoved.iter().map(|plan| plan.write.key()).collect();
        let moved: Vec<i64> = moved.iter().map(|plan| plan.write.key()).collect();
        if stops_moved_jobs {
            self.stop_briefly(&mut tx, &moved).await?;
            voided.extend(&moved);
        }
        let writes: Vec<_> = unmoved.iter().map(|plan| &plan.write).collect();
        let mut notices = self.apply(&mut tx, &writes).await?.unwrap_or_default();
        notices.extend(voided.iter().filter_map(|key| Some(Notice::Revoked(Queue::Jobs, *key, current[key].0?))));
        tx.commit().await?;
        self.announcer.announce(notices);
        changed.count += writes.len();
        changed.over_quota += over_quota.len();
        Ok(moved)
    }

    async fn stop_briefly(&self, tx: &mut Tx<'_>, keys: &[i64]) -> Result<()> {
        let until = self.db.now().plus(STOP_SECONDS);
        let rows = Rows::new("id, wake_at", keys.iter().map(|key| params![*key, until]));
        let sql = "UPDATE schedule SET node = NULL, claim = NULL, \
                   wake_at = CASE WHEN due_at < v.wake_at THEN v.wake_at ELSE due_at END FROM v WHERE schedule.id = v.id";
        tx.execute_batch(&rows, sql).await.map(drop)
    }
}
