//! The store's verbs, each tried on both databases. No engine runs, so a test decides what happens in which order.

#[allow(dead_code, reason = "the black-box tests use the rest of it")]
#[path = "../../../tests/it/harness/postgres.rs"]
mod postgres;

mod batches;
mod blobs;
mod jobs;
mod queue;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::*;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::events::feed::{EventFilter, FeedStart, PageSize};
use crate::domain::http::address::AddressRule;
use crate::domain::job::Job;
use crate::domain::keywords::State;
use crate::domain::spec::{JobRequest, JobSpec};
use crate::domain::upstream::{Lane, Priority};
use crate::tenants::{self, AccessMode, Tenants};

const TENANT: &str = "shop";
const NODE: i64 = 1;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

fn not_run(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test must run in CI: {reason}");
    eprintln!("NOT RUN: {reason}");
}

pub fn on_sqlite(test: impl AsyncFnOnce(Arc<Store>)) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/polld.db", folder.path().display());
    block_on(async { test(open(&url).await).await });
}

pub fn on_postgres(test: impl AsyncFnOnce(Arc<Store>)) {
    let Some(database) = postgres::Database::on_shared_server() else { return };
    block_on(async { test(open(database.url.as_str()).await).await });
}

macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                $crate::store::tests::on_sqlite(super::$name);
            }

            #[test]
            fn postgres() {
                $crate::store::tests::on_postgres(super::$name);
            }
        }
    )+};
}

pub(crate) use on_both_databases;

async fn open(url: &str) -> Arc<Store> {
    let addresses = AddressRule { local: false, allowed: Vec::new() };
    let tenants =
        tenants::TenantSettings { mode: AccessMode::Gateway, keys: Default::default(), addresses, file: None };
    let settings = StoreSettings {
        url: url.into(),
        keys: SecretKeys { current: Some(SecretKey::generate()), old: Vec::new() },
        timeouts: Timeouts::default(),
        public_url: String::new(),
        min_free_bytes: 0,
        tenants: Arc::new(Tenants::load(tenants).unwrap()),
    };
    Arc::new(Store::open(settings, Clock::default(), Arc::default()).await.unwrap().0)
}

fn lane() -> Lane {
    Lane::new(TENANT, "vendor")
}

fn new_job(store: &Store, mut fields: Value, key: Option<&str>) -> NewJob {
    let idempotency = key.map(|key| store.jobs().idempotency(TENANT, key, fields.to_string().as_bytes()));
    fields["poll"] = json!({"url": "https://vendor.test/job"});
    fields["upstream"] = lane().name().into();
    let mut request: JobRequest = serde_json::from_str(&fields.to_string()).unwrap();
    let spec = JobSpec::compile(&mut request).unwrap();
    let now = store.db.now();
    store.jobs().new_job(
        TENANT,
        Job::new(JobId::after(0, now, &mut rand::rng()), spec, None, now),
        request,
        idempotency,
    )
}

async fn register(store: &Store, jobs: Vec<NewJob>) -> Vec<(JobId, Registered)> {
    let mut batch = [Registration(jobs)];
    let results = Registration::run(store.jobs(), &mut batch).await.unwrap().remove(0);
    batch[0].0.iter().map(|new| new.job.id).zip(results).collect()
}

async fn add(store: &Store, fields: Value) -> JobId {
    register(store, vec![new_job(store, fields, None)]).await[0].0
}

fn with_webhook() -> Value {
    json!({"webhook": {"url": "https://receiver.test/hook"}, "labels": {"team": "a"}})
}

async fn claim_all<T: Claimable>(store: &Store, lane: Lane, claim: Claim) -> Vec<T> {
    let order =
        |priority| ClaimOrder { lane: lane.clone(), priority, count: 100, bytes: usize::MAX, due_by: Time(i64::MAX) };
    let answers = store.queue().claim(&Priority::ALL.map(order), NODE, claim).await.unwrap();
    answers.into_iter().flat_map(|answer| answer.rows).map(|(.., row)| row).collect()
}

/// A worker's write that ends the job.
async fn ending(store: &Store, id: JobId, fence: Fence) -> JobWrite {
    let mut job = store.jobs().load(TENANT, id).await.unwrap().unwrap().job;
    let effects = job.cancel(store.db.now()).ok().flatten().unwrap();
    let messages = store.jobs().read_and_render(TENANT, &job, &effects).await.unwrap();
    store.jobs().job_write(&mut job, effects, messages, &lane(), fence, None, None)
}

async fn cancel(store: &Store, ids: &[JobId]) -> usize {
    let keys: Vec<i64> = ids.iter().map(|id| id.key).collect();
    store.jobs().change(&keys, None, |loaded, _| loaded.job.cancel(store.db.now())).await.unwrap().count
}

async fn state(store: &Store, id: JobId) -> Option<State> {
    store.jobs().find(TENANT, id).await.unwrap().map(|found| found.progress.state())
}

async fn event_ids(store: &Store) -> Vec<String> {
    let size = PageSize { events: 100, bytes: usize::MAX };
    let page = store.events().events(TENANT, FeedStart::Oldest, &EventFilter::default(), size).await.unwrap().unwrap();
    page.events.iter().map(|event| event.id.clone()).collect()
}

async fn script(store: &Store, sql: &str) {
    let mut tx = store.db.write().await.unwrap();
    tx.script(sql).await.unwrap();
    tx.commit().await.unwrap();
}
