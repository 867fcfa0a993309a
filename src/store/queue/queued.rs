//! The jobs that wait for a place under an upstream's `max_active_jobs`.
//!
//! Moving a job into or out of the queue does not need its spec, so it is cheap under a lock.

use std::collections::{BTreeSet, HashMap};

use super::QueueStore;
use crate::domain::job::progress::Progress;
use crate::domain::keywords::State;
use crate::domain::upstream::{Lane, Limits, LimitsChange, Upstream};
use crate::store::db::distinct::distinct;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::jobs::read::{FOUND, FoundJob, FoundRow};
use crate::store::upstreams::state::{self, Update, count_active, read_limits};
use crate::store::{Claim, Filter, JobWrite, Notice, Queue, Result, Selection};

const JOBS_PER_TRANSACTION: usize = 250;

/// The lanes in which jobs wait for a place.
pub struct Queues {
    pub all: Vec<Lane>,
    pub with_free_places: Vec<Lane>,
}

/// Moves that are written, but not yet committed.
struct Moved {
    count: usize,
    notices: Vec<Notice>,
}

impl QueueStore {
    pub async fn queues(&self) -> Result<Queues> {
        let mut tx = self.db.read().await?;
        let hops = distinct("schedule", "lane", "queued = 1");
        let all: Vec<Lane> = tx.query(&format!("{hops} SELECT value FROM hops WHERE value IS NOT NULL"), &[]).await?;
        let with_free_places = free_places(&mut tx, &all, "").await?.into_keys().collect();
        tx.commit().await.map(|()| Queues { all, with_free_places })
    }

    /// Lets waiting jobs of these lanes begin, oldest first, as far as there are places and one transaction goes.
    /// Gives those in which more may begin.
    pub async fn start_queued_jobs(&self, lanes: &[Lane]) -> Result<BTreeSet<Lane>> {
        let mut tx = self.db.write().await?;
        let locking = tx.locking("ORDER BY u.lane FOR UPDATE OF u");
        let mut places = free_places(&mut tx, lanes, locking).await?;
        let share = (JOBS_PER_TRANSACTION / places.len().max(1)).max(1) as i64;
        let rows = Rows::new("lane, most", places.iter().map(|(lane, free)| params![&*lane.0, share.min(*free)]));
        let oldest = "q.lane = v.lane AND q.queued = 1 ORDER BY q.id";
        let sql = tx.first_of_each("schedule", "SELECT q.id, q.lane FROM schedule q WHERE", oldest, "");
        let mut waiting: Vec<(i64, Lane)> = tx.query_batch(&rows, &sql).await?;
        waiting.sort_unstable();
        waiting.retain(|(_, lane)| {
            places.get_mut(lane).is_some_and(|free| {
                *free -= 1;
                *free >= 0
            })
        });
        let keys: Vec<i64> = waiting.iter().map(|(key, _)| *key).collect();

        let now = self.db.now();
        let moved = self.move_in_queue(&mut tx, &keys, |progress| progress.leave_queue(now)).await?;
        tx.commit().await?;
        self.announcer.announce(moved.notices);
        Ok(waiting.into_iter().map(|(_, lane)| lane).filter(|lane| moved.count > 0 && places[lane] > 0).collect())
    }

    /// The limits change in one commit. If this is cut short after it, [`Self::queue_jobs_under_new_cap`] does the rest.
    pub async fn change_limits(&self, lane: &Lane, change: &LimitsChange) -> Result<()> {
        let apply = |upstream: &mut Upstream, now| upstream.change_limits(change, now);
        self.upstreams.update_upstreams([lane].into(), Update::PaceAndLimits, apply).await?;
        self.queue_jobs_under_new_cap(lane).await?;
        self.announcer.announce(vec![Notice::Queued(lane.clone())]);
        Ok(())
    }

