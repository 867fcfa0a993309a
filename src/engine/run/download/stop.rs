//! Why a download stops short.

use crate::domain::http::answer::Fault;
use crate::domain::keywords::ErrorCode;
use crate::store::StoreError;

/// Why a try gave no reply to judge.
pub enum Stop {
    Fault(Fault),
    /// polld cannot store it now, which is no fault of the upstream's.
    NoRoom(String),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Stop {
        Stop::Fault(fault)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Stop {
        match error {
            StoreError::Unavailable(_) => Stop::NoRoom(error.to_string()),
            error => Fault::Fatal(ErrorCode::FetchFailed.because(format!("cannot store it: {error}"))).into(),
        }
    }
}
