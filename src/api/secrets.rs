//! Routes for credentials and the webhook signing secret.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Tenant;
use super::extract::{Body, Name};
use super::{Problem, Shared};
use crate::domain::credential::{Credential, CredentialFields};
use crate::domain::input::require;
use crate::domain::signature::SigningSecret;
use crate::domain::spec::BLOCKED;
use crate::domain::text::shown_url;
use crate::service::Error;

const NO_SUCH_CREDENTIAL: Error = Error::NotFound("credential");

/// A credential, without its secrets.
#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = Credential)]
pub struct CredentialView {
    name: String,
    origins: Vec<String>,
    header_names: Vec<String>,
    query_names: Vec<String>,
    oauth2: Option<OAuth2View>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = OauthSummary)]
pub struct OAuth2View {
    /// Without query values.
    token_url: String,
    scope: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Credentials {
    items: Vec<CredentialView>,
}

fn view(name: String, fields: &CredentialFields) -> Result<CredentialView, Problem> {
    let Credential { origins, headers, query, oauth2 } = Credential::new(fields)?;
    Ok(CredentialView {
        name,
        origins: origins.iter().map(url::Origin::ascii_serialization).collect(),
        header_names: headers.keys().map(ToString::to_string).collect(),
        query_names: query.into_iter().map(|(name, _)| name).collect(),
        oauth2: oauth2.map(|(url, client)| OAuth2View { token_url: shown_url(&url), scope: client.scope }),
    })
}

/// Store a credential
///
/// Replacing one takes effect on the running jobs that name it.
#[utoipa::path(put, path = "/v1/credentials/{name}", tag = "credentials", request_body = CredentialFields,
    responses((status = 200, description = "The credential, without its secrets.", body = CredentialView)))]
pub async fn put_credential(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
    body: Body,
) -> Result<Json<CredentialView>, Problem> {
    let fields: CredentialFields = body.read()?;
    let token_url = Credential::new(&fields)?.oauth2.map(|(url, _)| url);
    require(token_url.is_none_or(|url| api.service.addresses.allows_url(&url)), "oauth2.token_url", BLOCKED)?;
    api.service.store.put_credential(&tenant, &name, &fields).await?;
    api.service.engine.secrets.forget_credential(&tenant, &name);
    view(name, &fields).map(Json)
}

/// Get a credential
#[utoipa::path(get, path = "/v1/credentials/{name}", tag = "credentials",
    responses((status = 200, description = "The credential, without its secrets.", body = CredentialView)))]
pub async fn get_credential(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
) -> Result<Json<CredentialView>, Problem> {
    let fields = api.service.store.credential(&tenant, &name).await?.ok_or(NO_SUCH_CREDENTIAL)?;
    view(name, &fields).map(Json)
}

/// List credentials
#[utoipa::path(get, path = "/v1/credentials", tag = "credentials",
    responses((status = 200, description = "All of the tenant's, without their secrets.", body = Credentials)))]
pub async fn list_credentials(State(api): Shared, Tenant(tenant): Tenant) -> Result<Json<Credentials>, Problem> {
    let stored = api.service.store.credentials(&tenant).await?;
    Ok(Json(Credentials {
        items: stored.into_iter().map(|(name, fields)| view(name, &fields)).collect::<Result<_, _>>()?,
    }))
}

/// Delete a credential
///
/// Jobs that name it fail with `credential_error` at their next request.
#[utoipa::path(delete, path = "/v1/credentials/{name}", tag = "credentials",
    responses((status = 204, description = "It is gone.")))]
pub async fn delete_credential(
    State(api): Shared,
    Tenant(tenant): Tenant,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    let existed = api.service.store.delete_credential(&tenant, &name).await?;
    api.service.engine.secrets.forget_credential(&tenant, &name);
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(NO_SUCH_CREDENTIAL.into()) }
}

#[derive(Serialize, ToSchema)]
pub struct WebhookSecret {
    /// `whsec_` and base64, as Standard Webhooks libraries take it.
    secret: String,
}

fn current(secrets: &[SigningSecret]) -> Result<Json<WebhookSecret>, Problem> {
    secrets.first().map(|secret| Json(WebhookSecret { secret: secret.expose() })).ok_or_else(Problem::internal)
}

/// Get the webhook secret
///
/// It signs every webhook of the tenant's that has no `secret` of its own.
#[utoipa::path(get, path = "/v1/webhook-secret", tag = "webhooks",
    responses((status = 200, description = "The current secret.", body = WebhookSecret)))]
pub async fn get_webhook_secret(State(api): Shared, Tenant(tenant): Tenant) -> Result<Json<WebhookSecret>, Problem> {
    current(&api.service.store.signing_secrets(&tenant).await?)
}

/// Rotate the webhook secret
///
/// The old secret signs too, for 24 hours more.
#[utoipa::path(post, path = "/v1/webhook-secret/rotate", tag = "webhooks",
    responses((status = 200, description = "The new secret.", body = WebhookSecret)))]
pub async fn rotate_webhook_secret(State(api): Shared, Tenant(tenant): Tenant) -> Result<Json<WebhookSecret>, Problem> {
    let secrets = api.service.store.rotate_signing_secret(&tenant).await?;
    api.service.engine.secrets.forget_signing(&tenant);
    current(&secrets)
}
