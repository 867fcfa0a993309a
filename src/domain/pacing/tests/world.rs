//! Nodes, a database and an upstream on a simulated clock, with the delays that real ones have.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{START, at};
use crate::domain::pacing::{Admit, Gate, Grant, Pace, Report, Signal};
use crate::domain::time::Time;

const MAX_IN_FLIGHT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Upstream {
    Open,
    /// A token bucket that holds `burst` seconds' worth.
    Bucket {
        rate: f64,
        burst: f64,
    },
    /// So many in each window of `length` seconds.
    Window {
        rate: f64,
        length: f64,
    },
    Failing,
    /// Every request times out after 30 s.
    Hanging,
}

pub struct Request {
    /// Seconds from the start to its arrival.
    pub time: f64,
    pub refused: bool,
}

#[derive(Default)]
struct Node {
    gate: Gate,
    due: VecDeque<usize>,
    in_flight: usize,
    timer: Option<Time>,
    heard: Option<u64>,
    dead: bool,
}

struct Job {
    interval: f64,
    retries: i32,
}

enum Event {
    Due { job: usize },
    Timer,
    Arrival { job: usize, sent_at: Time },
    Reply { job: usize, sent_at: Time, signal: Signal, delay: f64 },
    Sync(Report),
    Granted(Grant),
    Listen,
}

pub struct World {
    pub upstream: Upstream,
    /// Whether a refusal says, in whole seconds, when to come back.
    pub retry_after: bool,
    pub set_rate: Option<f64>,
    /// The next request is refused, whatever the allowance.
    pub refuse_next: bool,
    pub pace: Pace,
    pub requests: Vec<Request>,
    pub syncs: usize,
    pub now: Time,
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    events: BTreeMap<(Time, u64), (usize, Event)>,
    events_made: u64,
    /// How much of its allowance the upstream has given out, and as of when.
    spent: (f64, f64),
    window_phase: f64,
    rng: SmallRng,
}

impl World {
    pub fn new(upstream: Upstream, nodes: usize, seed: u64) -> World {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut world = World {
            upstream,
            retry_after: true,
            set_rate: None,
            refuse_next: false,
            pace: Pace::default(),
            requests: Vec::new(),
            syncs: 0,
            now: START,
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            jobs: Vec::new(),
            events: BTreeMap::new(),
            events_made: 0,
            spent: (0.0, 0.0),
            window_phase: rng.random(),
            rng,
        };
        (0..nodes).for_each(|node| world.after(0.0, node, Event::Listen));
        world
    }

