//! `--file NAME=PATH`: gives the server a local file, unless it has it from the last time.

use std::io::Read;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use futures_util::TryStreamExt;
use http::Method;
use http::header::CONTENT_TYPE;
use reqwest::Body;
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::client::{Client, QueryPairs};
use super::list::newest_job;
use crate::cli::console::{Error, bar_of_bytes};
use crate::formats::json::Json;

const PIECE_BYTES: usize = 1 << 16;

pub struct LocalFile {
    /// Its name in a job's `files`.
    pub name: String,
    path: PathBuf,
    pub size: u64,
}

#[derive(Deserialize)]
struct Uploaded {
    id: String,
    name: String,
    sha256: String,
}

impl LocalFile {
    pub fn find(pair: &str) -> Result<LocalFile, Error> {
        let refuse = |why: &str| Error::BadInput(format!("--file {pair}: {why}"));
        let (name, path) = pair.split_once('=').ok_or_else(|| refuse("must be NAME=PATH, such as input=in.jsonl"))?;
        let found = std::fs::metadata(path).map_err(|error| refuse(&error.to_string()))?;
        if found.is_dir() {
            return Err(refuse("it is a folder; give one file"));
        }
        Ok(LocalFile { name: name.trim().into(), path: path.into(), size: found.len() })
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn content_type(&self) -> String {
        mime_guess::from_path(&self.path).first_or_octet_stream().to_string()
    }

    /// Gives the stored file's id. `earlier_jobs` is the filter that finds the jobs of the same command before.
    pub async fn store(&self, client: &Client, earlier_jobs: Option<&QueryPairs>) -> Result<String, Error> {
        if let Some(filter) = earlier_jobs {
            match self.stored_for(client, filter).await {
                Ok(Some(id)) => return Ok(id),
                // Retention may have taken the job or its file.
                Ok(None) | Err(Error::Refused { status: 404, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let file = tokio::fs::File::open(&self.path).await.map_err(|error| self.unreadable(&error))?;
        let bar = bar_of_bytes(self.size);
        let pieces =
            ReaderStream::with_capacity(file, PIECE_BYTES).inspect_ok(move |piece| bar.inc(piece.len() as u64));
        let request = client.request(Method::POST, &["files"], &[("name", self.file_name())]);
        let request = request.header(CONTENT_TYPE, self.content_type()).body(Body::wrap_stream(pieces));
        Ok(client.call::<Uploaded>(request).await?.id)
    }

    /// The file of the newest of those jobs, if it has this one's name and bytes.
    async fn stored_for(&self, client: &Client, filter: &QueryPairs) -> Result<Option<String>, Error> {
        let newest = newest_job(client, filter).await?;
        // A pipe can be read only once, so it cannot be compared first.
        let Some(job) = newest.filter(|_| self.path.is_file()) else { return Ok(None) };
        let spec: Json = client.get(&["jobs", &job.id.to_string(), "spec"], &[]).await?;
        let Some(id) = spec.get("files").and_then(|files| files.get(&self.name)) else { return Ok(None) };
        let stored: Uploaded = client.get(&["files", &id.as_str().unwrap_or_default()], &[]).await?;
        let is_same = stored.name == self.file_name()
            && stored.sha256 == sha256_of(&self.path).map_err(|error| self.unreadable(&error))?;
        Ok(is_same.then_some(stored.id))
    }

    fn unreadable(&self, error: &std::io::Error) -> Error {
        Error::BadInput(format!("--file {}={}: {error}", self.name, self.path.display()))
    }
}

fn sha256_of(path: &Path) -> std::io::Result<String> {
    let (mut file, mut digest, mut piece) = (std::fs::File::open(path)?, Context::new(&SHA256), vec![0; PIECE_BYTES]);
    loop {
        match file.read(&mut piece)? {
            0 => return Ok(hex::encode(digest.finish())),
            length => digest.update(&piece[..length]),
        }
    }
}
