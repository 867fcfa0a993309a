//! The storage operations, each written once for both databases and named for what its caller wants.

mod batcher;
mod blobs;
mod crypto;
mod db;
mod events;
mod jobs;
mod migrations;
mod open;
mod queue;
mod search;
#[cfg(test)]
mod tests;
mod upstreams;

use std::sync::Arc;

use tokio::sync::mpsc;

pub use self::batcher::{Batched, Batcher};
pub use self::blobs::files::{FileDeletion, FileWriter, StoredFile};
pub use self::blobs::parts::{PartWriter, StoredPart};
pub use self::crypto::keyring::SecretKeys;
pub use self::crypto::rekey::{RekeyProgress, rekey};
pub use self::crypto::seal::SecretKey;
pub use self::db::error::{OpenError, Result, StoreError};
pub use self::db::timeouts::Timeouts;
pub use self::events::deliveries::{DeliveryWrite, StoredDelivery};
pub use self::events::feed::BadCursor;
pub use self::events::groups::NoPlace;
pub use self::events::outbox::ClaimedDelivery;
pub use self::jobs::asks::IncomingCallback;
pub use self::jobs::change::Changed;
pub use self::jobs::codec::{Loaded, SpecRead, StoredJob};
pub use self::jobs::read::Found;
pub use self::jobs::record::{EndedJob, Fence, JobWrite};
pub use self::jobs::register::{Idempotency, NewJob, Registered, Registration};
pub use self::jobs::replies::ReplyRead;
pub use self::jobs::result::ResultRead;
pub use self::open::Settings;
pub use self::queue::claims::{Claim, ClaimOrder, Claimable, Claimed, Queue};
pub use self::search::filter::{Filter, Selection};
pub use self::upstreams::state::UpstreamLoad;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::metrics::Metrics;
use crate::tenants::Tenants;

/// Something that this node has just committed. But for `Claimed`, notices only save time: the background services find
/// the same things.
pub enum Notice {
    JobDue(Lane, Priority, Time),
    WebhookDue(Lane, Time),
    /// The claim on this row, which may be this node's, is void.
    Revoked(Queue, i64, Claim),
    /// This node is to send the webhook, or give the claim back.
    Claimed(Box<ClaimedDelivery>),
    Ended(Arc<EndedJob>),
    /// Some job of this lane waits for a place under `max_active_jobs`.
    Queued(Lane),
    /// Some feed has new events.
    EventsStored,
    Upstreams(Vec<Upstream>),
}

pub type Notices = mpsc::UnboundedReceiver<Vec<Notice>>;

pub struct Store {
    db: db::transactions::Db,
    sealer: crypto::seal::Sealer,
    plans: jobs::plans::PlanCache,
    tenants: Arc<Tenants>,
    clock: Clock,
    metrics: Arc<Metrics>,
    notices: mpsc::UnboundedSender<Vec<Notice>>,
    public_url: String,
    _file_lock: Option<std::fs::File>,
}

impl Store {
    /// Whether writes have been succeeding.
    pub fn is_healthy(&self) -> bool {
        self.db.is_healthy()
    }

    pub async fn close(&self) {
        self.db.close().await;
    }

    fn announce(&self, notices: Vec<Notice>) {
        if !notices.is_empty() {
            self.notices.send(notices).ok();
        }
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have string keys")
}

fn to_raw_json(value: &impl serde::Serialize) -> Box<serde_json::value::RawValue> {
    serde_json::value::to_raw_value(value).expect("stored types have string keys")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| StoreError::rejected(format!("a stored value is unreadable: {error}")))
}
