//! Registering, reading, changing and deleting jobs.

pub mod asks;
pub mod change;
pub mod codec;
pub mod erase;
pub mod plans;
pub mod quota;
pub mod read;
pub mod record;
pub mod register;
pub mod replies;
pub mod result;
pub mod specs;
