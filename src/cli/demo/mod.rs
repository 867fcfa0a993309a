//! `polld demo`: the real server on a temporary database, with an upstream to poll and a receiver to call.

mod receiver;
mod upstream;

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;

use self::receiver::Verification;
use super::follow::Follower;
use super::words::{describe_ending, describe_step};
use super::{process, scratch};
use crate::app::Server;
use crate::base::text::clean;
use crate::config::ServeFlags;
use crate::domain::keywords::{EventType, State};
use crate::service::{SecretKey, Service};
use crate::tenants::{DEFAULT_TENANT, Principal};

/// For one job and its webhook, which take a second or two.
const PATIENCE: Duration = Duration::from_secs(30);
/// Opening this address to jobs does not open what listens on 127.0.0.1. Some systems have only that one.
const SIDE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 80, 11, 13);

#[derive(clap::Args)]
#[command(mut_args(hide_if_unused))]
#[command(mut_arg("log_level", |arg| arg.default_value("error")))]
pub struct DemoFlags {
    /// Stop after the example jobs, with status 0 if each ended as it should and its webhook verified
    #[arg(long)]
    exit: bool,
    #[command(flatten)]
    serve: ServeFlags,
}

/// The demo has a database of its own, and takes keys only from `--api-key`.
fn hide_if_unused(arg: clap::Arg) -> clap::Arg {
    let is_unused =
        ["database_url", "secret_key", "tenants_file"].iter().any(|part| arg.get_id().as_str().contains(part));
    if is_unused { arg.hide(true) } else { arg }
}

struct Example {
    title: &'static str,
    job: Value,
    ending: State,
}

fn examples(base: &str) -> [Example; 4] {
    let polling = |path: &str| json!({"poll": {"url": format!("{base}/{path}")}});
    let report = json!({
        "base_url": base,
        "submit": {"url": "reports", "json": {"month": "may"}},
        "remote_id": "{{ submit.body.id }}",
        "poll": {"url": "reports/{{ remote_id }}"},
        "fetch": [{
            "name": "file",
            "for_each": "poll.body.files",
            "request": {"url": "reports/{{ remote_id }}/files/{{ item }}"},
        }],
    });
    let mut doomed = polling("doomed/3");
    doomed["rules"] = json!([{"when": "body.error", "then": "failed", "message": "{{ body.error }}"}]);
    [
        ("Poll a URL until its work is done", polling("jobs/1"), State::Succeeded),
        ("Wait as long as a 429 asks", polling("busy/2"), State::Succeeded),
        ("Submit the work, poll it, and download its files", report, State::Succeeded),
        ("Report a failure, with its reason", doomed, State::Failed),
    ]
    .map(|(title, mut job, ending)| {
        job["strategy"] = json!({"initial_interval": 0.3, "jitter": false});
        job["webhook"] = json!({"url": format!("{base}/webhook")});
        Example { title, job, ending }
    })
}

pub async fn run(DemoFlags { exit, serve: mut flags }: DemoFlags) -> Result<ExitCode, String> {
    process::start_logging(flags.log_format, flags.log_level);
    let stop = process::stop_signal()?;
    let _folder = scratch::database(&mut flags)?;
    flags.tenants_file = None;
    let callers = Callers::of(&mut flags);
    let (listener, address) = bind_examples(callers.is_local).await?;
    if !callers.is_local {
        flags.allow_network.push(address.ip().to_string());
    }
    let server = Server::start(&flags).await?;
    let (sender, mut received) = mpsc::unbounded_channel();
    let receiver = receiver::router(server.service.clone(), callers.tenants.clone(), sender);
    tokio::spawn(serve(listener, upstream::router().merge(receiver)));

    let base = format!("http://{address}");
    say(&format!("polld is listening on http://{}, with a temporary database.", server.address));
    say(&format!("An example upstream and a webhook receiver are at {base}."));
    if !callers.is_local {
        say(&format!("To let them be reached, the demo has added --allow-network {}.", address.ip()));
    }
    let show = async {
        for (number, example) in (1..).zip(examples(&base)) {
            say(&format!("\n{number}. {}", example.title));
            let shown = timeout(PATIENCE, example.show(&server.service, &callers.tenants[0], &mut received)).await;
            shown.unwrap_or(Err("it did not finish in time".into())).map_err(|why| {
                let proxy = if flags.proxy.is_some() { "; can --proxy reach this machine's loopback?" } else { "" };
                format!("example {number} went wrong: {why}{proxy}")
            })?;
        }
        if !exit {
            invite(server.address, &base, &callers);
            while let Some(webhook) = received.recv().await {
                say(&describe(&webhook));
            }
        }
        Ok(ExitCode::SUCCESS)
    };
    let outcome = tokio::select! {
        outcome = show => outcome,
        () = stop => if exit { Err("stopped before the examples had finished".into()) } else { Ok(ExitCode::SUCCESS) },
    };
    server.stop().await;
    outcome
}

