//! `polld credentials list`, `put` and `delete`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use http::Method;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Format;
use super::client::Client;
use super::received::{Received, ReceivedPage};
use crate::cli::console::{Error, print, print_json, print_table, say};
use crate::cli::files;

#[derive(Subcommand)]
pub enum CredentialsCommand {
    /// List the credentials, without their secrets
    List,
    /// Store a credential, in place of any of that name
    Put {
        #[arg(value_parser = super::name)]
        name: String,
        /// The credential, as JSON or YAML, or - for JSON on stdin
        file: PathBuf,
    },
    /// Delete a credential. Jobs that name it fail at their next request
    Delete {
        #[arg(value_parser = super::name)]
        name: String,
    },
}

#[derive(Deserialize)]
struct ListedCredential {
    name: String,
    origins: Vec<String>,
    header_names: Vec<String>,
    query_names: Vec<String>,
    /// Each way of signing in is an object under its name, such as `oauth2`.
    #[serde(flatten)]
    others: IndexMap<String, Value>,
}

pub async fn run(client: &Client, format: Format, command: CredentialsCommand) -> Result<ExitCode, Error> {
    match command {
        CredentialsCommand::List => {
            let page: ReceivedPage<ListedCredential> = client.get(&["credentials"], &[]).await?;
            show(format, &page.items)?;
        }
        CredentialsCommand::Put { name, file } => {
            // The path is not shown, since someone may have typed the credential itself in its place.
            let fields =
                files::read_one(&file).map_err(|why| Error::BadInput(format!("the credential's file: {why}")))?;
            let request = client.request(Method::PUT, &["credentials", &name], &[]).body(fields.bytes().clone());
            show(format, &[client.call(request).await?])?;
        }
        CredentialsCommand::Delete { name } => {
            client.send(client.request(Method::DELETE, &["credentials", &name], &[])).await?;
            print(&match format {
                Format::Json => json!({"name": name, "deleted": true}).to_string(),
                Format::Text => format!("{name}  deleted"),
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show(format: Format, credentials: &[Received<ListedCredential>]) -> Result<(), Error> {
    let heading = ["NAME", "HAS", "ORIGINS"].map(String::from);
    match format {
        Format::Json => credentials.iter().try_for_each(|credential| print_json(credential.json()))?,
        Format::Text if credentials.is_empty() => say("no credentials"),
        Format::Text => print_table([heading].into_iter().chain(credentials.iter().map(|credential| row(credential))))?,
    }
    Ok(())
}

fn row(credential: &ListedCredential) -> [String; 3] {
    let schemes = credential.others.iter().filter(|(_, value)| value.is_object()).map(|(name, _)| name.clone());
    let headers = credential.header_names.iter().map(|name| format!("header {name}"));
    let queries = credential.query_names.iter().map(|name| format!("query {name}"));
    let has: Vec<_> = schemes.chain(headers).chain(queries).collect();
    [credential.name.clone(), has.join(", "), credential.origins.join(", ")]
}
