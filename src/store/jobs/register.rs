//! Storing new jobs.

use std::collections::{HashMap, HashSet};

use super::JobStore;
use super::specs::{self, NewSpec};
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::domain::job::Job;
use crate::domain::spec::{JobRequest, PublicSpec};
use crate::domain::upstream::{Lane, Priority};
use crate::store::blobs::files;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::events::groups::{self, NoPlace};
use crate::store::upstreams::state::capped;
use crate::store::{Batched, Notice, Result, to_json};

pub struct NewJob {
    pub job: Job,
    lane: Lane,
    shown: String,
    spec: NewSpec,
    labels: Vec<Vec<u8>>,
    remote_id_digest: Vec<u8>,
    /// The key of the group that it names, once that has been found.
    group: Option<i64>,
    idempotency: Option<Idempotency>,
}

impl NewJob {
    fn file_ids(&self) -> impl Iterator<Item = &str> {
        self.job.spec.files.iter().map(|(_, file)| file.id.as_str())
    }
}

/// Digests of an idempotency key, and of the job that came with it.
#[derive(Clone)]
pub struct Idempotency(Vec<u8>, Vec<u8>);

/// The jobs of one request: all are stored, or none.
pub struct Registration(pub Vec<NewJob>);

#[derive(Clone, Copy)]
pub enum Registered {
    Created,
    /// The same job was registered before under its idempotency key.
    Repeat(JobId),
    /// Another job has its idempotency key.
    Conflict,
    NotInGroup(NoPlace),
    OverQuota,
    /// One of its files has just been deleted.
    FileGone,
}

impl JobStore {
    pub fn idempotency(&self, tenant: &str, key: &str, fingerprint: &[u8]) -> Idempotency {
        Idempotency(self.sealer.digest(tenant, key.as_bytes()), self.sealer.digest(tenant, fingerprint))
    }

    /// The job that has both this key and this fingerprint.
    pub async fn registered_as(&self, Idempotency(key, fingerprint): &Idempotency) -> Result<Option<JobId>> {
        let sql = "SELECT id, salt FROM jobs WHERE idempotency = $1 AND fingerprint = $2";
        self.db.query_optional(sql, &params![key, fingerprint]).await
    }

    pub fn new_job(&self, tenant: &str, job: Job, request: JobRequest, idempotency: Option<Idempotency>) -> NewJob {
        NewJob {
            lane: Lane::new(tenant, &job.spec.public.upstream),
            shown: to_json(&job.spec.public),
            spec: NewSpec::new(&self.sealer, tenant, request, &job.spec),
            labels: self.label_digests(tenant, &job.spec.public),
            remote_id_digest: self.search.remote_id_digest(tenant, job.progress.remote_id().as_deref()),
            group: None,
            idempotency,
            job,
        }
    }

    /// Moves a large start to the storage, if there is one.
    pub async fn offload_start(&self, new: &mut NewJob) {
        new.spec.offload_start(&self.blobs, &self.sealer, new.lane.tenant()).await;
    }

    /// For a job that was not stored after all. What this leaves expires.
    pub async fn discard_start(&self, new: &NewJob) {
        if let Some(writer) = &new.spec.start_blob {
            self.blobs.discard(writer).await.ok();
        }
    }

    pub(super) fn label_digests(&self, tenant: &str, shown: &PublicSpec) -> Vec<Vec<u8>> {
        shown.labels.iter().flatten().map(|(name, value)| self.search.label_digest(tenant, name, value)).collect()
    }

