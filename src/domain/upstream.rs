//! Upstreams: their names, and the limits that a tenant sets on them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Invalid, objects, require, whole};

pub const DEFAULT_MAX_CONCURRENT: u32 = 256;

/// The name of an upstream, a credential or a fetch entry, trimmed.
pub fn check_name(name: &str, field: &str) -> Result<String, Invalid> {
    let name = name.trim();
    let fits = (1..=300).contains(&name.len()) && !name.chars().any(char::is_control);
    require(fits, field, "a name takes 1 to 300 bytes, with no control characters")?;
    Ok(name.to_owned())
}

/// A queue with one destination: a tenant's upstream, or one of its webhook receivers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane(pub Arc<str>);

impl Lane {
    /// Tenant names hold no slash.
    pub fn new(tenant: &str, name: &str) -> Lane {
        Lane([tenant, "/", name].concat().into())
    }

    pub fn tenant(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

/// Limits for all of a tenant's jobs on one upstream. A `PUT` replaces them all.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = UpstreamLimits, examples(json!({"requests_per_second": 50, "max_concurrent": 10})))]
pub struct Limits {
    /// Over all nodes, from 0.001 to 100000. Default: no set rate.
    pub requests_per_second: Option<f64>,
    /// Requests at once on each node, at least 1. Default 256.
    #[serde(default, deserialize_with = "whole")]
    pub max_concurrent: Option<u32>,
    /// Past this many active jobs, those with a `submit` wait unsubmitted, oldest first. Default: no limit.
    #[serde(default, deserialize_with = "whole")]
    pub max_active_jobs: Option<u32>,
    /// Send nothing until the next `PUT`. Default false, which also ends a pause that the upstream caused.
    pub paused: Option<bool>,
}

objects!(Limits);

impl Limits {
    pub fn check(&self) -> Result<(), Invalid> {
        let rate_fits = self.requests_per_second.is_none_or(|rate| (0.001..=100_000.0).contains(&rate));
        require(rate_fits, "requests_per_second", "must be from 0.001 to 100000; to stop sending, set paused")?;
        require(self.max_concurrent != Some(0), "max_concurrent", "must be at least 1; to stop sending, set paused")?;
        require(self.max_active_jobs != Some(0), "max_active_jobs", "must be at least 1; to stop sending, set paused")
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }
}
