//! The storage operations, each written once for both databases and named for what its caller wants. A folder has its
//! operations on a handle of its own, such as `store.jobs()`.

mod batcher;
mod blobs;
mod crypto;
mod db;
mod events;
mod jobs;
mod migrations;
mod notices;
mod open;
mod queue;
mod search;
#[cfg(test)]
pub mod tests;
mod upstreams;

use std::sync::Arc;

pub use self::batcher::{Batched, Batcher};
pub use self::blobs::ended_parts::FirstPartRead;
pub use self::blobs::files::FileDeletion;
pub use self::blobs::parts::{PartBytes, StoredPart};
pub use self::blobs::{Blob, BlobStore, BlobWriter, Chunk, SMALL_BYTES, Speed};
use self::crypto::SecretStore;
pub use self::crypto::keyring::SecretKeys;
pub use self::crypto::rekey::{RekeyProgress, rekey};
pub use self::crypto::seal::SecretKey;
pub use self::db::error::{OpenError, Result, StoreError};
use self::db::json::{from_json, to_json, to_raw_json};
pub use self::db::timeouts::Timeouts;
use self::db::transactions::Db;
use self::events::EventStore;
pub use self::events::deliveries::DeliveryWrite;
pub use self::events::feed::BadCursor;
pub use self::events::groups::NoPlace;
pub use self::events::stored::{ClaimedDelivery, StoredDelivery};
use self::jobs::JobStore;
pub use self::jobs::asks::IncomingCallback;
pub use self::jobs::change::Changed;
pub use self::jobs::codec::{COMPILED_SIZE_FACTOR, Loaded, SpecRead, StoredJob};
pub use self::jobs::read::FoundJob;
pub use self::jobs::record::{Fence, JobWrite};
pub use self::jobs::register::{Idempotency, NewJob, Registered, Registration};
pub use self::jobs::replies::ReplyRead;
pub use self::jobs::result::ResultRead;
pub use self::notices::{EndedJob, Notice, Notices};
pub use self::open::StoreSettings;
use self::queue::QueueStore;
pub use self::queue::claims::{Claim, ClaimOrder, Claimable, Claimed, Queue};
pub use self::queue::nodes::RELEASED_PER_COMMIT;
use self::search::SearchStore;
pub use self::search::filter::{Filter, Selection};
use self::upstreams::UpstreamStore;
pub use self::upstreams::state::UpstreamLoad;

pub struct Store {
    db: Arc<Db>,
    blobs: BlobStore,
    jobs: JobStore,
    queue: QueueStore,
    search: SearchStore,
    events: EventStore,
    upstreams: UpstreamStore,
    secrets: SecretStore,
    _file_lock: Option<std::fs::File>,
}

impl Store {
    pub fn blobs(&self) -> &BlobStore {
        &self.blobs
    }

    pub fn jobs(&self) -> &JobStore {
        &self.jobs
    }

    pub fn queue(&self) -> &QueueStore {
        &self.queue
    }

    pub fn search(&self) -> &SearchStore {
        &self.search
    }

    pub fn events(&self) -> &EventStore {
        &self.events
    }

    pub fn upstreams(&self) -> &UpstreamStore {
        &self.upstreams
    }

    pub fn secrets(&self) -> &SecretStore {
        &self.secrets
    }

    /// Whether writes have been succeeding.
    pub fn is_healthy(&self) -> bool {
        self.db.is_healthy()
    }

    pub async fn close(&self) {
        self.db.close().await;
    }
}
