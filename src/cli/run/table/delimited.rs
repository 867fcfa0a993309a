//! CSV and TSV: finds the header and the separator, and reads the rows under them.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord};
use regex::Regex;

use super::{Table, check_columns, folded, line_breaks};

/// Titles and notes above the header may take this many lines.
const MOST_LINES_ABOVE_HEADER: usize = 1000;

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    has_quotes: bool,
}

/// A line that may be the header.
struct Header {
    separator: u8,
    line: u32,
    /// Where the line starts in the text.
    start: usize,
    columns: Vec<String>,
    /// How many of the wanted columns it lacks.
    missing: usize,
}

/// Reads records, and knows where each one stands.
struct Records<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    record: StringRecord,
    line: u32,
    start: usize,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, first_line: u32, dialect: Dialect) -> Records<'a> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(dialect.separator).quoting(dialect.has_quotes);
        let reader = builder.from_reader(text.as_bytes());
        Records { text, reader, record: StringRecord::new(), line: first_line, start: 0 }
    }

    /// Moves to the next record, and gives it as it was written.
    fn advance(&mut self) -> Option<&'a str> {
        let from = self.reader.position().byte() as usize;
        // Reading valid text from memory cannot fail.
        self.reader.read_record(&mut self.record).ok().filter(|has_read| *has_read)?;
        // The reader's own line numbers count neither the empty lines before a record nor bare carriage returns.
        let end = self.reader.position().byte() as usize;
        let written = self.text[from..end].trim_start_matches(['\r', '\n']);
        let start = end - written.len();
        self.line += line_breaks(&self.text[self.start..start]);
        self.start = start;
        Some(written)
    }
}

pub fn read(text: &str, is_named_tsv: bool, wanted: &[String]) -> Result<Table, String> {
    // Excel takes such a first line for the separator.
    let separators = match text.lines().next().and_then(|line| line.strip_prefix("sep=")).map(str::as_bytes) {
        Some(declared @ [_]) => declared,
        _ if is_named_tsv => b"\t,;",
        _ => b",;\t",
    };
    let mut headers: Vec<_> = separators.iter().filter_map(|separator| best_header(text, *separator, wanted)).collect();
    let rank = |header: &Header| (header.rank(wanted), Reverse(header.columns.len()));
    headers.sort_by_key(rank);
    let best = headers.first().ok_or("it is empty")?;
    check_columns(&best.columns, wanted).map_err(|why| format!("the header on line {} has {why}", best.line))?;

    // A header of one column shows no separator, so the one that fits the rows is taken.
    let mut first_fault = None;
    for header in headers.iter().filter(|header| rank(header) == rank(best)) {
        // Some spreadsheets put no quotes around the cells of a TSV file, so a quote there is part of the text.
        let may_lack_quotes = header.separator == b'\t' && (is_named_tsv || header.columns.len() > 1);
        for has_quotes in [true, false].into_iter().filter(|has_quotes| *has_quotes || may_lack_quotes) {
            match read_rows(text, header, Dialect { separator: header.separator, has_quotes }) {
                Ok(table) => return Ok(table),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
    }
    Err(first_fault.unwrap_or_default())
}

impl Header {
    /// The least is the likeliest. Where no wanted column tells, a line of one cell is taken for a title.
    fn rank(&self, wanted: &[String]) -> (usize, bool, u32) {
        let is_telling = self.missing < wanted.len();
        let is_title = !is_telling && self.columns.iter().filter(|column| !column.trim().is_empty()).count() < 2;
        (self.missing, is_title, self.line)
    }
}

fn best_header(text: &str, separator: u8, wanted: &[String]) -> Option<Header> {
    let mut records = Records::new(text, 1, Dialect { separator, has_quotes: true });
    let folded_wanted: Vec<_> = wanted.iter().map(|name| folded(name)).collect();
    let mut best: Option<Header> = None;
    for _ in 0..=MOST_LINES_ABOVE_HEADER {
        if records.advance().is_none() {
            break;
        }
        let names: Vec<_> = records.record.iter().map(folded).collect();
        if names.iter().all(String::is_empty) {
            continue;
        }
        let header = Header {
            separator,
            line: records.line,
            start: records.start,
            columns: records.record.iter().map(String::from).collect(),
            missing: folded_wanted.iter().filter(|name| !names.contains(name)).count(),
        };
        if let (0, false, _) = header.rank(wanted) {
            return Some(header);
        }
        best = best.into_iter().chain([header]).min_by_key(|header| header.rank(wanted));
    }
    best
}

fn read_rows(text: &str, header: &Header, dialect: Dialect) -> Result<Table, String> {
    let mut records = Records::new(&text[header.start..], header.line, dialect);
    let mut table = Table { columns: header.columns.clone(), separator: Some(dialect.separator), ..Table::default() };
    let (width, well_quoted) = (table.columns.len(), well_quoted(dialect.separator));
    while let Some(written) = records.advance() {
        let (line, record) = (records.line, &records.record);
        // The reader would drop such quotes, or take all the lines after them into one cell.
        if dialect.has_quotes && written.contains('"') && !well_quoted.is_match(written) {
            return Err(format!(
                "line {line} has a cell that starts with a quote and does not end with one; put quotes around the \
                 whole cell, and double those inside it"
            ));
        }
        if record.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "line {line} has {} cells, and the header {width}; put quotes around a cell that holds {:?}, or name \
                 the column",
                record.len(),
                char::from(dialect.separator),
            ));
        }
        if line > header.line {
            table.push(line, record.iter().take(width))?;
        }
    }
    Ok(table)
}

fn well_quoted(separator: u8) -> Regex {
    let separator = regex::escape(&char::from(separator).to_string());
    let cell = format!(r#"(?:"(?:[^"]|"")*"|[^"{separator}][^{separator}]*|)"#);
    Regex::new(&format!(r"^{cell}(?:{separator}{cell})*[\r\n]*$")).expect("it is valid")
}
