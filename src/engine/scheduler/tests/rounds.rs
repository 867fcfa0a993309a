//! The commands that single rounds give.

use super::{at, healthy, new_scheduler};
use crate::domain::pacing::Signal;
use crate::domain::upstream::{Lane, Limits, Priority, Upstream};
use crate::engine::scheduler::messages::{
    AfterRun, ClaimedLane, Command, Conditions, NewRow, SchedulerEvent, Slot, SlotRequester,
};
use crate::engine::scheduler::state::Scheduler;
use crate::store::Claim;

pub(super) type TestScheduler = Scheduler<(), ()>;

impl SlotRequester for () {
    fn has_given_up(&self) -> bool {
        false
    }
}

pub(super) fn lane(number: usize) -> Lane {
    Lane::new("tenant", &number.to_string())
}

pub(super) fn round(
    scheduler: &mut TestScheduler,
    seconds: f64,
    events: Vec<SchedulerEvent<(), ()>>,
) -> Vec<Command<(), ()>> {
    scheduler.round(events, &healthy(at(seconds))).collect()
}

pub(super) fn limited(lane: Lane, limits: Limits, seconds: f64) -> SchedulerEvent<(), ()> {
    SchedulerEvent::UpstreamsChanged(vec![Upstream { limits, changed_at: at(seconds), ..Upstream::unrestricted(lane) }])
}

pub(super) const PAUSED: Limits = Limits {
    paused: true,
    requests_per_second: None,
    max_concurrent: None,
    max_active_jobs: None,
    queueing_since: None,
};

/// The row with key 1, in lane 0.
pub(super) fn claimed(due: f64) -> SchedulerEvent<(), ()> {
    let rows = vec![NewRow { key: 1, due: at(due), bytes: 0, item: () }];
    let lanes = vec![ClaimedLane { lane: lane(0), priority: Priority::Poll, rows, next_due: None, upstream: None }];
    SchedulerEvent::Claimed { lanes, claim: Claim(7), epoch: 0 }
}

fn running(scheduler: &mut TestScheduler) -> Slot {
    let Some(Command::Run { slot, .. }) = round(scheduler, 0.0, vec![claimed(0.0)]).pop() else { panic!("no run") };
    slot
}

#[test]
fn lanes_that_are_due_together_share_one_claim() {
    let due = (0..100).map(|number| (lane(number), Priority::Poll, at(0.0))).collect();
    let commands = round(&mut new_scheduler(), 0.0, vec![SchedulerEvent::Discovered(due)]);
    assert!(matches!(&commands[..], [Command::Claim { orders, .. }] if orders.len() == 100));
}

#[test]
fn a_slow_claim_makes_the_next_one_earlier() {
    for (claim_took, next_claim_at) in [(0.01, 9.75), (0.2, 9.4), (5.0, 9.0)] {
        let scheduler = &mut new_scheduler();
        round(scheduler, 0.0, vec![SchedulerEvent::Due(lane(0), Priority::Poll, at(0.0))]);
        let lanes = vec![ClaimedLane {
            lane: lane(0),
            priority: Priority::Poll,
            rows: Vec::new(),
            next_due: Some(at(10.0)),
            upstream: None,
        }];
        round(scheduler, claim_took, vec![SchedulerEvent::Claimed { lanes, claim: Claim(7), epoch: 0 }]);
        assert_eq!(scheduler.next_round_at(), Some(at(next_claim_at)));
    }
}

#[test]
fn a_row_runs_when_it_is_due_unless_its_claim_is_revoked() {
    for revoked in [Claim(7), Claim(8)] {
        let scheduler = &mut new_scheduler();
        assert!(round(scheduler, 0.0, vec![claimed(0.4), SchedulerEvent::Revoked(1, revoked)]).is_empty());
        assert_eq!(scheduler.next_round_at(), Some(at(0.4)));
        let has_run = matches!(round(scheduler, 0.4, Vec::new())[..], [Command::Run { .. }]);
        assert_eq!(has_run, revoked != Claim(7));
    }
}

#[test]
fn an_ask_ends_a_kept_claim_whether_it_comes_during_the_run_or_after() {
    for (claim, comes_during_run) in [(Claim(7), true), (Claim(7), false), (Claim(8), true), (Claim(8), false)] {
        let scheduler = &mut new_scheduler();
        let Some(Command::Run { row, .. }) = round(scheduler, 0.0, vec![claimed(0.0)]).pop() else { panic!("no run") };
        let after = AfterRun::KeepClaim { item: (), lane: lane(0), priority: Priority::Poll, due: at(1.4), bytes: 0 };
        let mut events = vec![SchedulerEvent::RunEnded { lane: lane(0), row, after }];
        events.insert(usize::from(!comes_during_run), SchedulerEvent::Asked(1, claim));
        let commands = round(scheduler, 0.1, events);
        let is_released = matches!(&commands[..], [Command::Release(rows)] if rows[0].1.due == at(0.1));
        let has_run = matches!(round(scheduler, 1.4, Vec::new())[..], [Command::Run { .. }]);
        assert_eq!((is_released, has_run), (claim == Claim(7), claim != Claim(7)));
    }
}

