//! What a folder and a bucket say alike about their objects.

use std::io;
use std::time::SystemTime;

pub struct Listed {
    pub name: String,
    pub written_at: SystemTime,
}

pub fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
