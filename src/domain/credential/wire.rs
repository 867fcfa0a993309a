//! A credential as a caller gives it, and the checks that it must pass to be stored.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::login_fields::LoginFields;
use super::stored::{AwsKey, JwtAlgorithm, JwtKey, OAuth2Client, StoredCredential};
use super::{Credential, Scheme, form_pairs};
use crate::domain::input::{Invalid, objects, require, whole};
use crate::domain::keywords::ClientAuth;
use crate::domain::spec::headers::header_value;
use crate::domain::spec::wire::{Strings, Values};

const DEFAULT_JWT_LIFETIME: u32 = 3600;
/// A JWT that signs in is used once, and some servers take none that lasts over ten minutes.
const DEFAULT_SIGN_IN_JWT_LIFETIME: u32 = 300;

/// Secrets to send with the requests of every job that names them. It takes at most one of `oauth2`, `jwt`, `aws` and
/// `login`, but a `login` may have a `jwt` beside it, which its request then bears.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = CredentialRequest, examples(json!({"origins": ["https://api.example.com"], "headers": {"X-Key": "…"}})))]
pub struct CredentialFields {
    /// The only origins (`https://host[:port]`) that receive it.
    origins: Vec<String>,
    /// Sent over the job's own headers.
    #[schema(value_type = Option<HashMap<String, String>>)]
    headers: Option<Strings>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    query: Option<Strings>,
    oauth2: Option<OAuth2Fields>,
    jwt: Option<JwtFields>,
    aws: Option<AwsFields>,
    login: Option<LoginFields>,
}

/// The OAuth2 client credentials grant, or the refresh grant. polld fetches a token, shares it between jobs, and
/// renews it.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = OauthClient)]
struct OAuth2Fields {
    token_url: String,
    client_id: String,
    /// Required, unless `refresh_token` is given.
    client_secret: Option<String>,
    scope: Option<String>,
    /// Default `body`.
    client_auth: Option<ClientAuth>,
    /// More form fields for the token request, such as `audience`.
    #[schema(value_type = Option<HashMap<String, String>>)]
    params: Option<Values>,
    /// Selects the refresh grant. If the endpoint rotates it, polld keeps the latest, also when this same one is
    /// stored again.
    refresh_token: Option<String>,
    /// A header that takes the bare token, in place of `Authorization: Bearer`.
    token_header: Option<String>,
}

/// A JWT that polld signs, and signs anew before it expires.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = JwtKey)]
struct JwtFields {
    /// PEM with no passphrase: PKCS#8, PKCS#1 or SEC1. Required, but for `HS256`.
    private_key: Option<String>,
    /// The shared secret of `HS256`.
    secret: Option<String>,
    /// Default `RS256`, or `HS256` where there is a `secret`.
    algorithm: Option<JwtAlgorithm>,
    /// The header's `kid`.
    key_id: Option<String>,
    /// polld sets `iat` and `exp`, and a fresh `jti` unless one is given.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    claims: Option<IndexMap<String, serde_json::Value>>,
    /// Seconds from `iat` to `exp`. Default 3600, or 300 beside `login`; at least 5.
    #[serde(default, deserialize_with = "whole")]
    lifetime: Option<u32>,
    /// Where the JWT is exchanged for a token, by RFC 7523's grant. Without it, the JWT is the bearer token.
    token_url: Option<String>,
}

/// A key that signs each request with Signature Version 4.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = AwsKey)]
struct AwsFields {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    /// Such as `eu-west-1`.
    region: String,
    /// The service's signing name, such as `s3`.
    service: String,
}

objects!(CredentialFields, OAuth2Fields, JwtFields, AwsFields);

impl CredentialFields {
    /// The form to store, and the credential that it opens to.
    pub fn check(self) -> Result<(StoredCredential, Credential), Invalid> {
        let count_fits = (1..=100).contains(&self.origins.len());
        require(count_fits, "origins", "must list 1 to 100 origins, such as https://api.example.com")?;
        let only_one = "give only one of oauth2, jwt and aws";
        require(self.jwt.is_none() || self.oauth2.is_none(), "jwt", only_one)?;
        require(self.aws.is_none() || (self.oauth2.is_none() && self.jwt.is_none()), "aws", only_one)?;
        let signs_in = self.login.is_some();
        let is_alone = self.oauth2.is_none() && self.aws.is_none();
        require(!signs_in || is_alone, "login", "goes with neither oauth2 nor aws")?;
        let stored = StoredCredential {
            origins: self.origins,
            headers: self.headers,
            query: self.query,
            oauth2: self.oauth2.map(OAuth2Fields::check).transpose()?,
            jwt: self.jwt.map(|jwt| jwt.check(signs_in)).transpose()?,
            aws: self.aws.map(AwsFields::check).transpose()?,
            login: self.login.map(LoginFields::check).transpose()?,
            refresh: None,
            session: None,
        };
        let credential = Credential::open(&stored)?;
        if let Scheme::Login(login) = &credential.scheme {
            login.check()?;
        }
        Ok((stored, credential))
    }
}

