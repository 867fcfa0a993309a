//! `polld mcp`: carries the Model Context Protocol between stdio and a server's `/mcp`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::BufRead;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::console::{self, Error, say};
use super::process;
use super::remote::client::Client;
use crate::app::Server;
use crate::config::ServeFlags;
use crate::service::SecretKey;
use crate::tenants::DEFAULT_TENANT;

/// The flags of `serve` that say who may call. Here only this process may.
const ACCESS_FLAGS: [&str; 3] = ["api_key", "tenants_file", "no_auth"];
/// How long the last requests have to be answered, once stdin is closed.
const LAST_REPLIES_TIME: Duration = Duration::from_secs(1);
const INTERNAL_ERROR: i32 = -32603;

#[derive(clap::Args)]
#[command(mut_args(adapt))]
#[command(mut_arg("log_level", |arg| arg.default_value("error")))]
#[command(mut_arg("listen", |arg| arg.env(None).default_value("127.0.0.1:0").help("Where links to results are served")))]
pub struct McpFlags {
    /// Use this server, with the key in POLLD_KEY. Without it, this process runs the jobs of --database-url
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    serve: ServeFlags,
}

fn adapt(arg: clap::Arg) -> clap::Arg {
    if ACCESS_FLAGS.contains(&arg.get_id().as_str()) { arg.env(None).hide(true) } else { arg }
}

pub async fn run(McpFlags { url, serve: mut flags }: McpFlags) -> Result<ExitCode, Error> {
    if !flags.api_key.is_empty() || flags.tenants_file.is_some() || flags.no_auth {
        let mend = "for a server that has keys, give --url and POLLD_KEY";
        return Err(Error::BadInput(format!("--api-key, --tenants-file and --no-auth are for `polld serve`; {mend}")));
    }
    if url.is_some() && flags.presets_dir.is_some() {
        say("warning: with --url, the tools are the server's, and --presets-dir is not read");
    }
    process::start_logging(flags.log_format, flags.log_level);
    let signal = process::stop_signal().map_err(Error::BadInput)?;
    let (server, client) = match url {
        Some(url) => (None, Client::new(&url, std::env::var("POLLD_KEY").ok().as_deref())?),
        None => {
            let key = SecretKey::generate().expose();
            flags.api_key = vec![format!("{DEFAULT_TENANT}={key}")];
            flags.reaches_private_networks = true;
            let server = Server::start(&flags).await.map_err(Error::BadInput)?;
            let client = Client::new(&format!("http://{}", server.address), Some(&key))?;
            (Some(server), client)
        }
    };
    let relay = Relay { client: client.outlasting_outages(), open: RefCell::default() };
    let outcome = tokio::select! {
        outcome = relay.run() => outcome,
        () = signal => Ok(()),
    };
    if let Some(server) = server {
        server.stop().await;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

struct Relay {
    client: Client,
    /// The requests that have no reply yet, by their ids.
    open: RefCell<HashMap<String, AbortHandle>>,
}

impl Relay {
    /// Requests go side by side, so that one which waits for a job holds up no other.
    async fn run(&self) -> Result<(), Error> {
        let mut lines = stdin_lines();
        let mut exchanges = FuturesUnordered::new();
        loop {
            tokio::select! {
                line = lines.recv() => match line {
                    Some(line) => exchanges.push(self.exchange(line)),
                    None => break,
                },
                Some(outcome) = exchanges.next() => outcome?,
            }
        }
        timeout(LAST_REPLIES_TIME, exchanges.count()).await.ok();
        Ok(())
    }

    async fn exchange(&self, line: Vec<u8>) -> Result<(), Error> {
        // The server is left to say what is wrong with a line that is not JSON.
        let message: Value = serde_json::from_slice(&line).unwrap_or_default();
        let id = message["id"].to_string();
        if message["method"] == "notifications/cancelled" {
            let request = self.open.borrow_mut().remove(&message["params"]["requestId"].to_string());
            request.iter().for_each(AbortHandle::abort);
            return Ok(());
        }
        let (sending, handle) = abortable(async {
            let send = async || self.client.post_mcp(line.clone()).await;
            // A call whose reply was lost may have started work.
            if message["method"] == "tools/call" { send().await } else { self.client.retrying(send).await }
        });
        self.open.borrow_mut().insert(id.clone(), handle);
        let outcome = sending.await;
        self.open.borrow_mut().remove(&id);
        match outcome {
            Ok(Ok(Some(reply))) => console::print_json(reply.text()),
            Ok(Err(error)) => {
                say(&format!("polld: {error}"));
                let error = json!({"code": INTERNAL_ERROR, "message": error.to_string()});
                let reply = json!({"jsonrpc": "2.0", "id": message["id"], "error": error});
                if message["id"].is_null() { Ok(()) } else { console::print_json(&reply.to_string()) }
            }
            Ok(Ok(None)) | Err(_) => Ok(()),
        }
    }
}

/// Read on a thread of its own, since a read of stdin cannot be given up.
fn stdin_lines() -> mpsc::Receiver<Vec<u8>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let read = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        read.filter(|line| !line.trim_ascii().is_empty()).try_for_each(|line| sender.blocking_send(line)).ok();
    });
    lines
}
