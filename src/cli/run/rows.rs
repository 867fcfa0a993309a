//! The rows of a table as jobs see them, and how a job is matched to its row in a later run.
//!
//! Each job bears its row's *mark* in a label. The mark is made of digests, so it shows no cell, and it does not depend
//! on the job file, the order of the rows and columns, or how the table was saved.

use std::collections::HashMap;

use aws_lc_rs::digest::{Context, SHA256};

use super::job_file::parsed;
use super::mentions::Mentions;
use super::table::{Table, folded};
use crate::base::text::excerpt;
use crate::formats::json::Json;

/// A label's value has room for the digests of this many columns.
const MOST_COLUMNS_IN_MARK: usize = 48;

pub struct TableRows {
    pub table: Table,
    /// The members of `row`: each one's name as JSON, and its column.
    members: Vec<(Json, usize)>,
    /// For each row, the digest of its cells and of how many equal rows came before it.
    digests: Vec<u128>,
    by_digest: HashMap<u128, u32>,
    key: Option<KeyColumn>,
}

struct KeyColumn {
    column: usize,
    by_digest: HashMap<u128, u32>,
    /// The columns that the job reads. A change in one of them is other work, though the key is the same.
    read_columns: Vec<usize>,
}

pub fn digest<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> u128 {
    let mut context = Context::new(&SHA256);
    for text in texts {
        context.update(&(text.as_ref().len() as u64).to_be_bytes());
        context.update(text.as_ref().as_bytes());
    }
    u128::from_be_bytes(*context.finish().as_ref().first_chunk().expect("it has 32 bytes"))
}

impl TableRows {
    /// The table has the columns that the job, `-o` and `key` name.
    pub fn new(table: Table, job: &Mentions, output: &Mentions, key: Option<&str>) -> Result<TableRows, String> {
        let named = |name: &String| Some((name.clone(), table.column(name)?));
        let mut members: indexmap::IndexMap<_, _> =
            output.columns.iter().chain(&job.columns).filter_map(named).collect();
        let key_column = key.and_then(|name| table.column(name));
        if job.reads_whole_row || output.reads_whole_row {
            for (column, name) in table.columns.iter().enumerate() {
                if !name.trim().is_empty() && !members.values().any(|known| *known == column) {
                    members.entry(name.trim().to_owned()).or_insert(column);
                }
            }
        }
        let members = members.into_iter().map(|(name, column)| (Json::string(&name), column)).collect();
        let key = key_column.map(|column| KeyColumn::new(&table, column, job)).transpose()?;
        let (digests, by_digest) = digests_of(&table);
        Ok(TableRows { table, members, digests, by_digest, key })
    }

    pub fn count(&self) -> usize {
        self.digests.len()
    }

    /// Such as "line 3".
    pub fn location(&self, row: usize) -> String {
        format!("line {}", self.table.line(row))
    }

    /// Such as "line 3 (b-2)".
    pub fn title(&self, row: usize) -> String {
        match self.name(row) {
            name if name.is_empty() => self.location(row),
            name => format!("{} ({})", self.location(row), excerpt(&name)),
        }
    }

    /// The value of `row`.
    pub fn json(&self, row: usize) -> Result<Json, String> {
        let member =
            |(name, column): &(Json, usize)| Some(format!("{}:{}", name.text(), self.table.json(row, *column)?));
        parsed(format!("{{{}}}", self.members.iter().filter_map(member).collect::<Vec<_>>().join(",")))
    }

