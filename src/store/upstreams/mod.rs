//! What all nodes share about upstreams: limits, paces and learned durations.

pub mod kinds;
pub mod limits;
pub mod state;
