//! What a run says on stderr: a bar on a terminal, a line for each row elsewhere, and at the end a summary.

use std::cell::RefCell;

use indexmap::IndexMap;
use indicatif::{HumanCount, ProgressBar};

use super::rows::TableRows;
use super::standing::{RowProblem, RowStanding};
use crate::cli::console::{bar_of, say};
use crate::cli::tally::MessageTally;

/// A terminal is told of this many different errors as they come, so that a mistake can be stopped early.
const ERRORS_SHOWN_AT_ONCE: usize = 3;
const ERRORS_SHOWN_AT_END: usize = 10;

pub struct RunScreen<'a> {
    rows: &'a TableRows,
    bar: ProgressBar,
    errors: RefCell<MessageTally>,
    not_retried: RefCell<MessageTally>,
}

/// A write's error names its file, which would keep equal causes apart.
fn gist(problem: &RowProblem) -> String {
    let cause = problem.message.strip_prefix("cannot write ").and_then(|rest| rest.rsplit_once(": "));
    format!("{}: {}", problem.code, cause.map_or(&*problem.message, |(_, cause)| cause))
}

pub fn rows_counted(count: usize) -> String {
    format!("{} row{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

impl<'a> RunScreen<'a> {
    /// `ended` of the `count` rows ended in an earlier run.
    pub fn new(rows: &'a TableRows, ended: usize, count: usize) -> RunScreen<'a> {
        let (errors, not_retried) = Default::default();
        RunScreen { rows, bar: bar_of("rows", ended as u64, count as u64), errors, not_retried }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| say(line));
    }

    pub fn rows_ended(&self) -> u64 {
        self.bar.position()
    }

    pub fn show_ending(&self, row: usize, standing: &RowStanding, is_from_earlier_run: bool) {
        if let Some(gist) = standing.problem().map(gist) {
            let errors = &mut self.errors.borrow_mut();
            let is_news = errors.add(self.rows.location(row), &gist) && !is_from_earlier_run;
            if is_news && !self.bar.is_hidden() && errors.distinct() <= ERRORS_SHOWN_AT_ONCE {
                self.say(&format!("{}: {gist}", self.rows.title(row)));
            }
            self.bar.set_message(format!(", {} failed", HumanCount(errors.total())));
        }
        if is_from_earlier_run {
            return;
        }
        self.bar.inc(1);
        if self.bar.is_hidden() {
            let code = standing.problem().map(|problem| format!(", {}", problem.code)).unwrap_or_default();
            say(&format!("{}: {}{code}", self.rows.title(row), standing.state_word()));
        }
    }

    pub fn note_not_retried(&self, row: usize, why: &str) {
        self.not_retried.borrow_mut().add(self.rows.location(row), &format!("not run again: {why}"));
    }

    pub fn end_bar(&self) {
        self.bar.finish_and_clear();
    }

    /// Each error once, and then how many rows are in each state.
    pub fn summarize(&self, standings: &[RowStanding]) {
        for tally in [&self.errors, &self.not_retried] {
            tally.borrow().lines(ERRORS_SHOWN_AT_END).iter().for_each(|line| say(line));
        }
        let mut counts: IndexMap<&str, u64> = IndexMap::from([("succeeded", 0)]);
        for standing in standings {
            let is_unsaved = standing.trouble.is_some() && standing.job.is_some();
            *counts.entry(if is_unsaved { "not saved" } else { standing.state_word() }).or_default() += 1;
        }
        let counts: Vec<_> = counts.iter().map(|(word, count)| format!("{} {word}", HumanCount(*count))).collect();
        say(&format!("{}: {}", rows_counted(standings.len()), counts.join(", ").replace('_', " ")));
    }
}
