//! What a press on one of a job's buttons does.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::buttons::{Button, CANCEL, CANCEL_UPSTREAM, named};
use super::form::parameter;
use super::layout::{self, ErrorPage};
use super::notice::PageNotice;
use super::presses::RecentPresses;
use super::session::own_form;
use super::viewer::Viewer;
use super::{change, job};
use crate::base::id::JobId;
use crate::domain::keywords::ErrorCode;
use crate::service::{Action, Error, Service};
use crate::tenants::{Permission, Principal};
use crate::web::segments::Id;
use crate::web::{Problem, Shared, link};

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
    let typed = parameter(&form, "change");
    let action = act(&web.service, &viewer.caller, id, &button, typed.as_deref().unwrap_or_default());
    match presses.once(&viewer.caller, button.name, &url, action).await {
        Ok(notice) => Ok(notice.show_at(&url)),
        Err(refusal @ (Error::Conflict(_) | Error::Invalid(_))) => {
            let complaint = Some(layout::complaint(&refusal.into()));
            let page = job::page(&web.service, &viewer, id, complaint, 0, typed.as_deref()).await?;
            Ok((StatusCode::CONFLICT, page).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

/// The job may have ended since its page was drawn, so what a cancel did is read from the job afterwards.
async fn act(
    service: &Service,
    caller: &Principal,
    id: JobId,
    button: &Button,
    typed: &str,
) -> Result<PageNotice, Error> {
    let action = (button.action)(change::read(typed)?);
    service.act(caller, id, &action).await?;
    if !matches!(action, Action::Cancel) {
        return Ok(PageNotice::Done(button.done.into()));
    }
    let job = service.details(caller, id).await?;
    let by_request = job.error_code() == Some(ErrorCode::CanceledByClient);
    let ending = job.state.as_str().replace('_', " ");
    Ok(match job.state.can_resume() {
        // Whether the work stops is not known until the upstream has answered.
        false if by_request && job.cancels_upstream => {
            PageNotice::Otherwise("polld has stopped the job, and asks its upstream to cancel the work.".into())
        }
        false if by_request => PageNotice::Done(CANCEL.done.into()),
        false => PageNotice::Otherwise("The upstream had canceled the job already.".into()),
        true if button.name == CANCEL_UPSTREAM.name => PageNotice::Otherwise(CANCEL_UPSTREAM.done.into()),
        true => PageNotice::Otherwise(format!("The job had {ending} already, and stays so. {}", CANCEL_UPSTREAM.done)),
    })
}
