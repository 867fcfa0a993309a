//! One try at downloading a part, straight into the blob store, and from where the last try broke off if it can.

mod hasher;
mod sink;
mod stop;
mod unpack;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::timeout_at;

use self::hasher::Hasher;
use self::sink::{Checkpoint, Sink, Whole};
pub use self::stop::DownloadStop;
pub use self::unpack::unpack;
use super::reading::{ReplyBuffer, grow_for};
use super::runner::Runner;
use super::sender::Attachments;
use crate::domain::http::answer::{Answer, Fault};
use crate::domain::http::ranges::{FileVersion, Preamble, Rest, ask_for_plain_bytes};
use crate::domain::job::{DownloadStanding, Job, PageNeed, READABLE_PART_BYTES};
use crate::domain::spec::{JobSpec, Outgoing};
use crate::domain::verdict::json_error::MAX_ERROR_BYTES;
use crate::engine::budget::memory::{MemoryPermit, MemoryUse, UNCOUNTED_BYTES};
use crate::engine::retry::retry_while_unavailable;
use crate::engine::scheduler::RunContext;
use crate::formats::reply::{Reply, starts_as_gzip};
use crate::outbound::{BodyEnding, Incoming, ReplyBody};
use crate::store::{BlobWriter, PartBytes};

pub struct Download {
    runner: Arc<Runner>,
    context: RunContext<Runner>,
    spec: Arc<JobSpec>,
    standing: DownloadStanding,
    /// What earlier tries have stored, until the reply shows whether it is of use.
    earlier: Option<(BlobWriter, Checkpoint)>,
    sink: Option<Sink>,
    bytes: Option<PartBytes>,
    /// Set if the body broke off: how many bytes the next try need not ask for.
    pub kept_bytes: Option<u64>,
    /// The bytes of the job's parts: those that are stored, and those on their way.
    total: Arc<AtomicU64>,
    /// This download's share of `total`.
    counted: u64,
    memory: MemoryPermit,
}

/// A body that is to be read, and what its head says of the whole file.
struct Transfer {
    body: ReplyBody,
    ending: BodyEnding,
    sink: Sink,
    /// For the rest of a file: where this reply's bytes end, and where the file does.
    range: Option<(u64, u64)>,
    can_go_on: bool,
    need: PageNeed,
    /// A copy of the body for expressions, unless it has outgrown what they read.
    page: Option<ReplyBuffer>,
}

impl Download {
    pub fn new(
        runner: Arc<Runner>,
        context: RunContext<Runner>,
        spec: Arc<JobSpec>,
        standing: DownloadStanding,
        total: Arc<AtomicU64>,
    ) -> Download {
        let memory = runner.memory.permit(&context.lane, MemoryUse::Reply);
        let (earlier, sink, bytes, kept_bytes) = (None, None, None, None);
        Download { runner, context, spec, standing, earlier, sink, bytes, kept_bytes, total, counted: 0, memory }
    }

    fn new_writer(&self) -> BlobWriter {
        let row = &self.context.row;
        BlobWriter::for_download(self.context.lane.tenant(), row.key, row.claim, self.standing.key)
    }

    /// Has the request ask only for what earlier tries have not stored, on this node or another.
    pub async fn skip_what_is_stored(&mut self, request: &mut Outgoing) {
        let blobs = self.runner.store.blobs();
        let earlier = retry_while_unavailable(|| blobs.unfinished::<Checkpoint>(self.new_writer())).await;
        self.earlier = earlier.ok().flatten();
        request.range_headers = match &self.earlier {
            Some((writer, Checkpoint { version: Some(version), .. })) => Some(version.ask_for_rest(writer.blob().size)),
            _ => self.standing.has_broken_off.then(ask_for_plain_bytes),
        }
        .map(Box::new);
    }

