//! Writing a blob, a chunk at a time.

use std::time::Duration;

use aws_lc_rs::aead::Aad;
use bytes::Bytes;

use super::{Blob, BlobStore, IS_LIVE, RELEASED, SMALL_BYTES};
use crate::base::time::Time;
use crate::domain::http::file::{CHUNK_BYTES, LARGEST_CHUNK_BYTES};
use crate::store::db::sql::{Tx, params};
use crate::store::db::turns::TenantTurn;
use crate::store::{Claim, Result, StoreError};
use crate::threads::heavy;

/// An upload that has stored nothing for this long is taken to have died with its node.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Each object costs a request and a commit, and a download holds two in memory.
const DOWNLOADED_OBJECT_BYTES: usize = 8 << 20;

pub struct BlobWriter {
    pub(super) blob: Blob,
    pub(super) chunks: i64,
    pub(super) has_row: bool,
    pub(super) tenant: String,
    /// `None` for an upload.
    pub(super) download: Option<DownloadClaim>,
}

/// The run that a download belongs to. Only the holder of its claim may add to it.
pub(super) struct DownloadClaim {
    pub job: i64,
    pub claim: Claim,
    /// The column `download`.
    pub page: String,
}

/// A chunk that has no row yet.
pub struct StagedChunk {
    size: u64,
    object: Option<i64>,
    data: Option<Bytes>,
}

impl BlobWriter {
    pub fn for_upload(tenant: &str) -> BlobWriter {
        let blob = Blob { id: rand::random(), size: 0, key: Some(rand::random()) };
        BlobWriter { blob, chunks: 0, has_row: false, tenant: tenant.to_owned(), download: None }
    }

    /// What has been written so far.
    pub fn blob(&self) -> Blob {
        self.blob
    }
}

pub(super) fn abandoned() -> StoreError {
    StoreError::rejected("the upload stood still for so long that it was erased")
}

impl BlobStore {
    /// How much the writer should gather for each chunk, if it has the memory.
    pub fn chunk_bytes(&self, writer: &BlobWriter) -> usize {
        match (self.objects.space.get(), writer.blob.key) {
            (None, _) => CHUNK_BYTES,
            // A sealed chunk is read whole.
            (Some(_), Some(_)) => LARGEST_CHUNK_BYTES,
            (Some(_), None) => DOWNLOADED_OBJECT_BYTES,
        }
    }

    /// Moves bytes that are in memory to the storage. False if they had better go in the row that they belong to:
    /// they are few, there is no storage, or it is away.
    pub async fn offload(&self, writer: &mut BlobWriter, bytes: Bytes) -> bool {
        if !self.would_offload(bytes.len()) {
            return false;
        }
        for piece in bytes.chunks(self.chunk_bytes(writer)) {
            if self.append(writer, bytes.slice_ref(piece)).await.is_err() {
                self.discard(writer).await.ok();
                return false;
            }
        }
        true
    }

    pub fn would_offload(&self, size: usize) -> bool {
        size > SMALL_BYTES && self.objects.space.get().is_some() && self.obstacle(true).is_none()
    }

    /// Adds a chunk that no later try will go on from.
    pub async fn append(&self, writer: &mut BlobWriter, bytes: Bytes) -> Result<()> {
        let chunk = self.stage(writer, bytes).await?.ok_or_else(abandoned)?;
        self.commit_with(writer, &chunk, None, None).await?.then_some(()).ok_or_else(abandoned)
    }

