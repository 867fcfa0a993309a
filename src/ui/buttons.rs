//! A job's buttons: which fit it, and what a press does.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::layout::{self, ErrorPage};
use super::notice::Notice;
use super::presses::RecentPresses;
use super::session::{Viewer, own_form};
use super::{job, parameter};
use crate::base::id::JobId;
use crate::domain::job::Resume;
use crate::domain::job::progress::Progress;
use crate::domain::keywords::ErrorCode;
use crate::service::{Action, Error, Remedies, Service};
use crate::tenants::{Permission, Principal};
use crate::web::segments::Id;
use crate::web::{Problem, Shared, link};

pub struct Button {
    name: &'static str,
    label: &'static str,
    /// Asked first, where a press cannot be undone.
    question: Option<&'static str>,
    done: &'static str,
    action: fn() -> Action,
}

const POLL: Button = Button {
    name: "poll",
    label: "Poll now",
    question: None,
    done: "The next request was brought forward. The upstream’s pauses and limits still hold.",
    action: || Action::PollNow,
};
const RESUME: Button = Button {
    name: "resume",
    label: "Resume",
    question: None,
    done: "The job was resumed, with fresh budgets.",
    action: || Action::Resume(Box::default()),
};
const RESUBMIT: Button = Button {
    name: "resubmit",
    label: "Submit again",
    question: Some("Send this job’s submit again? The upstream did not take it before."),
    done: "The submit was queued again.",
    action: || Action::Resume(Box::new(Resume { resubmit: true, ..Resume::default() })),
};
const REDELIVER: Button = Button {
    name: "redeliver",
    label: "Redeliver webhook",
    question: None,
    done: "The webhook was queued again.",
    action: || Action::Redeliver,
};
const CANCEL: Button = Button {
    name: "cancel",
    label: "Cancel",
    question: Some("Cancel this job? It cannot be resumed afterwards."),
    done: "The job was canceled.",
    action: || Action::Cancel,
};
const CANCEL_UPSTREAM: Button = Button {
    name: "cancel-upstream",
    label: "Cancel upstream",
    done: "The job’s cancel request was queued for the upstream.",
    ..CANCEL
};

fn named(name: Option<String>) -> Option<Button> {
    [POLL, RESUME, RESUBMIT, REDELIVER, CANCEL, CANCEL_UPSTREAM]
        .into_iter()
        .find(|button| Some(button.name) == name.as_deref())
}

pub async fn fitting(
    service: &Service,
    caller: &Principal,
    id: JobId,
    progress: &Progress,
    has_webhook: bool,
) -> Result<Markup, Error> {
    if !caller.may(Permission::Write) {
        return Ok(html! {});
    }
    let Remedies { can_resume, can_resubmit, can_cancel_upstream } =
        if progress.state().can_resume() { service.remedies(caller, id).await? } else { Remedies::default() };
    let is_active = !progress.state().has_ended();
    let buttons = [
        (POLL, is_active && !progress.is_queued()),
        (RESUME, can_resume),
        (RESUBMIT, can_resubmit),
        (REDELIVER, has_webhook),
        (CANCEL, is_active),
        (CANCEL_UPSTREAM, can_cancel_upstream),
    ];
    Ok(html! {
        form.buttons method="post" action={ (link("/ui/jobs/")) (id) } {
            @for (Button { name, label, question, .. }, _) in buttons.into_iter().filter(|(_, fits)| *fits) {
                button.danger[question.is_some()] id=(name) name="press" value=(name) data-confirm=[question] {
                    (label)
                }
            }
        }
    })
}

pub async fn press(
    State(web): Shared,
    Extension(presses): Extension<RecentPresses>,
    viewer: Viewer,
    id: Result<Id, Problem>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    viewer.caller.tenant_for(Permission::Write)?;
    let form = own_form(&web, &headers, body).await?;
    let Id(id) = id?;
    let button = named(parameter(&form, "press")).ok_or(Error::NotFound("button"))?;
    let url = link(format!("/ui/jobs/{id}"));
    match presses.once(&viewer.caller, button.name, &url, act(&web.service, &viewer.caller, id, &button)).await {
        Ok(notice) => Ok(notice.show_at(&url)),
        Err(refusal @ (Error::Conflict(_) | Error::Invalid(_))) => {
            let page = job::page(&web.service, &viewer, id, Some(layout::complaint(&refusal.into())), 0).await?;
            Ok((StatusCode::CONFLICT, page).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

/// The job may have ended since its page was drawn, so what a cancel did is read from the job afterwards.
async fn act(service: &Service, caller: &Principal, id: JobId, button: &Button) -> Result<Notice, Error> {
    let action = (button.action)();
    service.act(caller, id, &action).await?;
    if !matches!(action, Action::Cancel) {
        return Ok(Notice::Done(button.done.into()));
    }
    let progress = service.progress(caller, id).await?;
    let by_request = progress.error().is_some_and(|error| error.code == ErrorCode::CanceledByClient);
    let ending = progress.state().as_str().replace('_', " ");
    Ok(match progress.state().can_resume() {
        // Whether the work stops is not known until the upstream has answered.
        false if by_request && progress.upstream_cancel().is_some() => {
            Notice::Otherwise("polld has stopped the job, and asks its upstream to cancel the work.".into())
        }
        false if by_request => Notice::Done(CANCEL.done.into()),
        false => Notice::Otherwise("The upstream had canceled the job already.".into()),
        true if button.name == CANCEL_UPSTREAM.name => Notice::Otherwise(CANCEL_UPSTREAM.done.into()),
        true => Notice::Otherwise(format!("The job had {ending} already, and stays so. {}", CANCEL_UPSTREAM.done)),
    })
}
