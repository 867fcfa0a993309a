//! A tenant's feed of events, as its readers see it.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::keywords::EventType;
use crate::domain::label::Label;

/// A place in a feed: the number of events before it. They are numbered in the order of their commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(pub i64);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The letter tells it from the cursor of a list.
        write!(f, "e{:016x}", self.0)
    }
}

/// Where a reader begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeedStart {
    Oldest,
    Now,
    After(Cursor),
}

impl FromStr for FeedStart {
    type Err = String;

    fn from_str(text: &str) -> Result<FeedStart, String> {
        let text = text.trim().to_ascii_lowercase();
        if text == "now" {
            return Ok(FeedStart::Now);
        }
        let cursor = text.strip_prefix('e').and_then(|digits| i64::from_str_radix(digits, 16).ok()).map(Cursor);
        let cursor = cursor.filter(|cursor| cursor.0 >= 0 && cursor.to_string() == text);
        cursor.map(FeedStart::After).ok_or_else(|| "must be `now`, an event's cursor, or a next_cursor".into())
    }
}

pub struct FeedEvent {
    /// The place just after it.
    pub cursor: Cursor,
    pub id: String,
    pub kind: EventType,
    pub at: Time,
    pub group: Option<String>,
    pub data: Box<RawValue>,
    /// Read from `data` when a filter first needs it.
    pub job: OnceLock<JobIdentity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobIdentity {
    id: String,
    labels: HashMap<String, String>,
}

/// An event must match every part that is given.
#[derive(Clone, Default)]
pub struct EventFilter {
    /// Any of these; all types if it is empty.
    pub types: Vec<EventType>,
    pub labels: Vec<Label>,
    pub group: Option<String>,
    pub job: Option<JobId>,
}

impl EventFilter {
    pub fn matches(&self, event: &FeedEvent) -> bool {
        let job = || event.job.get_or_init(|| serde_json::from_str(event.data.get()).unwrap_or_default());
        (self.types.is_empty() || self.types.contains(&event.kind))
            && (self.group.is_none() || self.group == event.group)
            && self.job.is_none_or(|id| JobId::parse(&job().id) == Some(id))
            && self.labels.iter().all(|label| job().labels.get(&label.name) == Some(&label.value))
    }
}

/// A page ends with the event that reaches either bound.
#[derive(Clone, Copy)]
pub struct PageSize {
    pub events: usize,
    pub bytes: usize,
}

impl PageSize {
    /// The first items that make a page, and whether they fill it.
    pub fn take<T>(self, items: impl IntoIterator<Item = T>, bytes_of: impl Fn(&T) -> usize) -> (Vec<T>, bool) {
        let mut taken = Vec::new();
        let mut bytes = 0;
        for item in items {
            bytes += bytes_of(&item);
            taken.push(item);
            if taken.len() >= self.events || bytes >= self.bytes {
                return (taken, true);
            }
        }
        (taken, false)
    }
}

pub struct FeedPage {
    /// Oldest first.
    pub events: Vec<Arc<FeedEvent>>,
    /// Past these events, and past those that the filter has skipped.
    pub next: Cursor,
    /// Nothing came after `next` when the page was read.
    pub is_last: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cursor_that_was_given_out_reads_back() {
        for cursor in [0, 26, i64::MAX].map(Cursor) {
            assert_eq!(format!(" {cursor} ").to_uppercase().parse(), Ok(FeedStart::After(cursor)));
        }
        for text in ["", "e", "26", "e1a", "000000000000001a", "e-00000000000001a", "effffffffffffffff"] {
            assert!(text.parse::<FeedStart>().is_err(), "{text}");
        }
    }
}
