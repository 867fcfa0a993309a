//! Fetched parts, which go in and come out in chunks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::Method;

use crate::domain::job::effects::{KeptReply, NewPart, PartsMove, SourcePart};
use crate::domain::job::messages::{FirstParts, PARTS_IN_MESSAGE};
use crate::domain::job::progress::Part;
use crate::domain::job::stage::{DownloadKey, PartKey};
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::jobs::replies::Head;
use crate::store::{Claim, Result, Store, StoreError, from_json, to_json};

/// The `entry` of poll replies that are kept, which sorts them before all that is fetched.
const KEPT_REPLY_ENTRY: i64 = -1;
/// Parts with a lower `entry` than that are not shown. This one is for kept replies that wait for their work's verdict.
const WAITING_REPLY_ENTRY: i64 = -2;
/// Taken off the `entry` of downloads that are set aside. A job has far fewer entries.
const SET_ASIDE_BY: i64 = 1_000_000;

/// One try at downloading a part.
pub struct PartWriter {
    id: i64,
    chunks: i64,
    /// The bytes after the last chunk, which are stored with the part's own row. A small part is all tail.
    pub tail: Vec<u8>,
}

impl PartWriter {
    pub const CHUNK_BYTES: usize = 512 * 1024;

    pub fn begin() -> PartWriter {
        PartWriter { id: rand::random(), chunks: 0, tail: Vec::new() }
    }
}

pub struct StoredPart {
    pub part: Part,
    chunks: i64,
    tail: Bytes,
    job: i64,
    pub upload: i64,
}

/// The row of a part whose chunks, if it has any, are stored.
pub struct PartRow {
    /// Its `entry`, `item` and `page`.
    place: [i64; 3],
    size: i64,
    description: String,
    head: Option<Vec<u8>>,
    upload: i64,
    chunks: i64,
    pub tail: Bytes,
}

impl PartRow {
    pub fn of_kept_reply(KeptReply { part, body, waits }: KeptReply) -> PartRow {
        let place = [if waits { WAITING_REPLY_ENTRY } else { KEPT_REPLY_ENTRY }, 0, part.page.into()];
        PartRow {
            place,
            size: part.size as i64,
            description: to_json(&part),
            head: None,
            upload: rand::random(),
            chunks: 0,
            tail: body,
        }
    }
}

impl Store {
    /// The first part of that key's entry, from that key on, for an entry that fetches from it. Its reply has no body
    /// yet, since the caller must first find the memory for that.
    pub async fn source_part(&self, job: i64, from: PartKey) -> Result<Option<(SourcePart, StoredPart)>> {
        let sql = "SELECT item, page, head, description, chunks, tail, upload FROM parts \
                   WHERE job_id = $1 AND entry = $2 AND (item, page) >= ($3, $4) ORDER BY item, page LIMIT 1";
        let DownloadKey { entry, item } = from.download;
        let row: Option<(usize, usize, Vec<u8>, String, _, _, _)> =
            self.db.query_optional(sql, &params![job, entry, item, from.page]).await?;
        let Some((item, page, head, description, chunks, tail, upload)) = row else { return Ok(None) };
        let stored = StoredPart { part: from_json(&description)?, chunks, tail, job, upload };
        let mut head: Head = self.sealer.open(head)?;
        let key = PartKey { download: DownloadKey { entry, item: item as u32 }, page: page as u32 };
        Ok(Some((
            SourcePart { key, item: head.item.take(), reply: head.into_reply(Method::GET, Bytes::new())? },
            stored,
        )))
    }

    pub async fn read_whole_part(self: Arc<Self>, part: StoredPart) -> Result<Bytes> {
        let size = part.part.size;
        let append = |mut whole: Vec<u8>, piece: Bytes| {
            whole.extend_from_slice(&piece);
            std::future::ready(Ok(whole))
        };
        self.read_part(part, 0..size).try_fold(Vec::with_capacity(size as usize), append).await.map(Bytes::from)
    }

    pub async fn describe_pages(&self, job: i64, DownloadKey { entry, item }: DownloadKey) -> Result<Vec<Part>> {
        let sql = "SELECT description FROM parts WHERE job_id = $1 AND entry = $2 AND item = $3";
        let descriptions: Vec<String> = self.db.query(sql, &params![job, entry, item]).await?;
        descriptions.iter().map(|description| from_json(description)).collect()
    }

    /// Moves the tail into a chunk. False if the claim is gone, so that the download is of no more use.
    pub async fn store_chunk(&self, job: i64, claim: Claim, upload: &mut PartWriter) -> Result<bool> {
        let mut tx = self.db.write().await?;
        let held = format!("SELECT 1 FROM schedule WHERE id = $1 AND claim = $2 {}", tx.locking("FOR SHARE"));
        if !tx.exists(&held, &params![job, claim.0]).await? {
            return Ok(false);
        }
        let insert = "INSERT INTO chunks (job_id, upload, number, data) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        tx.execute(insert, &params![job, upload.id, upload.chunks, &upload.tail]).await?;
        tx.commit().await?;
        upload.chunks += 1;
        upload.tail.clear();
        Ok(true)
    }

