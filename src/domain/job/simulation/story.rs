//! What happens to a simulated job, and in which order.

use http::HeaderMap;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::caller::{Mend, read_job, with_admission};
use super::checks::Checks;
use super::node::answer;
use super::plan::{Plan, Rows, Start};
use super::store::Store;
use super::transfers::{Server, Transfer};
use super::vendor::{self, Mood, Vendor};
use super::world::World;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::http::answer::Fault;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::callback::Callback;
use crate::domain::job::{Ask, Asker, Effects, Job, Task};
use crate::domain::keywords::State;

const ROOMY: ByteLimits = ByteLimits { reply: 1 << 20, parts: 1 << 20 };
/// Far more than any job needs of a vendor that is well.
const MAX_REQUESTS_TO_REST: usize = 200;

/// What becomes of a request.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Answered(Mood),
    /// With this code, and the vendor does nothing.
    Refused(u16),
    NotConnected,
    /// The vendor acts, and the connection breaks.
    ReplyLost,
    /// For a download only, as is the next.
    Transfer(Transfer),
    NoRoom,
    /// The node dies, before or after the request has arrived.
    Crash {
        arrives: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    Send,
    Settle(Fate),
    /// The job is next loaded from the store. A request in flight goes on, as on a node that has lost its lease.
    LoseClaim,
    /// A restart with another `--max-fetch-bytes`.
    Limit(u64),
    LongPause,
    Ask(Asker),
    Cancel,
    Resume(Mend, bool),
    Rerun {
        force: bool,
    },
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut rng = StdRng::seed_from_u64(seed);
        World::of(Plan::draw(&mut rng), rng)
    }

    pub fn of(plan: Plan, mut rng: StdRng) -> World {
        let checked = with_admission(|admission| read_job(&plan.spec()).admit(admission)).unwrap();
        let now = Time(1_800_000_000_000_000);
        let callback = checked.uses_callback.then(|| Callback::new("https://polld.example", [7; 16]));
        let job = Job::new(JobId::default(), checked.spec, callback, now);
        let mut vendor = Vendor::new(plan);
        let followed = (plan.start == Start::Follows).then(|| vendor.add_work(None, &mut rng));
        World {
            plan,
            rng,
            now,
            limits: ROOMY,
            vendor,
            store: Store::register(&job, checked.request),
            checks: Checks::new(followed),
            claimed: None,
            in_flight: None,
            unsaved: Effects::default(),
            log: Vec::new(),
        }
    }

    pub fn play(&mut self) {
        for _ in 0..self.rng.random_range(10..90) {
            let Some(happening) = self.draw_happening() else { break };
            self.happen(happening);
        }
        self.recover();
    }

    /// `None` once nothing more can happen to the job.
    fn draw_happening(&mut self) -> Option<Happening> {
        let state = self.checks.state;
        let is_downloading = self.in_flight.as_ref().is_some_and(|sent| matches!(sent.task, Task::Fetch(_)));
        let rng = &mut self.rng;
        Some(match rng.random_range(0..100) {
            0..8 if state.has_ended() => Happening::Rerun { force: rng.random() },
            0..50 if state.can_resume() => {
                let mends = [
                    (8, Mend::Nothing),
                    (1, Mend::Patience),
                    (1, Mend::SameId),
                    (2, Mend::OtherId),
                    (1, Mend::OtherUrl),
                    (if self.plan.start == Start::Uploads { 5 } else { 0 }, Mend::NewFile),
                    (1, Mend::NewOrigin { gives_key: rng.random() }),
                ];
                Happening::Resume(mends.choose_weighted(rng, |(weight, _)| *weight).unwrap().1, rng.random())
            }
            _ if state == State::Succeeded => return None,
            50 if rng.random() => Happening::Cancel,
            51..54 => Happening::Limit(*[100, 200, 350, ROOMY.parts].choose(rng).unwrap()),
            54..56 => Happening::LongPause,
            56..59 => Happening::Ask(if rng.random() { Asker::Caller } else { Asker::Callback }),
            59..72 => Happening::LoseClaim,
            _ if self.in_flight.is_none() => Happening::Send,
            _ => Happening::Settle(match rng.random_range(0..100) {
                0..15 => Fate::Refused(*[400, 401, 403, 404, 409, 410, 429, 500, 503].choose(rng).unwrap()),
                15..18 => Fate::NotConnected,
                18..21 => Fate::ReplyLost,
                21..25 => Fate::Crash { arrives: rng.random() },
                25..35 => Fate::Answered(Mood::Slow),
                35..42 => Fate::Answered(Mood::Failing),
                42..46 if is_downloading => Fate::NoRoom,
                46..85 if is_downloading => {
                    let odd = [Server::IgnoresRange, Server::IgnoresIfRange, Server::StartsAByteEarly];
                    Fate::Transfer(Transfer {
                        server: if rng.random() { Server::Obeys } else { *odd.choose(rng).unwrap() },
                        file_has_changed: rng.random_bool(0.2),
                        breaks_after: rng.random_bool(0.7).then(|| rng.random_range(1..25)),
                    })
                }
                _ => Fate::Answered(Mood::Well),
            }),
        })
    }

    pub fn happen(&mut self, happening: Happening) {
        self.log.push(format!("{happening:?}"));
        self.now = self.now.plus(0.1);
        let now = self.now;
        match happening {
            Happening::Send => drop(self.send()),
            Happening::Settle(fate) => self.settle(fate),
            Happening::LoseClaim => self.lose_claim(),
            Happening::Limit(parts) => self.limits.parts = parts,
            // Neither takes a claim from a request in flight.
            Happening::LongPause | Happening::Ask(_) if self.in_flight.is_some() => {}
            Happening::LongPause => {
                self.now = now.plus(45.0);
                self.change(|job| job.time_out_in_pause(now.plus(45.0)));
            }
            Happening::Ask(by) => self.change(|job| {
                job.progress.take_ask(Ask { by, at: now });
                Some(Effects::default())
            }),
            Happening::Cancel => self.change(|job| job.cancel(now).ok().flatten()),
            Happening::Resume(mend, resubmit) => drop(self.resume(mend, resubmit)),
            Happening::Rerun { force } => drop(self.rerun(force)),
        }
    }

    fn settle(&mut self, fate: Fate) {
        let Some(sent) = self.in_flight.take() else { return };
        self.checks.before_arrival(&sent.request);
        match (fate, sent.task) {
            (Fate::Transfer(transfer), Task::Fetch(key)) => return self.transfer(sent, key, transfer),
            (Fate::NoRoom, Task::Fetch(key)) => return self.find_no_room(sent, key),
            _ => {}
        }
        // No poller could get back rows that are given once and lost on the way, so such polls fail earlier.
        let is_given_once = self.plan.rows == Rows::Once && sent.task == Task::Poll;
        let may_lose_reply = !is_given_once;
        let mut arrive = |mood| self.vendor.answer(&sent.request, mood, &mut self.rng);
        let result = match fate {
            Fate::Answered(_) if is_given_once && sent.job.is_none() => return,
            Fate::Answered(mood) => Ok(answer(arrive(mood))),
            Fate::Refused(code) => Ok(answer(vendor::reply(&sent.request, code, HeaderMap::new(), &json!({"no": 1})))),
            Fate::NotConnected => Err(Fault::NotConnected("refused".into())),
            Fate::Transfer(_) | Fate::NoRoom => unreachable!("only a download meets {fate:?}"),
            Fate::ReplyLost => {
                may_lose_reply.then(|| arrive(Mood::Well));
                Err(Fault::Broken("reset".into()))
            }
            Fate::Crash { arrives } => {
                (arrives && may_lose_reply).then(|| arrive(Mood::Well));
                return self.lose_claim();
            }
        };
        self.decide(sent, result);
    }

    /// Once all is well, the job comes to rest, and one resume at most brings it to a success.
    fn recover(&mut self) {
        self.log.push("All is well".into());
        self.limits = ROOMY;
        self.come_to_rest();
        let progress = self.store.load().progress;
        if progress.state().can_resume() && progress.upstream_cancel().is_none() {
            // A start in doubt is not repeated, and work that was named by its URL has no id to download with.
            let is_stuck = progress.start.sending.is_in_doubt() || (progress.run > 1 && progress.remote.id.is_none());
            let resumed = self.resume(Mend::Patience, true);
            self.come_to_rest();
            assert!(is_stuck || (resumed && self.checks.state == State::Succeeded), "the job cannot be mended");
        }
        self.checks.at_rest(&self.store.load().progress, &self.store, &self.vendor);
    }

    fn come_to_rest(&mut self) {
        for _ in 0..MAX_REQUESTS_TO_REST {
            self.settle(Fate::Answered(Mood::Well));
            if !self.send() {
                return;
            }
        }
        panic!("the job does not come to rest");
    }
}
