//! Writes a rotated refresh token back to the file of `--credential`, whose own token the endpoint no longer takes.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::console::say;
use crate::service::Service;
use crate::tenants::{DEFAULT_TENANT, Principal};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct TokenSaver<'a> {
    service: &'a Service,
    path: Option<&'a Path>,
    /// The token that was last written, or that could not be.
    latest: Option<String>,
}

impl<'a> TokenSaver<'a> {
    /// The service has no credential but that of the file.
    pub fn new(service: &'a Service, path: Option<&'a Path>) -> TokenSaver<'a> {
        TokenSaver { service, path, latest: None }
    }

    /// For a service that keeps nothing, so that the token outlasts a kill.
    pub async fn keep_saving(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.save().await;
        }
    }

    pub async fn save(&mut self) {
        let Some(path) = self.path else { return };
        let rotation = self.service.rotated_refresh_token(&Principal::trusted(DEFAULT_TENANT)).await;
        let Ok(Some((given, rotated))) = rotation else { return };
        let in_file = self.latest.replace(rotated.clone()).unwrap_or(given);
        if in_file != rotated
            && let Err(error) = replace_string(path, &in_file, &rotated)
        {
            say(&format!("polld: the refresh token has rotated, and cannot be saved in {}: {error}", path.display()));
        }
    }
}

/// Leaves the rest of the file as it is written. The file is whole at every moment.
fn replace_string(path: &Path, old: &str, new: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let metadata = fs::metadata(&path)?;
    let folder = path.parent().filter(|_| metadata.is_file()).ok_or_else(|| io::Error::other("it is no plain file"))?;
    let text = fs::read_to_string(&path)?;
    let value = format!(r#"(refresh_token["']?\s*:\s*)["']?{}["']?"#, regex::escape(old));
    let value = regex::Regex::new(&value).map_err(io::Error::other)?;
    let found = value.captures(&text).ok_or_else(|| io::Error::other("the earlier token is not written in it"))?;
    let whole = found.get(0).expect("a match has a whole");
    // A string of JSON is one of YAML too.
    let changed = [&text[..whole.start()], &found[1], &serde_json::to_string(new)?, &text[whole.end()..]].concat();
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(changed.as_bytes())?;
    file.as_file().set_permissions(metadata.permissions())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
