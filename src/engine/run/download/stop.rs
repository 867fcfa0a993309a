//! Why a download stops short.

use crate::domain::http::answer::Fault;
use crate::domain::keywords::ErrorCode;
use crate::store::StoreError;

/// Why a try gave no reply to judge.
pub enum DownloadStop {
    Fault(Fault),
    /// polld cannot store it now, which is no fault of the upstream's.
    NoRoom(String),
}

impl From<Fault> for DownloadStop {
    fn from(fault: Fault) -> DownloadStop {
        DownloadStop::Fault(fault)
    }
}

impl From<StoreError> for DownloadStop {
    fn from(error: StoreError) -> DownloadStop {
        match error {
            StoreError::Unavailable(_) => DownloadStop::NoRoom(error.to_string()),
            error => Fault::Fatal(ErrorCode::FetchFailed.because(format!("cannot store it: {error}"))).into(),
        }
    }
}
