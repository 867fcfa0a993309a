//! Checking callers' jobs, and then storing them or playing them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use url::Origin;

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::JobId;
use crate::base::trace::TraceParent;
use crate::domain::credential::Credential;
use crate::domain::http::address::AddressRule;
use crate::domain::input::{self, Invalid, require};
use crate::domain::job::Job;
use crate::domain::job::callback::Callback;
use crate::domain::preview::{self, Preview, PreviewRequest, Script};
use crate::domain::spec::{Admission, CheckedJob, JobRequest, JobSpec, MAX_FILES, Presets, Warning, warnings};
use crate::domain::view::JobView;
use crate::expression::with_one_budget;
use crate::formats::json::Json;
use crate::store::{Idempotency, NewJob, NoPlace, Registered, Registration, StoreError};
use crate::tenants::{Permission, Principal};
use crate::threads::run_job_code;

const UNKNOWN_CREDENTIAL: &str = "is not known; store it first, with PUT /v1/credentials/{name}";
/// A preview of costly expressions stops early, as one of many steps does.
const PREVIEW_TIME: Duration = Duration::from_secs(5);
const MAX_DEFAULTS_BYTES: usize = 16 << 20;

pub struct Admitted {
    pub id: JobId,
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
        let (mut checks, mut valid, mut credentials) = (Vec::new(), Vec::with_capacity(jobs.len()), HashMap::new());
        let exceeded_quota = self.exceeded_storage_quota(tenant).await;
        let mut notify_origins = HashMap::new();
        let mut files = Vec::new();
        let mut saved_presets: HashMap<String, Option<Presets>> = HashMap::new();
        if let Some(defaults) = defaults {
            self.find_files(tenant, &defaults.file_ids, &mut files).await?;
        }
        for (json, key) in jobs {
            self.find_files(tenant, &file_ids_in(&json), &mut files).await?;
            let preset = preset_in(&json).or_else(|| defaults?.job.preset.clone());
            if let Some(name) = preset.as_ref().filter(|name| !saved_presets.contains_key(*name)) {
                saved_presets.insert(name.clone(), self.saved_presets_for(tenant, name).await?);
            }
            let presets = preset.and_then(|name| saved_presets[&name].as_ref()).unwrap_or(&self.presets);
            let check = || match self.read(tenant, &json, defaults, key.clone()) {
                Ok((mut request, idempotency)) => {
                    request.attach_files(&files);
                    (idempotency.clone(), self.prepare(tenant, request, presets, idempotency))
                }
                Err(invalid) => (None, Err(invalid)),
            };
            let (idempotency, mut job) =
                run_job_code(tenant, json.bytes().len() + defaults.map_or(0, |defaults| defaults.bytes), check).await;
            tokio::task::coop::consume_budget().await;
            if let Some(name) = job.as_ref().ok().and_then(|(new, _)| new.job.spec.credential.clone()) {
                if !credentials.contains_key(&name) {
                    credentials.insert(name.clone(), self.check_credential(tenant, Some(&name)).await?);
                }
                job = credentials[&name].clone().and(job);
            }
            if let Ok((new, _)) = &job {
                job = self.check_notify_credentials(tenant, &new.job.spec, &mut notify_origins).await?.and(job);
            }
            let mut job = match (job, exceeded_quota) {
                (Ok(_), Some(quota)) => Err(self.refuse_over_storage_quota(tenant, quota)),
                (job, _) => job.map_err(Error::from),
            };
            if let Ok((new, _)) = &mut job {
                new.job.progress.trace_parent = trace_parent;
                self.store.jobs().offload_start(new).await;
            }
            let job = job.map(|(new, warnings)| {
                valid.push(new);
                warnings
            });
            checks.push(job.map_err(|refusal| (refusal, idempotency)));
        }
        let (Registration(valid), outcomes) = match valid.is_empty() {
            true => (Registration(valid), Ok(Vec::new())),
            false => self.registrar.run(Registration(valid)).await,
        };
        let outcomes = outcomes?;
        for (new, outcome) in valid.iter().zip(&outcomes) {
            if !matches!(outcome, Registered::Created) {
                self.store.jobs().discard_start(new).await;
            }
        }
        let (mut stored, mut results) = (valid.into_iter().zip(outcomes), Vec::new());
        for check in checks {
            let warnings = check.as_ref().ok().cloned().flatten();
            results.push(match check.map(|_| stored.next().expect("each valid job has an outcome")) {
                Err((refusal, None)) => Err(refusal),
                // It may have been valid when it first came, before its credential, its network or its room was gone.
                Err((refusal, Some(idempotency))) => match self.store.jobs().registered_as(&idempotency).await? {
                    Some(id) => self.repeat(tenant, id).await?,
                    None => Err(refusal),
                },
                Ok((_, Registered::Conflict)) => Err(Error::IdempotencyConflict),
                Ok((_, Registered::OverQuota)) => Err(self.refuse_over_quota(tenant)),
                Ok((_, Registered::NotInGroup(why))) => Err(no_place_in_group(why).into()),
                Ok((_, Registered::FileGone)) => {
                    Err(Invalid::new("files", "names a file that has just been deleted").into())
                }
                Ok((_, Registered::Repeat(id))) => self.repeat(tenant, id).await?,
                Ok((NewJob { job, .. }, Registered::Created)) => {
                    let view = JobView::new(job.id, job.spec.public.clone(), &job.progress, self.clock.now());
                    Ok(Admitted { id: job.id, view: JobView { warnings, ..view }, is_new: true })
                }
            });
        }
        Ok(results)
    }

    async fn repeat(&self, tenant: &str, id: JobId) -> Result<Result<Admitted, Error>, StoreError> {
        Ok(self.view(tenant, id).await?.map(|view| Admitted { id, view, is_new: false }).ok_or(NO_SUCH_JOB))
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
        Ok((
            if let Some(defaults) = defaults { request.over_defaults(defaults.job.clone()) } else { request },
            idempotency,
        ))
    }

    fn prepare(
        &self,
        tenant: &str,
        request: JobRequest,
        presets: &Presets,
        idempotency: Option<Idempotency>,
    ) -> Result<(NewJob, Option<Vec<Warning>>), Invalid> {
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
        Ok((self.store.jobs().new_job(tenant, Job::new(id, spec, callback, now), request, idempotency), warnings))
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

    /// `known` remembers the origins of each credential that has been looked up, or that there is no such credential.
    async fn check_notify_credentials(
        &self,
        tenant: &str,
        spec: &JobSpec,
        known: &mut HashMap<String, Option<Vec<Origin>>>,
    ) -> Result<Result<(), Invalid>, StoreError> {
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

    pub async fn preview(&self, caller: &Principal, mut request: PreviewRequest) -> Result<Preview, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        self.attach_files(tenant, &mut request.job).await?;
        let masked = match &request.job.preset {
            Some(name) => self.masked_presets_for(caller, name).await?,
            None => None,
        };
        let (presets, addresses) = (masked.as_ref().unwrap_or(&self.presets), self.tenants.addresses(tenant));
        let _permit = self.previews.acquire().await;
        let in_job = |invalid: Invalid| invalid.within("job");
        let admit = || with_one_budget(|| request.job.admit(&Admission { presets, ..self.admission(&addresses) }));
        let CheckedJob { spec, request: admitted, uses_callback } =
            tokio::task::block_in_place(admit).map_err(in_job)?;
        self.check_credential(tenant, spec.credential.as_deref()).await?.map_err(in_job)?;
        tokio::task::block_in_place(|| {
            let (now, began, rng) = (self.clock.now(), Instant::now(), &mut rand::rng());
            let job = Job::new(JobId::after(0, now, rng), spec, self.new_callback().filter(|_| uses_callback), now);
            let script = Script::new(request.replies, &request.durations.unwrap_or_default())?;
            let played = preview::play(job, script, self.limits, now, rng, || began.elapsed() < PREVIEW_TIME);
            Ok(Preview { warnings: warnings(&admitted), ..played })
        })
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
