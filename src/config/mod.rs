//! The flags of `polld serve`, and what follows from them.

mod database;
mod presets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use url::Url;

use crate::domain::http::address::AddressRule;
use crate::domain::http::exchange::ByteLimits;
use crate::domain::spec::{Presets, link};
use crate::metrics::Detail;
use crate::outbound::Egress;
use crate::tenants::{self, AccessMode, Key, KeyDigest, Keys, Role, Tenants};
use crate::{engine, service};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";
const DEFAULT_DATABASE_URL: &str = "sqlite://polld.db";

/// Flags that hold secrets are plain strings, checked later: clap would print a bad value.
#[derive(Clone, clap::Parser)]
pub struct ServeFlags {
    /// The address to serve on. Any but a loopback one needs --api-key, --tenants-file or --no-auth
    #[arg(long, env = "POLLD_LISTEN", default_value = DEFAULT_LISTEN, value_name = "HOST:PORT", value_parser = socket_address)]
    pub listen: SocketAddr,
    /// sqlite://FILE, or postgres://… for any number of nodes
    #[arg(
        long,
        env = "POLLD_DATABASE_URL",
        hide_env_values = true,
        default_value = DEFAULT_DATABASE_URL,
        value_name = "URL"
    )]
    pub database_url: String,
    /// Read --database-url from this file
    #[arg(long, env = "POLLD_DATABASE_URL_FILE", value_name = "FILE")]
    pub database_url_file: Option<PathBuf>,
    /// Where parts and files of over 256 KiB go: file:///FOLDER, s3://BUCKET/PREFIX, gs://… or az://…
    #[arg(long, env = "POLLD_STORAGE_URL", hide_env_values = true, value_name = "URL")]
    pub storage_url: Option<String>,
    /// Downloads wait while the disk of the SQLite file, or of the storage folder, has less free
    #[arg(long, env = "POLLD_MIN_FREE_BYTES", default_value = "512MiB", value_name = "SIZE")]
    pub min_free_bytes: bytesize::ByteSize,
    /// A key, and the tenant that it belongs to. Repeatable
    #[arg(long, env = "POLLD_API_KEY", hide_env_values = true, value_delimiter = ',', value_name = "TENANT=KEY")]
    pub api_key: Vec<String>,
    /// A TOML file of tenants, with their keys, roles, quotas and networks. It is read again when it changes
    #[arg(long, env = "POLLD_TENANTS_FILE", value_name = "FILE")]
    pub tenants_file: Option<PathBuf>,
    /// Serve without keys, as tenant `default`, behind your own gateway
    #[arg(long, env = "POLLD_NO_AUTH", value_parser = BoolishValueParser::new())]
    pub no_auth: bool,
    /// Non-public addresses that jobs and webhooks may reach. Repeatable
    #[arg(long, env = "POLLD_ALLOW_NETWORK", value_delimiter = ',', value_name = "CIDR")]
    pub allow_network: Vec<String>,
    /// Seals stored secrets; `polld keygen` makes one. On SQLite the default is a file beside the database
    #[arg(long, env = "POLLD_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    pub secret_key: Option<String>,
    /// Read --secret-key from this file
    #[arg(long, env = "POLLD_SECRET_KEY_FILE", value_name = "FILE")]
    pub secret_key_file: Option<PathBuf>,
    /// A former secret key, which still opens what it sealed until `polld rekey` has run. Repeatable
    #[arg(long, env = "POLLD_OLD_SECRET_KEY", hide_env_values = true, value_delimiter = ',', value_name = "KEY")]
    pub old_secret_key: Vec<String>,
    /// Read old secret keys from this file, one to a line
    #[arg(long, env = "POLLD_OLD_SECRET_KEY_FILE", value_name = "FILE")]
    pub old_secret_key_file: Option<PathBuf>,
    /// How long a statement may take in the database; large ones get more
    #[arg(long, env = "POLLD_DATABASE_TIMEOUT", default_value = "30", value_name = "SECONDS", value_parser = seconds_from(1.0))]
    pub database_timeout: f64,
    /// How soon a dead node's work is taken over
    #[arg(long, env = "POLLD_LEASE", default_value = "15", value_name = "SECONDS", value_parser = duration_from(0.5))]
    pub lease: Duration,
    /// Ended jobs are deleted after this
    #[arg(long, env = "POLLD_RETENTION", default_value = "604800", value_name = "SECONDS", value_parser = duration_from(0.0))]
    pub retention: Duration,
    /// Requests in flight to upstreams; webhooks have as many slots again
    #[arg(long, env = "POLLD_MAX_CONCURRENT", default_value = "1024", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_concurrent: u32,
    /// The limit on one submit or poll reply, after decompression
    #[arg(long, env = "POLLD_MAX_REPLY_BYTES", default_value = "16MiB", value_name = "SIZE", value_parser = size_up_to(ByteSize::mib(512)))]
    pub max_reply_bytes: u64,
    /// The limit on all the parts of a job, after decompression
    #[arg(long, env = "POLLD_MAX_FETCH_BYTES", default_value = "10GiB", value_name = "SIZE", value_parser = size_up_to(ByteSize::pib(1)))]
    pub max_fetch_bytes: u64,
    /// The limit on one uploaded file
    #[arg(long, env = "POLLD_MAX_FILE_BYTES", default_value = "512MiB", value_name = "SIZE", value_parser = size_up_to(ByteSize::pib(1)))]
    pub max_file_bytes: u64,
    /// Send all requests through this HTTP proxy. Proxy variables in the environment are ignored
    #[arg(long, env = "POLLD_PROXY", hide_env_values = true, value_name = "URL")]
    pub proxy: Option<String>,
    /// Hosts (with their subdomains) and networks that are reached without the proxy. Repeatable
    #[arg(long, env = "POLLD_NO_PROXY", value_delimiter = ',', value_name = "LIST")]
    pub no_proxy: Vec<String>,
    /// More root certificates, as PEM
    #[arg(long, env = "POLLD_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A folder of your own presets, one NAME.yaml or NAME.json each
    #[arg(long, env = "POLLD_PRESETS_DIR", value_name = "DIR")]
    pub presets_dir: Option<PathBuf>,
    /// Where callers reach polld: the base of links in webhooks. Its path becomes the prefix of every link
    #[arg(long, env = "POLLD_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<String>,
    /// How long an idle connection to polld is kept. Keep it above your load balancer's
    #[arg(long, env = "POLLD_IDLE_TIMEOUT", default_value = "75", value_name = "SECONDS", value_parser = duration_from(0.1))]
    pub idle_timeout: Duration,
    /// After SIGTERM, go on serving for this long while /readyz is 503
    #[arg(long, env = "POLLD_STOP_DELAY", default_value = "0", value_name = "SECONDS", value_parser = duration_from(0.0))]
    pub stop_delay: Duration,
    /// Where no keys are set, also give metrics by upstream. With keys, the role `metrics` gets them
    #[arg(long, env = "POLLD_METRICS_BY_UPSTREAM", value_parser = BoolishValueParser::new())]
    pub metrics_by_upstream: bool,
    /// Jobs reach what they do in local mode, though there is a key: only the program that started polld has it.
    #[arg(skip)]
    pub reaches_private_networks: bool,
    /// How many connections callers may have open. Tests lower it
    #[arg(long, hide = true, default_value = "10000")]
    pub max_connections: u32,
    /// How long a caller has for each pause in a request's body. Tests shorten it
    #[arg(long, hide = true, default_value = "10", value_parser = duration_from(0.1))]
    pub client_timeout: Duration,
    /// From the start of a stop until the last connection is cut. Tests shorten it
    #[arg(long, hide = true, default_value = "8.7", value_parser = duration_from(0.0))]
    pub close_timeout: Duration,
    /// How long requests in flight get to finish at a stop. Tests shorten it
    #[arg(long, hide = true, default_value = "7", value_parser = duration_from(0.0))]
    pub drain_timeout: Duration,
    /// How long a receiver has to answer a webhook. Tests shorten it
    #[arg(long, hide = true, default_value = "15", value_parser = duration_from(0.1))]
    pub webhook_timeout: Duration,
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

