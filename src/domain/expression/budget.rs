//! The one bound on an evaluation's time and memory.

use std::cell::Cell;

use super::eval::{Outcome, fail};

/// A unit is a byte made or read. Nothing is allocated without paying a unit a byte, so this bounds memory too.
const UNITS: usize = 64 << 20;

/// The price of visiting or storing one item of a list or map: more than its size in memory.
pub const ITEM: usize = 128;

pub struct Budget(Cell<usize>);

impl Budget {
    pub fn new() -> Budget {
        Budget(Cell::new(UNITS))
    }

    pub fn unlimited() -> Budget {
        Budget(Cell::new(usize::MAX))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn spend(&self, units: usize) -> Outcome<()> {
        let Some(left) = self.0.get().checked_sub(units) else {
            return fail("it passes the limit on time and memory; make it read or build less");
        };
        self.0.set(left);
        Ok(())
    }

    /// Pays for checking that text is UTF-8, which is far quicker for ASCII.
    pub fn decode(&self, text: &[u8]) -> Outcome<()> {
        self.spend(text.len() / if text.is_ascii() { 8 } else { 2 })
    }

    /// Pays for comparing or searching text, which is quicker than copying it and takes no memory.
    pub fn search(&self, bytes: usize) -> Outcome<()> {
        self.spend(bytes / 2)
    }
}
