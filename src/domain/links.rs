//! Links: URLs that open one download of an ended job, with no key and for a limited time.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Invalid, objects, require};
use super::view::Stamp;

/// What follows it in a path is a secret.
pub const LINKS_PATH: &str = "/v1/links/";
pub const LONGEST_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const DEFAULT_LIFE: Duration = Duration::from_secs(3600);

/// How long the links are to last.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct LinksRequest {
    /// In seconds. Default 3600.
    #[schema(minimum = 1, maximum = 604_800)]
    expires_in: Option<f64>,
}

objects!(LinksRequest);

impl LinksRequest {
    pub fn lifetime(&self) -> Result<Duration, Invalid> {
        let Some(seconds) = self.expires_in else { return Ok(DEFAULT_LIFE) };
        let fits = (1.0..=LONGEST_LIFE.as_secs_f64()).contains(&seconds);
        require(fits, "expires_in", "must be from 1 to 604800 (seconds, which is 7 days)")?;
        Ok(Duration::from_secs_f64(seconds))
    }
}

/// URLs that need no key. Each opens one download of the job's present run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, ToSchema)]
pub struct Links {
    /// Left out if nothing ever answered the job.
    pub result: Option<String>,
    /// One for each part, in their order.
    pub parts: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Stamp,
}
