//! A credential's `login` as a caller gives it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::form_pairs;
use super::stored::{LoginBody, LoginCall};
use crate::domain::input::{Invalid, objects, require, whole};
use crate::domain::spec::wire::{Strings, Values};
use crate::formats::json::Json;

const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// A sign-in call of the API's own. All jobs and nodes share its session, which polld renews after a 401.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = Login)]
pub(super) struct LoginFields {
    request: LoginRequestFields,
    /// An expression over the reply that gives the session's token.
    #[schema(example = "body.token")]
    token: String,
    /// The header that takes the session. Default `Authorization`.
    header: Option<String>,
    /// Text with `{{ token }}` in it. Default: the token alone, or after `Bearer` if `header` is left out too.
    value: Option<String>,
    /// For how many seconds a session lasts. polld signs in again shortly before.
    #[serde(default, deserialize_with = "whole")]
    lifetime: Option<u32>,
}

/// Its strings are sent as they are written, but for `{{ jwt }}` in a header or the body. It takes at most one of
/// `json`, `form` and `text`.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schema(as = LoginRequest)]
struct LoginRequestFields {
    /// Default `POST`.
    method: Option<String>,
    url: String,
    #[schema(value_type = Option<HashMap<String, String>>)]
    headers: Option<Strings>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    query: Option<Values>,
    #[schema(value_type = Option<Value>)]
    json: Option<Json>,
    #[schema(value_type = Option<HashMap<String, String>>)]
    form: Option<Values>,
    text: Option<String>,
}

objects!(LoginFields, LoginRequestFields);

impl LoginFields {
    pub(super) fn check(self) -> Result<LoginCall, Invalid> {
        let request_bytes = serde_json::to_vec(&self.request).map_or(usize::MAX, |text| text.len());
        require(request_bytes <= MAX_REQUEST_BYTES, "login.request", "may be at most 64 KiB")?;
        require(self.lifetime != Some(0), "login.lifetime", "must be at least 1 (seconds)")?;
        let LoginRequestFields { method, url, headers, query, json, form, text } = self.request;
        let method = method.map_or("POST".into(), |method| method.trim().to_ascii_uppercase());
        let is_known = ["GET", "POST", "PUT", "PATCH"].contains(&method.as_str());
        require(is_known, "login.request.method", "must be GET, POST, PUT or PATCH")?;
        let form = form_pairs(&form, "login.request.form")?;
        let bodies = [
            json.map(|json| LoginBody::Json(json.text().to_owned())),
            // Generated clients send an empty map for a form that was never set.
            (!form.is_empty()).then_some(LoginBody::Form(form)),
            text.map(LoginBody::Text),
        ];
        let mut bodies = bodies.into_iter().flatten();
        let body = bodies.next();
        require(bodies.next().is_none(), "login.request", "takes only one of json, form and text")?;
        let default_value = if self.header.is_some() { "{{ token }}" } else { "Bearer {{ token }}" };
        Ok(LoginCall {
            method,
            url,
            headers,
            query: form_pairs(&query, "login.request.query")?,
            body,
            token: self.token,
            header: self.header.unwrap_or_else(|| "Authorization".into()),
            value: self.value.unwrap_or_else(|| default_value.into()),
            lifetime: self.lifetime,
        })
    }
}