    /// Seals the bytes, and puts them in the storage if they belong there. `None` if the writer has lost its blob.
    pub async fn stage(&self, writer: &mut BlobWriter, mut bytes: Bytes) -> Result<Option<StagedChunk>> {
        let size = bytes.len() as u64;
        if writer.download.is_some() {
            self.objects.check_disks().await?;
        }
        if let Some((cipher, nonce)) = writer.blob.seal_of(writer.chunks) {
            let mut sealed = Vec::from(bytes);
            heavy(sealed.len(), || cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed))
                .expect("a chunk is far below the cipher's size limit");
            bytes = sealed.into();
        }
        let Some(space) = self.objects.space.get().filter(|_| writer.blob.size + size > SMALL_BYTES as u64) else {
            return Ok(Some(StagedChunk { size, object: None, data: Some(bytes) }));
        };
        if !writer.has_row {
            let _turn = self.turn_of(writer).await?;
            let Some(tx) = self.begin_on(writer).await? else { return Ok(None) };
            tx.commit().await?;
            writer.has_row = true;
        }
        let object = rand::random();
        self.objects.put(&space.name(writer.blob.id, object), bytes).await?;
        Ok(Some(StagedChunk { size, object: Some(object), data: None }))
    }

    /// Makes the chunk a part of the blob. It may be tried again after an error. False if the writer has lost its blob.
    pub(super) async fn commit_with(
        &self,
        writer: &mut BlobWriter,
        chunk: &StagedChunk,
        speed: Option<&String>,
        checkpoint: Option<&Vec<u8>>,
    ) -> Result<bool> {
        if self.insert_chunk(writer, chunk, speed, checkpoint).await? {
            writer.has_row = true;
            writer.chunks += 1;
            writer.blob.size += chunk.size;
            return Ok(true);
        }
        // The blob may have been erased before this object came, so nobody else would look for it soon.
        if let Some((space, object)) = self.objects.space.get().zip(chunk.object)
            && self.unnamed_objects(&[object]).await?.contains(&object)
        {
            space.storage.delete(&space.name(writer.blob.id, object)).await.ok();
        }
        Ok(false)
    }

    async fn insert_chunk(
        &self,
        writer: &BlobWriter,
        chunk: &StagedChunk,
        speed: Option<&String>,
        checkpoint: Option<&Vec<u8>>,
    ) -> Result<bool> {
        let _turn = self.turn_of(writer).await?;
        let Some(mut tx) = self.begin_on(writer).await? else { return Ok(false) };
        let (id, before, size) = (writer.blob.id, writer.blob.size as i64, chunk.size as i64);
        // It has the new size already if an earlier try only seemed to fail.
        let grow = format!(
            "UPDATE blobs SET size = $3, erase_at = $4, speed = $5, checkpoint = $6 \
             WHERE id = $1 AND size IN ($2, $3) AND {IS_LIVE}"
        );
        if tx.execute(&grow, &params![id, before, before + size, self.expiry_of(writer), speed, checkpoint]).await? == 0
        {
            return Ok(false);
        }
        let insert = "INSERT INTO blob_chunks (blob_id, number, size, object, data) VALUES ($1, $2, $3, $4, $5) \
                      ON CONFLICT DO NOTHING";
        tx.execute(insert, &params![id, writer.chunks, size, chunk.object, chunk.data.as_deref()]).await?;
        tx.commit().await.map(|()| true)
    }

    /// A transaction in which the blob has a row. `None` if it is a download's, and the claim is gone.
    async fn begin_on(&self, writer: &BlobWriter) -> Result<Option<Tx<'_>>> {
        let mut tx = self.db.write().await?;
        let id = writer.blob.id;
        if let Some(DownloadClaim { job, claim, page }) = &writer.download {
            let held = format!("SELECT 1 FROM schedule WHERE id = $1 AND claim = $2 {}", tx.locking("FOR SHARE"));
            if !tx.exists(&held, &params![*job, claim.0]).await? {
                return Ok(None);
            }
            if !writer.has_row {
                let replace = format!("UPDATE blobs SET {RELEASED} WHERE job_id = $1 AND download = $2 AND id <> $3");
                tx.execute(&replace, &params![*job, page, id]).await?;
            }
        }
        if !writer.has_row {
            let (job, page) = writer.download.as_ref().map(|download| (download.job, &download.page)).unzip();
            let insert = "INSERT INTO blobs (id, tenant, job_id, size, erase_at, download) VALUES ($1, $2, $3, 0, $4, $5) \
                          ON CONFLICT DO NOTHING";
            tx.execute(insert, &params![id, &writer.tenant, job, self.expiry_of(writer), page]).await?;
        }
        Ok(Some(tx))
    }

    /// A download lasts as long as its job's run does.
    fn expiry_of(&self, writer: &BlobWriter) -> Option<Time> {
        writer.download.is_none().then(|| self.db.now() + ABANDONED_AFTER)
    }

    /// A tenant's uploads queue by themselves. Downloads are bounded by their slots.
    pub(super) async fn turn_of(&self, writer: &BlobWriter) -> Result<Option<TenantTurn>> {
        match writer.download {
            None => self.db.upload_turns.take(&writer.tenant).await.map(Some),
            Some(_) => Ok(None),
        }
    }

    /// Gives up a blob that nothing names.
    pub async fn discard(&self, writer: &BlobWriter) -> Result<()> {
        if !writer.has_row {
            return Ok(());
        }
        let _turn = self.turn_of(writer).await?;
        let Some(mut tx) = self.begin_on(writer).await? else { return Ok(()) };
        // A commit that seemed to fail may have kept it after all.
        let sql = format!("UPDATE blobs SET {RELEASED} WHERE id = $1 AND (erase_at > 0 OR download IS NOT NULL)");
        tx.execute(&sql, &params![writer.blob.id]).await?;
        tx.commit().await
    }
}
