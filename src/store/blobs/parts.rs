//! A job's parts. Each is a row, with its bytes in that if they are few and in a blob otherwise.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;

use super::read::{Pieces, gather, overlap};
use super::{Blob, BlobStore, Chunk, RELEASED, keep, release};
use crate::domain::job::effects::{KeptReply, NewPart, PartsMove, SourcePart};
use crate::domain::job::messages::{FirstParts, PARTS_IN_MESSAGE};
use crate::domain::job::progress::Part;
use crate::domain::job::stage::{DownloadKey, PartKey};
use crate::expression::ScopePart;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::jobs::replies::Head;
use crate::store::{Result, from_json, to_json};

/// The `entry` of poll replies that are kept, which sorts them before all that is fetched.
pub(super) const KEPT_REPLY_ENTRY: i64 = -1;
/// Parts with a lower `entry` than that are not shown. This one is for kept replies that wait for their work's verdict.
const WAITING_REPLY_ENTRY: i64 = -2;
/// Taken off the `entry` of downloads that are set aside. A job has far fewer entries.
const SET_ASIDE_BY: i64 = 1_000_000;

/// A part's bytes are its blob, which may be empty, and then its tail.
pub struct PartBytes {
    /// Random, so it also tells one version of a part from another.
    pub blob_id: i64,
    pub tail: Bytes,
}

/// The `description`, `blob_id` and `tail` of a part.
pub type PartColumns = (String, i64, Bytes);

pub struct StoredPart {
    pub part: Part,
    pub bytes: PartBytes,
    chunks: Vec<Chunk>,
}

/// The row of a part whose blob, if it has one, is stored.
pub struct PartRow {
    /// Its `entry`, `item` and `page`.
    position: [i64; 3],
    size: i64,
    description: String,
    head: Option<Vec<u8>>,
    pub bytes: PartBytes,
}

impl PartRow {
    /// `stored` is given if the reply's body has been put in a blob.
    pub fn of_kept_reply(KeptReply { part, body, waits }: KeptReply, stored: Option<PartBytes>) -> PartRow {
        PartRow {
            position: [if waits { WAITING_REPLY_ENTRY } else { KEPT_REPLY_ENTRY }, 0, part.page.into()],
            size: part.size as i64,
            description: to_json(&part),
            head: None,
            bytes: stored.unwrap_or_else(|| PartBytes { blob_id: rand::random(), tail: body }),
        }
    }
}

impl BlobStore {
    pub(super) async fn open_part(&self, (description, blob_id, tail): PartColumns) -> Result<StoredPart> {
        let part: Part = from_json(&description)?;
        let blob = Blob { id: blob_id, size: part.size.saturating_sub(tail.len() as u64), key: None };
        Ok(StoredPart { chunks: self.open(blob).await?, part, bytes: PartBytes { blob_id, tail } })
    }

    /// The first part of that key's entry, from that key on, for an entry that fetches from it. Its reply has no body
    /// yet, since the caller must first find the memory for that.
    pub async fn source_part(&self, job: i64, from: PartKey) -> Result<Option<(SourcePart, StoredPart)>> {
        let sql = "SELECT item, page, head, description, blob_id, tail FROM parts \
                   WHERE job_id = $1 AND entry = $2 AND (item, page) >= ($3, $4) ORDER BY item, page LIMIT 1";
        let DownloadKey { entry, item } = from.download;
        let row: Option<(usize, usize, Vec<u8>, _)> =
            self.db.query_optional(sql, &params![job, entry, item, from.page]).await?;
        let Some((item, page, head, row)) = row else { return Ok(None) };
        let stored = self.open_part(row).await?;
        let mut head: Head = self.sealer.open(head)?;
        let key = PartKey { download: DownloadKey { entry, item: item as u32 }, page: page as u32 };
        Ok(Some((
            SourcePart { key, item: head.item.take(), reply: head.into_reply(Method::GET, Bytes::new())? },
            stored,
        )))
    }

    /// The job's first parts, as `output` sees them but for their bodies.
    pub async fn first_parts(&self, job: i64, most: usize) -> Result<Vec<(ScopePart, StoredPart)>> {
        let sql = "SELECT head, description, blob_id, tail FROM parts WHERE job_id = $1 AND entry >= $3 \
                   ORDER BY entry, item, page LIMIT $2";
        let rows: Vec<(Option<Vec<u8>>, _)> = self.db.query(sql, &params![job, most as i64, KEPT_REPLY_ENTRY]).await?;
        let mut parts = Vec::new();
        for (head, row) in rows {
            let stored = self.open_part(row).await?;
            let (item, reply) = match head.map(|head| self.sealer.open::<Head>(head)).transpose()? {
                Some(mut head) => (head.item.take(), head.into_reply(Method::GET, Bytes::new())?),
                None => (None, stored.part.described_reply()),
            };
            parts.push((ScopePart { name: stored.part.name.clone(), item, reply }, stored));
        }
        Ok(parts)
    }

