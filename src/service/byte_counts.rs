//! The latest count of each tenant's stored bytes.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Instant;

#[derive(Default)]
pub struct StoredBytes(pub Mutex<HashMap<String, ByteCount>>);

#[derive(Clone, Default)]
pub struct ByteCount {
    pub bytes: Arc<AtomicU64>,
    /// Locked while a count is under way.
    pub fresh_until: Arc<tokio::sync::Mutex<Option<Instant>>>,
}
