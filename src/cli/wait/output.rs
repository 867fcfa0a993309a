//! What `polld wait` leaves behind: the result on stdout, and the parts in a folder.

use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;

use futures_util::TryStreamExt;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::cli::console::for_terminal;
use crate::domain::spec::JobSpec;
use crate::service::StoredBody;

/// Gives the hidden folder in which the parts wait until the job has ended, if it may have any. That is on the disk
/// that they are bound for, since the temporary one may be small.
///
/// Done before the job starts, so that paid work is not lost to a folder that cannot be written.
pub fn prepare_folder(folder: Option<&Path>, spec: &JobSpec) -> Result<Option<TempDir>, String> {
    let has_parts = !spec.fetch.is_empty() || spec.keep_replies.is_some();
    let hidden_in = |folder| TempDir::with_prefix_in(".polld-", folder);
    let hidden = match folder {
        None if !has_parts => return Ok(None),
        None => hidden_in(Path::new(".")).map_err(|error| {
            format!("the job's parts cannot be saved in the current folder ({error}); give --output DIR")
        }),
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| hidden_in(folder))
            .map_err(|error| format!("--output {}: {error}", folder.display())),
    };
    hidden.map(|hidden| has_parts.then_some(hidden))
}

/// The exact bytes, except on a terminal, which would act on the control characters among them.
pub async fn print_result(result: StoredBody) -> io::Result<()> {
    let body = &result.read_all().try_collect::<Vec<_>>().await?.concat()[..];
    let shown = io::stdout().is_terminal().then(|| for_terminal(&String::from_utf8_lossy(body)));
    let mut stdout = tokio::io::stdout();
    let written = stdout.write_all(shown.as_ref().map_or(body, |text| text.as_bytes())).await;
    match written.and(stdout.flush().await) {
        // A reader such as `head` has had all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub async fn write_part(part: StoredBody, folder: &Path) -> io::Result<()> {
    tokio::fs::create_dir_all(folder).await?;
    let path = folder.join(&part.filename);
    // An earlier run's file is replaced, but a link in its place is not followed.
    tokio::fs::remove_file(&path).await.ok();
    let mut file = tokio::fs::File::create_new(&path).await?;
    let mut pieces = part.drain();
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece).await?;
    }
    file.flush().await
}
