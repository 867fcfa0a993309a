//! Finding and counting jobs by filter. Lists give the newest first.

use std::ops::Range;

use super::SearchStore;
use super::filter::{Filter, Selection};
use crate::domain::keywords::State;
use crate::store::db::sql::{Parameters, Tx};
use crate::store::db::transactions::Access;
use crate::store::jobs::read::{FOUND, FoundRow};
use crate::store::{FoundJob, Result};

impl SearchStore {
    /// Jobs with keys below `before`.
    pub async fn list(&self, selection: Selection<'_>, before: i64, limit: usize) -> Result<Vec<FoundJob>> {
        let mut tx = self.db.begin(Access::Search).await?;
        let search = self.plan_search(&mut tx, selection).await?;
        let mut values = Parameters::default();
        let sql = format!(
            "SELECT {FOUND} FROM ({}) page CROSS JOIN jobs j CROSS JOIN schedule s \
             WHERE j.id = page.id AND s.id = page.id ORDER BY page.id DESC",
            search.newest_keys(&tx, 0..before, limit as i64, &mut values)
        );
        let rows: Vec<FoundRow> = tx.query(&sql, &values).await?;
        tx.commit().await?;
        rows.into_iter().map(|row| row.open(&self.sealer)).collect()
    }

    pub async fn list_keys(&self, selection: Selection<'_>, before: i64, limit: usize) -> Result<Vec<i64>> {
        let mut tx = self.db.begin(Access::Search).await?;
        let keys = self.select_keys(&mut tx, selection, 0..before, limit as i64).await?;
        tx.commit().await.map(|()| keys)
    }

    /// Those of `keys` that still belong to the selection, for a writer that has locked them. With none, all of them.
    pub(in crate::store) async fn still_selected(
        &self,
        tx: &mut Tx<'_>,
        selection: Option<Selection<'_>>,
        keys: &[i64],
    ) -> Result<Vec<i64>> {
        let (Some(selection), Some(first), Some(last)) = (selection, keys.iter().min(), keys.iter().max()) else {
            return Ok(keys.to_vec());
        };
        let selected = self.select_keys(tx, selection, *first..last + 1, i64::MAX).await?;
        Ok(selected.into_iter().filter(|key| keys.contains(key)).collect())
    }

    async fn select_keys(
        &self,
        tx: &mut Tx<'_>,
        selection: Selection<'_>,
        keys: Range<i64>,
        limit: i64,
    ) -> Result<Vec<i64>> {
        let search = self.plan_search(tx, selection).await?;
        let mut values = Parameters::default();
        let sql = search.newest_keys(tx, keys, limit, &mut values);
        tx.query(&sql, &values).await
    }

    /// Of the selected jobs, or of every tenant's. Each state is there, in the order of `State::ALL`.
    pub async fn count_by_state(&self, selection: Option<Selection<'_>>) -> Result<Vec<(State, i64)>> {
        let mut tx = self.db.begin(Access::Search).await?;
        let rows: Vec<(State, i64)> = match selection {
            None => tx.query("SELECT state, count(*) FROM jobs GROUP BY tenant, state", &[]).await?,
            // One index has all that this needs.
            Some(Selection { tenant, filter }) if *filter == Filter::default() => {
                tx.query("SELECT state, count(*) FROM jobs WHERE tenant = $1 GROUP BY state", &[tenant.into()]).await?
            }
            Some(selection) => {
                let search = self.plan_search(&mut tx, selection).await?;
                let mut values = Parameters::default();
                let sql = format!(
                    "SELECT state, count(*) FROM ({}) selected GROUP BY state",
                    search.states(&tx, &mut values)
                );
                tx.query(&sql, &values).await?
            }
        };
        tx.commit().await?;
        let count = |state: State| rows.iter().filter(|row| row.0 == state).map(|row| row.1).sum();
        Ok(State::ALL.iter().map(|&state| (state, count(state))).collect())
    }
}
