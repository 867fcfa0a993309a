//! Saves files in a local folder. A large one that breaks off stays there, hidden, beside a note of its version.
//!
//! Commands run on the main thread, which serves no job. It writes by itself, because handing each call to another
//! thread would cost more than a small file does.

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use http::HeaderValue;
use tempfile::TempPath;

use super::{IncomingFile, SavedFile};
use crate::cli::console::Error;

/// A smaller file is cheap to write again. So it is not kept if it breaks off, and is left for the system to sync.
const LARGE_BYTES: u64 = 1 << 20;

pub struct Folder {
    pub path: PathBuf,
}

pub struct FolderDraft {
    file: fs::File,
    path: PathBuf,
    partial: TempPath,
    /// The note of its version, which only a large file has.
    note: Option<PathBuf>,
}

/// A file's path, and the hidden ones beside it while it is unfinished.
struct Paths {
    whole: PathBuf,
    partial: PathBuf,
    note: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Folder, Error> {
        fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path)).map_err(cannot_write(path))?;
        Ok(Folder { path: path.to_owned() })
    }

    pub fn find(&self, name: &str) -> Option<SavedFile> {
        let found = fs::metadata(self.path.join(name)).ok().filter(fs::Metadata::is_file)?;
        Some(SavedFile { size: found.len(), date: found.modified().ok()? })
    }

    /// `None` if the name leads out of the folder.
    fn paths(&self, name: &str) -> Option<Paths> {
        let whole = self.path.join(name);
        let stays_inside = Path::new(name).components().all(|step| matches!(step, Component::Normal(_)));
        let file_name = whole.file_name().filter(|_| stays_inside)?.display();
        let hidden = |ending| whole.with_file_name(format!(".{file_name}.{ending}"));
        let (partial, note) = (hidden("partial"), hidden("version"));
        Some(Paths { whole, partial, note })
    }

    /// Gives the draft with its size and its version.
    pub fn unfinished(&self, name: &str) -> Option<(FolderDraft, u64, HeaderValue)> {
        let Paths { whole, partial, note } = self.paths(name)?;
        // A link in its place is not followed.
        fs::symlink_metadata(&partial).ok().filter(fs::Metadata::is_file)?;
        let mut file = fs::File::options().write(true).open(&partial).ok()?;
        if is_in_use(&file) {
            return None;
        }
        let version = HeaderValue::try_from(fs::read(&note).ok()?).ok().filter(|version| !version.is_empty())?;
        // The last byte is asked for again, since a range with nothing in it would be refused.
        let size = io::Seek::seek(&mut file, io::SeekFrom::End(-1)).ok()?;
        Some((FolderDraft::new(file, whole, partial, Some(note)).ok()?, size, version))
    }

    pub fn begin(&self, name: &str, incoming: &IncomingFile) -> Result<FolderDraft, Error> {
        let leads_out = || Error::CannotWrite(format!("the name {name} leads out of {}", self.path.display()));
        let Paths { whole, partial, note } = self.paths(name).ok_or_else(leads_out)?;
        let version = incoming.version.as_ref().filter(|_| incoming.size.is_none_or(|size| size >= LARGE_BYTES));
        let create = || {
            let file = fs::File::create_new(&partial).or_else(|_| {
                fs::create_dir_all(whole.parent().unwrap_or(&self.path))?;
                if fs::File::open(&partial).is_ok_and(|earlier| is_in_use(&earlier)) {
                    return Err(io::Error::other("another command is writing it"));
                }
                // The note goes first, so that it never stands beside the bytes of another version.
                fs::remove_file(&note).ok();
                fs::remove_file(&partial).ok();
                fs::File::create_new(&partial)
            })?;
            file.try_lock().ok();
            if let Some(version) = version {
                fs::remove_file(&note).ok();
                fs::File::create_new(&note)?.write_all(version.as_bytes())?;
            }
            FolderDraft::new(file, whole.clone(), partial.clone(), version.map(|_| note.clone()))
        };
        create().map_err(cannot_write(&whole))
    }
}

/// Locks the file, unless another command has. Some file systems have no locks, and are written all the same.
fn is_in_use(file: &fs::File) -> bool {
    matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
}

impl FolderDraft {
    fn new(file: fs::File, path: PathBuf, partial: PathBuf, note: Option<PathBuf>) -> io::Result<FolderDraft> {
        let mut partial = TempPath::try_from_path(partial)?;
        partial.disable_cleanup(note.is_some());
        Ok(FolderDraft { file, path, partial, note })
    }

    pub fn write(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.file.write_all(piece).map_err(cannot_write(&self.path))
    }

    pub async fn finish(self, date: SystemTime) -> Result<(), Error> {
        let FolderDraft { file, path, partial, note } = self;
        file.set_modified(date).map_err(cannot_write(&path))?;
        let file = tokio::fs::File::from_std(file);
        if let Some(note) = note {
            file.sync_all().await.map_err(cannot_write(&path))?;
            fs::remove_file(note).ok();
        }
        partial.persist(&path).map_err(|failure| cannot_write(&path)(failure.error))
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::CannotWrite(format!("cannot write {}: {error}", path.display()))
}
