//! Storing what has happened to jobs. Every change to an existing job is written here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::JobStore;
use super::register::insert_labels;
use super::replies::{self, StoredReply};
use super::specs::{self, NewSpec};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::events::message::Message;
use crate::domain::job::effects::{Listing, PartsMove};
use crate::domain::job::history::STEPS_KEPT;
use crate::domain::job::progress::{Progress, ReplyKind};
use crate::domain::job::{Ask, Effects, Job};
use crate::domain::keywords::{ErrorCode, State};
use crate::domain::spec::PublicSpec;
use crate::domain::upstream::{Lane, Priority};
use crate::store::blobs;
use crate::store::blobs::files;
use crate::store::blobs::parts::{self, PartBytes, PartRow};
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::events::job_events::{self, JobEvent};
use crate::store::events::outbox;
use crate::store::{Batched, Claim, EndedJob, Notice, Result, to_json};

/// What gives a write the right to its job's row, and what becomes of the row's claim.
#[derive(Clone, Copy)]
pub enum Fence {
    /// The job stays claimed, as it will soon be due again.
    KeepClaim(Claim),
    ReleaseClaim(Claim),
    /// The writer has the row locked, and any claim on it becomes void.
    Locked,
}

impl Fence {
    fn claim(self) -> Option<Claim> {
        match self {
            Fence::KeepClaim(claim) | Fence::ReleaseClaim(claim) => Some(claim),
            Fence::Locked => None,
        }
    }

    fn keeps_claim(self) -> bool {
        matches!(self, Fence::KeepClaim(_))
    }
}

/// A job's progress and effects, ready to be written, and again after a failure.
pub struct JobWrite {
    id: JobId,
    lane: Lane,
    /// The lane that the job waits in, if that is not its upstream's.
    other_lane: Option<Lane>,
    priority: Priority,
    fence: Fence,
    /// The time of the ask that the job has been handed. Any other stays on the row, and wakes it.
    taken_ask: Option<Time>,
    due: Option<Time>,
    is_queued: bool,
    /// The job stays in the lane and the priority that its row has.
    pub is_routine: bool,
    progress: Vec<u8>,
    /// A new poll reply that goes into the job's row, and not among `replies`.
    pending_reply: Option<StoredReply>,
    replies: Vec<StoredReply>,
    drops_earlier_result: bool,
    history_page: Option<(i64, String)>,
    listing: Option<Box<StoredListing>>,
    parts: Vec<PartRow>,
    parts_moves: Vec<PartsMove>,
    resumed: Option<Box<Resumed>>,
    event: Option<Box<JobEvent>>,
    ending: Option<Box<Ending>>,
}

struct StoredListing {
    listing: Listing,
    remote_id_digest: Vec<u8>,
    names_group: bool,
}

struct Resumed {
    shown: String,
    spec: NewSpec,
    labels: Vec<Vec<u8>>,
    file_ids: Vec<String>,
}

struct Ending {
    job: Arc<EndedJob>,
    may_have_parts: bool,
}

impl JobWrite {
    fn new(store: &JobStore, id: JobId, lane: Lane, fence: Fence, progress: &Progress) -> JobWrite {
        JobWrite {
            id,
            lane,
            other_lane: None,
            priority: progress.priority(),
            fence,
            taken_ask: None,
            due: progress.due(),
            is_queued: progress.is_queued(),
            is_routine: false,
            progress: store.sealer.seal(progress),
            pending_reply: None,
            replies: Vec::new(),
            drops_earlier_result: false,
            history_page: None,
            listing: None,
            parts: Vec::new(),
            parts_moves: Vec::new(),
            resumed: None,
            event: None,
            ending: None,
        }
    }

    /// For a locked job of which only the stage has changed, and not to an ending.
    pub(in crate::store) fn of_progress(
        store: &JobStore,
        id: JobId,
        lane: Lane,
        progress: &Progress,
        spec: &PublicSpec,
    ) -> JobWrite {
        let listing = Some(store.stored_listing(lane.tenant(), Listing::of(progress, spec), spec));
        JobWrite { listing, ..JobWrite::new(store, id, lane, Fence::Locked, progress) }
    }

    pub(in crate::store) fn key(&self) -> i64 {
        self.id.key
    }

