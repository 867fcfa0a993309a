//! `polld jobs add`: registers the jobs of a file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use aws_lc_rs::digest::{SHA256, digest};
use http::Method;
use indexmap::IndexMap;
use indicatif::ProgressBar;
use serde_json::json;

use super::Format;
use super::batch::{self, BATCH_JOBS};
use super::client::Client;
use super::received::Received;
use super::uploads::LocalFile;
use crate::cli::console::{Error, REFUSED, bar_of, say};
use crate::cli::files::{self, Document};
use crate::cli::tally::MessageTally;
use crate::cli::words::counted;
use crate::domain::events::group::GroupView;
use crate::domain::input;
use crate::domain::view::JobView;
use crate::formats::json::{Json, Kind};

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

struct JobToAdd {
    /// Where it is in the file.
    location: String,
    members: Members,
    /// Its idempotency key was made here, from its own content.
    is_keyed_by_content: bool,
}

impl JobToAdd {
    fn name_file(&mut self, name: &str, id: &Json) {
        let given = self.members.get("files").into_iter().flat_map(Json::members);
        let mut files: Members = given.map(|(name, id)| (name.into_owned(), id)).collect();
        files.insert(name.into(), id.clone());
        let files = serde_json::to_vec(&files).ok().and_then(|text| Json::parse(text.into()));
        self.members.insert("files".into(), files.expect("the members were read from a deeper document"));
    }
}

struct Adder<'a> {
    client: &'a Client,
    format: Format,
    flags: &'a AddFlags,
    defaults: Option<Json>,
    bar: ProgressBar,
    refusals: MessageTally,
    warnings: HashSet<String>,
    /// How many jobs were added before, with other defaults or files.
    kept: u32,
}

/// The whole file is read before any job is sent. A job that the server refuses harms no other.
pub async fn run(client: &Client, format: Format, flags: AddFlags) -> Result<ExitCode, Error> {
    let in_file = |path: &Path, why: String| Error::BadInput(format!("{}: {why}", path.display()));
    let mut jobs = read_jobs(&flags.path, flags.group.as_deref()).map_err(|why| in_file(&flags.path, why))?;
    let read_defaults = |path: &PathBuf| files::read_one(path).map_err(|why| in_file(path, why));
    let defaults = flags.defaults.as_ref().map(read_defaults).transpose()?;
    let earlier_jobs = flags.group.clone().map(|name| vec![("group", name)]);
    for file in flags.file.iter().map(|pair| LocalFile::find(pair)).collect::<Result<Vec<_>, _>>()? {
        let id = Json::string(&file.store(client, earlier_jobs.as_ref()).await?);
        jobs.iter_mut().for_each(|job| job.name_file(&file.name, &id));
    }

    let (bar, (refusals, warnings, kept)) = (bar_of("jobs", 0, jobs.len() as u64), Default::default());
    let mut adder = Adder { client, format, flags: &flags, defaults, bar, refusals, warnings, kept };
    let added = match &flags.group {
        Some(name) => adder.add_to_group(name, jobs).await.map(Some),
        None => adder.add(jobs, false).await.map(|_| None),
    };
    adder.bar.finish_and_clear();
    for line in adder.refusals.lines(usize::MAX) {
        say(&format!("polld: {}, {line}", flags.path.display()));
    }
    if adder.kept > 0 {
        say(&format!("{} had been added with other defaults or files, and stayed so", counted(adder.kept, "job")));
    }
    added?.iter().for_each(|summary| say(summary));
    Ok(if adder.refusals.total() > 0 { REFUSED.into() } else { ExitCode::SUCCESS })
}

