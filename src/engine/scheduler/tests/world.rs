//! Real schedulers, with a database, workers and one upstream on a simulated clock, and the delays that real ones have.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::sync::mpsc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::vendor::{Allowance, Vendor};
use super::{START, at, healthy, new_scheduler};
use crate::base::time::Time;
use crate::domain::pacing::{Report, Signal};
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::engine::scheduler::messages::{
    AfterRun, ClaimedLane, ClaimedRow, Command, NewRow, SchedulerEvent, Slot, SlotRequester,
};
use crate::engine::scheduler::state::Scheduler;
use crate::store::{Claim, ClaimOrder};

/// As in the runner, a job that is due again within this many seconds keeps its claim.
const KEEP_CLAIM_WITHIN: f64 = 1.5;

pub struct Request {
    /// Seconds from the start to its arrival.
    pub time: f64,
    pub refused: bool,
    pub priority: Priority,
}

struct Job {
    interval: f64,
    retries: i32,
    /// The requests that it has yet to make. A job with none polls for ever.
    requests: &'static [Priority],
}

impl Job {
    fn priority(&self) -> Priority {
        self.requests.first().copied().unwrap_or(Priority::Poll)
    }
}

#[derive(Clone, Copy)]
struct Run {
    row: ClaimedRow,
    may_keep_claim: bool,
}

/// A run that waits for a slot. The scheduler refuses it by dropping it.
struct Requester {
    run: Option<Run>,
    refused: mpsc::Sender<Run>,
}

impl SlotRequester for Requester {
    fn has_given_up(&self) -> bool {
        false
    }
}

impl Drop for Requester {
    fn drop(&mut self) {
        self.run.map(|run| self.refused.send(run));
    }
}

struct Node {
    scheduler: Scheduler<(), Requester>,
    inbox: Vec<SchedulerEvent<(), Requester>>,
    next_round: Option<Time>,
    in_flight: usize,
    is_dead: bool,
}

enum Happening {
    Round,
    Deliver(SchedulerEvent<(), Requester>),
    /// The background services read the database.
    Lookup,
    Sync(Vec<(Lane, Report)>),
    Arrival(Run, Slot),
    Reply {
        run: Run,
        slot: Slot,
        signal: Signal,
        /// `None` if the job has ended.
        delay: Option<f64>,
    },
}

pub struct World {
    pub vendor: Vendor,
    /// Whether a refusal says, in whole seconds, when to come back.
    pub retry_after: bool,
    /// The next request is refused, whatever the allowance.
    pub refuse_next: bool,
    /// The seconds that a run takes before its request is ready to leave.
    pub preparation: Range<f64>,
    /// The upstream's row.
    pub upstream: Upstream,
    pub requests: Vec<Request>,
    /// When each job that has ended did so, in seconds from the start.
    pub endings: Vec<f64>,
    pub syncs: usize,
    pub now: Time,
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    unclaimed: BTreeSet<(Priority, Time, i64)>,
    agenda: BTreeMap<(Time, u64), (usize, Happening)>,
    happenings_made: u64,
    refusals: (mpsc::Sender<Run>, mpsc::Receiver<Run>),
    allowance: Allowance,
    rng: SmallRng,
}

impl World {
    pub fn new(vendor: Vendor, nodes: usize, seed: u64) -> World {
        let mut rng = SmallRng::seed_from_u64(seed);
        let node =
            |_| Node { scheduler: new_scheduler(), inbox: Vec::new(), next_round: None, in_flight: 0, is_dead: false };
        let mut world = World {
            vendor,
            retry_after: true,
            refuse_next: false,
            preparation: 0.0..0.001,
            upstream: Upstream { changed_at: START, ..Upstream::unrestricted(Lane::new("tenant", "vendor")) },
            requests: Vec::new(),
            endings: Vec::new(),
            syncs: 0,
            now: START,
            nodes: (0..nodes).map(node).collect(),
            jobs: Vec::new(),
            unclaimed: BTreeSet::new(),
            agenda: BTreeMap::new(),
            happenings_made: 0,
            refusals: mpsc::channel(),
            allowance: Allowance { phase: rng.random(), ..Allowance::default() },
            rng,
        };
        (0..nodes).for_each(|node| world.after(0.0, node, Happening::Lookup));
        world
    }

    /// Adds jobs that poll for ever, and are first due in the next `spread` seconds.
    pub fn add_jobs(&mut self, count: usize, interval: f64, spread: f64) {
        for index in 0..count {
            let due = self.now.plus(spread * index as f64 / count as f64);
            self.add(Job { interval, retries: 0, requests: &[] }, due);
        }
    }

    /// Adds jobs that are due now, and end after these requests. A poll comes a second after the request before it.
    pub fn add_batch(&mut self, count: usize, requests: &'static [Priority]) {
        (0..count).for_each(|_| self.add(Job { interval: 1.0, retries: 0, requests }, self.now));
    }

    fn add(&mut self, job: Job, due: Time) {
        self.unclaimed.insert((job.priority(), due, self.jobs.len() as i64));
        self.jobs.push(job);
    }

