//! Timing out the jobs of paused upstreams, which get no poll that would notice.

use std::time::Duration;

use super::QueueStore;
use crate::base::time::Time;
use crate::domain::upstream::{Lane, Priority};
use crate::store::db::sql::{Rows, params};
use crate::store::{Claim, Loaded, Result};

const JOBS_PER_CALL: usize = 1000;
/// Jobs whose deadlines are closer than this are timed out together.
const GATHER_FOR: Duration = Duration::from_millis(250);
/// A node may learn of a pause this long after it began.
const PAUSE_NOTICED_WITHIN: Duration = Duration::from_millis(500);

impl QueueStore {
    /// Times out unclaimed jobs whose `max_wait` has passed since their lane's pause began, at the time given with it.
    /// It spares those that only wait their turn: to submit, or for a poll that was overdue before the pause.
    /// Gives the time at which to call again, for each lane that has a deadline to come.
    pub async fn expire_paused_jobs(&self, paused: &[(Lane, Time)]) -> Result<Vec<(Lane, Time)>> {
        let now = self.db.now();
        let rows = paused.iter().map(|(lane, since)| params![&*lane.0, lane.tenant(), lane.name(), *since, now]);
        let rows = Rows::new("lane, tenant, upstream, since, moment", rows);
        let first_deadline = |from: &str| {
            format!(
                "(SELECT deadline_at FROM jobs WHERE tenant = v.tenant AND upstream = v.upstream AND deadline_at {from} \
                 ORDER BY deadline_at LIMIT 1)"
            )
        };
        let sql = format!(
            "SELECT v.lane, v.since, {}, {} FROM v",
            first_deadline(">= v.since"),
            first_deadline("> v.moment")
        );
        let past_deadline = "SELECT j.id, s.priority, s.due_at FROM jobs j CROSS JOIN schedule s \
                             WHERE j.tenant = $1 AND j.upstream = $2 \
                             AND j.deadline_at >= $3 AND j.deadline_at <= $4 AND s.id = j.id AND s.node IS NULL \
                             ORDER BY j.deadline_at LIMIT $5";
        let mut tx = self.db.read().await?;
        let deadlines: Vec<(Lane, Time, Option<Time>, Option<Time>)> = tx.query_batch(&rows, &sql).await?;
        let has_passed = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        let mut late: Vec<i64> = Vec::new();
        let mut spared: Vec<i64> = Vec::new();
        for (lane, since, first, _) in &deadlines {
            let room = (JOBS_PER_CALL - late.len() - spared.len()) as i64;
            if has_passed(*first) && room > 0 {
                let bounds = params![lane.tenant(), lane.name(), *since, now, room];
                for (key, priority, due) in tx.query::<(i64, Priority, Option<Time>)>(past_deadline, &bounds).await? {
                    let is_held_by_pause = matches!(priority, Priority::Poll | Priority::SharedPoll)
                        && due >= Some(*since - PAUSE_NOTICED_WITHIN);
                    if is_held_by_pause { late.push(key) } else { spared.push(key) }
                }
            }
        }
        tx.commit().await?;

        let time_out = |loaded: &mut Loaded, claim: Option<Claim>| {
            Ok(if claim.is_none() { loaded.job.time_out_in_pause(now) } else { None })
        };
        let ended = self.jobs.change(&late, None, time_out).await?.count;
        self.forget_passed_deadlines(&mut spared, now).await?;

        let has_more = ended + spared.len() > 0 && late.len() + spared.len() == JOBS_PER_CALL;
        let call_again = |(lane, _, first, next): (Lane, Time, Option<Time>, Option<Time>)| {
            let at = if has_more && has_passed(first) { now } else { next?.max(now + GATHER_FOR) };
            Some((lane, at))
        };
        Ok(deadlines.into_iter().filter_map(call_again).collect())
    }

    /// Takes the jobs out of the index of deadlines, so that no later call has to read past them.
    async fn forget_passed_deadlines(&self, keys: &mut [i64], now: Time) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        keys.sort_unstable();
        let rows = Rows::new("id, moment", keys.iter().map(|key| params![*key, now]));
        let sql = "UPDATE jobs SET deadline_at = NULL FROM v WHERE jobs.id = v.id AND jobs.deadline_at <= v.moment";
        let mut tx = self.db.write().await?;
        tx.execute_batch(&rows, sql).await?;
        tx.commit().await
    }
}
