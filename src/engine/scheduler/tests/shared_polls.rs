//! Shared polls: a real scheduler with real jobs, against an upstream whose work takes about a minute.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::{HeaderMap, Method};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{START, at, healthy, new_scheduler};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::{Inputs, Job, Task};
use crate::domain::pacing::Signal;
use crate::domain::spec::{JobSpec, Outgoing};
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::engine::scheduler::messages::{
    AfterRun, ClaimedLane, ClaimedRow, Command, NewRow, SchedulerEvent, Slot, SlotRequester,
};
use crate::engine::scheduler::state::Scheduler;
use crate::formats::reply::Reply;
use crate::store::{Claim, ClaimOrder};

const JOBS: usize = 5000;
/// The seconds that a commit takes, and so does a request.
const DELAY: f64 = 0.01;

struct Nobody;

impl SlotRequester for Nobody {
    fn has_given_up(&self) -> bool {
        true
    }
}

#[derive(Debug, Default)]
struct Figures {
    requests: usize,
    largest_request: usize,
    /// In seconds, from the work's end to its verdict.
    mean_lag: f64,
    /// From the end of the last work to the last verdict.
    last_lag: f64,
}

struct Simulation {
    jobs: Vec<Job>,
    work_ends: Vec<Time>,
    upstream: Upstream,
    unclaimed: BTreeSet<(Priority, Time, i64)>,
    agenda: BTreeMap<Time, Vec<SchedulerEvent<(), Nobody>>>,
    /// The rows that are stored then.
    writes: BTreeMap<Time, Vec<i64>>,
    now: Time,
    rng: SmallRng,
    figures: Figures,
}

impl Simulation {
    /// The jobs have the default backoff, and are registered over a minute. `item_use` is `reply` or `pending`.
    fn new(item_use: Option<(&str, &str)>, rate: Option<f64>) -> Simulation {
        let mut upstream = Upstream { changed_at: START, ..Upstream::unrestricted(Lane::new("tenant", "vendor")) };
        upstream.limits.requests_per_second = rate;
        let mut rng = SmallRng::seed_from_u64(1);
        let poll_many = item_use.map(|(name, source)| {
            let request = json!({"url": "tasks", "query": {"ids": "{{ ids | join(',') }}"}});
            json!({"request": request, "items": "body", "id": "item.id", name: source})
        });
        let (mut jobs, mut work_ends, mut writes) = (Vec::new(), Vec::new(), BTreeMap::new());
        for key in 0..JOBS as i64 {
            let registered = at(60.0 * key as f64 / JOBS as f64);
            let job = json!({
                "base_url": "https://vendor.test", "remote_id": key, "poll": {"url": "task"}, "poll_many": poll_many,
            });
            let spec = JobSpec::compile(&mut serde_json::from_str(&job.to_string()).unwrap()).unwrap();
            jobs.push(Job::new(JobId { key, salt: 0 }, spec, None, registered));
            work_ends.push(registered.plus(rng.random_range(45.0..75.0)));
            writes.insert(registered, vec![key]);
        }
        let agenda = BTreeMap::from([(START, vec![SchedulerEvent::UpstreamsChanged(vec![upstream.clone()])])]);
        let (unclaimed, figures) = (BTreeSet::new(), Figures::default());
        Simulation { jobs, work_ends, upstream, unclaimed, agenda, writes, now: START, rng, figures }
    }

    fn run(mut self) -> Figures {
        let mut scheduler: Scheduler<(), Nobody> = new_scheduler();
        loop {
            let times = [self.agenda.keys().next().copied(), self.writes.keys().next().copied()];
            let Some(next) = times.into_iter().chain([scheduler.next_round_at()]).flatten().min() else { break };
            self.now = self.now.max(next);
            assert!(self.now < at(3600.0), "the scheduler never comes to rest");
            let mut events = self.agenda.remove(&self.now).unwrap_or_default();
            for key in self.writes.remove(&self.now).unwrap_or_default() {
                let job = &self.jobs[key as usize];
                if let Some(due) = job.progress.due() {
                    self.unclaimed.insert((job.priority(), due, key));
                    events.push(SchedulerEvent::Due(self.upstream.lane.clone(), job.priority(), due));
                }
            }
            let commands: Vec<_> = scheduler.round(events, &healthy(self.now)).collect();
            commands.into_iter().for_each(|command| self.execute(command));
        }
        let verdicts: Vec<_> = self.jobs.iter().map(|job| job.progress.finished_at().unwrap()).collect();
        assert!(self.jobs.iter().all(|job| job.progress.error().is_none()));
        let lags: Vec<_> = verdicts.iter().zip(&self.work_ends).map(|(verdict, end)| verdict.since(*end)).collect();
        assert!(lags.iter().all(|lag| *lag >= 0.0), "a job ended before its work");
        let last_lag = verdicts.iter().max().unwrap().since(*self.work_ends.iter().max().unwrap());
        Figures { mean_lag: lags.iter().sum::<f64>() / JOBS as f64, last_lag, ..self.figures }
    }

