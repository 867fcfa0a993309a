//! The rules of HTTP: where a request may go, what it carries, and what its reply says about coming back.

pub mod address;
pub mod answer;
pub mod aws;
pub mod cookies;
pub mod exchange;
pub mod file;
pub mod hint;
pub mod hop;
pub mod ranges;
