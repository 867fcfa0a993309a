//! A group's progress.

use std::time::Duration;

use maud::{Markup, html};

use super::format::{count, relative};
use super::selection::Selection;
use crate::base::text::clean;
use crate::domain::keywords::State;
use crate::service::{Error, Service};
use crate::tenants::Principal;

/// `None` if the group has been deleted, which its jobs outlast.
pub async fn card(service: &Service, caller: &Principal, name: &str) -> Result<Option<Markup>, Error> {
    let group = match service.group(caller, name, Duration::ZERO).await {
        Err(Error::NotFound(_)) => return Ok(None),
        found => found?,
    };
    let members = Selection::default().with("group", name);
    let percent = |jobs: u32| format!("{:.2}%", 100.0 * f64::from(jobs) / f64::from(group.size));
    let mut segments = Vec::new();
    let mut before = 0;
    for (state, &jobs) in State::ALL.iter().filter_map(|state| group.states.get_key_value(state)) {
        segments.push((state.as_str(), before, jobs));
        before += jobs;
    }
    Ok(Some(html! {
        section.card.padded.group-card {
            .heading {
                h2 { span.muted { "Group " } a href=(members.url()) { (clean(name)) } }
                span { (count(group.ended.into())) " of " (count(group.size.into())) " ended" }
            }
            svg.bar role="progressbar" aria-label={ "Group " (clean(name)) }
                aria-valuenow=(group.ended) aria-valuemax=(group.size) {
                @for &(state, before, jobs) in &segments {
                    rect class=(state) x=(percent(before)) width=(percent(jobs)) height="100%" {}
                }
            }
            .legends {
                @for &(state, _, jobs) in &segments {
                    a.legend.subtle.(state) href=(members.with("state", state).url()) {
                        (count(jobs.into())) " " (state.replace('_', " "))
                    }
                }
                @if group.registered > group.ended { span { (count((group.registered - group.ended).into())) " active" } }
                @if group.size > group.registered { span { (count((group.size - group.registered).into())) " yet to join" } }
                @if let Some(end) = group.finished_at { span { "ended " (relative(end.0, service.clock.now())) } }
            }
        }
    }))
}
