//! Takes a download's bytes as they come. One chunk is hashed and stored while the next is read.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinError, JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::DownloadStop;
use super::hasher::Hasher;
use crate::clock::Clock;
use crate::domain::http::answer::Fault;
use crate::domain::http::ranges::FileVersion;
use crate::domain::keywords::ErrorCode;
use crate::engine::retry::RETRY_STORE_AFTER;
use crate::formats::reply::Digests;
use crate::store::{Blob, BlobStore, BlobWriter, PartBytes, SMALL_BYTES, Speed, StoreError};

/// A slow download is stored this often, so that its job shows how far it is and a crash costs it little.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);
const LEAST_TIMED_CHUNK: usize = 64 * 1024;
/// The rate is an average over about this many seconds.
const RATE_WINDOW: f64 = 5.0;

/// All that a later try needs to go on from the end of a chunk. It is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// `None` if there is no going on with this reply.
    pub version: Option<FileVersion>,
    /// Those of the reply that began the file. A 206 may leave some out.
    pub headers: Vec<(String, String)>,
    /// Enough to tell a gzip file by.
    pub first_bytes: Vec<u8>,
    pub hasher: Hasher,
}

/// What is in the blob store.
struct Stored {
    blobs: BlobStore,
    clock: Clock,
    writer: BlobWriter,
    checkpoint: Checkpoint,
    total_bytes: Option<u64>,
    /// The bytes and the seconds of the recent past, each of which counts for less as it recedes.
    recent: (f64, f64),
    last_chunk_at: Instant,
}

/// What the task that writes a chunk hands back: all that it was lent, and how the write went.
type ChunkWrite = (Box<Stored>, Bytes, Result<(), DownloadStop>);

pub struct Sink {
    /// `None` while `writing` has it.
    stored: Option<Box<Stored>>,
    writing: Option<JoinHandle<ChunkWrite>>,
    writing_bytes: usize,
    buffer: Vec<u8>,
    /// The buffer of the chunk before, since a fresh one would have to be paged in.
    spare: Vec<u8>,
    chunk_bytes: usize,
    flushed_at: Instant,
    /// Of all that has been pushed, by earlier tries too.
    pub size: u64,
}

/// A download that has come whole.
pub struct Whole {
    pub bytes: PartBytes,
    pub blob: Blob,
    pub digests: Digests,
    pub first_bytes: Vec<u8>,
}

fn resume_panic<T>(error: JoinError) -> T {
    std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
}

impl Sink {
    pub fn new(
        blobs: BlobStore,
        clock: Clock,
        writer: BlobWriter,
        checkpoint: Checkpoint,
        total_bytes: Option<u64>,
    ) -> Sink {
        let (chunk_bytes, size, now) = (blobs.chunk_bytes(&writer), writer.blob().size, Instant::now());
        let stored = Stored { blobs, clock, writer, checkpoint, total_bytes, recent: (0.0, 0.0), last_chunk_at: now };
        Sink {
            stored: Some(Box::new(stored)),
            writing: None,
            writing_bytes: 0,
            buffer: Vec::new(),
            spare: Vec::new(),
            chunk_bytes,
            flushed_at: now,
            size,
        }
    }

    pub fn push(&mut self, piece: &[u8]) {
        self.size += piece.len() as u64;
        self.buffer.extend_from_slice(piece);
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.len() + self.writing_bytes
    }

    pub fn has_a_full_chunk(&self) -> bool {
        self.buffer.len() >= self.chunk_bytes
    }

    /// When to flush if nothing more has come by then.
    pub fn flush_due(&self) -> Option<Instant> {
        (self.size > SMALL_BYTES as u64 && self.buffer.len() >= LEAST_TIMED_CHUNK)
            .then(|| self.flushed_at + FLUSH_PERIOD)
    }

