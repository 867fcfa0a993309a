//! Single exchanges between gates and the pace, in the orders that a race can give them.

use super::at;
use crate::domain::pacing::{Admit, Gate, Pace, Signal};
use crate::domain::time::Time;

fn sync(gate: &mut Gate, pace: &mut Pace, waiting: usize, set_rate: Option<f64>, seconds: f64) {
    let report = gate.report(waiting, at(seconds)).expect("the gate wants a sync");
    gate.granted(pace.sync(&report, set_rate, at(seconds)), at(seconds));
}

fn see(gate: &mut Gate, jobs: impl IntoIterator<Item = i64>, signal: Signal, seconds: f64) {
    jobs.into_iter().for_each(|job| gate.observe(job, at(seconds), signal, at(seconds)));
}

fn hearing(pace: &Pace, set_rate: Option<f64>, seconds: f64) -> Gate {
    let mut gate = Gate::default();
    gate.hear(pace, set_rate, at(seconds));
    gate
}

/// Paused until 60 s.
fn throttled() -> (Gate, Pace) {
    let (mut gate, mut pace) = <(Gate, Pace)>::default();
    see(&mut gate, [1], Signal::Throttled { pause: 60.0 }, 0.0);
    sync(&mut gate, &mut pace, 0, None, 0.0);
    (gate, pace)
}

/// Paused until 1 s.
fn down() -> (Gate, Pace) {
    let (mut gate, mut pace) = <(Gate, Pace)>::default();
    see(&mut gate, 0..10, Signal::Failed, 0.0);
    assert_eq!(gate.admit(at(0.0)), Admit::At(at(1.0)));
    sync(&mut gate, &mut pace, 0, None, 0.0);
    (gate, pace)
}

#[test]
fn scattered_failures_leave_an_upstream_free_and_cost_no_sync() {
    let mut gate = hearing(&Pace::default(), None, 0.0);
    for job in 0..1000 {
        let seconds = job as f64 / 1000.0;
        assert_eq!(gate.admit(at(seconds)), Admit::Now);
        see(&mut gate, [job], if job % 10 == 9 { Signal::Answered } else { Signal::Failed }, seconds);
        assert!(gate.report(5, at(seconds)).is_none());
    }
    assert_eq!(gate.rate(), None);
    assert!(gate.is_idle(at(2.0)));
}

#[test]
fn a_refusal_closes_the_gate_before_any_sync() {
    for signal in [Signal::Throttled { pause: 5.0 }, Signal::Unavailable { pause: 5.0 }] {
        let mut gate = Gate::default();
        see(&mut gate, [1], signal, 0.0);
        assert_eq!(gate.admit(at(0.0)), Admit::At(at(5.0)));
        assert_eq!(gate.paused_until(at(0.0)), Some(at(5.0)));
        assert_eq!(gate.admit(at(5.0)), Admit::AfterSync);
        assert!(!gate.is_idle(at(100.0)));
    }
}

#[test]
fn a_pause_grows_but_never_shrinks() {
    let (mut gate, mut pace) = throttled();
    for (seconds, pause, until, is_news) in [(1.0, 2.0, 60.0, false), (2.0, 70.0, 72.0, true)] {
        let revision = pace.revision();
        see(&mut gate, [2], Signal::Throttled { pause }, seconds);
        sync(&mut gate, &mut pace, 0, None, seconds);
        assert_eq!(pace.paused_until(at(seconds)), Some(at(until)));
        assert_eq!(pace.revision() != revision, is_news);
    }
}

#[test]
fn a_failed_sync_loses_nothing() {
    let (mut gate, mut pace) = <(Gate, Pace)>::default();
    see(&mut gate, [1], Signal::Throttled { pause: 60.0 }, 0.0);
    let report = gate.report(0, at(0.0)).unwrap();
    assert!(gate.report(1, at(1.0)).is_none());
    gate.sync_failed(report, at(1.0));
    assert!(gate.report(1, at(1.1)).is_none());
    sync(&mut gate, &mut pace, 0, None, 1.5);
    assert_eq!(pace.paused_until(at(2.0)), Some(at(60.0)));
}

