//! HTTP calls to a polld server.

use std::cell::Cell;
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::redirect::Policy;
use reqwest::{Body, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::app::EmbeddedApi;
use crate::base::text::shown_url;
use crate::cli::console::{Error, say};
use crate::formats::json::Json;

/// The `wait` of a call that the server is to hold until there is news.
pub const WAIT_SECONDS: u32 = 20;
/// How long a server may take over a GET, its `wait` included, or stay silent in a download.
pub const PATIENCE: Duration = Duration::from_secs(60);
const CONNECT_TIME: Duration = Duration::from_secs(10);
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub type QueryPairs = Vec<(&'static str, String)>;

/// What the commands read of a refusal.
#[derive(Default, Deserialize)]
pub struct ApiProblem {
    #[serde(default)]
    pub code: String,
    #[serde(default)]
    pub field: String,
    pub detail: String,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    /// Answers in place of a server.
    embedded: Option<EmbeddedApi>,
    outlasts_outages: bool,
    has_been_answered: Cell<bool>,
    /// Since when the server has been away.
    outage: Cell<Option<Instant>>,
}

impl Client {
    pub fn new(url: &str, key: Option<&str>) -> Result<Client, Error> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| Error::BadInput("--url must be a URL such as http://127.0.0.1:8080".into()))?;
        let mut headers = HeaderMap::new();
        if let Some(key) = key.map(str::trim).filter(|key| !key.is_empty()) {
            let bearer = HeaderValue::try_from(format!("Bearer {key}"));
            headers.insert(AUTHORIZATION, bearer.map_err(|_| Error::BadInput("POLLD_KEY is not a key".into()))?);
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("polld/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIME);
        if base.scheme() == "http" {
            // Plain HTTP must work on a system that has no root certificates.
            builder = builder.tls_certs_only([]);
        }
        if is_this_machine(&base) {
            // A proxy that the environment names would get the key, and could not reach the server.
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(|error| Error::BadInput(format!("cannot make an HTTP client: {error}")))?;
        let (has_been_answered, outage) = Default::default();
        Ok(Client { http, base, embedded: None, outlasts_outages: false, has_been_answered, outage })
    }

    pub fn embedded(api: EmbeddedApi) -> Result<Client, Error> {
        Ok(Client { embedded: Some(api), ..Client::new("http://localhost", None)? })
    }

    /// For a command that runs for long: once the server has answered, reads are tried again while it restarts.
    pub fn outlasting_outages(self) -> Client {
        Client { outlasts_outages: true, ..self }
    }

    /// `path` is the segments after `/v1`.
    pub fn request(&self, method: Method, path: &[&str], query: &[(&str, String)]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        self.http.request(method, url)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, String)]) -> Result<T, Error> {
        self.retrying(async || self.call(self.request(Method::GET, path, query).timeout(PATIENCE)).await).await
    }

    /// Sends the request once, and reads its reply as JSON.
    pub async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let reply = self.send(request).await?;
        let status = reply.status().as_u16();
        let body = reply.bytes().await.map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|error| Error::Refused {
            status,
            detail: format!("{} does not answer as polld does ({error}); check --url", shown_url(&self.base)),
        })
    }

    /// Any reply but a 2xx is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let reply = self.exchange(request).await.map_err(|error| self.unreachable(&error))?;
        if !reply.status().is_success() {
            return Err(self.refusal(reply).await);
        }
        self.note_answer();
        Ok(reply)
    }

    /// Sends one message of the Model Context Protocol. Its reply may be an error of that protocol, or be none.
    pub async fn post_mcp(&self, message: Vec<u8>) -> Result<Option<Json>, Error> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("mcp");
        let request = self.http.post(url).header(CONTENT_TYPE, "application/json").body(message).timeout(PATIENCE);
        let reply = self.exchange(request).await.map_err(|error| self.unreachable(&error))?;
        let is_json = reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
        if !matches!((reply.status().as_u16(), is_json), (202, _) | (200 | 400 | 404, true)) {
            return Err(self.refusal(reply).await);
        }
        self.note_answer();
        Ok(Json::parse(reply.bytes().await.map_err(|error| self.unreachable(&error))?))
    }

    fn note_answer(&self) {
        self.has_been_answered.set(true);
        self.outage.set(None);
    }

    async fn refusal(&self, reply: Response) -> Error {
        let status = reply.status();
        let problem = reply.bytes().await.ok().and_then(|body| serde_json::from_slice::<ApiProblem>(&body).ok());
        let detail = match problem {
            _ if status == 401 => "the server needs one of its API keys in POLLD_KEY".into(),
            Some(problem) => problem.detail,
            None => format!("{} answers {status}", shown_url(&self.base)),
        };
        match status.as_u16() {
            502..=504 => Error::Unreachable(detail),
            status => Error::Refused { status, detail },
        }
    }

    async fn exchange(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let Some(api) = &self.embedded else { return request.send().await };
        let reply = api.answer(http::Request::<Body>::try_from(request.build()?)?.map(axum::body::Body::new)).await;
        Ok(reply.map(|body| Body::wrap_stream(body.into_data_stream())).into())
    }

    /// `attempt` must be safe to repeat.
    pub async fn retrying<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match attempt().await {
                Err(Error::Unreachable(why)) if self.outlasts_outages && self.has_been_answered.get() => {
                    match self.outage.get() {
                        Some(since) if since.elapsed() > LONGEST_OUTAGE => return Err(Error::Unreachable(why)),
                        Some(_) => {}
                        None => {
                            self.outage.set(Some(Instant::now()));
                            say(&format!("{why}; trying again"));
                        }
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Names the innermost cause, since reqwest's own message is only the URL.
    pub fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        Error::Unreachable(format!("cannot reach {}: {cause}", shown_url(&self.base)))
    }
}

fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
