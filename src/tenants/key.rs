//! API keys. Only their digests are kept.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// The SHA-256 of a key. Looking it up needs no constant time, since a digest's bytes say nothing about the key's.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    /// `None` for text that cannot be a key, because it could not be sent in a header.
    pub fn of(key: &str) -> Option<KeyDigest> {
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        digest(&SHA256, key.as_bytes()).as_ref().try_into().ok().map(KeyDigest)
    }

    pub fn from_hex(text: &str) -> Option<KeyDigest> {
        hex::FromHex::from_hex(text.trim()).ok().map(KeyDigest)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Write,
    Read,
    Metrics,
}

pub struct Key {
    pub digest: KeyDigest,
    pub tenant: Arc<str>,
    /// What the log calls it.
    pub name: Arc<str>,
    pub role: Role,
}

#[derive(Clone, Default)]
pub struct Keys(HashMap<KeyDigest, Arc<Key>>);

impl Keys {
    /// A key may be given twice only if it means the same both times.
    pub fn add(&mut self, key: Key) -> Result<(), String> {
        match self.0.get(&key.digest) {
            Some(known) if known.tenant != key.tenant => {
                Err(format!("has the key of another tenant, `{}`; give each its own", known.tenant))
            }
            Some(known) if known.role != key.role => {
                Err(format!("has the same key as `{}`, with another role; give each its own", known.name))
            }
            _ => {
                self.0.insert(key.digest, Arc::new(key));
                Ok(())
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&self, digest: &KeyDigest) -> Option<&Arc<Key>> {
        self.0.get(digest)
    }

    pub(super) fn tenants(&self) -> Vec<Arc<str>> {
        let names: BTreeSet<_> = self.0.values().map(|key| key.tenant.clone()).collect();
        names.into_iter().collect()
    }
}
