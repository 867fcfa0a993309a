//! Rows that keep their claims through a long wait.

use super::rounds::{PAUSED, TestScheduler, claimed, lane, limited, round};
use super::{at, healthy, new_scheduler};
use crate::domain::upstream::Priority;
use crate::engine::scheduler::messages::{AfterRun, ClaimedRow, Command, Conditions, NewRow, SchedulerEvent};
use crate::store::Claim;

/// The row with key 1 has run at the start, and is parked until 30 s. `meanwhile` has happened during its run.
fn with_parked_row(meanwhile: Vec<SchedulerEvent<(), ()>>) -> (TestScheduler, Vec<Command<(), ()>>) {
    let mut scheduler = new_scheduler();
    let Some(Command::Run { row, .. }) = round(&mut scheduler, 0.0, vec![claimed(0.0)]).pop() else { panic!("no run") };
    let after = AfterRun::Park { lane: lane(0), priority: Priority::Poll, due: at(30.0) };
    let events = meanwhile.into_iter().chain([SchedulerEvent::RunEnded { lane: lane(0), row, after }]).collect();
    let commands = round(&mut scheduler, 0.1, events);
    (scheduler, commands)
}

fn reloaded(commands: &[Command<(), ()>]) -> Option<ClaimedRow> {
    if let [Command::Reload(rows)] = commands { Some(rows[0].1) } else { None }
}

fn read(row: ClaimedRow, due: f64) -> SchedulerEvent<(), ()> {
    SchedulerEvent::Reloaded(vec![(lane(0), row, Some(NewRow { key: row.key, due: at(due), bytes: 0, item: () }))])
}

#[test]
fn a_parked_row_is_read_shortly_before_it_runs_and_is_never_claimed() {
    let (mut scheduler, commands) = with_parked_row(Vec::new());
    assert!(commands.is_empty() && scheduler.parked_rows() == 1);
    assert_eq!(scheduler.next_round_at(), Some(at(29.75)));
    let row = reloaded(&round(&mut scheduler, 29.75, Vec::new())).unwrap();
    assert!(round(&mut scheduler, 29.8, vec![read(row, 30.0)]).is_empty());
    let commands = round(&mut scheduler, 30.0, Vec::new());
    assert!(matches!(commands[..], [Command::Run { row, .. }] if row.claim == Claim(7)));
}

#[test]
fn an_ask_has_a_parked_row_read_at_once_whether_it_comes_during_the_run_or_after() {
    assert!(reloaded(&with_parked_row(vec![SchedulerEvent::Asked(1, Claim(7))]).1).is_some());
    let (mut scheduler, _) = with_parked_row(Vec::new());
    assert!(round(&mut scheduler, 1.0, vec![SchedulerEvent::Asked(1, Claim(8))]).is_empty());
    let row = reloaded(&round(&mut scheduler, 1.0, vec![SchedulerEvent::Asked(1, Claim(7))])).unwrap();
    // The row shows that the ask had been taken already.
    assert!(round(&mut scheduler, 1.1, vec![read(row, 30.0)]).is_empty());
    assert_eq!(scheduler.parked_rows(), 1);
    assert!(matches!(&round(&mut scheduler, 29.75, Vec::new())[..], [Command::Reload(rows)] if rows.len() == 1));
}

#[test]
fn a_row_whose_claim_is_revoked_does_not_run() {
    let revoked = || SchedulerEvent::Revoked(1, Claim(7));
    assert_eq!(with_parked_row(vec![revoked()]).0.parked_rows(), 0);
    let (mut scheduler, _) = with_parked_row(Vec::new());
    assert!(round(&mut scheduler, 30.0, vec![revoked()]).is_empty());

    let (mut scheduler, _) = with_parked_row(Vec::new());
    let row = reloaded(&round(&mut scheduler, 30.0, Vec::new())).unwrap();
    assert!(matches!(round(&mut scheduler, 30.1, vec![revoked(), read(row, 30.0)])[..], [Command::Release(_)]));
}

#[test]
fn a_row_that_is_claimed_anew_runs_under_its_new_claim() {
    let (mut scheduler, _) = with_parked_row(Vec::new());
    let SchedulerEvent::Claimed { lanes, epoch, .. } = claimed(30.0) else { unreachable!() };
    assert!(round(&mut scheduler, 29.8, vec![SchedulerEvent::Claimed { lanes, claim: Claim(8), epoch }]).is_empty());
    let commands = round(&mut scheduler, 30.0, Vec::new());
    assert!(matches!(commands[..], [Command::Run { row, .. }] if row.claim == Claim(8)));
}

#[test]
fn parked_rows_are_given_back_for_a_peer_a_pause_or_a_lost_lease() {
    let now = || healthy(at(1.0));
    for (events, conditions) in [
        (Vec::new(), Conditions { has_peers: true, ..now() }),
        (Vec::new(), Conditions { epoch: 1, ..now() }),
        (vec![limited(lane(0), PAUSED, 1.0)], now()),
    ] {
        let (mut scheduler, _) = with_parked_row(Vec::new());
        let commands: Vec<_> = scheduler.round(events, &conditions).collect();
        assert!(matches!(&commands[..], [Command::Release(rows)] if rows[0].1.due == at(30.0)));
        assert!(scheduler.parked_rows() == 0 && round(&mut scheduler, 30.0, Vec::new()).is_empty());
    }
}

#[test]
fn the_earlier_of_a_parked_and_an_unclaimed_row_is_taken_first() {
    for (unclaimed_due, is_parked_first) in [(29.0, false), (31.0, true)] {
        let (mut scheduler, _) = with_parked_row(Vec::new());
        let commands =
            round(&mut scheduler, 40.0, vec![SchedulerEvent::Due(lane(0), Priority::Poll, at(unclaimed_due))]);
        assert_eq!(reloaded(&commands).is_some(), is_parked_first);
        assert_eq!(matches!(commands[..], [Command::Claim { .. }]), !is_parked_first);
    }
}
