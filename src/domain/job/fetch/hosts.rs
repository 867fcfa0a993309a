//! Gives a host that is down one hour for all of a job's downloads, and not an hour for each.

use url::Url;

use crate::base::text::authority;
use crate::base::time::Time;
use crate::domain::job::retry::RETRY_WINDOW;
use crate::domain::job::stage::{FailingHost, Fetching};
use crate::domain::keywords::{ErrorCode, Failure};

/// The list is written with every change of the job, so the oldest make way.
const MAX_FAILING_HOSTS: usize = 32;
/// Twice as many as are open at once: a run of broken files must not pass for a dead host before others were tried.
const LOSSES_OF_A_DEAD_HOST: u32 = 64;

/// The host and port of a URL as an exchange shows it.
pub fn host_of(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or_default()
}

impl Fetching {
    /// Gives the time after which no download from this host is retried.
    pub(super) fn note_failing_host(&mut self, host: &str, now: Time) -> Time {
        if let Some(failing) = self.failing_hosts.iter().find(|failing| failing.host == host) {
            return failing.since.plus(RETRY_WINDOW);
        }
        if self.failing_hosts.len() == MAX_FAILING_HOSTS {
            self.failing_hosts.remove(0);
        }
        self.failing_hosts.push(FailingHost { host: host.into(), since: now, timed_out: 0 });
        now.plus(RETRY_WINDOW)
    }

    pub(super) fn note_working_host(&mut self, host: &str) {
        self.failing_hosts.retain(|failing| failing.host != host);
    }

    pub(super) fn note_download_out_of_time(&mut self, host: &str) {
        self.failing_hosts.iter_mut().filter(|failing| failing.host == host).for_each(|failing| failing.timed_out += 1);
    }

    /// Fails if the host has been given up. Even one try for each of thousands of parts could take a day of timeouts.
    pub fn check_host(&self, url: &Url) -> Result<(), Failure> {
        let host = authority(url);
        match self
            .failing_hosts
            .iter()
            .any(|failing| failing.host == host && failing.timed_out >= LOSSES_OF_A_DEAD_HOST)
        {
            true => Err(ErrorCode::FetchFailed.because(format!("not tried, since every request to {host} has failed"))),
            false => Ok(()),
        }
    }
}
