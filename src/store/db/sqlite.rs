//! What is particular to SQLite: one file, one process and one writer.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::access::{CALLER_CONNECTIONS, Purpose};
use super::pool::{DatabaseAddress, Pool, Pools};
use crate::store::OpenError;

/// For the engine, beside those that callers may take.
const ENGINE_READERS: u32 = 2;
const WRITER_PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; \
                              PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 4000; \
                              PRAGMA journal_size_limit = 33554432";
const READER_PRAGMAS: &str = "PRAGMA query_only = ON; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY";

/// A file that belongs beside the database, such as `polld.db.key`.
pub fn sibling(database: &Path, extension: &str) -> PathBuf {
    database.with_added_extension(extension)
}

/// Gives the pools, the file's real path, and the lock that keeps other processes out.
pub async fn open(url: &str, purpose: Purpose) -> Result<(Pools, PathBuf, Option<File>), OpenError> {
    let given = &file_of(url)?;
    let cannot = |error: std::io::Error| OpenError(format!("cannot open the database {}: {error}", given.display()));
    if purpose == Purpose::RunJobs && !given.exists() {
        private_file().create(true).open(given).map_err(cannot)?;
    }
    let path = given.canonicalize().map_err(cannot)?;
    let lock = if purpose == Purpose::RunJobs { Some(lock_out_others(&path)?) } else { None };

    let writer = Pool::new(DatabaseAddress::Sqlite { path: path.clone(), pragmas: WRITER_PRAGMAS }, 1);
    let first = writer.connect().await;
    writer.put_back(first.map_err(|error| OpenError(format!("cannot open the database {}: {error}", path.display())))?);
    let reading = DatabaseAddress::Sqlite { path: path.clone(), pragmas: READER_PRAGMAS };
    let readers = Pool::new(reading, CALLER_CONNECTIONS + ENGINE_READERS);
    Ok((Pools::Sqlite { writer, readers }, path, lock))
}

fn file_of(url: &str) -> Result<PathBuf, OpenError> {
    if url.contains(":memory:") || url.contains("mode=memory") {
        return Err(OpenError("--database-url must name a file: jobs in memory would not outlive polld".into()));
    }
    let rest = url.trim_start_matches("sqlite://").trim_start_matches("sqlite:");
    let (file, options) = rest.split_once('?').unwrap_or((rest, ""));
    if !matches!(options, "" | "mode=rw" | "mode=rwc") {
        return Err(OpenError("--database-url takes no options for SQLite; write a ? in a file's name as %3F".into()));
    }
    let file = percent_decode_str(file).decode_utf8().map_err(|error| OpenError(format!("--database-url: {error}")))?;
    Ok(file.as_ref().into())
}

fn lock_out_others(path: &Path) -> Result<File, OpenError> {
    let cannot = |error: std::io::Error| OpenError(format!("cannot lock the database {}: {error}", path.display()));
    let lock = private_file().create(true).open(sibling(path, "lock")).map_err(cannot)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::Error(error) => cannot(error),
        TryLockError::WouldBlock => OpenError(format!(
            "another polld is using {}; one SQLite file serves one process, so use Postgres for several",
            path.display()
        )),
    })?;
    // The last holder may have left its mark: `polld local` fills the file once it is stopping.
    lock.set_len(0).map_err(cannot)?;
    Ok(lock)
}

/// For files that only their owner may read.
pub fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}
