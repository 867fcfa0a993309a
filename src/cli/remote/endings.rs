//! The line for each job that has ended, in `polld jobs follow` and `download`.

use super::Format;
use super::received::Received;
use crate::base::text::excerpt;
use crate::cli::console::{Error, say};
use crate::cli::tally::MessageTally;
use crate::cli::words::describe_latest;
use crate::domain::view::JobView;

#[derive(clap::Args)]
pub struct LabelFlag {
    /// Show this label's value beside each job
    #[arg(long, value_name = "NAME")]
    show_label: Option<String>,
}

impl LabelFlag {
    pub fn heading(&self) -> Option<String> {
        self.show_label.as_ref().map(|name| name.to_uppercase())
    }

    pub fn of(&self, job: &JobView) -> Option<String> {
        self.show_label.as_ref().map(|name| job.label(name).map_or("-".into(), excerpt))
    }
}

pub struct Endings {
    format: Format,
    label: LabelFlag,
    errors: MessageTally,
}

impl Endings {
    pub fn new(format: Format, label: LabelFlag) -> Endings {
        Endings { format, label, errors: MessageTally::default() }
    }

    /// An error that an earlier job had is shown by its code alone.
    pub fn print(&mut self, job: &Received<JobView>) -> Result<(), Error> {
        self.format.print(job, |job| {
            let latest = match &job.error {
                Some(error) if !self.errors.add("", &format!("{}: {}", error.code, error.message)) => {
                    excerpt(&error.code)
                }
                _ => describe_latest(job),
            };
            let label = self.label.of(job).map(|value| value + "  ").unwrap_or_default();
            format!("{}  {label}{:<10}  {latest}", job.id, job.state.as_str()).trim_end().into()
        })
    }

    pub fn say_repeats(&self) {
        self.errors.repeats().for_each(|line| say(&line));
    }
}