impl Example {
    async fn show(
        &self,
        service: &Service,
        tenant: &str,
        inbox: &mut UnboundedReceiver<Verification>,
    ) -> Result<(), String> {
        let mut job = Follower::register(service, Principal::trusted(tenant), &self.job)
            .await
            .map_err(|error| error.to_string())?;
        let details = loop {
            let (details, steps) = job.look().await.map_err(|error| error.to_string())?;
            steps.iter().for_each(|step| say(&describe_step(job.id, step)));
            if details.state.has_ended() {
                break details;
            }
            job.pause(&details).await;
        };
        say(&format!("   {}", describe_ending(&details)));
        if details.state != self.ending {
            return Err(format!("the job should be {}, and is {}", self.ending, details.state));
        }
        while let Some(webhook) = inbox.recv().await {
            say(&format!("   {}", describe(&webhook)));
            let event = webhook.map_err(|why| format!("a webhook did not verify, as {why}"))?;
            if event.job_id == job.id.to_string() && event.kind == EventType::of(self.ending).as_str() {
                return Ok(());
            }
        }
        Err("the receiver has stopped".into())
    }
}

/// Who may call the server, and how.
struct Callers {
    /// The examples run as the first.
    tenants: Vec<String>,
    is_local: bool,
    key: DemoKey,
}

enum DemoKey {
    Unneeded,
    /// The operator's own, which is never printed.
    Given,
    Made(String),
}

impl Callers {
    /// Where `serve` would refuse to start for want of a key, the demo makes one.
    fn of(flags: &mut ServeFlags) -> Callers {
        let pairs = flags.api_key.iter().filter(|pair| !pair.trim().is_empty());
        let tenants: Vec<String> = pairs.map(|pair| pair.split('=').next().unwrap_or_default().trim().into()).collect();
        if !tenants.is_empty() {
            return Callers { tenants, is_local: false, key: DemoKey::Given };
        }
        let (tenants, is_loopback) = (vec![DEFAULT_TENANT.into()], flags.listen.ip().to_canonical().is_loopback());
        if flags.no_auth || is_loopback {
            return Callers { tenants, is_local: !flags.no_auth, key: DemoKey::Unneeded };
        }
        let key = SecretKey::generate().expose();
        flags.api_key.push(format!("{DEFAULT_TENANT}={key}"));
        Callers { tenants, is_local: false, key: DemoKey::Made(key) }
    }
}

async fn bind_examples(is_local: bool) -> Result<(TcpListener, SocketAddr), String> {
    let hosts = (!is_local).then_some(SIDE_ADDRESS).into_iter().chain([Ipv4Addr::LOCALHOST]);
    let candidates: Vec<SocketAddr> = hosts.map(|host| (host, 0).into()).collect();
    let bound = TcpListener::bind(&candidates[..]).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|error| format!("cannot start the example upstream: {error}"))?;
    Ok((listener, address))
}

async fn serve(listener: TcpListener, router: axum::Router) {
    while let Ok((stream, _)) = listener.accept().await {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

fn invite(mut address: SocketAddr, base: &str, callers: &Callers) {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let (about_key, header) = match &callers.key {
        DemoKey::Unneeded => (String::new(), String::new()),
        DemoKey::Given => (", with one of your keys in $KEY".into(), r#" -H "Authorization: Bearer $KEY""#.into()),
        DemoKey::Made(key) => (", with a key made for this run".into(), format!(" -H 'Authorization: Bearer {key}'")),
    };
    let job = json!({"poll": {"url": format!("{base}/jobs/mine")}, "webhook": {"url": format!("{base}/webhook")}});
    say(&format!(
        "\nYour turn. Register a job from another terminal{about_key}:\n\n  \
         curl 'http://{address}/v1/jobs?wait=30'{header} -d '{job}'\n\n\
         Dashboard:      http://{address}/ui\n\
         API reference:  http://{address}/docs\n\n\
         Webhooks appear below. Ctrl-C stops the demo and removes its database."
    ));
}

fn describe(webhook: &Verification) -> String {
    match webhook {
        Ok(event) => format!("webhook verified: {} for job {}", clean(&event.kind), clean(&event.job_id)),
        Err(why) => format!("webhook refused: {why}"),
    }
}

/// The demo goes on if nobody reads its output.
fn say(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}
