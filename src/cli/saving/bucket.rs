//! Saves files as objects in a bucket, with the caller's own variables for its keys.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use super::{IncomingFile, SavedFile};
use crate::cli::console::Error;

/// A store dates an object itself, so its job's ending goes in this metadata, in milliseconds.
const ENDED_AT: &str = "polldended";
const PROBE: &str = ".polld-probe";
/// A larger file is uploaded in pieces. S3 takes none under 5 MiB, and at most 10,000.
const LEAST_PIECE_BYTES: u64 = 8 << 20;
const MOST_PIECES: u64 = 9000;
const PIECES_AT_ONCE: usize = 2;

pub struct Bucket {
    /// With no slash at its end.
    pub url: String,
    store: Arc<dyn ObjectStore>,
}

pub struct BucketDraft {
    url: String,
    writer: BufWriter,
}

impl Bucket {
    pub async fn open(url: &str) -> Result<Bucket, Error> {
        let url = url.trim_end_matches('/').to_owned();
        // The clouds' own commands take these two as characters of a name.
        let escaped = url.replace('%', "%25").replace('#', "%23");
        let store = crate::storage::open(&escaped, None).map_err(|why| Error::BadInput(format!("the URL {why}")))?;
        store.put(&PROBE.into(), Bytes::new().into()).await.map_err(|error| cannot_write(&url, error))?;
        // Keys that may only write are good enough.
        store.delete(&PROBE.into()).await.ok();
        Ok(Bucket { url, store })
    }

    pub async fn find(&self, name: &str) -> Option<SavedFile> {
        let found = self.store.get_opts(&Path::parse(name).ok()?, GetOptions::new().with_head(true)).await.ok()?;
        let ended = found.attributes.get(&Attribute::Metadata(ENDED_AT.into())).and_then(|text| text.parse().ok());
        let ended = ended.and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
        Some(SavedFile { size: found.meta.size, date: ended.unwrap_or(found.meta.last_modified.into()) })
    }

    pub fn begin(&self, name: &str, incoming: &IncomingFile) -> Result<BucketDraft, Error> {
        let url = format!("{}/{name}", self.url);
        let path = Path::parse(name).map_err(|error| cannot_write(&url, error))?;
        let ended = incoming.date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let mut attributes = Attributes::new();
        attributes.insert(Attribute::Metadata(ENDED_AT.into()), ended.to_string().into());
        if let Some(content_type) = incoming.content_type.clone() {
            attributes.insert(Attribute::ContentType, content_type.into());
        }
        let piece_bytes = LEAST_PIECE_BYTES.max(incoming.size.unwrap_or(0) / MOST_PIECES);
        let writer = BufWriter::with_capacity(self.store.clone(), path, piece_bytes as usize);
        Ok(BucketDraft { url, writer: writer.with_max_concurrency(PIECES_AT_ONCE).with_attributes(attributes) })
    }
}

impl BucketDraft {
    pub async fn write(&mut self, piece: Bytes) -> Result<(), Error> {
        self.writer.put(piece).await.map_err(|error| cannot_write(&self.url, error))
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.writer.shutdown().await.map_err(|error| cannot_write(&self.url, error))
    }

    /// The store would otherwise keep the pieces, and charge for them.
    pub async fn abort(&mut self) {
        self.writer.abort().await.ok();
    }
}

fn cannot_write(url: &str, error: impl Display) -> Error {
    Error::CannotWrite(format!("cannot write {url}: {}", crate::base::text::clean(&error.to_string())))
}