    pub async fn receive(&mut self, request: &Outgoing, attachments: &Attachments) -> Result<Answer, DownloadStop> {
        let incoming = self.runner.sender.open(self.context.lane.tenant(), request, attachments).await?;
        let Incoming { mut head, method, url, after_303, auth, cookies } = incoming;
        let preamble =
            Preamble { code: head.code, headers: &head.headers, url: &url, is_decoded: head.body.is_decoded() };
        let (writer, checkpoint, range) = match self.earlier_bytes_before(preamble).await? {
            Some((writer, checkpoint, range)) => {
                // The job judges the file as if it had come in one go.
                (head.code, head.headers) = (200, headers_of(&checkpoint));
                (writer, checkpoint, Some(range))
            }
            None => (self.new_writer(), self.first_checkpoint(request, preamble, head.body.length()), None),
        };
        let size = range.map(|(_, size)| size).or(head.body.length());
        let need = Job::page_need(&self.spec, self.standing.key.download, head.code, &head.headers);
        let most = self.most_to_read(need);
        let (blobs, clock) = (self.runner.store.blobs().clone(), self.runner.clock.clone());
        let mut transfer = Transfer {
            page: (range.is_none() && size.unwrap_or(0) <= most).then(|| ReplyBuffer::new(&head.body, most)),
            can_go_on: checkpoint.version.is_some(),
            sink: Sink::new(blobs, clock, writer, checkpoint, size),
            body: head.body,
            ending: head.ending,
            range,
            need,
        };
        let whole = match self.take_body(&mut transfer, size).await {
            Ok(whole) => whole,
            Err(stop) => return Err(self.put_aside(transfer, stop).await),
        };
        let Transfer { sink, page, body, .. } = transfer;
        drop(body);
        self.sink = Some(sink);
        let page = match page {
            None if range.is_some() && whole.digests.size <= most => Some(self.read_back(&whole).await?),
            page => page.map(ReplyBuffer::into_bytes),
        };
        let is_gzip = starts_as_gzip(&whole.first_bytes);
        let page = match page {
            Some(file) if is_gzip && need != PageNeed::None => {
                let held = file.len();
                Box::pin(unpack(file, &mut self.memory, held)).await
            }
            page => page,
        };
        let mut reply = Reply::new(method, head.code, head.headers, Bytes::new(), url).as_part(page, is_gzip);
        let size = whole.digests.size;
        reply.digests = Some(Box::new(whole.digests));
        self.bytes = Some(whole.bytes);
        Ok(Answer { reply: Arc::new(reply), size, after_303, auth, cut: None, cookies })
    }

    /// What is stored, if this reply follows on from it. It is dropped if the reply shows it to be of no use.
    async fn earlier_bytes_before(
        &mut self,
        reply: Preamble<'_>,
    ) -> Result<Option<(BlobWriter, Checkpoint, (u64, u64))>, DownloadStop> {
        let Some((writer, checkpoint)) = self.earlier.take() else { return Ok(None) };
        let rest = checkpoint.version.as_ref().map(|version| version.rest_in(reply, writer.blob().size));
        if let Some(Rest::Follows { end, size }) = rest {
            return Ok(Some((writer, checkpoint, (end, size))));
        }
        if reply.code == 200 || matches!(rest, Some(Rest::Unusable(_))) {
            let blobs = self.runner.store.blobs();
            retry_while_unavailable(|| blobs.discard(&writer)).await?;
        }
        match rest {
            Some(Rest::Unusable(why)) => Err(starts_again(why).into()),
            _ => Ok(None),
        }
    }

