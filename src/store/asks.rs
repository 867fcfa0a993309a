//! Asking for a job to be polled ahead of its time.
//!
//! An ask only wakes the row, and takes no claim away: a request in flight is kept, and whoever next claims the job
//! hands the ask to it.

use super::sql::params;
use super::{Notice, Result, Store};
use crate::domain::job::Asker;
use crate::domain::upstream::{Lane, Priority};

impl Store {
    /// Does nothing to a job that has no request to come.
    pub async fn ask_for_poll(&self, key: i64, by: Asker) -> Result<()> {
        let sql = "UPDATE schedule SET asked_at = $2, asked_by = $3, \
                   wake_at = CASE WHEN wake_at > $2 THEN $2 ELSE wake_at END, \
                   due_at = CASE WHEN due_at > $2 THEN $2 ELSE due_at END \
                   WHERE id = $1 AND due_at IS NOT NULL RETURNING lane, priority";
        let mut tx = self.db.write().await?;
        let now = self.clock.now();
        let lanes: Vec<(Lane, Priority)> = tx.query(sql, &params![key, now, by.as_str()]).await?;
        tx.commit().await?;
        self.announce(lanes.into_iter().map(|(lane, priority)| Notice::JobDue(lane, priority, now)).collect());
        Ok(())
    }
}
