//! The tasks extension. A task is a job, under the job's own id.

use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, DetailedTask, ErrorData, GetTaskResult, JsonObject, TASKS_EXTENSION_ID, Task, TaskPayload,
    TaskStatus,
};
use serde_json::json;

use super::message::Call;
use super::{Agent, object, protocol_error};
use crate::base::id::JobId;
use crate::domain::keywords::ErrorCode;
use crate::domain::view::JobView;
use crate::service::NO_SUCH_JOB;

impl Agent<'_> {
    pub(super) async fn task_job(&self, call: &Call) -> Result<(JobId, JobView), ErrorData> {
        if !call.declares_tasks() {
            let mut needed = ClientCapabilities::default();
            needed.extensions = Some([(TASKS_EXTENSION_ID.to_owned(), JsonObject::new())].into());
            return Err(ErrorData::missing_required_client_capability(needed));
        }
        let id = JobId::parse(&call.text("taskId")?).ok_or_else(|| protocol_error(NO_SUCH_JOB))?;
        Ok((id, self.service.job(self.caller, id, Duration::ZERO).await.map_err(protocol_error)?))
    }

    pub(super) async fn get_task(&self, call: &Call) -> Result<GetTaskResult, ErrorData> {
        let (id, job) = self.task_job(call).await?;
        let task = task(&job);
        let payload = match task.status {
            TaskStatus::Working => TaskPayload::Working,
            TaskStatus::Cancelled => TaskPayload::Cancelled,
            _ => {
                let result = self.result_of(id, &job).await.map_err(protocol_error)?;
                TaskPayload::Completed { result: object(json!(result)) }
            }
        };
        Ok(GetTaskResult::new(DetailedTask::new(task, payload)))
    }

    pub(super) async fn cancel_task(&self, call: &Call) -> Result<(), ErrorData> {
        let (id, job) = self.task_job(call).await?;
        // The extension lets no task leave its ending.
        if job.state.has_ended() { Ok(()) } else { self.cancel(id).await.map_err(protocol_error) }
    }
}

/// The extension keeps `failed` for faults of the protocol, so a job that failed is a task that has completed.
pub fn task(job: &JobView) -> Task {
    let status = match job.error_code() {
        _ if !job.state.has_ended() => TaskStatus::Working,
        Some(ErrorCode::CanceledByClient) => TaskStatus::Cancelled,
        _ => TaskStatus::Completed,
    };
    let updated_at = job.finished_at.unwrap_or(job.created_at);
    // A tenth of the time so far, which delays no result by much.
    let interval_ms = (job.elapsed * 100.0).clamp(500.0, 10_000.0);
    Task::new(job.id.to_string(), status, job.created_at.0.to_string(), updated_at.0.to_string())
        .with_status_message(job.last_status.clone().unwrap_or_else(|| job.state.to_string()))
        .with_poll_interval_ms(interval_ms as u64)
}
