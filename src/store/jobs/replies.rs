//! The replies that a job keeps: those of its steps and its submit, and the latest of its polls.
//!
//! A small pending reply is in the job's row of `schedule`, which saves its poll a second write. While it is there, any
//! poll reply in `replies` is an older one.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use url::Url;

use super::JobStore;
use crate::domain::job::Job;
use crate::domain::job::progress::ReplyKind;
use crate::domain::spec::ReplySet;
use crate::formats::json::Json;
use crate::formats::reply::Reply;
use crate::store::batcher::{Batched, Batcher};
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Result, StoreError};

const FIRST_STEP_SLOT: usize = 3;
/// With this much, the row still takes under half of a page.
const MAX_BYTES_IN_JOB_ROW: usize = 1200;

/// The size of the replies of the job `j`, in SQL.
pub const BYTES_OF_JOB: &str = "(SELECT coalesce(sum(length(body) + coalesce(length(sealed_body), 0)), 0) \
                                FROM replies WHERE job_id = j.id)";

/// The condition that the job's own row has no later poll reply than `replies r`.
fn is_latest() -> String {
    let poll = slot_of(ReplyKind::Poll);
    format!("(r.slot <> {poll} OR (SELECT reply_head FROM schedule WHERE id = r.job_id) IS NULL)")
}

/// The reply to a `prepare` step often holds a session's token.
fn has_sealed_body(kind: ReplyKind) -> bool {
    matches!(kind, ReplyKind::Step(_))
}

fn open_body(sealer: &Sealer, kind: ReplyKind, stored: Bytes) -> Result<Bytes> {
    if has_sealed_body(kind) { sealer.open_bytes(stored.into()).map(Bytes::from) } else { Ok(stored) }
}

/// The column `slot`.
pub fn slot_of(kind: ReplyKind) -> i64 {
    match kind {
        ReplyKind::EarlierResult => -2,
        ReplyKind::BeforeVerdict => -1,
        ReplyKind::Submit => 0,
        ReplyKind::Poll => 1,
        ReplyKind::Other => 2,
        ReplyKind::Step(index) => (FIRST_STEP_SLOT + index) as i64,
    }
}

fn kind_in(slot: i64) -> ReplyKind {
    match slot {
        ..=-2 => ReplyKind::EarlierResult,
        -1 => ReplyKind::BeforeVerdict,
        0 => ReplyKind::Submit,
        1 => ReplyKind::Poll,
        2 => ReplyKind::Other,
        _ => ReplyKind::Step(slot as usize - FIRST_STEP_SLOT),
    }
}

pub struct StoredReply {
    pub kind: ReplyKind,
    /// A sealed [`Head`].
    pub head: Vec<u8>,
    pub body: Bytes,
}

impl StoredReply {
    pub fn bytes(&self) -> usize {
        self.head.len() + self.body.len()
    }

    pub fn fits_job_row(&self) -> bool {
        self.kind == ReplyKind::Poll && self.bytes() <= MAX_BYTES_IN_JOB_ROW
    }
}

/// All of a reply but its body. Sealed, since URLs and headers carry tokens.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// Format 1 has none.
    method: Option<String>,
    code: u16,
    url: String,
    headers: Vec<(String, String)>,
    /// For a part: its item of `for_each`.
    pub item: Option<Json>,
}

impl Head {
    pub fn without_headers(reply: &Reply) -> Head {
        let method = Some(reply.method.to_string());
        Head { method, code: reply.code, url: reply.url.to_string(), headers: Vec::new(), item: None }
    }

    pub fn whole(reply: &Reply) -> Head {
        let as_text = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.to_string(), std::str::from_utf8(value.as_bytes()).ok()?.to_owned()))
        };
        Head { headers: reply.headers.iter().filter_map(as_text).collect(), ..Head::without_headers(reply) }
    }

    pub fn into_reply(self, usual_method: Method, body: Bytes) -> Result<Arc<Reply>> {
        let url = Url::parse(&self.url).map_err(StoreError::rejected)?;
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let headers = self.headers.into_iter().filter_map(header).collect();
        let method = self.method.and_then(|method| method.parse().ok()).unwrap_or(usual_method);
        Ok(Arc::new(Reply::new(method, self.code, headers, body, url)))
    }
}

impl JobStore {
    pub(super) fn seal_reply(&self, job: &Job, kind: ReplyKind, reply: &Reply) -> StoredReply {
        // A resume may bring expressions that read the submit's headers, but it polls anew.
        // It may also have to keep a poll reply that could not be kept when it came.
        let is_poll = !matches!(kind, ReplyKind::Submit | ReplyKind::Step(_));
        let needs_headers = !is_poll || job.spec.reads_poll_headers || job.spec.keep_replies.is_some();
        let head = if needs_headers { Head::whole(reply) } else { Head::without_headers(reply) };
        let body = if has_sealed_body(kind) {
            self.sealer.current.seal(reply.body.to_vec()).into()
        } else {
            reply.body.clone()
        };
        StoredReply { kind, head: self.sealer.seal(&head), body }
    }

