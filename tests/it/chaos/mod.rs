//! Jobs of every kind, taken through seeded faults. Small by default; at full size:
//!
//! ```text
//! POLLD_CHAOS=full cargo test --release --test it chaos -- --test-threads 1
//! ```
//!
//! The seed fixes the jobs and the order and timing of the faults, though not how the processes interleave.

mod workload;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::*;
use workload::{Findings, Workload};

/// Long enough that a busy machine does not cost a node its claims.
const CALM_LEASE: [&str; 2] = ["--lease", "60"];

struct Size {
    jobs: usize,
    faults: usize,
    seed: u64,
}

impl Size {
    fn chosen() -> Self {
        let seed =
            std::env::var("POLLD_CHAOS_SEED").map_or(1, |seed| seed.parse().expect("a whole number as the seed"));
        match std::env::var("POLLD_CHAOS").as_deref() {
            Ok("full") => Self { jobs: 10_000, faults: 30, seed },
            Ok(other) => panic!("POLLD_CHAOS is {other:?}; it may only be \"full\""),
            Err(_) => Self { jobs: 80, faults: 4, seed },
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    FreezePastTheLease,
    CrashPostgres,
    CutConnections,
}

/// A node, and the relay between it and Postgres if there is one.
struct Member {
    site: Site,
    relay: Option<Relay>,
    node: Option<Node>,
}

struct Fleet<'a> {
    members: Vec<Member>,
    cluster: Option<&'a Cluster>,
    /// Shared with the registering thread, since a restarted node has a new port.
    clients: &'a Mutex<Vec<Api>>,
}

impl Fleet<'_> {
    fn start_member(&mut self, index: usize) {
        let member = &mut self.members[index];
        member.node = None;
        member.node = Some(member.site.start());
        *self.clients.lock().unwrap() = self.nodes().map(|node| Api::clone(node)).collect();
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.members.iter().filter_map(|member| member.node.as_ref())
    }

    /// Returns once the fault is over and every node is ready again.
    fn suffer(&mut self, fault: Fault, rng: &mut StdRng) {
        let victim = rng.random_range(0..self.members.len());
        let member = &self.members[victim];
        match fault {
            Fault::Kill => self.start_member(victim),
            Fault::FreezePastTheLease => {
                let process = &member.node.as_ref().unwrap().process;
                process.signal("STOP");
                sleep(Site::LEASE + rng.random_range(0.5..2.0));
                process.signal("CONT");
            }
            Fault::CrashPostgres => {
                self.cluster.unwrap().crash();
                sleep(rng.random_range(0.0..1.0));
                self.cluster.unwrap().start();
            }
            Fault::CutConnections => {
                member.relay.as_ref().unwrap().cut();
                sleep(rng.random_range(0.1..Site::LEASE + 1.0));
                member.relay.as_ref().unwrap().mend();
            }
        }
        self.nodes().for_each(Node::wait_until_ready);
    }
}

/// Registers a wave of jobs around each fault, and a last wave after them all, which no fault can excuse.
fn run_with_faults(title: &str, members: Vec<Member>, cluster: Option<&Cluster>, kinds: &[Fault]) {
    let size = Size::chosen();
    let mut rng = StdRng::seed_from_u64(size.seed);
    let workload = Workload::new(size.jobs, &mut rng);
    let mut faults: Vec<_> = kinds.iter().copied().cycle().take(size.faults).collect();
    faults.shuffle(&mut rng);

    let storage = format!("file://{}/storage", members[0].site.folder().display());
    let with_storage = |member: Member| Member { site: member.site.with_env("POLLD_STORAGE_URL", &storage), ..member };
    let members = members.into_iter().map(with_storage).collect();
    let clients = Mutex::default();
    let mut fleet = Fleet { members, cluster, clients: &clients };
    (0..fleet.members.len()).for_each(|index| fleet.start_member(index));

    let began = Instant::now();
    let wave = |n: usize| size.jobs * n / (size.faults + 1)..size.jobs * (n + 1) / (size.faults + 1);
    let mut troubled = Vec::new();
    for (n, &fault) in faults.iter().enumerate() {
        std::thread::scope(|scope| {
            scope.spawn(|| workload.register(wave(n), &clients));
            sleep(rng.random_range(0.05..0.8));
            let from = Instant::now();
            fleet.suffer(fault, &mut rng);
            troubled.push(from..Instant::now());
        });
    }
    sleep(Site::LEASE / 2.0);
    workload.register(wave(size.faults), &clients);

    let findings = workload.audit(fleet.nodes().next().unwrap(), &troubled);
    report(&format!("{title}, {} faults {kinds:?}", size.faults), &size, began.elapsed(), &findings);
}

fn report(title: &str, size: &Size, took: Duration, findings: &Findings) {
    let line = format!("chaos on {title}, seed {}: {} jobs in {took:.1?}: {findings:?}", size.seed, size.jobs);
    if std::env::var_os("POLLD_CHAOS").is_some() { announce(&line) } else { println!("{line}") }
}

#[test]
fn three_nodes_on_postgres_lose_nothing_to_faults() {
    let Some(cluster) = Cluster::private() else { return };
    let site = Site::in_cluster(&cluster);
    let members =
        (0..3).map(|_| site.behind_relay()).map(|(site, relay)| Member { site, relay: Some(relay), node: None });
    let kinds = [Fault::Kill, Fault::FreezePastTheLease, Fault::CrashPostgres, Fault::CutConnections];
    run_with_faults("Postgres, 3 nodes", members.collect(), Some(&cluster), &kinds);
}

#[test]
fn sqlite_loses_nothing_to_kills() {
    run_with_faults("SQLite", vec![Member { site: Site::sqlite(), relay: None, node: None }], None, &[Fault::Kill]);
}

on_both_databases!(without_faults_nothing_is_repeated);

fn without_faults_nothing_is_repeated(site: &Site) {
    let (title, count) = if site.database().is_some() { ("Postgres, 3 nodes", 3) } else { ("SQLite", 1) };
    let nodes: Vec<_> = (0..count).map(|_| site.start_with(&CALM_LEASE)).collect();
    let size = Size::chosen();
    let workload = Workload::new(size.jobs, &mut StdRng::seed_from_u64(size.seed));

    let began = Instant::now();
    workload.register(0..size.jobs, &Mutex::new(nodes.iter().map(|node| Api::clone(node)).collect()));
    let findings = workload.audit(&nodes[0], &[]);
    report(&format!("{title}, no faults"), &size, began.elapsed(), &findings);
    assert_eq!([findings.repeated_polls, findings.repeated_fetches, findings.repeated_webhooks], [0, 0, 0]);
}