fn duration_from(least: f64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| seconds_from(least)(text).map(Duration::from_secs_f64)
}

fn size_up_to(most: ByteSize) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| {
        let size = text.trim().parse::<ByteSize>().ok().filter(|size| (ByteSize(1)..=most).contains(size));
        size.map(|size| size.0).ok_or_else(|| format!("must be a size such as 4096, 64M or 500MiB, up to {most}"))
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn listed(texts: &[String]) -> impl Iterator<Item = &str> {
    texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty())
}

impl ServeFlags {
    pub fn service_settings(&self) -> Result<service::ServiceSettings, String> {
        let tenants = Arc::new(Tenants::load(self.tenant_settings()?)?);
        let read_roots =
            |path: &PathBuf| std::fs::read(path).map_err(|error| format!("--ca-file {}: {error}", path.display()));
        let has_breakdown = self.tenants_file.is_some() || self.metrics_by_upstream;
        Ok(service::ServiceSettings {
            database_url: self.database_url()?,
            database_timeout: Duration::from_secs_f64(self.database_timeout),
            storage_url: given(&self.storage_url).map(Into::into),
            min_free_bytes: self.min_free_bytes.0,
            secret_keys: self.secret_keys()?,
            presets: self.presets_dir.as_deref().map_or_else(|| Ok(Presets::built_in()), presets::load)?,
            public_url: self.public_url()?,
            metrics: if has_breakdown { Detail::ByTenantAndUpstream } else { Detail::Totals },
            max_file_bytes: self.max_file_bytes,
            egress: Egress {
                proxy: given(&self.proxy).map(Into::into),
                no_proxy: listed(&self.no_proxy).map(Into::into).collect(),
                roots: self.ca_file.as_ref().map(read_roots).transpose()?,
            },
            engine: engine::EngineSettings {
                lease: self.lease,
                retention: self.retention,
                webhook_timeout: self.webhook_timeout,
                drain_timeout: self.drain_timeout,
                max_concurrent: self.max_concurrent as usize,
                has_several_tenants: tenants.may_be_several(),
                limits: ByteLimits { reply: self.max_reply_bytes, parts: self.max_fetch_bytes },
            },
            tenants,
        })
    }

