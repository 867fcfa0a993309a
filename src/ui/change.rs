//! The field in which a person changes an ended job before it runs again.

use maud::{Markup, html};
use serde_json::json;

use crate::domain::input::{self, Invalid};
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::JobRequest;
use crate::domain::verdict::advice::{Likeliest, likeliest_in};
use crate::service::JobDetails;

/// `typed` is what a press that was refused had in the field.
pub fn field(job: &JobDetails, typed: Option<&str>) -> Markup {
    let advice = advice(job);
    let text = typed.or(advice.as_deref()).unwrap_or_default();
    html! {
        label {
            span {
                b { "Change" } " "
                span.muted {
                    "JSON that is laid over the job first. "
                    @if advice.is_some() { "This is polld’s best guess: check it against the result." } @else { "Optional." }
                }
            }
            // A new run gets a new field, and a refresh leaves this one alone.
            textarea id={ "change-" (job.run) } name="change" rows=(text.lines().count().clamp(2, 12))
                placeholder=(example(job)) spellcheck="false" autocapitalize="off" data-keep { (text) }
        }
    }
}

pub fn read(typed: &str) -> Result<JobRequest, Invalid> {
    if typed.trim().is_empty() {
        return Ok(JobRequest::default());
    }
    let json = input::document(typed.to_owned().into()).map_err(|why| Invalid::new("change", why.to_string()))?;
    input::read(&json)
}

fn advice(job: &JobDetails) -> Option<String> {
    let Likeliest { place, needs_lists } = likeliest_in(&job.error.as_ref()?.message)?;
    // Which value is a success is for the person to say.
    let lists = if needs_lists { r#", "succeeded": [], "failed": []"# } else { "" };
    Some(format!(r#"{{"status": {{"from": {}{lists}}}}}"#, json!(place)))
}

fn example(job: &JobDetails) -> &'static str {
    match job.error_code() {
        Some(ErrorCode::NoStatus | ErrorCode::AmbiguousStatus) => r#"{"status": {"from": "body.…"}}"#,
        Some(ErrorCode::UnknownStatus) => r#"{"status": {"failed": ["…"]}}"#,
        Some(ErrorCode::SubmitUnknown) => r#"{"remote_id": "…"}"#,
        Some(ErrorCode::NoPollUrl) => r#"{"poll": {"url": "…"}}"#,
        Some(ErrorCode::MaxWait) => r#"{"strategy": {"max_wait": 3600}}"#,
        Some(ErrorCode::MaxAttempts) => r#"{"strategy": {"max_attempts": 100}}"#,
        _ => r#"{"headers": {"Authorization": "…"}}"#,
    }
}
