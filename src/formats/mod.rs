//! Reading what upstreams send: replies, JSON, XML and file names.

pub mod filename;
pub mod json;
pub mod reply;
pub mod xml;
