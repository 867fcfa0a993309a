//! Reading the feed of events, a page at a time or as a stream.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{Error, Service};
use crate::domain::events::feed::{Cursor, EventFilter, FeedEvent, FeedPage, FeedStart, PageSize};
use crate::engine::Tail;
use crate::tenants::{Permission, Principal};

const PAGE_BYTES: usize = 4 << 20;
/// Each stream holds one such page while its reader is slow, and there may be thousands of streams.
const STREAM_PAGE: PageSize = PageSize { events: 100, bytes: 32 << 10 };

pub struct EventQuery {
    pub start: FeedStart,
    pub filter: EventFilter,
    pub limit: usize,
}

/// One caller's way through the feed.
struct FeedReader {
    tenant: String,
    filter: EventFilter,
    size: PageSize,
    position: FeedStart,
    /// Set once the reader has come to the end of the feed.
    tail: Option<watch::Receiver<Tail>>,
}

impl FeedReader {
    fn new(caller: &Principal, query: EventQuery, size: PageSize) -> Result<FeedReader, Error> {
        let tenant = caller.tenant_for(Permission::Read)?.to_owned();
        Ok(FeedReader { tenant, filter: query.filter, size, position: query.start, tail: None })
    }

    async fn read(&mut self, service: &Service) -> Result<FeedPage, Error> {
        let from_memory = match (&mut self.tail, self.position) {
            (Some(tail), FeedStart::After(cursor)) => tail.borrow_and_update().page(cursor, &self.filter, self.size),
            _ => None,
        };
        let page = match from_memory {
            Some(page) => page,
            None => service.store.events().events(&self.tenant, self.position, &self.filter, self.size).await??,
        };
        self.position = FeedStart::After(page.next);
        Ok(page)
    }

    /// The next page that has events. It has none if the deadline passes or the node stops before there is one.
    async fn next_page(&mut self, service: &Service, deadline: Option<Instant>) -> Result<FeedPage, Error> {
        loop {
            let page = self.read(service).await?;
            if !page.events.is_empty() || page.is_last && !self.wait_for_more(service, page.next, deadline).await {
                return Ok(page);
            }
        }
    }

    /// False if the wait is over for good.
    async fn wait_for_more(&mut self, service: &Service, end: Cursor, deadline: Option<Instant>) -> bool {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return false;
        }
        let Some(tail) = &mut self.tail else {
            // The tail may already be further on, so it is read before the first wait.
            self.tail = Some(service.engine.feeds.subscribe(&self.tenant, end));
            return true;
        };
        let change = service.engine.stopping.run_until_cancelled(tail.changed());
        match deadline {
            Some(deadline) => matches!(timeout_at(deadline, change).await, Ok(Some(Ok(())))),
            None => matches!(change.await, Some(Ok(()))),
        }
    }
}

impl Service {
    /// Waits for up to `patience` until there is an event.
    pub async fn events(&self, caller: &Principal, query: EventQuery, patience: Duration) -> Result<FeedPage, Error> {
        let size = PageSize { events: query.limit, bytes: PAGE_BYTES };
        FeedReader::new(caller, query, size)?.next_page(self, Some(Instant::now() + patience)).await
    }

    /// Gives the place where the stream begins, and the stream.
    /// A bad cursor is refused at once. The stream ends when the node stops, or on any later error, of which the
    /// reader learns when it connects again.
    pub async fn event_stream(
        self: Arc<Self>,
        caller: &Principal,
        query: EventQuery,
    ) -> Result<(Cursor, impl Stream<Item = Arc<FeedEvent>> + use<>), Error> {
        let mut reader = FeedReader::new(caller, query, STREAM_PAGE)?;
        let first = reader.read(&self).await?;
        let start = first.events.first().map_or(first.next, |event| Cursor(event.cursor.0 - 1));
        let stopping = self.engine.stopping.clone().cancelled_owned();
        let later = stream::unfold((self, reader), |(service, mut reader)| async move {
            let page = reader.next_page(&service, None).await.ok().filter(|page| !page.events.is_empty())?;
            Some((stream::iter(page.events), (service, reader)))
        });
        Ok((start, stream::iter(first.events).chain(later.flatten()).take_until(stopping)))
    }
}