    pub async fn discard(&self, job: i64, upload: &PartWriter) -> Result<()> {
        if upload.chunks > 0 {
            self.db.execute("DELETE FROM chunks WHERE job_id = $1 AND upload = $2", &params![job, upload.id]).await?;
        }
        Ok(())
    }

    pub async fn part(&self, job: i64, index: u32) -> Result<Option<StoredPart>> {
        let sql = "SELECT description, chunks, tail, upload FROM parts WHERE (job_id, entry, item, page) IN \
                   (SELECT job_id, entry, item, page FROM parts WHERE job_id = $1 AND entry >= $3 \
                   ORDER BY entry, item, page LIMIT 1 OFFSET $2)";
        let row: Option<(String, i64, Bytes, i64)> =
            self.db.query_optional(sql, &params![job, index, KEPT_REPLY_ENTRY]).await?;
        let Some((description, chunks, tail, upload)) = row else { return Ok(None) };
        Ok(Some(StoredPart { part: from_json(&description)?, chunks, tail, job, upload }))
    }

    /// That range of the part's bytes, one chunk in memory at a time. No chunk outside it is read.
    pub fn read_part(self: Arc<Self>, part: StoredPart, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + Send {
        let StoredPart { chunks, tail, job, upload, part } = part;
        let tail_start = part.size.saturating_sub(tail.len() as u64);
        let of_tail = overlap(tail_start..part.size, &range).map(|within| Ok(tail.slice(within)));
        let of_chunks = stream::once(async move {
            let lengths =
                if range.start < tail_start { self.chunk_lengths(job, upload, chunks).await? } else { vec![] };
            let mut start = 0;
            let mut wanted = Vec::new();
            for (number, length) in (0..).zip(lengths) {
                let end = start + length as u64;
                wanted.extend(overlap(start..end, &range).map(|within| (number, within)));
                start = end;
            }
            let read = move |(number, within)| self.clone().chunk(job, upload, number, within);
            Ok::<_, StoreError>(stream::iter(wanted).then(read))
        });
        of_chunks.try_flatten().chain(stream::iter(of_tail))
    }

    /// Chunks differ in length. Both databases know a value's length without reading the value.
    async fn chunk_lengths(&self, job: i64, upload: i64, count: i64) -> Result<Vec<usize>> {
        let sql = "SELECT CAST(length(data) AS BIGINT) FROM chunks WHERE job_id = $1 AND upload = $2 ORDER BY number";
        let lengths: Vec<usize> = self.db.query(sql, &params![job, upload]).await?;
        if lengths.len() as i64 == count { Ok(lengths) } else { Err(erased_while_read()) }
    }

    async fn chunk(self: Arc<Self>, job: i64, upload: i64, number: i64, within: Range<usize>) -> Result<Bytes> {
        let sql = "SELECT data FROM chunks WHERE job_id = $1 AND upload = $2 AND number = $3";
        let chunk: Option<Bytes> = self.db.query_optional(sql, &params![job, upload, number]).await?;
        Ok(chunk.ok_or_else(erased_while_read)?.slice(within))
    }
}

fn erased_while_read() -> StoreError {
    StoreError::rejected("the part was erased while it was read")
}

/// The bytes of `piece` that are wanted, counted from its own start.
fn overlap(piece: Range<u64>, wanted: &Range<u64>) -> Option<Range<usize>> {
    let start = piece.start.max(wanted.start);
    let end = piece.end.min(wanted.end);
    (start < end).then(|| (start - piece.start) as usize..(end - piece.start) as usize)
}

pub async fn describe(tx: &mut Tx<'_>, job: i64) -> Result<Vec<Part>> {
    let sql = "SELECT description FROM parts WHERE job_id = $1 AND entry >= $2 ORDER BY entry, item, page";
    tx.query::<String>(sql, &params![job, KEPT_REPLY_ENTRY])
        .await?
        .iter()
        .map(|description| from_json(description))
        .collect()
}

/// `with_hidden` asks for those that wait or are set aside too.
pub async fn describe_first(tx: &mut Tx<'_>, job: i64, with_hidden: bool) -> Result<FirstParts> {
    let (waiting, kept) = (WAITING_REPLY_ENTRY, KEPT_REPLY_ENTRY);
    let entries: &[(i64, i64)] = match with_hidden {
        true => &[(i64::MIN, waiting - 1), (waiting, waiting), (kept, kept), (kept + 1, i64::MAX)],
        false => &[(kept, i64::MAX)],
    };
    let sql = "SELECT entry, item, page, description FROM parts WHERE job_id = $1 AND entry >= $2 AND entry <= $3 \
               ORDER BY entry, item, page LIMIT $4";
    let mut first = FirstParts::default();
    for &(least, most) in entries {
        let rows: Vec<(i64, i64, i64, String)> =
            tx.query(sql, &params![job, least, most, PARTS_IN_MESSAGE as i64]).await?;
        for (entry, item, page, description) in rows {
            let (page, part) = (page as u32, from_json(&description)?);
            let key = |entry: i64| PartKey { download: DownloadKey { entry: entry as u32, item: item as u32 }, page };
            match entry {
                KEPT_REPLY_ENTRY => first.kept.insert(page, part),
                WAITING_REPLY_ENTRY => first.waiting.insert(page, part),
                0.. => first.downloads.insert(key(entry), part),
                _ => first.set_aside.insert(key(entry + SET_ASIDE_BY), part),
            };
        }
    }
    Ok(first)
}

pub async fn insert(tx: &mut Tx<'_>, parts: &[(i64, &PartRow)]) -> Result<()> {
    const COLUMNS: &str = "job_id, entry, item, page, upload, chunks, size, description, head, tail";
    let rows = parts.iter().map(|(job, row)| {
        let PartRow { place: [entry, item, page], size, description, head, upload, chunks, tail } = row;
        params![*job, *entry, *item, *page, *upload, *chunks, *size, description, head.as_ref(), &tail[..]]
    });
    let rows = Rows::new(COLUMNS, rows);
    let sql = format!(
        "INSERT INTO parts ({COLUMNS}) SELECT * FROM v WHERE true ON CONFLICT (job_id, entry, item, page) DO UPDATE SET \
         upload = excluded.upload, size = excluded.size, description = excluded.description, tail = excluded.tail \
         WHERE excluded.entry <= {KEPT_REPLY_ENTRY}"
    );
    tx.execute_batch(&rows, &sql).await.map(drop)
}

/// Each move comes with the key of its job.
pub async fn make_moves(tx: &mut Tx<'_>, mut moves: Vec<(PartsMove, i64)>) -> Result<()> {
    let shown = format!("entry >= {KEPT_REPLY_ENTRY}");
    let downloaded = format!("entry > {KEPT_REPLY_ENTRY}");
    let waiting = format!("entry = {WAITING_REPLY_ENTRY}");
    let set_aside = format!("entry < {WAITING_REPLY_ENTRY}");
    moves.sort_unstable();
    for alike in moves.chunk_by(|one, other| one.0 == other.0) {
        let jobs = Rows::ids(alike.iter().map(|(_, job)| *job));
        let (dropped, shifted) = match alike[0].0 {
            PartsMove::DropWaitingReplies => (Some(&waiting), None),
            PartsMove::ReplaceWithWaitingReplies => {
                (Some(&shown), Some((&waiting, KEPT_REPLY_ENTRY - WAITING_REPLY_ENTRY)))
            }
            PartsMove::SetDownloadsAside => (None, Some((&downloaded, -SET_ASIDE_BY))),
            PartsMove::DropSetAside => (Some(&set_aside), None),
            PartsMove::RestoreSetAside => (Some(&downloaded), Some((&set_aside, SET_ASIDE_BY))),
        };
        if let Some(which) = dropped {
            let sql = format!("DELETE FROM parts WHERE job_id IN (SELECT id FROM v) AND {which}");
            tx.execute_batch(&jobs, &sql).await?;
            drop_unfinished_uploads(tx, &jobs).await?;
        }
        if let Some((which, by)) = shifted {
            let sql = format!("UPDATE parts SET entry = entry + ({by}) WHERE job_id IN (SELECT id FROM v) AND {which}");
            tx.execute_batch(&jobs, &sql).await?;
        }
    }
    Ok(())
}

/// A crash or a cancel in mid-download leaves chunks that no part has.
pub async fn drop_unfinished_uploads(tx: &mut Tx<'_>, jobs: &Rows<'_>) -> Result<()> {
    let sql = "DELETE FROM chunks WHERE job_id IN (SELECT id FROM v) \
               AND NOT EXISTS (SELECT 1 FROM parts p WHERE p.job_id = chunks.job_id AND p.upload = chunks.upload)";
    tx.execute_batch(jobs, sql).await.map(drop)
}

pub fn part_row(sealer: &Sealer, NewPart { key, part, as_source }: NewPart, upload: PartWriter) -> PartRow {
    let head = as_source.map(|source| {
        let mut head = Head::whole(&source.reply);
        head.item = source.item;
        sealer.seal(&head)
    });
    PartRow {
        place: [key.download.entry, key.download.item, key.page].map(i64::from),
        size: part.size as i64,
        description: to_json(&part),
        head,
        upload: upload.id,
        chunks: upload.chunks,
        tail: upload.tail.into(),
    }
}
