//! Watches a job from inside the process.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::view::StepView;
use crate::formats::json::Json;
use crate::service::{Error, JobDetails, NO_SUCH_JOB, Service};
use crate::tenants::Principal;

const LEAST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Follower<'a> {
    pub service: &'a Service,
    pub id: JobId,
    pub caller: Principal,
    step_count: i64,
    seen: SeenSteps,
}

/// Steps cannot be told by their place: old ones are dropped, and parallel fetches land out of order.
#[derive(Default)]
pub struct SeenSteps(HashMap<(Option<Time>, String), usize>);

impl SeenSteps {
    /// Leaves in a job's whole history the steps that the last call did not have.
    pub fn keep_new<T>(&mut self, history: &mut Vec<T>, step_in: impl Fn(&T) -> &StepView) {
        let earlier = std::mem::take(&mut self.0);
        history.retain(|item| {
            let step = step_in(item);
            let key = (step.at.map(|at| at.0), step.url.clone());
            let known = earlier.get(&key).copied().unwrap_or(0);
            let count = self.0.entry(key).or_default();
            *count += 1;
            *count > known
        });
    }
}

impl<'a> Follower<'a> {
    pub async fn register(service: &'a Service, caller: Principal, job: &impl serde::Serialize) -> Result<Self, Error> {
        let json = serde_json::to_vec(job).ok().and_then(|text| Json::parse(text.into()));
        let json = json.expect("a job is written as JSON no deeper than it was read");
        let admitted = service.register(&caller, vec![(json, None)], None, None).await?.pop().ok_or(NO_SUCH_JOB)??;
        Ok(Follower { service, id: admitted.view.id, caller, step_count: 0, seen: SeenSteps::default() })
    }

    /// The job as it is now, and the steps that it has made since the last look.
    pub async fn look(&mut self) -> Result<(JobDetails, Vec<StepView>), Error> {
        let job = self.service.details(&self.caller, self.id).await?;
        if job.step_count == self.step_count {
            return Ok((job, Vec::new()));
        }
        let history = self.service.history(&self.caller, self.id).await?;
        let mut steps: Vec<_> = history.into_iter().map(StepView::from).collect();
        self.seen.keep_new(&mut steps, |step| step);
        self.step_count = job.step_count;
        Ok((job, steps))
    }

    /// Sleeps until another look is worth taking.
    pub async fn pause(&self, job: &JobDetails) {
        let until_due = job.due.map_or(Duration::ZERO, |due| self.service.clock.until(due));
        tokio::time::sleep(until_due.clamp(LEAST_PAUSE, LONGEST_PAUSE)).await;
    }
}
