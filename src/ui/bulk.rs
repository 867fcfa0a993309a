//! The buttons that act on all the jobs that the filters select.

use axum::Extension;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::Response;
use maud::{Markup, html};

use super::form::parameter;
use super::format::{count, sentence};
use super::layout::ErrorPage;
use super::notice::PageNotice;
use super::presses::RecentPresses;
use super::selection::PageFilters;
use super::session::tenants_form;
use super::viewer::Viewer;
use crate::base::time::Time;
use crate::domain::keywords;
use crate::service::{Action, BulkCount, Error, Filter};
use crate::tenants::{Permission, Principal};
use crate::web::Shared;
use crate::web::query::{self, FilterQuery, Query, names};

/// A job's times are set a moment before it is stored, so a page may have missed one that is this many seconds older.
const STORING_TIME: f64 = 0.25;
/// A notice travels in a cookie, which has little room.
const MAX_REASON_BYTES: usize = 250;

struct BulkButton {
    name: &'static str,
    label: &'static str,
    /// Whether the action can do anything for a job in this state, under this filter.
    may_fit: fn(keywords::State, &Filter) -> bool,
    /// What the question and the notice start with, before a number of jobs.
    ask: &'static str,
    done: &'static str,
    caution: fn(&Filter) -> &'static str,
    action: fn() -> Action,
}

const BUTTONS: [BulkButton; 4] = [
    BulkButton {
        name: "resume",
        label: "Resume all",
        may_fit: |state, _| state.can_resume(),
        ask: "Resume",
        done: "Resumed",
        caution: |_| "Those that cannot be resumed are skipped.",
        action: || Action::Resume(Box::default()),
    },
    BulkButton {
        name: "rerun",
        label: "Rerun all",
        may_fit: |state, _| state.has_ended() && state != keywords::State::Succeeded,
        ask: "Rerun",
        done: "Reran",
        caution: |_| "Their upstreams may charge again. Those with no submit, or whose work succeeded or may be running, are skipped.",
        action: || Action::Rerun(Box::default()),
    },
    BulkButton {
        name: "redeliver",
        label: "Redeliver all",
        may_fit: |state, _| state.has_ended(),
        ask: "Redeliver the webhooks of",
        done: "Queued the webhooks of",
        caution: |filter| match filter.delivery {
            Some(_) => "None of them has been delivered yet.",
            None => "Those that were delivered already are sent again too. Filter by Webhook to leave them out.",
        },
        action: || Action::Redeliver,
    },
    BulkButton {
        name: "cancel",
        label: "Cancel all",
        may_fit: |state, filter| !state.has_ended() || state.can_resume() && filter.states.contains(&state),
        ask: "Cancel",
        done: "Canceled the work of",
        caution: |filter| match filter.states.iter().any(|state| state.can_resume()) {
            true => {
                "The work of failed and timed-out jobs is canceled at their upstreams too, so they can never be resumed."
            }
            false => "Their upstreams are told, where a job says how, and they cannot be resumed afterwards.",
        },
        action: || Action::Cancel,
    },
];

impl BulkButton {
    /// The states that the filter selects and the action may fit.
    fn states(&self, filter: &Filter) -> Vec<keywords::State> {
        let states = keywords::State::ALL.iter().copied();
        states.filter(|&state| selects(filter, state) && (self.may_fit)(state, filter)).collect()
    }

    /// The form's field for the number of jobs in this button's question.
    fn count_field(&self) -> String {
        format!("{}_count", self.name)
    }

