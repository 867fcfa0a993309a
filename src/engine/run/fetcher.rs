//! Downloads a job's parts, a few at once, and records each as it finishes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::download::{Download, DownloadStop, unpack};
use super::download_lanes::lane_for;
use super::runner::Runner;
use super::state::{Interruption, JobRun};
use crate::domain::http::answer::Exchange;
use crate::domain::job::effects::SourcePart;
use crate::domain::job::stage::DownloadKey;
use crate::domain::job::{DownloadStanding, READABLE_PART_BYTES, Task};
use crate::domain::pacing::Signal;
use crate::domain::spec::{JobSpec, Outgoing};
use crate::domain::upstream::{Lane, Priority};
use crate::engine::credentials::secrets::Authorization;
use crate::engine::scheduler::{RequestSlot, RunContext};
use crate::formats::reply::starts_as_gzip;
use crate::store::{Fence, StoredPart};

const AT_ONCE_IN_A_LANE: usize = 4;
/// More, so that downloads which wait for one host's rate leave room for another host's.
const AT_ONCE: usize = 2 * AT_ONCE_IN_A_LANE;
/// How soon a part's retry is noticed while others are still downloading.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// A download that has come to an end, and that the job is still to judge.
struct Tried {
    download: Download,
    /// An error says why polld has no room for it.
    exchange: Result<Exchange, String>,
    authorization: Option<Authorization>,
    slot: RequestSlot<Runner>,
}

struct Fetcher<'r, 'a> {
    run: &'r mut JobRun<'a>,
    /// Each gives `None` if it got no slot.
    tasks: JoinSet<(DownloadKey, Option<Tried>)>,
    /// The downloads that are under way, each with the size of its request's body.
    under_way: Vec<(DownloadKey, usize)>,
    /// The bytes of the job's parts: those that are stored, and those on their way.
    total: Arc<AtomicU64>,
    /// The lane of each download that is under way, or that has been found to have no room.
    lanes: BTreeMap<DownloadKey, Lane>,
    /// Those that have refused a slot: the lane is paused, the claim is void or the node is stopping.
    closed_lanes: Vec<Lane>,
    /// The next source may need a wait for memory, so it is left until no download is under way.
    is_source_put_off: bool,
}

