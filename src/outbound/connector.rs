//! How connections are made: the roots that are trusted, the proxy, and the guard on addresses.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use http::header::PROXY_AUTHORIZATION;
use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use reqwest::{Client, ClientBuilder, Proxy};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls_platform_verifier::Verifier;
use url::{Host, Origin, Url};

use super::resolver::{Lookups, Resolver};
use crate::domain::http::address::AddressRule;
use crate::domain::spec::link;

/// The operator's settings for the way out.
pub struct Egress {
    pub proxy: Option<String>,
    /// Hosts and networks that skip the proxy.
    pub no_proxy: Vec<String>,
    /// More root certificates, as PEM.
    pub roots: Option<Vec<u8>>,
}

pub struct Connector {
    /// Made once, because loading the system's roots is slow. Its copies share their TLS sessions.
    tls: ClientConfig,
    /// With the origins that it is for.
    proxy: Option<(Proxy, Matcher)>,
    proxy_headers: HeaderMap,
    lookups: Arc<Lookups>,
}

impl Connector {
    pub fn new(egress: Egress) -> Result<Connector, String> {
        let no_proxy = egress.no_proxy.iter().map(|entry| no_proxy_entry(entry)).collect::<Result<Vec<_>, _>>()?;
        let mut proxy_headers = HeaderMap::new();
        let proxy = egress.proxy.map(|text| {
            let url = link::absolute(&text).map_err(|why| format!("--proxy {why}"))?;
            proxy_headers.extend(link::take_basic(&mut url.clone()).map(|basic| (PROXY_AUTHORIZATION, basic)));
            let matcher = Matcher::builder().all(url.origin().ascii_serialization()).no(no_proxy.join(",")).build();
            Proxy::all(url).map(|proxy| (proxy, matcher)).map_err(|_| "--proxy is not a proxy's URL".to_owned())
        });
        let roots = egress.roots.map(|pem| {
            let roots = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
            roots.ok().filter(|roots| !roots.is_empty()).ok_or("--ca-file holds no PEM certificate")
        });
        let tls = tls_config(roots.transpose()?.unwrap_or_default());
        Ok(Connector {
            tls: tls.map_err(|error| format!("cannot load the root certificates: {error}"))?,
            proxy: proxy.transpose()?,
            proxy_headers,
            lookups: Lookups::of_the_system(),
        })
    }

    /// The settings of a client that is to connect to this origin alone.
    pub fn client_for(&self, origin: &Origin, rule: &Arc<AddressRule>) -> ClientBuilder {
        let builder = Client::builder().no_proxy().tls_backend_preconfigured(self.tls.clone());
        // Left alone, the client breaks off an upload after 30 s in which nothing is taken, whatever its `timeout` says.
        #[cfg(target_os = "linux")]
        let builder = builder.tcp_user_timeout(None);
        let lookups = self.lookups.clone();
        match self.proxy_for(origin) {
            Some(proxy) => builder.proxy(proxy.clone()).dns_resolver(Resolver { lookups, rule: None }),
            None => builder.dns_resolver(Resolver { lookups, rule: Some(rule.clone()) }),
        }
    }

    /// The headers for the proxy, if that reads a request to this URL. HTTPS passes it in a tunnel.
    pub fn proxy_headers(&self, url: &Url) -> Option<HeaderMap> {
        (self.proxy.is_some() && url.scheme() == "http" && self.proxy_for(&url.origin()).is_some())
            .then(|| self.proxy_headers.clone())
    }

    fn proxy_for(&self, origin: &Origin) -> Option<&Proxy> {
        let (proxy, matcher) = self.proxy.as_ref()?;
        let skips = origin.ascii_serialization().parse().is_ok_and(|uri| matcher.intercept(&uri).is_none());
        (!skips).then_some(proxy)
    }
}

/// Offers HTTP/1.1 alone. With HTTP/2 all of an upstream's requests share one connection, so that its silence, or the
/// server's limit on streams, would stop every job at once.
fn tls_config(more_roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier::new_with_extra_roots(more_roots, provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // rustls calls every verifier from another crate dangerous; this one checks against the system's roots.
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// The entry as the matcher takes it. The matcher would accept anything as a name, and then match nothing.
fn no_proxy_entry(entry: &str) -> Result<String, String> {
    if entry == "*" {
        return Ok("*,0.0.0.0/0,::/0".into());
    }
    if entry.parse::<IpNet>().is_ok() || entry.parse::<IpAddr>().is_ok() {
        return Ok(entry.into());
    }
    match Host::parse(entry.trim_start_matches("*.").trim_start_matches('.')) {
        Ok(Host::Ipv6(address)) => Ok(address.to_string()),
        Ok(host) if !host.to_string().contains('*') => Ok(host.to_string()),
        _ => Err(format!("--no-proxy: {entry:?} is not a host or a network, such as example.com or 10.0.0.0/8")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connector(no_proxy: &str) -> Result<Connector, String> {
        let no_proxy = no_proxy.split(' ').map(str::to_owned).collect();
        Connector::new(Egress { proxy: Some("http://me:pw@proxy.test:3128".into()), no_proxy, roots: None })
    }

    #[test]
    fn listed_hosts_their_subdomains_and_listed_networks_skip_the_proxy() {
        let skips = |connector: &Connector, host: &str| {
            connector.proxy_for(&link::origin(&format!("https://{host}")).unwrap()).is_none()
        };
        let listed = connector("Corp.Test *.lab.test 10.1.0.0/16 [fd00::1]").unwrap();
        let all = connector("*").unwrap();
        for host in ["corp.test", "api.corp.test:8443", "a.lab.test", "10.1.2.3", "[fd00::1]"] {
            assert!(skips(&listed, host), "{host}");
        }
        for host in ["notcorp.test", "corp.test.example", "10.2.0.1", "[fd00::2]"] {
            assert!(!skips(&listed, host) && skips(&all, host), "{host}");
        }
    }

    #[test]
    fn an_entry_that_could_match_nothing_is_refused() {
        for entry in ["10.0.0.0/33", "corp.test:8080", "http://corp.test", "10.*"] {
            assert!(connector(entry).is_err_and(|why| why.contains(entry)), "{entry}");
        }
    }
}
