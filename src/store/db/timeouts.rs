//! How long polld waits for its database, and the database for polld.

use std::time::Duration;

use super::error::{Result, StoreError};

/// In bytes a second. A statement gets the time to carry its data over a link this slow.
const SLOWEST_LINK: f64 = 128.0 * 1024.0;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For the answer to a statement, and for a free connection.
    pub statement: Duration,
    /// For what takes no work: connecting, `BEGIN`, a heartbeat, and polld's next statement in a write.
    pub prompt: Duration,
}

impl Timeouts {
    pub fn new(statement: Duration) -> Timeouts {
        // Postgres refuses a timeout of more than 24 days.
        let statement = statement.min(Duration::from_hours(24));
        Timeouts { statement, prompt: statement.min(Duration::from_secs(5)) }
    }

    /// The time to add for carrying this much. It is zero for what a slow link carries promptly.
    pub(super) fn for_carrying(&self, bytes: usize) -> Duration {
        let time = Duration::from_secs_f64(bytes as f64 / SLOWEST_LINK);
        if time < self.prompt { Duration::ZERO } else { time }
    }
}

impl Default for Timeouts {
    fn default() -> Timeouts {
        Timeouts::new(Duration::from_secs(30))
    }
}

pub async fn within<T>(time_limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(time_limit, work).await {
        Ok(result) => result,
        Err(_) => Err(StoreError::Unavailable(format!("the database did not answer in {time_limit:.0?}").into())),
    }
}
