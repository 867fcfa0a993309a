//! What the tests are made of. Tests are plain blocking functions; sockets are served by one shared runtime.
//!
//! A loaded machine may delay anything, so a test waits for a condition with [`until`] and asserts only lower
//! bounds on time.

mod api;
mod mock;
mod node;
mod postgres;
mod relay;
mod reply;
mod tls;
mod values;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use api::{Api, Response};
pub use mock::{Mock, Request};
pub use node::{Node, Site, new_secret_key, polld};
pub use postgres::Cluster;
pub use relay::Relay;
pub use reply::{Gate, Reply, accepted, code, done, failed, gzip, running, word};
pub use serde_json::{Value, json};
pub use tls::Authority;
pub use values::{Json, assert_has, column, ending, every, job, polling};

/// How long a test waits for something that should happen.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// By how much a measured wait may fall short, since polld keeps time in milliseconds by the database's clock.
const CLOCK_SLACK: f64 = 0.05;

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Declares `name::sqlite` and `name::postgres` for each `fn name(site: &Site)`.
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(&$crate::harness::Site::sqlite());
            }

            #[test]
            fn postgres() {
                if let Some(site) = $crate::harness::Site::postgres() {
                    super::$name(&site);
                }
            }
        }
    )+};
}

/// Declares `name::postgres` for each `fn name(site: &Site)`.
macro_rules! on_postgres {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn postgres() {
                if let Some(site) = $crate::harness::Site::postgres() {
                    super::$name(&site);
                }
            }
        }
    )+};
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A path within the repository.
pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Every file under a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Writes past the test runner's capture, so that the line is seen even when the test passes.
pub fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Says that the current test cannot run here, and why. In CI that is a failure.
pub fn not_run(reason: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{test} must run in CI: {reason}");
    announce(&format!("NOT RUN: {test}: {reason}"));
}

/// The probe's first `Ok`. Its last `Err` explains a failure.
#[track_caller]
pub fn eventually<T>(patience: Duration, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match probe() {
            Ok(found) => return found,
            Err(state) => assert!(began.elapsed() < patience, "still waiting after {patience:?}: {state}"),
        }
        // Slower as time passes, to leave the processor to what is being waited for.
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(15), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(PATIENCE, || holds().then_some(()).ok_or_else(|| what.to_owned()));
}

/// Gives something that must not happen the time to happen.
pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

#[track_caller]
pub fn assert_apart(earlier: Instant, later: Instant, least_seconds: f64) {
    let gap = later.saturating_duration_since(earlier).as_secs_f64();
    assert!(gap >= least_seconds - CLOCK_SLACK, "{gap} s apart, expected at least {least_seconds} s");
}
