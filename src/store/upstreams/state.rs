//! What all nodes share about an upstream: its limits and its pace.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::UpstreamStore;
use super::limits::{self, LimitsColumn};
use crate::base::time::Time;
use crate::domain::pacing::{Grant, Report};
use crate::domain::upstream::{Lane, Limits, Upstream};
use crate::store::db::distinct::{distinct, distinct_from};
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Notice, Result, from_json, to_json};

const COLUMNS: &str = "upstreams.lane, limits, pace, changed_at";

/// A damaged row is read as well as it can be, so that it harms no other upstream and a `PUT` can mend it.
struct StoredUpstream {
    upstream: Upstream,
    /// Why its limits cannot be read.
    damage: Option<String>,
}

impl FromRow for StoredUpstream {
    fn from_row(row: &mut Row) -> Result<StoredUpstream> {
        let lane = row.read()?;
        let LimitsColumn(limits) = row.read()?;
        // A pace that is lost is soon learned again.
        let pace = row.read::<String>().and_then(|text| from_json(&text)).unwrap_or_default();
        let changed_at = row.read()?;
        let damage = limits.as_ref().err().map(ToString::to_string);
        let limits = limits.unwrap_or(limits::UNREADABLE);
        Ok(StoredUpstream { upstream: Upstream { lane, limits, pace, changed_at }, damage })
    }
}

pub struct UpstreamLoad {
    pub upstream: Upstream,
    pub active_jobs: i64,
    pub queued_jobs: i64,
}

pub struct UpstreamLoads {
    pub loads: Vec<UpstreamLoad>,
    /// The name after which the next page starts, if there is one.
    pub continues_after: Option<String>,
}

/// Whether an update writes the limits too. One that does not keeps what this version cannot read of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Pace,
    PaceAndLimits,
}

impl UpstreamStore {
    /// Changes each upstream under its lock, in any order.
    pub(in crate::store) async fn update_upstreams(
        &self,
        lanes: BTreeSet<&Lane>,
        update: Update,
        mut change: impl FnMut(&mut Upstream, Time) + Send,
    ) -> Result<()> {
        let rows = Rows::new("lane", lanes.iter().map(|lane| params![&*lane.0]));
        let lock = format!(
            "INSERT INTO upstreams (lane, limits, pace, changed_at) SELECT lane, '{{}}', '{{}}', 0 FROM v WHERE true \
             ON CONFLICT (lane) DO UPDATE SET idle_at = NULL RETURNING {COLUMNS}"
        );
        let mut tx = self.db.write().await?;
        let stored: Vec<StoredUpstream> = tx.query_batch(&rows, &lock).await?;
        let mut upstreams: Vec<_> = stored.into_iter().map(|stored| stored.upstream).collect();
        let now = self.db.now();
        let mut texts = Vec::new();
        for upstream in &mut upstreams {
            change(upstream, now);
            upstream.changed_at = now.max(Time(upstream.changed_at.0 + 1));
            let limits = (update == Update::PaceAndLimits).then(|| limits::encode(&upstream.limits));
            texts.push((limits, to_json(&upstream.pace)));
        }
        let rows = upstreams.iter().zip(&texts).map(|(upstream, (limits, pace))| {
            params![&*upstream.lane.0, limits.as_ref(), pace, upstream.changed_at, upstream.idle_at()]
        });
        let rows = Rows::new("lane, limits, pace, changed_at, idle_at", rows);
        let write = "UPDATE upstreams SET limits = coalesce(v.limits, upstreams.limits), pace = v.pace, \
                     changed_at = v.changed_at, idle_at = v.idle_at FROM v WHERE upstreams.lane = v.lane";
        tx.execute_batch(&rows, write).await?;
        tx.commit().await?;
        self.announcer.announce(vec![Notice::Upstreams(upstreams)]);
        Ok(())
    }

