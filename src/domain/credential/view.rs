//! A credential as the API shows it.

use serde::Serialize;
use url::{Origin, Url};
use utoipa::ToSchema;

use super::jwt::JwtSigner;
use super::stored::JwtAlgorithm;
use super::{Credential, Scheme};
use crate::base::text::shown_url;

/// A credential, without its secrets.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, ToSchema)]
#[schema(as = Credential)]
pub struct CredentialView {
    name: String,
    origins: Vec<String>,
    header_names: Vec<String>,
    query_names: Vec<String>,
    oauth2: Option<OAuth2View>,
    jwt: Option<JwtView>,
    aws: Option<AwsView>,
    login: Option<LoginView>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = OauthSummary)]
struct OAuth2View {
    /// Without query values.
    token_url: String,
    scope: Option<String>,
    /// `client_credentials` or `refresh_token`.
    grant: &'static str,
    param_names: Vec<String>,
    token_header: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = JwtSummary)]
struct JwtView {
    algorithm: JwtAlgorithm,
    key_id: Option<String>,
    lifetime: u64,
    /// Without query values.
    token_url: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AwsSummary)]
struct AwsView {
    region: String,
    service: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[schema(as = LoginSummary)]
struct LoginView {
    method: String,
    /// Without query values.
    url: String,
    header: String,
    lifetime: Option<u32>,
}

impl JwtView {
    fn new(signer: &JwtSigner, token_url: Option<&Url>) -> JwtView {
        JwtView {
            algorithm: signer.algorithm,
            key_id: signer.key_id().map(str::to_owned),
            lifetime: signer.lifetime.as_secs(),
            token_url: token_url.map(shown_url),
        }
    }
}

impl CredentialView {
    pub fn new(name: String, credential: &Credential) -> CredentialView {
        let mut view = CredentialView {
            name,
            origins: credential.origins.iter().map(Origin::ascii_serialization).collect(),
            header_names: credential.headers.keys().map(ToString::to_string).collect(),
            query_names: credential.query.iter().map(|(name, _)| name.clone()).collect(),
            ..CredentialView::default()
        };
        match &credential.scheme {
            Scheme::Fixed => {}
            Scheme::OAuth2 { token_url, token_header, client } => {
                view.oauth2 = Some(OAuth2View {
                    token_url: shown_url(token_url),
                    scope: client.scope.clone(),
                    grant: if client.has_refresh_grant() { "refresh_token" } else { "client_credentials" },
                    param_names: client.params.iter().map(|(name, _)| name.clone()).collect(),
                    token_header: token_header.as_ref().map(ToString::to_string),
                });
            }
            Scheme::Jwt { token_url, signer } => view.jwt = Some(JwtView::new(signer, token_url.as_ref())),
            Scheme::Login(login) => {
                view.jwt = login.signer.as_ref().map(|signer| JwtView::new(signer, None));
                view.login = Some(LoginView {
                    method: login.method.to_string(),
                    url: shown_url(&login.url),
                    header: login.header.to_string(),
                    lifetime: login.lifetime,
                });
            }
            Scheme::Aws(key) => view.aws = Some(AwsView { region: key.region.clone(), service: key.service.clone() }),
        }
        view
    }
}