    /// The job's tenant, if this makes an ended job active again.
    pub(super) fn resuming_tenant(&self) -> Option<&str> {
        self.resumed.as_ref().map(|_| self.lane.tenant())
    }

    pub(super) fn new_spec(&mut self) -> Option<&mut NewSpec> {
        self.resumed.as_mut().map(|resumed| &mut resumed.spec)
    }

    /// Has the job wait in this lane until then, since its next download need not be from its upstream.
    pub fn wait_in(&mut self, lane: Lane, due: Option<Time>) {
        self.other_lane = Some(lane).filter(|lane| *lane != self.lane);
        self.due = due;
    }

    fn waiting_lane(&self) -> &Lane {
        self.other_lane.as_ref().unwrap_or(&self.lane)
    }

    /// The column `home`.
    fn home(&self) -> Option<&str> {
        self.other_lane.as_ref().map(|_| &*self.lane.0)
    }

    /// Whether the job's row takes a new pending reply or none, and the head and the body of that.
    fn reply_columns(&self) -> (bool, Option<&[u8]>, Option<&[u8]>) {
        let reply = self.pending_reply.as_ref();
        let has_new = reply.is_some() || self.replies.iter().any(|reply| reply.kind == ReplyKind::Poll);
        (has_new, reply.map(|reply| &reply.head[..]), reply.map(|reply| &reply.body[..]))
    }

    /// If the job ends with deliveries, they are stored as claimed by `node`, and announced as such.
    pub fn claim_deliveries(&mut self, node: i64, epoch: u64) {
        if let Some(event) = self.event.as_mut().filter(|_| self.ending.is_some()) {
            event.claim_deliveries(node, epoch);
        }
    }

    /// Its commit has seemed to fail, and may have landed all the same.
    pub(in crate::store) fn note_doubt(&mut self) {
        self.event.iter_mut().for_each(|event| event.is_in_doubt = true);
    }
}

impl JobStore {
    fn stored_listing(&self, tenant: &str, listing: Listing, spec: &PublicSpec) -> Box<StoredListing> {
        let remote_id_digest = self.search.remote_id_digest(tenant, listing.remote_id.as_deref());
        Box::new(StoredListing { listing, remote_id_digest, names_group: spec.group.is_some() })
    }

    /// `ask` is the one that the job was loaded with. `bytes` are those of the part or the kept reply among the effects.
    #[allow(clippy::too_many_arguments, reason = "each is a part of the write")]
    pub fn job_write(
        &self,
        job: &mut Job,
        effects: Effects,
        messages: Vec<Message>,
        lane: &Lane,
        fence: Fence,
        ask: Option<Ask>,
        mut bytes: Option<PartBytes>,
    ) -> JobWrite {
        let history_page = job.progress.history.take_page().map(|(last_step, page)| (last_step, to_json(&page)));
        let tenant = lane.tenant();
        let public = &job.spec.public;
        let lane = if effects.resumed.is_some() { Lane::new(tenant, &public.upstream) } else { lane.clone() };
        let fetched = effects.part.and_then(|part| Some(parts::part_row(&self.sealer, part, bytes.take()?)));
        // Any earlier event is a change of progress, which the latest one includes.
        let latest = effects.events.into_iter().next_back();
        let event = latest.as_ref().map(|event| Box::new(JobEvent::new(&self.sealer, tenant, job, event, messages)));
        let ending = latest.filter(|event| event.job.state.has_ended()).map(|event| Ending {
            job: Arc::new(EndedJob {
                id: job.id,
                lane: lane.clone(),
                trace: job.progress.trace(job.id),
                began: job.progress.since.filter(|_| job.progress.run > 1).unwrap_or(job.id.created_at()),
                view: event.job,
            }),
            may_have_parts: !job.spec.fetch.is_empty() || job.spec.keep_replies.is_some(),
        });
        let mut replies: Vec<_> =
            effects.replies.iter().map(|(kind, reply)| self.seal_reply(job, *kind, reply)).collect();
        let is_pending = job.progress.state() == State::Polling;
        JobWrite {
            priority: job.priority(),
            taken_ask: ask.map(|ask| ask.at),
            pending_reply: replies.pop_if(|latest| is_pending && latest.fits_job_row()),
            replies,
            drops_earlier_result: effects.drops_earlier_result,
            history_page,
            listing: effects.listing.map(|listing| self.stored_listing(tenant, listing, public)),
            parts: effects
                .kept_reply
                .map(|kept| PartRow::of_kept_reply(kept, bytes))
                .into_iter()
                .chain(fetched)
                .collect(),
            parts_moves: effects.parts_moves,
            resumed: effects.resumed.map(|request| {
                let labels = self.label_digests(tenant, public);
                let file_ids = request.file_ids().map(str::to_owned).collect();
                let spec = NewSpec::new(&self.sealer, tenant, *request, &job.spec);
                Box::new(Resumed { shown: to_json(public), spec, labels, file_ids })
            }),
            event,
            ending: ending.map(Box::new),
            ..JobWrite::new(self, job.id, lane, fence, &job.progress)
        }
    }

