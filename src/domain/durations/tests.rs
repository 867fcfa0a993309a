//! Plays jobs through the real `decide` on a simulated clock. To see the figures:
//! `cargo test --lib durations -- --nocapture`.

use std::sync::Arc;

use http::{HeaderMap, Method};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::{Inputs, Job, Task};
use crate::domain::keywords::State;
use crate::domain::spec::{JobRequest, JobSpec};
use crate::formats::reply::Reply;

type Draw = fn(&mut StdRng) -> f64;

fn lognormal(rng: &mut StdRng, median: f64, sigma: f64) -> f64 {
    let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    median * (sigma * radius * (std::f64::consts::TAU * rng.random::<f64>()).cos()).exp()
}

/// A job that was registered at time zero.
fn job_with(strategy: Value) -> Job {
    let job = json!({"poll": {"url": "https://vendor.test/job"}, "strategy": strategy});
    let mut request: JobRequest = serde_json::from_str(&job.to_string()).unwrap();
    Job::new(JobId::default(), JobSpec::compile(&mut request).unwrap(), None, Time(0))
}

struct Played {
    /// The time of each poll.
    polls: Vec<f64>,
    seen: Option<Observation>,
    state: State,
}

/// Polls work that ends after `duration`.
fn play(mut job: Job, duration: f64, forecast: Option<&Forecast>, rng: &mut StdRng) -> Played {
    let request = job.request(Task::Poll, Time(0)).unwrap();
    let exchange = |body: &'static str| {
        let reply = Arc::new(Reply::new(Method::GET, 200, HeaderMap::new(), body.into(), request.url.clone()));
        Exchange::new(&request, Time(0), Ok(Answer::plain(reply)))
    };
    let mut running = exchange(r#"{"status":"running"}"#);
    let mut done = exchange(r#"{"status":"done"}"#);
    let mut polls = Vec::new();
    let mut seen = None;
    while let Some(now) = job.progress.due() {
        polls.push(now.since(Time(0)));
        let exchange = if now.since(Time(0)) < duration { &mut running } else { &mut done };
        exchange.at = now;
        let limits = ByteLimits { reply: u64::MAX, parts: u64::MAX };
        seen = job.decide(Task::Poll, exchange, &mut Inputs { now, rng, limits, forecast }).effects.observation;
    }
    Played { polls, seen, state: job.progress.state() }
}

/// The backoff makes most of the polls, so they are taken straight from the function that `decide` calls.
fn backoff_polls(job: &Job, duration: f64, rng: &mut StdRng) -> Vec<f64> {
    let mut polls = vec![0.0];
    while let Some(&last) = polls.last().filter(|&&last| last < duration) {
        polls.push(last + job.spec.public.strategy.interval(polls.len() as u32 - 1, rng));
    }
    polls
}

/// The mean polls and mean lag of adaptive jobs, as shares of those of the default backoff on the same work.
#[derive(Debug)]
struct Shares {
    polls: f64,
    lag: f64,
}

impl Shares {
    fn larger(&self) -> f64 {
        self.polls.max(self.lag)
    }
}

/// One kind of job at one upstream.
#[derive(Clone)]
struct World {
    sample: Sample,
    now: Time,
    latest_key: i64,
}

impl World {
    fn new() -> World {
        World { sample: Sample::default(), now: Time(0), latest_key: 0 }
    }

    /// Runs `batches` of that many jobs side by side. Each batch knows only of those before it.
    fn run(&mut self, batches: usize, size: usize, draw: impl Fn(&mut StdRng) -> f64, rng: &mut StdRng) -> Shares {
        let job = job_with(json!({"adaptive": true, "max_wait": null}));
        let mut polls = [0.0; 2];
        let mut lag = [0.0; 2];
        for _ in 0..batches {
            let forecast = Forecast::of_sample(&self.sample);
            let mut seen = Sample::default();
            let mut longest = 0.0_f64;
            for _ in 0..size {
                let duration = draw(rng);
                longest = longest.max(duration);
                self.latest_key += 1;
                let played = play(job.clone(), duration, forecast.as_ref(), rng);
                seen.add(Observation { job: self.latest_key, started: self.now, ..played.seen.unwrap() });
                for (side, times) in [played.polls, backoff_polls(&job, duration, rng)].into_iter().enumerate() {
                    polls[side] += times.len() as f64;
                    lag[side] += times.last().unwrap() - duration;
                }
            }
            self.sample.merge(&seen);
            self.now = self.now.plus(longest);
        }
        Shares { polls: polls[0] / polls[1], lag: lag[0] / lag[1] }
    }
}

/// Learns from 200 jobs, and must then stay under `most`. After the durations halve or double, it must have at most
/// twice the backoff's lag over the next 200 jobs, and then be back within a quarter of `most`.
fn check_row(name: &str, most: f64, draw: Draw) {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut world = World::new();
    world.run(20, 10, draw, rng);
    let steady = world.clone().run(3, 200, draw, rng);
    let mut row = format!("| {name} | {:.2} | {:.2} |", steady.polls, steady.lag);
    let mut holds = steady.larger() <= most;
    for factor in [0.5, 2.0] {
        let mut world = world.clone();
        let changed = |rng: &mut StdRng| factor * draw(rng);
        let meanwhile = world.run(20, 10, changed, rng);
        let afterwards = world.run(1, 300, changed, rng);
        row += &format!(" {:.2} | {:.2} |", meanwhile.lag, afterwards.larger());
        holds &= meanwhile.lag <= 2.0 && afterwards.larger() <= 1.25 * most;
    }
    println!("{row}");
    assert!(holds, "{row}");
}

/// Each row is a test of its own, so that they run side by side.
macro_rules! table {
    ($($test:ident: $name:literal, $most:literal, $draw:expr;)+) => {$(
        #[test]
        fn $test() {
            check_row($name, $most, $draw);
        }
    )+};
}

table! {
    steady_minutes: "120 s, 0.1", 0.45, |rng| lognormal(rng, 120.0, 0.1);
    varied_seconds: "20 s, 0.3", 0.55, |rng| lognormal(rng, 20.0, 0.3);
    varied_minutes: "120 s, 0.3", 0.62, |rng| lognormal(rng, 120.0, 0.3);
    two_peaks: "Half 10 s and half 300 s, 0.15", 0.65, |rng| {
        let median = if rng.random() { 10.0 } else { 300.0 };
        lognormal(rng, median, 0.15)
    };
    steady_hours: "3,600 s, 0.1", 0.60, |rng| lognormal(rng, 3600.0, 0.1);
    varied_ten_minutes: "600 s, 0.3", 0.80, |rng| lognormal(rng, 600.0, 0.3);
    memoryless: "Exponential, mean 120 s", 0.95, |rng| -120.0 * (1.0 - rng.random::<f64>()).ln();
    long_tail: "60 s, 1.0", 1.00, |rng| lognormal(rng, 60.0, 1.0);
    constant: "Always 100 s", 0.55, |_| 100.0;
    even: "Even from 60 to 180 s", 0.70, |rng| rng.random_range(60.0..180.0);
}

/// What the polls of 20,000 jobs show up to `now`, in the order that they show it.
fn sample_at(now: f64, start_of: impl Fn(i64) -> f64, draw: Draw) -> Summary {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut seen: Vec<_> = (0..20_000)
        .map(|job| {
            let start = start_of(job);
            let duration = draw(rng);
            let by = (start + duration <= now).then_some(duration as f32);
            Observation { job, started: Time(0).plus(start), after: duration.min(now - start) as f32, by }
        })
        .collect();
    seen.sort_by_key(|job| job.started.plus(job.after.into()));
    let mut sample = Sample::default();
    for some in seen.chunks(500) {
        let mut unsaved = Sample::default();
        some.iter().for_each(|&observation| unsaved.add(observation));
        sample.merge(&unsaved);
    }
    sample.summary().unwrap()
}

#[test]
fn the_sample_is_fair_to_a_batch_and_to_a_stream() {
    let draw: Draw = |rng| rng.random_range(100.0..300.0);
    for summary in [sample_at(400.0, |_| 0.0, draw), sample_at(2000.0, |job| job as f64 / 10.0, draw)] {
        assert_eq!(summary.jobs, 200);
        for (percent, seconds) in [(10, 120.0), (50, 200.0), (90, 280.0)] {
            assert!((summary.percentile(percent) - seconds).abs() < 25.0, "{:?}", summary.quantiles);
        }
    }
}

#[test]
fn jobs_that_time_out_are_evidence() {
    let mut sample = Sample::default();
    for job in 0..100 {
        let (after, by) = if job % 4 == 0 { (600.0, None) } else { (job as f32, Some(job as f32 + 1.0)) };
        sample.add(Observation { job, started: Time(0), after, by });
    }
    let forecast = Forecast::of_sample(&sample).unwrap();
    assert!((60.0..75.0).contains(&forecast.median_end(0.0).unwrap()));
    assert_eq!(forecast.median_end(80.0), None, "most jobs that get this far never end");
}

#[test]
fn jobs_that_begin_together_do_not_poll_together() {
    let rng = &mut StdRng::seed_from_u64(1);
    for sigma in [0.0, 0.1] {
        let durations: Vec<f64> = (0..200).map(|_| lognormal(rng, 300.0, sigma)).collect();
        let forecast = Forecast::of_durations(&durations);
        let job = job_with(json!({"adaptive": true, "jitter": false}));
        let played = (0..100).map(|_| play(job.clone(), 300.0, forecast.as_ref(), rng));
        let mut polls: Vec<f64> = played.flat_map(|played| played.polls.into_iter().skip(1)).collect();
        polls.sort_by(f64::total_cmp);
        assert!(polls.windows(20).all(|twenty| twenty[19] - twenty[0] > 0.05), "sigma {sigma}");
    }
}

#[test]
fn a_learned_sleep_times_no_job_out() {
    let rng = &mut StdRng::seed_from_u64(1);
    let forecast = Forecast::of_durations(&[3000.0; 30]);
    let job = job_with(json!({"adaptive": true, "max_wait": 60}));
    let played = play(job.clone(), 59.0, forecast.as_ref(), rng);
    assert_eq!((played.polls, played.state), (vec![0.0, 60.0], State::Succeeded));
    assert_eq!(play(job, 61.0, forecast.as_ref(), rng).state, State::TimedOut);
}

#[test]
fn any_history_and_any_backoff_give_a_sound_sleep() {
    let rng = &mut StdRng::seed_from_u64(1);
    let histories: [Draw; 4] = [|_| 0.0, |_| 1e9, |rng| lognormal(rng, 1.0, 6.0), |rng| rng.random_range(0.0..0.05)];
    let backoffs = [
        json!({"multiplier": 1}),
        json!({"multiplier": 1.000_000_1, "initial_interval": 0.1}),
        json!({"multiplier": 1e308, "max_interval": 1e308}),
        json!({"initial_interval": 1e308, "max_interval": 0.1}),
    ];
    for draw in histories {
        let durations: Vec<f64> = (0..50).map(|_| draw(rng)).collect();
        let forecast = Forecast::of_durations(&durations).unwrap();
        for backoff in backoffs.clone().map(job_with) {
            for elapsed in [0.0, 0.01, 5.0, 1e8] {
                let sleep = forecast.sleep(elapsed, &backoff.spec.public.strategy, rng);
                assert!(sleep.is_some() || elapsed > 0.0);
                assert!(sleep.is_none_or(|sleep| (0.1..2e9).contains(&sleep)), "{sleep:?}");
            }
        }
    }
}
