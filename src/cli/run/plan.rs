//! All that a run is given, read and checked as far as that needs no state.

use std::path::Path;

use http::Method;
use serde_json::json;

use super::check::{Checker, FirstRows, refuse_if_any};
use super::flags::RunFlags;
use super::job_file::JobFile;
use super::names::FileNames;
use super::report::ReportFile;
use super::rows::{TableRows, digest};
use super::start::Starter;
use super::state::{self, RunState};
use super::table::Table;
use crate::cli::console::{Error, say};
use crate::cli::files;
use crate::cli::remote::client::Client;
use crate::cli::remote::uploads::LocalFile;
use crate::cli::wait::explain;
use crate::domain::http::address::AddressRule;
use crate::domain::input;
use crate::domain::spec::wire::FileRef;
use crate::domain::spec::{JobRequest, Presets};
use crate::formats::json::Json;
use crate::tenants::{DEFAULT_TENANT, Principal};

/// A server is asked about the first row of this many upstreams.
const UPSTREAMS_PREVIEWED: usize = 100;

pub struct RunPlan<'a> {
    pub flags: &'a RunFlags,
    pub rows: TableRows,
    /// How many of the first rows are run.
    pub count: usize,
    pub names: Option<FileNames>,
    /// Of the job file as it was read, whatever the flags lay over it.
    pub job_digest: String,
    job_file: JobFile,
    table_name: String,
    /// The `output` of the preset and of the job.
    outputs: Vec<Json>,
    presets: Presets,
    addresses: AddressRule,
    files: Vec<LocalFile>,
    credential: Option<Json>,
    durations: &'a [f64],
}

fn in_file(path: &Path) -> impl Fn(String) -> Error {
    move |why| Error::BadInput(format!("{}: {why}", path.display()))
}

impl<'a> RunPlan<'a> {
    pub async fn read(flags: &'a RunFlags, server: Option<&Client>) -> Result<RunPlan<'a>, Error> {
        let json = files::read_one(&flags.job).map_err(in_file(&flags.job))?;
        let (filed, job_digest) = (input::read(&json).map_err(explain), hex::encode(&input::fingerprint(&json)[..6]));
        let job = flags.fields.over(filed.map_err(in_file(&flags.job))?).map_err(Error::BadInput)?;
        let files = flags.inputs.file.iter().map(|pair| LocalFile::find(pair)).collect::<Result<Vec<_>, _>>()?;
        let credential = flags.inputs.credential.as_deref().map(|path| files::read_one(path).map_err(in_file(path)));
        let (presets, addresses) = match server {
            Some(client) => reach_of_server(client, flags, &job).await?,
            None => reach_here(flags, &job, &files)?,
        };
        let preset = job.preset.as_deref().and_then(|name| presets.find(name)).map(|preset| &preset.job);
        let outputs = preset.into_iter().chain([&job]).filter_map(|job| job.output.clone()).collect();
        let job_file = JobFile::new(job, preset).map_err(in_file(&flags.job))?;

        let names = flags.output.as_deref().map(FileNames::parse).transpose();
        let names = names.map_err(|why| Error::BadInput(format!("-o: {why}")))?;
        let in_names = names.as_ref().map(|names| names.mentions.clone()).unwrap_or_default();
        if job_file.mentions.is_empty() {
            let why = "the job names no column, so every row sends the same; write one as {{ row.NAME }}";
            if in_names.is_empty() {
                return Err(in_file(&flags.job)(why.into()));
            }
            say(&format!("warning: {why}"));
        }
        let wanted = [&job_file.mentions.columns, &in_names.columns, flags.key.as_slice()].concat();
        let table = Table::read(&flags.rows, flags.encoding, &wanted).map_err(in_file(&flags.rows))?;
        let rows =
            TableRows::new(table, &job_file.mentions, &in_names, flags.key.as_deref()).map_err(in_file(&flags.rows))?;
        let table_name = flags.rows.display().to_string();
        if let Some(names) = &names {
            let state = state::file_of(flags);
            let beside_state = ["key", "lock"].map(|extension| state.with_added_extension(extension));
            let own = [&flags.rows, &flags.job, &state].into_iter().chain(&beside_state).chain(&flags.report);
            refuse_if_any(&names.check(&rows, &own.map(|path| path.as_path()).collect::<Vec<_>>()), &table_name)?;
        }
        Ok(RunPlan {
            flags,
            count: flags.limit.map_or(usize::MAX, |limit| limit as usize).min(rows.count()),
            credential: credential.transpose()?,
            durations: flags.fields.durations().map_err(Error::BadInput)?,
            rows,
            names,
            job_digest,
            job_file,
            table_name,
            outputs,
            presets,
            addresses,
            files,
        })
    }

    pub fn checker(&self) -> Checker<'_> {
        Checker {
            rows: &self.rows,
            job_file: &self.job_file,
            table_name: &self.table_name,
            presets: &self.presets,
            addresses: self.addresses.clone(),
            has_public_url: self.flags.url.is_some(),
            credential: self.credential.as_ref().map(|_| "run".into()),
            files: &self.files,
        }
    }

