//! A database that lasts as long as one command.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::config::ServeFlags;
use crate::service::SecretKey;

/// Points `flags` at a new SQLite file, sealed with a key that is never written. Dropping the folder removes it.
pub fn database(flags: &mut ServeFlags) -> Result<TempDir, String> {
    let folder = TempDir::with_prefix("polld-")
        .map_err(|error| format!("cannot make a temporary folder: {error}; set TMPDIR to a writable one"))?;
    flags.database_url = sqlite_url(&folder.path().join("jobs.db"));
    flags.secret_key = Some(SecretKey::generate().expose());
    flags.database_url_file = None;
    flags.secret_key_file = None;
    flags.storage_url = None;
    // A server keeps room free for its other jobs. A command may use all that there is.
    flags.min_free_bytes = Default::default();
    Ok(folder)
}

pub fn sqlite_url(file: &Path) -> String {
    format!("sqlite://{}", utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC))
}