#[test]
fn a_grant_does_not_undo_a_refusal_seen_meanwhile() {
    let (mut gate, mut pace) = <(Gate, Pace)>::default();
    see(&mut gate, [1], Signal::Failed, 0.0);
    let grant = pace.sync(&gate.report(0, at(0.2)).unwrap(), None, at(0.2));
    see(&mut gate, [2], Signal::Throttled { pause: 5.0 }, 1.0);
    gate.granted(grant, at(1.0));
    assert_eq!(gate.admit(at(1.0)), Admit::At(at(6.0)));
}

#[test]
fn stale_news_does_not_open_a_gate() {
    let (mut gate, mut pace) = throttled();
    gate.hear(&Pace::default(), None, at(1.0));
    assert_eq!(gate.admit(at(1.0)), Admit::At(at(60.0)));
    sync(&mut gate, &mut pace, 0, None, 1.0);
    assert_eq!(gate.admit(at(1.0)), Admit::At(at(60.0)));
}

#[test]
fn ending_a_pause_frees_every_gate_for_good() {
    for (mut gate, mut pace) in [throttled(), down()] {
        let paused = pace.clone();
        pace.end_pause(at(0.5));
        assert_eq!((pace.learned_rate(at(0.5)), pace.restricts_until()), (None, Time(0)));
        gate.hear(&pace, None, at(0.6));
        gate.hear(&paused, None, at(0.6));
        assert_eq!((gate.admit(at(0.6)), gate.rate()), (Admit::Now, None));
    }
}

#[test]
fn a_pause_that_is_ended_during_a_sync_stays_ended() {
    let (mut gate, mut pace) = throttled();
    see(&mut gate, [2], Signal::Throttled { pause: 60.0 }, 1.0);
    let grant = pace.sync(&gate.report(0, at(1.0)).unwrap(), None, at(1.0));
    pace.end_pause(at(1.1));
    gate.hear(&pace, None, at(1.2));
    gate.granted(grant, at(1.3));
    sync(&mut gate, &mut pace, 0, None, 1.3);
    assert_eq!(gate.admit(at(1.3)), Admit::Now);
}

#[test]
fn a_deleted_row_frees_the_gate_and_a_new_one_is_heard() {
    let (mut gate, _) = throttled();
    let (mut other, mut pace) = <(Gate, Pace)>::default();
    gate.hear(&pace, None, at(1.0));
    sync(&mut gate, &mut pace, 0, None, 1.0);
    assert_eq!(gate.admit(at(1.0)), Admit::Now);
    see(&mut other, [2], Signal::Throttled { pause: 3.0 }, 2.0);
    sync(&mut other, &mut pace, 0, None, 2.0);
    gate.hear(&pace, None, at(2.2));
    assert_eq!(gate.paused_until(at(2.2)), Some(at(5.0)));
}

#[test]
fn one_job_failing_often_is_no_outage() {
    let mut gate = Gate::default();
    see(&mut gate, [7; 50].into_iter().chain(0..9), Signal::Failed, 0.0);
    assert_eq!(gate.admit(at(0.0)), Admit::Now);
}

#[test]
fn an_answer_on_another_node_breaks_a_row_of_failures() {
    let (mut gate, mut pace) = <(Gate, Pace)>::default();
    see(&mut gate, 0..9, Signal::Failed, 0.0);
    sync(&mut gate, &mut pace, 0, None, 0.2);
    let mut other = hearing(&pace, None, 0.4);
    see(&mut other, [20], Signal::Answered, 0.5);
    sync(&mut other, &mut pace, 0, None, 0.5);
    see(&mut gate, [9], Signal::Failed, 0.6);
    sync(&mut gate, &mut pace, 0, None, 0.6);
    assert_eq!((pace.paused_until(at(0.6)), gate.admit(at(0.6))), (None, Admit::Now));
}

