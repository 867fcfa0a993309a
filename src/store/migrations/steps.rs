//! Every step from an empty database to the current format, in order. A released step is never edited.

use futures_util::future::BoxFuture;

use super::page::{PagedTable, RowPage};
use super::{blobs, deliveries, plans, progress, step_replies};
use crate::store::Result;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::Tx;

/// The step that runs the file of this name, in `migrations/sqlite` or `migrations/postgres`.
macro_rules! sql {
    ($format:literal, $name:literal) => {
        MigrationStep {
            format: $format,
            name: $name,
            action: MigrationWork::Sql(Scripts {
                sqlite: include_str!(concat!("../../../migrations/sqlite/", $name, ".sql")),
                postgres: include_str!(concat!("../../../migrations/postgres/", $name, ".sql")),
            }),
        }
    };
}

/// The step that calls an async function of `(&mut Tx, &Sealer, &Page)` for each page of a table.
macro_rules! rows {
    ($format:literal, $name:literal, $table:expr, $convert:path) => {
        MigrationStep {
            format: $format,
            name: $name,
            action: MigrationWork::Rows($table, |tx, sealer, page| Box::pin($convert(tx, sealer, page))),
        }
    };
}

pub const STEPS: &[MigrationStep] = &[
    sql!(1, "0001_initial"),
    sql!(2, "0002_events_and_groups"),
    sql!(3, "0003_nodes"),
    sql!(3, "0003_priorities"),
    rows!(3, "progress", PagedTable::by_number("schedule", "id", "length(progress)"), progress::convert),
    sql!(3, "0003_plans"),
    rows!(3, "plans", PagedTable::by_number("jobs", "id", "length(inputs)"), plans::convert),
    rows!(3, "step_replies", PagedTable::by_number("replies", "job_id", step_replies::BYTES), step_replies::convert),
    sql!(3, "0003_deliveries"),
    rows!(
        3,
        "deliveries",
        PagedTable::by_number("old_deliveries", "id", "length(record) + length(body)"),
        deliveries::convert_latest
    ),
    rows!(
        3,
        "past_deliveries",
        PagedTable::by_number("past_deliveries", "job_id", "length(record)"),
        deliveries::convert_past
    ),
    sql!(3, "0003_held_progress"),
    sql!(3, "0003_group_order"),
    sql!(3, "0003_blobs"),
    rows!(3, "part_blobs", PagedTable::by_number("parts", "job_id", "size"), blobs::convert_parts),
    rows!(3, "file_blobs", PagedTable::by_text("files", "id", blobs::BYTES_OF_FILE), blobs::convert_files),
    sql!(3, "0003_blobs_moved"),
    sql!(3, "0003_presets"),
    sql!(3, "0003_routine_polls"),
];

pub struct MigrationStep {
    pub format: u32,
    /// By this the database remembers that the step is done.
    pub name: &'static str,
    pub action: MigrationWork,
}

pub enum MigrationWork {
    Sql(Scripts),
    Rows(PagedTable, Convert),
}

/// A damaged row is to be passed over. An error stops the migration, and with it every job.
pub type Convert = for<'a, 'd> fn(&'a mut Tx<'d>, &'a Sealer, &'a RowPage) -> BoxFuture<'a, Result<()>>;

pub struct Scripts {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

impl Scripts {
    pub fn for_database_of(&self, tx: &Tx<'_>) -> &'static str {
        if tx.is_postgres() { self.postgres } else { self.sqlite }
    }
}

impl MigrationStep {
    #[cfg(test)]
    pub fn postgres_script(&self) -> Option<&'static str> {
        if let MigrationWork::Sql(scripts) = &self.action { Some(scripts.postgres) } else { None }
    }
}
