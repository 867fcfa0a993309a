//! One job's page.

use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::form::parameter;
use super::format::{badge, clock, count, duration, relative, sentence, size};
use super::jobs::{awaits_download, labels};
use super::layout::{self, ErrorPage, Page};
use super::notice::PageNotice;
use super::selection::PageFilters;
use super::upstreams::{self, page_url};
use super::viewer::Viewer;
use super::{buttons, details, group, timeline};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::delivery::DeliveryRecord;
use crate::domain::job::history::Step;
use crate::domain::keywords::{Phase, Verdict};
use crate::domain::spec::Strategy;
use crate::domain::view::{DownloadingView, JobView};
use crate::service::{JobDetails, Service};
use crate::web::segments::Id;
use crate::web::{Problem, Shared, link};

pub async fn show(
    State(web): Shared,
    viewer: Viewer,
    id: Result<Id, Problem>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Result<Response, ErrorPage> {
    let Id(id) = id?;
    let first_part = parameter(query.unwrap_or_default().as_bytes(), "parts_from").and_then(|text| text.parse().ok());
    let (notice, forget_notice) = PageNotice::take(&headers, &link(format!("/ui/jobs/{id}")));
    Ok((forget_notice, page(&web.service, &viewer, id, notice, first_part.unwrap_or(0), None).await?).into_response())
}

pub async fn page(
    service: &Service,
    viewer: &Viewer,
    id: JobId,
    notice: Option<Markup>,
    first_part: usize,
    typed_change: Option<&str>,
) -> Result<Page, ErrorPage> {
    let caller = &viewer.caller;
    let standing = service.details(caller, id).await?;
    let job = service.job(caller, id, Duration::ZERO).await?;
    let steps = service.history(caller, id).await?;
    let deliveries = service.deliveries(caller, id).await?;
    let is_webhook_failing = !service.with_failing_webhooks(caller, &[id]).await?.is_empty();
    let buttons = buttons::fitting(service, caller, &standing, !deliveries.is_empty(), typed_change).await?;
    let upstream = if job.state.has_ended() { None } else { service.upstream(caller, &job.upstream).await? };
    let group = match &job.group {
        Some(name) => group::card(service, caller, name).await?,
        None => None,
    };
    // A job whose stored spec cannot be read still has a page, which says why it failed.
    let spec = service.spec(caller, id).await.ok();
    let now = service.clock.now();
    let pause = upstream.and_then(|upstream| upstreams::pause(&upstream, now));
    let forgotten = (standing.step_count - steps.len() as i64).max(0);
    let content = html! {
        .heading {
            .title { h1.id { (job.id) } (badge(job.state.as_str())) (labels(&job, &PageFilters::default())) }
            (buttons.in_heading)
        }
        @if let Some(error) = &job.error {
            p #error .notice.(job.state) { code { (error.code) } " " bdi { (error.message) } }
        }
        (cancel_warning(&standing, &steps))
        (retry_notice(&standing, now))
        @if let Some(latest) = deliveries.iter().rfind(|record| record.has_failed()).filter(|_| is_webhook_failing) { (webhook_warning(latest, now)) }
        @if let Some(pause) = &pause { p #pause .notice.throttled { "This job’s upstream is paused. " (pause) } }
        @if standing.is_queued {
            p #queued .notice.throttled { "The job waits for a place under its upstream’s max_active_jobs." }
        }
        (buttons.new_run)
        @if let Some(value) = &job.progress { (details::json_card("progress", "Progress", value)) }
        (facts(&job, pause.as_ref(), now))
        @if let Some(losses) = &standing.losses { (details::losses(losses)) }
        @if let Some(group) = group { (group) }
        section #timeline .card {
            header { h2 { "Timeline" } span.muted { (pacing(&job.strategy)) } }
            (timeline::picture(&steps, forgotten, &standing, now))
            @if !steps.is_empty() { (requests(&steps, forgotten)) }
        }
        #details .columns {
            @if let Some(value) = &job.output { (details::json_card("output", "Output", value)) }
            @if let Some(response) = &job.response { (details::result(&job, response)) }
            @if !deliveries.is_empty() { (details::webhooks(&deliveries, now)) }
            @if let Some(parts) = &job.parts { (details::parts(&job, parts, first_part)) }
            @if let Some(value) = &job.metadata { (details::json_card("metadata", "Metadata", value)) }
        }
        @if let Some(spec) = &spec { (details::spec(spec)) }
    };
    Ok(layout::live(viewer, &format!("Job {id}"), &details::page_url(&job, first_part), notice, content))
}

fn retry_notice(job: &JobDetails, now: Time) -> Markup {
    html! {
        @match &job.retrying {
            Some(retrying) if awaits_download(job) => p #waiting .notice.pending {
                "Waiting for a download that the upstream is still preparing. It was first asked for "
                (relative(retrying.since.0, now)) "."
                @if let Some(due) = job.due { " The next request is " (relative(now.max(due), now)) "." }
            },
            Some(retrying) => p #retrying .notice.retry {
                "Its requests have been failing since " (relative(retrying.since.0, now)) ". "
                bdi { (sentence(&retrying.reason)) }
            },
            None => {},
        }
    }
}

