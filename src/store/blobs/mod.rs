//! Bytes that are too many to hold in memory: uploaded files and fetched parts.

pub mod files;
pub mod parts;
