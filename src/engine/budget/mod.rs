//! Sharing what a node has too little of.

pub mod fairness;
pub mod memory;
