//! The events of a job.

use super::Job;
use super::stage::Ended;
use crate::base::time::Time;
use crate::domain::keywords::EventType;
use crate::domain::view::{Event, JobView};

impl Event {
    /// A job ends once in each run.
    pub(super) fn ending(job: &Job, ended: &Ended) -> Event {
        Event {
            id: format!("msg_{}_{}", job.id.uuid().simple(), job.progress.run),
            kind: EventType::of(ended.state),
            at: ended.at,
            job: JobView::new(job.id, job.spec.public.clone(), &job.progress, ended.at),
        }
    }

    pub(super) fn progress(job: &Job, now: Time) -> Event {
        Event {
            id: format!("msg_{}_{}_{}", job.id.uuid().simple(), job.progress.run, now.0),
            kind: EventType::JobProgress,
            at: now,
            job: JobView::new(job.id, job.spec.public.clone(), &job.progress, now),
        }
    }
}
