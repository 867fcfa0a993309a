//! The command line.

mod console;
mod demo;
mod files;
mod follow;
mod healthcheck;
mod local;
mod mcp;
mod preview;
mod process;
mod rekey;
mod remote;
mod rotated_token;
mod run;
mod saving;
mod scratch;
mod tally;
mod wait;
mod words;

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use self::process::{ProcessSignal, Signals};
use crate::app::{self, Server};
use crate::config::{DEFAULT_LISTEN, ServeFlags, socket_address};
use crate::service::SecretKey;

/// Polling as a service: register an asynchronous job once, get a signed webhook when it ends
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the service
    Serve(Box<ServeFlags>),
    /// See polld at work: the service on a temporary database, with an example upstream and a webhook receiver
    Demo(Box<demo::DemoFlags>),
    /// Run one job without a server: progress on stderr, the result on stdout
    Wait(Box<wait::WaitFlags>),
    /// Run one job for each row of a table, and save the results
    Run(Box<run::RunFlags>),
    /// Serve the program that runs this: print {"url", "key"}, and stop when stdin closes or that program ends
    Local(Box<local::LocalFlags>),
    /// Play a job against scripted replies, without a server and without sending anything
    Preview(Box<preview::PreviewFlags>),
    /// Add, find, follow, steer and download the jobs of a server
    Jobs(Box<remote::JobsFlags>),
    /// Print a server's events, oldest first
    Events(Box<remote::EventsFlags>),
    /// List a server's upstreams, and set their limits
    Upstreams(Box<remote::UpstreamsFlags>),
    /// List, store and delete a server's credentials
    Credentials(Box<remote::CredentialsFlags>),
    /// Offer presets to an AI agent as tools, by the Model Context Protocol on stdin and stdout
    Mcp(Box<mcp::McpFlags>),
    /// Seal everything again with --secret-key, so that --old-secret-key is not needed any more
    Rekey(Box<rekey::RekeyFlags>),
    /// Print the OpenAPI document
    Openapi,
    /// Print the JSON Schema of a job file, for an editor
    Schema,
    /// Print a script that makes a shell complete polld's commands and flags
    Completions { shell: Shell },
    /// Print a new key, for --secret-key or --api-key
    Keygen,
    /// Exit 0 if the polld at this address is ready
    Healthcheck {
        #[arg(long, env = "POLLD_LISTEN", default_value = DEFAULT_LISTEN, value_name = "HOST:PORT", value_parser = socket_address)]
        listen: SocketAddr,
        /// Ask only whether it is alive, which it also is while the database is away
        #[arg(long)]
        live: bool,
    },
}

/// Runs the `polld` program with the arguments of this process.
pub fn run() -> ExitCode {
    let print = |text: &str| std::io::stdout().write_all(text.as_bytes()).map_err(|error| error.to_string());
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match parse().command {
        CliCommand::Serve(flags) => block_on(serve(*flags)),
        CliCommand::Demo(flags) => block_on(demo::run(*flags)),
        CliCommand::Local(flags) => block_on(local::run(*flags)),
        CliCommand::Wait(flags) => wait::run(*flags),
        CliCommand::Run(flags) => run_reporting(run::run(*flags)),
        CliCommand::Rekey(flags) => block_on(rekey::run(*flags)),
        CliCommand::Preview(flags) => run_reporting(preview::run(*flags)),
        CliCommand::Jobs(flags) => run_reporting(remote::jobs(*flags)),
        CliCommand::Events(flags) => run_reporting(remote::events(*flags)),
        CliCommand::Upstreams(flags) => run_reporting(remote::upstreams(*flags)),
        CliCommand::Credentials(flags) => run_reporting(remote::credentials(*flags)),
        CliCommand::Mcp(flags) => run_reporting(mcp::run(*flags)),
        CliCommand::Schema => print(&app::job_schema()).map(succeeded),
        CliCommand::Completions { shell } => print(&completions(shell)).map(succeeded),
        CliCommand::Openapi => print(&app::openapi_document()).map(succeeded),
        CliCommand::Keygen => print(&format!("{}\n", SecretKey::generate().expose())).map(succeeded),
        CliCommand::Healthcheck { listen, live } => {
            block_on(healthcheck::run(listen, if live { "/healthz" } else { "/readyz" }))
        }
    };
    result.unwrap_or_else(|why| {
        eprintln!("polld: {why}");
        ExitCode::FAILURE
    })
}

/// An empty variable is the same as none, as compose files and shells often leave one.
fn parse() -> Cli {
    let is_empty = |arg: &Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    let unset_empty = |arg: Arg| if is_empty(&arg) { arg.env(None) } else { arg };
    let matches = Cli::command().mut_subcommands(|command| command.mut_args(unset_empty)).get_matches();
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn block_on(command: impl Future<Output = Result<ExitCode, String>>) -> Result<ExitCode, String> {
    let runtime = process::runtime().map_err(|error| format!("cannot start: {error}"))?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn run_reporting(command: impl Future<Output = Result<ExitCode, console::Error>>) -> Result<ExitCode, String> {
    block_on(async { Ok(command.await.unwrap_or_else(console::Error::report)) })
}

fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "polld", &mut script);
    String::from_utf8_lossy(&script).into()
}

async fn serve(flags: ServeFlags) -> Result<ExitCode, String> {
    process::start_logging(flags.log_format, flags.log_level);
    let mut signals = Signals::listen()?;
    let server = Server::start(&flags).await?;
    while signals.next().await == ProcessSignal::HangUp {
        server.service.tenants.reload();
    }
    let second_stop = async { while signals.next().await == ProcessSignal::HangUp {} };
    tokio::select! {
        () = server.announce_stop() => {}
        () = second_stop => {}
    }
    server.stop().await;
    Ok(ExitCode::SUCCESS)
}
