//! Keeping up with the limits and pauses that other nodes have stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::{BackgroundService, lookup_period};
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::upstream::Lane;
use crate::engine::lease::Lease;
use crate::engine::run::runner::Runner;
use crate::engine::scheduler::{SchedulerEvent, SchedulerHandle};
use crate::store::{Result, Store};

/// A change may be committed this long after the time that it bears.
const COMMIT_LAG: Duration = Duration::from_secs(10);
/// The call that sets `max_active_jobs` has this long to queue the jobs by itself.
const FINISH_CAP_AFTER: Duration = Duration::from_secs(3);

/// The upstreams that were last seen queueing their jobs under a new cap, and since when.
pub type NewCaps = Arc<Mutex<HashMap<Lane, Time>>>;

pub struct RefreshUpstreams {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub lease: Arc<Lease>,
    pub jobs: SchedulerHandle<Runner>,
    pub new_caps: NewCaps,
    /// Every change from before this has been read.
    pub read_until: Time,
}

impl BackgroundService for RefreshUpstreams {
    const PURPOSE: &str = "read the limits of upstreams";

    async fn run_once(&mut self) -> Result<()> {
        let until = self.clock.now() - COMMIT_LAG;
        // After a long gap, rows may have been reset and then deleted, which only reading all of them shows.
        let reads_all = until > self.read_until + 2 * COMMIT_LAG;
        let upstreams =
            self.store.upstreams().upstreams_changed_since(if reads_all { Time(-1) } else { self.read_until }).await?;
        let queueing =
            upstreams.iter().filter_map(|upstream| Some((upstream.lane.clone(), upstream.limits.queueing_since?)));
        crate::lock(&self.new_caps).extend(queueing);
        if reads_all {
            self.jobs.send(SchedulerEvent::AllUpstreams { upstreams, as_of: until });
        } else if !upstreams.is_empty() {
            self.jobs.send(SchedulerEvent::UpstreamsChanged(upstreams));
        }
        self.read_until = until;
        Ok(())
    }

    async fn wait(&mut self, last_pass: Duration) {
        // Rows that change all the time are read again in each pass. A node that is alone knows them already.
        let least = if self.lease.status().has_peers { Duration::ZERO } else { (100 * last_pass).min(COMMIT_LAG / 4) };
        sleep(lookup_period(&self.lease).max(least)).await;
    }
}

/// Takes over from a call that set `max_active_jobs` and was cut short, by a crash or by trouble with the database.
pub struct FinishNewCaps {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub new_caps: NewCaps,
}

impl BackgroundService for FinishNewCaps {
    const PURPOSE: &str = "queue jobs under a new max_active_jobs";

    async fn run_once(&mut self) -> Result<()> {
        let new_caps = crate::lock(&self.new_caps).clone();
        for (lane, since) in new_caps {
            if since + FINISH_CAP_AFTER <= self.clock.now() {
                self.store.queue().queue_jobs_under_new_cap(&lane).await?;
                crate::lock(&self.new_caps).retain(|other, other_since| (other, *other_since) != (&lane, since));
            }
        }
        Ok(())
    }

    async fn wait(&mut self, _: Duration) {
        sleep(Duration::from_secs(1)).await;
    }
}