    /// Gives the notices to announce after the commit, or `None` if a claim was lost: then nothing may be committed.
    pub(in crate::store) async fn apply(&self, tx: &mut Tx<'_>, writes: &[&JobWrite]) -> Result<Option<Vec<Notice>>> {
        if write_schedule(tx, writes).await? != writes.len() as u64 {
            return Ok(None);
        }
        let unclaimed = writes.iter().filter(|write| !write.fence.keeps_claim());
        let mut notices: Vec<_> = unclaimed
            .filter_map(|write| Some(Notice::JobDue(write.waiting_lane().clone(), write.priority, write.due?)))
            .collect();
        let queued: HashSet<_> = writes.iter().filter(|write| write.is_queued).map(|write| &write.lane).collect();
        notices.extend(queued.into_iter().cloned().map(Notice::Queued));
        let stored: Vec<_> =
            writes.iter().flat_map(|write| write.replies.iter().map(|reply| (write.id.key, reply))).collect();
        replies::write(tx, &stored).await?;
        let replaced = writes.iter().filter(|write| write.drops_earlier_result).map(|write| write.id.key);
        let replaced = Rows::ids(replaced);
        replies::drop_earlier_results(tx, &replaced).await?;
        write_history(tx, writes).await?;
        let listings = writes.iter().filter_map(|write| Some((write.id.key, write.listing.as_ref()?)));
        let in_groups =
            listings.filter(|(_, stored)| stored.names_group).map(|(key, stored)| (key, stored.listing.state));
        let groups = self.events.count_in_groups(tx, &in_groups.collect()).await?;
        write_listings(tx, writes).await?;
        write_resumes(tx, writes).await?;
        let parts: Vec<_> =
            writes.iter().flat_map(|write| write.parts.iter().map(|part| (write.id.key, part))).collect();
        parts::insert(tx, &parts).await?;
        let moves = writes.iter().flat_map(|write| write.parts_moves.iter().map(|to_make| (*to_make, write.id.key)));
        parts::make_moves(tx, moves.collect()).await?;

        let endings: Vec<_> =
            writes.iter().filter_map(|write| Some((write.id.key, write.ending.as_deref()?))).collect();
        let fetched = Rows::ids(endings.iter().filter(|(_, ending)| ending.may_have_parts).map(|(key, _)| *key));
        blobs::release_unfinished(tx, &fetched).await?;
        let events = writes.iter().filter_map(|write| write.event.as_deref()).collect();
        let resumed: Vec<i64> =
            writes.iter().filter(|write| write.resumed.is_some()).map(|write| write.id.key).collect();
        job_events::publish(tx, events, &resumed, groups, &mut notices).await?;
        notices.extend(endings.iter().map(|(_, ending)| Notice::Ended(ending.job.clone())));
        Ok(Some(notices))
    }
}

impl Batched for JobWrite {
    type Handle = JobStore;
    /// Whether the claim still held. If not, nothing was written.
    type Output = bool;
    const MOST_LINGER_STEPS: u32 = 12;

