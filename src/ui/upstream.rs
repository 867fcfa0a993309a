//! One upstream's page: its state, and how long each kind of its jobs takes.

use axum::extract::State;
use maud::{Markup, html};

use super::format::{count, duration};
use super::layout::{self, ErrorPage, Page};
use super::upstreams::{page_url, table};
use super::viewer::Viewer;
use crate::domain::durations::Summary;
use crate::service::{Error, KindView};
use crate::web::Shared;
use crate::web::segments::Name;

const BARS: usize = 40;
const CHART_HEIGHT: f64 = 80.0;

pub async fn show(State(web): Shared, viewer: Viewer, Name(name): Name) -> Result<Page, ErrorPage> {
    let upstream = web.service.upstream(&viewer.caller, &name).await?.ok_or(Error::NotFound("upstream"))?;
    let content = html! {
        .heading { h1 { (upstream.name) } }
        section.card { (table(std::slice::from_ref(&upstream), web.service.clock.now())) }
        @if let Some(saved) = upstream.requests_saved {
            p { "Requests saved by shared polls, since this node started: " (count(saved as i64)) "." }
        }
        @for kind in upstream.kinds.iter().flatten() { (kind_card(kind)) }
        p.muted { "Durations are learned from the jobs that have " code { "strategy.adaptive" } "." }
    };
    Ok(layout::live(&viewer, &upstream.name, &page_url(&upstream.name), None, content))
}

fn kind_card(kind: &KindView) -> Markup {
    html! {
        section.card.kind {
            h2 { (kind.kind.as_deref().unwrap_or("Jobs with no kind")) }
            p.muted {
                "Half end within " (duration(kind.p50)) ", and eight in ten between " (duration(kind.p10)) " and "
                (duration(kind.p90)) ". Jobs learned from: " (count(kind.jobs as i64))
                @if kind.summary.is_enough() { "." } @else { ", too few to time polls by." }
            }
            (histogram(&kind.summary))
        }
    }
}

/// The share of jobs that end in each stretch of time, from zero to a little past nearly all of them.
fn histogram(summary: &Summary) -> Markup {
    let end = (summary.percentile(98) * 1.1).max(1.0);
    let ended_by = |bar: usize| summary.ended_by(end * bar as f64 / BARS as f64);
    let shares: Vec<f64> = (0..BARS).map(|bar| ended_by(bar + 1) - ended_by(bar)).collect();
    let largest = shares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let percent = |fraction: f64| format!("{:.2}%", 100.0 * fraction);
    html! {
        svg.timeline.durations width="100%" height=(CHART_HEIGHT + 22.0) role="img" aria-label="When these jobs end" {
            @for (bar, share) in shares.iter().enumerate() {
                @let height = (CHART_HEIGHT * share / largest).round();
                rect x=(percent(bar as f64 / BARS as f64)) width=(percent(0.9 / BARS as f64))
                    y=(CHART_HEIGHT - height) height=(height) {}
            }
            line.axis x1="0" x2="100%" y1=(CHART_HEIGHT) y2=(CHART_HEIGHT) {}
            @for fraction in [0.2, 0.4, 0.6, 0.8] {
                text.tick x=(percent(fraction)) y=(CHART_HEIGHT + 16.0) { (duration(end * fraction)) }
            }
        }
    }
}