    /// Tells the shared pace of each upstream what this node saw, and takes send times from it.
    pub async fn sync_paces(&self, reports: &[(Lane, Report)]) -> Result<Vec<(Lane, Grant)>> {
        let by_lane: BTreeMap<&Lane, &Report> = reports.iter().map(|(lane, report)| (lane, report)).collect();
        let mut grants = Vec::new();
        let sync = |upstream: &mut Upstream, now| {
            let grant = upstream.pace.sync(by_lane[&upstream.lane], upstream.limits.requests_per_second, now);
            grants.push((upstream.lane.clone(), grant));
        };
        self.update_upstreams(by_lane.keys().copied().collect(), Update::Pace, sync).await?;
        Ok(grants)
    }

    pub async fn upstreams_changed_since(&self, since: Time) -> Result<Vec<Upstream>> {
        let sql = format!("SELECT {COLUMNS} FROM upstreams WHERE changed_at > $1");
        let mut upstreams = Vec::new();
        for StoredUpstream { upstream, damage } in self.db.query(&sql, &params![since]).await? {
            if let Some(reason) = damage {
                let lane = &upstream.lane;
                let message = "the limits of an upstream cannot be read; it is paused until they are set again";
                tracing::error!(tenant = lane.tenant(), upstream = lane.name(), reason, "{message}");
            }
            upstreams.push(upstream);
        }
        Ok(upstreams)
    }

    /// `None` if it has neither jobs nor limits.
    pub async fn find_upstream(&self, lane: Lane) -> Result<Option<UpstreamLoad>> {
        let mut tx = self.db.read_for_caller().await?;
        let any_job = "SELECT 1 FROM jobs WHERE tenant = $1 AND upstream = $2 LIMIT 1";
        let has_jobs = tx.exists(any_job, &params![lane.tenant(), lane.name()]).await?;
        let mut loads = read_loads(&mut tx, [(lane, has_jobs)].into(), self.db.now()).await?;
        tx.commit().await.map(|()| loads.pop())
    }

    /// Of those that have jobs or limits, at most `limit` whose names come after `after`, by name.
    pub async fn list_upstreams(&self, tenant: &str, after: &str, limit: usize) -> Result<UpstreamLoads> {
        let one_more = limit as i64 + 1;
        let mut tx = self.db.read_for_caller().await?;
        // '0' is the character after '/'.
        let first = Lane::new(tenant, after);
        let past = format!("{tenant}0");
        let with_rows = "SELECT lane FROM upstreams WHERE lane > $1 AND lane < $2 ORDER BY lane LIMIT $3";
        let with_rows: Vec<Lane> = tx.query(with_rows, &params![&*first.0, &past, one_more]).await?;
        let with_jobs = distinct_from("jobs", "upstream", "tenant = $1", "AND upstream > $2");
        let with_jobs = format!("{with_jobs} SELECT value FROM hops WHERE value IS NOT NULL LIMIT $3");
        let with_jobs: Vec<String> = tx.query(&with_jobs, &params![tenant, after, one_more]).await?;

        let mut has_jobs: BTreeMap<Lane, bool> = with_rows.into_iter().map(|lane| (lane, false)).collect();
        has_jobs.extend(with_jobs.iter().map(|name| (Lane::new(tenant, name), true)));
        let last = has_jobs.keys().nth(limit - 1).filter(|_| has_jobs.len() > limit);
        let continues_after = last.map(|lane| lane.name().to_owned());
        let loads = read_loads(&mut tx, has_jobs.into_iter().take(limit).collect(), self.db.now()).await?;
        tx.commit().await.map(|()| UpstreamLoads { loads, continues_after })
    }

    pub async fn forget_idle_upstreams(&self) -> Result<()> {
        self.db.execute("DELETE FROM upstreams WHERE idle_at < $1", &params![self.db.now()]).await.map(drop)
    }
}

/// Those of the lanes that have a row.
pub async fn stored(tx: &mut Tx<'_>, lanes: &[Lane]) -> Result<HashMap<Lane, Upstream>> {
    let lanes = Rows::new("lane", lanes.iter().map(|lane| params![&*lane.0]));
    let sql = format!("SELECT {COLUMNS} FROM v CROSS JOIN upstreams WHERE upstreams.lane = v.lane");
    let stored: Vec<StoredUpstream> = tx.query_batch(&lanes, &sql).await?;
    Ok(stored.into_iter().map(|stored| (stored.upstream.lane.clone(), stored.upstream)).collect())
}

