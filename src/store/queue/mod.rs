//! Whose turn it is: live nodes, their claims on due rows, and the jobs that wait to begin.

pub mod claims;
pub mod expiry;
pub mod nodes;
pub mod queued;
