//! The stored files that one request sends.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::base::text::excerpt;
use crate::domain::http::answer::Fault;
use crate::domain::http::file::{FileInfo, Payload};
use crate::domain::keywords::ErrorCode;
use crate::engine::retry::retry_while_unavailable;
use crate::outbound::FileSource;
use crate::store::{BlobStore, Chunk, Store};

#[derive(Default)]
pub struct OpenFiles(Vec<OpenFile>);

struct OpenFile {
    id: String,
    blobs: BlobStore,
    chunks: Vec<Chunk>,
}

impl OpenFiles {
    /// A file is kept while its job is active, so it can be gone only for a job that was resumed.
    pub async fn open(store: &Store, tenant: &str, payload: &Payload) -> Result<OpenFiles, Fault> {
        let (blobs, mut open) = (store.blobs(), Vec::new());
        for file in payload.files() {
            let lost = |why: &str| {
                Fault::Fatal(ErrorCode::ExpressionError.because(format!("the file \"{}\" {why}", excerpt(&file.name))))
            };
            let stored = retry_while_unavailable(|| blobs.file(tenant, &file.id)).await;
            let stored = stored.map_err(|_| lost("cannot be read"))?;
            let stored =
                stored.ok_or_else(|| lost("has been deleted; upload it again, and give its id in a resume's files"))?;
            // While the storage is away the request waits here, where that costs it no try.
            let chunks =
                retry_while_unavailable(|| blobs.open(stored.blob)).await.map_err(|_| lost("cannot be read"))?;
            open.push(OpenFile { id: stored.info.id, blobs: blobs.clone(), chunks });
        }
        Ok(OpenFiles(open))
    }
}

impl FileSource for OpenFiles {
    fn read(&self, file: &FileInfo) -> BoxStream<'static, io::Result<Bytes>> {
        let found = self.0.iter().find(|open| open.id == file.id);
        let OpenFile { blobs, chunks, .. } = found.expect("a request's files are opened before it is sent");
        let blobs = blobs.clone();
        let chunks = stream::iter(chunks.clone()).then(move |chunk| {
            let blobs = blobs.clone();
            async move { retry_while_unavailable(|| blobs.read_chunk(chunk)).await.map_err(io::Error::other) }
        });
        chunks.boxed()
    }
}
