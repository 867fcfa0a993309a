//! Asking a token endpoint for a token, and reading its reply.

use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use url::{Url, form_urlencoded};

use super::stored::OAuth2Client;
use super::token::{Token, TokenFailure, TokenReply};
use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::http::answer::Fault;
use crate::domain::http::hint::{says_throttled, wait_hint};
use crate::domain::input::scalar_text;
use crate::domain::keywords::ClientAuth;
use crate::domain::spec::link;
use crate::formats::reply::Reply;

/// For a token whose `expires_in` is absent or useless. A 401 renews it sooner.
const ASSUMED_LIFE: Duration = Duration::from_secs(3600);
pub(super) const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// The refusals that RFC 6749 defines for a token endpoint.
const REFUSALS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];
const TRANSIENT_ERRORS: [&str; 3] = ["temporarily_unavailable", "server_error", "slow_down"];

pub struct TokenRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
}

impl TokenRequest {
    /// The refresh grant if there is a `refresh_token`, and otherwise the client credentials grant.
    pub fn for_client(url: &Url, client: &OAuth2Client, refresh_token: Option<&str>) -> TokenRequest {
        let mut fields = match refresh_token {
            Some(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
            None => vec![("grant_type", "client_credentials")],
        };
        fields.extend(client.scope.as_deref().map(|scope| ("scope", scope)));
        let mut basic = None;
        if client.client_auth == Some(ClientAuth::Basic) {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let secret = client.client_secret.as_deref().unwrap_or_default();
            basic = link::basic(format!("{}:{}", encode(&client.client_id), encode(secret)).as_bytes());
        } else {
            fields.push(("client_id", &client.client_id));
            fields.extend(client.client_secret.as_deref().map(|secret| ("client_secret", secret)));
        }
        fields.retain(|(name, _)| client.params.iter().all(|(given, _)| given != name));
        fields.extend(client.params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        TokenRequest::new(url, &fields, basic)
    }

    /// RFC 7523's grant.
    pub fn for_jwt(url: &Url, jwt: &Token) -> TokenRequest {
        let fields = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &*jwt.value)];
        TokenRequest::new(url, &fields, None)
    }

