//! Turning a filter into SQL.
//!
//! One part of the filter leads: its index is read, newest first, and the other parts are checked on each job that it
//! gives. The choice is made here and not by a planner, whose statistics know nothing of a tenant's own jobs.

use std::ops::Range;

use super::SearchStore;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::keywords::{DeliveryFilter, ErrorCode, State};
use crate::domain::label::Label;
use crate::store::Result;
use crate::store::db::sql::{Param, Parameters, Tx, params};

/// The index of finishing times is not in the order of a list, so it leads only while this few jobs need sorting.
const MOST_TO_SORT: i64 = 10_000;

/// The delivery `d` tells how the job `j` stands now. One from before a resume tells of an ending that is past.
pub const IS_OF_PRESENT_ENDING: &str = "d.created_at >= j.finished_at + 0";

/// A job must match every part that is given.
#[derive(Clone, Default, PartialEq)]
pub struct Filter {
    /// Any of these; all states if it is empty. No state is there twice.
    pub states: Vec<State>,
    pub labels: Vec<Label>,
    pub upstream: Option<String>,
    pub error_code: Option<ErrorCode>,
    pub remote_id: Option<String>,
    pub group: Option<String>,
    pub created_after: Option<Time>,
    pub created_before: Option<Time>,
    pub finished_after: Option<Time>,
    /// Leaves out the jobs that ended at this time or later.
    pub not_finished_since: Option<Time>,
    pub only_retrying: bool,
    /// Of any delivery of the job's present ending.
    pub delivery: Option<DeliveryFilter>,
}

/// The jobs of a tenant that a filter selects.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub tenant: &'a str,
    pub filter: &'a Filter,
}

/// The parts that can lead, with those first that are likely to match the fewest jobs.
#[derive(Clone, Copy, PartialEq)]
enum Lead {
    RemoteId,
    Retrying,
    Delivery,
    FinishedAfter,
    Label,
    ErrorCode,
    Group,
    State,
    Upstream,
    Tenant,
}

pub struct SearchPlan<'a> {
    tenant: &'a str,
    filter: &'a Filter,
    lead: Lead,
    remote_id: Option<Vec<u8>>,
    labels: Vec<Vec<u8>>,
    /// The digests of `a:b` = `c` and of `a` = `b:c` are the same, so such labels are also looked for in the job's text.
    ambiguous_labels: Vec<String>,
}

/// The entries of the leading index that have one value, and so are in the order of their keys.
struct IndexRange<'a> {
    tables: &'static str,
    column: &'static str,
    value: Param<'a>,
    key: &'static str,
    /// What else the index needs to be used. A partial index needs its own condition, word for word.
    condition: String,
}

impl SearchStore {
    pub(super) async fn plan_search<'a>(&self, tx: &mut Tx<'_>, selection: Selection<'a>) -> Result<SearchPlan<'a>> {
        let Selection { tenant, filter } = selection;
        let few_have_finished = match filter.finished_after {
            Some(moment) => {
                let count = "SELECT count(*) FROM (SELECT 1 FROM jobs WHERE finished_at >= $1 LIMIT $2) finished";
                tx.query_one::<i64>(count, &params![next_millisecond(moment), MOST_TO_SORT]).await? < MOST_TO_SORT
            }
            None => false,
        };
        let candidates = [
            (Lead::RemoteId, filter.remote_id.is_some()),
            (Lead::Retrying, filter.only_retrying),
            (Lead::Delivery, filter.delivery.is_some()),
            (Lead::FinishedAfter, few_have_finished),
            (Lead::Label, !filter.labels.is_empty()),
            (Lead::ErrorCode, filter.error_code.is_some()),
            (Lead::Group, filter.group.is_some()),
            (Lead::State, !filter.states.is_empty()),
            (Lead::Upstream, filter.upstream.is_some()),
        ];
        let ambiguous = filter.labels.iter().filter(|label| label.name.contains(':') || label.value.contains(':'));
        Ok(SearchPlan {
            tenant,
            filter,
            lead: candidates.into_iter().find(|(_, is_given)| *is_given).map_or(Lead::Tenant, |(lead, _)| lead),
            remote_id: filter.remote_id.as_deref().map(|id| self.remote_id_digest(tenant, Some(id))),
            labels: filter.labels.iter().map(|label| self.label_digest(tenant, &label.name, &label.value)).collect(),
            ambiguous_labels: ambiguous.map(Label::as_json_member).collect(),
        })
    }

