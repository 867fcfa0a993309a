//! Groups. Their counts change in the transactions that register, end and resume their jobs.
//!
//! A job names its group by key as well as by name, so it does not count toward a later group of the same name.

use std::collections::{BTreeSet, HashMap};

use super::EventStore;
use super::append::{self, NewEvent};
use super::deliveries::{self, Of, RECORD};
use super::outbox::NewDelivery;
use crate::base::time::Time;
use crate::domain::events::delivery::{Delivery, DeliveryRecord};
use crate::domain::events::group::{Group, GroupCursor, GroupView};
use crate::domain::events::message::{lane_name, webhook_body};
use crate::domain::events::target::Target;
use crate::domain::job::Refusal;
use crate::domain::keywords::{EventType, State};
use crate::domain::spec::Webhook;
use crate::domain::upstream::Lane;
use crate::store::db::row::{FromRow, Row};
use crate::store::db::sql::{Param, Rows, Tx, params};
use crate::store::{Result, from_json, to_json, to_raw_json};

const EXPIRED_PER_BATCH: i64 = 500;

struct StoredGroup {
    key: i64,
    tenant: String,
    name: String,
    group: Group,
    /// Its lane, and its sealed `Target`.
    webhook: Option<(Lane, Vec<u8>)>,
}

impl FromRow for StoredGroup {
    fn from_row(row: &mut Row) -> Result<StoredGroup> {
        let (key, tenant, name, record, lane, receiver) =
            row.read::<(_, _, _, String, Option<Lane>, Option<Vec<u8>>)>()?;
        Ok(StoredGroup { key, tenant, name, group: from_json(&record)?, webhook: lane.zip(receiver) })
    }
}

impl StoredGroup {
    fn end_if_complete(&mut self, now: Time) -> Option<NewEvent> {
        if !self.group.end_if_complete(now) {
            return None;
        }
        let id = format!("msg_group_{:x}_{}", self.key, self.group.times_ended);
        let (kind, view) = (EventType::GroupEnded, self.group.view(&self.name));
        let deliveries = Vec::from_iter(self.webhook.clone().map(|(lane, receiver)| NewDelivery {
            job: None,
            group: Some(self.key),
            at: now,
            delivery: Delivery::new(id.clone(), kind),
            lane,
            receiver: Some(receiver),
            body: webhook_body(kind, now, &view, None),
            sender: None,
        }));
        let (tenant, group) = (self.tenant.clone(), Some(self.name.clone()));
        Some(NewEvent { tenant, id, kind, at: now, job: None, group, data: to_raw_json(&view), deliveries })
    }
}

/// What jobs' changes of state have done to their groups.
#[derive(Default)]
pub struct GroupChanges {
    pub endings: Vec<NewEvent>,
    pub reopened: Vec<i64>,
}

/// Why a job cannot join the group that it names.
#[derive(Clone, Copy)]
pub enum NoPlace {
    UnknownGroup,
    FullGroup,
}

impl EventStore {
    /// Declares the group, or changes its size and replaces its webhook.
    pub async fn put_group(
        &self,
        tenant: &str,
        name: &str,
        size: u32,
        webhook: Option<&Webhook>,
    ) -> Result<Result<GroupView, Refusal>> {
        let lane = webhook.and_then(|webhook| Some(Lane::new(tenant, &lane_name(&webhook.url()?))));
        let receiver = webhook.map(|webhook| self.sealer.seal(&Target::new(webhook.fields.clone(), None)));
        let (lane, receiver) = (lane.as_ref().map(|lane| &*lane.0), receiver.as_ref());
        let key = rand::random_range(1..i64::MAX);
        let mut tx = self.db.write().await?;
        let upsert = "INSERT INTO job_groups (id, tenant, name, record, lane, receiver, created_at) \
                      VALUES ($1, $2, $3, '{}', $4, $5, $6) \
                      ON CONFLICT (tenant, name) DO UPDATE SET lane = excluded.lane, receiver = excluded.receiver \
                      RETURNING id, tenant, name, record, lane, receiver";
        let mut stored: StoredGroup =
            tx.query_one(upsert, &params![key, tenant, name, lane, receiver, self.db.now()]).await?;
        if let Err(refusal) = stored.group.resize(size) {
            return Ok(Err(refusal));
        }
        let ending = stored.end_if_complete(self.db.now());
        write_counts(&mut tx, std::slice::from_ref(&stored)).await?;
        let mut notices = Vec::new();
        append::publish(&mut tx, &Vec::from_iter(&ending), &mut notices).await?;
        tx.commit().await?;
        self.announcer.announce(notices);
        Ok(Ok(stored.group.view(name)))
    }

