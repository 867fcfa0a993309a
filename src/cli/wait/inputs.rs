//! `--file` and `--credential`: what a server would have stored before the job came.

use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use tokio_util::io::ReaderStream;

use crate::domain::credential::CredentialFields;
use crate::domain::http::file::{self, CHUNK_BYTES, FileInfo};
use crate::domain::input;
use crate::domain::spec::JobRequest;
use crate::domain::spec::wire::FileRef;
use crate::domain::upstream::check_name;
use crate::service::{Error, NewFile, Service};
use crate::tenants::Principal;

#[derive(clap::Args)]
pub struct InputFlags {
    /// A local file for the job's `files`, such as input=in.jsonl. Repeatable
    #[arg(long, value_name = "NAME=PATH")]
    pub file: Vec<String>,
    /// A credential for the job, as the body of PUT /v1/credentials/NAME
    #[arg(long, value_name = "FILE")]
    pub credential: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum InputError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error(transparent)]
    Refused(#[from] Error),
}

impl InputFlags {
    /// Stores the credential and the files, and makes the job name them.
    pub async fn store(&self, service: &Service, caller: &Principal, job: &mut JobRequest) -> Result<(), String> {
        match &self.credential {
            Some(path) => {
                let name = check_name(job.credential.get_or_insert_with(|| "local".into()), "credential");
                let stored = store_credential(service, caller, name.map_err(|why| why.to_string())?, path).await;
                stored.map_err(|why| format!("--credential {}: {why}", path.display()))?;
            }
            None if job.credential.is_some() => {
                return Err("credential: only a server stores credentials; give this one with --credential FILE".into());
            }
            None => {}
        }
        let mut uploaded = Vec::new();
        for pair in &self.file {
            let (name, path) = pair.split_once('=').ok_or("--file must be NAME=PATH, such as input=in.jsonl")?;
            let file = upload(service, caller, Path::new(path)).await.map_err(|why| format!("--file {pair}: {why}"))?;
            job.files.get_or_insert_default().insert(name.trim().to_owned(), Some(FileRef::Id(file.id.clone())));
            uploaded.push(file);
        }
        job.attach_files(&uploaded);
        match job.files.iter().flatten().find(|(_, given)| matches!(given, Some(FileRef::Id(_)))) {
            Some((name, _)) => Err(format!("files: only a server stores files; give this one with --file {name}=PATH")),
            None => Ok(()),
        }
    }
}

async fn store_credential(service: &Service, caller: &Principal, name: String, path: &Path) -> Result<(), String> {
    let bytes = tokio::fs::read(path).await.map_err(|error| error.to_string())?;
    let json = input::document(bytes.into()).map_err(|why| why.to_string())?;
    let fields: CredentialFields = input::read(&json).map_err(|invalid| invalid.to_string())?;
    service.put_credential(caller, name, fields).await.map(drop).map_err(|error| error.to_string())
}

async fn upload(service: &Service, caller: &Principal, path: &Path) -> Result<FileInfo, InputError> {
    let source = tokio::fs::File::open(path).await?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let new = NewFile {
        name: file::check_name(&name, "name").map_err(Error::from)?,
        content_type: mime_guess::from_path(path).first_or_octet_stream().to_string(),
        stated_size: Some(source.metadata().await?.len()),
    };
    service.add_file(caller, new, ReaderStream::with_capacity(source, CHUNK_BYTES).err_into()).await
}
