//! What concerns the process as a whole: its runtime, its log and its signals.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

#[cfg(unix)]
use tokio::signal::unix::{self, SignalKind};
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

#[derive(PartialEq)]
pub enum ProcessSignal {
    /// SIGTERM or Ctrl-C.
    Stop,
    /// SIGHUP.
    HangUp,
}

/// Listens from the moment that it is made.
#[cfg(unix)]
pub struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hang_up: unix::Signal,
}

#[cfg(unix)]
impl Signals {
    pub fn listen() -> Result<Signals, String> {
        let listen = |kind| unix::signal(kind).map_err(|error| format!("cannot listen for signals: {error}"));
        // With a handler in place, a file size limit makes a write fail, as a full disk does, instead of killing polld.
        const SIGXFSZ: i32 = 25;
        drop(listen(SignalKind::from_raw(SIGXFSZ))?);
        Ok(Signals {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            hang_up: listen(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) -> ProcessSignal {
        tokio::select! {
            _ = self.terminate.recv() => ProcessSignal::Stop,
            _ = self.interrupt.recv() => ProcessSignal::Stop,
            _ = self.hang_up.recv() => ProcessSignal::HangUp,
        }
    }
}

#[cfg(not(unix))]
pub struct Signals;

#[cfg(not(unix))]
impl Signals {
    pub fn listen() -> Result<Signals, String> {
        Ok(Signals)
    }

    pub async fn next(&mut self) -> ProcessSignal {
        tokio::signal::ctrl_c().await.ok();
        ProcessSignal::Stop
    }
}

impl Signals {
    /// Passes over those that come within that time.
    pub async fn next_after(&mut self, delay: Duration) {
        let began = Instant::now();
        while began.elapsed() < delay {
            self.next().await;
        }
    }
}

/// Listens from the moment that it is called. The future ends on SIGTERM, Ctrl-C, or the loss of the terminal.
pub fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    let mut signals = Signals::listen()?;
    Ok(async move {
        signals.next().await;
    })
}
