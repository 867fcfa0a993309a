//! `polld jobs add`: registers the jobs of a file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::TryStreamExt;
use http::Method;
use http::header::CONTENT_TYPE;
use indexmap::IndexMap;
use reqwest::Body;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::Format;
use super::client::Client;
use super::replies::{Group, Job, Page, Problem, Received};
use crate::cli::console::{Error, REFUSED, bar_of_bytes, bar_of_jobs, say};
use crate::cli::files::{self, Entry};
use crate::domain::input;
use crate::formats::json::{Json, Kind};

/// The most that the server takes at a time.
const BATCH_JOBS: usize = 1000;
/// Half of what the server takes, which leaves room for the JSON around the jobs.
const BATCH_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct AddFlags {
    /// One job, or one on each line, as JSON; YAML if the name ends in .yaml or .yml; - for JSON on stdin
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Put the jobs in this group, which is declared if it is new. The same command then adds no job twice
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// How many jobs a new group will have, if more will follow [default: those of this file]
    #[arg(long, value_name = "N", requires = "group")]
    size: Option<u32>,
    /// A job, as JSON or YAML, over which each of the file's is laid
    #[arg(long, value_name = "FILE")]
    defaults: Option<PathBuf>,
    /// Upload a file, and give it to each job in `files`, such as input=in.jsonl. Repeatable
    #[arg(long, value_name = "NAME=PATH")]
    file: Vec<String>,
}

/// A job's members, each as it was written.
type Members = IndexMap<String, Json>;

struct NewJob {
    /// Where it is in the file.
    place: String,
    members: Members,
}

impl NewJob {
    fn name_file(&mut self, name: &str, id: &Json) {
        let given = self.members.get("files").into_iter().flat_map(Json::members);
        let mut files: Members = given.map(|(name, id)| (name.into_owned(), id)).collect();
        files.insert(name.into(), id.clone());
        let files = serde_json::to_vec(&files).ok().and_then(|text| Json::parse(text.into()));
        self.members.insert("files".into(), files.expect("the members were read from a deeper document"));
    }
}

#[derive(Deserialize)]
struct Uploaded {
    id: Json,
}

#[derive(Serialize)]
struct Batch<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    defaults: Option<&'a Json>,
    jobs: Vec<&'a Members>,
}

#[derive(Deserialize)]
struct BatchItem {
    job: Option<Received<Job>>,
    error: Option<Problem>,
}

/// The whole file is read before any job is sent. A job that the server refuses harms no other.
pub async fn run(client: &Client, format: Format, flags: AddFlags) -> Result<ExitCode, Error> {
    let in_file = |path: &Path, why: String| Error::BadInput(format!("{}: {why}", path.display()));
    let mut jobs = read_jobs(&flags.path, flags.group.as_deref()).map_err(|why| in_file(&flags.path, why))?;
    let read_defaults = |path: &PathBuf| files::read_one(path).map_err(|why| in_file(path, why));
    let defaults = flags.defaults.as_ref().map(read_defaults).transpose()?;
    let mut earlier_members = 0;
    if let Some(name) = &flags.group {
        earlier_members = declare_group(client, name, flags.size.unwrap_or(jobs.len() as u32)).await?.registered;
    }
    for pair in &flags.file {
        let (name, id) = upload(client, pair).await?;
        jobs.iter_mut().for_each(|job| job.name_file(name, &id));
    }

    let bar = bar_of_jobs(jobs.len() as u64);
    let mut status = ExitCode::SUCCESS;
    let mut warnings = HashSet::new();
    while !jobs.is_empty() {
        let batch: Vec<NewJob> = jobs.drain(..batch_length(&jobs, defaults.as_ref())).collect();
        let body = Batch { defaults: defaults.as_ref(), jobs: batch.iter().map(|job| &job.members).collect() };
        let body = serde_json::to_vec(&body).expect("a batch is plain JSON");
        let reply: Page<BatchItem> =
            client.call(client.request(Method::POST, &["jobs", "batch"], &[]).body(body)).await?;
        for (index, (sent, item)) in batch.iter().zip(&reply.items).enumerate() {
            let place = format!("{}, {}", flags.path.display(), sent.place);
            if let Some(problem) = &item.error {
                let why =
                    problem.detail.trim_start_matches(&format!("jobs[{index}]")).trim_start_matches(['.', ':', ' ']);
                bar.suspend(|| say(&format!("polld: {place}: {why}")));
                status = REFUSED.into();
            }
            let Some(job) = &item.job else { continue };
            for warning in job.warnings.iter().map(|warning| format!("{}: {}", warning.field, warning.message)) {
                if warnings.insert(warning.clone()) {
                    bar.suspend(|| say(&format!("warning: {place}: {warning}")));
                }
            }
            match bar.suspend(|| format.print(job, |job| job.id.to_string())) {
                // The other jobs are still to be added, though nobody reads their ids.
                Err(Error::StdoutClosed) => {}
                printed => printed?,
            }
        }
        bar.inc(batch.len() as u64);
    }
    drop(bar);
    if let Some(name) = &flags.group {
        let Group { size, registered, .. } = client.get(&["groups", name], &[]).await?;
        say(&format!("group {name} has {registered} of its {size} jobs, {} of them new", registered - earlier_members));
    }
    Ok(status)
}