/// Leaves out the upstreams that have no jobs, and whose rows restrict nothing.
async fn read_loads(tx: &mut Tx<'_>, has_jobs: BTreeMap<Lane, bool>, now: Time) -> Result<Vec<UpstreamLoad>> {
    let lanes: Vec<Lane> = has_jobs.keys().cloned().collect();
    let mut stored = stored(tx, &lanes).await?;
    let active = count_active(tx, &lanes, i64::MAX).await?;
    let rows = Rows::new("lane", lanes.iter().map(|lane| params![&*lane.0]));
    let count_queued = "SELECT v.lane, (SELECT count(*) FROM schedule WHERE lane = v.lane AND queued = 1) FROM v";
    let queued: HashMap<Lane, i64> = tx.query_batch(&rows, count_queued).await?.into_iter().collect();

    let mut loads = Vec::new();
    for (lane, has_jobs) in has_jobs {
        let upstream = stored.remove(&lane).unwrap_or_else(|| Upstream::unrestricted(lane.clone()));
        if has_jobs || upstream.limits != Limits::default() || upstream.pace.restricts_until() > now {
            loads.push(UpstreamLoad { upstream, active_jobs: active[&lane], queued_jobs: queued[&lane] });
        }
    }
    Ok(loads)
}

/// Each lane's jobs with a request to come. One that still owes a cancel counts, as its work goes on upstream until
/// then. Counting may stop at `enough`.
pub async fn count_active(tx: &mut Tx<'_>, lanes: &[Lane], enough: i64) -> Result<HashMap<Lane, i64>> {
    let rows = Rows::new("lane, enough", lanes.iter().map(|lane| params![&*lane.0, enough]));
    let count = |rows: &str| format!("(SELECT count(*) FROM ({rows} LIMIT (SELECT max(enough) FROM v)) counted)");
    let claimed = format!(
        "{} SELECT 1 FROM hops CROSS JOIN schedule WHERE node = hops.value AND coalesce(home, lane) = v.lane",
        distinct("schedule", "node", "node IS NOT NULL")
    );
    // One statement, so that a job that is claimed meanwhile is counted once.
    let sql = format!(
        "SELECT v.lane, {} + {} + {} FROM v",
        count("SELECT 1 FROM schedule WHERE lane = v.lane AND home IS NULL AND wake_at IS NOT NULL"),
        count("SELECT 1 FROM schedule WHERE home = v.lane AND wake_at IS NOT NULL"),
        count(&claimed),
    );
    Ok(tx.query_batch(&rows, &sql).await?.into_iter().collect())
}

/// The limits of those lanes that have a row, or `None` where they cannot be read.
pub async fn read_limits(tx: &mut Tx<'_>, lanes: &[Lane], locking: &str) -> Result<HashMap<Lane, Option<Limits>>> {
    let rows = Rows::new("lane", lanes.iter().map(|lane| params![&*lane.0]));
    let sql = format!("SELECT u.lane, u.limits FROM v CROSS JOIN upstreams u WHERE u.lane = v.lane {locking}");
    let stored: Vec<(Lane, LimitsColumn)> = tx.query_batch(&rows, &sql).await?;
    Ok(stored.into_iter().map(|(lane, limits)| (lane, limits.0.ok())).collect())
}

/// Those of the lanes whose new jobs must wait for a place. Limits that cannot be read may hold a cap.
pub async fn capped(tx: &mut Tx<'_>, lanes: &[Lane]) -> Result<BTreeSet<Lane>> {
    let mut limits = read_limits(tx, lanes, "").await?;
    limits.retain(|_, limits| limits.is_none_or(|limits| limits.max_active_jobs.is_some()));
    Ok(limits.into_keys().collect())
}
