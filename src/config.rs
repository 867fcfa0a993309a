//! The flags of `polld serve`, and what follows from them.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use ipnet::IpNet;

use crate::api::access::Access;
use crate::domain::address::AddressRule;
use crate::domain::exchange::ByteLimits;
use crate::domain::spec::link;
use crate::outbound::Egress;
use crate::store::SecretKey;
use crate::{engine, service};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";

/// Flags that hold secrets are plain strings, checked later: clap would print a bad value.
#[derive(Clone, clap::Parser)]
pub struct ServeFlags {
    /// The address to serve on. Any but a loopback one needs --api-key or --no-auth
    #[arg(long, env = "POLLD_LISTEN", default_value = DEFAULT_LISTEN, value_name = "HOST:PORT", value_parser = socket_address)]
    pub listen: SocketAddr,
    /// sqlite://FILE, or postgres://… for any number of nodes
    #[arg(
        long,
        env = "POLLD_DATABASE_URL",
        hide_env_values = true,
        default_value = "sqlite://polld.db",
        value_name = "URL"
    )]
    pub database_url: String,
    /// A key, and the tenant that it belongs to. Repeatable
    #[arg(long, env = "POLLD_API_KEY", hide_env_values = true, value_delimiter = ',', value_name = "TENANT=KEY")]
    pub api_key: Vec<String>,
    /// Serve without keys, as tenant `default`, behind your own gateway
    #[arg(long, env = "POLLD_NO_AUTH", value_parser = BoolishValueParser::new())]
    pub no_auth: bool,
    /// Non-public addresses that jobs and webhooks may reach. Repeatable
    #[arg(long, env = "POLLD_ALLOW_NETWORK", value_delimiter = ',', value_name = "CIDR")]
    pub allow_network: Vec<String>,
    /// Seals stored secrets; `polld keygen` makes one. On SQLite the default is a file beside the database
    #[arg(long, env = "POLLD_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    pub secret_key: Option<String>,
    /// How soon a dead node's work is taken over
    #[arg(long, env = "POLLD_LEASE", default_value = "15", value_name = "SECONDS", value_parser = seconds_from(0.5))]
    pub lease: f64,
    /// Ended jobs are deleted after this
    #[arg(long, env = "POLLD_RETENTION", default_value = "604800", value_name = "SECONDS", value_parser = seconds_from(0.0))]
    pub retention: f64,
    /// Requests in flight to upstreams; webhooks have as many slots again
    #[arg(long, env = "POLLD_MAX_CONCURRENT", default_value = "1024", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_concurrent: u32,
    /// The limit on one submit or poll reply, after decompression
    #[arg(long, env = "POLLD_MAX_REPLY_BYTES", default_value = "16777216", value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..=512 << 20))]
    pub max_reply_bytes: u64,
    /// The limit on all the parts of a job, after decompression
    #[arg(long, env = "POLLD_MAX_FETCH_BYTES", default_value = "268435456", value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..=1 << 50))]
    pub max_fetch_bytes: u64,
    /// Send all requests through this HTTP proxy. Proxy variables in the environment are ignored
    #[arg(long, env = "POLLD_PROXY", hide_env_values = true, value_name = "URL")]
    pub proxy: Option<String>,
    /// More root certificates, as PEM
    #[arg(long, env = "POLLD_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Where callers reach polld: the base of links in webhooks
    #[arg(long, env = "POLLD_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<String>,
    #[arg(long, env = "POLLD_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// error, warn, info, debug (every request) or trace
    #[arg(long, env = "POLLD_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text.trim())
        .ok()
        .and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("must be a host and a port, such as {DEFAULT_LISTEN}"))
}

fn seconds_from(least: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let seconds = text.trim().parse().ok().filter(|seconds| (least..=3e9).contains(seconds));
        seconds.ok_or_else(|| format!("must be a number of seconds, at least {least}"))
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn listed(texts: &[String]) -> impl Iterator<Item = &str> {
    texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty())
}

impl ServeFlags {
    pub fn resolve(&self) -> Result<(service::Settings, Access), String> {
        let keys = self.keys()?;
        let is_open = keys.is_empty() && !self.no_auth;
        if self.no_auth && !keys.is_empty() {
            return Err("give --api-key or --no-auth, not both".into());
        }
        if is_open && !self.listen.ip().to_canonical().is_loopback() {
            return Err(format!(
                "{} is not a loopback address, so anyone could use polld there; give --api-key TENANT=KEY, or \
                 --no-auth if your own gateway guards it",
                self.listen
            ));
        }
        let network = |text: &str| {
            let parsed = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| format!("--allow-network: {text:?} is not a network, such as 10.0.0.0/8"))
        };
        let read_roots =
            |path: &PathBuf| std::fs::read(path).map_err(|error| format!("--ca-file {}: {error}", path.display()));
        let secret_key = given(&self.secret_key).map(SecretKey::parse);
        if matches!(secret_key, Some(None)) {
            return Err("--secret-key must be 64 hexadecimal digits; `polld keygen` makes one".into());
        }
        let public_url =
            given(&self.public_url).map(link::absolute).transpose().map_err(|why| format!("--public-url {why}"))?;
        let settings = service::Settings {
            database_url: self.database_url.trim().to_owned(),
            secret_key: secret_key.flatten(),
            public_url: public_url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/')).to_owned(),
            egress: Egress {
                addresses: AddressRule {
                    local: is_open,
                    allowed: listed(&self.allow_network).map(network).collect::<Result<_, _>>()?,
                },
                proxy: given(&self.proxy).map(Into::into),
                roots: self.ca_file.as_ref().map(read_roots).transpose()?,
            },
            engine: engine::Settings {
                lease: Duration::from_secs_f64(self.lease),
                retention: self.retention,
                max_concurrent: self.max_concurrent as usize,
                has_several_tenants: keys.iter().any(|(tenant, _)| *tenant != keys[0].0),
                limits: ByteLimits { reply: self.max_reply_bytes, parts: self.max_fetch_bytes },
            },
        };
        Ok((settings, Access::new(&keys, is_open, public_url)))
    }

    fn keys(&self) -> Result<Vec<(String, String)>, String> {
        let mut keys: Vec<(String, String)> = Vec::new();
        for (number, pair) in (1..).zip(listed(&self.api_key)) {
            let (tenant, key) =
                pair.split_once('=').map(|(tenant, key)| (tenant.trim(), key.trim())).unwrap_or_default();
            let is_name = |c: char| c.is_alphanumeric() || "-_.@".contains(c);
            if !(1..=64).contains(&tenant.len()) || !tenant.chars().all(is_name) {
                return Err(format!(
                    "--api-key number {number} must be TENANT=KEY, with up to 64 letters, digits or -_.@ for a tenant"
                ));
            }
            if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!(
                    "--api-key number {number} needs a key of ASCII without spaces; `polld keygen` makes one"
                ));
            }
            if keys.iter().any(|(other, same)| same == key && other != tenant) {
                return Err(format!("--api-key number {number} has the key of another tenant; give each its own"));
            }
            keys.push((tenant.into(), key.into()));
        }
        Ok(keys)
    }
}
