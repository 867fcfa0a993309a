//! The storage operations, each written once for both databases and named for what its caller wants.

mod asks;
mod batcher;
mod change;
mod claims;
mod codec;
mod db;
mod deliveries;
mod erase;
mod error;
mod events;
mod expiry;
mod feed;
mod files;
mod filter;
mod groups;
mod job_events;
mod keyring;
mod kinds;
mod limits;
mod list;
mod lookup;
mod migrations;
mod nodes;
mod open;
mod outbox;
mod parts;
mod pool;
mod postgres;
mod postgres_url;
mod progress_events;
mod queue;
mod quota;
mod read;
mod record;
mod register;
mod rekey;
mod replies;
mod row;
mod seal;
mod secrets;
mod sql;
mod sqlite;
#[cfg(test)]
mod tests;
mod timeouts;
mod turns;
mod upstreams;

use std::sync::Arc;

use tokio::sync::mpsc;

pub use self::asks::IncomingCallback;
pub use self::batcher::{Batched, Batcher};
pub use self::change::Changed;
pub use self::claims::{Claim, ClaimOrder, Claimable, Claimed, Queue};
pub use self::codec::{Loaded, StoredJob};
pub use self::deliveries::{DeliveryRecord, DeliveryWrite, StoredDelivery};
pub use self::error::{OpenError, Result, StoreError};
pub use self::feed::BadCursor;
pub use self::files::{FileDeletion, FileWriter, StoredFile};
pub use self::filter::{Filter, Selection};
pub use self::groups::NoPlace;
pub use self::keyring::SecretKeys;
pub use self::open::Settings;
pub use self::outbox::ClaimedDelivery;
pub use self::parts::{PartWriter, StoredPart};
pub use self::read::Found;
pub use self::record::{EndedJob, Fence, JobWrite};
pub use self::register::{Idempotency, NewJob, Registered, Registration};
pub use self::rekey::{RekeyProgress, rekey};
pub use self::replies::ReplyRead;
pub use self::seal::SecretKey;
pub use self::timeouts::Timeouts;
pub use self::upstreams::UpstreamLoad;
use crate::clock::Clock;
use crate::domain::time::Time;
use crate::domain::upstream::{Lane, Priority, Upstream};
use crate::metrics::Metrics;
use crate::tenants::Tenants;

/// The form of stored specs, progress and deliveries. A node leaves rows of a later version unclaimed.
const VERSION: i64 = 2;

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
    db: db::Db,
    sealer: seal::Sealer,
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
