//! Signing in to an API that has a call of its own for that, and reading the session from its reply.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use regex::{NoExpand, Regex};
use url::{Url, form_urlencoded};

use super::grant::{LONGEST_LIFE, TokenRequest, without};
use super::jwt::JwtSigner;
use super::stored::{LoginBody, LoginCall};
use super::token::{Token, TokenFailure};
use crate::base::time::Time;
use crate::domain::http::answer::Fault;
use crate::domain::http::hint::{says_throttled, wait_hint};
use crate::domain::input::{Invalid, require, scalar_text};
use crate::domain::spec::headers::{header_value, literal_headers};
use crate::domain::spec::link;
use crate::domain::verdict::judge::redirect_target;
use crate::domain::verdict::quote::with_quote;
use crate::expression::{Expression, Name, Scope};
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

const REPLY_NAMES: [Name; 5] = [Name::Code, Name::Headers, Name::Body, Name::Text, Name::Xml];
/// Their values are no secrets, and are words such as `password` that a server's message needs.
const PLAIN_FIELDS: [&str; 4] = ["grant_type", "scope", "accept", "content-type"];

static JWT_MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{ *jwt *\}\}").expect("it is valid"));
static TOKEN_MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{ *token *\}\}").expect("it is valid"));

pub struct Login {
    pub(super) method: Method,
    pub(super) url: Url,
    headers: HeaderMap,
    body: Option<LoginBody>,
    token: Expression,
    /// The header that takes the session, and its value.
    pub(super) header: HeaderName,
    value: String,
    pub(super) lifetime: Option<u32>,
    pub(super) signer: Option<JwtSigner>,
}

impl Login {
    pub(super) fn open(call: &LoginCall, signer: Option<JwtSigner>) -> Result<Login, Invalid> {
        let mut url = link::absolute(&call.url).map_err(|why| Invalid::new("login.request.url", why))?;
        link::set_query(&mut url, &call.query);
        let mut headers = literal_headers(&call.headers, "login.request.headers")?;
        if let Some(basic) = link::take_basic(&mut url) {
            headers.entry(AUTHORIZATION).or_insert(basic);
        }
        let token = Expression::compile(&call.token).map_err(|error| {
            let hint = if call.token.contains("{{") { " (an expression takes no {{ }})" } else { "" };
            Invalid::new("login.token", format!("{error}{hint}"))
        })?;
        Ok(Login {
            method: call.method.parse().map_err(|_| Invalid::new("login.request.method", "is not an HTTP method"))?,
            url,
            headers,
            body: call.body.clone(),
            token,
            header: super::header_name(&call.header, "login.header")?,
            value: call.value.clone(),
            lifetime: call.lifetime,
            signer,
        })
    }

