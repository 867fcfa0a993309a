//! Finding and counting jobs.

pub mod filter;
pub mod list;
pub mod lookup;
