//! Making the job's next request, within the node's memory.

use super::state::{JobRun, wait_for_memory};
use crate::domain::job::Task;
use crate::domain::spec::Outgoing;
use crate::threads;

impl JobRun<'_> {
    /// `None` if the request cannot be made, of which the job has then been told.
    pub async fn render(&mut self, task: Task) -> Option<Outgoing> {
        let now = self.runner.clock.now();
        let rendered = if self.compiled.job.may_learn_from_request(task) {
            self.run_job_code(0, |job| job.request(task, now)).await
        } else {
            let bytes = self.held_bytes();
            threads::run_job_code(&self.context.lane.0, bytes, || self.compiled.job.request(task, now)).await
        };
        let failure = match rendered {
            Ok(request) => return Some(request),
            Err(failure) => failure,
        };
        let job = &self.compiled.job;
        let phase = job.phase(task).as_str();
        tracing::warn!(job_id = %job.id, phase, reason = failure.message, "a request cannot be made");
        let effects = self.run_job_code(0, |job| job.abandon(task, failure.clone(), now)).await;
        self.unsaved.extend(effects);
        None
    }

    /// A body's size is known only once it is rendered. One that does not fit is dropped while the job waits.
    pub async fn render_within_budget(&mut self, task: Task) -> Option<Outgoing> {
        let request = self.render(task).await?;
        let total = self.held_bytes() + request.body_bytes();
        if self.memory.try_grow_to(total) {
            return Some(request);
        }
        drop(request);
        wait_for_memory(&mut self.memory, total, &mut self.slot).await;
        self.render(task).await
    }
}