    /// Adds jobs that poll for ever, dealt out to `nodes`, and first due in the next `spread` seconds.
    pub fn add_jobs(&mut self, count: usize, interval: f64, nodes: Range<usize>, spread: f64) {
        for (index, node) in (0..count).zip(nodes.cycle()) {
            self.after(spread * index as f64 / count as f64, node, Event::Due { job: self.jobs.len() });
            self.jobs.push(Job { interval, retries: 0 });
        }
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].dead = true;
    }

    pub fn node_with_a_request_in_flight(&self) -> Option<usize> {
        self.nodes.iter().position(|node| node.in_flight > 0)
    }

    pub fn run_until(&mut self, seconds: f64) {
        while self.events.first_key_value().is_some_and(|(&(time, _), _)| time <= at(seconds)) {
            self.step();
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

    fn after(&mut self, seconds: f64, node: usize, event: Event) {
        self.events_made += 1;
        self.events.insert((self.now.plus(seconds), self.events_made), (node, event));
    }

    fn step(&mut self) {
        let ((now, _), (index, event)) = self.events.pop_first().expect("a live node always listens");
        self.now = now;
        let node = &mut self.nodes[index];
        match event {
            _ if node.dead => return,
            Event::Due { job } => node.due.push_back(job),
            Event::Timer => _ = node.timer.take_if(|timer| *timer <= now),
            Event::Arrival { job, sent_at } => return self.answer(index, job, sent_at),
            Event::Reply { job, sent_at, signal, delay } => {
                node.in_flight -= 1;
                node.gate.observe(job as i64, sent_at, signal, now);
                self.after(delay, index, Event::Due { job });
            }
            Event::Sync(report) => {
                self.syncs += 1;
                let grant = self.pace.sync(&report, self.set_rate, now);
                let commit = if self.rng.random_bool(0.02) { 0.1 } else { self.rng.random_range(0.001..0.015) };
                return self.after(commit, index, Event::Granted(grant));
            }
            Event::Granted(grant) => node.gate.granted(grant, now),
            Event::Listen => {
                if node.heard.replace(self.pace.revision()) != node.heard {
                    node.gate.hear(&self.pace, self.set_rate, now);
                }
                let period = self.rng.random_range(0.2..0.25);
                self.after(period, index, Event::Listen);
            }
        }
        self.drive(index);
    }

    /// What the engine does whenever something has happened: send what may go, sync if wanted, and set a timer.
    fn drive(&mut self, index: usize) {
        let now = self.now;
        let waiting = |node: &Node| node.due.len().min(MAX_IN_FLIGHT - node.in_flight);
        let mut next_slot = None;
        while waiting(&self.nodes[index]) > 0 {
            let node = &mut self.nodes[index];
            match node.gate.admit(now) {
                Admit::Now => {
                    node.in_flight += 1;
                    let job = node.due.pop_front().unwrap();
                    let journey = self.rng.random_range(0.0005..0.003);
                    self.after(journey, index, Event::Arrival { job, sent_at: now });
                }
                Admit::At(time) => {
                    next_slot = Some(time);
                    break;
                }
                Admit::AfterSync => break,
            }
        }
        let node = &mut self.nodes[index];
        let report = node.gate.report(waiting(node), now);
        let wake = next_slot.into_iter().chain(node.gate.next_report_at(waiting(node))).min();
        if let Some(wake) = wake.filter(|&wake| node.timer.is_none_or(|timer| wake < timer)) {
            assert!(wake > now, "the gate would have its node spin");
            node.timer = Some(wake);
            let lateness = self.rng.random_range(0.0..0.003);
            self.after(wake.since(now) + lateness, index, Event::Timer);
        }
        if let Some(report) = report {
            let lock_wait = self.rng.random_range(0.0..0.005);
            self.after(lock_wait, index, Event::Sync(report));
        }
    }

    fn answer(&mut self, node: usize, job: usize, sent_at: Time) {
        let time = self.now.since(START);
        let retry_delay = (2.0 * 2_f64.powi(self.jobs[job].retries)).min(59.0) + self.rng.random::<f64>();
        let (signal, delay) = match (self.upstream, self.wait_for_allowance(time)) {
            (Upstream::Failing | Upstream::Hanging, _) => (Signal::Failed, retry_delay),
            (_, None) => (Signal::Answered, self.jobs[job].interval),
            (_, Some(wait)) => {
                let pause = if self.retry_after { wait.ceil() } else { retry_delay };
                (Signal::Throttled { pause }, pause)
            }
        };
        let refused = signal != Signal::Answered;
        self.jobs[job].retries = if refused { self.jobs[job].retries + 1 } else { 0 };
        self.requests.push(Request { time, refused });
        let latency = if let Upstream::Hanging = self.upstream { 30.0 } else { self.rng.random_range(0.001..0.02) };
        self.after(latency, node, Event::Reply { job, sent_at, signal, delay });
    }

    /// Takes one request from the allowance, or says how long it is until there is one.
    fn wait_for_allowance(&mut self, time: f64) -> Option<f64> {
        if mem::take(&mut self.refuse_next) {
            return Some(1.0);
        }
        let (spent, as_of) = self.spent;
        let (spent, wait) = match self.upstream {
            Upstream::Bucket { rate, burst } => {
                let spent = (spent - (time - as_of) * rate).max(0.0);
                (spent, (spent + 1.0 - (burst * rate).max(1.0)) / rate)
            }
            Upstream::Window { rate, length } => {
                let window = |time: f64| time / length + self.window_phase;
                let spent = if window(time).floor() == window(as_of).floor() { spent } else { 0.0 };
                (spent, if spent < rate * length { 0.0 } else { (1.0 - window(time).fract()) * length })
            }
            Upstream::Open | Upstream::Failing | Upstream::Hanging => return None,
        };
        self.spent = (if wait > 0.0 { spent } else { spent + 1.0 }, time);
        (wait > 0.0).then_some(wait)
    }
}
