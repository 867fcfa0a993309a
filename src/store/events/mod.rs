//! The feed of events, their deliveries, and groups of jobs.

pub mod append;
pub mod deliveries;
pub mod feed;
pub mod groups;
pub mod job_events;
pub mod outbox;
