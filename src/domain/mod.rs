//! The rules of polld, with no I/O and no clock: time and randomness come in as arguments.

pub mod credential;
pub mod durations;
pub mod events;
pub mod http;
pub mod input;
pub mod job;
pub mod keywords;
pub mod label;
pub mod links;
pub mod pacing;
pub mod preview;
pub mod spec;
pub mod upstream;
pub mod verdict;
pub mod view;
pub mod yaml;
