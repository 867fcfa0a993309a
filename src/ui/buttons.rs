//! A job's buttons, and which of them fit it.

use maud::{Markup, html};

use super::change;
use crate::domain::job::{Rerun, Resume};
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::JobRequest;
use crate::service::{Action, Error, JobDetails, Remedies, Service};
use crate::tenants::{Permission, Principal};
use crate::web::link;

pub struct Button {
    pub name: &'static str,
    label: &'static str,
    /// Asked first, where a press cannot be undone.
    question: Option<&'static str>,
    pub done: &'static str,
    /// It is given what the field for a change holds.
    pub action: fn(JobRequest) -> Action,
}

const POLL: Button = Button {
    name: "poll",
    label: "Poll now",
    question: None,
    done: "The next request was brought forward. The upstream’s pauses and limits still hold.",
    action: |_| Action::PollNow,
};
const RESUME: Button = Button {
    name: "resume",
    label: "Resume",
    question: None,
    done: "The job was resumed, with fresh budgets.",
    action: |overlay| Action::Resume(Box::new(Resume { overlay, resubmit: false })),
};
const RESUBMIT: Button = Button {
    name: "resubmit",
    label: "Submit again",
    question: Some("Send this job’s submit again? The upstream did not take it before."),
    done: "The submit was queued again.",
    action: |overlay| Action::Resume(Box::new(Resume { overlay, resubmit: true })),
};
const RERUN: Button = Button {
    name: "rerun",
    label: "Rerun",
    question: Some("Start this job’s work anew? The upstream may charge for it again."),
    done: "The job was queued to start anew.",
    action: |change| Action::Rerun(Box::new(Rerun { change, ..Rerun::default() })),
};
const REDELIVER: Button = Button {
    name: "redeliver",
    label: "Redeliver webhook",
    question: None,
    done: "The webhook was queued again.",
    action: |_| Action::Redeliver,
};
pub const CANCEL: Button = Button {
    name: "cancel",
    label: "Cancel",
    question: Some("Cancel this job? It cannot be resumed afterwards."),
    done: "The job was canceled.",
    action: |_| Action::Cancel,
};
pub const CANCEL_UPSTREAM: Button = Button {
    name: "cancel-upstream",
    label: "Cancel upstream",
    done: "The job’s cancel request was queued for the upstream.",
    ..CANCEL
};

pub fn named(name: Option<String>) -> Option<Button> {
    [POLL, RESUME, RESUBMIT, RERUN, REDELIVER, CANCEL, CANCEL_UPSTREAM]
        .into_iter()
        .find(|button| Some(button.name) == name.as_deref())
}

/// The buttons that fit a job.
#[derive(Default)]
pub struct Fitting {
    pub in_heading: Markup,
    /// Those that begin a new run, with the field for a change.
    pub new_run: Markup,
}

/// `typed` is what a press that was refused had in the field for a change.
pub async fn fitting(
    service: &Service,
    caller: &Principal,
    job: &JobDetails,
    has_webhook: bool,
    typed: Option<&str>,
) -> Result<Fitting, Error> {
    if !caller.may(Permission::Write) {
        return Ok(Fitting::default());
    }
    let is_active = !job.state.has_ended();
    let Remedies { can_resume, can_resubmit, can_rerun, can_cancel_upstream } =
        if job.error.is_some() { service.remedies(caller, job.id).await? } else { Remedies::default() };
    // Such a job has something to poll once the change names its work.
    let may_be_named =
        !job.cancels_upstream && matches!(job.error_code(), Some(ErrorCode::SubmitUnknown | ErrorCode::NoPollUrl));
    let in_heading = [
        (POLL, is_active && !job.is_queued),
        (REDELIVER, has_webhook),
        (CANCEL, is_active),
        (CANCEL_UPSTREAM, can_cancel_upstream),
    ];
    let new_run = [(RESUME, can_resume || may_be_named), (RESUBMIT, can_resubmit), (RERUN, can_rerun)];
    let url = link(format!("/ui/jobs/{}", job.id));
    Ok(Fitting {
        in_heading: html! { form.buttons method="post" action=(url) { (row(&in_heading)) } },
        new_run: html! {
            @if new_run.iter().any(|(_, fits)| *fits) {
                form #new-run .card.padded method="post" action=(url) {
                    (change::field(job, typed))
                    .buttons {
                        (row(&new_run))
                        @if can_resume && can_rerun {
                            span.muted { "Resume asks after the same work again. Rerun starts it anew." }
                        }
                    }
                }
            }
        },
    })
}

fn row(buttons: &[(Button, bool)]) -> Markup {
    html! {
        @for (Button { name, label, question, .. }, _) in buttons.iter().filter(|(_, fits)| *fits) {
            button.danger[question.is_some()] id=(name) name="press" value=(name) data-confirm=[question] { (label) }
        }
    }
}
