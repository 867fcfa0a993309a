//! Reading a blob, with no more than a chunk of it in memory.

use std::io;
use std::ops::Range;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::objects::unreachable_storage;
use super::{Blob, BlobStore};
use crate::store::db::sql::params;
use crate::store::{Result, StoreError};
use crate::threads::heavy;

pub type Pieces = BoxStream<'static, Result<Bytes>>;

#[derive(Clone, Copy)]
pub struct Chunk {
    blob: Blob,
    number: i64,
    /// Where it lies in the blob.
    start: u64,
    size: u64,
    object: Option<i64>,
}

fn erased_while_read() -> StoreError {
    StoreError::rejected("the bytes were erased while they were read")
}

/// The bytes of `piece` that are wanted, counted from its own start.
pub(super) fn overlap(piece: Range<u64>, wanted: &Range<u64>) -> Option<Range<usize>> {
    let start = piece.start.max(wanted.start);
    let end = piece.end.min(wanted.end);
    (start < end).then(|| (start - piece.start) as usize..(end - piece.start) as usize)
}

pub(super) async fn gather(pieces: Pieces, size: u64) -> Result<Bytes> {
    let append = |mut whole: Vec<u8>, piece: Bytes| {
        whole.extend_from_slice(&piece);
        std::future::ready(Ok(whole))
    };
    pieces.try_fold(Vec::with_capacity(size as usize), append).await.map(Bytes::from)
}

impl BlobStore {
    /// It fails if the storage is away, so that a caller learns of that before it has sent or promised anything.
    pub async fn open(&self, blob: Blob) -> Result<Vec<Chunk>> {
        if blob.size == 0 {
            return Ok(Vec::new());
        }
        let sql = "SELECT number, size, object FROM blob_chunks WHERE blob_id = $1 ORDER BY number";
        let (mut chunks, mut start) = (Vec::new(), 0);
        for (number, size, object) in self.db.query::<(i64, i64, Option<i64>)>(sql, &params![blob.id]).await? {
            chunks.push(Chunk { blob, number, start, size: size as u64, object });
            start += size as u64;
        }
        if start != blob.size {
            return Err(erased_while_read());
        }
        if let Some(object) = chunks.iter().find_map(|chunk| chunk.object) {
            let space = self.objects.required_space()?;
            let name = space.name(blob.id, object);
            if !space.storage.has(&name).await.map_err(unreachable_storage)? {
                return Err(space.read_error(io::Error::new(io::ErrorKind::NotFound, name)).await);
            }
        }
        Ok(chunks)
    }

    /// That range of an opened blob. No chunk outside it is read.
    pub(super) fn read(&self, chunks: &[Chunk], range: Range<u64>) -> Pieces {
        let wanted = |chunk: &Chunk| Some((*chunk, overlap(chunk.start..chunk.start + chunk.size, &range)?));
        let (wanted, blobs): (Vec<_>, _) = (chunks.iter().filter_map(wanted).collect(), self.clone());
        let pieces_of = move |(chunk, within)| {
            let blobs = blobs.clone();
            async move { blobs.read_within(chunk, within).await }
        };
        stream::iter(wanted).then(pieces_of).try_flatten().boxed()
    }

    pub async fn read_whole(&self, blob: Blob) -> Result<Bytes> {
        gather(self.read(&self.open(blob).await?, 0..blob.size), blob.size).await
    }

    /// All of an opened blob, which then is of no more use: each object is deleted once it has been read.
    pub(super) fn drain(&self, chunks: Vec<Chunk>) -> Pieces {
        let blobs = self.clone();
        let take = move |chunk: Chunk| {
            let blobs = blobs.clone();
            async move {
                let bytes = blobs.read_chunk(chunk).await?;
                if let Some((space, object)) = blobs.objects.space.get().zip(chunk.object) {
                    space.storage.delete(&space.name(chunk.blob.id, object)).await.ok();
                }
                Ok(bytes)
            }
        };
        stream::iter(chunks).then(take).boxed()
    }

    async fn read_within(&self, chunk: Chunk, within: Range<usize>) -> Result<Pieces> {
        match chunk.object.filter(|_| chunk.blob.key.is_none()) {
            Some(object) => self.read_object(chunk.blob.id, object, within.start as u64..within.end as u64).await,
            None => Ok(stream::iter([Ok(self.read_chunk(chunk).await?.slice(within))]).boxed()),
        }
    }

    pub async fn read_chunk(&self, chunk: Chunk) -> Result<Bytes> {
        let seal = chunk.blob.seal_of(chunk.number);
        let stored_size = chunk.size + if seal.is_some() { AES_256_GCM_SIV.tag_len() as u64 } else { 0 };
        let stored = match chunk.object {
            Some(object) => gather(self.read_object(chunk.blob.id, object, 0..stored_size).await?, stored_size).await?,
            None => {
                let sql = "SELECT data FROM blob_chunks WHERE blob_id = $1 AND number = $2";
                let data = self.db.query_optional(sql, &params![chunk.blob.id, chunk.number]).await?;
                data.ok_or_else(erased_while_read)?
            }
        };
        let damaged = || StoreError::rejected("a stored chunk is damaged");
        if stored.len() as u64 != stored_size {
            return Err(damaged());
        }
        let Some((cipher, nonce)) = seal else { return Ok(stored) };
        let mut bytes = Vec::from(stored);
        heavy(bytes.len(), || cipher.open_in_place(nonce, Aad::empty(), &mut bytes).map(drop))
            .map_err(|_| damaged())?;
        bytes.truncate(chunk.size as usize);
        Ok(bytes.into())
    }

    async fn read_object(&self, blob: i64, object: i64, range: Range<u64>) -> Result<Pieces> {
        let space = self.objects.required_space()?;
        match space.storage.read(&space.name(blob, object), range).await {
            Ok(pieces) => Ok(pieces.map_err(unreachable_storage).boxed()),
            Err(error) => Err(space.read_error(error).await),
        }
    }
}
