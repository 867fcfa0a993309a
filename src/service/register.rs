//! Checking callers' jobs, and storing them.

use std::collections::HashMap;

use url::Origin;

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::JobId;
use crate::base::trace::TraceParent;
use crate::domain::credential::Credential;
use crate::domain::http::address::AddressRule;
use crate::domain::http::file::FileInfo;
use crate::domain::input::{self, Invalid, require};
use crate::domain::job::Job;
use crate::domain::job::callback::Callback;
use crate::domain::spec::{Admission, CheckedJob, JobRequest, JobSpec, MAX_FILES, Presets, Warning, warnings};
use crate::domain::view::JobView;
use crate::formats::json::Json;
use crate::store::{Idempotency, NewJob, NoPlace, Registered, Registration, StoreError};
use crate::tenants::{Permission, Principal};
use crate::threads::run_job_code;

const UNKNOWN_CREDENTIAL: &str = "is not known; store it first, with PUT /v1/credentials/{name}";
const MAX_DEFAULTS_BYTES: usize = 16 << 20;

pub struct Admitted {
    pub view: JobView,
    /// False if the job was registered before, under the same idempotency key.
    pub is_new: bool,
}

/// The job that each job of a batch is laid over.
pub struct Defaults {
    job: JobRequest,
    file_ids: Vec<String>,
    bytes: usize,
    fingerprint: Vec<u8>,
}

impl Defaults {
    /// Every job is stored whole, so the defaults count once for each toward what one request may bring.
    pub fn new(json: &Json, job_count: usize) -> Result<Defaults, Invalid> {
        let bytes = json.bytes().len();
        require(
            bytes * job_count <= MAX_DEFAULTS_BYTES,
            "",
            "may come to at most 16 MiB over all the jobs; send fewer at once",
        )?;
        let job: JobRequest = input::read(json)?;
        require(
            job.idempotency_key.is_none(),
            "idempotency_key",
            "must differ from job to job; give it in each, or use the Idempotency-Key header",
        )?;
        Ok(Defaults { job, file_ids: file_ids_in(json), bytes, fingerprint: input::fingerprint(json) })
    }
}

/// What the jobs of one call name in the database. Each is looked up once.
#[derive(Default)]
struct LookedUp {
    files: Vec<FileInfo>,
    /// `None` for a name that the tenant has not saved.
    presets: HashMap<String, Option<Presets>>,
    credentials: HashMap<String, Result<(), Invalid>>,
    /// The origins of each credential of `notify`, or `None` if there is no such credential.
    notify_origins: HashMap<String, Option<Vec<Origin>>>,
}

/// A job that is fit to be stored.
struct ValidJob {
    new: NewJob,
    warnings: Option<Vec<Warning>>,
}

/// How a job of a call stands before any is stored.
enum Check {
    Passed(Option<Vec<Warning>>),
    Refused(Error, Option<Idempotency>),
}

impl Service {
    /// Stores the jobs that are valid, durably and together. Each may come with an idempotency key from outside it.
    pub async fn register(
        &self,
        caller: &Principal,
        jobs: Vec<(Json, Option<String>)>,
        defaults: Option<&Defaults>,
        trace_parent: Option<TraceParent>,
    ) -> Result<Vec<Result<Admitted, Error>>, Error> {
        let tenant = caller.tenant_for(Permission::Write)?;
        let exceeded_quota = self.exceeded_storage_quota(tenant).await;
        let mut lookups = LookedUp::default();
        if let Some(defaults) = defaults {
            self.find_files(tenant, &defaults.file_ids, &mut lookups.files).await?;
        }
        let mut checks = Vec::with_capacity(jobs.len());
        let mut valid = Vec::with_capacity(jobs.len());
        for (json, key) in jobs {
            let (idempotency, job) = self.check_job(tenant, &json, key, defaults, &mut lookups).await?;
            checks.push(match (job, exceeded_quota) {
                (Err(invalid), _) => Check::Refused(invalid.into(), idempotency),
                (Ok(_), Some(quota)) => Check::Refused(self.refuse_over_storage_quota(tenant, quota), idempotency),
                (Ok(ValidJob { mut new, warnings }), None) => {
                    new.job.progress.trace_parent = trace_parent;
                    self.store.jobs().offload_start(&mut new).await;
                    valid.push(new);
                    Check::Passed(warnings)
                }
            });
        }

        let mut stored = self.store_jobs(valid).await?;
        let mut results = Vec::with_capacity(checks.len());
        for check in checks {
            results.push(match check {
                Check::Passed(warnings) => {
                    let (new, outcome) = stored.next().expect("each valid job has an outcome");
                    self.result_of(tenant, ValidJob { new, warnings }, outcome).await?
                }
                Check::Refused(refusal, None) => Err(refusal),
                // It may have been valid when it first came, before its credential, its network or its room was gone.
                Check::Refused(refusal, Some(key)) => match self.store.jobs().registered_as(&key).await? {
                    Some(id) => self.repeat(tenant, id).await?,
                    None => Err(refusal),
                },
            });
        }
        Ok(results)
    }