    /// The row's key, if there is one, and otherwise its first cell.
    pub fn name(&self, row: usize) -> String {
        self.table.text(row, self.key.as_ref().map_or(0, |key| key.column)).trim().into()
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Differs from row to row, and stays the same for as long as the row is known.
    pub fn identity(&self, row: usize) -> u128 {
        self.key.as_ref().map_or(self.digests[row], |key| key_digest(&self.table, row, key.column))
    }

    /// The digest of the cells. With a key, also that of the key, and `COLUMN=CELL` for each column that the job reads.
    pub fn mark(&self, row: usize) -> String {
        let mut words = vec![format!("{:032x}", self.digests[row])];
        if let Some(key) = &self.key {
            words.push(format!("{:032x}", self.identity(row)));
            words.extend(self.read_cells(row, key).map(|(column, cell)| format!("{column}={cell}")));
        }
        words.join(" ")
    }

    /// The row that a job with this mark was run for, if the table still has it.
    pub fn marked(&self, mark: &str) -> Option<usize> {
        let mut words = mark.split(' ');
        let mut next_digest = || u128::from_str_radix(words.next()?, 16).ok();
        if let Some(row) = self.by_digest.get(&next_digest()?) {
            return Some(*row as usize);
        }
        let key = self.key.as_ref()?;
        let row = *key.by_digest.get(&next_digest()?)? as usize;
        // A changed job file may read other columns, so only those that both jobs read are compared.
        let earlier: HashMap<_, _> = words.filter_map(|word| word.split_once('=')).collect();
        let is_same = |(column, cell): (String, String)| earlier.get(&*column).is_none_or(|earlier| *earlier == cell);
        self.read_cells(row, key).all(is_same).then_some(row)
    }

    fn read_cells(&self, row: usize, key: &KeyColumn) -> impl Iterator<Item = (String, String)> {
        key.read_columns.iter().map(move |&column| {
            let (name, cell) = (digest([folded(&self.table.columns[column])]), digest([self.table.text(row, column)]));
            (format!("{:06x}", name >> 104), format!("{:012x}", cell >> 80))
        })
    }
}

fn digests_of(table: &Table) -> (Vec<u128>, HashMap<u128, u32>) {
    let mut columns: Vec<_> = table.columns.iter().map(|name| folded(name)).zip(0..).collect();
    columns.sort();
    let (mut digests, mut by_digest) =
        (Vec::with_capacity(table.row_count()), HashMap::with_capacity(table.row_count()));
    let mut repeats: HashMap<u128, u32> = HashMap::new();
    for row in 0..table.row_count() {
        // Empty cells are left out, so that a new column changes only the rows that have something in it.
        let cells = columns.iter().map(|(name, column)| [std::borrow::Cow::from(name), table.text(row, *column)]);
        let mut own = digest(cells.filter(|[_, cell]| !cell.is_empty()).flatten());
        if by_digest.contains_key(&own) {
            let repeat = repeats.entry(own).or_default();
            *repeat += 1;
            own = digest([format!("{own:x} {repeat}")]);
        }
        digests.push(own);
        by_digest.insert(own, row as u32);
    }
    (digests, by_digest)
}

fn key_digest(table: &Table, row: usize, column: usize) -> u128 {
    digest([&folded(&table.columns[column]), table.text(row, column).trim()])
}

impl KeyColumn {
    fn new(table: &Table, column: usize, job: &Mentions) -> Result<KeyColumn, String> {
        let mut by_digest = HashMap::with_capacity(table.row_count());
        for row in 0..table.row_count() {
            let (line, cell) = (table.line(row), table.text(row, column));
            if cell.trim().is_empty() {
                return Err(format!("line {line} has nothing in the column of --key; fill it in"));
            }
            if let Some(first) = by_digest.insert(key_digest(table, row, column), row as u32) {
                let (first, cell) = (table.line(first as usize), excerpt(&cell));
                return Err(format!("lines {first} and {line} have the same --key, `{cell}`; give each its own"));
            }
        }
        let mut read_columns: Vec<_> = match job.reads_whole_row {
            true => (0..table.columns.len()).filter(|column| !table.columns[*column].trim().is_empty()).collect(),
            false => job.columns.iter().filter_map(|name| table.column(name)).collect(),
        };
        read_columns.truncate(MOST_COLUMNS_IN_MARK);
        Ok(KeyColumn { column, by_digest, read_columns })
    }
}
