//! `-o`: the names of a row's files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf, is_separator};

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::job_file::parsed;
use super::mentions::{Mentions, PLACEHOLDER, mentions, other_name, renamed};
use super::rows::{TableRows, digest};
use crate::cli::tally::MessageTally;
use crate::expression::{Name, Scope, Template};

/// File systems take 255, of which a part's index and the mark of an unfinished file need some.
const MAX_NAME_BYTES: usize = 235;
const MAX_FOLDER_CHARS: usize = 48;
const PART_MEMBERS: [&str; 3] = ["index", "name", "filename"];
const IGNORES_CASE: bool = cfg!(any(target_os = "macos", windows));
/// Stands for a row in `FileNames::owners`, for the files that the command itself reads and writes.
const THE_COMMAND: usize = usize::MAX;

/// What `part` is in the template. A result counts as one part.
#[derive(Default, Serialize)]
pub struct PartName {
    pub index: u32,
    pub name: String,
    pub filename: String,
}

pub struct FileNames {
    /// The folder that every name is under.
    pub folder: PathBuf,
    /// Each step of the path below it. With none, each row gets a folder for its files.
    steps: Vec<PathStep>,
    pub mentions: Mentions,
    /// Whether a name depends on more of a part than how many there are.
    pub needs_parts: bool,
    /// By the digest of a name, the row that has it.
    owners: RefCell<HashMap<u128, usize>>,
}

/// One folder's or file's name. Each is rendered by itself, so no value can add another.
struct PathStep {
    template: Template,
    /// What it would be if every value were empty.
    bare: String,
}

impl FileNames {
    pub fn parse(output: &Path) -> Result<FileNames, String> {
        let text = output.to_string_lossy();
        let (mentions_nothing, owners) = Default::default();
        let Some(first_value) = text.find("{{") else {
            let folder = output.to_owned();
            return Ok(FileNames { folder, steps: Vec::new(), mentions: mentions_nothing, needs_parts: true, owners });
        };
        let (folder, below) = text.split_at(text[..first_value].rfind(is_separator).map_or(0, |at| at + 1));
        let below =
            if below.ends_with(is_separator) { format!("{below}{{{{ part.filename }}}}") } else { below.into() };
        let mut found = mentions_nothing;
        found.scan_template(&below);
        Ok(FileNames {
            folder: if folder.is_empty() { ".".into() } else { folder.into() },
            steps: split_steps(&below).map(PathStep::compile).collect::<Result<_, _>>()?,
            mentions: found,
            needs_parts: mentions(&below, "part"),
            owners,
        })
    }

    /// Finds the rows that would have no name, or share one with another or with one of `own_files`.
    pub fn check(&self, rows: &TableRows, own_files: &[&Path]) -> MessageTally {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        for file in own_files {
            if let Ok(name) = absolute(file).strip_prefix(absolute(&self.folder)) {
                self.owners.borrow_mut().insert(name_digest(&name.to_string_lossy()), THE_COMMAND);
            }
        }
        let mut faults = MessageTally::default();
        let stand_in = [PartName { index: 0, name: "part".into(), filename: "0000-part.txt".into() }];
        for row in 0..rows.count() {
            if let Err(why) = self.of(rows, row, &stand_in) {
                faults.add(rows.location(row), &format!("-o {why}"));
            }
        }
        faults
    }