    /// If `max_active_jobs` has just been set, moves the jobs that have yet to submit into the queue, and then lets the
    /// upstream go on. It may run on several nodes at once, and again after it was cut short.
    pub async fn queue_jobs_under_new_cap(&self, lane: &Lane) -> Result<()> {
        let mut tx = self.db.read().await?;
        let upstream = state::stored(&mut tx, std::slice::from_ref(lane)).await?.remove(lane);
        tx.commit().await?;
        let Some(since) = upstream.and_then(|upstream| upstream.limits.queueing_since) else { return Ok(()) };

        let filter =
            Filter { states: vec![State::Submitting], upstream: Some(lane.name().into()), ..Filter::default() };
        let mut before = i64::MAX;
        loop {
            let keys = self
                .search
                .list_keys(Selection { tenant: lane.tenant(), filter: &filter }, before, JOBS_PER_TRANSACTION)
                .await?;
            let Some(&last) = keys.last() else { break };
            let mut tx = self.db.write().await?;
            let moved = self.move_in_queue(&mut tx, &keys, Progress::join_queue).await?;
            tx.commit().await?;
            self.announcer.announce(moved.notices);
            before = last;
        }
        // A cap that was removed and set again meanwhile needs a pass of its own.
        let finish = |upstream: &mut Upstream, _| _ = upstream.limits.queueing_since.take_if(|stored| *stored == since);
        self.upstreams.update_upstreams([lane].into(), Update::PaceAndLimits, finish).await?;
        self.announcer.announce(vec![Notice::Queued(lane.clone())]);
        Ok(())
    }

    /// Locks the jobs, and writes those for which `step` gives true.
    async fn move_in_queue(
        &self,
        tx: &mut Tx<'_>,
        keys: &[i64],
        step: impl Fn(&mut Progress) -> bool + Send,
    ) -> Result<Moved> {
        let sql = format!(
            "SELECT {FOUND}, s.lane, s.claim FROM v CROSS JOIN schedule s CROSS JOIN jobs j \
             WHERE s.id = v.id AND j.id = v.id {}",
            tx.locking("ORDER BY s.id FOR UPDATE OF s")
        );
        let rows: Vec<(FoundRow, Lane, Option<Claim>)> = tx.query_batch(&Rows::ids(keys.iter().copied()), &sql).await?;
        let mut writes = Vec::new();
        let mut notices = Vec::new();
        for (row, lane, claim) in rows {
            let FoundJob { id, spec, mut progress } = row.open(&self.sealer)?;
            if step(&mut progress) {
                notices.extend(claim.map(|claim| Notice::Revoked(Queue::Jobs, id.key, claim)));
                writes.push(JobWrite::of_progress(&self.jobs, id, lane, &progress, &spec));
            }
        }
        notices.extend(self.jobs.apply(tx, &writes.iter().collect::<Vec<_>>()).await?.unwrap_or_default());
        Ok(Moved { count: writes.len(), notices })
    }
}

/// How many queued jobs may begin, for those of the lanes in which any may.
async fn free_places(tx: &mut Tx<'_>, lanes: &[Lane], locking: &str) -> Result<HashMap<Lane, i64>> {
    let stored = read_limits(tx, lanes, locking).await?;
    let mut places = HashMap::new();
    let mut capped = Vec::new();
    let mut highest_cap = 0;
    for lane in lanes {
        let limits = stored.get(lane).copied().unwrap_or(Some(Limits::default()));
        let Some(limits) = limits.filter(|limits| limits.queueing_since.is_none()) else { continue };
        places.insert(lane.clone(), limits.max_active_jobs.map_or(i64::MAX, i64::from));
        if let Some(cap) = limits.max_active_jobs {
            capped.push(lane.clone());
            highest_cap = highest_cap.max(cap);
        }
    }
    for (lane, active) in count_active(tx, &capped, highest_cap.into()).await? {
        places.entry(lane).and_modify(|free| *free -= active);
    }
    places.retain(|_, free| *free > 0);
    Ok(places)
}
