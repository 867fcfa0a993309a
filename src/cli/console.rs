//! What commands print, and why they stop. Results go to stdout, and everything else to stderr.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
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

/// `None` unless stdout is a terminal.
pub fn terminal_width() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

/// Rows of cells, in aligned columns.
pub fn print_table(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> Result<(), Error> {
    aligned(rows).lines().try_for_each(|line| print(line.trim_end()))
}

/// The same, with each line cut off at a terminal's edge.
pub fn print_table_to_fit(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> Result<(), Error> {
    let width = terminal_width().unwrap_or(usize::MAX);
    aligned(rows).lines().try_for_each(|line| print(&console::truncate_str(line.trim_end(), width, "…")))
}

fn aligned(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let mut table = TabWriter::new(Vec::new());
    for row in rows {
        let line = row.into_iter().map(|cell| clean(&cell)).collect::<Vec<_>>().join("\t");
        writeln!(table, "{line}").expect("writing to memory cannot fail");
    }
    String::from_utf8_lossy(&table.into_inner().expect("writing to memory cannot fail")).into()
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

/// Drawn on stderr if that is a terminal, until it is dropped. With a million jobs it fits 80 columns, and leaves room
/// for a short message that starts with a comma. `done_before` count toward the total, but not toward the rate.
pub fn bar_of(noun: &'static str, done_before: u64, total: u64) -> ProgressBar {
    let template = "{spinner:.cyan} {bar:14.cyan/dim} {human_pos}/{human_len} {prefix}{pace}{wide_msg}";
    let bar = ProgressBar::new(total).with_position(done_before).with_prefix(noun);
    let pace = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let left = state.len().unwrap_or(0).saturating_sub(state.pos());
        out.write_str(&describe_pace(state.pos().saturating_sub(done_before), left, state.elapsed())).ok();
    };
    animated(bar, style(template).with_key("pace", pace))
}

/// Jobs end in bursts, so the rate is that since the start.
fn describe_pace(done: u64, left: u64, elapsed: Duration) -> String {
    if done == 0 || elapsed < Duration::from_secs(1) {
        return String::new();
    }
    let per_second = done as f64 / elapsed.as_secs_f64();
    let rate = match per_second {
        10.0.. => format!("{}/s", HumanCount(per_second as u64)),
        1.0.. => format!("{per_second:.1}/s"),
        0.02.. => format!("{:.0}/min", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    };
    format!(", {rate}, {:#} left", HumanDuration(Duration::from_secs_f64(left as f64 / per_second)))
}

pub fn bar_of_bytes(total: u64) -> ProgressBar {
    animated(ProgressBar::new(total), style("{spinner:.cyan} {bar:30.cyan/dim} {bytes}/{total_bytes}, {eta} left"))
}

/// Such as `1.20 GiB of 3.00 GiB, 85.00 MiB/s, 22s left`.
pub fn describe_transfer(bytes: u64, total: Option<u64>, per_second: u64) -> String {
    let mut text = HumanBytes(bytes).to_string();
    text.extend(total.map(|total| format!(" of {}", HumanBytes(total))));
    if per_second > 0 {
        let time_left = |total: u64| Duration::from_secs(total.saturating_sub(bytes).div_ceil(per_second));
        text += &format!(", {}/s", HumanBytes(per_second));
        text.extend(total.map(|total| format!(", {:#} left", HumanDuration(time_left(total)))));
    }
    text
}

/// For work of unknown length.
pub fn spinner() -> ProgressBar {
    animated(ProgressBar::new_spinner(), style("{spinner:.cyan} {elapsed_precise:.dim} {wide_msg}"))
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

fn animated(bar: ProgressBar, style: ProgressStyle) -> ProgressBar {
    if !bar.is_hidden() {
        bar.set_style(style);
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_is_given_in_a_unit_that_suits_it() {
        for (done, left, seconds, expected) in [
            (0, 9, 60, ""),
            (30_000, 90_000, 20, ", 1,500/s, 60s left"),
            (5, 1500, 2, ", 2.5/s, 10m left"),
            (6, 1800, 60, ", 6/min, 5h left"),
        ] {
            assert_eq!(describe_pace(done, left, Duration::from_secs(seconds)), expected);
        }
    }

    #[test]
    fn a_terminal_gets_lines_and_no_commands() {
        assert_eq!(for_terminal("a\tb\r\n\x1b[2J\u{9b}é"), "a\tb\n\u{fffd}[2J\u{fffd}é\n");
    }
}
