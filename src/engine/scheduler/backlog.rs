//! What waits in a lane, by priority, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;
use std::ops::{Index, IndexMut};

use super::gathering::SharingKey;
use super::messages::ClaimedRow;
use crate::base::time::Time;
use crate::domain::upstream::Priority;

/// While both wait, started work gets this many requests for each one that starts more.
pub const STARTED_PER_NEW: usize = 4;

/// Something that waits for a slot.
pub enum Waiter<Item, Requester> {
    Row(ClaimedRow, Item),
    /// A row that is running, and wants to send one more request.
    SlotRequest(i64, Requester),
    /// A turn of the gathering with this key.
    Shared(SharingKey),
}

/// A lane's rows of one priority. Each priority is claimed by itself, so a million rows of one never hide another's.
pub struct Tier<Item, Requester> {
    /// When the earliest unclaimed row is due, as far as this node knows.
    pub unclaimed_due: Option<Time>,
    /// The due times and keys of the rows that are parked.
    pub parked: BinaryHeap<Reverse<(Time, i64)>>,
    /// Rows that were parked, and are being read.
    pub reloading: usize,
    /// Rows that were claimed ahead of their time, and are not due yet.
    pub early: usize,
    pub ready: VecDeque<Waiter<Item, Requester>>,
}

impl<Item, Requester> Tier<Item, Requester> {
    fn new() -> Self {
        Tier { unclaimed_due: None, parked: BinaryHeap::new(), reloading: 0, early: 0, ready: VecDeque::new() }
    }

    pub fn parked_due(&self) -> Option<Time> {
        self.parked.peek().map(|Reverse((due, _))| *due)
    }

    /// When the earliest row that is not in memory is due.
    pub fn stored_due(&self) -> Option<Time> {
        self.unclaimed_due.into_iter().chain(self.parked_due()).min()
    }

    /// Whether that row is a parked one.
    pub fn is_parked_first(&self) -> bool {
        self.parked_due().is_some_and(|due| self.unclaimed_due.is_none_or(|unclaimed| due <= unclaimed))
    }
}

pub struct Backlog<Item, Requester> {
    tiers: [Tier<Item, Requester>; Priority::ALL.len()],
    /// The requests of started work since the last one that was not.
    started_in_a_row: usize,
    /// Of the two kinds of poll, the one that did not go last.
    next_poll: Priority,
}

impl<Item, Requester> Backlog<Item, Requester> {
    pub fn new() -> Self {
        Backlog { tiers: Priority::ALL.map(|_| Tier::new()), started_in_a_row: 0, next_poll: Priority::SharedPoll }
    }

    pub fn ready_count(&self) -> usize {
        self.tiers.iter().map(|tier| tier.ready.len()).sum()
    }

    pub fn earliest_unclaimed(&self) -> Option<Time> {
        self.tiers.iter().filter_map(|tier| tier.unclaimed_due).min()
    }

    pub fn earliest_stored(&self) -> Option<Time> {
        self.tiers.iter().filter_map(Tier::stored_due).min()
    }

    pub fn forget_unclaimed(&mut self) {
        self.tiers.iter_mut().for_each(|tier| tier.unclaimed_due = None);
    }

    /// The priority whose first waiter gets the next slot.
    pub fn whose_turn(&self) -> Option<Priority> {
        let mut waiting = Priority::ALL.into_iter().filter(|&priority| !self[priority].ready.is_empty());
        let most_urgent = match waiting.clone().next() {
            Some(Priority::Poll) if !self[self.next_poll].ready.is_empty() => Some(self.next_poll),
            first => first,
        };
        let is_turn_of_new_work = self.started_in_a_row >= STARTED_PER_NEW;
        waiting.find(|priority| is_turn_of_new_work && !priority.is_started_work()).or(most_urgent)
    }

    pub fn take_turn(&mut self, priority: Priority) -> Option<Waiter<Item, Requester>> {
        self.started_in_a_row = if priority.is_started_work() { self.started_in_a_row.saturating_add(1) } else { 0 };
        self.next_poll = match priority {
            Priority::Poll => Priority::SharedPoll,
            Priority::SharedPoll => Priority::Poll,
            _ => self.next_poll,
        };
        self[priority].ready.pop_front()
    }

    pub fn take_all_ready(&mut self) -> impl Iterator<Item = Waiter<Item, Requester>> {
        self.tiers.iter_mut().flat_map(|tier| mem::take(&mut tier.ready))
    }
}

impl<Item, Requester> Index<Priority> for Backlog<Item, Requester> {
    type Output = Tier<Item, Requester>;

    fn index(&self, priority: Priority) -> &Self::Output {
        &self.tiers[priority as usize]
    }
}

impl<Item, Requester> IndexMut<Priority> for Backlog<Item, Requester> {
    fn index_mut(&mut self, priority: Priority) -> &mut Self::Output {
        &mut self.tiers[priority as usize]
    }
}