    /// The job's idempotency is known as soon as it can be read, whether or not it is valid.
    async fn check_job(
        &self,
        tenant: &str,
        json: &Json,
        key: Option<String>,
        defaults: Option<&Defaults>,
        lookups: &mut LookedUp,
    ) -> Result<(Option<Idempotency>, Result<ValidJob, Invalid>), Error> {
        self.find_files(tenant, &file_ids_in(json), &mut lookups.files).await?;
        let preset = preset_in(json).or_else(|| defaults?.job.preset.clone());
        if let Some(name) = preset.as_ref().filter(|name| !lookups.presets.contains_key(*name)) {
            lookups.presets.insert(name.clone(), self.saved_presets_for(tenant, name).await?);
        }
        let presets = preset.and_then(|name| lookups.presets[&name].as_ref()).unwrap_or(&self.presets);
        let check = || match self.read(tenant, json, defaults, key.clone()) {
            Ok((mut request, idempotency)) => {
                request.attach_files(&lookups.files);
                (idempotency.clone(), self.prepare(tenant, request, presets, idempotency))
            }
            Err(invalid) => (None, Err(invalid)),
        };
        let bytes = json.bytes().len() + defaults.map_or(0, |defaults| defaults.bytes);
        let (idempotency, mut job) = run_job_code(tenant, bytes, check).await;
        tokio::task::coop::consume_budget().await;
        if let Ok(valid) = &job {
            job = self.check_credentials(tenant, &valid.new.job.spec, lookups).await?.and(job);
        }
        Ok((idempotency, job))
    }

    /// Gives each job back, with what came of it.
    async fn store_jobs(&self, jobs: Vec<NewJob>) -> Result<impl Iterator<Item = (NewJob, Registered)>, Error> {
        let (Registration(jobs), outcomes) = match jobs.is_empty() {
            true => (Registration(jobs), Ok(Vec::new())),
            false => self.registrar.run(Registration(jobs)).await,
        };
        let outcomes = outcomes?;
        for (new, outcome) in jobs.iter().zip(&outcomes) {
            if !matches!(outcome, Registered::Created) {
                self.store.jobs().discard_start(new).await;
            }
        }
        Ok(jobs.into_iter().zip(outcomes))
    }

    async fn result_of(
        &self,
        tenant: &str,
        valid: ValidJob,
        outcome: Registered,
    ) -> Result<Result<Admitted, Error>, StoreError> {
        Ok(match outcome {
            Registered::Created => {
                let job = &valid.new.job;
                let view = JobView::new(job.id, job.spec.public.clone(), &job.progress, self.clock.now());
                Ok(Admitted { view: JobView { warnings: valid.warnings, ..view }, is_new: true })
            }
            Registered::Repeat(id) => self.repeat(tenant, id).await?,
            Registered::Conflict => Err(Error::IdempotencyConflict),
            Registered::OverQuota => Err(self.refuse_over_quota(tenant)),
            Registered::NotInGroup(why) => Err(no_place_in_group(why).into()),
            Registered::FileGone => Err(Invalid::new("files", "names a file that has just been deleted").into()),
        })
    }

    async fn repeat(&self, tenant: &str, id: JobId) -> Result<Result<Admitted, Error>, StoreError> {
        Ok(self.view(tenant, id).await?.map(|view| Admitted { view, is_new: false }).ok_or(NO_SUCH_JOB))
    }

