//! Which lane a download waits in. An origin that the job does not trust, such as that of a signed link, has no part in
//! the limits of the job's API, so it has the lane of its own host.

use url::{Origin, Url};

use super::job_run::JobRun;
use crate::domain::job::Task;
use crate::domain::text::authority;
use crate::domain::upstream::Lane;

/// `home` is the lane of the job's upstream.
pub fn lane_for(url: &Url, trusted: &[Origin], home: &Lane) -> Lane {
    if trusted.contains(&url.origin()) { home.clone() } else { Lane::new(home.tenant(), authority(url)) }
}

impl JobRun<'_> {
    /// A job's row waits in one lane, though its downloads may need several. It is that of the download which can go
    /// first, so one in a lane that is known to be `closed` is the last choice.
    pub async fn choose_lane_of_next_download(&mut self, closed: &[Lane]) {
        let now = self.runner.clock.now();
        let mut choices = Vec::new();
        for (key, due) in self.compiled.job.downloads().collect::<Vec<_>>() {
            // A request that cannot be made is reported when its turn comes.
            let lane = match self.run_job_code(0, |job| job.request(Task::Fetch(key), now)).await {
                Ok(request) => lane_for(&request.url, &request.trusted, &self.home),
                Err(_) => self.home.clone(),
            };
            let rank = (closed.contains(&lane), due.max(now), lane == self.home);
            choices.push((rank, lane));
            if rank == (false, now, false) {
                break;
            }
        }
        self.next_download = choices.into_iter().min().map(|((_, due, _), lane)| (lane, due));
    }
}