    /// Refuses a new credential that could never sign in.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        let mut others = Name::ALL.into_iter().filter(|name| !REPLY_NAMES.contains(name));
        let reads_reply = REPLY_NAMES.into_iter().any(|name| self.token.reads(name));
        require(
            reads_reply && !others.any(|name| self.token.reads(name)),
            "login.token",
            "must read the reply, and nothing else: body, headers, text, xml or code, as in body.token",
        )?;
        require(
            TOKEN_MARK.is_match(&self.value) && !TOKEN_MARK.replace_all(&self.value, "").contains("{{"),
            "login.value",
            "must be text with {{ token }} in it, and no other expression; filters belong in login.token",
        )?;
        header_value(&self.value).map_err(|why| Invalid::new("login.value", why))?;
        require(self.signer.is_some() || !self.places_jwt(), "jwt", "is required, since login.request has {{ jwt }}")
    }

    /// Whether the request says where the JWT goes.
    fn places_jwt(&self) -> bool {
        let in_body = match &self.body {
            Some(LoginBody::Json(text) | LoginBody::Text(text)) => JWT_MARK.is_match(text),
            Some(LoginBody::Form(pairs)) => pairs.iter().any(|(_, value)| JWT_MARK.is_match(value)),
            None => false,
        };
        in_body || self.headers.values().any(|value| value.to_str().is_ok_and(|value| JWT_MARK.is_match(value)))
    }

    /// `jwt_id` is a random number. `None` if the JWT cannot be signed.
    pub fn request(&self, now: Time, jwt_id: u128) -> Option<TokenRequest> {
        let jwt = match &self.signer {
            // Some servers refuse a JWT that was issued later than their own clock says.
            Some(signer) => Some(signer.sign(now.plus(-(signer.lifetime.as_secs_f64() / 10.0).min(60.0)), jwt_id)?),
            None => None,
        };
        // A JWT has no character that JSON, XML or a header would need escaped.
        let filled = |text: &str| JWT_MARK.replace_all(text, jwt.as_ref().map_or("", Token::value)).into_owned();
        let mut headers = self.headers.clone();
        for value in headers.values_mut() {
            if let Ok(text) = value.to_str() {
                *value = HeaderValue::try_from(filled(text)).ok()?;
            }
        }
        if let Some(jwt) = jwt.as_ref().filter(|_| !self.places_jwt()) {
            headers.insert(AUTHORIZATION, jwt.header_value("Bearer "));
        }
        let (content_type, body) = match &self.body {
            Some(LoginBody::Json(text)) => (Some("application/json"), filled(text)),
            Some(LoginBody::Text(text)) => (Some("text/plain; charset=utf-8"), filled(text)),
            Some(LoginBody::Form(pairs)) => {
                let pairs = pairs.iter().map(|(name, value)| (name, filled(value)));
                let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
                (Some("application/x-www-form-urlencoded"), form)
            }
            None => (None, String::new()),
        };
        if let Some(content_type) = content_type {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        }
        // Some servers answer 411 to a POST that states no length.
        if self.method != Method::GET {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        Some(TokenRequest { method: self.method.clone(), url: self.url.clone(), headers, body })
    }

    /// The session's life counts from `asked_at`, since it began no sooner.
    pub fn read(
        &self,
        request: &TokenRequest,
        result: &Result<Arc<Reply>, Fault>,
        asked_at: Time,
    ) -> Result<Token, TokenFailure> {
        let reply = match result {
            Ok(reply) => reply,
            Err(Fault::NotConnected(why) | Fault::Broken(why)) => return Err(TokenFailure::transient(why)),
            Err(fault) => return Err(TokenFailure::of(fault.clone())),
        };
        if !reply.is_2xx() {
            return Err(failure_in(reply, request, asked_at));
        }
        let life = self.lifetime.map_or(LONGEST_LIFE, |seconds| Duration::from_secs(seconds.into()));
        let scope = Scope { reply: Some(reply.clone()), ..Scope::default() };
        let found = self.token.eval(&scope).ok().and_then(|value| value.to_json());
        let text = found.filter(|token| token.kind() != Kind::Bool).as_ref().and_then(scalar_text);
        let Some(token) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
            // Some servers refuse a password inside a 200. Plain text is not quoted, since it may be the session itself.
            let said = format!("login.token finds nothing in the sign-in's reply, HTTP {}", reply.code);
            let is_tree = reply.json().is_some() || reply.xml().is_some();
            return Err(TokenFailure::refusal(&if is_tree { quoting(&said, reply, request) } else { said }));
        };
        let token = Token::new(TOKEN_MARK.replace_all(self.value.trim(), NoExpand(token)).as_ref(), asked_at, life);
        token
            .ok_or_else(|| TokenFailure::refusal("what login.token finds in the sign-in's reply cannot go in a header"))
    }
}

/// Servers refuse a password in many ways, and each try may count toward locking the account. So whatever is not plainly
/// an outage or a rate limit is taken as a refusal.
fn failure_in(reply: &Reply, request: &TokenRequest, now: Time) -> TokenFailure {
    let said = quoting(&format!("HTTP {}{}", reply.code, redirect_target(reply)), reply, request);
    let is_throttled = says_throttled(reply.code, &reply.headers);
    let wait = wait_hint(&reply.headers, is_throttled, now).map(Duration::from_secs_f64);
    match reply.code {
        _ if is_throttled => throttled(&said, wait),
        500.. if wait.is_some() => throttled(&said, wait),
        404 | 408 | 502.. => TokenFailure::transient(&format!("the sign-in answered {said}")),
        // SOAP's faults all come with a 500.
        500 | 501 if reply.xml().is_none_or(|xml| xml.get("Envelope").is_none()) => {
            TokenFailure::transient(&format!("the sign-in answered {said}"))
        }
        _ => TokenFailure::refusal(&format!("the sign-in was refused with {said}")),
    }
}