    /// Waits for the chunk before, and begins to store what has been pushed since.
    pub async fn flush(&mut self) -> Result<(), DownloadStop> {
        self.settle().await?;
        let Some(mut stored) = self.stored.take_if(|_| !self.buffer.is_empty()) else { return Ok(()) };
        let chunk = Bytes::from(std::mem::replace(&mut self.buffer, std::mem::take(&mut self.spare)));
        (self.writing_bytes, self.flushed_at) = (chunk.len(), Instant::now());
        self.writing = Some(tokio::spawn(async move {
            let outcome = stored.append(chunk.clone()).await;
            (stored, chunk, outcome)
        }));
        Ok(())
    }

    /// Stores all that has been pushed.
    pub async fn flush_and_wait(&mut self) -> Result<(), DownloadStop> {
        self.flush().await?;
        self.settle().await
    }

    async fn settle(&mut self) -> Result<(), DownloadStop> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        let (stored, chunk, outcome) = writing.await.unwrap_or_else(resume_panic);
        (self.stored, self.writing_bytes) = (Some(stored), 0);
        self.spare = chunk.try_into_mut().map(Vec::from).unwrap_or_default();
        self.spare.clear();
        outcome
    }

    /// A small download is left for the part's own row.
    pub async fn finish(&mut self) -> Result<Whole, DownloadStop> {
        if self.size > SMALL_BYTES as u64 || self.size > self.buffer.len() as u64 {
            self.flush_and_wait().await?;
        }
        let Stored { writer, checkpoint, .. } = self.stored.as_deref_mut().expect("no chunk is being written");
        let tail = Bytes::from(std::mem::take(&mut self.buffer));
        self.spare = Vec::new();
        checkpoint.note_start(&tail);
        checkpoint.hasher.update(&tail);
        Ok(Whole {
            bytes: PartBytes { blob_id: writer.blob().id, tail },
            blob: writer.blob(),
            digests: checkpoint.hasher.clone().finish(self.size),
            first_bytes: checkpoint.first_bytes.clone(),
        })
    }

    pub async fn discard(&mut self) {
        self.settle().await.ok();
        if let Some(stored) = &self.stored {
            // Whatever this leaves goes when the job ends.
            stored.blobs.discard(&stored.writer).await.ok();
        }
    }
}

impl Checkpoint {
    fn note_start(&mut self, bytes: &[u8]) {
        self.first_bytes.extend(bytes.iter().take(2 - self.first_bytes.len()));
    }
}

impl Stored {
    async fn append(&mut self, bytes: Bytes) -> Result<(), DownloadStop> {
        let (mut hasher, hashed) = (self.checkpoint.hasher.clone(), bytes.clone());
        let hashing = spawn_blocking(move || {
            hasher.update(&hashed);
            hasher
        });
        self.checkpoint.note_start(&bytes);
        let length = bytes.len();
        let chunk = self.blobs.stage(&mut self.writer, bytes).await?.ok_or_else(taken_away)?;
        self.checkpoint.hasher = hashing.await.unwrap_or_else(resume_panic);
        let speed = self.speed_with(length);
        let checkpoint = self.checkpoint.version.is_some().then_some(&self.checkpoint);
        loop {
            match self.blobs.commit(&mut self.writer, &chunk, &speed, checkpoint).await {
                // Without the database, the job could not be told to wait either.
                Err(StoreError::Unavailable(_)) => sleep(RETRY_STORE_AFTER).await,
                committed => return committed?.then_some(()).ok_or_else(taken_away),
            }
        }
    }

    fn speed_with(&mut self, chunk_bytes: usize) -> Speed {
        let seconds = std::mem::replace(&mut self.last_chunk_at, Instant::now()).elapsed().as_secs_f64();
        let weight = (-seconds / RATE_WINDOW).exp();
        self.recent = (self.recent.0 * weight + chunk_bytes as f64, self.recent.1 * weight + seconds);
        let bytes_per_second = (self.recent.0 / self.recent.1.max(1e-3)) as u64;
        Speed { at: self.clock.now(), total_bytes: self.total_bytes, bytes_per_second }
    }
}

/// The record of this failure will find the claim gone too, and so is never stored.
fn taken_away() -> DownloadStop {
    Fault::Fatal(ErrorCode::FetchFailed.because("the job was taken away")).into()
}