    fn soon(&mut self, event: SchedulerEvent<(), Nobody>) {
        self.agenda.entry(self.now.plus(DELAY)).or_default().push(event);
    }

    fn execute(&mut self, command: Command<(), Nobody>) {
        match command {
            Command::Claim { orders, epoch } => {
                let lanes = orders.into_iter().map(|order| self.claim(order)).collect();
                self.soon(SchedulerEvent::Claimed { lanes, claim: Claim(self.now.0), epoch });
            }
            Command::Prepare { lane, row, item } => {
                let sharing = self.jobs[row.key as usize].sharing(self.now);
                self.soon(SchedulerEvent::RunEnded {
                    lane,
                    row,
                    after: AfterRun::Prepared { item, sharing, bytes: 0 },
                });
            }
            Command::Run { row, slot, .. } => self.poll(&[row], slot),
            Command::RunShared { rows, slot, .. } => {
                assert!(rows.len() > 1, "a lone job sends its own poll");
                self.poll(&rows.iter().map(|shared| shared.row).collect::<Vec<_>>(), slot);
            }
            Command::SyncPaces(reports) => {
                let Upstream { pace, limits, .. } = &mut self.upstream;
                let grant = |(lane, report)| (lane, pace.sync(&report, limits.requests_per_second, self.now));
                let grants = reports.into_iter().map(grant).collect();
                self.soon(SchedulerEvent::Synced(grants));
            }
            _ => unreachable!("nothing here is paused, stopped or asks for a second slot"),
        }
    }

    fn claim(&mut self, ClaimOrder { lane, priority, count, due_by, .. }: ClaimOrder) -> ClaimedLane<()> {
        let due = self.unclaimed.range((priority, Time(0), 0)..=(priority, due_by, i64::MAX)).take(count);
        let rows: Vec<_> = due.map(|&(_, due, key)| NewRow { key, due, bytes: 0, item: () }).collect();
        rows.iter().for_each(|row| assert!(self.unclaimed.remove(&(priority, row.due, row.key))));
        let next = self.unclaimed.range((priority, Time(0), 0)..).next().filter(|next| next.0 == priority);
        ClaimedLane { lane, priority, rows, next_due: next.map(|next| next.1), upstream: None }
    }

    fn poll(&mut self, rows: &[ClaimedRow], slot: Slot) {
        let now = self.now;
        self.figures.requests += 1;
        self.figures.largest_request = self.figures.largest_request.max(rows.len());
        let item = |row: &ClaimedRow| json!({"id": row.key, "status": if now < self.work_ends[row.key as usize] { "running" } else { "done" }});
        let body = if let [row] = rows { item(row) } else { rows.iter().map(item).collect() };
        let first = &mut self.jobs[rows[0].key as usize];
        let own = first.request(Task::Poll, now).unwrap();
        let answer = answer(&own, &body);
        let shared = (rows.len() > 1).then(|| first.split_answer(now, Ok(answer.clone())));
        for &row in rows {
            let job = &mut self.jobs[row.key as usize];
            let exchange = match &shared {
                Some(shared) => job.shared_exchange(&own, shared),
                None => Exchange::new(&own, now, Ok(answer.clone())),
            };
            let limits = ByteLimits { reply: u64::MAX, parts: u64::MAX };
            drop(job.decide(Task::Poll, &exchange, &mut Inputs { now, rng: &mut self.rng, limits, forecast: None }));
            self.writes.entry(now.plus(DELAY)).or_default().push(row.key);
            self.soon(SchedulerEvent::RunEnded { lane: slot.lane.clone(), row, after: AfterRun::ClaimGone });
        }
        self.soon(SchedulerEvent::SlotReturned { slot, signal: Signal::Answered });
    }
}

fn answer(request: &Outgoing, body: &Value) -> Answer {
    let reply = Arc::new(Reply::new(Method::GET, 200, HeaderMap::new(), body.to_string().into(), request.url.clone()));
    Answer::plain(reply)
}

const REPLY: Option<(&str, &str)> = Some(("reply", "item"));

#[test]
fn sharing_saves_most_requests_and_adds_no_lag() {
    let uses = [None, REPLY, Some(("pending", "item.status == 'running'"))];
    let [alone, reply, pending] = uses.map(|item_use| Simulation::new(item_use, None).run());
    println!("alone: {alone:?}\nreply: {reply:?}\npending: {pending:?}");
    assert!(reply.requests * 100 <= alone.requests * 8 && pending.requests * 100 <= alone.requests * 25);
    assert!(reply.mean_lag <= alone.mean_lag && pending.mean_lag <= alone.mean_lag);
    assert!(reply.largest_request <= 100);
}

#[test]
fn five_requests_a_second_keep_up_with_five_thousand_jobs() {
    let paced = Simulation::new(REPLY, Some(5.0)).run();
    println!("paced: {paced:?}");
    assert!(paced.last_lag <= 60.0 && paced.largest_request == 100);
}
