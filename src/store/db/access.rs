//! What the database is opened for, and what a transaction is for.

/// Callers' reads take at most this many connections, which leaves the others to the engine.
pub const CALLER_CONNECTIONS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// A read that jobs wait for.
    Read,
    /// A short read that a caller asked for.
    CallerRead,
    /// A caller's list or count, which may read many rows.
    Search,
    Write,
    Heartbeat,
    /// Its statements take as long as they need, since they may rewrite or index every job.
    Migration,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Access::Write | Access::Heartbeat | Access::Migration)
    }
}

/// Why a process opens the database.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It makes a SQLite file if there is none, and is the only one to run that file's jobs.
    RunJobs,
    /// It works on an existing database, beside whoever runs the jobs.
    Maintain,
}
