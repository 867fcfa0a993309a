//! Progress on stderr: a live line on a terminal, and a plain line for each request elsewhere.

use std::io::Write;

use indicatif::ProgressBar;

use crate::cli::console::spinner;
use crate::cli::follow::{Follower, describe_standing, describe_step};
use crate::domain::job::history::Step;
use crate::domain::job::progress::Progress;
use crate::domain::keywords::{Phase, Verdict};

pub struct Screen {
    /// Until the job ends, and only on a terminal.
    live: Option<ProgressBar>,
    latest: Option<(Phase, Verdict, Option<String>)>,
}

impl Screen {
    pub fn new() -> Screen {
        Screen { live: Some(spinner()).filter(|bar| !bar.is_hidden()), latest: None }
    }

    pub fn say(&self, line: &str) {
        let write = || drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
        match &self.live {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// The live line stands for a step that only repeats the one before, unless it is a failure.
    pub fn show(&mut self, job: &Follower, progress: &Progress, steps: &[Step]) {
        if let Some(bar) = &self.live {
            bar.set_message(describe_standing(progress, job.service.clock.now()));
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
