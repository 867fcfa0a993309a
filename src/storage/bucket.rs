//! Opens a bucket with its cloud's usual variables.
//!
//! Given no keys, `object_store` would ask the machine's metadata service for some. That is refused here unless a
//! variable names the service, so that polld never acts with an identity that its operator did not choose.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

use super::client::StorageConnector;

pub const SCHEMES: [&str; 3] = ["s3", "gs", "az"];

const NO_AWS_KEYS: &str = "needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for an EC2 instance's own role, set \
                           AWS_METADATA_ENDPOINT=http://169.254.169.254";
const NO_GOOGLE_KEYS: &str = "needs GOOGLE_APPLICATION_CREDENTIALS; for the machine's own account, set \
                              GCE_METADATA_HOST=metadata.google.internal";
const NO_AZURE_KEYS: &str = "needs AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY, or other credentials; for \
                             the machine's own identity, set AZURE_CREDENTIAL_TYPE=managed_identity";

/// The objects under a URL such as `s3://bucket/prefix`. It sends nothing yet.
///
/// `roots` are PEM certificates to trust besides the system's. An error follows the URL's name in a sentence.
pub fn open(url: &str, roots: Option<&[u8]>) -> Result<Arc<dyn ObjectStore>, String> {
    let url = Url::parse(url).ok().filter(|url| SCHEMES.contains(&url.scheme()) && url.has_host());
    let url = url.ok_or("must name a bucket, such as s3://BUCKET/PREFIX")?;
    if !url.username().is_empty() || url.password().is_some() || url.port().is_some() || url.query().is_some() {
        return Err("takes only a bucket and a prefix; give keys and the endpoint in the store's variables".into());
    }
    let unusable = |error: &dyn std::error::Error| format!("cannot be used: {error}");
    let prefix = object_store::path::Path::from_url_path(url.path()).map_err(|error| unusable(&error))?;
    let roots = reqwest::Certificate::from_pem_bundle(roots.unwrap_or_default()).map_err(|error| unusable(&error))?;
    let (bucket, connector) = (url.host_str().unwrap_or_default(), StorageConnector { roots });
    // Callers wait out a longer outage themselves, and hold no memory meanwhile.
    let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let built: object_store::Result<Box<dyn ObjectStore>> = match url.scheme() {
        "s3" => {
            let builder = Some(AmazonS3Builder::from_env()).filter(has_aws_identity).ok_or(NO_AWS_KEYS)?;
            let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
            builder.build().map(|store| Box::new(store) as _)
        }
        "gs" => {
            let is_named = |builder: &_| has_google_keys(builder) || has_google_default();
            let builder = Some(GoogleCloudStorageBuilder::from_env()).filter(is_named).ok_or(NO_GOOGLE_KEYS)?;
            let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
            builder.build().map(|store| Box::new(store) as _)
        }
        _ => {
            let builder = Some(MicrosoftAzureBuilder::from_env()).filter(has_azure_identity).ok_or(NO_AZURE_KEYS)?;
            let builder = builder.with_container_name(bucket).with_retry(retry).with_http_connector(connector);
            builder.build().map(|store| Box::new(store) as _)
        }
    };
    Ok(Arc::new(PrefixStore::new(built.map_err(|error| unusable(&error))?, prefix)))
}

/// Whether every setting of one of the groups is given.
fn has_any<K>(groups: &[&[K]], value_of: impl Fn(&K) -> Option<String>) -> bool {
    groups.iter().any(|group| group.iter().all(|key| value_of(key).is_some_and(|value| !value.is_empty())))
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true") || value == "1")
}

fn has_aws_identity(builder: &AmazonS3Builder) -> bool {
    use AmazonS3ConfigKey::*;
    let groups: &[&[_]] = &[
        &[AccessKeyId, SecretAccessKey],
        &[WebIdentityTokenFile, RoleArn],
        &[ContainerCredentialsRelativeUri],
        &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
        &[MetadataEndpoint],
    ];
    has_any(groups, |key| builder.get_config_value(key)) || is_true(builder.get_config_value(&SkipSignature))
}

fn has_google_keys(builder: &GoogleCloudStorageBuilder) -> bool {
    use GoogleConfigKey::*;
    let groups: &[&[_]] = &[&[ServiceAccount], &[ServiceAccountKey], &[ApplicationCredentials], &[BearerToken]];
    has_any(groups, |key| builder.get_config_value(key)) || is_true(builder.get_config_value(&SkipSignature))
}

/// Whether the metadata service is named, or `gcloud` has signed in.
fn has_google_default() -> bool {
    let (home, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    let has_signed_in = |home| Path::new(&home).join(folder).join("application_default_credentials.json").is_file();
    std::env::var("GCE_METADATA_HOST").is_ok_and(|host| !host.is_empty())
        || std::env::var_os(home).is_some_and(has_signed_in)
}

fn has_azure_identity(builder: &MicrosoftAzureBuilder) -> bool {
    use AzureConfigKey::*;
    let groups: &[&[_]] = &[
        &[AccessKey],
        &[Token],
        &[SasKey],
        &[ClientId, AuthorityId, ClientSecret],
        &[ClientId, AuthorityId, FederatedTokenFile],
    ];
    has_any(groups, |key| builder.get_config_value(key))
        || builder.get_config_value(&CredentialType).is_some_and(|kind| kind != "auto")
        || [UseEmulator, UseAzureCli].iter().any(|key| is_true(builder.get_config_value(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is built here, so nothing can be sent.
    fn has_identity(variables: &str) -> bool {
        let settings = variables.split(' ').map(|variable| variable.split_once('=').unwrap_or((variable, "x")));
        let (mut aws, mut google, mut azure) =
            (AmazonS3Builder::new(), GoogleCloudStorageBuilder::new(), MicrosoftAzureBuilder::new());
        for (name, value) in settings.map(|(name, value)| (name.to_lowercase(), value)) {
            match name.split('_').next() {
                Some("aws") => aws = aws.with_config(name.parse().unwrap(), value),
                Some("google") => google = google.with_config(name.parse().unwrap(), value),
                _ => azure = azure.with_config(name.parse().unwrap(), value),
            }
        }
        has_aws_identity(&aws) || has_google_keys(&google) || has_azure_identity(&azure)
    }

    #[test]
    fn a_metadata_service_is_used_only_where_a_variable_names_it() {
        for variables in [
            "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY",
            "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
            "AWS_METADATA_ENDPOINT",
            "GOOGLE_APPLICATION_CREDENTIALS",
            "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_CREDENTIAL_TYPE=managed_identity",
        ] {
            assert!(has_identity(variables), "{variables}");
        }
        for variables in [
            "AWS_REGION AWS_ENDPOINT",
            "AWS_ROLE_ARN",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            "AWS_METADATA_ENDPOINT= AWS_SKIP_SIGNATURE=false",
            "GOOGLE_BUCKET",
            "AZURE_STORAGE_ACCOUNT_NAME AZURE_CLIENT_ID AZURE_TENANT_ID",
            "AZURE_CREDENTIAL_TYPE=auto",
        ] {
            assert!(!has_identity(variables), "{variables}");
        }
    }
}
