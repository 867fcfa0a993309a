//! The HTTP client of a bucket. `object_store`'s own would compile HTTP/2 into the one that jobs use.

use std::time::Duration;

use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::{Body, Certificate, Client, Proxy};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// It also bounds the sending of one object.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct StorageConnector {
    /// Trusted besides the system's.
    pub roots: Vec<Certificate>,
}

#[derive(Debug)]
struct StorageConnection(Client);

impl HttpConnector for StorageConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let failed = |error: reqwest::Error| object_store::Error::Generic { store: "HTTP", source: error.into() };
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("polld/", env!("CARGO_PKG_VERSION")))
            .tls_certs_merge(self.roots.clone())
            .connect_timeout(CONNECT_TIME)
            .read_timeout(LONGEST_SILENCE);
        if let Some(url) = options.get_config_value(&ClientConfigKey::ProxyUrl) {
            builder = builder.proxy(Proxy::all(url).map_err(|error| failed(error.without_url()))?);
        }
        Ok(HttpClient::new(StorageConnection(builder.build().map_err(failed)?)))
    }
}

#[async_trait::async_trait]
impl HttpService for StorageConnection {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = request.map(Body::wrap).try_into().map_err(described)?;
        let response: http::Response<Body> = self.0.execute(request).await.map_err(described)?.into();
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(described))))
    }
}

/// By its root cause, which says most and names no URL with a signature in it.
fn described(error: reqwest::Error) -> HttpError {
    let kind = match &error {
        error if error.is_builder() => HttpErrorKind::InvalidRequest,
        error if error.is_connect() => HttpErrorKind::Connect,
        error if error.is_timeout() => HttpErrorKind::Timeout,
        _ => HttpErrorKind::Request,
    };
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    HttpError::new_boxed(kind, causes.last().map(ToString::to_string).unwrap_or_default().into())
}