    /// Changes only the size, and opens the group again if it had ended. `None` if there is no such group.
    pub async fn resize_group(
        &self,
        tenant: &str,
        name: &str,
        size: u32,
    ) -> Result<Option<Result<GroupView, Refusal>>> {
        let mut tx = self.db.write().await?;
        let key = keys(&mut tx, [(tenant, name)].into()).await?.into_values().collect();
        let Some(mut stored) = lock(&mut tx, key).await?.pop() else { return Ok(None) };
        let mut notices = Vec::new();
        if stored.group.reopen_for(size) {
            deliveries::remove(&mut tx, Of::Groups, &[stored.key], &mut notices).await?;
        }
        if let Err(refusal) = stored.group.resize(size) {
            return Ok(Some(Err(refusal)));
        }
        let ending = stored.end_if_complete(self.db.now());
        write_counts(&mut tx, std::slice::from_ref(&stored)).await?;
        append::publish(&mut tx, &Vec::from_iter(&ending), &mut notices).await?;
        tx.commit().await?;
        self.announcer.announce(notices);
        Ok(Some(Ok(stored.group.view(name))))
    }

    /// With the delivery of its webhook.
    pub async fn group(&self, tenant: &str, name: &str) -> Result<Option<GroupView>> {
        let mut tx = self.db.read_for_caller().await?;
        let sql = "SELECT id, record FROM job_groups WHERE tenant = $1 AND name = $2";
        let found: Option<(i64, String)> = tx.query_optional(sql, &params![tenant, name]).await?;
        let Some((key, record)) = found else { return tx.commit().await.map(|()| None) };
        let mut view = from_json::<Group>(&record)?.view(name);
        if view.finished_at.is_some() {
            let sql = format!("SELECT {RECORD} FROM deliveries d WHERE d.group_id = $1");
            view.delivery = tx.query_optional::<DeliveryRecord>(&sql, &params![key]).await?.map(Into::into);
        }
        tx.commit().await.map(|()| Some(view))
    }

    /// Newest first, each with the delivery of its webhook.
    pub async fn list_groups(
        &self,
        tenant: &str,
        before: GroupCursor,
        limit: usize,
    ) -> Result<Vec<(GroupCursor, GroupView)>> {
        let mut tx = self.db.read_for_caller().await?;
        let sql = "SELECT created_at, id, name, record FROM job_groups WHERE tenant = $1 AND (created_at, id) < ($2, $3) \
                   ORDER BY created_at DESC, id DESC LIMIT $4";
        let rows: Vec<(i64, i64, String, String)> =
            tx.query(sql, &params![tenant, before.created_at, before.key, limit as i64]).await?;
        let sql = format!("SELECT v.id, {RECORD} FROM v CROSS JOIN deliveries d WHERE d.group_id = v.id");
        let keys = Rows::ids(rows.iter().map(|(_, key, ..)| *key));
        let mut deliveries: HashMap<i64, DeliveryRecord> = tx.query_batch(&keys, &sql).await?.into_iter().collect();
        tx.commit().await?;
        let listed = rows.into_iter().map(|(created_at, key, name, record)| {
            let view = from_json::<Group>(&record)?.view(&name);
            let delivery = deliveries.remove(&key).filter(|_| view.finished_at.is_some()).map(Into::into);
            Ok((GroupCursor { created_at, key }, GroupView { delivery, ..view }))
        });
        listed.collect()
    }

    /// False if there is no such group.
    pub async fn delete_group(&self, tenant: &str, name: &str) -> Result<bool> {
        let tx = self.db.write().await?;
        let sql = "DELETE FROM job_groups WHERE tenant = $1 AND name = $2 RETURNING id";
        self.delete_groups(tx, sql, &params![tenant, name]).await
    }

    /// Deletes one batch of the groups that ended before `until` and owe no webhook. True if there were any.
    pub async fn expire_groups(&self, until: Time) -> Result<bool> {
        let expired = "SELECT id FROM job_groups g WHERE finished_at < $1 \
                       AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.group_id = g.id AND d.due_at IS NOT NULL) LIMIT $2";
        if self.db.query::<i64>(expired, &params![until, 1i64]).await?.is_empty() {
            return Ok(false);
        }
        let tx = self.db.write().await?;
        let locking = tx.locking("FOR UPDATE OF g SKIP LOCKED");
        let sql = format!("DELETE FROM job_groups WHERE id IN ({expired} {locking}) RETURNING id");
        self.delete_groups(tx, &sql, &params![until, EXPIRED_PER_BATCH]).await
    }

