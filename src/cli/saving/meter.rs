//! Counts the bytes that a command saves, for its progress bar.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use crate::cli::console::describe_transfer;

/// Files that come quicker than this would only make a rate flicker.
const SHOWN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Meter {
    pub saved: Cell<u64>,
    /// What is still to come of the files that are under way.
    awaited: Cell<u64>,
    /// When the first of those began, and how much was saved by then.
    busy_since: Cell<Option<(Instant, u64)>>,
}

/// One reply's share of the bytes that are awaited.
pub struct Metered<'a> {
    meter: &'a Meter,
    awaited: u64,
}

impl Meter {
    pub fn expect(&self, bytes: u64) -> Metered<'_> {
        if self.awaited.replace(self.awaited.get() + bytes) == 0 {
            self.busy_since.set(Some((Instant::now(), self.saved.get())));
        }
        Metered { meter: self, awaited: bytes }
    }

    pub fn describe(&self, now: Instant) -> String {
        let (saved, awaited) = (self.saved.get(), self.awaited.get());
        match self.busy_since.get().filter(|(since, _)| awaited > 0 && now - *since >= SHOWN_AFTER) {
            Some((since, saved_then)) => {
                let per_second = (saved - saved_then) as f64 / (now - since).as_secs_f64();
                describe_transfer(saved, Some(saved + awaited), per_second as u64)
            }
            None => HumanBytes(saved).to_string(),
        }
    }
}

impl Metered<'_> {
    pub fn add(&mut self, bytes: u64) {
        let expected = bytes.min(self.awaited);
        self.awaited -= expected;
        self.meter.awaited.update(|awaited| awaited - expected);
        self.meter.saved.update(|saved| saved + bytes);
    }
}

impl Drop for Metered<'_> {
    fn drop(&mut self) {
        self.meter.awaited.update(|awaited| awaited - self.awaited);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_that_of_the_files_under_way() {
        let meter = Meter::default();
        let mut file = meter.expect(100 << 20);
        let began = meter.busy_since.get().unwrap().0;
        file.add(20 << 20);
        assert_eq!(meter.describe(began), "20.00 MiB");
        let later = began + Duration::from_secs(2);
        assert_eq!(meter.describe(later), "20.00 MiB of 100.00 MiB, 10.00 MiB/s, 8s left");
        drop(file);
        assert_eq!(meter.describe(later), "20.00 MiB");
    }
}