impl OAuth2Fields {
    fn check(self) -> Result<OAuth2Client, Invalid> {
        let refresh_token = self.refresh_token.map(|token| token.trim().to_owned());
        require(refresh_token.as_deref() != Some(""), "oauth2.refresh_token", "must not be empty")?;
        let has_secret = self.client_secret.is_some() || refresh_token.is_some();
        require(has_secret, "oauth2.client_secret", "is required, unless refresh_token is given")?;
        let params = form_pairs(&self.params, "oauth2.params")?;
        require(
            params.iter().all(|(name, _)| name != "refresh_token"),
            "oauth2.params.refresh_token",
            "belongs in oauth2.refresh_token, where its rotation is kept",
        )?;
        Ok(OAuth2Client {
            token_url: self.token_url,
            client_id: self.client_id,
            client_secret: self.client_secret,
            scope: self.scope,
            client_auth: self.client_auth,
            params,
            refresh_token,
            token_header: self.token_header,
        })
    }
}

impl JwtFields {
    fn check(self, signs_in: bool) -> Result<JwtKey, Invalid> {
        require(!signs_in || self.token_url.is_none(), "jwt.token_url", "goes without login, which gets the token")?;
        let default_algorithm = if self.secret.is_some() { JwtAlgorithm::Hs256 } else { JwtAlgorithm::Rs256 };
        let algorithm = self.algorithm.unwrap_or(default_algorithm);
        let (key, field) = if algorithm == JwtAlgorithm::Hs256 {
            require(self.private_key.is_none(), "jwt.private_key", "is for RS256 and ES256; HS256 takes secret")?;
            (self.secret, "jwt.secret")
        } else {
            require(self.secret.is_none(), "jwt.secret", "is for HS256; RS256 and ES256 take private_key")?;
            (self.private_key, "jwt.private_key")
        };
        let key = key.filter(|key| !key.trim().is_empty()).ok_or_else(|| Invalid::new(field, "is required"))?;
        let default_lifetime = if signs_in { DEFAULT_SIGN_IN_JWT_LIFETIME } else { DEFAULT_JWT_LIFETIME };
        let lifetime = self.lifetime.unwrap_or(default_lifetime);
        require(lifetime >= 5, "jwt.lifetime", "must be at least 5 (seconds)")?;
        let claims = self.claims.unwrap_or_default();
        let claim_bytes = serde_json::to_vec(&claims).map_or(usize::MAX, |text| text.len());
        require(claim_bytes <= 16 * 1024, "jwt.claims", "may be at most 16 KiB")?;
        require(key.len() <= 32 * 1024, field, "is too long to be one key")?;
        require(self.key_id.as_ref().is_none_or(|id| id.len() <= 1024), "jwt.key_id", "may be at most 1 KiB")?;
        Ok(JwtKey { private_key: key, algorithm, key_id: self.key_id, claims, lifetime, token_url: self.token_url })
    }
}

impl AwsFields {
    fn check(self) -> Result<AwsKey, Invalid> {
        // These three are written into the signature's header, where slashes and commas separate its parts.
        let word = |text: &str, field: &str| {
            let text = text.trim();
            let is_word = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"/,".contains(&byte));
            let message = "must be 1 to 256 ASCII characters, with no space, slash or comma";
            require(is_word && (1..=256).contains(&text.len()), field, message).map(|()| text.to_owned())
        };
        let secret_access_key = self.secret_access_key.trim().to_owned();
        require(!secret_access_key.is_empty(), "aws.secret_access_key", "must not be empty")?;
        let session_token = self.session_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        session_token.map(header_value).transpose().map_err(|why| Invalid::new("aws.session_token", why))?;
        Ok(AwsKey {
            access_key_id: word(&self.access_key_id, "aws.access_key_id")?,
            secret_access_key,
            session_token: session_token.map(str::to_owned),
            region: word(&self.region, "aws.region")?.to_ascii_lowercase(),
            service: word(&self.service, "aws.service")?.to_ascii_lowercase(),
        })
    }
}
