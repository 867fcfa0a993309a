//! The cards under a job's timeline: its result, parts, webhooks and spec.

use maud::{Markup, html};

use super::format::{badge, clock, count, json, relative, sentence, size};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::events::delivery::DeliveryRecord;
use crate::domain::job::stage::Losses;
use crate::domain::view::{JobView, PartView, ResponseView};
use crate::formats::json::Json;
use crate::web::link;

const PARTS_PER_PAGE: usize = 100;

pub fn json_card(id: &str, title: &str, value: &Json) -> Markup {
    html! { section.card id=(id) { header { h2 { (title) } } (json(value)) } }
}

pub fn spec(spec: &Json) -> Markup {
    html! {
        details #spec .card {
            summary { h2 { "Spec" } " " span.muted { "The job as it runs, without its secrets" } }
            (json(spec))
        }
    }
}

pub fn result(job: &JobView, response: &ResponseView) -> Markup {
    let has_ended = job.state.has_ended();
    html! {
        section #result .card {
            header {
                h2 { @if has_ended { "Result" } @else { "Latest reply" } }
                span.muted {
                    "HTTP " (response.code) " · "
                    @if let Some(kind) = &response.content_type { (excerpt(kind)) " · " }
                    (size(response.size))
                }
                @if has_ended { a href={ (link("/ui/jobs/")) (job.id) "/result" } { "Download" } }
            }
            @match (&response.json, &response.text) {
                (Some(value), _) => (json(value)),
                _ if response.size == 0 => p.empty { "The reply has no body." },
                (_, Some(text)) if is_readable(text, response) => pre tabindex="0" { (text) },
                (_, Some(_)) => p.empty { "The reply is not text, so it is not shown here." },
                _ => p.empty { "The reply is too large to show here." },
            }
        }
    }
}

/// Bytes that are not UTF-8 have become U+FFFD. In a reply that calls itself text, the rest is still worth reading.
fn is_readable(text: &str, response: &ResponseView) -> bool {
    let calls_itself_text = response.content_type.as_ref().is_some_and(|kind| kind.to_lowercase().starts_with("text/"));
    let has_binary_controls = text.contains(|c: char| c.is_control() && !c.is_whitespace() && c != '\x1b');
    !has_binary_controls && (calls_itself_text || !text.contains(char::REPLACEMENT_CHARACTER))
}

/// The job's page with its parts listed from index `first`.
pub fn page_url(job: &JobView, first: usize) -> String {
    match first {
        0 => link(format!("/ui/jobs/{}", job.id)),
        _ => link(format!("/ui/jobs/{}?parts_from={first}", job.id)),
    }
}

pub fn parts(job: &JobView, parts: &[PartView], first: usize) -> Markup {
    let first = first.min(parts.len().saturating_sub(1));
    let end = parts.len().min(first + PARTS_PER_PAGE);
    let is_paged = end - first < parts.len();
    html! {
        section #parts .card {
            header {
                h2 { "Parts" }
                span.muted {
                    @if is_paged { (count(first as i64 + 1)) " to " (count(end as i64)) " of " }
                    (count(parts.len() as i64))
                }
            }
            .scroll { table.rows { tbody { @for part in &parts[first..end] { (part_row(job, part)) } } } }
            @if is_paged {
                nav.pager aria-label="Pages of parts" {
                    @if first > 0 {
                        a.button href={ (page_url(job, first.saturating_sub(PARTS_PER_PAGE))) "#parts" } { "Previous" }
                    }
                    @if end < parts.len() { a.button href={ (page_url(job, end)) "#parts" } { "Next" } }
                }
            }
        }
    }
}

pub fn losses(losses: &Losses) -> Markup {
    html! {
        section #losses .card {
            header {
                h2 { "Lost downloads" }
                span.muted {
                    @if losses.messages.len() < losses.count as usize { (losses.messages.len()) " of " }
                    (count(losses.count.into()))
                }
            }
            .scroll { table.rows { tbody {
                @for message in &losses.messages { tr { td.text.whole { bdi { (sentence(message)) } } } }
            } } }
        }
    }
}

fn part_row(job: &JobView, part: &PartView) -> Markup {
    html! {
        tr {
            td.text {
                (part.name)
                @if let Some(item) = &part.item { " " code { (excerpt(item.text())) } }
                @if part.page > 0 { span.muted { " page " (part.page) } }
            }
            td.text.muted { (excerpt(part.content_type.as_deref().unwrap_or_default())) }
            td.number { (size(part.size)) }
            td.number {
                @if job.state.has_ended() {
                    a href={ (link("/ui/jobs/")) (job.id) "/parts/" (part.index) } title=(part.filename) { "Download" }
                }
            }
        }
    }
}

pub fn webhooks(deliveries: &[DeliveryRecord], now: Time) -> Markup {
    html! {
        section #webhooks .card {
            header { h2 { "Webhooks" } }
            .scroll {
                @for DeliveryRecord { delivery, state, due } in deliveries.iter().rev() {
                    .delivery {
                        b { (delivery.kind) }
                        (badge(state.as_str()))
                        @if let Some(due) = due { span.muted { "next try " (relative(now.max(*due), now)) } }
                        code.url { (delivery.id()) }
                    }
                    table.rows { tbody {
                        @for attempt in delivery.attempts.iter().rev() {
                            tr {
                                td.muted { (clock(attempt.at)) }
                                td.text {
                                    @if let Some(code) = attempt.code { "HTTP " (code) " " }
                                    @if let Some(error) = &attempt.error { (error) }
                                }
                                td.number.muted { (relative(attempt.at, now)) }
                            }
                        }
                    } }
                }
            }
        }
    }
}
