//! Who gets an upstream's requests while it cannot take them all.

use super::vendor::Vendor;
use super::world::World;
use crate::domain::upstream::Limits;
use crate::domain::upstream::Priority::{self, Begin, Cancel, Continue, Download, Poll};

fn limited(limits: Limits, nodes: usize) -> World {
    let mut world = World::new(Vendor::Open, nodes, 1);
    world.upstream.limits = limits;
    world
}

fn at_rate(rate: f64) -> Limits {
    Limits { requests_per_second: Some(rate), ..Limits::default() }
}

fn share_of_started_work(world: &World) -> f64 {
    let requests = world.between(10.0..30.0);
    requests.iter().filter(|request| request.priority.is_started_work()).count() as f64 / requests.len() as f64
}

#[test]
fn started_work_gets_four_requests_in_five_whatever_holds_them_back() {
    for nodes in [1, 3] {
        for (cause, mut world) in [
            ("a slow rate", limited(at_rate(5.0), nodes)),
            ("a rate", limited(at_rate(100.0), nodes)),
            ("slots", limited(Limits { max_concurrent: Some(2), ..Limits::default() }, nodes)),
            ("refusals", World::new(Vendor::Bucket { rate: 100.0, burst: 1.0 }, nodes, 1)),
        ] {
            world.add_batch(20_000, &[Begin, Poll]);
            world.add_jobs(2000, 1.0, 0.2);
            world.run_until(30.0);
            let share = share_of_started_work(&world);
            assert!((0.75..0.85).contains(&share), "{cause} on {nodes} nodes: {share}");
        }
    }
}

#[test]
fn a_million_waiting_jobs_do_not_delay_the_first_results_or_waste_the_rate() {
    for (nodes, jobs) in [(1, 1_000_000), (3, 20_000)] {
        let mut world = limited(at_rate(100.0), nodes);
        world.add_batch(jobs, &[Begin, Continue, Poll, Poll, Download]);
        world.run_until(30.0);
        let rate = world.accepted_per_second(10.0..30.0);
        assert!(world.endings[0] < 3.5 && rate > 90.0, "{nodes} nodes: first at {}, {rate} a second", world.endings[0]);
        // Nearly every request has gone to a job that is now done.
        assert!(world.endings.len() * 5 > world.requests.len() * 8 / 10, "{nodes} nodes: {}", world.endings.len());
    }
}

#[test]
fn cancels_go_before_downloads_and_those_before_polls_and_submits_never_stop() {
    let mut world = limited(at_rate(50.0), 1);
    for requests in [&[Begin], &[Poll], &[Download], &[Cancel]] {
        world.add_batch(200, requests);
    }
    world.run_until(30.0);
    let sent: Vec<Priority> = world.requests.iter().map(|request| request.priority).collect();
    assert_eq!(sent.len(), 800);
    assert!(sent.iter().filter(|priority| priority.is_started_work()).is_sorted());
    assert!(sent[..750].windows(7).all(|window| window.contains(&Begin)));
}
