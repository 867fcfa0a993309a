//! Finding jobs by filter, newest first. Each filter has an index that gives its jobs in that order.

use super::read::FOUND;
use super::sql::{Param, Row, params};
use super::{Found, Result, Store};
use crate::domain::id::JobId;
use crate::domain::keywords::{DeliveryState, ErrorCode, State};
use crate::domain::time::Time;

#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    pub state: Option<State>,
    /// Each is `name:value`, and all must match.
    pub labels: Vec<String>,
    pub upstream: Option<String>,
    pub error_code: Option<ErrorCode>,
    pub created_after: Option<Time>,
    /// Of the latest webhook: pending or failed.
    pub delivery: Option<DeliveryState>,
}

impl Store {
    /// Jobs with keys below `before`.
    pub async fn list(&self, tenant: &str, filter: &Filter, before: i64, limit: usize) -> Result<Vec<Found>> {
        self.select(true, tenant, filter, before, limit).await?.iter().map(|row| self.found(row)).collect()
    }

    pub async fn list_keys(&self, tenant: &str, filter: &Filter, before: i64, limit: usize) -> Result<Vec<i64>> {
        self.select(false, tenant, filter, before, limit).await?.iter().map(|row| row.get(0)).collect()
    }

    async fn select(
        &self,
        is_whole: bool,
        tenant: &str,
        filter: &Filter,
        before: i64,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let digests: Vec<_> = filter.labels.iter().map(|label| self.sealer.digest(tenant, label.as_bytes())).collect();
        let from = filter.created_after.map_or(0, JobId::first_key_after);
        let mut params = params![tenant, from, before, limit as i64].to_vec();
        let mut terms = vec!["j.tenant = $1".to_owned()];
        let mut add = |term: &str, param| {
            params.push(param);
            terms.push(term.replace('?', &format!("${}", params.len())));
        };
        // SQLite joins in the order written, so the table that is likely to have the fewest rows goes first.
        let (mut tables, mut key, mut other_labels) = ("jobs j", "j.id", &digests[..]);
        if let Some(state) = filter.delivery {
            (tables, key) = ("deliveries d CROSS JOIN jobs j", "d.id");
            add("d.state <> 'delivered' AND d.state = ? AND d.tenant = $1 AND j.id = d.id", state.as_str().into());
        } else if let Some((first, others)) = digests.split_first() {
            (tables, key, other_labels) = ("labels l CROSS JOIN jobs j", "l.job_id", others);
            add("l.label = ? AND j.id = l.job_id", first.into());
        }
        for digest in other_labels {
            add("EXISTS (SELECT 1 FROM labels WHERE job_id = j.id AND label = ?)", digest.into());
        }
        for (term, value) in [
            ("j.error_code = ?", filter.error_code.map(ErrorCode::as_str)),
            ("j.upstream = ?", filter.upstream.as_deref()),
            ("j.state = ?", filter.state.map(State::as_str)),
        ] {
            value.into_iter().for_each(|value| add(term, Param::from(value)));
        }
        let page = format!(
            "SELECT {key} AS id FROM {tables} WHERE {} AND {key} >= $2 AND {key} < $3 ORDER BY {key} DESC LIMIT $4",
            terms.join(" AND ")
        );
        let whole = format!(
            "SELECT {FOUND} FROM ({page}) page CROSS JOIN jobs j CROSS JOIN schedule s \
             WHERE j.id = page.id AND s.id = page.id ORDER BY page.id DESC"
        );
        self.db.query(if is_whole { &whole } else { &page }, &params).await
    }

    /// Of one tenant's jobs, or of all.
    pub async fn count_by_state(&self, tenant: Option<&str>) -> Result<Vec<(State, i64)>> {
        let rows = match tenant {
            Some(tenant) => {
                self.db
                    .query("SELECT state, count(*) FROM jobs WHERE tenant = $1 GROUP BY state", &params![tenant])
                    .await?
            }
            None => self.db.query("SELECT state, count(*) FROM jobs GROUP BY tenant, state", &[]).await?,
        };
        let count = |state: State| {
            let matching = rows.iter().filter(|row| row.get::<&str>(0).is_ok_and(|name| name == state.as_str()));
            Ok((state, matching.map(|row| row.get::<i64>(1)).sum::<Result<i64>>()?))
        };
        State::ALL.iter().copied().map(count).collect()
    }
}
