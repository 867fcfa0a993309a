//! Connections, transactions and SQL, in one form for both databases.

pub mod access;
mod dialect;
pub mod distinct;
pub mod error;
mod health;
pub mod json;
pub mod pool;
pub mod postgres;
pub mod postgres_url;
pub mod row;
pub mod sql;
pub mod sqlite;
mod sqlite_connection;
pub mod timeouts;
pub mod transactions;
pub mod turns;
pub mod values;
