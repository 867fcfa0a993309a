//! A group's progress.

use std::time::Duration;

use maud::{Markup, html};

use super::format::{count, relative, sentence};
use super::selection::PageFilters;
use crate::base::text::clean;
use crate::base::time::Time;
use crate::domain::events::delivery::{AttemptView, DeliveryView};
use crate::domain::events::group::GroupView;
use crate::domain::keywords::{DeliveryState, State};
use crate::service::{Error, Service};
use crate::tenants::Principal;

/// `None` if the group has been deleted, which its jobs outlast.
pub async fn card(service: &Service, caller: &Principal, name: &str) -> Result<Option<Markup>, Error> {
    match service.group(caller, name, Duration::ZERO).await {
        Err(Error::NotFound(_)) => Ok(None),
        found => Ok(Some(card_of(&found?, html! {}, service.clock.now()))),
    }
}

/// `button` stands beside what is said of the group's webhook.
pub fn card_of(group: &GroupView, button: Markup, now: Time) -> Markup {
    let name = group.name.as_str();
    let members = PageFilters::default().with("group", name);
    let percent = |jobs: u32| format!("{:.2}%", 100.0 * f64::from(jobs) / f64::from(group.size));
    let mut segments = Vec::new();
    let mut before = 0;
    for (state, &jobs) in State::ALL.iter().filter_map(|state| group.states.get_key_value(state)) {
        segments.push((state.as_str(), before, jobs));
        before += jobs;
    }
    html! {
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
                @if let Some(end) = group.finished_at { span { "ended " (relative(end.0, now)) } }
            }
            @if let Some(delivery) = &group.delivery { .heading.webhook { (webhook(delivery, now)) (button) } }
        }
    }
}

fn webhook(delivery: &DeliveryView, now: Time) -> Markup {
    html! {
        @match (delivery.state, delivery.attempts.last()) {
            (DeliveryState::Delivered, _) => span.muted { "Its webhook was delivered." },
            (_, None | Some(AttemptView { code: Some(200..300), .. })) => span.muted { "Its webhook is being sent." },
            (_, Some(latest)) => span {
                span.mark.failed { "webhook failing" } " "
                @if let Some(code) = latest.code { "The receiver answered HTTP " (code) ". " }
                @if let Some(error) = &latest.error { bdi { (sentence(error)) } " " }
                @match delivery.next_attempt_at {
                    Some(due) => { "The next try is " (relative(now.max(due.0), now)) "." },
                    None => "polld has stopped trying.",
                }
            },
        }
    }
}
