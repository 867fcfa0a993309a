//! Single exchanges between limiters and the pace, in the orders that a race can give them.

use super::at;
use crate::base::time::Time;
use crate::domain::pacing::{LocalLimiter, MaySend, Pace, Signal};

fn sync(limiter: &mut LocalLimiter, pace: &mut Pace, waiting: usize, set_rate: Option<f64>, seconds: f64) {
    let report = limiter.report(waiting, at(seconds)).expect("the limiter wants a sync");
    limiter.granted(pace.sync(&report, set_rate, at(seconds)), at(seconds));
}

fn see(limiter: &mut LocalLimiter, jobs: impl IntoIterator<Item = i64>, signal: Signal, seconds: f64) {
    jobs.into_iter().for_each(|job| limiter.observe(job, at(seconds), signal, at(seconds)));
}

fn limiter_that_knows(pace: &Pace, set_rate: Option<f64>, seconds: f64) -> LocalLimiter {
    let mut limiter = LocalLimiter::default();
    limiter.apply_shared(pace, set_rate, at(seconds));
    limiter
}

/// Paused until 60 s.
fn throttled() -> (LocalLimiter, Pace) {
    let (mut limiter, mut pace) = <(LocalLimiter, Pace)>::default();
    see(&mut limiter, [1], Signal::Throttled { pause: 60.0 }, 0.0);
    sync(&mut limiter, &mut pace, 0, None, 0.0);
    (limiter, pace)
}

/// Paused until 1 s.
fn down() -> (LocalLimiter, Pace) {
    let (mut limiter, mut pace) = <(LocalLimiter, Pace)>::default();
    see(&mut limiter, 0..10, Signal::Failed, 0.0);
    assert_eq!(limiter.try_send(at(0.0)), MaySend::At(at(1.0)));
    sync(&mut limiter, &mut pace, 0, None, 0.0);
    (limiter, pace)
}

#[test]
fn scattered_failures_leave_an_upstream_free_and_cost_no_sync() {
    let mut limiter = limiter_that_knows(&Pace::default(), None, 0.0);
    for job in 0..1000 {
        let seconds = job as f64 / 1000.0;
        assert_eq!(limiter.try_send(at(seconds)), MaySend::Now);
        see(&mut limiter, [job], if job % 10 == 9 { Signal::Answered } else { Signal::Failed }, seconds);
        assert!(limiter.report(5, at(seconds)).is_none());
    }
    assert_eq!(limiter.rate(), None);
    assert!(limiter.idle_at().is_some_and(|idle_at| idle_at <= at(2.0)));
}

#[test]
fn a_refusal_closes_the_limiter_before_any_sync() {
    for signal in [Signal::Throttled { pause: 5.0 }, Signal::Unavailable { pause: 5.0 }] {
        let mut limiter = LocalLimiter::default();
        see(&mut limiter, [1], signal, 0.0);
        assert_eq!(limiter.try_send(at(0.0)), MaySend::At(at(5.0)));
        assert_eq!(limiter.paused_until(at(0.0)), Some(at(5.0)));
        assert_eq!(limiter.try_send(at(5.0)), MaySend::AfterSync);
        assert_eq!(limiter.idle_at(), None);
    }
}

#[test]
fn a_pause_grows_but_never_shrinks() {
    let (mut limiter, mut pace) = throttled();
    for (seconds, pause, until, is_urgent) in [(1.0, 2.0, 60.0, false), (2.0, 70.0, 72.0, true)] {
        let revision = pace.revision();
        see(&mut limiter, [2], Signal::Throttled { pause }, seconds);
        sync(&mut limiter, &mut pace, 0, None, seconds);
        assert_eq!(pace.paused_until(at(seconds)), Some(at(until)));
        assert_eq!(pace.revision() != revision, is_urgent);
    }
}

#[test]
fn a_failed_sync_loses_nothing() {
    let (mut limiter, mut pace) = <(LocalLimiter, Pace)>::default();
    see(&mut limiter, [1], Signal::Throttled { pause: 60.0 }, 0.0);
    let report = limiter.report(0, at(0.0)).unwrap();
    assert!(limiter.report(1, at(1.0)).is_none());
    limiter.sync_failed(report, at(1.0));
    assert!(limiter.report(1, at(1.1)).is_none());
    sync(&mut limiter, &mut pace, 0, None, 1.5);
    assert_eq!(pace.paused_until(at(2.0)), Some(at(60.0)));
}

