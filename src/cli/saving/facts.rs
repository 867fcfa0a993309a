//! What is known of a file, here and at its destination.

use std::time::SystemTime;

use http::HeaderValue;

/// A file that the destination has.
pub struct SavedFile {
    pub size: u64,
    pub date: SystemTime,
}

/// What is known of a file before its bytes come.
pub struct IncomingFile {
    pub size: Option<u64>,
    /// Its `ETag`.
    pub version: Option<HeaderValue>,
    pub content_type: Option<String>,
    /// Its job's ending.
    pub date: SystemTime,
}