    async fn register(&self, mut jobs: Vec<&mut NewJob>) -> Result<Vec<Registered>> {
        let mut tx = self.db.write().await?;
        let named: Vec<_> = jobs.iter().flat_map(|new| new.file_ids()).collect();
        let ready = files::lock_ready(&mut tx, &named).await?;
        let has_files = |new: &NewJob| new.file_ids().all(|id| ready.contains(id));
        let are_whole: Vec<_> = jobs.iter().map(|new| has_files(new)).collect();
        jobs.retain(|new| has_files(new));
        let mut results = self.register_with_files(tx, jobs).await?.into_iter();
        let result =
            |is_whole| if is_whole { results.next().expect("each job has a result") } else { Registered::FileGone };
        Ok(are_whole.into_iter().map(result).collect())
    }

    async fn register_with_files(&self, mut tx: Tx<'_>, mut jobs: Vec<&mut NewJob>) -> Result<Vec<Registered>> {
        find_groups(&mut tx, &mut jobs).await?;
        let refusals = self.fit_quotas(&mut tx, &jobs).await?;
        let mut refusals_in_order = refusals.iter();
        jobs.retain(|_| matches!(refusals_in_order.next(), Some(None)));
        queue_where_limited(&mut tx, &mut jobs).await?;
        let mut results = insert_jobs(&mut tx, &mut jobs).await?;
        join_groups(&mut tx, &jobs, &mut results).await?;
        let mut results_in_order = results.iter();
        jobs.retain(|_| matches!(results_in_order.next(), Some(Registered::Created)));

        let sealed: Vec<_> = jobs.iter().map(|new| self.sealer.seal(&new.job.progress)).collect();
        let rows = jobs.iter().zip(&sealed).map(|(NewJob { job, lane, .. }, progress)| {
            params![job.id.key, &*lane.0, job.priority() as i64, job.progress.is_queued(), job.progress.due(), progress]
        });
        let rows = Rows::new("id, lane, priority, queued, due_at, progress", rows);
        let sql = "INSERT INTO schedule (id, lane, priority, queued, wake_at, due_at, progress) \
                   SELECT id, lane, priority, queued, due_at, due_at, progress FROM v";
        tx.execute_batch(&rows, sql).await?;
        let labels: Vec<_> = jobs.iter().map(|new| (new.job.id.key, &new.labels[..])).collect();
        insert_labels(&mut tx, &labels).await?;
        let uses: Vec<_> = jobs.iter().flat_map(|new| new.file_ids().map(|file| (new.job.id.key, file))).collect();
        files::note_uses(&mut tx, &uses).await?;
        // Last, since other nodes that register jobs of the same plan wait for its row until the commit.
        specs::add(&mut tx, &Vec::from_iter(jobs.iter().map(|new| (new.job.id.key, &new.spec)))).await?;
        tx.commit().await?;

        let mut earliest: HashMap<(&Lane, Priority), Time> = HashMap::new();
        for (new, due) in jobs.iter().filter_map(|new| Some((new, new.job.progress.due()?))) {
            earliest.entry((&new.lane, new.job.priority())).and_modify(|known| *known = due.min(*known)).or_insert(due);
        }
        let due = earliest.into_iter().map(|((lane, priority), due)| Notice::JobDue(lane.clone(), priority, due));
        let queued: HashSet<_> = jobs.iter().filter(|new| new.job.progress.is_queued()).map(|new| &new.lane).collect();
        let queued = queued.into_iter().cloned().map(Notice::Queued);
        self.announcer.announce(due.chain(queued).chain([Notice::Registered(jobs.len())]).collect());
        let mut results = results.into_iter();
        let result = |refusal: Option<_>| refusal.or_else(|| results.next()).expect("each job has a result");
        Ok(refusals.into_iter().map(result).collect())
    }

