//! What a filter or test is called with.

use bytes::Bytes;

use super::budget::Budget;
use super::data::Data;
use super::error::Evaluated;
use super::pattern::PaidPatterns;

/// The arguments of a call, one for each parameter, and what the evaluation lends it.
pub struct Args<'a> {
    pub values: &'a [Data],
    pub budget: &'a Budget,
    pub patterns: &'a PaidPatterns,
}

impl Args<'_> {
    /// An argument as text, paid for as read once. Undefined is empty.
    pub fn text(&self, index: usize) -> Evaluated<Bytes> {
        let text = self.values[index].printed(self.budget)?;
        self.budget.spend(text.len())?;
        Ok(text)
    }
}

pub fn or_else(value: Data, fallback: &Data) -> Data {
    if value.is_undefined() { fallback.clone() } else { value }
}
