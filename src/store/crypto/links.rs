//! The token in a link. It is sealed with the secret key, so any node honours it with nothing stored.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::SecretStore;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::links::{LINKS_PATH, Links};
use crate::domain::view::{JobView, Stamp};

/// What a link opens.
pub struct LinkTarget {
    pub tenant: String,
    pub job: JobId,
    pub run: u32,
    /// `None` for the result.
    pub part: Option<u32>,
}

impl SecretStore {
    /// Links to all the downloads of a job that has ended.
    pub fn links(&self, tenant: &str, job: &JobView, lifetime: Duration) -> Links {
        let expires_at = self.db.now().plus(lifetime.as_secs_f64());
        let link = |part: Option<u32>| {
            // A tuple is written without names, which keeps a message with thousands of links small.
            let token = self.sealer.seal(&(tenant, &job.id, job.run, part, expires_at));
            format!("{}{LINKS_PATH}{}", self.public_url, BASE64_URL_SAFE_NO_PAD.encode(token))
        };
        Links {
            result: job.response.is_some().then(|| link(None)),
            parts: (0..job.part_count.unwrap_or(0)).map(Some).map(link).collect(),
            expires_at: Stamp(expires_at),
        }
    }

    /// `None` if the token has expired or was altered.
    pub fn link_target(&self, token: &str) -> Option<LinkTarget> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (tenant, job, run, part, expires_at): (String, String, u32, Option<u32>, Time) =
            self.sealer.open(sealed).ok()?;
        let job = JobId::parse(&job)?;
        (self.db.now() < expires_at).then_some(LinkTarget { tenant, job, run, part })
    }
}
