//! Upstreams: their names, and the limits that a tenant sets on them.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use super::input::{Invalid, ObjectOnly, require, whole};
use super::pacing::Pace;
use crate::base::time::Time;

pub const DEFAULT_MAX_CONCURRENT: u32 = 256;

/// An upstream's row outlives its use by this much, so that every node has seen how it ended.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(60);

/// The name of an upstream, a credential or a fetch entry, trimmed.
pub fn check_name(name: &str, field: &str) -> Result<String, Invalid> {
    let name = name.trim();
    let fits = (1..=300).contains(&name.len()) && !name.chars().any(char::is_control);
    require(fits, field, "a name takes 1 to 300 bytes, with no control characters")?;
    Ok(name.to_owned())
}

/// A queue with one destination: a tenant's upstream, a host that it downloads from, or one of its webhook receivers.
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

/// What a lane's requests are ordered by when it cannot send them all, as [`Priority::ALL`] lists them. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    Cancel = 0,
    Download = 1,
    Poll = 2,
    /// A poll that may share its request with those of other jobs. These and other polls take turns.
    SharedPoll = 5,
    /// A step or a submit of a job that has sent an earlier one, or an earlier try.
    Continue = 3,
    /// A job's first step, or its submit.
    Begin = 4,
}

impl Priority {
    pub const ALL: [Priority; 6] = [
        Priority::Cancel,
        Priority::Download,
        Priority::Poll,
        Priority::SharedPoll,
        Priority::Continue,
        Priority::Begin,
    ];
    /// Webhooks are all alike.
    pub const WEBHOOK: Priority = Priority::Poll;

    /// Whether the upstream has taken the work that the request is about.
    pub fn is_started_work(self) -> bool {
        !matches!(self, Priority::Continue | Priority::Begin)
    }
}

/// With whom a job's next poll may share a request, and when.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// Polls of one lane share only where this is the same.
    pub key: [u8; 32],
    /// The most jobs in one request.
    pub max: usize,
    /// From then on, a request that leaves for others takes the job along.
    pub earliest: Time,
    /// It waits for others no longer than this.
    pub latest: Time,
    /// How much longer its id makes the URL.
    pub url_bytes: usize,
    /// What the ids of one request may add to the URL.
    pub url_room: usize,
}

/// What all nodes share about an upstream.
#[derive(Clone)]
pub struct Upstream {
    pub lane: Lane,
    pub limits: Limits,
    pub pace: Pace,
    /// Rises with every write.
    pub changed_at: Time,
}

impl Upstream {
    pub fn unrestricted(lane: Lane) -> Upstream {
        Upstream { lane, limits: Limits::default(), pace: Pace::default(), changed_at: Time(0) }
    }

    /// When it may be forgotten.
    pub fn idle_at(&self) -> Option<Time> {
        (self.limits == Limits::default()).then(|| self.pace.restricts_until().max(self.changed_at) + KEEP_IDLE_FOR)
    }

    /// Sets the limits that `change` names, and keeps the others.
    pub fn change_limits(&mut self, change: &LimitsChange, now: Time) {
        let limits = &mut self.limits;
        limits.requests_per_second = change.requests_per_second.unwrap_or(limits.requests_per_second);
        limits.max_concurrent = change.max_concurrent.unwrap_or(limits.max_concurrent);
        if let Some(cap) = change.max_active_jobs {
            limits.queueing_since = match (limits.max_active_jobs, cap) {
                (_, None) => None,
                (None, Some(_)) => Some(now),
                (Some(_), Some(_)) => limits.queueing_since,
            };
            limits.max_active_jobs = cap;
        }
        if let Some(paused) = change.paused {
            limits.paused = paused.unwrap_or(false);
            if !limits.paused {
                self.pace.end_pause(now);
            }
        }
    }
}

/// Limits for all of a tenant's jobs on one upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub requests_per_second: Option<f64>,
    pub max_concurrent: Option<u32>,
    pub max_active_jobs: Option<u32>,
    pub paused: bool,
    /// When `max_active_jobs` was set, for as long as jobs from before then have yet to join the queue. Nothing is sent
    /// meanwhile, or they would all submit. It is stored with the cap, so that any node can finish the work.
    pub queueing_since: Option<Time>,
}

impl Limits {
    pub fn check(&self) -> Result<(), Invalid> {
        let rate_fits = self.requests_per_second.is_none_or(|rate| (0.001..=100_000.0).contains(&rate));
        require(rate_fits, "requests_per_second", "must be from 0.001 to 100000; to stop sending, set paused")?;
        require(self.max_concurrent != Some(0), "max_concurrent", "must be at least 1; to stop sending, set paused")?;
        require(self.max_active_jobs != Some(0), "max_active_jobs", "must be at least 1; to stop sending, set paused")
    }
}

/// Limits for all of a tenant's jobs on one upstream. The other fields that a `GET` shows are accepted, and ignored.
// In each limit, the outer `None` is a field that was left out, and the inner one is a null.
#[derive(Default, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = UpstreamLimits, examples(json!({"requests_per_second": 50, "max_concurrent": 10})))]
pub struct LimitsChange {
    /// Over all nodes, from 0.001 to 100000. Default: no set rate.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<f64>)]
    requests_per_second: Option<Option<f64>>,
    /// Requests at once on each node, at least 1. Default 256.
    #[serde(default, deserialize_with = "given_count")]
    #[schema(value_type = Option<u32>)]
    max_concurrent: Option<Option<u32>>,
    /// Past this many active jobs, those with a `submit` wait unsubmitted, oldest first. Default: no limit.
    #[serde(default, deserialize_with = "given_count")]
    #[schema(value_type = Option<u32>)]
    max_active_jobs: Option<Option<u32>>,
    /// Send nothing. Default false, which also ends a pause that the upstream caused.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<bool>)]
    paused: Option<Option<bool>>,
    #[serde(default, rename = "name")]
    #[schema(ignore, value_type = Option<String>)]
    _name: IgnoredAny,
    #[serde(default, rename = "paused_until")]
    #[schema(ignore, value_type = Option<String>)]
    _paused_until: IgnoredAny,
    #[serde(default, rename = "learned_requests_per_second")]
    #[schema(ignore, value_type = Option<String>)]
    _learned_requests_per_second: IgnoredAny,
    #[serde(default, rename = "active_jobs")]
    #[schema(ignore, value_type = Option<String>)]
    _active_jobs: IgnoredAny,
    #[serde(default, rename = "queued_jobs")]
    #[schema(ignore, value_type = Option<String>)]
    _queued_jobs: IgnoredAny,
    #[serde(default, rename = "kinds")]
    #[schema(ignore, value_type = Option<String>)]
    _kinds: IgnoredAny,
}

impl<'de> Deserialize<'de> for LimitsChange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        LimitsChange::deserialize(ObjectOnly(deserializer))
    }
}

fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn given_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u32>>, D::Error> {
    whole(deserializer).map(Some)
}

impl LimitsChange {
    /// The change that also removes every limit that this one leaves out.
    pub fn replacing_all(self) -> LimitsChange {
        LimitsChange {
            requests_per_second: Some(self.requests_per_second.flatten()),
            max_concurrent: Some(self.max_concurrent.flatten()),
            max_active_jobs: Some(self.max_active_jobs.flatten()),
            paused: Some(self.paused.flatten()),
            ..self
        }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let limits = Limits {
            requests_per_second: self.requests_per_second.flatten(),
            max_concurrent: self.max_concurrent.flatten(),
            max_active_jobs: self.max_active_jobs.flatten(),
            ..Limits::default()
        };
        limits.check()
    }
}
