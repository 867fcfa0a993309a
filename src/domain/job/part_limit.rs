//! How many parts a job may have.

use crate::domain::keywords::{ErrorCode, Failure};

pub const MAX_PARTS: usize = 10_000;

pub fn too_many_parts() -> Failure {
    ErrorCode::TooLarge.because("a job may have at most 10,000 parts")
}