    pub(super) fn open_replies(&self, stored: &[StoredReply]) -> Result<Vec<(ReplyKind, Arc<Reply>)>> {
        let open = |StoredReply { kind, head, body }: &StoredReply| {
            let usual_method = if *kind == ReplyKind::Submit { Method::POST } else { Method::GET };
            let body = open_body(&self.sealer, *kind, body.clone())?;
            Ok((*kind, self.sealer.open::<Head>(head.clone())?.into_reply(usual_method, body)?))
        };
        stored.iter().map(open).collect()
    }

    /// Loads that set of the job's stored replies, together with those of the other jobs that want some.
    pub async fn load_replies(&self, reader: &Batcher<ReplyRead>, job: &mut Job, set: ReplySet) -> Result<()> {
        let read = ReplyRead { job: job.id.key, set, bytes: job.progress.stored_reply_bytes() as usize };
        let stored = reader.run(read).await.1?;
        job.give_replies(set, self.open_replies(&stored)?);
        Ok(())
    }
}

pub struct ReplyRead {
    job: i64,
    set: ReplySet,
    /// At most.
    bytes: usize,
}

impl Batched for ReplyRead {
    type Handle = JobStore;
    type Output = Vec<StoredReply>;

    fn bytes(&self) -> usize {
        self.bytes
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<Vec<StoredReply>>> {
        // A job can be here twice, if it lost its claim and was claimed again, so the answers go by position.
        let wanted: Vec<_> = batch.iter().map(|read| (read.job, read.set)).collect();
        let mut tx = store.db.read().await?;
        tx.expect_bytes(batch.iter().map(Batched::bytes).sum());
        let stored = read(&mut tx, &wanted).await?;
        tx.commit().await.map(|()| stored)
    }
}

/// That set of each job's replies, in the order of `wanted`.
pub async fn read(tx: &mut Tx<'_>, wanted: &[(i64, ReplySet)]) -> Result<Vec<Vec<StoredReply>>> {
    let (poll, is_latest) = (slot_of(ReplyKind::Poll), is_latest());
    let sql = format!(
        "SELECT v.place, r.slot, r.head, coalesce(r.sealed_body, r.body) FROM v CROSS JOIN replies r \
         WHERE r.job_id = v.id AND {is_latest} \
         AND CASE r.slot WHEN {poll} THEN v.poll WHEN {} THEN v.poll WHEN {} THEN 0 WHEN {} THEN 0 ELSE v.start END = 1 \
         UNION ALL SELECT v.place, {poll}, s.reply_head, s.reply_body FROM v CROSS JOIN schedule s \
         WHERE s.id = v.id AND v.poll = 1 AND s.reply_head IS NOT NULL",
        slot_of(ReplyKind::BeforeVerdict),
        slot_of(ReplyKind::Other),
        slot_of(ReplyKind::EarlierResult)
    );
    let rows = (0_i64..).zip(wanted).map(|(place, (job, set))| params![place, *job, set.start, set.poll]);
    let found: Vec<(usize, _, _, _)> = tx.query_batch(&Rows::new("place, id, start, poll", rows), &sql).await?;
    let mut by_place: Vec<Vec<StoredReply>> = wanted.iter().map(|_| Vec::new()).collect();
    for (place, slot, head, body) in found {
        by_place[place].push(StoredReply { kind: kind_in(slot), head, body });
    }
    Ok(by_place)
}

pub async fn body(tx: &mut Tx<'_>, sealer: &Sealer, job: i64, kind: ReplyKind) -> Result<Bytes> {
    let is_latest = is_latest();
    let sql = format!(
        "SELECT coalesce(r.sealed_body, r.body) FROM replies r WHERE r.job_id = $1 AND r.slot = $2 AND {is_latest} \
         UNION ALL SELECT reply_body FROM schedule WHERE id = $1 AND $2 = {} AND reply_head IS NOT NULL",
        slot_of(ReplyKind::Poll)
    );
    let stored = tx.query_optional(&sql, &params![job, slot_of(kind)]).await?;
    stored.map_or(Ok(Bytes::new()), |stored| open_body(sealer, kind, stored))
}

pub async fn write(tx: &mut Tx<'_>, replies: &[(i64, &StoredReply)]) -> Result<()> {
    let rows = replies.iter().map(|(job, StoredReply { kind, head, body })| {
        let (plain, sealed) = if has_sealed_body(*kind) { (&[][..], Some(&body[..])) } else { (&body[..], None) };
        params![*job, slot_of(*kind), head, plain, sealed]
    });
    let sql = "INSERT INTO replies (job_id, slot, head, body, sealed_body) SELECT * FROM v WHERE true \
               ON CONFLICT (job_id, slot) \
               DO UPDATE SET head = excluded.head, body = excluded.body, sealed_body = excluded.sealed_body";
    tx.execute_batch(&Rows::new("job_id, slot, head, body, sealed_body", rows), sql).await.map(drop)
}

pub async fn drop_earlier_results(tx: &mut Tx<'_>, jobs: &Rows<'_>) -> Result<()> {
    let slot = slot_of(ReplyKind::EarlierResult);
    let sql = format!("DELETE FROM replies WHERE job_id IN (SELECT id FROM v) AND slot = {slot}");
    tx.execute_batch(jobs, &sql).await.map(drop)
}
