//! Where results are saved: a local folder, or a bucket.

use std::fmt;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use http::HeaderValue;

use super::bucket::{Bucket, BucketDraft};
use super::folder::{Folder, FolderDraft};
use super::{IncomingFile, SavedFile};
use crate::cli::console::Error;
use crate::domain::spec::link;

pub enum Destination {
    Folder(Folder),
    Bucket(Bucket),
}

/// A file that is being written. It gets its name only when it is whole.
pub struct Draft {
    /// How much of it is written.
    pub size: u64,
    /// The `ETag` of what it is a copy of.
    pub version: Option<HeaderValue>,
    writer: Writer,
}

enum Writer {
    Folder(FolderDraft),
    Bucket(Box<BucketDraft>),
}

impl Destination {
    /// Tries the place, so that no work is paid for whose results could not be written.
    pub async fn open(target: &Path) -> Result<Destination, Error> {
        match target.to_str().filter(|text| link::has_scheme(text)) {
            Some(url) => Bucket::open(url).await.map(Destination::Bucket),
            None => Folder::open(target).map(Destination::Folder),
        }
    }

    pub async fn find(&self, name: &str) -> Option<SavedFile> {
        match self {
            Destination::Folder(folder) => folder.find(name),
            Destination::Bucket(bucket) => bucket.find(name).await,
        }
    }

    /// What an earlier command has left of this file.
    pub fn unfinished(&self, name: &str) -> Option<Draft> {
        let Destination::Folder(folder) = self else { return None };
        let (draft, size, version) = folder.unfinished(name)?;
        Some(Draft { size, version: Some(version), writer: Writer::Folder(draft) })
    }

    pub fn begin(&self, name: &str, incoming: &IncomingFile) -> Result<Draft, Error> {
        let writer = match self {
            Destination::Folder(folder) => Writer::Folder(folder.begin(name, incoming)?),
            Destination::Bucket(bucket) => Writer::Bucket(Box::new(bucket.begin(name, incoming)?)),
        };
        Ok(Draft { size: 0, version: incoming.version.clone(), writer })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Destination::Folder(folder) => folder.path.display().fmt(f),
            Destination::Bucket(bucket) => f.write_str(&bucket.url),
        }
    }
}

impl Draft {
    pub async fn write(&mut self, piece: Bytes) -> Result<(), Error> {
        self.size += piece.len() as u64;
        match &mut self.writer {
            Writer::Folder(draft) => draft.write(&piece),
            Writer::Bucket(draft) => draft.write(piece).await,
        }
    }

    pub async fn finish(self, date: SystemTime) -> Result<(), Error> {
        match self.writer {
            Writer::Folder(draft) => draft.finish(date).await,
            Writer::Bucket(draft) => draft.finish().await,
        }
    }

    /// A large file in a folder stays, for a later command to go on with.
    pub async fn give_up(self) {
        if let Writer::Bucket(mut draft) = self.writer {
            draft.abort().await;
        }
    }
}
