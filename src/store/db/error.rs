//! What can go wrong with storage, sorted by whether waiting helps.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub enum StoreError {
    /// The database is away, full or busy. The same operation may succeed later.
    Unavailable(Cause),
    /// The data or the statement is at fault, and trying again would not help.
    Rejected(Cause),
}

/// The error beneath. It is shared, because every write of a batch is told of the same failure.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn Error + Send + Sync>);

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Cause {
    fn from(error: E) -> Cause {
        Cause(error.into().into())
    }
}

impl StoreError {
    pub fn rejected(why: impl fmt::Display) -> StoreError {
        StoreError::Rejected(why.to_string().into())
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, StoreError::Unavailable(_))
    }

    /// Whether Postgres gave up waiting for a lock, or ended a deadlock at this transaction's cost.
    pub(in crate::store) fn is_about_locks(&self) -> bool {
        matches!(self.code().as_deref(), Some("55P03" | "40P01"))
    }

    fn cause(&self) -> &(dyn Error + 'static) {
        let (StoreError::Unavailable(cause) | StoreError::Rejected(cause)) = self;
        &*cause.0
    }

    fn code(&self) -> Option<String> {
        Some(self.cause().downcast_ref::<sqlx::Error>()?.as_database_error()?.code()?.into_owned())
    }

    /// What the operator can do, where the cause does not say.
    fn advice(&self) -> Option<&'static str> {
        match self.code().as_deref() {
            // A prepared statement is there twice, or not at all.
            Some("42P05" | "26000") => Some("behind PgBouncer, add ?statement-cache-capacity=0 to --database-url"),
            Some("53300") => Some("Postgres has too many connections; each polld node needs up to 10"),
            Some(_) => None,
            None => super::postgres_url::tls_advice(&self.cause().to_string()),
        }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause())?;
        self.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause())
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> StoreError {
        if would_fail_again(&error) {
            StoreError::Rejected(error.into())
        } else {
            StoreError::Unavailable(error.into())
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        // The low byte is SQLITE_ERROR (a wrong statement), TOOBIG, CONSTRAINT, MISMATCH or RANGE.
        let is_lasting = |failure: &rusqlite::ffi::Error| matches!(failure.extended_code & 0xff, 1 | 18 | 19 | 20 | 25);
        if error.sqlite_error().is_none_or(is_lasting) {
            StoreError::Rejected(error.into())
        } else {
            StoreError::Unavailable(error.into())
        }
    }
}

/// An error that is not known to be lasting counts as an outage, since waiting can be undone and ending a job cannot.
fn would_fail_again(error: &sqlx::Error) -> bool {
    use sqlx::Error::*;
    let Database(error) = error else {
        return matches!(error, ColumnDecode { .. } | ColumnIndexOutOfBounds { .. } | Decode(_) | Encode(_));
    };
    let code = error.code().unwrap_or_default();
    match &*code {
        // A missing privilege, a missing table and a pooler's mix-up are for the operator to mend.
        "42501" | "42P01" | "42P05" => false,
        // The classes are: too many rows, bad data, a broken constraint, a wrong statement, and a size limit.
        _ => ["21", "22", "23", "42", "54"].iter().any(|class| code.starts_with(class)),
    }
}

/// Why polld cannot start, in words for its operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(pub String);

impl From<StoreError> for OpenError {
    fn from(error: StoreError) -> OpenError {
        OpenError(format!("cannot prepare the database: {error}"))
    }
}