    pub fn report(&self, path: &Path) -> Result<ReportFile, Error> {
        let inputs = [&*self.flags.rows, &self.flags.job, &state::file_of(self.flags)];
        ReportFile::new(path, &inputs, self.outputs.iter().cloned())
    }

    pub fn starter(&'a self, state: &'a RunState, upstreams: FirstRows) -> Starter<'a> {
        let stored = JobRequest::default();
        Starter { flags: self.flags, state, rows: &self.rows, job_file: &self.job_file, stored, upstreams }
    }

    /// Stores the credential and the files. Then a server is asked about what only it knows, such as its networks.
    pub async fn store_inputs(&self, starter: &mut Starter<'_>) -> Result<(), Error> {
        let (state, client) = (starter.state, &starter.state.client);
        let blaming = |what: String| {
            move |error| match error {
                Error::Refused { detail, .. } => {
                    Error::BadInput(format!("{what}: {}", detail.trim_start_matches("job.")))
                }
                other => other,
            }
        };
        if let Some(credential) = &self.credential {
            // The name is the run's own, so that no credential of anyone else's is replaced.
            let name = format!("run-{:016x}", digest([&state.name]) >> 64);
            let request = client.request(Method::PUT, &["credentials", &name], &[]).body(credential.bytes().clone());
            client.send(request).await.map_err(blaming("--credential".into()))?;
            starter.stored.credential = Some(name);
        }
        for file in &self.files {
            let id = file.store(client, Some(&state.filter)).await.map_err(blaming(format!("--file {}", file.name)))?;
            starter.stored.files.get_or_insert_default().insert(file.name.clone(), Some(FileRef::Id(id)));
        }
        if let (Some(service), Some(&row)) = (&state.service, starter.upstreams.values().next())
            && !self.durations.is_empty()
        {
            let job = self.checker().admit(row).map_err(Error::BadInput)?.spec.public;
            let learned = service.learn_durations(&Principal::trusted(DEFAULT_TENANT), &job, self.durations).await;
            learned.map_err(|error| Error::BadInput(format!("--durations: {error}")))?;
        }
        for &row in starter.upstreams.values().take(UPSTREAMS_PREVIEWED).filter(|_| state.service.is_none()) {
            let (job, replies) = (serde_json::to_string(&starter.job(row)?), json!([{"code": 400}]));
            let body = format!(r#"{{"job":{},"replies":{replies}}}"#, job.expect("a job is plain JSON"));
            let previewed = client.send(client.request(Method::POST, &["jobs", "preview"], &[]).body(body)).await;
            previewed.map_err(blaming(format!("{}, {}", self.table_name, self.rows.location(row))))?;
        }
        Ok(())
    }
}

fn reach_here(flags: &RunFlags, job: &JobRequest, files: &[LocalFile]) -> Result<(Presets, AddressRule), Error> {
    let refuse = |why: &str| Err(in_file(&flags.job)(why.into()));
    let is_given = |name: &String| files.iter().any(|file| file.name == *name);
    if job.credential.is_some() && flags.inputs.credential.is_none() {
        return refuse("credential: only a server stores credentials; give this one with --credential FILE");
    }
    if let Some((name, _)) = job.files.iter().flatten().find(|(name, id)| id.is_some() && !is_given(name)) {
        return refuse(&format!("files: only a server stores files; give this one with --file {name}=PATH"));
    }
    if job.group.is_some() {
        return refuse("group: only a server has groups; leave it out, or give --url");
    }
    let settings = flags.reach.0.service_settings().map_err(Error::BadInput)?;
    Ok((settings.presets, AddressRule::clone(&settings.tenants.addresses(DEFAULT_TENANT))))
}

async fn reach_of_server(client: &Client, flags: &RunFlags, job: &JobRequest) -> Result<(Presets, AddressRule), Error> {
    if flags.fields.durations().is_ok_and(|durations| !durations.is_empty()) {
        return Err(Error::BadInput("--durations: a server learns them from its own jobs; give --adaptive".into()));
    }
    let own = &flags.reach.0;
    if own.proxy.is_some() || own.ca_file.is_some() || own.presets_dir.is_some() || !own.allow_network.is_empty() {
        say("warning: with --url, the server's own --proxy, --ca-file, --presets-dir and --allow-network apply");
    }
    let mut presets = Presets::built_in();
    if let Some(name) = &job.preset {
        match client.get(&["presets", name.trim()], &[]).await {
            Ok(preset) => presets.insert(preset),
            // Checking the rows says which presets there are.
            Err(Error::Refused { status: 404, .. }) => {}
            Err(error) => return Err(error),
        }
    }
    // Only the server knows what it may reach, so nothing is refused here for its address.
    let everywhere = ["0.0.0.0/0", "::/0"].map(|network| network.parse().expect("it is a network"));
    Ok((presets, AddressRule { local: true, allowed: everywhere.into() }))
}
