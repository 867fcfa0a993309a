//! Which lane a download waits in. An origin that the job does not trust, such as that of a signed link, has no part in
//! the limits of the job's API, so it has the lane of its own host.

use url::{Origin, Url};

use super::state::JobRun;
use crate::base::text::authority;
use crate::domain::job::Task;
use crate::domain::upstream::Lane;

/// `home` is the lane of the job's upstream.
pub fn lane_for(url: &Url, trusted: &[Origin], home: &Lane) -> Lane {
    if trusted.contains(&url.origin()) { home.clone() } else { Lane::new(home.tenant(), authority(url)) }
}

/// For jobs whose downloads need several lanes, any of which may be paused. It has no limits, as no upstream has its
/// name, and a run that begins in it asks each download's own lane for a slot.
fn lane_between_hosts(home: &Lane) -> Lane {
    Lane::new(home.tenant(), "")
}

impl JobRun<'_> {
    /// Chooses the one lane that the job's row waits in. Lanes that are known to be `closed` count only if all are.
    pub async fn choose_lane_of_next_download(&mut self, closed: &[Lane]) {
        let now = self.runner.clock.now();
        let mut downloads = Vec::new();
        for (key, due) in self.compiled.job.downloads().collect::<Vec<_>>() {
            // A request that cannot be made is reported when its turn comes.
            let lane = match self.run_job_code(0, |job| job.request(Task::Fetch(key), now)).await {
                Ok(request) => lane_for(&request.url, &request.trusted, &self.home),
                Err(_) => self.home.clone(),
            };
            downloads.push((due.max(now), lane));
        }
        let (held, free): (Vec<_>, Vec<_>) = downloads.into_iter().partition(|(_, lane)| closed.contains(lane));
        self.next_download = free.iter().min().or(held.iter().min()).map(|(due, lane)| {
            let is_only_lane = free.iter().all(|(_, other)| other == lane);
            (if is_only_lane { lane.clone() } else { lane_between_hosts(&self.home) }, *due)
        });
    }
}