    fn first_unclaimed(&self, priority: Priority) -> Option<(Time, i64)> {
        let &(found, due, key) = self.unclaimed.range((priority, Time(0), 0)..).next()?;
        (found == priority).then_some((due, key))
    }

    /// The jobs that it has claimed are never taken over.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].is_dead = true;
    }

    pub fn node_with_a_request_in_flight(&self) -> Option<usize> {
        self.nodes.iter().position(|node| node.in_flight > 0)
    }

    pub fn run_until(&mut self, seconds: f64) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= at(seconds)) {
            self.now = next.key().0;
            let (node, happening) = next.remove();
            if !self.nodes[node].is_dead {
                self.happen(node, happening);
            }
        }
        self.now = at(seconds);
    }

    pub fn between(&self, period: Range<f64>) -> &[Request] {
        let index = |time| self.requests.partition_point(|request| request.time < time);
        &self.requests[index(period.start)..index(period.end)]
    }

    pub fn accepted_per_second(&self, period: Range<f64>) -> f64 {
        let accepted = self.between(period.clone()).iter().filter(|request| !request.refused).count();
        accepted as f64 / (period.end - period.start)
    }

    pub fn share_refused(&self, period: Range<f64>) -> f64 {
        let requests = self.between(period);
        requests.iter().filter(|request| request.refused).count() as f64 / requests.len() as f64
    }

    pub fn most_in_any(&self, seconds: f64) -> usize {
        self.requests.iter().map(|first| self.between(first.time..first.time + seconds).len()).max().unwrap_or(0)
    }

    fn lane(&self) -> Lane {
        self.upstream.lane.clone()
    }

    fn after(&mut self, seconds: f64, node: usize, happening: Happening) {
        self.happenings_made += 1;
        self.agenda.insert((self.now.plus(seconds), self.happenings_made), (node, happening));
    }

    fn after_commit(&mut self, node: usize, event: SchedulerEvent<(), Requester>) {
        let commit = if self.rng.random_bool(0.02) { 0.1 } else { self.rng.random_range(0.001..0.015) };
        self.after(commit, node, Happening::Deliver(event));
    }

    fn deliver(&mut self, node: usize, event: SchedulerEvent<(), Requester>) {
        self.nodes[node].inbox.push(event);
        self.wake(node, self.now);
    }

    /// A round comes a little late, as on a node that has other tasks to run.
    fn wake(&mut self, node: usize, time: Time) {
        if self.nodes[node].next_round.is_none_or(|planned| time < planned) {
            self.nodes[node].next_round = Some(time);
            let lateness = self.rng.random_range(0.0001..0.003);
            self.after(time.since(self.now).max(0.0) + lateness, node, Happening::Round);
        }
    }

    fn happen(&mut self, node: usize, happening: Happening) {
        match happening {
            Happening::Round => self.run_round(node),
            Happening::Deliver(event) => self.deliver(node, event),
            Happening::Lookup => {
                self.deliver(node, SchedulerEvent::UpstreamsChanged(vec![self.upstream.clone()]));
                let due = |priority| Some((self.lane(), priority, self.first_unclaimed(priority)?.0));
                self.deliver(node, SchedulerEvent::Discovered(Priority::ALL.into_iter().filter_map(due).collect()));
                let period = self.rng.random_range(0.2..0.25);
                self.after(period, node, Happening::Lookup);
            }
            Happening::Sync(reports) => {
                self.syncs += 1;
                self.upstream.changed_at = self.now;
                let Upstream { pace, limits, .. } = &mut self.upstream;
                let grant = |(lane, report)| (lane, pace.sync(&report, limits.requests_per_second, self.now));
                let grants = reports.into_iter().map(grant).collect();
                self.after_commit(node, SchedulerEvent::Synced(grants));
            }
            Happening::Arrival(run, slot) => self.answer(node, run, slot),
            Happening::Reply { run, slot, signal, delay } => {
                self.nodes[node].in_flight -= 1;
                self.deliver(node, SchedulerEvent::SlotReturned { slot, signal });
                let Some(delay) = delay else {
                    self.endings.push(self.now.since(START));
                    return self.end_run(node, run, AfterRun::ClaimGone);
                };
                let due = self.now.plus(delay);
                let (lane, priority) = (self.lane(), self.jobs[run.row.key as usize].priority());
                if run.may_keep_claim && delay <= KEEP_CLAIM_WITHIN {
                    self.end_run(node, run, AfterRun::KeepClaim { item: (), lane, priority, due, bytes: 0 });
                } else {
                    self.end_run(node, run, AfterRun::ClaimGone);
                    self.unclaim(node, run.row.key, due);
                }
            }
        }
    }

    fn run_round(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.next_round.take_if(|planned| *planned <= self.now).is_none() {
            return;
        }
        let commands: Vec<_> = node.scheduler.round(node.inbox.drain(..), &healthy(self.now)).collect();
        if let Some(next) = node.scheduler.next_round_at() {
            assert!(next > self.now || !commands.is_empty(), "the scheduler would spin");
            self.wake(index, next);
        }
        commands.into_iter().for_each(|command| self.execute(index, command));
        while let Ok(run) = self.refusals.1.try_recv() {
            self.end_run(index, run, AfterRun::ReleaseClaim);
        }
    }

    fn execute(&mut self, node: usize, command: Command<(), Requester>) {
        match command {
            Command::Run { row, slot, may_keep_claim, .. } => {
                let preparation = self.rng.random_range(self.preparation.clone());
                self.send(node, Run { row, may_keep_claim }, slot, preparation);
            }
            Command::GiveSlot { slot, mut requester } => self.send(node, requester.run.take().unwrap(), slot, 0.0),
            Command::Claim { orders, epoch } => {
                let lanes = orders.into_iter().map(|order| self.claim(order)).collect();
                self.after_commit(node, SchedulerEvent::Claimed { lanes, claim: Claim(self.now.0), epoch });
            }
            Command::Release(rows) => rows.into_iter().for_each(|(_, row)| self.unclaim(node, row.key, row.due)),
            Command::SyncPaces(reports) => {
                let lock_wait = self.rng.random_range(0.0..0.005);
                self.after(lock_wait, node, Happening::Sync(reports));
            }
            Command::ExpirePausedJobs(_) => self.after_commit(node, SchedulerEvent::Expired(Vec::new())),
            Command::Prepare { .. } | Command::RunShared { .. } => unreachable!("no poll is shared here"),
            Command::Reload(_) => unreachable!("no row is parked here"),
            Command::RefuseClaimedRowsUntil(_) => unreachable!("no row is claimed on writing here"),
        }
    }

    fn send(&mut self, node: usize, run: Run, slot: Slot, preparation: f64) {
        if slot.needs_confirming && !slot.is_confirmed {
            let requester = Requester { run: Some(run), refused: self.refusals.0.clone() };
            self.after(preparation, node, Happening::Deliver(SchedulerEvent::ReadyToSend { slot, requester }));
        } else {
            self.nodes[node].in_flight += 1;
            let journey = self.rng.random_range(0.0005..0.003);
            self.after(preparation + journey, node, Happening::Arrival(run, slot));
        }
    }

    fn end_run(&mut self, node: usize, run: Run, after: AfterRun<()>) {
        let commit = self.rng.random_range(0.001..0.01);
        self.after(
            commit,
            node,
            Happening::Deliver(SchedulerEvent::RunEnded { lane: self.lane(), row: run.row, after }),
        );
    }

    fn claim(&mut self, order: ClaimOrder) -> ClaimedLane<()> {
        let mut rows = Vec::new();
        while rows.len() < order.count
            && let Some((due, key)) = self.first_unclaimed(order.priority).filter(|(due, _)| *due <= order.due_by)
        {
            self.unclaimed.remove(&(order.priority, due, key));
            rows.push(NewRow { key, due, bytes: 0, item: () });
        }
        let next_due = self.first_unclaimed(order.priority).map(|(due, _)| due);
        ClaimedLane {
            lane: order.lane,
            priority: order.priority,
            rows,
            next_due,
            upstream: Some(self.upstream.clone()),
        }
    }

    fn unclaim(&mut self, node: usize, key: i64, due: Time) {
        let priority = self.jobs[key as usize].priority();
        assert!(self.unclaimed.insert((priority, due, key)), "a claim was given back twice");
        self.after(0.01, node, Happening::Deliver(SchedulerEvent::Due(self.lane(), priority, due)));
    }

    fn answer(&mut self, node: usize, run: Run, slot: Slot) {
        let time = self.now.since(START);
        let wait = if mem::take(&mut self.refuse_next) { Some(1.0) } else { self.allowance.take(self.vendor, time) };
        let job = &mut self.jobs[run.row.key as usize];
        // The default retry policy.
        let retry_delay = (2.0 * 2_f64.powi(job.retries)).min(59.0) + self.rng.random::<f64>();
        let (signal, delay) = match (self.vendor, wait) {
            (Vendor::Failing | Vendor::Hanging, _) => (Signal::Failed, retry_delay),
            (_, None) => (Signal::Answered, job.interval),
            (_, Some(wait)) => {
                let pause = if self.retry_after { wait.ceil() } else { retry_delay };
                (Signal::Throttled { pause }, pause)
            }
        };
        let refused = signal != Signal::Answered;
        job.retries = if refused { job.retries + 1 } else { 0 };
        self.requests.push(Request { time, refused, priority: job.priority() });
        let delay = match job.requests.split_first().filter(|_| !refused) {
            Some((_, rest)) => {
                job.requests = rest;
                rest.first().map(|next| if *next == Priority::Poll { delay } else { 0.0 })
            }
            None => Some(delay),
        };
        let latency = if let Vendor::Hanging = self.vendor { 30.0 } else { self.rng.random_range(0.001..0.02) };
        self.after(latency, node, Happening::Reply { run, slot, signal, delay });
    }
}
