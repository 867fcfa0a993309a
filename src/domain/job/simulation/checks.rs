//! What must hold whatever happens to a job.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use serde_json::Value;

use super::store::Store;
use super::vendor::Vendor;
use crate::domain::job::progress::Progress;
use crate::domain::keywords::State;
use crate::domain::spec::Outgoing;

const SUCCESS_AFTER_RESUME: &str = "a success after a resume";
const SUCCESS_OF_OTHER_WORK: &str = "a success of other work";
const NEW_FILE: &str = "a resume with a new file";
const PARTS_LEFT: &str = "parts that a run without a verdict left";
const NEW_ORIGIN: &str = "a request to a new origin";
const SUCCESS_AFTER_RERUN: &str = "a success after a rerun";
const RERUN_OF_NAMED_WORK: &str = "a rerun of work that a resume had named";
pub const JOINED_DOWNLOAD: &str = "a download that went on from where it broke off";
pub const POSTPONED_DOWNLOAD: &str = "a download that there was no room for";
/// The cases that a run of many seeds must reach.
pub const CASES: [&str; 9] = [
    SUCCESS_AFTER_RERUN,
    RERUN_OF_NAMED_WORK,
    JOINED_DOWNLOAD,
    POSTPONED_DOWNLOAD,
    SUCCESS_AFTER_RESUME,
    SUCCESS_OF_OTHER_WORK,
    NEW_FILE,
    PARTS_LEFT,
    NEW_ORIGIN,
];

/// What callers could get when the job last ended.
#[derive(Default)]
struct Ending {
    rows: Vec<String>,
    /// The result, if it gave a verdict in this run or an earlier one.
    verdict: Option<Bytes>,
}

pub struct Checks {
    pub state: State,
    pub reached: BTreeSet<&'static str>,
    /// The work that the caller has named, if any.
    named: Option<usize>,
    has_changed_work: bool,
    new_file: Option<String>,
    earlier: Ending,
}

fn parse(body: &Bytes) -> Value {
    serde_json::from_slice(body).unwrap()
}

fn work_of(row: &str) -> usize {
    row.split_once(':').unwrap().0.parse().unwrap()
}

impl Checks {
    pub fn new(named: Option<usize>) -> Checks {
        let (reached, earlier) = (BTreeSet::new(), Ending::default());
        Checks { state: State::Submitting, reached, named, has_changed_work: false, new_file: None, earlier }
    }

    pub fn named_work(&self, vendor: &Vendor) -> Option<usize> {
        self.named.or(vendor.started.first().copied())
    }

    pub fn note_resume(&mut self, named: Option<usize>, new_file: Option<&str>, vendor: &Vendor) {
        self.has_changed_work |= named.is_some() && named != self.named_work(vendor);
        self.reach(NEW_FILE, new_file.is_some());
        self.named = named.or(self.named);
        self.new_file = new_file.map(String::from).or(self.new_file.take());
    }

    pub fn note_rerun(&mut self, new_file: Option<&str>) {
        self.reach(RERUN_OF_NAMED_WORK, self.named.is_some());
        self.named = None;
        self.has_changed_work = false;
        self.new_file = new_file.map(String::from).or(self.new_file.take());
    }

    /// The resume that adds the origin `N.b.example` may give `key-N`, so no lower key is for it.
    pub fn before_arrival(&mut self, request: &Outgoing) {
        let Some(added) = request.url.host_str().unwrap().strip_suffix(".b.example") else { return };
        self.reached.insert(NEW_ORIGIN);
        let key = request.headers["x-key"].to_str().unwrap().trim_start_matches("key-");
        assert!(key.parse::<u32>().unwrap() >= added.parse().unwrap(), "a stored secret went to {}", request.url);
    }

    pub fn after_write(&mut self, progress: &Progress, store: &Store, vendor: &Vendor) {
        let has_just_ended = progress.state().has_ended() && !self.state.has_ended();
        self.state = progress.state();
        assert_eq!(store.parts().count(), progress.part_count() as usize, "the parts are miscounted");
        assert_eq!(store.endings.len() as u32, progress.run - u32::from(!self.state.has_ended()), "a run ends once");
        if !has_just_ended {
            return;
        }
        let rows: Vec<String> = store.parts().map(|part| parse(part)["rows"][0].as_str().unwrap().into()).collect();
        let result = store.result(progress);
        assert_eq!(rows.iter().collect::<HashSet<_>>().len(), rows.len(), "a row is doubled: {rows:?}");
        assert!(rows.iter().all(|row| work_of(row) == work_of(&rows[0])), "works are mixed: {rows:?}");
        assert!(!store.has_parts_set_aside(), "parts that nobody can get are left behind");
        if progress.outcome().is_some() {
            self.check_verdict(progress, &rows, result.as_ref().unwrap(), vendor);
            self.earlier.verdict = result;
        } else {
            assert!(self.earlier.rows.iter().all(|row| rows.contains(row)), "{:?} became {rows:?}", self.earlier.rows);
            assert!(self.earlier.verdict.is_none() || self.earlier.verdict == result, "the earlier result is lost");
            self.reach(PARTS_LEFT, !self.earlier.rows.is_empty());
        }
        self.earlier.rows = rows;
    }

    fn check_verdict(&mut self, progress: &Progress, rows: &[String], result: &Bytes, vendor: &Vendor) {
        let work = self.named_work(vendor).expect("a verdict is about some work");
        assert_eq!(parse(result)["work"], work, "the verdict is that of other work");
        assert!(progress.remote_id().is_none_or(|id| id == work.to_string()), "remote_id is that of other work");
        assert!(rows.iter().all(|row| work_of(row) == work), "the parts are those of other work: {rows:?}");
        let earlier = self.earlier.rows.iter().filter(|row| work_of(row) == work);
        assert!(rows.len() >= earlier.count(), "{:?} shrank to {rows:?}", self.earlier.rows);
        if self.state != State::Succeeded {
            return;
        }
        assert_eq!(rows, vendor.true_rows(work), "a success lacks the vendor's rows, once and in order");
        if let Some((given, used)) = self.new_file.as_ref().zip(vendor.works[work].input.as_ref()) {
            assert_eq!(given, used, "the work was started with a file that the job no longer names");
        }
        self.reach(SUCCESS_AFTER_RESUME, progress.run > progress.latest_rerun.unwrap_or(1));
        self.reach(SUCCESS_AFTER_RERUN, progress.latest_rerun.is_some());
        self.reach(SUCCESS_OF_OTHER_WORK, self.has_changed_work);
    }

    fn reach(&mut self, case: &'static str, is_reached: bool) {
        self.reached.extend(is_reached.then_some(case));
    }

    pub fn at_rest(&self, progress: &Progress, store: &Store, vendor: &Vendor) {
        assert!(progress.ended().is_some(), "the job has nothing to do, and has not ended");
        vendor.assert_started_once();
        assert_eq!(store.endings.iter().collect::<HashSet<_>>().len() as u32, progress.run, "endings share an id");
    }
}
