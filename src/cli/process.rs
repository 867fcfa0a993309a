//! What concerns the process as a whole: its runtime, its log and its signals.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Each request in flight takes a descriptor, and the usual soft limit is 1,024.
    rlimit::increase_nofile_limit(1 << 20).ok();
    crate::threads::runtime("polld-main")
}

/// Only polld's own events are logged: its libraries' would quote URLs and headers.
pub fn start_logging(format: LogFormat, level: Level) {
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("polld", level));
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => registry.with(layer.with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true).with_span_list(false)).init(),
    }
}

/// Listens from the moment that it is called. The future ends on SIGTERM or Ctrl-C.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    // With a handler in place, a file size limit makes a write fail, as a full disk does, instead of killing polld.
    const SIGXFSZ: i32 = 25;
    drop(signal(SignalKind::from_raw(SIGXFSZ))?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
}