fn throttled(said: &str, wait: Option<Duration>) -> TokenFailure {
    TokenFailure { wait, ..TokenFailure::of(Fault::TokenThrottled(format!("the sign-in asks for a wait with {said}"))) }
}

/// Adds the server's words to `own`. Some servers repeat the request in them, so its values are hidden.
fn quoting(own: &str, reply: &Reply, request: &TokenRequest) -> String {
    let secrets = secrets_in(request);
    // Hidden before the quote is cut to length, and again once its escapes are undone.
    let hidden = reply.as_part(Some(without(&reply.text(), &secrets).into()), false);
    without(&with_quote(own, &hidden), &secrets)
}

/// Every value that the request sends, the longest first, since one may hold another.
fn secrets_in(request: &TokenRequest) -> Vec<String> {
    let TokenRequest { url, headers, body, .. } = request;
    let mut values: Vec<(String, String)> = url.query_pairs().into_owned().collect();
    for (name, value) in headers {
        let words = value.to_str().unwrap_or_default().split(' ');
        values.extend(words.map(|word| (name.to_string(), word.to_owned())));
    }
    match Json::parse(body.clone().into()).or_else(|| crate::formats::xml::to_json(body)) {
        Some(tree) => values.extend(
            tree.strings().filter_map(|(name, text)| Some((name.unwrap_or_default().into(), text.as_str()?.into()))),
        ),
        None => values.extend(form_urlencoded::parse(body.as_bytes()).into_owned()),
    }
    values.retain(|(name, _)| !PLAIN_FIELDS.contains(&name.as_str()));
    let mut secrets: Vec<String> = values.into_iter().map(|(_, value)| value).chain([body.clone()]).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(code: u16, body: &str) -> Result<Token, TokenFailure> {
        let call = json!({
            "method": "POST", "url": "https://bi.test/in", "body": {"json": r#"{"password": "open \"sesame\""}"#},
            "token": "body.token", "header": "x-session", "value": "S {{ token }}",
        });
        let login = Login::open(&serde_json::from_value(call).unwrap(), None).ok().unwrap();
        let request = login.request(Time(0), 0).unwrap();
        let reply = Reply::new(Method::POST, code, HeaderMap::new(), body.to_owned().into(), request.url.clone());
        login.read(&request, &Ok(Arc::new(reply)), Time(0))
    }

    #[test]
    fn whatever_is_no_outage_and_gives_no_token_is_a_refusal() {
        for (code, body, is_refusal) in [
            (200, r#"{"success": false}"#, true),
            (200, r#"{"token": ""}"#, true),
            (200, r#"{"token": false}"#, true),
            (200, r#"{"token": {}}"#, true),
            (200, r#"{"token": "a\nb"}"#, true),
            (302, "", true),
            (401, "<html>Wrong password</html>", true),
            (403, "", true),
            (422, "{}", true),
            (500, r#"<s:Envelope xmlns:s="urn:s"><s:Body><s:Fault/></s:Body></s:Envelope>"#, true),
            (404, "", false),
            (429, "", false),
            (500, "{}", false),
            (503, "<html>Maintenance</html>", false),
        ] {
            assert_eq!(read(code, body).err().unwrap().is_refusal, is_refusal, "{code} {body}");
        }
        assert_eq!(read(201, r#"{"token": 7}"#).ok().unwrap().value(), "S 7");
    }

    #[test]
    fn a_message_has_neither_the_password_nor_a_session() {
        let message = |code, body| read(code, body).err().unwrap().fault.message().to_owned();
        assert!(message(401, r#"{"error": "open \"sesame\" is wrong"}"#).ends_with("“*** is wrong”"));
        assert!(!message(200, "a-bare-session").contains("a-bare-session"));
    }
}
