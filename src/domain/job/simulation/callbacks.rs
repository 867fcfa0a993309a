//! Stories about callbacks, written out because they are about time.

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::plan::{Downloads, Plan, Rows, Start};
use super::story::{Fate, Happening};
use super::vendor::Mood;
use super::world::World;
use crate::domain::job::Asker;
use crate::domain::job::stage::Stage;
use crate::domain::keywords::State;

fn world() -> World {
    let plan = Plan {
        start: Start::Submits,
        is_idempotent: true,
        has_callback: true,
        rows: Rows::None,
        downloads: Downloads::None,
        max_attempts: 4,
        max_retries: 2,
        cancels_on_timeout: false,
    };
    World::of(plan, StdRng::seed_from_u64(1))
}

fn exchange(world: &mut World, fate: Fate) {
    world.happen(Happening::Send);
    world.happen(Happening::Settle(fate));
}

#[test]
fn callbacks_add_one_poll_a_second_and_leave_the_plan_and_its_budgets_alone() {
    let mut world = world();
    exchange(&mut world, Fate::Answered(Mood::Well));
    exchange(&mut world, Fate::Answered(Mood::Slow));
    let planned = world.now.plus(30.0);
    world.change(|job| {
        let Stage::Polling(polling) = &mut job.progress.stage else { return None };
        polling.due = planned;
        Some(Default::default())
    });
    let mut sent = Vec::new();
    for _ in 0..10 {
        world.happen(Happening::Ask(Asker::Callback));
        world.happen(Happening::Ask(Asker::Callback));
        world.happen(Happening::Send);
        sent.push(world.now);
        world.happen(Happening::Settle(Fate::Answered(Mood::Slow)));
        assert!(world.store.load().progress.due().unwrap().since(planned).abs() < 0.001);
    }
    assert!(sent.windows(2).all(|pair| pair[1].since(pair[0]) >= 1.0), "{sent:?}");
    let progress = world.store.load().progress;
    assert_eq!((progress.state(), progress.attempts), (State::Polling, 11));
}

#[test]
fn a_callback_between_two_tries_of_a_submit_brings_the_first_poll_forward() {
    for (calls_back, first_poll_after) in [(false, 5.0), (true, 0.0)] {
        let mut world = world();
        exchange(&mut world, Fate::ReplyLost);
        if calls_back {
            world.happen(Happening::Ask(Asker::Callback));
        }
        exchange(&mut world, Fate::Refused(429));
        exchange(&mut world, Fate::Answered(Mood::Well));
        assert_eq!(world.store.load().progress.due(), Some(world.now.plus(first_poll_after)));
    }
}
