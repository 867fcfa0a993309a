//! Groups: a number of jobs that is declared beforehand, and that ends when they all have.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::delivery::DeliveryView;
use crate::base::time::Time;
use crate::domain::http::address::AddressRule;
use crate::domain::input::{Invalid, objects, require, whole};
use crate::domain::job::Refusal;
use crate::domain::keywords::State;
use crate::domain::spec::wire::WebhookFields;
use crate::domain::spec::{BLOCKED, Webhook};
use crate::domain::view::Stamp;

/// A group, as it is declared. A `PUT` replaces both fields.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct GroupRequest {
    /// How many jobs it will have.
    #[serde(default, deserialize_with = "whole")]
    #[schema(value_type = u32, required = true, minimum = 1, example = 200)]
    pub size: Option<u32>,
    /// Where `group.ended` is sent.
    pub webhook: Option<WebhookFields>,
}

/// A group's new size.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct GroupSize {
    /// At least as many as the jobs that have joined.
    #[serde(default, deserialize_with = "whole")]
    #[schema(value_type = u32, required = true, minimum = 1, example = 200)]
    pub size: Option<u32>,
}

objects!(GroupRequest, GroupSize);

impl GroupRequest {
    pub fn size(&self) -> Result<u32, Invalid> {
        self.size.filter(|&size| size > 0).ok_or_else(|| Invalid::new("size", "is required, and must be at least 1"))
    }

    pub fn webhook(&self, addresses: &AddressRule) -> Result<Option<Webhook>, Invalid> {
        let Some(fields) = &self.webhook else { return Ok(None) };
        require(fields.links != Some(true), "webhook.links", "is for a job's webhook; a group has no downloads")?;
        let webhook = Webhook::new(fields.clone())?;
        require(webhook.url().is_some_and(|url| addresses.allows_url(&url)), "webhook.url", BLOCKED)?;
        Ok(Some(webhook))
    }
}

/// This is a stored format: add fields with defaults, and rename none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    size: u32,
    registered: u32,
    /// How many members stand in each ending. No count is zero.
    states: IndexMap<State, u32>,
    pub finished_at: Option<Time>,
    latest_job_ended_at: Option<Time>,
    /// How often it has ended: a member's resume opens it again.
    pub times_ended: u32,
}

impl Group {
    fn ended(&self) -> u32 {
        self.states.values().sum()
    }

    pub fn resize(&mut self, size: u32) -> Result<(), Refusal> {
        if self.finished_at.is_some() && size != self.size {
            return Err(Refusal::Conflict("the group has ended, so its size is fixed; use another name".into()));
        }
        let registered = self.registered;
        require(size >= registered, "size", &format!("may not be less than the {registered} jobs that have joined"))
            .map_err(Refusal::Invalid)?;
        self.size = size;
        Ok(())
    }

    /// Opens an ended group that is to grow to `size`. True if this call did.
    pub fn reopen_for(&mut self, size: u32) -> bool {
        self.finished_at.take_if(|_| size > self.size).is_some()
    }

    pub fn is_full(&self) -> bool {
        self.registered >= self.size
    }

    /// False if the group is full.
    pub fn join(&mut self) -> bool {
        let has_place = !self.is_full();
        self.registered += u32::from(has_place);
        has_place
    }

    pub fn count_change(&mut self, from: State, to: State, now: Time) {
        if let Some(count) = self.states.get_mut(&from) {
            *count -= 1;
        }
        if to.has_ended() {
            *self.states.entry(to).or_default() += 1;
            self.latest_job_ended_at = Some(now);
        }
        self.states.retain(|_, count| *count > 0);
        if self.ended() < self.size {
            self.finished_at = None;
        }
    }

    /// Whether retention must spare its jobs, though they ended before `until`. Their results are wanted together, so
    /// they all last as long as the one that ends last.
    pub fn keeps_its_jobs(&self, until: Time) -> bool {
        self.registered > self.ended() || self.finished_at.max(self.latest_job_ended_at) >= Some(until)
    }

    /// Ends the group if all its jobs have ended. True if this call did.
    pub fn end_if_complete(&mut self, now: Time) -> bool {
        let ends = self.finished_at.is_none() && self.ended() == self.size;
        if ends {
            self.finished_at = Some(now);
            self.times_ended += 1;
        }
        ends
    }

    pub fn view(&self, name: &str) -> GroupView {
        GroupView {
            name: name.into(),
            size: self.size,
            registered: self.registered,
            ended: self.ended(),
            states: self.states.clone(),
            finished_at: self.finished_at.map(Stamp),
            delivery: None,
        }
    }
}

/// A group's place in the list of groups, which has the newest first.
#[derive(Clone, Copy, PartialEq)]
pub struct GroupCursor {
    pub created_at: i64,
    pub key: i64,
}

impl GroupCursor {
    pub const START: GroupCursor = GroupCursor { created_at: i64::MAX, key: i64::MAX };

    pub fn parse(text: &str) -> Option<GroupCursor> {
        let number = |hex| i64::from_str_radix(hex, 16).ok();
        let (created_at, key) = text.split_at_checked(16)?;
        Some(GroupCursor { created_at: number(created_at)?, key: number(key)? }).filter(|read| read.to_string() == text)
    }
}

impl std::fmt::Display for GroupCursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}{:016x}", self.created_at, self.key)
    }
}

/// A group. Jobs that have been deleted still count.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Group)]
pub struct GroupView {
    pub name: String,
    pub size: u32,
    /// How many jobs have joined.
    pub registered: u32,
    pub ended: u32,
    /// The ended jobs by state. A state that none has is left out.
    #[schema(value_type = HashMap<String, u32>, example = json!({"succeeded": 198, "failed": 2}))]
    pub states: IndexMap<State, u32>,
    /// Set while `size` jobs have ended.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Stamp>,
    /// That of its webhook, once it has ended. An event has none, nor the reply to a `PUT` or to a wait for that event.
    pub delivery: Option<DeliveryView>,
}