    fn bytes(&self) -> usize {
        let replies: usize = self.replies.iter().chain(&self.pending_reply).map(StoredReply::bytes).sum();
        let deliveries = self.event.iter().flat_map(|event| &event.event.deliveries);
        let messages: usize = deliveries.map(|new| new.body.len() + new.receiver.as_ref().map_or(0, Vec::len)).sum();
        self.progress.len() + replies + messages + self.parts.iter().map(|part| part.bytes.tail.len()).sum::<usize>()
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<bool>> {
        let mut holds = vec![true; batch.len()];
        // Claims are seldom lost, so they are looked up only after a try has shown that one is.
        for is_first_try in [true, false] {
            let mut tx = store.db.write().await?;
            if !is_first_try {
                holds = claims_that_hold(&mut tx, batch).await?;
                // An ending whose commit seemed to fail may have landed, with deliveries that nobody was told to send.
                let lost = batch.iter().zip(&holds).filter(|(_, holds)| !**holds);
                let events = lost.filter_map(|(write, _)| write.event.as_deref());
                let unsent: Vec<_> = events.flat_map(|event| &event.event.deliveries).collect();
                outbox::release(&mut tx, &unsent).await?;
            }
            let mut writes: Vec<_> =
                batch.iter().zip(&holds).filter_map(|(write, holds)| holds.then_some(write)).collect();
            // One order of locking for all writers; it also walks each index in sequence.
            writes.sort_unstable_by_key(|write| write.id.key);
            if let Some(notices) = store.apply(&mut tx, &writes).await? {
                if let Err(error) = tx.commit().await {
                    batch.iter_mut().for_each(JobWrite::note_doubt);
                    return Err(error);
                }
                store.announcer.announce(notices);
                return Ok(holds);
            }
        }
        Err(crate::store::StoreError::Rejected("one job was written twice in a batch".into()))
    }
}

async fn claims_that_hold(tx: &mut Tx<'_>, batch: &[JobWrite]) -> Result<Vec<bool>> {
    let locking = tx.locking("ORDER BY s.id FOR UPDATE OF s");
    let sql = format!("SELECT s.id, s.claim FROM v CROSS JOIN schedule s WHERE s.id = v.id {locking}");
    let keys = Rows::ids(batch.iter().map(|write| write.id.key));
    let current: HashMap<i64, Option<Claim>> = tx.query_batch(&keys, &sql).await?.into_iter().collect();
    Ok(batch.iter().map(|write| current.get(&write.id.key) == Some(&write.fence.claim())).collect())
}

/// Gives how many of the writes found their row, under their claim.
async fn write_schedule(tx: &mut Tx<'_>, writes: &[&JobWrite]) -> Result<u64> {
    let claim = |write: &JobWrite| write.fence.claim().map(|claim| claim.0);
    // Where it saves index writes, routine polls get a statement that names no indexed column. Elsewhere there is one
    // statement, which keeps its locks in order.
    let spares_indexes = tx.reindexes_unchanged_columns();
    let (short, full): (Vec<&JobWrite>, Vec<_>) =
        writes.iter().partition(|write| write.is_routine && write.fence.keeps_claim() && spares_indexes);
    let new_ask = "nullif(schedule.asked_at, v.taken_ask)";
    let due = format!("CASE WHEN {new_ask} < v.due_at THEN schedule.asked_at ELSE v.due_at END");
    let always = format!(
        "progress = v.progress, asked_at = {new_ask}, due_at = {due}, \
         reply_head = CASE v.has_reply WHEN 1 THEN v.reply_head ELSE schedule.reply_head END, \
         reply_body = CASE v.has_reply WHEN 1 THEN v.reply_body ELSE schedule.reply_body END"
    );
    let short = short.iter().map(|w| {
        let (has_reply, head, body) = w.reply_columns();
        params![w.id.key, claim(w), w.due, w.taken_ask, &w.progress, has_reply, head, body]
    });
    let short = Rows::new("id, claim, due_at, taken_ask, progress, has_reply, reply_head, reply_body", short);
    let stay = format!("UPDATE schedule SET {always} FROM v WHERE schedule.id = v.id AND schedule.claim = v.claim");
    let full = full.iter().map(|w| {
        let (stays, lane, priority) = (w.fence.keeps_claim(), &*w.waiting_lane().0, w.priority as i64);
        let (has_reply, head, body) = w.reply_columns();
        params![
            w.id.key,
            claim(w),
            w.due,
            w.taken_ask,
            &w.progress,
            has_reply,
            head,
            body,
            stays,
            lane,
            w.home(),
            priority,
            w.is_queued
        ]
    });
    let columns = "id, claim, due_at, taken_ask, progress, has_reply, reply_head, reply_body, \
                   stays, lane, home, priority, queued";
    let full = Rows::new(columns, full);
    let stay_or_leave = format!(
        "UPDATE schedule SET {always}, lane = v.lane, home = v.home, priority = v.priority, queued = v.queued, \
         wake_at = CASE v.stays WHEN 0 THEN {due} END, \
         node = CASE v.stays WHEN 1 THEN schedule.node END, claim = CASE v.stays WHEN 1 THEN schedule.claim END \
         FROM v WHERE schedule.id = v.id AND (v.claim IS NULL OR schedule.claim = v.claim)"
    );
    Ok(tx.execute_batch(&short, &stay).await? + tx.execute_batch(&full, &stay_or_leave).await?)
}

async fn write_history(tx: &mut Tx<'_>, writes: &[&JobWrite]) -> Result<()> {
    let pages: Vec<_> = writes.iter().filter_map(|write| Some((write.id.key, write.history_page.as_ref()?))).collect();
    let rows = Rows::new("job_id, last_step, page", pages.iter().map(|(key, (last, page))| params![*key, *last, page]));
    let insert = "INSERT INTO history (job_id, last_step, page) SELECT * FROM v WHERE true ON CONFLICT DO NOTHING";
    tx.execute_batch(&rows, insert).await?;
    let outgrown = pages.iter().filter(|(_, (last, _))| *last > STEPS_KEPT);
    let rows = Rows::new("job_id, cut", outgrown.map(|(key, (last, _))| params![*key, last - STEPS_KEPT]));
    let trim = "DELETE FROM history WHERE (job_id, last_step) IN \
                (SELECT h.job_id, h.last_step FROM v CROSS JOIN history h WHERE h.job_id = v.job_id AND h.last_step <= v.cut)";
    tx.execute_batch(&rows, trim).await.map(drop)
}

async fn write_listings(tx: &mut Tx<'_>, writes: &[&JobWrite]) -> Result<()> {
    let rows = writes.iter().filter_map(|write| {
        let StoredListing { listing, remote_id_digest, .. } = write.listing.as_deref()?;
        let Listing { state, deadline, finished_at, .. } = *listing;
        let error_code = listing.error_code.map(ErrorCode::as_str);
        let retrying = listing.is_retrying.then_some(true);
        Some(params![write.id.key, state.as_str(), error_code, deadline, finished_at, remote_id_digest, retrying])
    });
    let rows = Rows::new("id, state, error_code, deadline_at, finished_at, remote_id, retrying", rows);
    let sql = "UPDATE jobs SET state = v.state, error_code = v.error_code, deadline_at = v.deadline_at, \
               finished_at = v.finished_at, remote_id = v.remote_id, retrying = v.retrying FROM v WHERE jobs.id = v.id";
    tx.execute_batch(&rows, sql).await.map(drop)
}

async fn write_resumes(tx: &mut Tx<'_>, writes: &[&JobWrite]) -> Result<()> {
    let resumes: Vec<_> = writes.iter().filter_map(|write| Some((write, write.resumed.as_deref()?))).collect();
    if resumes.is_empty() {
        return Ok(());
    }
    let rows = resumes.iter().map(|(write, new)| params![write.id.key, write.lane.name(), &new.shown]);
    let rows = Rows::new("id, upstream, shown", rows);
    let sql = "UPDATE jobs SET upstream = v.upstream, shown = v.shown FROM v WHERE jobs.id = v.id";
    tx.execute_batch(&rows, sql).await?;
    specs::replace(tx, &Vec::from_iter(resumes.iter().map(|(write, new)| (write.id.key, &new.spec)))).await?;
    let keys = Rows::ids(resumes.iter().map(|(write, _)| write.id.key));
    tx.execute_batch(&keys, "DELETE FROM labels WHERE job_id IN (SELECT id FROM v)").await?;
    let labels: Vec<_> = resumes.iter().map(|(write, new)| (write.id.key, &new.labels[..])).collect();
    insert_labels(tx, &labels).await?;
    tx.execute_batch(&keys, "DELETE FROM job_files WHERE job_id IN (SELECT id FROM v)").await?;
    let uses = resumes.iter().flat_map(|(write, new)| new.file_ids.iter().map(|file| (write.id.key, file.as_str())));
    files::note_uses(tx, &uses.collect::<Vec<_>>()).await
}
