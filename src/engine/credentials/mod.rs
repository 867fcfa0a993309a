//! The credentials, tokens and signing secrets that a node has in use.

pub mod cache;
pub mod secrets;
pub mod tokens;