    fn first_checkpoint(&self, request: &Outgoing, reply: Preamble, size: Option<u64>) -> Checkpoint {
        let version = FileVersion::of(request, reply, size);
        let as_text = |(name, value): (&HeaderName, &HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let headers = if version.is_some() { reply.headers.iter().map(as_text).collect() } else { Vec::new() };
        let hasher = Hasher::new(Job::reads_md5(&self.spec, self.standing.key.download));
        Checkpoint { version, headers, first_bytes: Vec::new(), hasher }
    }

    fn most_to_read(&self, need: PageNeed) -> u64 {
        match need {
            PageNeed::None => MAX_ERROR_BYTES,
            PageNeed::IfDocument | PageNeed::Whole => self.runner.sender.limits.reply.max(READABLE_PART_BYTES),
        }
    }

    async fn take_body(&mut self, transfer: &mut Transfer, size: Option<u64>) -> Result<Whole, DownloadStop> {
        self.runner.sender.limits.check_parts(self.total.load(Relaxed).saturating_add(size.unwrap_or(0)))?;
        self.count(transfer.sink.size)?;
        while let Some(piece) = transfer.next_piece().await? {
            self.count(piece.len() as u64)?;
            if transfer.range.is_some_and(|(end, _)| self.counted > end) {
                transfer.can_go_on = false;
                return Err(starts_again("the reply has more bytes than its Content-Range says").into());
            }
            transfer.sink.push(&piece);
            let held = self.copy_to_page(transfer, &piece).await;
            let unstored = transfer.sink.memory_bytes();
            if unstored > UNCOUNTED_BYTES && !self.memory.try_grow_to(held + unstored) {
                // Where memory is short, a smaller chunk is better than a wait.
                transfer.sink.flush_and_wait().await?;
            } else if transfer.sink.has_a_full_chunk() {
                transfer.sink.flush().await?;
            }
        }
        match transfer.range {
            Some((end, _)) if self.counted < end && transfer.body.length().is_some() => {
                transfer.can_go_on = false;
                Err(starts_again("the reply has fewer bytes than its Content-Range says").into())
            }
            Some((_, size)) if self.counted < size => {
                Err(Fault::Broken("the server sent only some of the rest of the file".into()).into())
            }
            _ => transfer.sink.finish().await,
        }
    }

    fn count(&mut self, bytes: u64) -> Result<(), Fault> {
        self.counted += bytes;
        self.runner.sender.limits.check_parts(self.total.fetch_add(bytes, Relaxed) + bytes)
    }

    /// Gives how much memory the copy and the body's decoders now hold.
    async fn copy_to_page(&mut self, transfer: &mut Transfer, piece: &[u8]) -> usize {
        let Transfer { body, page, need, .. } = transfer;
        let (size, most) = (self.counted, self.most_to_read(*need));
        let is_of_no_use = |page: &mut ReplyBuffer| {
            let start = if page.received().is_empty() { piece } else { page.received() };
            size > most || (size > MAX_ERROR_BYTES && !need.covers(start))
        };
        if page.take_if(is_of_no_use).is_some() {
            self.memory.clear();
        }
        if let Some(page) = page {
            page.append(piece, body, &mut self.memory).await;
        }
        let held = page.as_ref().map_or(0, ReplyBuffer::allocated) + body.decoder_bytes(size as usize);
        grow_for(body, &mut self.memory, held).await;
        held
    }

    /// Keeps what has come for the next try, if that can go on from it.
    async fn put_aside(&mut self, transfer: Transfer, mut stop: DownloadStop) -> DownloadStop {
        // At once, so that one part that is too large does not take its neighbours with it.
        self.total.fetch_sub(std::mem::take(&mut self.counted), Relaxed);
        let Transfer { mut sink, can_go_on, body, .. } = transfer;
        drop(body);
        if let DownloadStop::Fault(Fault::Broken(_)) = stop {
            self.kept_bytes = Some(if can_go_on { sink.size } else { 0 });
            if can_go_on && let Err(other) = sink.flush_and_wait().await {
                (self.kept_bytes, stop) = (None, other);
            }
        }
        if !can_go_on || matches!(stop, DownloadStop::Fault(Fault::Fatal(_))) {
            sink.discard().await;
        }
        stop
    }

    /// For expressions, a file that came in several tries.
    async fn read_back(&mut self, whole: &Whole) -> Result<Bytes, DownloadStop> {
        self.memory.grow_to(whole.blob.size as usize).await;
        let blobs = self.runner.store.blobs();
        Ok(retry_while_unavailable(|| blobs.read_whole(whole.blob)).await?)
    }

    /// The bytes of a part that is kept. Their memory stays counted until the download is dropped.
    pub fn keep(&mut self) -> Option<PartBytes> {
        self.bytes.take()
    }

    /// For a reply that came whole and is not kept.
    pub async fn discard(&mut self) {
        self.total.fetch_sub(std::mem::take(&mut self.counted), Relaxed);
        if let Some(sink) = &mut self.sink {
            sink.discard().await;
        }
    }
}

impl Transfer {
    async fn next_piece(&mut self) -> Result<Option<Bytes>, DownloadStop> {
        let mut next = pin!(self.body.next());
        let mut read = None;
        if let Some(due) = self.sink.flush_due() {
            read = timeout_at(due, &mut next).await.ok();
            if read.is_none() {
                self.sink.flush().await?;
            }
        }
        let read = match read {
            Some(read) => read,
            None => next.await,
        };
        Ok(match (read, &self.page) {
            (Err(fault), Some(page)) => self.ending.forgive(fault, page.received()).map(|()| None)?,
            (read, _) => read?,
        })
    }
}

fn starts_again(why: &str) -> Fault {
    Fault::Broken(format!("{why}, so the download starts again"))
}

fn headers_of(checkpoint: &Checkpoint) -> HeaderMap {
    let header = |(name, value): &(String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    checkpoint.headers.iter().filter_map(header).collect()
}
