//! All that a simulation holds.

use rand::rngs::StdRng;

use super::checks::Checks;
use super::plan::Plan;
use super::store::Store;
use super::vendor::Vendor;
use crate::base::time::Time;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::{Effects, Job, Task};
use crate::domain::spec::Outgoing;

pub struct InFlight {
    pub task: Task,
    pub request: Outgoing,
    pub at: Time,
    /// `None` once the claim under which the request left is void.
    pub job: Option<Job>,
    pub kept_bytes: Option<u64>,
}

pub struct World {
    pub plan: Plan,
    pub rng: StdRng,
    pub now: Time,
    pub limits: ByteLimits,
    pub vendor: Vendor,
    pub store: Store,
    pub checks: Checks,
    /// The job in the node's memory, between requests.
    pub claimed: Option<Job>,
    pub in_flight: Option<InFlight>,
    pub unsaved: Effects,
    pub log: Vec<String>,
}
