//! The upstreams' page: their load, pauses and rates.

use axum::extract::{RawQuery, State};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::format::{count, relative};
use super::layout::{self, ErrorPage, Page};
use super::selection::PageFilters;
use super::viewer::Viewer;
use crate::base::time::Time;
use crate::service::UpstreamView;
use crate::web::{Shared, link, query};

pub async fn show(State(web): Shared, viewer: Viewer, RawQuery(query): RawQuery) -> Result<Page, ErrorPage> {
    let listing = query::upstream_listing(query.as_deref())?;
    let page = web.service.upstreams(&viewer.caller, &listing).await?;
    let upstreams = page.upstreams;
    let url = |after: &str| match after {
        "" => link("/ui/upstreams"),
        _ => link(format!("/ui/upstreams?cursor={}", query::cursor_after_upstream(after))),
    };
    let now = web.service.clock.now();
    let content = html! {
        .heading { h1 { "Upstreams" } }
        section.card {
            @if upstreams.is_empty() { p.empty { "No upstream has jobs or limits yet." } } @else {
                (table(&upstreams, now))
            }
        }
        @if let Some(last) = &page.continues_after { p { a href=(url(last)) { "Next page" } } }
        p.muted {
            "polld learns a rate after it is throttled. Set limits, or end a pause, with "
            code { "PUT /v1/upstreams/{name}" } "."
        }
    };
    Ok(layout::live(&viewer, "Upstreams", &url(&listing.after), None, content))
}

pub fn page_url(name: &str) -> String {
    link(format!("/ui/upstreams/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
}

pub fn table(upstreams: &[UpstreamView], now: Time) -> Markup {
    html! {
        table #upstreams .rows {
            thead { tr {
                th { "Upstream" } th { "State" } th.number { "Active jobs" } th.number { "Queued" }
                th.number { "Set rate" } th.number { "Learned rate" } th.number { "At once" } th {}
            } }
            tbody { @for upstream in upstreams { (row(upstream, now)) } }
        }
    }
}

/// Why nothing is sent, and until when.
pub fn pause(upstream: &UpstreamView, now: Time) -> Option<Markup> {
    if upstream.paused {
        return Some(html! { "Held until its limits are set again." });
    }
    upstream.paused_until.map(|until| html! { "Throttled or down; resumes " (relative(until.0, now)) "." })
}

fn row(upstream: &UpstreamView, now: Time) -> Markup {
    let rate = |rate: Option<f64>| html! { @if let Some(rate) = rate { (rate) "/s" } @else { span.muted { "none" } } };
    html! {
        tr {
            td.lead.text { a href=(PageFilters::default().with("upstream", &upstream.name).url()) { (upstream.name) } }
            td.text.whole {
                @match pause(upstream, now) {
                    Some(why) => { span.badge.throttled { "paused" } " " span.muted { (why) } },
                    None if upstream.active_jobs == 0 => span.badge.canceled { "idle" },
                    None => span.badge.polling { "active" },
                }
            }
            td.number data-name="Active jobs" {
                (count(upstream.active_jobs))
                @if let Some(most) = upstream.max_active_jobs { span.muted { " of " (count(most.into())) } }
            }
            td.number data-name="Queued" { (count(upstream.queued_jobs)) }
            td.number data-name="Set rate" { (rate(upstream.requests_per_second)) }
            td.number data-name="Learned rate" { (rate(upstream.learned_requests_per_second)) }
            td.number data-name="At once" { (count(upstream.max_concurrent.into())) }
            td { a href=(page_url(&upstream.name)) { "Durations" } }
        }
    }
}
