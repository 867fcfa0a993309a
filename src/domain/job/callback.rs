//! The secret URL at which an upstream's own webhook can ask for a poll.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use serde::{Deserialize, Serialize};

use crate::base::id::JobId;

pub const CALLBACKS_PATH: &str = "/v1/callbacks/";

/// What the job's `callback_url` is made of, besides its id.
#[derive(Clone, Serialize, Deserialize)]
pub struct Callback {
    public_url: String,
    secret: String,
}

impl Callback {
    pub fn new(public_url: &str, secret: [u8; 16]) -> Callback {
        Callback { public_url: public_url.to_owned(), secret: hex::encode(secret) }
    }

    pub fn url(&self, job: JobId) -> String {
        format!("{}{CALLBACKS_PATH}{job}_{}", self.public_url, self.secret)
    }

    /// Splits the last segment of such a URL into the job and the secret.
    pub fn parse_token(token: &str) -> Option<(JobId, &str)> {
        let (job, secret) = token.split_once('_')?;
        Some((JobId::parse(job)?, secret))
    }

    pub fn has_secret(&self, secret: &str) -> bool {
        verify_slices_are_equal(self.secret.as_bytes(), secret.as_bytes()).is_ok()
    }
}
