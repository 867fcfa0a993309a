//! Downloads that break off, or that polld has no room for. Neither uses up the retries of one that is getting on.

use super::AfterPage;
use super::hosts::host_of;
use crate::base::time::Time;
use crate::domain::http::answer::Exchange;
use crate::domain::job::progress::Retrying;
use crate::domain::job::stage::{DownloadKey, Fetching, OpenDownload, PartKey, Tries};
use crate::domain::job::{Effects, Job};
use crate::domain::verdict::judge::Judged;

/// In seconds. Between these, a download waits for a quarter as long as it has waited already.
const SHORTEST_WAIT_FOR_ROOM: f64 = 1.0;
const LONGEST_WAIT_FOR_ROOM: f64 = 30.0;

/// Where an open download stands, for whoever is to fetch it.
#[derive(Clone, Copy)]
pub struct DownloadStanding {
    pub key: PartKey,
    pub has_broken_off: bool,
    pub waits_for_room: bool,
}

impl Job {
    pub fn standing_of(&self, key: DownloadKey) -> DownloadStanding {
        let download = self.download(key);
        DownloadStanding {
            key: PartKey { download: key, page: download.map_or(0, |download| download.page) },
            has_broken_off: download.is_some_and(|download| download.furthest.is_some()),
            waits_for_room: download.is_some_and(|download| download.waits_since.is_some()),
        }
    }

    /// A try that got further than any before it is no failure in a row, so a file that always breaks off still ends.
    pub(super) fn note_break(
        fetching: &mut Fetching,
        download: &mut OpenDownload,
        exchange: &Exchange,
        judged: &mut Judged,
    ) {
        download.waits_since = None;
        let Some(kept) = exchange.kept_bytes else { return };
        if kept > 0 {
            judged.add(&format!("the first {kept} bytes are kept"));
        }
        if kept > download.furthest.unwrap_or(0) {
            (download.tries, download.first_tried) = (Tries::default(), None);
            fetching.note_working_host(host_of(&exchange.url));
        }
        download.furthest = download.furthest.max(Some(kept));
    }

    /// polld cannot store the download now. It waits for as long as that lasts, and its hour of retries starts anew.
    pub fn postpone_download(&mut self, key: DownloadKey, why: &str, now: Time) -> Effects {
        self.change(|job| {
            let Some((mut fetching, mut download)) = job.fetching().cloned().zip(job.download(key).cloned()) else {
                return;
            };
            let since = *download.waits_since.get_or_insert(now);
            download.due = now.plus((now.since(since) / 4.0).clamp(SHORTEST_WAIT_FOR_ROOM, LONGEST_WAIT_FOR_ROOM));
            (download.first_tried, download.has_fresh_link) = (None, false);
            fetching.failing_hosts.clear();
            // Links grow old meanwhile.
            fetching.has_fresh_links = false;
            job.progress.retrying = Some(Retrying { since, reason: format!("{why}, so the download waits") });
            job.continue_download(fetching, key, AfterPage::Continue(Box::new(download)), "", now);
        })
    }
}