    pub(in crate::store) fn label_digest(&self, tenant: &str, name: &str, value: &str) -> Vec<u8> {
        self.sealer.digest(tenant, format!("{name}:{value}").as_bytes())
    }

    /// Empty for a job that has no remote id, since null marks the jobs that have yet to be indexed.
    pub(in crate::store) fn remote_id_digest(&self, tenant: &str, remote_id: Option<&str>) -> Vec<u8> {
        // A job is found by the id that it shows.
        remote_id
            .map(|id| self.sealer.digest(tenant, crate::base::text::clean(id).trim().as_bytes()))
            .unwrap_or_default()
    }
}

impl SearchPlan<'_> {
    /// A statement that gives the column `id`.
    pub fn newest_keys<'s>(&'s self, tx: &Tx, keys: Range<i64>, limit: i64, values: &mut Parameters<'s>) -> String {
        let limit = values.add(limit);
        let pages = self.sources(tx, keys, values).into_iter().map(|source| {
            let JobSource { key, from_where, order } = source;
            format!("SELECT id FROM (SELECT {key} AS id {from_where} ORDER BY {order} LIMIT {limit}) newest")
        });
        format!("{} ORDER BY id DESC LIMIT {limit}", pages.collect::<Vec<_>>().join(" UNION ALL "))
    }

    /// A statement that gives the `state` of each job.
    pub fn states<'s>(&'s self, tx: &Tx, values: &mut Parameters<'s>) -> String {
        let sources = self.sources(tx, 0..i64::MAX, values);
        let selects: Vec<_> = sources.iter().map(|source| format!("SELECT j.state {}", source.from_where)).collect();
        selects.join(" UNION ALL ")
    }

    /// No job comes from more than one source.
    fn sources<'s>(&'s self, tx: &Tx, keys: Range<i64>, values: &mut Parameters<'s>) -> Vec<JobSource> {
        let first = values.add(self.filter.created_after.map_or(0, JobId::first_key_after).max(keys.start));
        let end = values.add(self.filter.created_before.map_or(i64::MAX, JobId::first_key_from).min(keys.end));
        let tenant = values.add(self.tenant);
        let checks = self.checks(tx, &tenant, values).join(" AND ");
        if let (Lead::FinishedAfter, Some(moment)) = (self.lead, self.filter.finished_after) {
            // The limit makes the subquery run first, and the sum keeps a planner from walking the primary key.
            let since = values.add(next_millisecond(moment));
            let from_where = format!(
                "FROM (SELECT id FROM jobs WHERE finished_at >= {since} LIMIT {}) f CROSS JOIN jobs j \
                 WHERE j.id = f.id AND f.id >= {first} AND f.id < {end} AND {checks}",
                i64::MAX
            );
            return vec![JobSource { key: "f.id", from_where, order: "f.id + 0 DESC".into() }];
        }
        let source = |IndexRange { tables, column, value, key, condition }| {
            let value = values.add(value);
            let (span, order) = tx.backwards_along(column, key, &value, &first, &end);
            JobSource { key, from_where: format!("FROM {tables} WHERE {condition} AND {span} AND {checks}"), order }
        };
        self.index_ranges(&tenant).into_iter().map(source).collect()
    }

    fn index_ranges(&self, tenant: &str) -> Vec<IndexRange<'_>> {
        let filter = self.filter;
        let of_jobs = |column, value, condition| IndexRange { tables: "jobs j", column, value, key: "j.id", condition };
        let of_tenant = |column, value| of_jobs(column, value, format!("j.tenant = {tenant} AND {column} IS NOT NULL"));
        match self.lead {
            Lead::RemoteId => {
                vec![of_jobs("j.remote_id", self.remote_id.as_ref().into(), "length(j.remote_id) > 0".into())]
            }
            Lead::Retrying => vec![of_tenant("j.retrying", true.into())],
            Lead::Delivery => {
                let Some(wanted) = filter.delivery else { return Vec::new() };
                // A job with several such deliveries is found by the first of them.
                let is_first = format!(
                    "NOT EXISTS (SELECT 1 FROM deliveries earlier WHERE earlier.job_id = d.job_id \
                     AND earlier.id + 0 < d.id AND earlier.created_at = d.created_at AND {})",
                    is_selected_delivery("earlier", wanted)
                );
                let range = |&(state, least_failures): &(&str, u32)| IndexRange {
                    tables: "deliveries d CROSS JOIN jobs j",
                    column: "d.tenant",
                    value: self.tenant.into(),
                    key: "d.job_id",
                    condition: format!(
                        "d.state <> 'delivered' AND d.state = '{state}' AND d.failures >= {least_failures} \
                         AND j.id = d.job_id AND {IS_OF_PRESENT_ENDING} AND {is_first}"
                    ),
                };
                delivery_states(wanted).iter().map(range).collect()
            }
            Lead::Label => vec![IndexRange {
                tables: "labels l CROSS JOIN jobs j",
                column: "l.label",
                value: self.labels.first().into(),
                key: "l.job_id",
                condition: "j.id = l.job_id".into(),
            }],
            Lead::ErrorCode => vec![of_tenant("j.error_code", filter.error_code.map(ErrorCode::as_str).into())],
            Lead::Group => vec![of_tenant("j.group_name", filter.group.as_ref().into())],
            Lead::State => filter.states.iter().map(|state| of_tenant("j.state", state.as_str().into())).collect(),
            Lead::Upstream => vec![of_tenant("j.upstream", filter.upstream.as_ref().into())],
            Lead::Tenant | Lead::FinishedAfter => vec![of_jobs("j.tenant", self.tenant.into(), "true".into())],
        }
    }

    /// The conditions on the job `j` beside the lead's. A concatenation or a sum keeps a planner off a column's index.
    fn checks<'s>(&'s self, tx: &Tx, tenant: &str, values: &mut Parameters<'s>) -> Vec<String> {
        let filter = self.filter;
        let mut checks = vec![format!("j.tenant || '' = {tenant}")];
        for (lead, column, value) in [
            (Lead::ErrorCode, "j.error_code", filter.error_code.map(ErrorCode::as_str)),
            (Lead::Group, "j.group_name", filter.group.as_deref()),
            (Lead::Upstream, "j.upstream", filter.upstream.as_deref()),
        ] {
            checks.extend(
                value.filter(|_| self.lead != lead).map(|value| format!("{column} || '' = {}", values.add(value))),
            );
        }
        if !filter.states.is_empty() && self.lead != Lead::State {
            let states: Vec<_> = filter.states.iter().map(|state| values.add(state.as_str())).collect();
            checks.push(format!("j.state || '' IN ({})", states.join(", ")));
        }
        if filter.only_retrying {
            checks.push("j.retrying + 0 = 1 AND j.finished_at + 0 IS NULL".into());
        }
        if let Some(moment) = filter.finished_after {
            checks.push(format!("j.finished_at + 0 >= {}", values.add(next_millisecond(moment))));
        }
        if let Some(moment) = filter.not_finished_since {
            checks.push(format!("coalesce(j.finished_at, 0) < {}", values.add(moment)));
        }
        checks.extend(filter.delivery.filter(|_| self.lead != Lead::Delivery).map(has_delivery));
        for label in self.labels.iter().skip(usize::from(self.lead == Lead::Label)) {
            checks.push(format!("EXISTS (SELECT 1 FROM labels WHERE job_id = j.id AND label = {})", values.add(label)));
        }
        checks.extend(self.ambiguous_labels.iter().map(|member| tx.contains("j.shown", &values.add(member))));
        checks
    }
}