#[test]
fn a_grant_does_not_undo_a_refusal_seen_meanwhile() {
    let (mut limiter, mut pace) = <(LocalLimiter, Pace)>::default();
    see(&mut limiter, [1], Signal::Failed, 0.0);
    let grant = pace.sync(&limiter.report(0, at(0.2)).unwrap(), None, at(0.2));
    see(&mut limiter, [2], Signal::Throttled { pause: 5.0 }, 1.0);
    limiter.granted(grant, at(1.0));
    assert_eq!(limiter.try_send(at(1.0)), MaySend::At(at(6.0)));
}

#[test]
fn a_stale_pace_does_not_open_a_limiter() {
    let (mut limiter, mut pace) = throttled();
    limiter.apply_shared(&Pace::default(), None, at(1.0));
    assert_eq!(limiter.try_send(at(1.0)), MaySend::At(at(60.0)));
    sync(&mut limiter, &mut pace, 0, None, 1.0);
    assert_eq!(limiter.try_send(at(1.0)), MaySend::At(at(60.0)));
}

#[test]
fn ending_a_pause_frees_every_limiter_for_good() {
    for (mut limiter, mut pace) in [throttled(), down()] {
        let paused = pace.clone();
        pace.end_pause(at(0.5));
        assert_eq!((pace.learned_rate(at(0.5)), pace.restricts_until()), (None, Time(0)));
        limiter.apply_shared(&pace, None, at(0.6));
        limiter.apply_shared(&paused, None, at(0.6));
        assert_eq!((limiter.try_send(at(0.6)), limiter.rate()), (MaySend::Now, None));
    }
}

#[test]
fn a_pause_that_is_ended_during_a_sync_stays_ended() {
    let (mut limiter, mut pace) = throttled();
    see(&mut limiter, [2], Signal::Throttled { pause: 60.0 }, 1.0);
    let grant = pace.sync(&limiter.report(0, at(1.0)).unwrap(), None, at(1.0));
    pace.end_pause(at(1.1));
    limiter.apply_shared(&pace, None, at(1.2));
    limiter.granted(grant, at(1.3));
    sync(&mut limiter, &mut pace, 0, None, 1.3);
    assert_eq!(limiter.try_send(at(1.3)), MaySend::Now);
}

#[test]
fn a_deleted_row_frees_the_limiter_and_a_new_one_is_applied() {
    let (mut limiter, _) = throttled();
    let (mut other, mut pace) = <(LocalLimiter, Pace)>::default();
    limiter.apply_shared(&pace, None, at(1.0));
    sync(&mut limiter, &mut pace, 0, None, 1.0);
    assert_eq!(limiter.try_send(at(1.0)), MaySend::Now);
    see(&mut other, [2], Signal::Throttled { pause: 3.0 }, 2.0);
    sync(&mut other, &mut pace, 0, None, 2.0);
    limiter.apply_shared(&pace, None, at(2.2));
    assert_eq!(limiter.paused_until(at(2.2)), Some(at(5.0)));
}

#[test]
fn one_job_failing_often_is_no_outage() {
    let mut limiter = LocalLimiter::default();
    see(&mut limiter, [7; 50].into_iter().chain(0..9), Signal::Failed, 0.0);
    assert_eq!(limiter.try_send(at(0.0)), MaySend::Now);
}

#[test]
fn an_answer_on_another_node_breaks_a_row_of_failures() {
    let (mut limiter, mut pace) = <(LocalLimiter, Pace)>::default();
    see(&mut limiter, 0..9, Signal::Failed, 0.0);
    sync(&mut limiter, &mut pace, 0, None, 0.2);
    let mut other = limiter_that_knows(&pace, None, 0.4);
    see(&mut other, [20], Signal::Answered, 0.5);
    sync(&mut other, &mut pace, 0, None, 0.5);
    see(&mut limiter, [9], Signal::Failed, 0.6);
    sync(&mut limiter, &mut pace, 0, None, 0.6);
    assert_eq!((pace.paused_until(at(0.6)), limiter.try_send(at(0.6))), (None, MaySend::Now));
}

