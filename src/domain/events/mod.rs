//! What callers are told: the feed, groups of jobs, and signed webhooks.

pub mod delivery;
pub mod feed;
pub mod group;
pub mod message;
pub mod signature;
pub mod target;
