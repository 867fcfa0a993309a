//! `--report`: the table again, with what became of each row.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::standing::RowStanding;
use super::table::{Table, folded, has_extension, is_json_lines};
use crate::cli::console::Error;
use crate::domain::input::scalar_text;
use crate::formats::json::{Json, Kind};

const OWN_COLUMNS: [&str; 5] = ["state", "error_code", "error", "remote_id", "files"];

pub struct ReportFile {
    path: PathBuf,
    /// The members of `output` that the job names. They are columns even if no row has succeeded.
    members: IndexSet<String>,
}

impl ReportFile {
    /// Tries the place, so that a run does not find out at its end. `inputs` are the files that it must not replace.
    pub fn new(path: &Path, inputs: &[&Path], outputs: impl Iterator<Item = Json>) -> Result<ReportFile, Error> {
        let refuse = |why: &str| Error::BadInput(format!("--report {}: {why}", path.display()));
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        if inputs.iter().any(|input| resolved(input) == resolved(path)) {
            return Err(refuse("it would replace the table, the job or the state; give another name"));
        }
        if path.is_dir() || has_extension(path, &["xlsx", "xls", "ods", "numbers"]) {
            return Err(refuse("it must be a file such as status.csv, status.tsv or status.jsonl"));
        }
        let mut members = IndexSet::new();
        for output in outputs {
            members.extend(output.members().map(|(name, _)| name.into_owned()));
        }
        let report = ReportFile { path: path.to_owned(), members };
        if !report.is_stream() {
            let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
            let tried = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            tried.map_err(|error| refuse(&error.to_string()))?;
        }
        Ok(report)
    }

    /// Such as `/dev/stdout`, which a new file must not replace.
    fn is_stream(&self) -> bool {
        self.path == Path::new("-") || self.path.symlink_metadata().is_ok_and(|found| !found.is_file())
    }

    /// The last report stays until this one is whole.
    pub fn write(&self, table: &Table, standings: &[RowStanding]) -> Result<(), Error> {
        let write_to = |sink: &mut dyn Write| self.write_lines(&mut BufWriter::new(sink), table, standings);
        let write = || {
            if self.path == Path::new("-") {
                return write_to(&mut io::stdout());
            }
            if self.is_stream() {
                return write_to(&mut File::create(&self.path)?);
            }
            let partial = tempfile::TempPath::try_from_path(self.path.with_added_extension("partial"))?;
            let mut file = File::create(&partial)?;
            write_to(&mut file).and_then(|()| file.sync_all())?;
            partial.persist(&self.path).map_err(|failure| failure.error)
        };
        write().map_err(|error| Error::CannotWrite(format!("cannot write {}: {error}", self.path.display())))
    }

    fn write_lines(&self, out: &mut impl Write, table: &Table, standings: &[RowStanding]) -> io::Result<()> {
        let mut members = self.members.clone();
        for output in standings.iter().filter_map(output_of) {
            members.extend(output.members().map(|(name, _)| name.into_owned()));
        }
        let header = header(&table.columns, &members);
        let separator = match table.separator {
            _ if is_json_lines(&self.path) => None,
            _ if has_extension(&self.path, &["tsv"]) => Some('\t'),
            Some(b';') => Some(';'),
            Some(b'\t') if !has_extension(&self.path, &["csv"]) => Some('\t'),
            _ => Some(','),
        };
        if let Some(separator) = separator {
            out.write_all(if table.needs_bom { "\u{feff}" } else { "" }.as_bytes())?;
            write_cells(out, header.iter().map(Cow::from), separator)?;
        }
        for (row, standing) in standings.iter().enumerate() {
            let columns = 0..table.columns.len();
            let outputs = members.iter().map(|name| output_of(standing)?.get(name));
            let Some(separator) = separator else {
                let facts = facts(standing).map(|fact| fact.map(Json::string));
                let added = facts.into_iter().chain(outputs).map(|json| Some(json?.text().to_owned().into()));
                let values = header.iter().zip(columns.map(|column| table.json(row, column)).chain(added));
                let member = |(name, value): (&String, Option<Cow<str>>)| {
                    Some(format!("{}:{}", Json::string(name).text(), value?))
                };
                writeln!(out, "{{{}}}", values.filter_map(member).collect::<Vec<_>>().join(","))?;
                continue;
            };
            let facts = facts(standing).map(|fact| fact.unwrap_or_default().to_owned());
            let outputs = outputs.map(|json| json.as_ref().map(cell_text).unwrap_or_default());
            let added = facts.into_iter().chain(outputs).map(|text| Cow::from(inert(text)));
            write_cells(out, columns.map(|column| table.text(row, column)).chain(added), separator)?;
        }
        out.flush()
    }
}

fn output_of(standing: &RowStanding) -> Option<&Json> {
    standing.job.as_ref()?.output.as_ref()
}

fn facts(standing: &RowStanding) -> [Option<&str>; OWN_COLUMNS.len()] {
    let problem = standing.problem();
    [
        Some(standing.state_word()),
        problem.map(|problem| &*problem.code),
        problem.map(|problem| &*problem.message),
        standing.job.as_ref().and_then(|job| job.remote_id.as_deref()),
        Some(&*standing.files).filter(|files| !files.is_empty()),
    ]
}

/// The report's own columns keep their names. A column or a member that has one of them says where it is from.
fn header(columns: &[String], members: &IndexSet<String>) -> Vec<String> {
    let is_own = |name: &str| OWN_COLUMNS.contains(&&*folded(name));
    let column = |name: &String| if is_own(name) { format!("row.{}", name.trim()) } else { name.clone() };
    let member = |name: &String| match is_own(name) || columns.iter().any(|column| folded(column) == folded(name)) {
        true => format!("output.{name}"),
        false => name.clone(),
    };
    columns.iter().map(column).chain(OWN_COLUMNS.map(String::from)).chain(members.iter().map(member)).collect()
}

fn cell_text(json: &Json) -> String {
    match json.kind() {
        Kind::Null => String::new(),
        _ => scalar_text(json).unwrap_or_else(|| json.text().to_owned()),
    }
}

/// A spreadsheet takes what follows an apostrophe as text. A number needs none.
fn inert(text: String) -> String {
    let start = text.trim_start_matches(|character: char| character.is_whitespace() || character.is_control());
    let may_be_formula =
        start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || text.starts_with(['\t', '\r']);
    if may_be_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text }
}

/// A spreadsheet may split at other separators than the file's, where a formula could begin. So a cell that holds any
/// of them is quoted, which is more than the `csv` crate would do.
fn write_cells<'a>(out: &mut impl Write, cells: impl Iterator<Item = Cow<'a, str>>, separator: char) -> io::Result<()> {
    let quoted = |cell: Cow<'a, str>| match cell.contains([',', ';', '\t', '"', '\r', '\n']) {
        true => Cow::from(format!("\"{}\"", cell.replace('"', "\"\""))),
        false => cell,
    };
    writeln!(out, "{}", cells.map(quoted).collect::<Vec<_>>().join(separator.encode_utf8(&mut [0; 4])))
}
