//! Tests of the scheduler on simulated time.

mod pacing;
mod parking;
mod rounds;
mod shared_polls;
mod shares;
mod vendor;
mod world;

use super::messages::{Conditions, SlotRequester};
use super::state::Scheduler;
use crate::base::time::Time;
use crate::engine::budget::fairness::FairShares;

const START: Time = Time(1_700_000_000_000_000);

fn at(seconds: f64) -> Time {
    START.plus(seconds)
}

fn new_scheduler<Item, Requester: SlotRequester>() -> Scheduler<Item, Requester> {
    Scheduler::new(FairShares::new(1024, false), FairShares::new(64 << 20, false), 0)
}

fn healthy(now: Time) -> Conditions<'static> {
    let is_out_of_memory = &|_: &_| false;
    Conditions {
        now,
        has_lease: true,
        epoch: 0,
        is_stopping: false,
        has_peers: false,
        unrecorded_outcomes: 0,
        is_out_of_memory,
    }
}
