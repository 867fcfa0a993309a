//! Polling as a service. This crate is the `polld` program; its only public item is that program's entry point.

mod api;
mod app;
mod base;
mod cli;
mod clock;
mod config;
mod domain;
mod engine;
mod expression;
mod formats;
mod mcp;
mod metrics;
mod outbound;
mod service;
mod storage;
mod store;
mod tenants;
mod threads;
mod traces;
mod ui;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::cli::run;

/// A panic harms only the job or request that it happened in, so a poisoned lock is still of use.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
