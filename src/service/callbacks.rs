//! An upstream's own webhook, which brings a job's next poll forward.

use std::time::Instant;

use super::{Error, Service};
use crate::domain::job::callback::Callback;
use crate::store::IncomingCallback;

const UNKNOWN: Error = Error::NotFound("callback");

impl Service {
    /// `token` is the last segment of the job's `callback_url`.
    pub async fn call_back(&self, token: &str) -> Result<(), Error> {
        let (job, secret) = Callback::parse_token(token).ok_or(UNKNOWN)?;
        let tenant = self.callback_batcher.run(IncomingCallback { job, secret: secret.to_owned() }).await.1?;
        let is_known = tenant.is_some();
        let delay = crate::lock(&self.callback_pace).delay_for(tenant, Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if is_known { Ok(()) } else { Err(UNKNOWN) }
    }
}
