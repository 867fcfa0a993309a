//! Claims rows shortly before they are due, and starts each on time, as far as slots and its lane's pace allow.
//!
//! The scheduler takes events and the time, and gives commands. It spawns no task and reads no clock, so the tests run
//! it on simulated time. Its [`Driver`] carries the commands out, and reports what came of them as further events.

mod backlog;
mod claim_plan;
mod driver;
mod gathering;
mod lane;
mod ledger;
mod messages;
mod parking;
mod serve;
mod state;
#[cfg(test)]
mod tests;
mod worker;

use std::time::Duration;

pub use self::driver::{Driver, DriverParts};
pub use self::messages::{AfterRun, SchedulerEvent};
pub use self::worker::{RequestSlot, RunContext, SchedulerHandle, Worker};

/// A lane with nothing due within this time is not kept in memory. The periodic discovery finds it again.
pub const HORIZON: Duration = Duration::from_secs(60);
