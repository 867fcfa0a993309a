//! The server behind the packages' `local()`: it belongs to the process that started it, and ends with that.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::{process, scratch};
use crate::app::Server;
use crate::config::ServeFlags;
use crate::service::SecretKey;
use crate::tenants::DEFAULT_TENANT;

/// The flags of `serve` that `local` sets itself.
const FIXED: [&str; 6] = ["listen", "database_url", "database_url_file", "api_key", "tenants_file", "no_auth"];
/// These describe the machine's network. Other variables are meant for a real server, whose data must be left alone.
const FROM_VARIABLES: [&str; 4] = ["allow_network", "proxy", "no_proxy", "ca_file"];

const CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// A server whose parent has just died gets this long to say that it is stopping.
const NOTICE_TIME: Duration = Duration::from_secs(1);
/// Well over the time that a stop may take.
const STOP_TIME: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(mut_args(adapt))]
#[command(mut_arg("log_level", |arg| arg.default_value("error")))]
pub struct LocalFlags {
    /// The SQLite file. Without it, jobs last only as long as the server
    #[arg(long, value_name = "FILE")]
    path: Option<PathBuf>,
    #[command(flatten)]
    serve: ServeFlags,
}

fn adapt(arg: clap::Arg) -> clap::Arg {
    let id = arg.get_id().to_string();
    let arg = if FROM_VARIABLES.contains(&id.as_str()) { arg } else { arg.env(None) };
    if FIXED.contains(&id.as_str()) { arg.hide(true) } else { arg }
}

/// Taking such a flag without obeying it would put jobs where their owner does not expect them.
fn refuse_fixed_flags() -> Result<(), String> {
    let given: Vec<_> = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let is_given = |flag: &String| given.iter().any(|arg| arg.split('=').next() == Some(flag.as_str()));
    match FIXED.iter().map(|id| format!("--{}", id.replace('_', "-"))).find(is_given) {
        Some(flag) => Err(format!("{flag} is for `polld serve`: a local server has its own port, key and SQLite file")),
        None => Ok(()),
    }
}

pub async fn run(LocalFlags { path, serve: mut flags }: LocalFlags) -> Result<ExitCode, String> {
    refuse_fixed_flags()?;
    process::start_logging(flags.log_format, flags.log_level);
    let (signal, orphaned) = (process::stop_signal()?, parent_gone());
    let key = SecretKey::generate().expose();
    flags.listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    flags.api_key = vec![format!("{DEFAULT_TENANT}={key}")];
    flags.reaches_private_networks = true;
    let _folder = match &path {
        Some(path) => {
            flags.database_url = scratch::sqlite_url(path);
            wait_for_stopping_server(path).await;
            None
        }
        None => Some(scratch::database(&mut flags)?),
    };
    let server = Server::start(&flags).await?;
    let lock = path.as_deref().and_then(open_lock);

    let greeting = json!({"url": format!("http://{}", server.address), "key": key});
    if writeln!(std::io::stdout(), "{greeting}").is_ok() {
        tokio::select! {
            () = signal => {}
            () = orphaned => {}
        }
    }
    // A lock file that is not empty tells the next server that this one is on its way out.
    if let Some(lock) = &lock {
        lock.set_len(1).ok();
    }
    server.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// Ends when stdin is closed, or the parent is another process: a fork of a dead parent may still hold stdin open.
fn parent_gone() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let parent = std::os::unix::process::parent_id;
    #[cfg(not(unix))]
    let parent = || 0;
    let first = parent();
    let reader = std::thread::spawn(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    async move {
        while !reader.is_finished() && parent() == first {
            sleep(CHECK_INTERVAL).await;
        }
    }
}

/// The file that the store locks for as long as it has this database open.
fn open_lock(database: &Path) -> Option<File> {
    File::options().write(true).open(database.canonicalize().ok()?.with_added_extension("lock")).ok()
}

/// Any other holder is left for the store to refuse, in its own words.
async fn wait_for_stopping_server(database: &Path) {
    let Some(lock) = open_lock(database) else { return };
    let started = Instant::now();
    let is_stopping = || lock.metadata().is_ok_and(|file| file.len() > 0);
    while lock.try_lock().is_err() && started.elapsed() < if is_stopping() { STOP_TIME } else { NOTICE_TIME } {
        sleep(CHECK_INTERVAL).await;
    }
}
