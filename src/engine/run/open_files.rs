//! The stored files that one request sends.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::base::text::excerpt;
use crate::domain::http::answer::Fault;
use crate::domain::http::file::{FileInfo, Payload};
use crate::domain::keywords::ErrorCode;
use crate::engine::retry_while_unavailable;
use crate::outbound::FileSource;
use crate::store::{Store, StoredFile};

#[derive(Default)]
pub struct OpenFiles(Vec<(Arc<Store>, Arc<StoredFile>)>);

impl OpenFiles {
    /// A file is kept while its job is active, so it can be gone only for a job that was resumed.
    pub async fn open(store: &Arc<Store>, tenant: &str, payload: &Payload) -> Result<OpenFiles, Fault> {
        let mut open = Vec::new();
        for file in payload.files() {
            let lost = |why: &str| {
                Fault::Fatal(ErrorCode::ExpressionError.because(format!("the file \"{}\" {why}", excerpt(&file.name))))
            };
            let stored = retry_while_unavailable(|| store.file(tenant, &file.id)).await;
            let stored = stored.map_err(|_| lost("cannot be read"))?;
            let stored =
                stored.ok_or_else(|| lost("has been deleted; upload it again, and give its id in a resume's files"))?;
            open.push((store.clone(), Arc::new(stored)));
        }
        Ok(OpenFiles(open))
    }
}

impl FileSource for OpenFiles {
    fn read(&self, file: &FileInfo) -> BoxStream<'static, io::Result<Bytes>> {
        let found = self.0.iter().find(|(_, stored)| stored.info.id == file.id);
        let (store, stored) = found.cloned().expect("a request's files are opened before it is sent");
        let chunks = stream::iter(0..stored.chunks).then(move |number| {
            let (store, stored) = (store.clone(), stored.clone());
            async move { retry_while_unavailable(|| store.file_chunk(&stored, number)).await.map_err(io::Error::other) }
        });
        chunks.boxed()
    }
}
