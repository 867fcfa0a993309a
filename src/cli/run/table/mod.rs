//! A table as people save it.

mod delimited;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use indicatif::HumanCount;
use unicode_normalization::UnicodeNormalization;

use crate::base::text::{excerpt, suggest};
use crate::domain::input::compact;
use crate::formats::json::{Json, Kind};

/// As many as a sheet of Excel has.
const MAX_ROWS: usize = 1 << 20;
const MAX_BYTES: u64 = 1 << 30;
/// Each row of JSON Lines has a cell for every member that any row before it had.
const MAX_JSON_MEMBERS: usize = 250;
/// How the files of Excel, Numbers and LibreOffice begin: as ZIP archives, or as the older compound documents.
const WORKBOOK_STARTS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];
const NOT_A_TABLE: &str = "it is a workbook; save the sheet as CSV (in Excel, File > Save As > CSV UTF-8)";

#[derive(Default)]
pub struct Table {
    /// The header's cells, as they were written.
    pub columns: Vec<String>,
    /// `None` for JSON Lines, whose cells are JSON.
    pub separator: Option<u8>,
    /// It had a BOM, or another encoding than UTF-8, so whatever wrote it needs a BOM to read UTF-8.
    pub needs_bom: bool,
    /// All the cells, one after another.
    text: String,
    cell_ends: Vec<u32>,
    rows: Vec<RowStart>,
}

struct RowStart {
    line: u32,
    first_cell: u32,
}

/// The same for names that differ in case, in their spaces and line breaks, or in how an accent is encoded.
pub fn folded(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().nfc().collect()
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

pub fn is_json_lines(path: &Path) -> bool {
    has_extension(path, &["jsonl", "ndjson"])
}

impl Table {
    /// `wanted` are the columns that it must have, by which its header is found.
    pub fn read(path: &Path, encoding: Option<&'static Encoding>, wanted: &[String]) -> Result<Table, String> {
        if has_extension(path, &["numbers"]) {
            return Err(NOT_A_TABLE.into());
        }
        let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
        let too_large = || format!("it may be at most {} MiB; split it", MAX_BYTES >> 20);
        let stated = file.metadata().map_or(0, |found| found.len());
        if stated > MAX_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(stated as usize + 1);
        if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > MAX_BYTES {
            return Err(too_large());
        }
        Table::parse(&bytes, path, encoding, wanted)
    }

    fn parse(bytes: &[u8], path: &Path, given: Option<&'static Encoding>, wanted: &[String]) -> Result<Table, String> {
        if WORKBOOK_STARTS.iter().any(|start| bytes.starts_with(start)) {
            return Err(NOT_A_TABLE.into());
        }
        let (text, encoding, is_broken) = given.unwrap_or(UTF_8).decode(bytes);
        let line_of = |character| text.find(character).map(|at| 1 + line_breaks(&text[..at]));
        if let Some(line) = line_of('\0') {
            return Err(format!("line {line} is not text; save it as CSV UTF-8, or give --encoding utf-16le"));
        }
        if is_broken {
            return Err(format!(
                "line {} is not valid {}; save it as CSV UTF-8, or name its encoding, such as --encoding windows-1252",
                line_of(char::REPLACEMENT_CHARACTER).unwrap_or(1),
                encoding.name(),
            ));
        }
        let table = match is_json_lines(path) {
            true => Table::of_json_lines(&text, wanted)?,
            false => delimited::read(&text, has_extension(path, &["tsv", "tab"]), wanted)?,
        };
        if table.rows.is_empty() {
            return Err("it has no rows".into());
        }
        Ok(Table { needs_bom: encoding != UTF_8 || Encoding::for_bom(bytes).is_some(), ..table })
    }

    fn of_json_lines(text: &str, wanted: &[String]) -> Result<Table, String> {
        let mut table = Table::default();
        let mut columns = indexmap::IndexSet::new();
        for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
            let json = Json::parse_or_explain(text.to_owned().into()).map_err(|why| format!("line {line} is {why}"))?;
            if json.kind() != Kind::Object {
                return Err(format!(r#"line {line} must be an object, such as {{"sku": "007"}}"#));
            }
            let mut cells = Vec::new();
            for (name, value) in json.members() {
                let (column, _) = columns.insert_full(name.into_owned());
                cells.resize(cells.len().max(column + 1), None);
                cells[column] = Some(compact(&value));
            }
            if columns.len() > MAX_JSON_MEMBERS {
                return Err(format!("by line {line}, the rows have more than {MAX_JSON_MEMBERS} names for members"));
            }
            table.push(line, cells.iter().map(|cell| cell.as_ref().map_or("", Json::text)))?;
        }
        table.columns = columns.into_iter().collect();
        if !table.rows.is_empty() {
            check_columns(&table.columns, wanted).map_err(|why| format!("it has {why}"))?;
        }
        Ok(table)
    }

    /// Skips a row that is empty.
    fn push<'a>(&mut self, line: u32, cells: impl Iterator<Item = &'a str> + Clone) -> Result<(), String> {
        if cells.clone().all(|cell| cell.trim().is_empty()) {
            return Ok(());
        }
        if self.rows.len() == MAX_ROWS {
            return Err(format!("it has more than {} rows; split it", HumanCount(MAX_ROWS as u64)));
        }
        self.rows.push(RowStart { line, first_cell: self.cell_ends.len() as u32 });
        for cell in cells {
            self.text.push_str(cell);
            self.cell_ends.push(self.text.len() as u32);
        }
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// Where the row starts in the file.
    pub fn line(&self, row: usize) -> u32 {
        self.rows[row].line
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| folded(column) == folded(name))
    }

    /// Empty past the end of a short row.
    fn cell(&self, row: usize, column: usize) -> &str {
        let index = self.rows[row].first_cell as usize + column;
        let row_end = self.rows.get(row + 1).map_or(self.cell_ends.len(), |next| next.first_cell as usize);
        if index >= row_end {
            return "";
        }
        let start = index.checked_sub(1).map_or(0, |before| self.cell_ends[before]);
        &self.text[start as usize..self.cell_ends[index] as usize]
    }

    pub fn text(&self, row: usize, column: usize) -> Cow<'_, str> {
        match (self.cell(row, column), self.separator) {
            ("null", None) => "".into(),
            (json, None) if json.starts_with('"') => serde_json::from_str::<String>(json).unwrap_or_default().into(),
            (text, _) => text.into(),
        }
    }

    /// The cell as JSON. `None` for a member that this line of JSON Lines lacks.
    pub fn json(&self, row: usize, column: usize) -> Option<Cow<'_, str>> {
        match (self.cell(row, column), self.separator) {
            ("", None) => None,
            (json, None) => Some(json.into()),
            (text, Some(_)) => Some(serde_json::Value::from(text).to_string().into()),
        }
    }
}

/// An error completes "it has …".
fn check_columns(columns: &[String], wanted: &[String]) -> Result<(), String> {
    for name in wanted {
        match columns.iter().filter(|column| folded(column) == folded(name)).count() {
            0 => {
                let known: Vec<_> = columns.iter().map(|column| excerpt(column.trim())).collect();
                let mend = suggest(name, known.iter().map(String::as_str).filter(|name| !name.is_empty()));
                return Err(format!("no column `{name}`; {mend}"));
            }
            1 => {}
            _ => return Err(format!("the column `{name}` twice; rename one")),
        }
    }
    Ok(())
}

/// Excel for the Mac has ended lines with a bare carriage return.
fn line_breaks(text: &str) -> u32 {
    (text.bytes().filter(|byte| matches!(byte, b'\n' | b'\r')).count() - text.matches("\r\n").count()) as u32
}