#[test]
fn only_a_failed_probe_doubles_the_pause() {
    let (mut gate, mut pace) = down();
    sync(&mut gate, &mut pace, 5, None, 1.0);
    assert_eq!([gate.admit(at(1.0)), gate.admit(at(1.0))], [Admit::Now, Admit::AfterSync]);
    for (sent, now, paused_until) in [(0.0, 1.5, None), (1.0, 2.0, Some(at(4.0)))] {
        gate.observe(11, at(sent), Signal::Failed, at(now));
        sync(&mut gate, &mut pace, 4, None, now);
        assert_eq!(pace.paused_until(at(now)), paused_until);
        assert_ne!(gate.admit(at(now)), Admit::Now);
    }
}

#[test]
fn a_probe_that_was_not_sent_passes_to_another_request_or_node() {
    let (mut gate, mut pace) = down();
    sync(&mut gate, &mut pace, 2, None, 1.0);
    for job in [1, 2] {
        assert_eq!(gate.admit(at(1.0)), Admit::Now);
        see(&mut gate, [job], Signal::NotSent, 1.0);
    }
    sync(&mut gate, &mut pace, 0, None, 1.1);
    let mut other = hearing(&pace, None, 1.2);
    sync(&mut other, &mut pace, 1, None, 1.2);
    assert_eq!([gate.admit(at(1.2)), other.admit(at(1.2))], [Admit::AfterSync, Admit::Now]);
}

#[test]
fn a_slot_lost_to_a_slow_sync_is_given_again() {
    let (rate, mut pace) = (Some(0.001), Pace::default());
    let mut gate = hearing(&pace, rate, 0.0);
    for (asked, expected) in [(0.0, Admit::AfterSync), (0.3, Admit::Now)] {
        let grant = pace.sync(&gate.report(1, at(asked)).unwrap(), rate, at(asked));
        gate.granted(grant, at(asked + 0.3));
        assert_eq!(gate.admit(at(asked + 0.3)), expected);
    }
}

#[test]
fn a_raised_rate_does_not_wait_for_slots_of_the_old_one() {
    let mut pace = Pace::default();
    let mut gate = hearing(&pace, Some(0.001), 0.0);
    sync(&mut gate, &mut pace, 2, Some(0.001), 0.0);
    assert_eq!(gate.admit(at(0.0)), Admit::Now);
    sync(&mut gate, &mut pace, 1, Some(0.001), 0.1);
    assert_eq!((gate.admit(at(0.1)), gate.paused_until(at(0.1))), (Admit::At(at(1000.0)), None));
    gate.hear(&pace, Some(10.0), at(1.0));
    sync(&mut gate, &mut pace, 1, Some(10.0), 1.0);
    assert_eq!(gate.admit(at(1.0)), Admit::Now);
}

#[test]
fn the_highest_rate_is_exact() {
    let (rate, mut pace) = (Some(100_000.0), Pace::default());
    let mut gate = hearing(&pace, rate, 0.0);
    let mut sent = 0;
    for millisecond in 0..=1000 {
        let now = at(f64::from(millisecond) / 1000.0);
        if let Some(report) = gate.report(50_000, now) {
            gate.granted(pace.sync(&report, rate, now), now);
        }
        while gate.admit(now) == Admit::Now {
            sent += 1;
        }
    }
    assert_eq!(sent, 100_001);
}

#[test]
fn a_stored_pace_may_lack_fields_or_have_new_ones() {
    let stored = format!(r#"{{"revision": 3, "paused_until": {}, "learned": {{"base": 40.0}}, "new": 1}}"#, at(9.0).0);
    let pace: Pace = serde_json::from_str(&stored).unwrap();
    assert_eq!((pace.paused_until(at(0.0)), pace.learned_rate(at(0.0))), (Some(at(9.0)), Some(40.0)));
    assert_eq!(serde_json::from_str::<Pace>("{}").unwrap(), Pace::default());
}