    async fn delete_groups(&self, mut tx: Tx<'_>, delete: &str, params: &[Param<'_>]) -> Result<bool> {
        let keys: Vec<i64> = tx.query(delete, params).await?;
        let mut notices = Vec::new();
        deliveries::remove(&mut tx, Of::Groups, &keys, &mut notices).await?;
        tx.commit().await?;
        self.announcer.announce(notices);
        Ok(!keys.is_empty())
    }

    /// Counts the new states of jobs that name a group. The `jobs` table must still have the old states.
    pub(in crate::store) async fn count_in_groups(
        &self,
        tx: &mut Tx<'_>,
        new_states: &HashMap<i64, State>,
    ) -> Result<GroupChanges> {
        let members =
            "SELECT j.id, j.group_id, j.state FROM v CROSS JOIN jobs j WHERE j.id = v.id AND j.group_id IS NOT NULL";
        let members: Vec<(i64, i64, State)> = tx.query_batch(&Rows::ids(new_states.keys().copied()), members).await?;
        let changes = members.into_iter().map(|(job, group, from)| (group, from, new_states[&job]));
        let changes: Vec<_> = changes.filter(|(_, from, to)| from.has_ended() || to.has_ended()).collect();
        let mut groups = lock(tx, changes.iter().map(|(group, ..)| *group).collect()).await?;

        let mut changed = GroupChanges::default();
        for stored in &mut groups {
            let had_ended = stored.group.finished_at.is_some();
            for (_, from, to) in changes.iter().filter(|(group, ..)| *group == stored.key) {
                stored.group.count_change(*from, *to, self.db.now());
            }
            if had_ended && stored.group.finished_at.is_none() {
                changed.reopened.push(stored.key);
            }
            changed.endings.extend(stored.end_if_complete(self.db.now()));
        }
        write_counts(tx, &groups).await?;
        Ok(changed)
    }
}

/// The keys of those of the groups that exist, by tenant and name.
pub async fn keys(tx: &mut Tx<'_>, names: BTreeSet<(&str, &str)>) -> Result<HashMap<(String, String), i64>> {
    let rows = Rows::new("tenant, name", names.into_iter().map(|(tenant, name)| params![tenant, name]));
    let sql =
        "SELECT g.tenant, g.name, g.id FROM v CROSS JOIN job_groups g WHERE g.tenant = v.tenant AND g.name = v.name";
    Ok(tx.query_batch(&rows, sql).await?.into_iter().collect())
}

/// Those of the groups that exist, by key. It locks none.
pub async fn read(tx: &mut Tx<'_>, keys: BTreeSet<i64>) -> Result<HashMap<i64, Group>> {
    let sql = "SELECT g.id, g.record FROM v CROSS JOIN job_groups g WHERE g.id = v.id";
    let rows: Vec<(i64, String)> = tx.query_batch(&Rows::ids(keys), sql).await?;
    rows.into_iter().map(|(key, record)| Ok((key, from_json(&record)?))).collect()
}

/// Takes one place in each of these groups, in order. A key of `None` stands for a group that was not found.
pub async fn join(tx: &mut Tx<'_>, keys: &[Option<i64>]) -> Result<Vec<Result<(), NoPlace>>> {
    let mut groups = lock(tx, keys.iter().flatten().copied().collect()).await?;
    let join = |key: &Option<i64>| {
        let stored = groups.iter_mut().find(|stored| Some(stored.key) == *key).ok_or(NoPlace::UnknownGroup)?;
        if stored.group.join() { Ok(()) } else { Err(NoPlace::FullGroup) }
    };
    let places = keys.iter().map(join).collect();
    write_counts(tx, &groups).await.map(|()| places)
}

async fn lock(tx: &mut Tx<'_>, keys: BTreeSet<i64>) -> Result<Vec<StoredGroup>> {
    let sql = format!(
        "SELECT g.id, g.tenant, g.name, g.record, g.lane, g.receiver FROM v CROSS JOIN job_groups g WHERE g.id = v.id {}",
        tx.locking("ORDER BY g.id FOR UPDATE OF g")
    );
    tx.query_batch(&Rows::ids(keys), &sql).await
}

async fn write_counts(tx: &mut Tx<'_>, groups: &[StoredGroup]) -> Result<()> {
    let records: Vec<_> = groups.iter().map(|stored| (stored, to_json(&stored.group))).collect();
    let rows = records.iter().map(|(stored, record)| params![stored.key, record, stored.group.finished_at]);
    let rows = Rows::new("id, record, finished_at", rows);
    let sql = "UPDATE job_groups SET record = v.record, finished_at = v.finished_at FROM v WHERE job_groups.id = v.id";
    tx.execute_batch(&rows, sql).await.map(drop)
}
