//! Taking back jobs that have not begun, so that they can be registered otherwise, or not at all.

use super::actions::JOBS_PER_PAGE;
use super::{BulkCount, Error, Service};
use crate::domain::keywords::State;
use crate::store::{Filter, Selection, Store, StoreError};
use crate::tenants::{DEFAULT_TENANT, Permission, Principal};

impl Service {
    pub async fn withdraw(&self, caller: &Principal, filter: &Filter) -> Result<BulkCount, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        Ok(withdraw(&self.store, Selection { tenant, filter }).await?)
    }
}

/// For a database of one command's own.
pub(super) async fn withdraw_all(store: &Store) -> Result<(), StoreError> {
    let filter = &Filter { states: vec![State::Submitting, State::Polling], ..Filter::default() };
    withdraw(store, Selection { tenant: DEFAULT_TENANT, filter }).await.map(drop)
}

async fn withdraw(store: &Store, selection: Selection<'_>) -> Result<BulkCount, StoreError> {
    let (mut count, mut before) = (BulkCount::default(), i64::MAX);
    loop {
        let keys = store.search().list_keys(selection, before, JOBS_PER_PAGE).await?;
        let Some(&last) = keys.last() else { return Ok(count) };
        let withdrawn = store.jobs().withdraw(&keys, selection).await?;
        before = last;
        count.changed += withdrawn;
        count.skipped += keys.len() - withdrawn;
    }
}
