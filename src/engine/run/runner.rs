//! What all runs of jobs on a node share.

use std::sync::Arc;

use super::sender::Sender;
use crate::clock::Clock;
use crate::domain::durations::Forecast;
use crate::domain::job::Inputs;
use crate::engine::budget::memory::MemoryBudget;
use crate::engine::kinds::Kinds;
use crate::engine::lease::Lease;
use crate::engine::scheduler::SchedulerHandle;
use crate::engine::webhooks::deliverer::Deliverer;
use crate::metrics::Metrics;
use crate::store::{Batcher, JobWrite, ReplyRead, ResultRead, SpecRead, Store};

pub struct Runner {
    pub store: Arc<Store>,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub sender: Sender,
    pub memory: MemoryBudget,
    pub recorder: Batcher<JobWrite>,
    pub reply_reader: Batcher<ReplyRead>,
    pub spec_reader: Batcher<SpecRead>,
    pub result_reader: Batcher<ResultRead>,
    pub kinds: Arc<Kinds>,
    pub lease: Arc<Lease>,
    pub webhooks: SchedulerHandle<Deliverer>,
}

impl Runner {
    /// Gives a decision the real time and real randomness.
    pub(super) fn with_inputs<T>(&self, forecast: Option<&Forecast>, decide: impl FnOnce(&mut Inputs) -> T) -> T {
        decide(&mut Inputs { now: self.clock.now(), rng: &mut rand::rng(), limits: self.sender.limits, forecast })
    }
}