#[test]
fn a_node_that_stops_or_has_lost_its_claims_gives_back_what_waits() {
    for conditions in
        [Conditions { is_stopping: true, ..healthy(at(1.0)) }, Conditions { epoch: 1, ..healthy(at(1.0)) }]
    {
        let scheduler = &mut new_scheduler();
        round(scheduler, 0.0, vec![claimed(0.4)]);
        let commands: Vec<_> = scheduler.round([], &conditions).collect();
        assert!(matches!(&commands[..], [Command::Release(rows)] if rows.len() == 1));
        assert!(!scheduler.is_busy());
    }
}

#[test]
fn paused_lanes_sleep_until_a_deadline_or_a_new_job() {
    let scheduler = &mut new_scheduler();
    let discovered =
        || SchedulerEvent::Discovered((0..100).map(|number| (lane(number), Priority::Poll, at(0.0))).collect());
    let expired_lanes = |commands: Vec<Command<(), ()>>| match &commands[..] {
        [Command::ExpirePausedJobs(lanes)] => lanes.len(),
        _ => panic!("no expiry, or more than that"),
    };
    round(scheduler, 0.0, (0..100).map(|number| limited(lane(number), PAUSED, 0.0)).collect());
    assert_eq!(expired_lanes(round(scheduler, 0.0, vec![discovered()])), 100);

    assert!(round(scheduler, 0.1, vec![SchedulerEvent::Expired(vec![(lane(3), at(20.0))]), discovered()]).is_empty());
    assert_eq!(scheduler.next_round_at(), Some(at(20.0)));
    round(scheduler, 5.0, vec![SchedulerEvent::Due(lane(4), Priority::Poll, at(5.0))]);
    assert_eq!(scheduler.next_round_at(), Some(at(5.5)));
    assert_eq!(expired_lanes(round(scheduler, 5.5, Vec::new())), 1);
}

#[test]
fn a_request_that_is_ready_leaves_only_if_nothing_has_stopped_it_meanwhile() {
    let new_cap = Limits { max_active_jobs: Some(1), queueing_since: Some(at(1.0)), ..Limits::default() };
    for (meanwhile, leaves) in [
        (limited(lane(1), PAUSED, 1.0), true),
        (limited(lane(0), PAUSED, 1.0), false),
        (limited(lane(0), new_cap, 1.0), false),
        (SchedulerEvent::Revoked(1, Claim(7)), false),
    ] {
        let scheduler = &mut new_scheduler();
        let slot = running(scheduler);
        let commands = round(scheduler, 5.0, vec![meanwhile, SchedulerEvent::ReadyToSend { slot, requester: () }]);
        assert_eq!(matches!(&commands[..], [Command::GiveSlot { slot, .. }] if slot.is_confirmed), leaves);
        assert_eq!(commands.is_empty(), !leaves);
    }
}

#[test]
fn jobs_time_out_in_a_long_pause_but_not_in_a_short_one() {
    for (pause, expires) in [(9.0, false), (11.0, true)] {
        let scheduler = &mut new_scheduler();
        let slot = running(scheduler);
        let refusal = SchedulerEvent::SlotReturned { slot, signal: Signal::Throttled { pause } };
        let commands = round(scheduler, 1.0, vec![refusal, SchedulerEvent::Due(lane(0), Priority::Poll, at(1.0))]);
        assert_eq!(commands.iter().any(|command| matches!(command, Command::ExpirePausedJobs(_))), expires);
    }
}

#[test]
fn a_row_of_a_paused_lane_gets_a_slot_in_another() {
    let scheduler = &mut new_scheduler();
    running(scheduler);
    let asks = |number| SchedulerEvent::SlotRequested {
        lane: lane(number),
        priority: Priority::Download,
        key: 1,
        requester: (),
    };
    let commands = round(scheduler, 1.0, vec![limited(lane(0), PAUSED, 1.0), asks(0), asks(1)]);
    assert!(matches!(&commands[..], [Command::GiveSlot { slot, .. }] if slot.lane == lane(1)));
}