    fn new(url: &Url, fields: &[(&str, &str)], basic: Option<HeaderValue>) -> TokenRequest {
        let mut url = url.clone();
        let basic_in_url = link::take_basic(&mut url);
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.extend(basic.or(basic_in_url).map(|basic| (AUTHORIZATION, basic)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        TokenRequest { method: Method::POST, url, headers, body: form }
    }

    /// Some endpoints quote the request in their errors, which are shown on the job.
    fn without_secrets(&self, text: &str) -> String {
        let is_secret = |name: &str| !matches!(name, "grant_type" | "scope");
        let secrets = form_urlencoded::parse(self.body.as_bytes()).filter(|(name, _)| is_secret(name));
        without(text, &secrets.map(|(_, value)| value.into_owned()).collect::<Vec<_>>())
    }
}

/// The text with `***` for each of these secrets.
pub(super) fn without(text: &str, secrets: &[String]) -> String {
    // Hiding a very short value would only garble the words that happen to contain it.
    secrets.iter().filter(|secret| secret.len() >= 6).fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

impl TokenReply {
    /// The token's life counts from `asked_at`, since it was issued no sooner.
    pub fn read(request: &TokenRequest, result: Result<Reply, Fault>, asked_at: Time) -> TokenReply {
        let failed = |failure| TokenReply { token: Err(failure), refresh_token: None };
        let reply = match result {
            Ok(reply) if reply.is_2xx() => reply,
            Ok(reply) => return failed(failure_in(&reply, request, asked_at)),
            Err(Fault::NotConnected(why) | Fault::Broken(why)) => return failed(TokenFailure::transient(&why)),
            Err(fault) => return failed(TokenFailure::of(fault)),
        };
        let stated_life = member(&reply, "expires_in").and_then(|text| text.parse::<f64>().ok());
        let life = stated_life
            .filter(|seconds| *seconds >= 1.0)
            .map_or(ASSUMED_LIFE, |seconds| Duration::from_secs_f64(seconds.min(LONGEST_LIFE.as_secs_f64())));
        let token = member(&reply, "access_token").and_then(|value| Token::new(&value, asked_at, life));
        TokenReply {
            token: token.ok_or_else(|| failure_in(&reply, request, asked_at)),
            refresh_token: member(&reply, "refresh_token"),
        }
    }
}

fn member(reply: &Reply, name: &str) -> Option<String> {
    let text = scalar_text(&reply.json()?.get(name)?)?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn failure_in(reply: &Reply, request: &TokenRequest, now: Time) -> TokenFailure {
    let is_throttled = says_throttled(reply.code, &reply.headers);
    let error = member(reply, "error");
    let description = member(reply, "error_description").or_else(|| member(reply, "message"));
    let mut said = format!("HTTP {}", reply.code);
    for words in error.iter().chain(&description) {
        said.extend([", ", &excerpt(&request.without_secrets(words))]);
    }
    if !is_throttled && is_refusal(reply, error.as_deref()) {
        let why = format!("the token endpoint refused the credential ({said})");
        return TokenFailure::refusal(&why);
    }
    let wait = wait_hint(&reply.headers, is_throttled, now).map(Duration::from_secs_f64);
    if is_throttled || wait.is_some() {
        let fault = Fault::TokenThrottled(format!("the token endpoint asks for a wait ({said})"));
        return TokenFailure { wait, ..TokenFailure::of(fault) };
    }
    TokenFailure::transient(&format!("the token endpoint gave no access_token ({said})"))
}

/// Whether the endpoint itself has said no. A gateway's 404 or a firewall's page during a deployment will pass.
fn is_refusal(reply: &Reply, error: Option<&str>) -> bool {
    let is_among =
        |words: &[&str]| error.is_some_and(|error| words.iter().any(|word| word.eq_ignore_ascii_case(error)));
    match reply.code {
        408 | 500.. => false,
        _ if is_among(&TRANSIENT_ERRORS) => false,
        200..300 | 403 => error.is_some(),
        400 => reply.json().is_some(),
        401 => !reply.body.trim_ascii_start().starts_with(b"<"),
        _ => is_among(&REFUSALS),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(client: serde_json::Value, refresh_token: Option<&str>) -> TokenRequest {
        let url = Url::parse("https://id.test/token").unwrap();
        TokenRequest::for_client(&url, &serde_json::from_value(client).unwrap(), refresh_token)
    }

    fn read(code: u16, body: &str) -> Result<Token, TokenFailure> {
        let request = request(json!({"token_url": "", "client_id": "me", "client_secret": "open-sesame"}), None);
        let reply = Reply::new(Method::POST, code, HeaderMap::new(), body.to_owned().into(), request.url.clone());
        TokenReply::read(&request, Ok(reply), Time(0)).token
    }

    #[test]
    fn params_join_the_form_and_replace_their_namesakes() {
        let client =
            json!({"token_url": "", "client_id": "me", "scope": "a", "params": [["scope", "b c"], ["x", "&"]]});
        let form = request(client, Some("r+1")).body;
        assert_eq!(form, "grant_type=refresh_token&refresh_token=r%2B1&client_id=me&scope=b+c&x=%26");
    }

    #[test]
    fn a_useless_lifetime_counts_as_an_hour() {
        let renewal = |life: &str| {
            let token = read(200, &format!(r#"{{"access_token": "t", "expires_in": {life}}}"#));
            token.ok().unwrap().renew_at.since(Time(0))
        };
        for life in ["0", "-5", "0.001", "null", "\"soon\"", "\"NaN\"", "{}"] {
            assert_eq!(renewal(life), 3540.0, "{life}");
        }
        assert_eq!([renewal("8"), renewal("\" 600 \""), renewal("1e300")], [6.0, 540.0, 30.0 * 86_400.0 - 60.0]);
    }

    #[test]
    fn only_the_endpoints_own_refusal_is_final() {
        for (code, body, is_final) in [
            (400, r#"{"error": "invalid_grant"}"#, true),
            (400, r#"{"errorCode": "bad client"}"#, true),
            (401, "", true),
            (403, r#"{"error": "access_denied"}"#, true),
            (404, r#"{"error": "invalid_client"}"#, true),
            (200, r#"{"error": "bad_refresh_token"}"#, true),
            (200, "{}", false),
            (200, "<html>Maintenance</html>", false),
            (302, "", false),
            (400, "Bad Request", false),
            (400, r#"{"error": "temporarily_unavailable"}"#, false),
            (401, "<html>Sign in to the network</html>", false),
            (403, r#"{"message": "Forbidden"}"#, false),
            (404, r#"{"error": "Not Found"}"#, false),
            (429, r#"{"error": "invalid_request"}"#, false),
            (500, r#"{"error": "invalid_client"}"#, false),
        ] {
            assert_eq!(matches!(read(code, body).err().unwrap().fault, Fault::Fatal(_)), is_final, "{code} {body}");
        }
    }

    #[test]
    fn a_refusal_is_quoted_without_the_secret() {
        let failure = read(401, r#"{"error": "invalid_client", "error_description": "open-sesame has expired"}"#);
        let Err(TokenFailure { fault: Fault::Fatal(failure), .. }) = failure else { panic!("it is not final") };
        assert!(failure.message.ends_with("(HTTP 401, invalid_client, *** has expired)"), "{}", failure.message);
    }
}