    /// For each job, why it may not go on to be stored. One whose idempotency key is taken, or which its group refuses,
    /// adds no job, and so takes no place.
    async fn fit_quotas(&self, tx: &mut Tx<'_>, jobs: &[&mut NewJob]) -> Result<Vec<Option<Registered>>> {
        let mut places = self.lock_quotas(tx, jobs.iter().map(|new| new.lane.tenant()).collect()).await?;
        if places.is_unlimited() {
            return Ok(vec![None; jobs.len()]);
        }
        // Groups are read before keys, so that a repeat is known as one if its first has just filled the group.
        let mut groups = groups::read(tx, jobs.iter().filter_map(|new| new.group).collect()).await?;
        let keys = jobs.iter().filter_map(|new| new.idempotency.as_ref()).map(|Idempotency(key, _)| params![key]);
        let sql = "SELECT j.idempotency FROM v CROSS JOIN jobs j WHERE j.idempotency = v.idempotency";
        let mut taken: HashSet<Vec<u8>> =
            tx.query_batch(&Rows::new("idempotency", keys), sql).await?.into_iter().collect();
        let refusal = |new: &&mut NewJob| {
            let key = new.idempotency.as_ref().map(|Idempotency(key, _)| key);
            if key.is_some_and(|key| taken.contains(key)) {
                return None;
            }
            let group = new.group.and_then(|key| groups.get_mut(&key));
            match &group {
                None if new.job.spec.public.group.is_some() => {
                    return Some(Registered::NotInGroup(NoPlace::UnknownGroup));
                }
                Some(group) if group.is_full() => return Some(Registered::NotInGroup(NoPlace::FullGroup)),
                _ if !places.take(new.lane.tenant()) => return Some(Registered::OverQuota),
                _ => {}
            }
            if let Some(group) = group {
                group.join();
            }
            taken.extend(key.cloned());
            None
        };
        Ok(jobs.iter().map(refusal).collect())
    }
}

impl Batched for Registration {
    type Handle = JobStore;
    type Output = Vec<Registered>;

