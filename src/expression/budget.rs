//! The bound on one evaluation's time and memory.

use std::cell::Cell;

use super::error::{Evaluated, fail};
use super::meter;

/// A unit is a byte made or read. Nothing is allocated without paying a unit a byte, so this bounds memory too.
const UNITS: usize = 64 << 20;

/// The price of visiting or storing one item of a list or map: more than its size in memory.
pub const ITEM: usize = 128;

pub struct Budget {
    left: Cell<usize>,
    /// Whether what is spent also counts toward the bounds in [`meter`].
    is_metered: bool,
}

impl Budget {
    pub fn new() -> Budget {
        Budget { left: Cell::new(UNITS), is_metered: true }
    }

    /// For printing a result, whose making has been paid for.
    pub fn unlimited() -> Budget {
        Budget { left: Cell::new(usize::MAX), is_metered: false }
    }

    pub fn left(&self) -> usize {
        self.left.get()
    }

    pub fn spend(&self, units: usize) -> Evaluated<()> {
        self.spend_without_time(units)?;
        if self.is_metered && !meter::count_time(units) { fail("it is not quick") } else { Ok(()) }
    }

    /// Pays for work that a cache may have spared, so that no result depends on what is in the cache.
    pub fn spend_without_time(&self, units: usize) -> Evaluated<()> {
        let Some(left) = self.left.get().checked_sub(units) else {
            return fail("it passes the limit on time and memory; make it read or build less");
        };
        self.left.set(left);
        if self.is_metered && !meter::count_evaluating(units) {
            return fail("the job's expressions together pass the limit on time; use fewer, or make them read less");
        }
        Ok(())
    }

    /// Pays for checking that text is UTF-8, which is far quicker for ASCII.
    pub fn decode(&self, text: &[u8]) -> Evaluated<()> {
        self.spend(text.len() / if text.is_ascii() { 8 } else { 2 })
    }

    /// Pays for comparing or searching text, which is quicker than copying it and takes no memory.
    pub fn search(&self, bytes: usize) -> Evaluated<()> {
        self.spend(bytes / 2)
    }
}