    pub async fn read_whole_part(&self, part: StoredPart) -> Result<Bytes> {
        let size = part.part.size;
        gather(self.read_part(part, 0..size), size).await
    }

    pub async fn describe_pages(&self, job: i64, DownloadKey { entry, item }: DownloadKey) -> Result<Vec<Part>> {
        let sql = "SELECT description FROM parts WHERE job_id = $1 AND entry = $2 AND item = $3";
        let descriptions: Vec<String> = self.db.query(sql, &params![job, entry, item]).await?;
        descriptions.iter().map(|description| from_json(description)).collect()
    }

    pub fn read_part(&self, StoredPart { part, bytes, chunks }: StoredPart, range: Range<u64>) -> Pieces {
        let tail_start = part.size.saturating_sub(bytes.tail.len() as u64);
        let of_tail = overlap(tail_start..part.size, &range).map(|within| Ok(bytes.tail.slice(within)));
        self.read(&chunks, range).chain(stream::iter(of_tail)).boxed()
    }

    /// Gives up the part's room in the storage as it is read. Only for a database that is about to be thrown away.
    pub fn drain_part(&self, StoredPart { bytes, chunks, .. }: StoredPart) -> Pieces {
        self.drain(chunks).chain(stream::iter([Ok(bytes.tail)])).boxed()
    }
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
    const COLUMNS: &str = "job_id, entry, item, page, blob_id, size, description, head, tail";
    // A kept reply may take the place of one that the upstream has sent again.
    let kept = parts.iter().filter(|(_, row)| row.position[0] <= KEPT_REPLY_ENTRY);
    let kept = kept.map(|(job, row)| params![*job, row.position[0], row.position[2], row.bytes.blob_id]);
    let replaced = format!(
        "UPDATE blobs SET {RELEASED} WHERE id IN (SELECT p.blob_id FROM v CROSS JOIN parts p WHERE p.job_id = v.job_id \
         AND p.entry = v.entry AND p.item = 0 AND p.page = v.page AND p.blob_id <> v.blob_id)"
    );
    tx.execute_batch(&Rows::new("job_id, entry, page, blob_id", kept), &replaced).await?;

    let rows = parts.iter().map(|(job, row)| {
        let PartRow { position: [entry, item, page], size, description, head, bytes } = row;
        params![*job, *entry, *item, *page, bytes.blob_id, *size, description, head.as_ref(), &bytes.tail[..]]
    });
    let sql = format!(
        "INSERT INTO parts ({COLUMNS}) SELECT * FROM v WHERE true ON CONFLICT (job_id, entry, item, page) DO UPDATE SET \
         blob_id = excluded.blob_id, size = excluded.size, description = excluded.description, tail = excluded.tail \
         WHERE excluded.entry <= {KEPT_REPLY_ENTRY}"
    );
    tx.execute_batch(&Rows::new(COLUMNS, rows), &sql).await?;
    let in_blobs = parts.iter().filter(|(_, row)| row.size > row.bytes.tail.len() as i64);
    keep(tx, &Vec::from_iter(in_blobs.map(|(job, row)| (row.bytes.blob_id, Some(*job))))).await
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
            let sql = format!("DELETE FROM parts WHERE job_id IN (SELECT id FROM v) AND {which} RETURNING blob_id");
            let blobs: Vec<i64> = tx.query_batch(&jobs, &sql).await?;
            release(tx, &Rows::ids(blobs)).await?;
        }
        if let Some((which, by)) = shifted {
            let sql = format!("UPDATE parts SET entry = entry + ({by}) WHERE job_id IN (SELECT id FROM v) AND {which}");
            tx.execute_batch(&jobs, &sql).await?;
        }
    }
    Ok(())
}

pub fn part_row(sealer: &Sealer, NewPart { key, part, as_source }: NewPart, bytes: PartBytes) -> PartRow {
    let head = as_source.map(|source| {
        let mut head = Head::whole(&source.reply);
        head.item = source.item;
        sealer.seal(&head)
    });
    PartRow {
        position: [key.download.entry, key.download.item, key.page].map(i64::from),
        size: part.size as i64,
        description: to_json(&part),
        head,
        bytes,
    }
}
