//! OAuth2 client credentials: one token for all the jobs that share a credential.

use std::time::{Duration, Instant};

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use super::Outbound;
use crate::domain::credential::OAuth2;
use crate::domain::hint::wait_hint;
use crate::domain::input::scalar_text;
use crate::domain::job::Fault;
use crate::domain::json::Json;
use crate::domain::keywords::{ClientAuth, ErrorCode};
use crate::domain::spec::link;
use crate::domain::text::excerpt;
use crate::domain::time::Time;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 256 * 1024;
/// For a token that does not say; a 401 renews it sooner.
const ASSUMED_LIFE: f64 = 3600.0;
/// A failure is shared too, so that a crowd of jobs asks a broken endpoint once.
const FAILURE_LIFE: f64 = 0.1;

type Token = Result<HeaderValue, Fault>;

/// The latest token or failure, and until when it stands.
#[derive(Default)]
pub struct Tokens(Mutex<Option<(Token, Instant)>>);

impl Tokens {
    /// An `Authorization` value.
    pub async fn get(&self, outbound: &Outbound, url: &Url, client: &OAuth2, now: Time) -> Token {
        let mut latest = self.0.lock().await;
        if let Some((token, _)) = latest.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return token.clone();
        }
        let (token, life) = Box::pin(request(outbound, url, client, now)).await;
        *latest = Some((token.clone(), Instant::now() + Duration::from_secs_f64(life)));
        token
    }

    /// Many jobs may be refused the same token; only the first to say so has it renewed.
    pub async fn refused(&self, bearer: &HeaderValue) {
        self.0.lock().await.take_if(|(token, _)| token.as_ref().is_ok_and(|current| current == bearer));
    }
}

/// The token or failure, and for how many seconds to keep it.
async fn request(outbound: &Outbound, url: &Url, client: &OAuth2, now: Time) -> (Token, f64) {
    let ((mut headers, form), mut url) = (grant(client), url.clone());
    if let Some(basic) = link::take_basic(&mut url) {
        headers.entry(AUTHORIZATION).or_insert(basic);
    }
    let reply = async {
        let (code, headers, body) = outbound.post(url, headers, form.into(), TIMEOUT).await?;
        Ok((code, headers, body.read_some(MAX_REPLY_BYTES).await?))
    };
    let out = |why: String| Err(Fault::NoToken(format!("no token could be had: {why}")));
    let (code, headers, body) = match reply.await {
        Ok(reply) => reply,
        Err(Fault::NotConnected(why) | Fault::Broken(why)) => return (out(why), FAILURE_LIFE),
        Err(fault) => return (Err(fault), FAILURE_LIFE),
    };
    let json = Json::parse(body);
    let field = |name| scalar_text(&json.as_ref()?.get(name)?);
    let bearer = field("access_token").and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    match (code, bearer) {
        (200..300, Some(bearer)) => {
            let life = field("expires_in").and_then(|text| text.parse::<f64>().ok()).filter(|life| *life >= 0.0);
            let life = life.unwrap_or(ASSUMED_LIFE).min(30.0 * 86_400.0);
            (Ok(bearer), life - (life / 4.0).min(60.0))
        }
        (408 | 429 | 500.., _) => {
            let hint = wait_hint(&headers, code == 429, now);
            (out(format!("the token endpoint answered HTTP {code}")), hint.unwrap_or(FAILURE_LIFE))
        }
        (200..300, None) if json.is_none() => (out("the token endpoint's reply is not JSON".into()), FAILURE_LIFE),
        _ => {
            let said = field("error").map_or_else(|| "no access_token".into(), |error| excerpt(&error));
            let message = format!("the token endpoint refused the credential (HTTP {code}, {said})");
            (Err(Fault::Fatal(ErrorCode::CredentialError.because(message))), FAILURE_LIFE)
        }
    }
}

fn grant(client: &OAuth2) -> (HeaderMap, String) {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials")
        .extend_pairs(client.scope.iter().map(|scope| ("scope", scope)));
    if client.client_auth == Some(ClientAuth::Basic) {
        let [id, secret] = [&client.client_id, &client.client_secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        headers.extend(link::basic(format!("{id}:{secret}").as_bytes()).map(|basic| (AUTHORIZATION, basic)));
    } else {
        form.append_pair("client_id", &client.client_id).append_pair("client_secret", &client.client_secret);
    }
    (headers, form.finish())
}
