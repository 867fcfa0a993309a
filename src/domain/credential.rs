//! Named secrets that jobs refer to, and that can be replaced while they run.

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use url::{Origin, Url};
use utoipa::ToSchema;

use super::input::{Invalid, objects, require};
use super::keywords::ClientAuth;
use super::spec::headers::literal_headers;
use super::spec::link;
use super::spec::wire::Strings;

/// Secrets to send with the requests of every job that names them.
#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = CredentialRequest, examples(json!({"origins": ["https://api.example.com"], "headers": {"X-Key": "…"}})))]
pub struct CredentialFields {
    /// The only origins (`https://host[:port]`) that receive it.
    pub origins: Vec<String>,
    /// Sent over the job's own headers.
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub headers: Option<Strings>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    pub query: Option<Strings>,
    pub oauth2: Option<OAuth2>,
}

/// The OAuth2 client credentials grant. polld fetches a token, shares it between jobs, and renews it.
#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = OauthClient)]
pub struct OAuth2 {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    /// Default `body`.
    pub client_auth: Option<ClientAuth>,
}

objects!(CredentialFields, OAuth2);

pub struct Credential {
    pub origins: Vec<Origin>,
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    pub oauth2: Option<(Url, OAuth2)>,
}

impl Credential {
    pub fn new(fields: &CredentialFields) -> Result<Credential, Invalid> {
        let count_fits = (1..=100).contains(&fields.origins.len());
        require(count_fits, "origins", "must list 1 to 100 origins, such as https://api.example.com")?;
        let origin = |(index, text): (usize, &String)| {
            link::origin(text).map_err(|why| Invalid::new(format!("origins[{index}]"), why))
        };
        let query = fields.query.iter().flatten().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let oauth2 = fields.oauth2.as_ref().map(|client| match link::absolute(&client.token_url) {
            Ok(url) => Ok((url, client.clone())),
            Err(why) => Err(Invalid::new("oauth2.token_url", why)),
        });
        Ok(Credential {
            origins: fields.origins.iter().enumerate().map(origin).collect::<Result<_, _>>()?,
            headers: literal_headers(&fields.headers, "headers")?,
            query: query.collect(),
            oauth2: oauth2.transpose()?,
        })
    }
}
