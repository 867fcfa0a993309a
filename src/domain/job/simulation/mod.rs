//! A seeded simulation of a whole job, because most faults lie where two features meet.
//!
//! Each seed draws a [`plan`] for a job, and plays a [`story`] of faults, crashes, limits, cancels, resumes and reruns. The
//! [`vendor`] knows the true rows, the [`store`] knows only what effects have told it, the [`node`] does what the engine
//! does between the two, and [`checks`] says what must hold. A new feature joins with a field of the plan, the vendor's
//! answer to it, and any happening or check of its own.
//!
//! `POLLD_SEEDS` is how many seeds to play, and `POLLD_FIRST_SEED` the first of them.

mod callbacks;
mod caller;
mod checks;
mod node;
mod plan;
mod store;
mod story;
mod transfers;
mod vendor;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::world::World;

const DEFAULT_SEEDS: u64 = 1000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn whatever_happens_a_job_loses_nothing_mixes_nothing_and_starts_once() {
    let first = setting("POLLD_FIRST_SEED").unwrap_or(0);
    let count = setting("POLLD_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let mut reached = BTreeMap::<&str, u64>::new();
    for seed in first..first + count {
        let mut world = World::new(seed);
        if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
            panic!("POLLD_FIRST_SEED={seed} POLLD_SEEDS=1 fails:\n{:?}\n{}", world.plan, world.log.join("\n"));
        }
        world.checks.reached.iter().for_each(|case| *reached.entry(case).or_default() += 1);
    }
    println!("{count} seeds reached {reached:#?}");
    if count >= DEFAULT_SEEDS {
        for case in checks::CASES {
            assert!(reached.contains_key(case), "no seed reached {case}, so the checks say little");
        }
    }
}
