//! A tenant's uploaded files.

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use super::{Error, Service};
use crate::domain::http::file::{self, FileInfo};
use crate::domain::spec::{JobRequest, MAX_FILES};
use crate::store::{BlobWriter, FileDeletion};
use crate::tenants::{Permission, Principal};

const NO_SUCH_FILE: Error = Error::NotFound("file");

/// What is known of a file before its bytes come.
pub struct NewFile {
    pub name: String,
    pub content_type: String,
    pub stated_size: Option<u64>,
}

impl Service {
    /// Stores the pieces as they come. If one fails, nothing of the file is left.
    pub async fn add_file<E: From<Error>>(
        &self,
        caller: &Principal,
        new: NewFile,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<FileInfo, E> {
        let tenant = caller.tenant_for(Permission::Write).map_err(Error::from)?;
        self.check_file_size(new.stated_size.unwrap_or(0))?;
        if let Some(quota) = self.exceeded_storage_quota(tenant).await {
            return Err(self.refuse_over_storage_quota(tenant, quota).into());
        }
        let mut writer = BlobWriter::for_upload(tenant);
        let stored = self.store_pieces(caller, &mut writer, new, pieces).await;
        if stored.is_err() {
            // Whatever this leaves expires.
            self.store.blobs().discard(&writer).await.ok();
        }
        stored
    }

    async fn store_pieces<E: From<Error>>(
        &self,
        caller: &Principal,
        writer: &mut BlobWriter,
        new: NewFile,
        pieces: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<FileInfo, E> {
        let mut pieces = std::pin::pin!(pieces);
        let mut memory = self.memory_for_body(caller);
        let mut digest = Context::new(&SHA256);
        let blobs = self.store.blobs();
        let mut chunk = Vec::new();
        let mut size = 0;
        while let Some(piece) = pieces.next().await.transpose()? {
            size += piece.len() as u64;
            self.check_file_size(size)?;
            digest.update(&piece);
            chunk.extend_from_slice(&piece);
            // Where memory is short, a smaller chunk is better than a wait.
            if chunk.len() >= blobs.chunk_bytes(writer) || !memory.try_grow_to(chunk.len()) {
                blobs.append(writer, std::mem::take(&mut chunk).into()).await.map_err(Error::from)?;
                memory.clear();
            }
        }
        if !chunk.is_empty() {
            blobs.append(writer, chunk.into()).await.map_err(Error::from)?;
        }
        let sha256 = hex::encode(digest.finish());
        let info = FileInfo { id: file::new_id(), name: new.name, size, sha256, content_type: new.content_type };
        blobs.add_file(writer, info.clone()).await.map_err(Error::from)?;
        Ok(info)
    }

    fn check_file_size(&self, size: u64) -> Result<(), Error> {
        match self.max_file_bytes {
            most if size > most => Err(Error::TooLarge(format!("the file is larger than --max-file-bytes ({most})"))),
            _ => Ok(()),
        }
    }

    pub async fn file(&self, caller: &Principal, id: &str) -> Result<FileInfo, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        self.find_file(tenant, id).await?.ok_or(NO_SUCH_FILE)
    }

    /// Adds those of these files that the tenant has to `found`, unless they are there already.
    pub(super) async fn find_files(
        &self,
        tenant: &str,
        ids: &[String],
        found: &mut Vec<FileInfo>,
    ) -> Result<(), Error> {
        // A job that names more is refused anyway.
        for id in ids.iter().take(MAX_FILES) {
            if found.iter().all(|file| file.id != *id) {
                found.extend(self.find_file(tenant, id).await?);
            }
        }
        Ok(())
    }

    pub(super) async fn attach_files(&self, tenant: &str, job: &mut JobRequest) -> Result<(), Error> {
        let mut found = Vec::new();
        self.find_files(tenant, &job.file_ids().map(str::to_owned).collect::<Vec<_>>(), &mut found).await?;
        job.attach_files(&found);
        Ok(())
    }

    async fn find_file(&self, tenant: &str, id: &str) -> Result<Option<FileInfo>, Error> {
        let Some(id) = file::parse_id(id) else { return Ok(None) };
        Ok(self.store.blobs().file(tenant, &id).await?.map(|file| file.info))
    }

    pub async fn delete_file(&self, caller: &Principal, id: &str) -> Result<(), Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        match self.store.blobs().delete_file(tenant, &file::parse_id(id).ok_or(NO_SUCH_FILE)?).await? {
            FileDeletion::Deleted => Ok(()),
            FileDeletion::NotFound => Err(NO_SUCH_FILE),
            FileDeletion::InUse => {
                Err(Error::Conflict("an active job names this file; let it end, or cancel it".into()))
            }
        }
    }
}
