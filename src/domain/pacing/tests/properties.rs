//! What holds whatever happens, in whatever order.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::START;
use crate::base::time::Time;
use crate::domain::pacing::{Grant, LocalLimiter, MaySend, Pace, Report, Signal};

#[derive(Clone, Copy, Debug)]
enum Action {
    Wait(f64),
    Send,
    /// This many jobs get the signal, for requests sent so long ago.
    Observe(i64, f64, Signal),
    Report(usize),
    /// Moves the node's sync one stage on.
    Proceed,
    LoseSync,
    ApplyShared,
    ApplyStale,
}

fn any_action() -> impl Strategy<Value = Action> {
    let pause = || prop_oneof![0.1..3.0, Just(86_400.0)];
    let signal = prop_oneof![
        6 => Just(Signal::Answered),
        2 => Just(Signal::Failed),
        1 => Just(Signal::NotSent),
        1 => (0.1..1.0).prop_map(|pause| Signal::Throttled { pause }),
        1 => pause().prop_map(|pause| Signal::Unavailable { pause }),
    ];
    prop_oneof![
        4 => (0.0..0.1).prop_map(Action::Wait),
        1 => (0.0..5.0).prop_map(Action::Wait),
        4 => Just(Action::Send),
        1 => (1..12_i64, 0.0..0.5, signal).prop_map(|(jobs, age, signal)| Action::Observe(jobs, age, signal)),
        4 => (0..40_usize).prop_map(Action::Report),
        8 => Just(Action::Proceed),
        1 => prop_oneof![Just(Action::LoseSync), Just(Action::ApplyShared), Just(Action::ApplyStale)],
    ]
}

#[derive(Default)]
struct Node {
    limiter: LocalLimiter,
    report: Option<Report>,
    grant: Option<Grant>,
    /// The latest pause that this node was asked for.
    refused_until: Time,
}

#[derive(Default)]
struct Cluster {
    nodes: [Node; 2],
    pace: Pace,
    set_rate: Option<f64>,
    now: Time,
    sent: Vec<Time>,
}

impl Cluster {
    fn after(set_rate: Option<f64>, actions: Vec<(usize, Action)>) -> Cluster {
        let mut cluster = Cluster { set_rate, now: START, ..Cluster::default() };
        for (node, action) in [(0, Action::ApplyShared), (1, Action::ApplyShared)].into_iter().chain(actions) {
            cluster.act(node, action);
        }
        cluster
    }

    fn act(&mut self, node: usize, action: Action) {
        let (node, now) = (&mut self.nodes[node], self.now);
        match action {
            Action::Wait(seconds) => self.now = now.plus(seconds),
            Action::Send => {
                for _ in (0..50).take_while(|_| node.limiter.try_send(now) == MaySend::Now) {
                    assert!(now >= node.refused_until, "sent during a pause");
                    self.sent.push(now);
                }
            }
            Action::Observe(jobs, age, signal) => {
                (0..jobs).for_each(|job| node.limiter.observe(job, now.plus(-age), signal, now));
                if let Signal::Throttled { pause } | Signal::Unavailable { pause } = signal {
                    node.refused_until = node.refused_until.max(now.plus(pause));
                }
            }
            Action::Report(waiting) => {
                if let Some(report) = node.limiter.report(waiting, now) {
                    assert!(node.report.replace(report).is_none() && node.grant.is_none(), "two syncs at once");
                }
                assert!(node.limiter.next_report_at(waiting).is_none_or(|at| at > now), "the node would spin");
            }
            Action::Proceed => match (node.report.take(), node.grant.take()) {
                (Some(report), _) => node.grant = Some(self.pace.sync(&report, self.set_rate, now)),
                (None, Some(grant)) => node.limiter.granted(grant, now),
                (None, None) => {}
            },
            Action::LoseSync => node.report.take().into_iter().for_each(|report| node.limiter.sync_failed(report, now)),
            Action::ApplyShared => node.limiter.apply_shared(&self.pace, self.set_rate, now),
            Action::ApplyStale => node.limiter.apply_shared(&Pace::default(), self.set_rate, now),
        }
    }
}

fn any_history() -> impl Strategy<Value = Vec<(usize, Action)>> {
    prop::collection::vec((0..2_usize, any_action()), 0..300)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..Default::default() })]

    #[test]
    fn a_set_rate_is_never_passed(rate in 0.5..200.0, actions in any_history()) {
        let sent = Cluster::after(Some(rate), actions).sent;
        for (index, first) in sent.iter().enumerate() {
            for (others, last) in sent[index..].iter().enumerate() {
                prop_assert!(others as f64 <= rate * (last.since(*first) + 0.051));
            }
        }
    }

    #[test]
    fn a_pace_survives_storage_and_runs_out(actions in any_history()) {
        let Cluster { pace, now, .. } = Cluster::after(None, actions);
        let stored = serde_json::to_string(&pace).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Pace>(&stored).unwrap(), &pace);
        prop_assert!(pace.learned_rate(now).is_none_or(|rate| rate > 0.0 && rate.is_finite()));

        let (mut limiter, end) = (LocalLimiter::default(), pace.restricts_until());
        limiter.apply_shared(&pace, None, end);
        prop_assert_eq!((limiter.rate(), limiter.paused_until(end)), (None, None));
    }

    #[test]
    fn no_history_leaves_a_limiter_stuck(set_rate in prop::option::of(0.5..200.0), actions in any_history()) {
        let mut cluster = Cluster::after(set_rate, actions);
        cluster.sent.clear();
        for _ in 0..4 {
            for action in [Action::Wait(90_000.0), Action::Report(1), Action::Proceed, Action::Proceed] {
                cluster.act(0, action);
            }
            for _ in 0..40 {
                cluster.act(0, Action::Send);
                cluster.act(0, Action::Wait(0.04));
            }
        }
        prop_assert!(!cluster.sent.is_empty());
    }
}