/// For a `cancel` request whose latest try the upstream did not take.
fn cancel_warning(standing: &JobDetails, steps: &[Step]) -> Markup {
    let latest = steps.last().filter(|step| step.phase == Phase::Cancel);
    html! {
        @if let Some(step) = latest.filter(|step| !matches!(step.verdict, Verdict::Canceled | Verdict::Succeeded)) {
            p #cancel-refused .notice.failed {
                "The upstream has not taken the cancel, so the work may still run there. "
                bdi { (sentence(&step.reason)) }
                @if standing.due.is_some() { " polld will try again." }
            }
        }
    }
}

fn webhook_warning(DeliveryRecord { delivery, due, .. }: &DeliveryRecord, now: Time) -> Markup {
    html! {
        p #webhook-failing .notice.failed {
            @match delivery.notify {
                Some(index) => { "Its notify[" (index) "] has not been delivered. " },
                None => "Its webhook has not been delivered. ",
            }
            @if let Some(attempt) = delivery.attempts.last() {
                @if let Some(code) = attempt.code { "The receiver answered HTTP " (code) ". " }
                @if let Some(error) = &attempt.error { bdi { (sentence(error)) } " " }
            }
            @match due {
                Some(due) => { "The next try is " (relative(now.max(*due), now)) "." },
                None => "polld has stopped trying.",
            }
        }
    }
}

fn facts(job: &JobView, pause: Option<&Markup>, now: Time) -> Markup {
    let fact = |name: &str, value: Markup| html! { div { dt { (name) } dd { (value) } } };
    let neighbours = PageFilters::default().with("upstream", &job.upstream).url();
    html! {
        dl #facts .card {
            (fact("Upstream", html! { a href=(neighbours) { (job.upstream) } }))
            @if let Some(kind) = &job.kind { (fact("Kind", html! { a href=(page_url(&job.upstream)) { (kind) } })) }
            @if let Some(remote_id) = &job.remote_id { (fact("Remote id", html! { (remote_id) })) }
            @if let Some(status) = &job.last_status { (fact("Last status", html! { (status) })) }
            @if let Some(outcome) = job.outcome { (fact("Upstream’s verdict", html! { (outcome) })) }
            (fact("Polls", html! { (count(job.attempts.into())) @if job.run > 1 { " in run " (job.run) } }))
            @if let Some(downloading) = &job.downloading { (fact("Downloading", transfer(downloading))) }
            (fact("Elapsed", html! { (duration(job.elapsed)) }))
            (fact("Created", relative(job.created_at.0, now)))
            @if pause.is_some() {
                (fact("Next request", html! { "after the pause" }))
            } @else if let Some(next) = job.next_poll_at {
                (fact("Next request", relative(next.0.max(now), now)))
            }
            @if let Some(end) = job.expected_at { (fact("Expected end", relative(end.0.max(now), now))) }
            @if let Some(end) = job.finished_at { (fact("Ended", relative(end.0, now))) }
        }
    }
}

fn transfer(downloading: &DownloadingView) -> Markup {
    html! {
        span #downloading {
            (size(downloading.bytes))
            @if let Some(total) = downloading.total_bytes { " of " (size(total)) }
            @if downloading.bytes_per_second > 0 { ", " span.together { (size(downloading.bytes_per_second)) "/s" } }
            @if let Some(seconds) = downloading.seconds_left { ", " span.together { (duration(seconds)) " left" } }
        }
    }
}

fn pacing(strategy: &Strategy) -> Markup {
    html! {
        @if let Some(function) = &strategy.function { "Waits by " code { (function) } } @else {
            @if strategy.adaptive { "Waits as learned, or else from " } @else { "Waits from " }
            (duration(strategy.initial_interval)) ", × " (strategy.multiplier)
            " up to " (duration(strategy.max_interval)) @if strategy.jitter { ", with jitter" }
        }
        @if let Some(seconds) = strategy.max_wait { " · " span.together { "max_wait " (duration(seconds)) } }
        @if let Some(most) = strategy.max_attempts { " · " span.together { "max_attempts " (most) } }
    }
}

/// Newest first, numbered as in the picture.
fn requests(steps: &[Step], forgotten: i64) -> Markup {
    html! {
        #requests .scroll tabindex="0" {
            table.rows {
                thead { tr {
                    th.number { "#" } th { "Sent (UTC)" } th { "Request" } th { "Reply" } th { "Verdict" }
                    th.number { "Wait" } th { "Why" }
                } }
                tbody {
                    @for (index, step) in steps.iter().enumerate().rev() {
                        @let number = forgotten + index as i64 + 1;
                        tr id={ "step-" (number) } {
                            td.number.muted data-name="#" { (number) }
                            td.muted { (clock(step.at)) }
                            td title=(step.url) { (step.phase) @if let Some(method) = &step.method { " " code.muted { (method) } } }
                            td.text {
                                @if let Some(code) = step.code { code { (code) } } @else { span.muted { "none" } }
                                @if let Some(status) = &step.status { " " bdi.clipped { (status) } }
                            }
                            td { (badge(step.verdict.as_str())) }
                            td.number data-name="Wait" {
                                @if let Some(delay) = step.delay.filter(|&delay| delay > 0.0) { (duration(delay)) }
                            }
                            td.text.whole {
                                (sentence(&step.reason))
                                @if index == 0 || steps[index - 1].url != step.url { code.url { (step.url) } }
                                @if let Some(request_id) = &step.request_id { code.url { "request id " (request_id) } }
                            }
                        }
                    }
                }
            }
            @if forgotten > 0 { p.empty { "The first " (count(forgotten)) " requests are no longer kept." } }
        }
    }
}