    fn notice(&self, BulkCount { changed, skipped, reasons }: &BulkCount) -> PageNotice {
        let done = format!("{} {}", self.done, jobs(*changed as i64));
        if *skipped == 0 {
            return if *changed > 0 { PageNotice::Done(done + ".") } else { PageNotice::Otherwise(done + ".") };
        }
        let mut said = format!("{done}, and skipped {}.", count(*skipped as i64));
        for (reason, number) in reasons {
            let reason = sentence(&reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
            said += &format!(" For {}: {reason}", jobs(*number as i64));
        }
        PageNotice::Otherwise(said)
    }
}

fn selects(filter: &Filter, state: keywords::State) -> bool {
    filter.states.is_empty() || filter.states.contains(&state)
}

/// Without the jobs that were registered, or that ended, at `moment` or later.
fn as_of(filter: &Filter, moment: Time) -> Filter {
    let created_before = filter.created_before.map_or(moment, |given| given.min(moment));
    Filter { created_before: Some(created_before), not_finished_since: Some(moment), ..filter.clone() }
}

fn jobs(number: i64) -> String {
    format!("{} {}", count(number), if number == 1 { "job" } else { "jobs" })
}

/// `counts` are of the jobs that the filter would select if it named no states, and were begun at `counted_at`.
pub fn buttons(
    caller: &Principal,
    selection: &PageFilters,
    filter: &Filter,
    counts: &[(keywords::State, i64)],
    counted_at: Time,
) -> Markup {
    let total = counts.iter().filter(|(state, _)| selects(filter, *state)).map(|(_, number)| number).sum();
    let with_reach = |button: &'static BulkButton| {
        let states = button.states(filter);
        (button, counts.iter().filter(|(state, _)| states.contains(state)).map(|(_, number)| number).sum::<i64>())
    };
    let offered = BUTTONS.iter().map(with_reach).filter(|(_, reach)| *reach > 0 && caller.may(Permission::Write));
    html! {
        @if *filter != Filter::default() && total > 0 {
            form #bulk .buttons method="post" action=(selection.without("cursor").url()) {
                b { (jobs(total)) " selected" }
                input type="hidden" name="tenant" value=(caller.tenant_name());
                input type="hidden" name="counted_at" value=(counted_at.0);
                @for (button, reach) in offered {
                    @let question = format!("{} {} with {}?", button.ask, jobs(reach), selection.in_words());
                    input type="hidden" name=(button.count_field()) value=(reach);
                    button.danger[matches!(button.name, "cancel" | "rerun")] id=(button.name) name="press" value=(button.name)
                        data-confirm={ (question) " " ((button.caution)(filter)) } { (button.label) }
                }
            }
        }
    }
}

pub async fn press(
    State(web): Shared,
    Extension(presses): Extension<RecentPresses>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    let form = tenants_form(&web, &viewer, &headers, body).await?;
    let pressed = parameter(&form, "press");
    let button = BUTTONS.into_iter().find(|button| Some(button.name) == pressed.as_deref());
    let button = button.ok_or(Error::NotFound("button"))?;
    let selection = PageFilters::parse(&query.unwrap_or_default());
    let filter = query::selection(&Query::new(Some(&selection.without_paging().query()), &names::<FilterQuery>())?)?;
    let number = |field: &str| parameter(&form, field)?.parse::<i64>().ok().filter(|number| *number >= 0);
    let filter = Filter { states: button.states(&filter), ..filter };
    let (Some(counted_at), Some(agreed), false) =
        (number("counted_at").map(Time), number(&button.count_field()), filter.states.is_empty())
    else {
        return Err(Error::NotFound("button").into());
    };
    let act = async {
        // A job can also join the selection by a resume, or by moving from one active state to another.
        let present = web.service.summary(&viewer.caller, &as_of(&filter, counted_at.plus(-STORING_TIME))).await?;
        if present.iter().map(|(_, number)| number).sum::<i64>() > agreed {
            let why = format!("More than {} match by now, so nothing was done. Look, and press again.", jobs(agreed));
            return Ok(PageNotice::Otherwise(why));
        }
        let counted = web.service.act_on_all(&viewer.caller, &as_of(&filter, counted_at), &(button.action)()).await?;
        Ok(button.notice(&counted))
    };
    let url = selection.url();
    Ok(presses.once(&viewer.caller, button.name, &url, act).await?.show_at(&url))
}
