//! The work that a node repeats beside running jobs. Each service does one pass in `run_once`, and a pass that fails is
//! made good by the next.

mod blobs;
mod discovery;
mod kinds;
mod leases;
mod queues;
mod retention;
mod upstreams;

use std::time::{Duration, Instant};

use tokio::time::sleep;

pub use self::blobs::{CheckRoom, EraseBlobs, EraseOrphans};
pub use self::discovery::{DiscoverDueLanes, WakeWaiters};
pub use self::kinds::SaveKinds;
pub use self::leases::{RenewLease, TakeOverFromDeadNodes};
pub use self::queues::{FindQueues, QueueWatch, StartQueuedJobs};
pub use self::retention::{ForgetIdleUpstreams, PruneJobs};
pub use self::upstreams::{FinishNewCaps, NewCaps, RefreshUpstreams};
use super::lease::Lease;
use super::scheduler::HORIZON;
use crate::store::Result;

pub trait BackgroundService: Send + 'static {
    /// What it does, to follow the word "cannot" in the log.
    const PURPOSE: &str;

    fn run_once(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Waits until the next pass is due. `last_pass` is how long the last one took, or zero if it failed.
    fn wait(&mut self, last_pass: Duration) -> impl Future<Output = ()> + Send;
}

pub async fn keep_running<S: BackgroundService>(mut service: S) {
    let mut is_failing = false;
    let mut last_pass = Duration::ZERO;
    loop {
        service.wait(last_pass).await;
        let began = Instant::now();
        let result = service.run_once().await;
        last_pass = if result.is_ok() { began.elapsed() } else { Duration::ZERO };
        // A run of failures, as in an outage of the database, gets one line at its start and one at its end.
        match &result {
            Err(error) if !is_failing => tracing::warn!(%error, "cannot {}; trying again", S::PURPOSE),
            Ok(()) if is_failing => tracing::info!("can {} again", S::PURPOSE),
            _ => {}
        }
        is_failing = result.is_err();
    }
}

/// How often to look in the database for what other nodes have written. A node that is alone is told of everything as
/// it commits it, and looks only to be sure.
fn lookup_period(lease: &Lease) -> Duration {
    Duration::from_millis(if lease.status().has_peers { 200 } else { 1000 })
}

/// The wait between passes that visit every lane. With very many lanes a pass takes long, so it is made less often: it
/// gets a twentieth of the time, or a hundredth on a node that is alone.
async fn wait_between_scans(lease: &Lease, last_pass: Duration) {
    let began = Instant::now();
    loop {
        sleep(lookup_period(lease)).await;
        let rest = last_pass * if lease.status().has_peers { 20 } else { 100 };
        if began.elapsed() >= rest.min(HORIZON / 3) {
            return;
        }
    }
}