    /// One name for each part, which no other row has.
    pub fn of(&self, rows: &TableRows, row: usize, parts: &[PartName]) -> Result<Vec<String>, String> {
        let cells = parsed(format!(r#"{{"row":{}}}"#, rows.json(row)?.text()))?;
        let mut scope = Scope { vars: Some(cells), ..Scope::default() };
        let mut names = Vec::with_capacity(parts.len());
        for part in parts {
            if self.steps.is_empty() {
                names.push(format!("{}/{}", folder_of(rows, row), harmless(&part.filename)));
                continue;
            }
            if self.needs_parts {
                scope.item = Some(parsed(serde_json::to_string(part).expect("a part's name is plain JSON"))?);
            }
            names.push(self.steps.iter().map(|step| step.render(&scope)).collect::<Result<Vec<_>, _>>()?.join("/"));
        }
        number_repeats(&mut names, parts);
        for name in &names {
            match *self.owners.borrow_mut().entry(name_digest(name)).or_insert(row) {
                owner if owner == row => {}
                THE_COMMAND => return Err(format!("gives {name}, which this command uses itself; give -o a folder")),
                owner => {
                    let (name, owner) = (self.folder.join(name), rows.location(owner));
                    return Err(format!(
                        "gives {}, as for {owner}; add a column that tells them apart",
                        name.display()
                    ));
                }
            }
        }
        Ok(names)
    }
}

impl PathStep {
    fn compile(source: &str) -> Result<PathStep, String> {
        if source == ".." {
            return Err("`..` cannot follow a value".into());
        }
        // `part` is no name of a job's, so it is given to the template as `item`.
        let template = Template::compile(&renamed(source, "part", "item")).map_err(|error| error.to_string())?;
        if let Some(name) = other_name(&template, &[Name::Row, Name::Item]) {
            return Err(format!("only `row` and `part` are known here, and not `{}`", name.as_str()));
        }
        if let Some(member) = template.members(Name::Item).iter().find(|member| !PART_MEMBERS.contains(&&***member)) {
            return Err(format!("a part has no `{member}`; use one of {}", PART_MEMBERS.join(", ")));
        }
        Ok(PathStep { template, bare: PLACEHOLDER.replace_all(source, "").into() })
    }

    fn render(&self, scope: &Scope) -> Result<String, String> {
        let text = self.template.render(scope).map_err(|error| format!("cannot be rendered: {error}"))?;
        if self.template.literal().is_some() {
            return Ok(text);
        }
        let mut name = harmless(&text);
        if self.template.is_link() && name.starts_with('.') {
            if text.trim() == self.bare.trim() {
                return Err("gives a name with nothing before its extension; fill in the cell".into());
            }
            // It would be hidden, or be the folder above.
            name.replace_range(..1, "_");
        }
        match name.len() {
            _ if name.trim_matches('.').is_empty() => Err("gives an empty name; fill in the cell".into()),
            ..=MAX_NAME_BYTES => Ok(name),
            _ => Err(format!("gives a name of more than {MAX_NAME_BYTES} bytes; use a shorter column")),
        }
    }
}

/// Splits at the separators that are outside `{{ … }}`.
fn split_steps(template: &str) -> impl Iterator<Item = &str> {
    let values: Vec<_> = PLACEHOLDER.find_iter(template).map(|found| found.range()).collect();
    let cuts = template.match_indices(is_separator).map(|(at, _)| at);
    let cuts = cuts.filter(move |at| !values.iter().any(|value| value.contains(at)));
    let steps =
        cuts.chain([template.len()]).scan(0, |start, end| Some(&template[std::mem::replace(start, end + 1)..end]));
    steps.filter(|step| !matches!(*step, "" | "."))
}

/// Without what some file system refuses or reads as a path.
fn harmless(name: &str) -> String {
    name.trim().replace(|character: char| character.is_control() || r#"/\:*?"<>|"#.contains(character), "_")
}

/// Named for the row, and not for its line, so that it stays when rows are added or sorted.
fn folder_of(rows: &TableRows, row: usize) -> String {
    let name = rows.name(row);
    let short: String = harmless(&name).trim_start_matches('.').chars().take(MAX_FOLDER_CHARS).collect();
    match short {
        _ if rows.has_key() && short == name => name,
        _ if short.is_empty() => format!("{:012x}", rows.identity(row) >> 80),
        _ => format!("{short}-{:012x}", rows.identity(row) >> 80),
    }
}

/// Parts that would share a name get their index before its extension.
fn number_repeats(names: &mut [String], parts: &[PartName]) {
    let mut counts: HashMap<u128, usize> = HashMap::new();
    names.iter().for_each(|name| *counts.entry(name_digest(name)).or_default() += 1);
    for (name, part) in names.iter_mut().zip(parts).filter(|(name, _)| counts[&name_digest(name)] > 1) {
        let extension = Path::new(&name).extension().map_or(0, |extension| extension.len() + 1);
        name.insert_str(name.len() - extension, &format!(".{}", part.index));
    }
}

fn name_digest(name: &str) -> u128 {
    if IGNORES_CASE { digest([name.to_lowercase().nfc().collect::<String>()]) } else { digest([name]) }
}
