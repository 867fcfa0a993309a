//! Progress on stderr: a live line on a terminal, and a plain line for each request elsewhere.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::cli::console::{describe_transfer, spinner};
use crate::cli::follow::Follower;
use crate::cli::words::{describe_standing, describe_step};
use crate::domain::keywords::{Phase, State, Verdict};
use crate::domain::view::{DownloadingView, StepView};
use crate::service::JobDetails;

/// Each look at the downloads reads the whole job, with the list of its parts.
const LOOK_AT_DOWNLOADS_EVERY: Duration = Duration::from_millis(500);

pub struct Screen {
    /// Until the job ends, and only on a terminal.
    live: Option<ProgressBar>,
    latest: Option<(Phase, Verdict, Option<String>)>,
    downloading: Option<DownloadingView>,
    next_look: Instant,
}

impl Screen {
    pub fn new() -> Screen {
        Screen {
            live: Some(spinner()).filter(|bar| !bar.is_hidden()),
            latest: None,
            downloading: None,
            next_look: Instant::now(),
        }
    }

    pub fn say(&self, line: &str) {
        let write = || drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
        match &self.live {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Finds how far the job's downloads are, for the live line.
    pub async fn look_at_downloads(&mut self, job: &Follower<'_>, details: &JobDetails) {
        if self.live.is_none() || details.state != State::Fetching {
            self.downloading = None;
        } else if Instant::now() >= self.next_look {
            let view = job.service.job(&job.caller, job.id, Duration::ZERO).await;
            self.downloading = view.ok().and_then(|view| view.downloading);
            self.next_look = Instant::now() + LOOK_AT_DOWNLOADS_EVERY;
        }
    }

    /// The live line stands for a step that only repeats the one before, unless it is a failure.
    pub fn show(&mut self, job: &Follower, details: &JobDetails, steps: &[StepView]) {
        if let Some(bar) = &self.live {
            let mut standing = describe_standing(details, job.service.clock.now());
            if let Some(DownloadingView { bytes, total_bytes, bytes_per_second, .. }) = self.downloading {
                standing += &format!(", {}", describe_transfer(bytes, total_bytes, bytes_per_second));
            }
            bar.set_message(standing);
        }
        for step in steps {
            let gist = Some((step.phase, step.verdict, step.status.clone()));
            let is_routine = matches!(step.verdict, Verdict::Pending | Verdict::Succeeded) && gist == self.latest;
            if self.live.is_none() || !is_routine {
                self.say(&describe_step(job.id, step));
            }
            self.latest = gist;
        }
    }

    pub fn end_live_line(&mut self) {
        if let Some(bar) = self.live.take() {
            bar.finish_and_clear();
        }
    }
}
