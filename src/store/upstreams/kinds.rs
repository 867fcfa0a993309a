//! What has been learned about how long each kind of job takes.

use serde::de::DeserializeOwned;

use super::UpstreamStore;
use crate::base::time::Time;
use crate::domain::durations::{JobKind, Sample, Summary};
use crate::domain::upstream::Lane;
use crate::store::Result;
use crate::store::db::sql::params;

/// A tenant keeps this many kinds with enough history, and as many without. The two are counted apart, so that a
/// caller who gives each job a kind of its own pushes out nothing of value.
const KINDS_KEPT: u32 = 500;
const KINDS_SHOWN: u32 = 100;

impl UpstreamStore {
    /// The kind's sample and the time of its last change, unless that is still `known_change`.
    pub async fn sample_if_changed(&self, kind: &JobKind, known_change: Time) -> Result<Option<(Sample, Time)>> {
        let sql = "SELECT sample, changed_at FROM kinds WHERE lane = $1 AND name = $2 AND changed_at <> $3";
        let row: Option<(String, Time)> =
            self.db.query_optional(sql, &params![&*kind.lane.0, &kind.name, known_change]).await?;
        Ok(row.map(|(sample, changed_at)| (read(&sample).unwrap_or_default(), changed_at)))
    }

    /// Adds what one node has seen. Doing so twice does no harm.
    pub async fn add_to_sample(&self, kind: &JobKind, seen: &Sample, now: Time) -> Result<()> {
        let lane = &*kind.lane.0;
        let tenant = kind.lane.tenant();
        let mut tx = self.db.write().await?;
        let lock = "INSERT INTO kinds (lane, name, tenant, sample, summary, is_enough, changed_at) \
                    VALUES ($1, $2, $3, '', '', 0, 0) \
                    ON CONFLICT (lane, name) DO UPDATE SET name = excluded.name RETURNING sample, is_enough";
        let (stored, was_enough): (String, i64) = tx.query_one(lock, &params![lane, &kind.name, tenant]).await?;
        let mut sample: Sample = read(&stored).unwrap_or_default();
        sample.merge(seen);
        let summary = sample.summary();
        let is_enough = summary.as_ref().is_some_and(Summary::is_enough);
        let sql = "UPDATE kinds SET sample = $3, summary = $4, is_enough = $5, changed_at = $6 \
                   WHERE lane = $1 AND name = $2";
        tx.execute(sql, &params![lane, &kind.name, &write(&sample), &write(&summary), is_enough, now]).await?;
        tx.commit().await?;

        // This has a transaction of its own, so that no node holds one kind's row while it waits for another's.
        if stored.is_empty() || i64::from(is_enough) != was_enough {
            let sql = "DELETE FROM kinds WHERE tenant = $1 AND is_enough = $2 AND changed_at <= (SELECT changed_at \
                       FROM kinds WHERE tenant = $1 AND is_enough = $2 ORDER BY changed_at DESC LIMIT 1 OFFSET $3)";
            self.db.execute(sql, &params![tenant, is_enough, KINDS_KEPT]).await?;
        }
        Ok(())
    }

    /// An upstream's kinds by name. If they are many, those with enough history and a recent job are chosen.
    pub async fn kinds(&self, lane: &Lane) -> Result<Vec<(String, Summary)>> {
        let sql = "SELECT name, summary FROM kinds WHERE lane = $1 ORDER BY is_enough DESC, changed_at DESC LIMIT $2";
        let mut tx = self.db.read_for_caller().await?;
        let mut rows: Vec<(String, String)> = tx.query(sql, &params![&*lane.0, KINDS_SHOWN]).await?;
        tx.commit().await?;
        rows.sort();
        Ok(rows.into_iter().filter_map(|(name, summary)| Some((name, read(&summary)?))).collect())
    }
}

/// What cannot be read is learned again.
fn read<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok()
}

fn write(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("numbers and lists can be written as JSON")
}
