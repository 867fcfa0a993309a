//! From a request to its reply.
//!
//! All that may take time comes before the slot is confirmed, so that a rate or a pause holds at the moment when the
//! request leaves.

use std::time::Duration;

use super::runner::Runner;
use super::save::store_late_outcome;
use super::sender::Attachments;
use super::state::{Interruption, JobRun};
use crate::base::time::Time;
use crate::domain::http::answer::{Exchange, Fault};
use crate::domain::job::Task;
use crate::domain::spec::Outgoing;
use crate::engine::budget::memory::{MemoryPermit, MemoryUse};
use crate::engine::scheduler::RequestSlot;
use crate::store::Fence;

/// After a longer wait, a lane with a rate may make the job queue for a new slot.
const SHORT_WAIT: Duration = Duration::from_millis(50);

/// The right to send a request now.
pub struct Departure {
    pub slot: RequestSlot<Runner>,
    pub at: Time,
}

impl JobRun<'_> {
    /// The request's credential and files. If it must not or cannot be sent, gives the exchange that says why.
    pub async fn gather_attachments(&self, task: Task, request: &Outgoing) -> Result<Attachments, Box<Exchange>> {
        let unsent = |at, fault| Box::new(Exchange::new(request, at, Err(fault)));
        if let Some(sent_at) = self.interrupted_send(task) {
            let why = "polld stopped, or lost its claim, while the request was under way";
            return Err(unsent(sent_at, Fault::Broken(why.into())));
        }
        let gathered =
            self.runner.sender.attachments(self.context.lane.tenant(), &self.compiled.job.spec, request).await;
        gathered.map_err(|fault| unsent(self.runner.clock.now(), fault))
    }

    /// `None` if the request may not leave after all.
    pub async fn wait_for_departure(
        &mut self,
        task: Task,
        request: &Outgoing,
    ) -> Result<Option<Departure>, Interruption> {
        if request.goes_at_most_once {
            return Box::pin(self.store_intent_and_confirm(task, request)).await;
        }
        Ok(self.confirm_slot().await.map(|slot| Departure { slot, at: self.runner.clock.now() }))
    }

    /// Gives the memory that the reply takes, too.
    pub async fn send(&self, request: &Outgoing, attachments: &Attachments, at: Time) -> (Exchange, MemoryPermit) {
        let lane = &self.context.lane;
        let mut reply_memory = self.runner.memory.permit(lane, MemoryUse::Reply);
        let result = self.runner.sender.exchange(lane.tenant(), request, attachments, &mut reply_memory).await;
        (Exchange::new(request, at, result), reply_memory)
    }

    /// When an earlier run sent this very request, if it never recorded what came of it.
    fn interrupted_send(&self, task: Task) -> Option<Time> {
        self.compiled.job.progress.start.sending.in_flight_since().filter(|_| matches!(task, Task::Start(_)))
    }

    /// A slot with which a request may leave now. `None` if the lane is paused, the claim is void or the node is stopping.
    async fn confirm_slot(&mut self) -> Option<RequestSlot<Runner>> {
        let slot = match self.slot.take() {
            Some(slot) => slot,
            None => self.context.request_slot(self.context.lane.clone(), self.context.row.priority).await.ok()?,
        };
        slot.confirm().await
    }

    /// For a request that may go at most once. Gives its slot and the time in the stored intent, or `None` if it has
    /// got no slot and no intent stands.
    async fn store_intent_and_confirm(
        &mut self,
        task: Task,
        request: &Outgoing,
    ) -> Result<Option<Departure>, Interruption> {
        // While the intent stands, a crash leaves the request in doubt. Any queueing for a slot therefore comes first.
        if self.slot.is_none() || self.began.elapsed() > SHORT_WAIT {
            let Some(slot) = self.confirm_slot().await else { return Ok(None) };
            self.slot = Some(slot);
        }
        let intended_at = self.runner.clock.now();
        self.compiled.job.begin_sending(intended_at);
        self.save(Fence::KeepClaim, None).await?;
        if let Some(slot) = self.confirm_slot().await {
            return Ok(Some(Departure { slot, at: intended_at }));
        }
        self.compiled.job.withdraw_sending();
        let withdrawn = self.save(Fence::KeepClaim, None).await;
        if withdrawn.is_err() {
            let unsent = Err(Fault::NotConnected("the job changed hands before the request was sent".into()));
            store_late_outcome(self.runner, self.context, task, &Exchange::new(request, intended_at, unsent)).await;
        }
        withdrawn.map(|()| None)
    }
}
