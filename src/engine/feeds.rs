//! The latest events of each feed that someone waits on. They are read from the database once, for all its readers.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::domain::events::feed::{Cursor, EventFilter, FeedEvent, FeedPage, FeedStart, PageSize};
use crate::store::{Result, Store};

/// How often to look for the events of other nodes.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// In a flood, this lets events gather, so that readers are not woken for each commit.
const LEAST_INTERVAL: Duration = Duration::from_millis(5);
/// How much of a feed is kept. A reader who falls further behind reads from the database.
const KEPT: PageSize = PageSize { events: 2000, bytes: 2 << 20 };

/// The events from `start` to `end`.
#[derive(Default)]
pub struct Tail {
    start: Cursor,
    end: Cursor,
    events: VecDeque<Arc<FeedEvent>>,
    bytes: usize,
}

impl Tail {
    fn empty_at(cursor: Cursor) -> Tail {
        Tail { start: cursor, end: cursor, ..Tail::default() }
    }

    /// `None` if the events just after the cursor are not here.
    pub fn page(&self, after: Cursor, filter: &EventFilter, size: PageSize) -> Option<FeedPage> {
        if after < self.start {
            return None;
        }
        let unread = self.events.range(self.events.partition_point(|event| event.cursor <= after)..);
        let matching = unread.filter(|event| filter.matches(event)).cloned();
        let (events, is_full) = size.take(matching, |event| event.data.get().len());
        let next = events.last().filter(|_| is_full).map_or(self.end.max(after), |last| last.cursor);
        Some(FeedPage { events, next, is_last: next >= self.end })
    }

    fn extend(&mut self, page: FeedPage) {
        self.end = page.next;
        self.bytes += page.events.iter().map(|event| event.data.get().len()).sum::<usize>();
        self.events.extend(page.events);
        while (self.events.len() > KEPT.events || self.bytes > KEPT.bytes)
            && let Some(oldest) = self.events.pop_front()
        {
            self.start = oldest.cursor;
            self.bytes -= oldest.data.get().len();
        }
    }
}

#[derive(Default)]
pub struct Feeds {
    tails: Mutex<HashMap<Arc<str>, watch::Sender<Tail>>>,
    may_have_grown: Notify,
}

impl Feeds {
    /// `end` is where the caller has just seen the feed end. The tail follows from there, unless it already exists.
    pub fn subscribe(&self, tenant: &str, end: Cursor) -> watch::Receiver<Tail> {
        let mut tails = crate::lock(&self.tails);
        if let Some(tail) = tails.get(tenant) {
            return tail.subscribe();
        }
        let (sender, receiver) = watch::channel(Tail::empty_at(end));
        tails.insert(tenant.into(), sender);
        self.wake();
        receiver
    }

    /// Called when this node has committed events.
    pub fn wake(&self) {
        self.may_have_grown.notify_one();
    }

    pub async fn keep_following(self: Arc<Self>, store: Arc<Store>) {
        loop {
            if crate::lock(&self.tails).is_empty() {
                self.may_have_grown.notified().await;
            } else {
                timeout(CHECK_INTERVAL, self.may_have_grown.notified()).await.ok();
            }
            if let Err(error) = self.read_new_events(&store).await {
                tracing::debug!(%error, "cannot read new events");
            }
            sleep(LEAST_INTERVAL).await;
        }
    }

    async fn read_new_events(&self, store: &Store) -> Result<()> {
        let followed = {
            let mut tails = crate::lock(&self.tails);
            tails.retain(|_, tail| !tail.is_closed());
            tails.clone()
        };
        if followed.is_empty() {
            return Ok(());
        }
        let tenants: Vec<_> = followed.keys().cloned().collect();
        for (tenant, newest) in store.events().feed_ends(&tenants).await? {
            let tail = &followed[&*tenant];
            let end = tail.borrow().end;
            if newest <= end {
                continue;
            }
            // Half of what is kept, so that readers have the time of one more page to catch up.
            let size = PageSize { events: KEPT.events / 2, bytes: KEPT.bytes / 2 };
            match store.events().all_events(&tenant, FeedStart::After(end), size).await? {
                Ok(page) => tail.send_modify(|tail| tail.extend(page)),
                // Its readers then go to the database, which tells them that their cursors have expired.
                Err(_) => tail.send_modify(|tail| *tail = Tail::empty_at(newest)),
            }
            if tail.borrow().end < newest {
                self.wake();
            }
        }
        Ok(())
    }
}
