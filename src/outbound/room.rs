//! Bounds the memory that large replies take at once, with a share for each tenant and upstream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::domain::upstream::Lane;

const LANE_KIB: u32 = 48 << 10;
const TENANT_KIB: u32 = 96 << 10;
const ALL_KIB: u32 = 144 << 10;

/// Held for as long as the bytes are in memory.
#[derive(Default)]
pub struct Room(Vec<OwnedSemaphorePermit>);

impl Room {
    /// What may be held without asking.
    pub const FREE_BYTES: u64 = 128 * 1024;

    pub fn is_reserved(&self) -> bool {
        !self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Rooms(Mutex<HashMap<String, Weak<Semaphore>>>);

impl Rooms {
    /// Whoever holds a room must not ask the same `Rooms` for another: two such holders could wait on each other.
    pub async fn reserve(&self, lane: &Lane, bytes: u64) -> Room {
        let mut room = Room::default();
        if bytes > Room::FREE_BYTES {
            let kib = (bytes >> 10).min(LANE_KIB.into()) as u32;
            for (name, size) in [(&*lane.0, LANE_KIB), (lane.tenant(), TENANT_KIB), ("", ALL_KIB)] {
                room.0.extend(self.share(name, size).acquire_many_owned(kib).await);
            }
        }
        room
    }

    pub fn is_used_up(&self, lane: &Lane) -> bool {
        let share = crate::lock(&self.0).get(&*lane.0).and_then(Weak::upgrade);
        share.is_some_and(|share| share.available_permits() == 0)
    }

    fn share(&self, name: &str, kib: u32) -> Arc<Semaphore> {
        let mut shares = crate::lock(&self.0);
        shares.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(kib as usize));
            shares.insert(name.to_owned(), Arc::downgrade(&share));
            share
        })
    }
}