fn read_jobs(path: &Path, group: Option<&str>) -> Result<Vec<NewJob>, String> {
    let mut repeats: HashMap<Vec<u8>, u32> = HashMap::new();
    let mut jobs = Vec::new();
    for Entry { place, json } in files::read_all(path)? {
        if json.kind() != Kind::Object {
            return Err(format!("{place}: a job must be an object; give several one after another, not in a list"));
        }
        let mut members: Members = json.members().map(|(name, value)| (name.into_owned(), value)).collect();
        if let Some(group) = group {
            members.insert("group".into(), Json::string(group));
            // The key stands for what the job is and not for its line, so that the file may be mended and added again.
            let hash = digest(&SHA256, &[&input::fingerprint(&json)[..], group.as_bytes()].concat());
            let repeat = repeats.entry(hash.as_ref().to_vec()).or_default();
            *repeat += 1;
            if members.get("idempotency_key").is_none_or(|own| own.kind() == Kind::Null) {
                members.insert("idempotency_key".into(), Json::string(&format!("{}/{repeat}", hex::encode(hash))));
            }
        }
        jobs.push(NewJob { place, members });
    }
    if jobs.is_empty() { Err("it holds no job".into()) } else { Ok(jobs) }
}

/// Gives the name in `NAME=PATH`, and the stored file's id.
async fn upload<'a>(client: &Client, pair: &'a str) -> Result<(&'a str, Json), Error> {
    let refuse = |why: String| Error::BadInput(format!("--file {pair}: {why}"));
    let (name, path) =
        pair.split_once('=').ok_or_else(|| refuse("must be NAME=PATH, such as input=in.jsonl".into()))?;
    let path = Path::new(path);
    let file = tokio::fs::File::open(path).await.map_err(|error| refuse(error.to_string()))?;
    let size = file.metadata().await.map_err(|error| refuse(error.to_string()))?.len();
    let bar = bar_of_bytes(size);
    let pieces = ReaderStream::with_capacity(file, 1 << 16).inspect_ok(move |piece| bar.inc(piece.len() as u64));
    let query = [("name", path.file_name().unwrap_or_default().to_string_lossy().into_owned())];
    let content_type = mime_guess::from_path(path).first_or_octet_stream().to_string();
    let request = client.request(Method::POST, &["files"], &query).header(CONTENT_TYPE, content_type);
    let request = request.body(Body::wrap_stream(pieces));
    Ok((name.trim(), client.call::<Uploaded>(request).await?.id))
}

/// A group that exists is left as it is, since a `PUT` would replace its webhook.
async fn declare_group(client: &Client, name: &str, size: u32) -> Result<Group, Error> {
    match client.get(&["groups", name], &[]).await {
        Err(Error::Refused { status: 404, .. }) => {
            let body = json!({"size": size}).to_string();
            client.call(client.request(Method::PUT, &["groups", name], &[]).body(body)).await
        }
        found => found,
    }
}

/// How many of the first jobs go in one request. The server counts the defaults once for each.
fn batch_length(jobs: &[NewJob], defaults: Option<&Json>) -> usize {
    let mut bytes = 0;
    let fits = |job: &&NewJob| {
        bytes += defaults.map_or(0, |defaults| defaults.bytes().len());
        bytes += job.members.iter().map(|(name, value)| name.len() + value.bytes().len()).sum::<usize>();
        bytes <= BATCH_BYTES
    };
    jobs.iter().take(BATCH_JOBS).take_while(fits).count().max(1)
}