/// Returns when no download is under way and none is due. The job's last change may then be unsaved.
pub async fn fetch_parts(run: &mut JobRun<'_>) -> Result<(), Interruption> {
    for key in run.compiled.job.downloads_lacking_cursors() {
        let pages = run.runner.store.blobs().describe_pages(run.context.row.key, key).await?;
        run.compiled.job.give_pages(key, &pages);
    }
    let total = Arc::new(AtomicU64::new(run.compiled.job.progress.parts.bytes));
    let mut fetcher = Fetcher {
        run,
        tasks: JoinSet::new(),
        under_way: Vec::new(),
        total,
        lanes: BTreeMap::new(),
        closed_lanes: Vec::new(),
        is_source_put_off: false,
    };
    loop {
        fetcher.start_due_downloads().await?;
        // No download had a use for the slot that the run began with.
        fetcher.run.slot = None;
        match timeout(LOOK_AGAIN, fetcher.tasks.join_next()).await {
            Ok(None) if fetcher.run.compiled.job.wants_parts() => return Box::pin(fetcher.run.end_with_parts()).await,
            Ok(None) => {
                fetcher.run.choose_lane_of_next_download(&fetcher.closed_lanes).await;
                return Ok(());
            }
            Ok(Some(Ok((key, tried)))) => fetcher.record(key, tried).await?,
            Ok(Some(Err(error))) => std::panic::resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }
}

impl Fetcher<'_, '_> {
    async fn start_due_downloads(&mut self) -> Result<(), Interruption> {
        while self.may_start_more() {
            self.is_source_put_off = !self.load_wanted_sources().await?;
            if self.is_source_put_off {
                break;
            }
            let now = self.run.runner.clock.now();
            let is_under_way = |key| self.under_way.iter().any(|(other, _)| *other == key);
            let may_start = |key| !is_under_way(key) && self.lanes.get(&key).is_none_or(|lane| self.has_room_in(lane));
            let due = self.run.compiled.job.downloads().find(|(key, due)| *due <= now && may_start(*key));
            let Some((key, _)) = due else { break };
            if let Some(why) =
                self.run.runner.store.blobs().obstacle(self.run.compiled.job.standing_of(key).waits_for_room)
            {
                self.postpone(key, why).await;
                continue;
            }
            // With others under way the job must not wait for memory, since only it can free what they hold.
            let request = match self.under_way.is_empty() {
                true => self.run.render_within_budget(Task::Fetch(key)).await,
                false => self.run.render(Task::Fetch(key)).await,
            };
            match request {
                Some(request) => {
                    let lane = lane_for(&request.url, &request.trusted, &self.run.home);
                    self.lanes.insert(key, lane.clone());
                    if self.has_room_in(&lane) {
                        self.start(key, request, lane);
                    }
                }
                // Thousands of requests in a row may fail to render.
                None => tokio::task::coop::consume_budget().await,
            }
        }
        Ok(())
    }

    async fn postpone(&mut self, key: DownloadKey, why: &str) {
        let now = self.run.runner.clock.now();
        let effects = self.run.run_job_code(0, |job| job.postpone_download(key, why, now)).await;
        self.run.unsaved.extend(effects);
    }

    fn may_start_more(&mut self) -> bool {
        let bytes = self.run.held_bytes() + self.under_way.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.under_way.is_empty()
            || (self.under_way.len() < AT_ONCE && !self.is_source_put_off && self.run.memory.try_grow_to(bytes))
    }

    fn has_room_in(&self, lane: &Lane) -> bool {
        let in_lane = self.under_way.iter().filter(|(key, _)| self.lanes.get(key) == Some(lane));
        in_lane.count() < AT_ONCE_IN_A_LANE && !self.closed_lanes.contains(lane)
    }

    /// Gives the job the stored parts that its next downloads are made `from`. False if one is put off.
    async fn load_wanted_sources(&mut self) -> Result<bool, Interruption> {
        while let Some(wanted) = self.run.compiled.job.wanted_source() {
            let mut found = None;
            if let Some((source, stored)) =
                self.run.runner.store.blobs().source_part(self.run.context.row.key, wanted).await?
            {
                let Some(source) = self.read_source(source, stored).await? else { return Ok(false) };
                found = Some(source);
            }
            let now = self.run.runner.clock.now();
            let bytes = found.as_ref().map_or(0, |part| part.reply.body.len());
            let effects = self.run.run_job_code(bytes, |job| job.give_source(wanted, found.clone(), now)).await;
            self.run.unsaved.extend(effects);
        }
        Ok(true)
    }

    /// Gives the source its body, within the job's memory. `None` if that may take a wait, and downloads are under way.
    async fn read_source(
        &mut self,
        source: SourcePart,
        stored: StoredPart,
    ) -> Result<Option<SourcePart>, Interruption> {
        let with_body = |body, is_gzip| {
            Ok(Some(SourcePart { reply: Arc::new(source.reply.as_part(body, is_gzip)), ..source.clone() }))
        };
        if stored.part.size > READABLE_PART_BYTES {
            return with_body(None, false);
        }
        let may_wait = self.under_way.is_empty();
        let held = self.run.held_bytes() + stored.part.size as usize;
        if !self.run.memory.try_grow_to(held) {
            if !may_wait {
                return Ok(None);
            }
            // Those who hold the memory may be waiting for a slot.
            self.run.slot = None;
            self.run.memory.grow_to(held).await;
        }
        let body = self.run.runner.store.blobs().read_whole_part(stored).await?;
        match (starts_as_gzip(&body), may_wait) {
            (false, _) => with_body(Some(body), false),
            (true, false) => Ok(None),
            (true, true) => {
                self.run.slot = None;
                with_body(Box::pin(unpack(body, &mut self.run.memory, held)).await, true)
            }
        }
    }

    fn start(&mut self, key: DownloadKey, request: Outgoing, lane: Lane) {
        self.under_way.push((key, request.body_bytes()));
        let slot = self.run.slot.take_if(|_| lane == self.run.context.lane);
        let attempt = FetchTask {
            runner: self.run.runner.clone(),
            context: self.run.context.clone(),
            spec: self.run.compiled.job.spec.clone(),
            standing: self.run.compiled.job.standing_of(key),
            may_have_begun: self.run.compiled.may_have_unfinished,
            total: self.total.clone(),
            lane,
        };
        self.tasks.spawn(async move { (key, attempt.run(request, slot).await) });
    }

    async fn record(&mut self, key: DownloadKey, tried: Option<Tried>) -> Result<(), Interruption> {
        self.under_way.retain(|(other, _)| *other != key);
        let Some(Tried { mut download, exchange, authorization, slot }) = tried else {
            self.closed_lanes.extend(self.lanes.get(&key).cloned());
            return Ok(());
        };
        let exchange = match exchange {
            Ok(exchange) => exchange,
            Err(why) => {
                self.run.compiled.may_have_unfinished = true;
                self.lanes.remove(&key);
                slot.finish(Signal::Answered);
                download.discard().await;
                self.postpone(key, &why).await;
                return self.run.save(Fence::KeepClaim, None).await;
            }
        };
        let signal = self.run.decide(Task::Fetch(key), &exchange, authorization.as_ref()).await?;
        let JobRun { home, compiled, .. } = &*self.run;
        let answered_in = exchange.reply().map(|reply| lane_for(&reply.url, &compiled.job.spec.trusted, home));
        // An upstream that redirects to another host has answered, whatever that host then says.
        let was_sent_on =
            self.lanes.remove(&key).as_ref() == Some(home) && answered_in.is_some_and(|lane| lane != *home);
        let has_got_on = exchange.kept_bytes.is_some_and(|bytes| bytes > 0);
        slot.finish(if was_sent_on || has_got_on { Signal::Answered } else { signal });
        let part = match self.run.unsaved.part {
            Some(_) => download.keep(),
            None => {
                self.run.compiled.may_have_unfinished = true;
                download.discard().await;
                None
            }
        };
        if self.run.compiled.job.progress.state().has_ended() {
            self.run.save(Fence::ReleaseClaim, part).await?;
            return Err(Interruption::ClaimGone);
        }
        self.run.save(Fence::KeepClaim, part).await
    }
}

/// What a download's own task needs.
struct FetchTask {
    runner: Arc<Runner>,
    context: RunContext<Runner>,
    spec: Arc<JobSpec>,
    standing: DownloadStanding,
    may_have_begun: bool,
    total: Arc<AtomicU64>,
    lane: Lane,
}

impl FetchTask {
    async fn run(self, mut request: Outgoing, slot: Option<RequestSlot<Runner>>) -> Option<Tried> {
        let FetchTask { runner, context, spec, standing, may_have_begun, total, lane } = self;
        // The slot is got before the token, which could expire in a long queue, and is confirmed after it.
        let slot = match slot {
            Some(slot) => slot,
            None => context.request_slot(lane, Priority::Download).await.ok()?,
        };
        let mut download = Download::new(runner.clone(), context.clone(), spec.clone(), standing, total);
        if may_have_begun {
            download.skip_what_is_stored(&mut request).await;
        }
        let attachments = runner.sender.attachments(context.lane.tenant(), &spec, &request).await;
        let slot = slot.confirm().await?;
        let sent_at = runner.clock.now();
        let result = match &attachments {
            Ok(attachments) => download.receive(&request, attachments).await,
            Err(fault) => Err(fault.clone().into()),
        };
        let exchange_of =
            |result| Exchange { kept_bytes: download.kept_bytes, ..Exchange::new(&request, sent_at, result) };
        let exchange = match result {
            Ok(answer) => Ok(exchange_of(Ok(answer))),
            Err(DownloadStop::Fault(fault)) => Ok(exchange_of(Err(fault))),
            Err(DownloadStop::NoRoom(why)) => Err(why),
        };
        Some(Tried {
            download,
            exchange,
            authorization: attachments.ok().and_then(|attachments| attachments.authorization),
            slot,
        })
    }
}