    fn public_url(&self) -> Result<Option<Url>, String> {
        let Some(text) = given(&self.public_url) else { return Ok(None) };
        let url = link::absolute(text).map_err(|why| format!("--public-url {why}"))?;
        // A link that starts with two slashes names a host, and a semicolon would end the cookie's path.
        if url.path().trim_end_matches('/').starts_with("//") || url.path().contains(';') {
            return Err("--public-url must have a plain path, such as https://example.com/polld".into());
        }
        Ok(Some(url))
    }

    fn tenant_settings(&self) -> Result<tenants::TenantSettings, String> {
        let keys = self.keys()?;
        let has_keys = !keys.is_empty() || self.tenants_file.is_some();
        let mode = match (has_keys, self.no_auth) {
            (true, true) => return Err("give keys (--api-key, --tenants-file) or --no-auth, not both".into()),
            (true, false) => AccessMode::Keys,
            (false, true) => AccessMode::Gateway,
            (false, false) if self.listen.ip().to_canonical().is_loopback() => AccessMode::Local,
            (false, false) => {
                return Err(format!(
                    "{} is not a loopback address, so anyone could use polld there; give --api-key TENANT=KEY or \
                     --tenants-file, or --no-auth if your own gateway guards it",
                    self.listen
                ));
            }
        };
        let network = |text| {
            tenants::parse_network(text)
                .ok_or_else(|| format!("--allow-network: {text:?} is not a network, such as 10.0.0.0/8"))
        };
        let allowed = listed(&self.allow_network).map(network).collect::<Result<_, _>>()?;
        let addresses = AddressRule { local: mode == AccessMode::Local || self.reaches_private_networks, allowed };
        Ok(tenants::TenantSettings { mode, keys, addresses, file: self.tenants_file.clone() })
    }

    fn keys(&self) -> Result<Keys, String> {
        let mut keys = Keys::default();
        for (number, pair) in (1..).zip(listed(&self.api_key)) {
            let refuse = |why: &str| format!("--api-key number {number} {why}");
            let (tenant, key) = pair.split_once('=').unwrap_or_default();
            let tenant = tenants::check_name(tenant.trim())
                .map_err(|why| refuse(&format!("must be TENANT=KEY, and the tenant {why}")))?;
            let digest = KeyDigest::of(key)
                .ok_or_else(|| refuse("needs a key of ASCII without spaces; `polld keygen` makes one"))?;
            let name = format!("api-key-{number}").into();
            keys.add(Key { digest, tenant, name, role: Role::Write }).map_err(|why| refuse(&why))?;
        }
        Ok(keys)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_a_decimal_unit_a_binary_one_or_none() {
        let parse = size_up_to(ByteSize::gib(4));
        for (text, bytes) in [("4096", 4096), ("500MiB", 500 << 20), ("4G", 4_000_000_000), (" 1.5 kib ", 1536)] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "5GiB", "1,5G", "MiB", "4 gigs", "99999999999999999999999"] {
            assert!(parse(text).is_err_and(|why| why.ends_with("up to 4.0 GiB")), "{text}");
        }
    }
}
