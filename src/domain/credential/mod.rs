//! Named secrets that jobs refer to, and that can be replaced while they run.

mod aws;
mod grant;
mod jwt;
mod login;
mod login_fields;
mod session;
mod stored;
mod token;
mod view;
mod wire;

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName};
use url::{Origin, Url};

pub use self::grant::TokenRequest;
use self::jwt::JwtSigner;
pub use self::login::Login;
use self::stored::AwsKey;
pub use self::stored::{OAuth2Client, RenewalStep, StoredCredential};
pub use self::token::{Token, TokenFailure, TokenReply};
pub use self::view::CredentialView;
pub use self::wire::CredentialFields;
use super::http::exchange::HopRequest;
use super::input::{Invalid, require, scalar_text};
use super::keywords::{ErrorCode, Failure};
use super::spec::headers::literal_headers;
use super::spec::link;
use super::spec::wire::Values;
use crate::base::time::Time;

/// A credential that is ready for use.
pub struct Credential {
    pub origins: Vec<Origin>,
    headers: HeaderMap,
    query: Vec<(String, String)>,
    pub scheme: Scheme,
}

/// What a credential sends besides its fixed headers and query.
pub enum Scheme {
    Fixed,
    /// With a `token_header`, the token goes there as it is, and not in `Authorization`.
    OAuth2 {
        token_url: Url,
        token_header: Option<HeaderName>,
        client: OAuth2Client,
    },
    /// Without a `token_url`, the JWT itself is the bearer token.
    Jwt {
        token_url: Option<Url>,
        signer: JwtSigner,
    },
    Aws(AwsKey),
    Login(Box<Login>),
}

/// A credential, with what it needs to authorize a request at this moment.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub credential: &'a Credential,
    pub token: Option<&'a Token>,
}

impl Credential {
    /// Only parses. The limits on a new credential are in [`CredentialFields::check`], so that a stricter limit never
    /// breaks a stored one.
    pub fn open(stored: &StoredCredential) -> Result<Credential, Invalid> {
        let origin = |(index, text): (usize, &String)| {
            link::origin(text).map_err(|why| Invalid::new(format!("origins[{index}]"), why))
        };
        let query = stored.query.iter().flatten().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        Ok(Credential {
            origins: stored.origins.iter().enumerate().map(origin).collect::<Result<_, _>>()?,
            headers: literal_headers(&stored.headers, "headers")?,
            query: query.collect(),
            scheme: Scheme::open(stored)?,
        })
    }

    /// AWS sends no 401, and only the body of its 400 or 403 tells whether that is about the key.
    pub fn may_be_refused_with(&self, code: u16) -> bool {
        code == 401 || (matches!(self.scheme, Scheme::Aws(_)) && matches!(code, 400 | 403))
    }

    /// Where tokens are asked for, with the name of the field that says so.
    pub fn token_url(&self) -> Option<(&'static str, &Url)> {
        match &self.scheme {
            Scheme::OAuth2 { token_url, .. } => Some(("oauth2.token_url", token_url)),
            Scheme::Jwt { token_url, .. } => Some(("jwt.token_url", token_url.as_ref()?)),
            Scheme::Login(login) => Some(("login.request.url", &login.url)),
            Scheme::Fixed | Scheme::Aws(_) => None,
        }
    }
}

impl Scheme {
    fn open(stored: &StoredCredential) -> Result<Scheme, Invalid> {
        let url = |text: &str, field: &str| link::absolute(text).map_err(|why| Invalid::new(field, why));
        if let Some(call) = &stored.login {
            let signer = stored.jwt.as_ref().map(JwtSigner::new).transpose()?;
            return Ok(Scheme::Login(Box::new(Login::open(call, signer)?)));
        }
        if let Some(client) = &stored.oauth2 {
            let token_url = url(&client.token_url, "oauth2.token_url")?;
            let token_header =
                client.token_header.as_deref().map(|name| header_name(name, "oauth2.token_header")).transpose()?;
            return Ok(Scheme::OAuth2 { token_url, token_header, client: client.clone() });
        }
        if let Some(jwt) = &stored.jwt {
            let token_url = jwt.token_url.as_deref().map(|text| url(text, "jwt.token_url")).transpose()?;
            return Ok(Scheme::Jwt { token_url, signer: JwtSigner::new(jwt)? });
        }
        Ok(stored.aws.clone().map_or(Scheme::Fixed, Scheme::Aws))
    }
}

fn header_name(name: &str, field: &str) -> Result<HeaderName, Invalid> {
    // The check of headers leaves out those that frame a request, which are polld's own business.
    let headers = literal_headers(&Some([(name.to_owned(), Some(String::new()))].into()), "").unwrap_or_default();
    headers.keys().next().cloned().ok_or_else(|| Invalid::new(field, "is not a header that can be set"))
}

fn form_pairs(values: &Option<Values>, field: &str) -> Result<Vec<(String, String)>, Invalid> {
    let mut pairs = Vec::new();
    for (name, value) in values.iter().flatten().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        let no_scalar = || Invalid::new(format!("{field}.{name}"), "must be a string, a number or a boolean");
        pairs.push((name.clone(), scalar_text(value).ok_or_else(no_scalar)?));
    }
    require(pairs.len() <= 100, field, "may hold at most 100 fields")?;
    Ok(pairs)
}

impl Authority<'_> {
    /// Nothing may change the request afterwards, because a signature covers all of it.
    pub fn authorize(self, request: &mut HopRequest, now: Time) -> Result<(), Failure> {
        // A job's own Host could steer the credential to another site behind the same address.
        request.headers.remove(HOST);
        request.headers.extend(self.credential.headers.clone());
        link::set_query(&mut request.url, &self.credential.query);
        match (&self.credential.scheme, self.token) {
            (Scheme::OAuth2 { token_header: Some(name), .. }, Some(token)) => {
                request.headers.insert(name, token.header_value(""));
            }
            (Scheme::Login(login), Some(token)) => {
                request.headers.insert(&login.header, token.header_value(""));
            }
            (_, Some(token)) => {
                request.headers.insert(AUTHORIZATION, token.header_value("Bearer "));
            }
            (Scheme::Aws(key), None) => {
                // The signer's own message could quote a header.
                let unsigned = |_| ErrorCode::CredentialError.because("the request's URL or headers cannot be signed");
                aws::sign(key, request, now).map_err(unsigned)?;
            }
            (_, None) => {}
        }
        Ok(())
    }
}
