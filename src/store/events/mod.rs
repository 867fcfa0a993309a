//! The feed of events, their webhooks, and groups of jobs.

pub mod append;
pub mod deliveries;
pub mod feed;
pub mod groups;
pub mod job_events;
pub mod outbox;
pub mod progress_events;
