//! `polld upstreams list` and `set`.

use std::process::ExitCode;

use clap::{ArgGroup, Args, Subcommand};
use http::Method;
use serde_json::{Map, Number, Value};

use super::Format;
use super::client::Client;
use super::received::{Received, ReceivedPage};
use crate::cli::console::{Error, print_json, print_table, say};
use crate::service::UpstreamView;

#[derive(Subcommand)]
pub enum UpstreamsCommand {
    /// List the upstreams that have limits or jobs
    List,
    /// Change some of an upstream's limits, and keep the others
    Set(SetFlags),
}

#[derive(Args)]
#[command(group(ArgGroup::new("limits").required(true).multiple(true)))]
pub struct SetFlags {
    /// A job's `upstream`: by default the host of its first URL, with the port if that names one
    #[arg(value_parser = super::name)]
    name: String,
    /// Requests a second, over all nodes, or `none`
    #[arg(long, alias = "requests-per-second", group = "limits", value_name = "N", value_parser = limit)]
    rate: Option<Value>,
    /// Requests at once on each node, or `none` for the default
    #[arg(long, group = "limits", value_name = "N", value_parser = limit)]
    max_concurrent: Option<Value>,
    /// Jobs at once, past which new ones wait unsubmitted, or `none`
    #[arg(long, alias = "max-active-jobs", group = "limits", value_name = "N", value_parser = limit)]
    max_active: Option<Value>,
    /// Send nothing. `false` also ends a pause that the upstream caused
    #[arg(long, group = "limits", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    paused: Option<bool>,
}

fn limit(text: &str) -> Result<Value, &'static str> {
    match text.trim() {
        word if word.eq_ignore_ascii_case("none") => Ok(Value::Null),
        number => {
            number.parse().ok().and_then(Number::from_f64).map(Value::Number).ok_or("must be a number, or `none`")
        }
    }
}

pub async fn run(client: &Client, format: Format, command: UpstreamsCommand) -> Result<ExitCode, Error> {
    let upstreams = match command {
        UpstreamsCommand::List => list(client).await?,
        UpstreamsCommand::Set(flags) => vec![set(client, flags).await?],
    };
    let heading = ["NAME", "ACTIVE", "QUEUED", "MAX ACTIVE", "RATE", "LEARNED", "CONCURRENT", "PAUSED"];
    match format {
        Format::Json => upstreams.iter().try_for_each(|upstream| print_json(upstream.json()))?,
        Format::Text if upstreams.is_empty() => say("no upstream has limits or jobs"),
        Format::Text => {
            print_table([heading.map(String::from)].into_iter().chain(upstreams.iter().map(|upstream| row(upstream))))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(client: &Client) -> Result<Vec<Received<UpstreamView>>, Error> {
    let mut upstreams = Vec::new();
    let mut next = Some(String::new());
    while let Some(cursor) = next {
        let page: ReceivedPage<UpstreamView> = client.get(&["upstreams"], &[("cursor", cursor)]).await?;
        upstreams.extend(page.items);
        next = page.next_cursor;
    }
    Ok(upstreams)
}

async fn set(client: &Client, flags: SetFlags) -> Result<Received<UpstreamView>, Error> {
    let limits = [
        ("requests_per_second", flags.rate),
        ("max_concurrent", flags.max_concurrent),
        ("max_active_jobs", flags.max_active),
        ("paused", flags.paused.map(Value::Bool)),
    ];
    let change: Map<_, _> = limits.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    let request = client.request(Method::PATCH, &["upstreams", &flags.name], &[]);
    client.call(request.body(Value::Object(change).to_string())).await
}

fn row(upstream: &UpstreamView) -> [String; 8] {
    let rate = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{rate}/s"));
    [
        upstream.name.clone(),
        upstream.active_jobs.to_string(),
        upstream.queued_jobs.to_string(),
        upstream.max_active_jobs.map_or("-".into(), |most| most.to_string()),
        rate(upstream.requests_per_second),
        rate(upstream.learned_requests_per_second),
        upstream.max_concurrent.to_string(),
        match &upstream.paused_until {
            _ if upstream.paused => "yes".into(),
            Some(end) => format!("until {}", end.0),
            None => "-".into(),
        },
    ]
}
