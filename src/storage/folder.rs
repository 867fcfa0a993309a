//! Objects as files in a folder.
//!
//! `object_store`'s own kind makes any folder that is missing, and so would write under an empty mount point when its
//! volume is away. It also hides the files that a crash leaves half written, so that they could never be collected.

use std::fs::File;
use std::io::{self, ErrorKind, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::fs::{self, DirEntry};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use super::Listed;
use super::objects::unless_missing;

const PIECE_BYTES: usize = 256 * 1024;

pub struct FolderStore(PathBuf);

impl FolderStore {
    pub(super) fn open(path: &Path) -> io::Result<FolderStore> {
        make_folder(path).map(|()| FolderStore(path.into()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the object's own folder, but none above that.
    pub(super) async fn put(&self, name: &str, bytes: Bytes) -> io::Result<()> {
        let path = self.0.join(name);
        let write = move || {
            let folder = path.parent().unwrap_or(&path);
            make_folder(folder)?;
            let mut file = File::create(&path)?;
            // For one large write Linux takes huge pages, which a virtual machine must first get back from its host.
            let written = bytes.chunks(PIECE_BYTES).try_for_each(|piece| file.write_all(piece));
            let written = written.and_then(|()| file.sync_all());
            if written.is_err() {
                // On a full disk, what was written of it is in the way.
                std::fs::remove_file(&path).ok();
            }
            written.and_then(|()| sync_folder(folder))
        };
        tokio::task::spawn_blocking(write).await?
    }

    pub(super) async fn read(
        &self,
        name: &str,
        range: Range<u64>,
    ) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        let mut file = fs::File::open(self.0.join(name)).await?;
        if file.metadata().await?.len() < range.end {
            return Err(io::Error::new(ErrorKind::NotFound, format!("{name} is cut short")));
        }
        file.seek(SeekFrom::Start(range.start)).await?;
        Ok(ReaderStream::with_capacity(file.take(range.end - range.start), PIECE_BYTES).boxed())
    }

    pub(super) async fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name)).await?;
        if let Some((group, _)) = name.rsplit_once('/') {
            // It fails, as it should, unless that was the last file in it.
            fs::remove_dir(self.0.join(group)).await.ok();
        }
        Ok(())
    }

    pub(super) fn list(&self, prefix: &str) -> BoxStream<'static, io::Result<Listed>> {
        files_under(self.0.join(prefix), prefix.to_owned())
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    match std::fs::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| sync_folder(&path.join(".."))),
    }
}

/// A new file survives a power cut only if its folder has been synced too. Windows cannot, and need not.
fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// What is deleted meanwhile is left out.
fn files_under(folder: PathBuf, prefix: String) -> BoxStream<'static, io::Result<Listed>> {
    let entries = stream::once(async move {
        let next = |mut entries: fs::ReadDir| async move {
            io::Result::Ok(entries.next_entry().await?.map(|entry| (entry, entries)))
        };
        let opened = unless_missing(fs::read_dir(folder).await)?;
        io::Result::Ok(stream::iter(opened).flat_map(move |entries| stream::try_unfold(entries, next)))
    });
    let files_of = move |entry: DirEntry| {
        let name = format!("{prefix}/{}", entry.file_name().to_string_lossy());
        async move {
            io::Result::Ok(match unless_missing(entry.metadata().await)? {
                Some(found) if found.is_dir() => files_under(entry.path(), name),
                Some(found) => stream::iter([Ok(Listed { name, written_at: found.modified()? })]).boxed(),
                None => stream::empty().boxed(),
            })
        }
    };
    entries.try_flatten().and_then(files_of).try_flatten().boxed()
}