    fn bytes(&self) -> usize {
        self.0.iter().map(|new| 1000 + new.spec.bytes() + new.shown.len()).sum()
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<Vec<Registered>>> {
        let jobs = batch.iter_mut().flat_map(|registration| &mut registration.0).collect();
        let mut results = store.register(jobs).await?.into_iter();
        Ok(batch.iter().map(|registration| results.by_ref().take(registration.0.len()).collect()).collect())
    }
}

async fn queue_where_limited(tx: &mut Tx<'_>, jobs: &mut [&mut NewJob]) -> Result<()> {
    let lanes: HashSet<_> = jobs.iter().filter(|new| new.job.spec.has_submit()).map(|new| new.lane.clone()).collect();
    let capped = capped(tx, &Vec::from_iter(lanes)).await?;
    for new in jobs.iter_mut().filter(|new| capped.contains(&new.lane)) {
        new.job.progress.join_queue();
    }
    Ok(())
}

async fn find_groups(tx: &mut Tx<'_>, jobs: &mut [&mut NewJob]) -> Result<()> {
    let names = jobs.iter().filter_map(|new| Some((new.lane.tenant(), new.job.spec.public.group.as_deref()?)));
    let keys = groups::keys(tx, names.collect()).await?;
    for new in jobs {
        let name = new.job.spec.public.group.clone();
        new.group = name.and_then(|name| keys.get(&(new.lane.tenant().to_owned(), name)).copied());
    }
    Ok(())
}

/// Only the insert shows which jobs are new and need a place, so one that finds none is taken out again.
async fn join_groups(tx: &mut Tx<'_>, jobs: &[&mut NewJob], results: &mut [Registered]) -> Result<()> {
    let created = jobs.iter().zip(&*results).filter(|(_, result)| matches!(result, Registered::Created));
    let joining: Vec<_> = created.map(|(new, _)| new).filter(|new| new.job.spec.public.group.is_some()).collect();
    let places = groups::join(tx, &Vec::from_iter(joining.iter().map(|new| new.group))).await?;
    let refused: HashMap<JobId, NoPlace> =
        joining.iter().zip(places).filter_map(|(new, place)| Some((new.job.id, place.err()?))).collect();
    for (new, result) in jobs.iter().zip(results) {
        // A repeat of a refused job in the same batch is refused with it.
        let id = if let Registered::Repeat(first) = result { *first } else { new.job.id };
        *result = refused.get(&id).map_or(*result, |why| Registered::NotInGroup(*why));
    }
    let refused = Rows::ids(refused.keys().map(|id| id.key));
    tx.execute_batch(&refused, "DELETE FROM jobs WHERE id IN (SELECT id FROM v)").await.map(drop)
}

async fn insert_jobs(tx: &mut Tx<'_>, jobs: &mut [&mut NewJob]) -> Result<Vec<Registered>> {
    const COLUMNS: &str = "id, salt, tenant, upstream, state, deadline_at, idempotency, fingerprint, shown, \
                           plan_digest, inputs, spec_bytes, start_bytes, remote_id, group_name, group_id";
    let insert = format!("INSERT INTO jobs ({COLUMNS}) SELECT * FROM v WHERE true ON CONFLICT DO NOTHING");
    let mut results = vec![Registered::Created; jobs.len()];
    let mut unsettled: Vec<usize> = (0..jobs.len()).collect();
    loop {
        let rows = unsettled.iter().map(|&index| {
            let NewJob { job, lane, shown, spec, idempotency, remote_id_digest, group, .. } = &*jobs[index];
            let (key, fingerprint) =
                idempotency.as_ref().map(|Idempotency(key, fingerprint)| (key, fingerprint)).unzip();
            let (id, state) = (job.id, job.progress.state().as_str());
            params![
                id.key,
                id.salt,
                lane.tenant(),
                lane.name(),
                state,
                job.deadline(),
                key,
                fingerprint,
                shown,
                &spec.plan.digest,
                &spec.inputs,
                spec.bytes_without_start(),
                spec.start_bytes(),
                remote_id_digest,
                job.spec.public.group.as_ref(),
                *group
            ]
        });
        let rows = Rows::new(COLUMNS, rows);
        if tx.execute_batch(&rows, &insert).await? == unsettled.len() as u64 {
            return Ok(results);
        }
        let rows = unsettled.iter().map(|&index| {
            let new = &jobs[index];
            params![index as i64, new.job.id.key, new.idempotency.as_ref().map(|Idempotency(key, _)| key)]
        });
        let rows = Rows::new("number, id, idempotency", rows);
        let holders = "SELECT v.number, j.id, j.salt, j.fingerprint FROM v CROSS JOIN jobs j \
                       WHERE j.id = coalesce((SELECT id FROM jobs WHERE idempotency = v.idempotency), v.id)";
        let mut settled = HashSet::new();
        for (index, holder, its_fingerprint) in
            tx.query_batch::<(usize, JobId, Option<Vec<u8>>)>(&rows, holders).await?
        {
            let new = &jobs[index];
            results[index] = match &new.idempotency {
                _ if holder == new.job.id => Registered::Created,
                Some(Idempotency(_, fingerprint)) if its_fingerprint.as_ref() == Some(fingerprint) => {
                    Registered::Repeat(holder)
                }
                Some(_) if holder.key != new.job.id.key => Registered::Conflict,
                _ => continue,
            };
            settled.insert(index);
        }
        // Another node drew the same keys in the same millisecond.
        unsettled.retain(|index| !settled.contains(index));
        let shift = rand::random_range(1..1 << 18);
        unsettled.iter().for_each(|&index| jobs[index].job.id.key += shift);
    }
}

pub async fn insert_labels(tx: &mut Tx<'_>, labels: &[(i64, &[Vec<u8>])]) -> Result<()> {
    let rows = labels.iter().flat_map(|(key, digests)| digests.iter().map(|digest| params![*key, digest]));
    let rows = Rows::new("job_id, label", rows);
    tx.execute_batch(&rows, "INSERT INTO labels (job_id, label) SELECT * FROM v WHERE true ON CONFLICT DO NOTHING")
        .await?;
    Ok(())
}
