//! What `polld wait` leaves behind: the result on stdout, and the parts in a folder.

use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;

use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use crate::cli::console::for_terminal;
use crate::domain::spec::JobSpec;
use crate::service::Download;

/// Done before the job starts, so that paid work is not lost to a folder that cannot be written.
pub fn prepare_folder(folder: Option<&Path>, spec: &JobSpec) -> Result<(), String> {
    let Some(folder) = folder else {
        if spec.fetch.is_empty() && spec.keep_replies.is_none() {
            return Ok(());
        }
        let refusal =
            |error| format!("the job's parts cannot be saved in the current folder ({error}); give --output DIR");
        return tempfile::tempfile_in(".").map(drop).map_err(refusal);
    };
    let probe = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).map_err(|error| format!("--output {}: {error}", folder.display()))
}

/// The exact bytes, except on a terminal, which would act on the control characters among them.
pub async fn print_result(result: Download) -> io::Result<()> {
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

pub async fn write_part(part: Download, folder: &Path) -> io::Result<()> {
    tokio::fs::create_dir_all(folder).await?;
    let path = folder.join(&part.filename);
    // An earlier run's file is replaced, but a link in its place is not followed.
    tokio::fs::remove_file(&path).await.ok();
    let mut file = tokio::fs::File::create_new(&path).await?;
    let mut pieces = part.read_all();
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece).await?;
    }
    file.flush().await
}
