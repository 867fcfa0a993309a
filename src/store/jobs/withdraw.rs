//! Erasing jobs that have not begun.

use std::collections::{HashMap, HashSet};

use super::JobStore;
use super::codec::SealedProgress;
use super::erase::erase_settled;
use crate::domain::upstream::Lane;
use crate::store::db::sql::Rows;
use crate::store::{Claim, Notice, Queue, Result, Selection};

impl JobStore {
    /// Gives how many were erased. A job of a group stays, since the group would wait for it for ever.
    ///
    /// A worker stores its intent before it sends a submit, and that write is fenced. So either the intent is seen
    /// here, or the worker finds its row gone and sends nothing.
    pub async fn withdraw(&self, keys: &[i64], selection: Selection<'_>) -> Result<usize> {
        let mut tx = self.db.write().await?;
        let sql = format!(
            "SELECT s.id, s.lane, s.claim, {} FROM v CROSS JOIN schedule s CROSS JOIN jobs j \
             WHERE s.id = v.id AND j.id = v.id AND j.group_id IS NULL {}",
            SealedProgress::COLUMNS,
            tx.locking("ORDER BY s.id FOR UPDATE OF s"),
        );
        let rows: Vec<(i64, Lane, Option<Claim>, SealedProgress)> =
            tx.query_batch(&Rows::ids(keys.iter().copied()), &sql).await?;
        let unbegun: HashMap<_, _> = (rows.into_iter())
            .filter(|(.., progress)| progress.open(&self.sealer).is_ok_and(|progress| !progress.has_begun()))
            .map(|(key, lane, claim, _)| (key, (lane, claim)))
            .collect();
        let keys =
            self.search.still_selected(&mut tx, Some(selection), &Vec::from_iter(unbegun.keys().copied())).await?;

        let settle = "UPDATE schedule SET due_at = NULL, queued = 0 WHERE id IN (SELECT id FROM v)";
        tx.execute_batch(&Rows::ids(keys.iter().copied()), settle).await?;
        let revoked = keys.iter().filter_map(|key| Some(Notice::Revoked(Queue::Jobs, *key, unbegun[key].1?)));
        // Some of them may have had places under `max_active_jobs`.
        let lanes: HashSet<_> = keys.iter().map(|key| unbegun[key].0.clone()).collect();
        let mut notices: Vec<_> = revoked.chain(lanes.into_iter().map(Notice::Queued)).collect();
        erase_settled(&mut tx, &keys, &mut notices).await?;
        tx.commit().await?;
        self.announcer.announce(notices);
        Ok(keys.len())
    }
}