impl Adder<'_> {
    /// The group's size follows what was added, so that it neither waits for a refused job nor shuts out a mended one.
    /// Gives a line about the group.
    async fn add_to_group(&mut self, name: &str, jobs: Vec<JobToAdd>) -> Result<String, Error> {
        let (client, path) = (self.client, ["groups", name]);
        let set_size = async |method, size: u32| {
            client.call::<GroupView>(client.request(method, &path, &[]).body(json!({"size": size}).to_string())).await
        };
        // A group that exists is not declared again, since a `PUT` would replace its webhook.
        let (before, is_new) = match client.get::<GroupView>(&path, &[]).await {
            Err(Error::Refused { status: 404, .. }) => {
                (set_size(Method::PUT, self.flags.size.unwrap_or(jobs.len() as u32)).await?, true)
            }
            found => (found?, false),
        };
        let shut_out = self.add(jobs, true).await?;
        let mut group: GroupView = client.get(&path, &[]).await?;
        if !shut_out.is_empty() {
            set_size(Method::PATCH, group.registered + shut_out.len() as u32).await?;
            self.add(shut_out, false).await?;
            group = client.get(&path, &[]).await?;
        }
        let expects_others = !is_new || self.flags.size.is_some();
        let wanted = if expects_others { group.size.saturating_sub(self.refusals.total() as u32) } else { 0 };
        match wanted.max(group.registered) {
            0 if is_new => {
                client.send(client.request(Method::DELETE, &path, &[])).await?;
                return Ok(format!("group {name} got no job, and was not kept"));
            }
            size if size > 0 && size < group.size => group = set_size(Method::PATCH, size).await?,
            _ => {}
        }
        let GroupView { size, registered, .. } = group;
        Ok(match registered.saturating_sub(before.registered) {
            0 if self.refusals.total() == 0 => format!(
                "group {name} has {registered} of its {size} jobs, 0 of them new; to run them again, name a new group"
            ),
            new => format!("group {name} has {registered} of its {size} jobs, {new} of them new"),
        })
    }

    /// If the group `may_grow`, gives the jobs that it had no place for.
    async fn add(&mut self, jobs: Vec<JobToAdd>, may_grow: bool) -> Result<Vec<JobToAdd>, Error> {
        let (mut jobs, mut shut_out) = (jobs.into_iter().peekable(), Vec::new());
        while jobs.peek().is_some() {
            let batch: Vec<_> = jobs.by_ref().take(BATCH_JOBS).collect();
            let texts = batch.iter().map(|job| serde_json::to_string(&job.members).expect("a job is plain JSON"));
            let outcomes = batch::register(self.client, &texts.collect::<Vec<_>>(), self.defaults.as_ref()).await?;
            for (sent, outcome) in batch.into_iter().zip(outcomes) {
                match outcome {
                    Ok(job) => self.print(&sent, &job)?,
                    Err(problem) if may_grow && problem.field == "group" => {
                        shut_out.push(sent);
                        continue;
                    }
                    Err(problem) if sent.is_keyed_by_content && problem.code == "idempotency_conflict" => {
                        self.kept += 1
                    }
                    Err(problem) => drop(self.refusals.add(sent.location, &problem.detail)),
                }
                self.bar.inc(1);
            }
        }
        Ok(shut_out)
    }

    fn print(&mut self, sent: &JobToAdd, job: &Received<JobView>) -> Result<(), Error> {
        for warning in job.warnings.iter().flatten().map(|warning| format!("{}: {}", warning.field, warning.message)) {
            if self.warnings.insert(warning.clone()) {
                self.bar
                    .suspend(|| say(&format!("warning: {}, {}: {warning}", self.flags.path.display(), sent.location)));
            }
        }
        match self.bar.suspend(|| self.format.print(job, |job| job.id.to_string())) {
            // The other jobs are still to be added, though nobody reads their ids.
            Err(Error::StdoutClosed) => Ok(()),
            printed => printed,
        }
    }
}

fn read_jobs(path: &Path, group: Option<&str>) -> Result<Vec<JobToAdd>, String> {
    let is_table =
        |extension: &std::ffi::OsStr| ["csv", "tsv", "xlsx"].iter().any(|table| extension.eq_ignore_ascii_case(table));
    if path.extension().is_some_and(is_table) {
        return Err("it is a table, and not a file of jobs; `polld run JOB --rows FILE` runs a job for each row".into());
    }
    let mut repeats: HashMap<Vec<u8>, u32> = HashMap::new();
    let mut jobs = Vec::new();
    for Document { location, json } in files::read_all(path)? {
        if json.kind() != Kind::Object {
            return Err(format!("{location}: a job must be an object; give several one after another, not in a list"));
        }
        let mut members: Members = json.members().map(|(name, value)| (name.into_owned(), value)).collect();
        let is_keyed_by_content =
            group.is_some() && members.get("idempotency_key").is_none_or(|own| own.kind() == Kind::Null);
        if let Some(group) = group {
            members.insert("group".into(), Json::string(group));
            // The key stands for what the job is and not for its line, so that the file may be mended and added again.
            let hash = digest(&SHA256, &[&input::fingerprint(&json)[..], group.as_bytes()].concat());
            let repeat = repeats.entry(hash.as_ref().to_vec()).or_default();
            *repeat += 1;
            if is_keyed_by_content {
                members.insert("idempotency_key".into(), Json::string(&format!("{}/{repeat}", hex::encode(hash))));
            }
        }
        jobs.push(JobToAdd { location, members, is_keyed_by_content });
    }
    if jobs.is_empty() { Err("it holds no job".into()) } else { Ok(jobs) }
}
