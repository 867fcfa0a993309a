//! Sending webhooks.

pub mod deliverer;
