//! One try at downloading a part, straight into storage.

mod unpack;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

pub use self::unpack::unpack;
use super::reading::{ReplyBuffer, grow_for};
use super::runner::Runner;
use super::sender::Supplies;
use crate::domain::http::answer::{Answer, Fault};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::READABLE_PART_BYTES;
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::Outgoing;
use crate::domain::verdict::json_error::MAX_ERROR_BYTES;
use crate::engine::budget::memory::{MemoryPermit, Purpose, UNCOUNTED_BYTES};
use crate::engine::scheduler::RunContext;
use crate::formats::reply::{Reply, starts_as_gzip};
use crate::outbound::{BodyEnding, Incoming, ReplyBody};
use crate::store::{PartWriter, StoreError};

pub struct Download {
    runner: Arc<Runner>,
    context: RunContext<Runner>,
    writer: PartWriter,
    size: u64,
    /// Enough to tell a gzip file by.
    first_bytes: Vec<u8>,
    /// The bytes of the job's parts: those that are stored, and those on their way.
    total: Arc<AtomicU64>,
    memory: MemoryPermit,
}

impl Download {
    pub fn new(runner: Arc<Runner>, context: RunContext<Runner>, total: Arc<AtomicU64>) -> Download {
        let memory = runner.memory.permit(&context.lane, Purpose::Reply);
        Download { runner, context, writer: PartWriter::begin(), size: 0, first_bytes: Vec::new(), total, memory }
    }

    /// `reads_page` says whether judging a reply with that head needs its body.
    pub async fn receive(
        &mut self,
        request: &Outgoing,
        supplies: &Supplies,
        reads_page: impl FnOnce(u16, &HeaderMap) -> bool,
    ) -> Result<Answer, Fault> {
        let incoming = self.runner.sender.open(self.context.lane.tenant(), request, supplies).await?;
        let Incoming { head, method, url, after_303, auth, cookies } = incoming;
        let limits = self.runner.sender.limits;
        let is_wanted = reads_page(head.code, &head.headers);
        let most = if is_wanted { limits.reply.max(READABLE_PART_BYTES) } else { MAX_ERROR_BYTES };
        let page_limits = ByteLimits { reply: most, ..limits };
        let page = (head.body.length().unwrap_or(0) <= most).then(|| ReplyBuffer::new(&head.body, most));
        let page = self.store_body(head.body, head.ending, page, page_limits).await.inspect_err(|_| {
            // At once, so that one part that is too large does not take its neighbours with it.
            self.total.fetch_sub(std::mem::take(&mut self.size), Relaxed);
        })?;
        let is_gzip = starts_as_gzip(&self.first_bytes);
        let page = match page {
            Some(file) if is_gzip && is_wanted => {
                let held = file.len();
                Box::pin(unpack(file, &mut self.memory, held)).await
            }
            page => page,
        };
        let reply = Arc::new(Reply::new(method, head.code, head.headers, Bytes::new(), url).as_part(page, is_gzip));
        Ok(Answer { reply, size: self.size, after_303, auth, cut: None, cookies })
    }

    /// Gives the copy in `page`, unless the body has outgrown it.
    async fn store_body(
        &mut self,
        mut body: ReplyBody,
        ending: BodyEnding,
        mut page: Option<ReplyBuffer>,
        limits: ByteLimits,
    ) -> Result<Option<Bytes>, Fault> {
        limits.check_parts(self.total.load(Relaxed).saturating_add(body.length().unwrap_or(0)))?;
        loop {
            let piece = match (body.next().await, &page) {
                (Err(fault), Some(page)) => ending.forgive(fault, page.received()).map(|()| None),
                (read, _) => read,
            };
            let Some(piece) = piece? else { break };
            let bytes = piece.len() as u64;
            self.size += bytes;
            self.first_bytes.extend(piece.iter().take(2 - self.first_bytes.len()));
            limits.check_parts(self.total.fetch_add(bytes, Relaxed) + bytes)?;
            if page.take_if(|_| self.size > limits.reply).is_some() {
                self.memory.clear();
            }
            if let Some(page) = &mut page {
                page.append(&piece, &mut body, &mut self.memory).await;
            }
            let held = page.as_ref().map_or(0, ReplyBuffer::allocated) + body.decoder_bytes(self.size as usize);
            grow_for(&mut body, &mut self.memory, held).await;
            self.writer.tail.extend_from_slice(&piece);
            let unstored = self.writer.tail.len();
            // Where memory is short, a smaller chunk is better than a wait.
            if unstored >= PartWriter::CHUNK_BYTES
                || (unstored > UNCOUNTED_BYTES && !self.memory.try_grow_to(held + unstored))
            {
                self.store_chunk().await?;
            }
        }
        Ok(page.map(ReplyBuffer::into_bytes))
    }

    async fn store_chunk(&mut self) -> Result<(), Fault> {
        let lost = |why: String| Err(Fault::Fatal(ErrorCode::FetchFailed.because(why)));
        loop {
            match self.runner.store.store_chunk(self.context.row.key, self.context.row.claim, &mut self.writer).await {
                Ok(true) => return Ok(()),
                // The record of this failure will find the claim gone too, and so is never stored.
                Ok(false) => return lost("the job was taken away".into()),
                Err(StoreError::Unavailable(_)) => tokio::time::sleep(Duration::from_millis(500)).await,
                Err(error) => return lost(format!("cannot store it: {error}")),
            }
        }
    }

    /// What is still to be stored of a part that is kept. Its memory stays counted until the download is dropped.
    pub fn keep(&mut self) -> PartWriter {
        std::mem::replace(&mut self.writer, PartWriter::begin())
    }

    pub async fn discard(&self) {
        self.total.fetch_sub(self.size, Relaxed);
        // Whatever this leaves goes when the job ends.
        self.runner.store.discard(self.context.row.key, &self.writer).await.ok();
    }
}