/// Some of the selected jobs, as the pieces of a statement.
struct JobSource {
    key: &'static str,
    from_where: String,
    /// Newest first.
    order: String,
}

/// The condition that the present ending of the job `j` has a delivery that the filter selects.
pub fn has_delivery(filter: DeliveryFilter) -> String {
    let is_selected = is_selected_delivery("d", filter);
    format!("EXISTS (SELECT 1 FROM deliveries d WHERE d.job_id = j.id AND {IS_OF_PRESENT_ENDING} AND {is_selected})")
}

/// The condition that the filter selects the delivery of this name.
pub fn is_selected_delivery(name: &str, filter: DeliveryFilter) -> String {
    let is_in = |(state, least): &(&str, u32)| format!("{name}.state || '' = '{state}' AND {name}.failures >= {least}");
    format!("({})", delivery_states(filter).iter().map(is_in).collect::<Vec<_>>().join(" OR "))
}

/// The states that the filter selects, each with the least number of failed tries.
fn delivery_states(filter: DeliveryFilter) -> &'static [(&'static str, u32)] {
    match filter {
        DeliveryFilter::Pending => &[("pending", 0)],
        DeliveryFilter::Failed => &[("failed", 0)],
        DeliveryFilter::Failing => &[("pending", 1), ("failed", 0)],
    }
}

/// Callers see times in milliseconds, so a job is not after its own `finished_at`.
fn next_millisecond(moment: Time) -> Time {
    Time((moment.unix_millis() + 1) * 1000)
}
