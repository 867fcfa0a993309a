//! Passes what this node commits on to whichever part of the engine it concerns.

use std::sync::Arc;

use super::background::QueueWatch;
use super::feeds::Feeds;
use super::run::runner::Runner;
use super::scheduler::{SchedulerEvent, SchedulerHandle};
use super::waiters::Waiters;
use super::webhooks::deliverer::Deliverer;
use crate::domain::upstream::Priority;
use crate::domain::verdict::quote::without_quotes;
use crate::metrics::Metrics;
use crate::store::{ClaimedDelivery, EndedJob, Notice, Notices, Queue};

pub struct NoticeRouter {
    pub jobs: SchedulerHandle<Runner>,
    pub webhooks: SchedulerHandle<Deliverer>,
    pub waiters: Arc<Waiters>,
    pub feeds: Arc<Feeds>,
    pub queues: Arc<QueueWatch>,
    pub metrics: Arc<Metrics>,
}

impl NoticeRouter {
    pub async fn run(self, mut notices: Notices) {
        while let Some(batch) = notices.recv().await {
            batch.into_iter().for_each(|notice| self.route(notice));
        }
    }

    fn route(&self, notice: Notice) {
        match notice {
            Notice::JobDue(lane, priority, due) => self.jobs.send(SchedulerEvent::Due(lane, priority, due)),
            Notice::WebhookDue(lane, due) => self.webhooks.send(SchedulerEvent::Due(lane, Priority::WEBHOOK, due)),
            Notice::Revoked(Queue::Jobs, key, claim) => self.jobs.send(SchedulerEvent::Revoked(key, claim)),
            Notice::Revoked(Queue::Webhooks, key, claim) => self.webhooks.send(SchedulerEvent::Revoked(key, claim)),
            Notice::Asked(key, claim) => self.jobs.send(SchedulerEvent::Asked(key, claim)),
            Notice::Claimed(webhook) => {
                let ClaimedDelivery { lane, due, sender, stored } = *webhook;
                self.webhooks.send_claimed_row(lane, stored.key, due, stored, sender.claim, sender.epoch);
            }
            Notice::Registered(count) => _ = self.metrics.registered.inc_by(count as u64),
            Notice::EventsStored => self.feeds.wake(),
            Notice::Upstreams(upstreams) => self.jobs.send(SchedulerEvent::UpstreamsChanged(upstreams)),
            Notice::Queued(lane) => self.queues.note_queued(lane),
            Notice::Ended(job) => {
                self.report(&job);
                self.waiters.wake(job.id.key);
                self.queues.note_place_freed(job.lane.clone());
            }
        }
    }

    fn report(&self, EndedJob { id, lane, trace, began, view }: &EndedJob) {
        let code = view.error_code();
        self.metrics.traces.export_run(*trace, lane, *began, view);
        self.metrics.count_ending(lane, view.state, view.outcome, code);
        tracing::info!(
            job_id = %id,
            state = view.state.as_str(),
            code = code.map(|code| code.as_str()),
            reason = view.error.as_ref().map(|error| without_quotes(&error.message)),
            attempts = view.attempts,
            elapsed = view.elapsed,
            "job ended"
        );
    }
}