    fn read(
        &self,
        tenant: &str,
        json: &Json,
        defaults: Option<&Defaults>,
        outer_key: Option<String>,
    ) -> Result<(JobRequest, Option<Idempotency>), Invalid> {
        let request: JobRequest = input::read(json)?;
        let own_key = request.idempotency_key.as_deref().map(|key| key.trim().to_owned());
        let agree = own_key.is_none() || outer_key.is_none() || own_key == outer_key;
        require(agree, "idempotency_key", "differs from the Idempotency-Key header; give one of them")?;
        let key = own_key.or(outer_key);
        let key_fits = key.as_ref().is_none_or(|key| (1..=1024).contains(&key.len()));
        require(key_fits, "idempotency_key", "takes 1 to 1,024 bytes")?;
        let fingerprint =
            || [&input::fingerprint(json)[..], defaults.map_or(&[], |defaults| &defaults.fingerprint)].concat();
        let idempotency = key.map(|key| self.store.jobs().idempotency(tenant, &key, &fingerprint()));
        let request = match defaults {
            Some(defaults) => request.over_defaults(defaults.job.clone()),
            None => request,
        };
        Ok((request, idempotency))
    }

    fn prepare(
        &self,
        tenant: &str,
        request: JobRequest,
        presets: &Presets,
        idempotency: Option<Idempotency>,
    ) -> Result<ValidJob, Invalid> {
        let CheckedJob { spec, request, uses_callback } =
            request.admit(&Admission { presets, ..self.admission(&self.tenants.addresses(tenant)) })?;
        let callback = self.new_callback().filter(|_| uses_callback);
        let now = self.clock.now();
        let id = {
            let mut latest = crate::lock(&self.latest_key);
            let id = JobId::after(*latest, now, &mut rand::rng());
            *latest = id.key;
            id
        };
        let warnings = warnings(&request);
        let new = self.store.jobs().new_job(tenant, Job::new(id, spec, callback, now), request, idempotency);
        Ok(ValidJob { new, warnings })
    }

    pub(super) fn admission<'a>(&'a self, addresses: &'a AddressRule) -> Admission<'a> {
        Admission { addresses, presets: &self.presets, has_public_url: self.public_url.is_some() }
    }

    pub(super) fn new_callback(&self) -> Option<Callback> {
        Some(Callback::new(self.public_url.as_ref()?, rand::random()))
    }

    pub(super) async fn check_credential(
        &self,
        tenant: &str,
        name: Option<&str>,
    ) -> Result<Result<(), Invalid>, StoreError> {
        let Some(name) = name else { return Ok(Ok(())) };
        let name = match crate::domain::upstream::check_name(name, "credential") {
            Ok(name) => name,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let is_known = self.store.secrets().credential(tenant, &name).await?.is_some();
        Ok(require(is_known, "credential", UNKNOWN_CREDENTIAL))
    }

    /// The job's own credential, and those of its `notify`.
    async fn check_credentials(
        &self,
        tenant: &str,
        spec: &JobSpec,
        lookups: &mut LookedUp,
    ) -> Result<Result<(), Invalid>, StoreError> {
        if let Some(name) = &spec.credential {
            if !lookups.credentials.contains_key(name) {
                lookups.credentials.insert(name.clone(), self.check_credential(tenant, Some(name)).await?);
            }
            if let Err(invalid) = &lookups.credentials[name] {
                return Ok(Err(invalid.clone()));
            }
        }
        let known = &mut lookups.notify_origins;
        for (index, entry) in spec.notify.iter().enumerate() {
            let Some(name) = &entry.credential else { continue };
            if !known.contains_key(name) {
                let stored = self.store.secrets().credential(tenant, name).await?;
                known.insert(name.clone(), stored.and_then(|stored| Some(Credential::open(&stored).ok()?.origins)));
            }
            let why = match (&known[name], entry.origin(&spec.given_scope())) {
                (None, _) => UNKNOWN_CREDENTIAL.to_owned(),
                (Some(origins), Some(origin)) if !origins.contains(&origin) => {
                    format!("is not for {}; add that to the credential's origins", origin.ascii_serialization())
                }
                _ => continue,
            };
            return Ok(Err(Invalid::new(format!("notify[{index}].credential"), why)));
        }
        Ok(Ok(()))
    }
}

/// Read ahead of the job itself, whose checks cannot wait for the database.
fn file_ids_in(job: &Json) -> Vec<String> {
    let Some(files) = job.get("files") else { return Vec::new() };
    files
        .members()
        .filter_map(|(_, given)| Some(given.get("id").unwrap_or(given).as_str()?.into_owned()))
        .take(MAX_FILES)
        .collect()
}

fn preset_in(job: &Json) -> Option<String> {
    Some(job.get("preset")?.as_str()?.into_owned())
}

fn no_place_in_group(why: NoPlace) -> Invalid {
    let why = match why {
        NoPlace::UnknownGroup => "is not known; declare it first, with PUT /v1/groups/{name}",
        NoPlace::FullGroup => "is full; raise its size, or use another group",
    };
    Invalid::new("group", why)
}
