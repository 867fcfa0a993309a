//! What commands print, and why they stop. Results go to stdout, and everything else to stderr.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tabwriter::TabWriter;

use crate::base::text::clean;
use crate::domain::keywords::State;

/// A flag or a job is wrong, or the server refused or could not be reached.
pub const REFUSED: u8 = 2;
pub const INTERRUPTED: u8 = 130;

/// Why a command cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadInput(String),
    #[error("{detail}")]
    Refused { status: u16, detail: String },
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    CannotWrite(String),
    #[error("stdout is closed")]
    StdoutClosed,
}

impl Error {
    pub fn report(self) -> ExitCode {
        let status = match self {
            // A reader such as `head` has had all that it wants.
            Error::StdoutClosed => return ExitCode::SUCCESS,
            Error::CannotWrite(_) => ExitCode::FAILURE,
            _ => REFUSED.into(),
        };
        say(&format!("polld: {self}"));
        status
    }
}

pub fn exit_status(ending: State) -> ExitCode {
    ExitCode::from(match ending {
        State::Succeeded => 0,
        State::Canceled => 3,
        State::TimedOut => 124,
        _ => 1,
    })
}

/// One line on stderr.
pub fn say(line: &str) {
    io::stderr().write_all(format!("{}\n", clean(line)).as_bytes()).ok();
}

/// One line on stdout. A terminal gets it without the characters that it would act on.
pub fn print(line: &str) -> Result<(), Error> {
    let text = if io::stdout().is_terminal() { for_terminal(line) } else { format!("{line}\n") };
    written(io::stdout().write_all(text.as_bytes()))
}

/// JSON has line breaks only between its tokens, so it loses nothing with them.
pub fn print_json(json: &str) -> Result<(), Error> {
    print(&json.replace(['\r', '\n'], ""))
}

/// Rows of cells, in aligned columns.
pub fn print_table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Result<(), Error> {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        written(writeln!(table, "{}", row.map(|cell| clean(&cell)).join("\t")))?;
    }
    let aligned = table.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&aligned).lines().try_for_each(|line| print(line.trim_end()))
}

pub fn written(outcome: io::Result<()>) -> Result<(), Error> {
    outcome.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::StdoutClosed,
        _ => Error::CannotWrite(format!("cannot write to stdout: {error}")),
    })
}

/// Whole lines, without any other control character but tabs.
pub fn for_terminal(text: &str) -> String {
    let mut shown = String::with_capacity(text.len() + 1);
    for line in text.lines() {
        for character in line.chars() {
            match character {
                '\t' | ' '..='~' => shown.push(character),
                other => shown.push_str(&clean(other.encode_utf8(&mut [0; 4]))),
            }
        }
        shown.push('\n');
    }
    shown
}

/// Drawn on stderr if that is a terminal, until it is dropped.
pub fn bar_of_jobs(total: u64) -> ProgressBar {
    animated(ProgressBar::new(total), "{spinner:.cyan} {bar:30.cyan/dim} {human_pos}/{human_len} jobs {wide_msg}")
}

pub fn bar_of_bytes(total: u64) -> ProgressBar {
    animated(ProgressBar::new(total), "{spinner:.cyan} {bar:30.cyan/dim} {bytes}/{total_bytes}, {eta} left")
}

/// For work of unknown length.
pub fn spinner() -> ProgressBar {
    animated(ProgressBar::new_spinner(), "{spinner:.cyan} {elapsed_precise:.dim} {wide_msg}")
}

fn animated(bar: ProgressBar, template: &str) -> ProgressBar {
    if !bar.is_hidden() {
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_lines_and_no_commands() {
        assert_eq!(for_terminal("a\tb\r\n\x1b[2J\u{9b}é"), "a\tb\n\u{fffd}[2J\u{fffd}é\n");
    }
}
