//! Routes for credentials and the webhook signing secret.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::body::Body;
use super::caller::Caller;
use crate::domain::credential::{CredentialFields, CredentialView};
use crate::domain::events::signature::SigningSecret;
use crate::web::segments::Name;
use crate::web::{Problem, Shared};

#[derive(Serialize, ToSchema)]
pub struct Credentials {
    items: Vec<CredentialView>,
}

/// Store a credential
///
/// Replacing one takes effect on the running jobs that name it.
#[utoipa::path(put, path = "/v1/credentials/{name}", tag = "credentials", request_body = CredentialFields,
    responses((status = 200, description = "The credential, without its secrets.", body = CredentialView)))]
pub async fn put_credential(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
    body: Body,
) -> Result<Json<CredentialView>, Problem> {
    Ok(Json(web.service.put_credential(&caller, name, body.read()?).await?))
}

/// Get a credential
#[utoipa::path(get, path = "/v1/credentials/{name}", tag = "credentials",
    responses((status = 200, description = "The credential, without its secrets.", body = CredentialView)))]
pub async fn get_credential(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<Json<CredentialView>, Problem> {
    Ok(Json(web.service.credential(&caller, name).await?))
}

/// List credentials
#[utoipa::path(get, path = "/v1/credentials", tag = "credentials",
    responses((status = 200, description = "All of the tenant's, without their secrets.", body = Credentials)))]
pub async fn list_credentials(State(web): Shared, Caller(caller): Caller) -> Result<Json<Credentials>, Problem> {
    Ok(Json(Credentials { items: web.service.credentials(&caller).await? }))
}

/// Delete a credential
///
/// Jobs that name it fail with `credential_error` at their next request.
#[utoipa::path(delete, path = "/v1/credentials/{name}", tag = "credentials",
    responses((status = 204, description = "It is gone.")))]
pub async fn delete_credential(
    State(web): Shared,
    Caller(caller): Caller,
    Name(name): Name,
) -> Result<StatusCode, Problem> {
    web.service.delete_credential(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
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
/// It signs every webhook of the tenant's that has no `secret` of its own. A `read` key may not get it.
#[utoipa::path(get, path = "/v1/webhook-secret", tag = "webhooks",
    responses((status = 200, description = "The current secret.", body = WebhookSecret)))]
pub async fn get_webhook_secret(State(web): Shared, Caller(caller): Caller) -> Result<Json<WebhookSecret>, Problem> {
    current(&web.service.signing_secrets(&caller).await?)
}

/// Rotate the webhook secret
///
/// The old secret signs too, for 24 hours more.
#[utoipa::path(post, path = "/v1/webhook-secret/rotate", tag = "webhooks",
    responses((status = 200, description = "The new secret.", body = WebhookSecret)))]
pub async fn rotate_webhook_secret(State(web): Shared, Caller(caller): Caller) -> Result<Json<WebhookSecret>, Problem> {
    current(&web.service.rotate_signing_secret(&caller).await?)
}