#[test]
fn only_a_failed_probe_doubles_the_pause() {
    let (mut limiter, mut pace) = down();
    sync(&mut limiter, &mut pace, 5, None, 1.0);
    assert_eq!([limiter.try_send(at(1.0)), limiter.try_send(at(1.0))], [MaySend::Now, MaySend::AfterSync]);
    for (sent, now, paused_until) in [(0.0, 1.5, None), (1.0, 2.0, Some(at(4.0)))] {
        limiter.observe(11, at(sent), Signal::Failed, at(now));
        sync(&mut limiter, &mut pace, 4, None, now);
        assert_eq!(pace.paused_until(at(now)), paused_until);
        assert_ne!(limiter.try_send(at(now)), MaySend::Now);
    }
}

#[test]
fn a_probe_that_was_not_sent_passes_to_another_request_or_node() {
    let (mut limiter, mut pace) = down();
    sync(&mut limiter, &mut pace, 2, None, 1.0);
    for job in [1, 2] {
        assert_eq!(limiter.try_send(at(1.0)), MaySend::Now);
        see(&mut limiter, [job], Signal::NotSent, 1.0);
    }
    sync(&mut limiter, &mut pace, 0, None, 1.1);
    let mut other = limiter_that_knows(&pace, None, 1.2);
    sync(&mut other, &mut pace, 1, None, 1.2);
    assert_eq!([limiter.try_send(at(1.2)), other.try_send(at(1.2))], [MaySend::AfterSync, MaySend::Now]);
}

#[test]
fn a_send_time_lost_to_a_slow_sync_is_given_again() {
    let (rate, mut pace) = (Some(0.001), Pace::default());
    let mut limiter = limiter_that_knows(&pace, rate, 0.0);
    for (asked, expected) in [(0.0, MaySend::AfterSync), (0.3, MaySend::Now)] {
        let grant = pace.sync(&limiter.report(1, at(asked)).unwrap(), rate, at(asked));
        limiter.granted(grant, at(asked + 0.3));
        assert_eq!(limiter.try_send(at(asked + 0.3)), expected);
    }
}

#[test]
fn a_raised_rate_does_not_wait_for_send_times_of_the_old_one() {
    let mut pace = Pace::default();
    let mut limiter = limiter_that_knows(&pace, Some(0.001), 0.0);
    sync(&mut limiter, &mut pace, 2, Some(0.001), 0.0);
    assert_eq!(limiter.try_send(at(0.0)), MaySend::Now);
    sync(&mut limiter, &mut pace, 1, Some(0.001), 0.1);
    assert_eq!((limiter.try_send(at(0.1)), limiter.paused_until(at(0.1))), (MaySend::At(at(1000.06)), None));
    limiter.apply_shared(&pace, Some(10.0), at(1.0));
    sync(&mut limiter, &mut pace, 1, Some(10.0), 1.0);
    assert_eq!(limiter.try_send(at(1.0)), MaySend::Now);
}

#[test]
fn the_highest_rate_is_kept_but_for_its_margin() {
    let (rate, mut pace) = (Some(100_000.0), Pace::default());
    let mut limiter = limiter_that_knows(&pace, rate, 0.0);
    let mut sent = 0;
    for millisecond in 0..=1000 {
        let now = at(f64::from(millisecond) / 1000.0);
        if let Some(report) = limiter.report(50_000, now) {
            limiter.granted(pace.sync(&report, rate, now), now);
        }
        while limiter.try_send(now) == MaySend::Now {
            sent += 1;
        }
    }
    assert!((94_339..=94_341).contains(&sent), "{sent}");
}

#[test]
fn a_stored_pace_may_lack_fields_or_have_new_ones() {
    let stored = format!(r#"{{"revision": 3, "paused_until": {}, "learned": {{"base": 40.0}}, "new": 1}}"#, at(9.0).0);
    let pace: Pace = serde_json::from_str(&stored).unwrap();
    assert_eq!((pace.paused_until(at(0.0)), pace.learned_rate(at(0.0))), (Some(at(9.0)), Some(40.0)));
    assert_eq!(serde_json::from_str::<Pace>("{}").unwrap(), Pace::default());
}
