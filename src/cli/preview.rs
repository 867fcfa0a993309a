//! `polld preview`: plays a job against scripted replies, as `POST /v1/jobs/preview` does.

use std::path::PathBuf;
use std::process::ExitCode;

use super::console::{Error, print, print_json, print_table, say};
use super::wait::ReachFlags;
use super::words::{counted, span};
use super::{files, scratch};
use crate::base::text::clean;
use crate::domain::input;
use crate::domain::preview::{Preview, PreviewRequest};
use crate::domain::view::StepView;
use crate::service::Service;
use crate::tenants::{DEFAULT_TENANT, Principal};

/// What `callback_url` starts with. Nothing is sent to it.
const PUBLIC_URL: &str = "https://polld.example";

#[derive(clap::Args)]
pub struct PreviewFlags {
    /// {"job": …, "replies": […]} as JSON or YAML, or - for JSON on stdin
    file: PathBuf,
    /// Print the preview as one JSON object, with each request in full
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reach: ReachFlags,
}

pub async fn run(flags: PreviewFlags) -> Result<ExitCode, Error> {
    let in_file = |why: String| Error::BadInput(format!("{}: {why}", flags.file.display()));
    let request = files::read_one(&flags.file).map_err(in_file)?;
    let request: PreviewRequest = input::read(&request).map_err(|invalid| in_file(invalid.to_string()))?;
    if request.job.credential.is_some() {
        return Err(in_file("job.credential: only a server stores credentials; leave it out here".into()));
    }
    let mut reach = flags.reach.0;
    reach.public_url = PUBLIC_URL.parse().ok();
    let _folder = scratch::database(&mut reach).map_err(Error::CannotWrite)?;
    let settings = reach.service_settings().map_err(Error::BadInput)?;
    let service = Service::start(settings).await.map_err(|error| Error::CannotWrite(error.to_string()))?;
    let played = service.preview(&Principal::trusted(DEFAULT_TENANT), request).await;
    service.drain().await;
    service.close().await;
    let preview = played.map_err(|error| in_file(error.to_string()))?;
    if flags.json {
        print_json(&serde_json::to_string(&preview).expect("a preview is plain JSON"))?;
    } else {
        print_for_people(preview)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_for_people(preview: Preview) -> Result<(), Error> {
    let row = |step: StepView| {
        [
            span(step.time.unwrap_or_default()),
            step.phase.to_string(),
            format!("{} {}", step.method.unwrap_or_default(), step.url),
            step.code.map(|code| code.to_string()).unwrap_or_default(),
            step.verdict.to_string(),
            step.reason,
        ]
    };
    let heading = ["TIME", "PHASE", "REQUEST", "CODE", "VERDICT", "WHY"].map(String::from);
    print_table([heading].into_iter().chain(preview.steps.into_iter().map(row)))?;
    let why = preview.error.map(|error| format!(": {}: {}", error.code, error.message)).unwrap_or_default();
    let polls = counted(preview.attempts, "poll");
    print(&clean(&format!("{} after {polls} in {}{why}", preview.state, span(preview.elapsed))))?;
    if let Some(output) = preview.output {
        print(&format!("output: {}", output.text()))?;
    }
    for warning in preview.warnings.into_iter().flatten() {
        say(&format!("warning: {}: {}", warning.field, warning.message));
    }
    Ok(())
}
