//! Dashboard sessions.
//!
//! A session is a key's digest and an expiry, sealed with the secret key. So any node honours it with nothing stored,
//! it ends when its key is removed, and the `sha256` in a tenants file is not enough to make one.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::Service;
use crate::base::time::Time;
use crate::tenants::{Key, KeyDigest, Principal};

#[derive(Serialize, Deserialize)]
struct Session {
    key_digest: KeyDigest,
    expires_at: Time,
}

impl Service {
    /// Gives the token that a browser keeps in place of the key.
    pub fn open_session(&self, key: &Key, lifetime: Duration) -> String {
        let session = Session { key_digest: key.digest, expires_at: self.clock.now().plus(lifetime.as_secs_f64()) };
        BASE64_URL_SAFE_NO_PAD.encode(self.store.secrets().seal_token(&session))
    }

    pub fn session_holder(&self, token: &str) -> Option<Principal> {
        let session: Session = self.store.secrets().open_token(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?)?;
        self.tenants.principal(&session.key_digest).filter(|_| session.expires_at > self.clock.now())
    }
}
