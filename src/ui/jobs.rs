//! The front page: counts by state, and the jobs that the filters select.

use std::collections::HashMap;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use indexmap::IndexSet;
use maud::{Markup, html};

use super::format::{badge, count, duration, relative};
use super::layout::{self, ErrorPage, Page};
use super::notice::PageNotice;
use super::selection::PageFilters;
use super::viewer::Viewer;
use super::{bulk, filters, group, upstreams};
use crate::base::id::JobId;
use crate::base::text::{clean, excerpt};
use crate::base::time::Time;
use crate::domain::keywords;
use crate::domain::view::JobView;
use crate::service::{Error, Filter, ListedJobs, NewerJobs, Service, WantedPage};
use crate::tenants::Principal;
use crate::web::{Shared, link, query};

const GROUPS_SHOWN: usize = 4;

/// What the rows tell beside what each job says of itself.
struct Troubles {
    /// Why each paused upstream is paused, by its name.
    pauses: HashMap<String, Markup>,
    /// The ids of the jobs whose webhook is failing.
    failing_webhooks: Vec<JobId>,
}

pub async fn show(
    State(web): Shared,
    viewer: Viewer,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, ErrorPage> {
    let selection = as_meant(&web.service, &viewer.caller, PageFilters::parse(&query.unwrap_or_default())).await?;
    let (notice, forget_notice) = PageNotice::take(&headers, &link("/ui"));
    let (status, page) = page(&web.service, &viewer, &selection, notice, None).await?;
    Ok((status, forget_notice, page).into_response())
}

/// `sought` is what the box "Go to a job" holds.
pub async fn page(
    service: &Service,
    viewer: &Viewer,
    selection: &PageFilters,
    notice: Option<Markup>,
    sought: Option<&str>,
) -> Result<(StatusCode, Page), Error> {
    let (status, content) = match selection.listing() {
        Ok(listing) => (StatusCode::OK, selected(service, &viewer.caller, selection, &listing).await?),
        Err(problem) => (
            layout::status_of(&problem),
            html! { section #list .card { (filters::form(selection)) .padded { (layout::complaint(&problem)) } } },
        ),
    };
    let content = html! {
        .heading {
            h1 { "Jobs" }
            form.find action=(link("/ui/jobs")) data-keep {
                input name="job" value=[sought] autofocus[sought.is_some()] aria-label="Job id"
                    placeholder="Go to a job: its id, or the vendor’s" required;
            }
        }
        (content)
    };
    Ok((status, layout::live(viewer, "Jobs", &selection.url(), notice, content)))
}

/// Spaces around a label's name or value are taken for a slip, unless some job has the label just as it was typed.
async fn as_meant(service: &Service, caller: &Principal, typed: PageFilters) -> Result<PageFilters, Error> {
    let trimmed = typed.with_labels_trimmed();
    let (true, Ok(listing)) = (trimmed != typed, query::listing(Some(&typed.query()))) else { return Ok(trimmed) };
    let filter = Filter { labels: listing.filter.labels, ..Filter::default() };
    let found = service.list(caller, &WantedPage { filter, before: i64::MAX, limit: 1 }).await?;
    Ok(if found.jobs.is_empty() { trimmed } else { typed })
}

async fn selected(
    service: &Service,
    caller: &Principal,
    selection: &PageFilters,
    listing: &WantedPage,
) -> Result<Markup, Error> {
    let counted_at = service.clock.now();
    let counts = service.summary(caller, &Filter { states: Vec::new(), ..listing.filter.clone() }).await?;
    let page = service.list(caller, listing).await?;
    let newer = service.newer_than(caller, listing).await?;
    let is_selected = |state| listing.filter.states.is_empty() || listing.filter.states.contains(state);
    let total = counts.iter().filter(|(state, _)| is_selected(state)).map(|(_, number)| number).sum();
    let now = service.clock.now();
    let troubles = troubles(service, caller, &page.jobs, now).await?;
    let listed_groups = page.jobs.iter().filter_map(|job| job.group.as_ref());
    let group_names: IndexSet<&String> = listing.filter.group.iter().chain(listed_groups).collect();
    let mut groups = Vec::new();
    for name in group_names.into_iter().take(GROUPS_SHOWN) {
        groups.extend(group::card(service, caller, name).await?);
    }
    Ok(html! {
        (filters::state_tiles(&counts, selection))
        @if !groups.is_empty() { #groups .columns { @for group in groups { (group) } } }
        section #list .card {
            (filters::form(selection))
            (bulk::buttons(caller, selection, &listing.filter, &counts, counted_at))
            (table(&page, &troubles, selection, now))
            (pager(&page, &newer, total, selection))
        }
    })
}

async fn troubles(service: &Service, caller: &Principal, jobs: &[JobView], now: Time) -> Result<Troubles, Error> {
    let mut pauses = HashMap::new();
    let in_use: IndexSet<&String> = jobs.iter().filter(|job| !job.state.has_ended()).map(|job| &job.upstream).collect();
    for name in in_use {
        let pause = service.upstream(caller, name).await?.and_then(|upstream| upstreams::pause(&upstream, now));
        pauses.extend(pause.map(|why| (name.clone(), why)));
    }
    let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
    let failing_webhooks = service.with_failing_webhooks(caller, &ids).await?;
    Ok(Troubles { pauses, failing_webhooks })
}

fn table(page: &ListedJobs, troubles: &Troubles, selection: &PageFilters, now: Time) -> Markup {
    html! {
        @if !page.jobs.is_empty() {
            table #jobs .rows {
                thead { tr {
                    th { "Job" } th { "State" } th { "Upstream" } th { "Latest" }
                    th.number { "Polls" } th.number { "Elapsed" } th.number { "Created" }
                } }
                tbody { @for job in &page.jobs { (row(job, troubles, selection, now)) } }
            }
        } @else if selection.is_empty() {
            p.empty { "No jobs yet. Register one with " code { "POST /v1/jobs" } ", and it will appear here." }
        } @else {
            p.empty { "No job matches." }
        }
    }
}

fn pager(page: &ListedJobs, newer: &NewerJobs, total: i64, selection: &PageFilters) -> Markup {
    let from = |key: Option<i64>| match key {
        Some(key) => selection.with("cursor", &query::cursor_after(key)).url(),
        None => selection.without("cursor").url(),
    };
    let last = newer.count + page.jobs.len() as i64;
    html! {
        @if newer.count > 0 || page.next.is_some() {
            nav.pager aria-label="Pages" {
                @if last > newer.count {
                    span #position .muted { (count(newer.count + 1)) " to " (count(last)) " of " (count(total.max(last))) }
                }
                @if newer.count > 0 {
                    a.button href=(from(None)) { "Newest" }
                    a.button href=(from(newer.previous)) { "Newer" }
                }
                @if page.next.is_some() { a.button href=(from(page.next)) { "Older" } }
            }
        }
    }
}

/// A download that answers 202 is retried as a failure is, but nothing has failed.
pub fn awaits_download(job: &JobView) -> bool {
    job.state == keywords::State::Fetching
        && job.retrying.as_ref().is_some_and(|retrying| retrying.reason.starts_with("HTTP 202"))
}

fn row(job: &JobView, troubles: &Troubles, selection: &PageFilters, now: Time) -> Markup {
    html! {
        tr id=(job.id) {
            td.lead {
                // Ids begin with their time, so it is the end that tells neighbours apart.
                @let id = job.id.to_string();
                @let tail = id.rsplit('-').next().unwrap_or_default();
                a.id href={ (link("/ui/jobs/")) (job.id) } title=(job.id) { "…" (tail) }
                (labels(job, selection))
            }
            td { (badge(job.state.as_str())) }
            td.text {
                a.subtle href=(selection.with("upstream", &job.upstream).url()) { (job.upstream) }
                @if let Some(remote_id) = &job.remote_id { code.url.remote-id title=(remote_id) { (excerpt(remote_id)) } }
            }
            td.text.whole { (latest(job, troubles, selection, now)) }
            td.number data-name="Polls" { (job.attempts) }
            td.number data-name="Elapsed" { (duration(job.elapsed)) }
            td.number.muted { (relative(job.created_at.0, now)) }
        }
    }
}

fn latest(job: &JobView, troubles: &Troubles, selection: &PageFilters, now: Time) -> Markup {
    let pause = troubles.pauses.get(&job.upstream).filter(|_| !job.state.has_ended());
    html! {
        @if let Some(error) = &job.error {
            code title=(error.message) { (error.code) }
        } @else if let Some(status) = &job.last_status {
            bdi.clipped { (status) }
        }
        @if let Some(progress) = job.progress.as_ref().filter(|_| !job.state.has_ended()) {
            " " code.clipped.progress { (excerpt(progress.text())) }
        }
        @if awaits_download(job) {
            " " span.mark.pending { "waiting for a download" }
        } @else if let Some(retrying) = &job.retrying {
            " " a.mark.retry href=(selection.with("retrying", "true").url()) title=(retrying.reason) { "retrying" }
        }
        @if troubles.failing_webhooks.contains(&job.id) {
            " " a.mark.failed href=(selection.with("delivery", "failing").url()) { "webhook failing" }
        }
        @if let Some(why) = pause {
            " " span.mark.throttled { "upstream paused" } " " span.muted { (why) }
        } @else if let Some(next) = job.next_poll_at {
            " " span.muted { "next " (relative(next.0.max(now), now)) }
        }
    }
}

/// Each narrows the selection to the jobs that have it.
pub fn labels(job: &JobView, selection: &PageFilters) -> Markup {
    html! {
        @if let Some(group) = &job.group {
            " " a.label.group href=(selection.with("group", group).url()) { span { "group " } (clean(group)) }
        }
        @for (name, value) in job.labels.iter().flatten() {
            " " a.label href=(selection.with_label(name, value).url()) { span { (clean(name)) ":" } (clean(value)) }
        }
    }
}
