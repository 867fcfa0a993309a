//! Where results are saved: a local folder.
//!
//! Commands run on the main thread, which serves no job. It writes by itself, because handing each call to another
//! thread would cost more than a small file does.

use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, fs, io};

use crate::cli::console::Error;

/// A smaller file is left for the system to sync: if a power cut empties it, the next command writes it again.
const SYNCED_FROM_BYTES: u64 = 1 << 20;

pub struct Destination {
    folder: PathBuf,
}

/// A file that the destination has.
pub struct Saved {
    pub size: u64,
    pub date: SystemTime,
}

/// A file that is being written. It gets its name only when it is whole, and is removed if it is dropped before.
pub struct Draft {
    file: fs::File,
    size: u64,
    partial: tempfile::TempPath,
    path: PathBuf,
}

impl Destination {
    /// Makes the folder if need be, and tries it, so that no work is paid for whose results could not be written.
    pub async fn open(folder: &Path) -> Result<Destination, Error> {
        fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(cannot_write(folder))?;
        Ok(Destination { folder: folder.to_owned() })
    }

    pub async fn find(&self, name: &str) -> Option<Saved> {
        let found = fs::metadata(self.folder.join(name)).ok().filter(fs::Metadata::is_file)?;
        Some(Saved { size: found.len(), date: found.modified().ok()? })
    }

    pub async fn begin(&self, name: &str) -> Result<Draft, Error> {
        let path = self.folder.join(name);
        let stays_inside = Path::new(name).components().all(|step| matches!(step, Component::Normal(_)));
        let (Some(folder), Some(file_name), true) = (path.parent(), path.file_name(), stays_inside) else {
            return Err(Error::CannotWrite(format!("the name {name} leads out of {self}")));
        };
        let partial = folder.join(format!(".{}.partial", file_name.display()));
        let create = || {
            fs::File::create_new(&partial).or_else(|_| {
                fs::create_dir_all(folder)?;
                // What a killed command left is replaced, but a link in its place is not followed.
                fs::remove_file(&partial).ok();
                fs::File::create_new(&partial)
            })
        };
        let file = create().map_err(cannot_write(&path))?;
        let partial = tempfile::TempPath::try_from_path(partial).map_err(cannot_write(&path))?;
        Ok(Draft { file, size: 0, partial, path })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.display().fmt(f)
    }
}

impl Draft {
    pub async fn write(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.size += piece.len() as u64;
        io::Write::write_all(&mut self.file, piece).map_err(cannot_write(&self.path))
    }

    pub async fn finish(self, date: SystemTime) -> Result<(), Error> {
        let Draft { file, size, partial, path } = self;
        file.set_modified(date).map_err(cannot_write(&path))?;
        if size >= SYNCED_FROM_BYTES {
            tokio::fs::File::from_std(file).sync_all().await.map_err(cannot_write(&path))?;
        }
        partial.persist(&path).map_err(|failure| cannot_write(&path)(failure.error))
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::CannotWrite(format!("cannot write {}: {error}", path.display()))
}
