//! Reads replies into memory, counting each byte against the budget as it comes.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::domain::http::answer::Fault;
use crate::domain::http::exchange::ByteLimits;
use crate::engine::budget::memory::MemoryPermit;
use crate::formats::reply::json_in;
use crate::outbound::{BodyEnding, ReplyBody};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Far more than the largest reply takes. It stops a file that is built to be slow to unpack.
const UNPACK_WITHIN: Duration = Duration::from_secs(30);

/// The part of a body that has been read so far.
pub struct ReplyBuffer {
    bytes: Vec<u8>,
    /// No more than this is ever allocated.
    most: usize,
    /// What the permit covers besides this buffer.
    besides: usize,
}

impl ReplyBuffer {
    pub fn new(body: &ReplyBody, limit: u64) -> ReplyBuffer {
        ReplyBuffer { bytes: Vec::new(), most: body.length().unwrap_or(limit).min(limit) as usize, besides: 0 }
    }

    pub fn allocated(&self) -> usize {
        self.bytes.capacity()
    }

    pub async fn append(&mut self, piece: &[u8], body: &mut ReplyBody, memory: &mut MemoryPermit) {
        let needed = self.bytes.len() + piece.len();
        if needed > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity()).min(self.most).max(needed);
            grow_for(body, memory, self.besides + capacity + body.decoder_bytes(capacity)).await;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(piece);
    }

    pub fn received(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes.into()
    }

    async fn fill(&mut self, mut body: ReplyBody, limits: ByteLimits, memory: &mut MemoryPermit) -> Result<(), Fault> {
        limits.check_reply(body.length().unwrap_or(0))?;
        while let Some(piece) = body.next().await? {
            limits.check_reply((self.bytes.len() + piece.len()) as u64)?;
            self.append(&piece, &mut body, memory).await;
        }
        Ok(())
    }
}

/// Waits for memory if it must, and keeps that wait from counting toward `body`'s timeout.
pub async fn grow_for(body: &mut ReplyBody, memory: &mut MemoryPermit, total: usize) {
    if !memory.try_grow_to(total) {
        let asked_at = Instant::now();
        memory.grow_to(total).await;
        body.extend_deadline(asked_at.elapsed());
    }
}

/// The whole body of a reply that is not a download.
pub async fn read_whole(
    body: ReplyBody,
    ending: BodyEnding,
    limits: ByteLimits,
    memory: &mut MemoryPermit,
) -> Result<Bytes, Fault> {
    let mut buffer = ReplyBuffer::new(&body, limits.reply);
    buffer.fill(body, limits, memory).await.or_else(|fault| ending.forgive(fault, buffer.received()))?;
    unpack_if_json(buffer.into_bytes(), limits, memory).await
}

/// The JSON in a body that was gzipped with no `Content-Encoding` to say so. Any other body stays as it is.
pub async fn unpack_if_json(body: Bytes, limits: ByteLimits, memory: &mut MemoryPermit) -> Result<Bytes, Fault> {
    if !body.starts_with(&GZIP_MAGIC) {
        return Ok(body);
    }
    let mut buffer = ReplyBuffer { bytes: Vec::new(), most: limits.reply as usize, besides: body.len() };
    let filled = Box::pin(buffer.fill(ReplyBody::unpacking(body.clone(), UNPACK_WITHIN), limits, memory)).await;
    let unpacked = buffer.into_bytes();
    match filled {
        Ok(()) if crate::threads::heavy(unpacked.len(), || json_in(&unpacked, None).is_some()) => Ok(unpacked),
        Err(too_large @ Fault::Fatal(_)) if matches!(unpacked.trim_ascii_start().first(), Some(b'{' | b'[') | None) => {
            Err(too_large)
        }
        _ => Ok(body),
    }
}
