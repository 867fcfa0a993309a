//! The store's verbs, each tried on both databases. No engine runs, so a test decides what happens in which order.

#[allow(dead_code, reason = "the black-box tests use the rest of it")]
#[path = "../../tests/it/harness/postgres.rs"]
mod postgres;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::*;
use crate::base::id::JobId;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::events::feed::{EventFilter, FeedStart, PageSize};
use crate::domain::http::address::AddressRule;
use crate::domain::job::Job;
use crate::domain::keywords::{DeliveryState, State};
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

macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::*;

            #[test]
            fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite://{}/polld.db", folder.path().display());
                block_on(async { super::$name(open(&url).await).await });
            }

            #[test]
            fn postgres() {
                let Some(database) = super::postgres::Database::on_shared_server() else { return };
                block_on(async { super::$name(open(database.url.as_str()).await).await });
            }
        }
    )+};
}

on_both_databases!(
    a_key_registers_one_job,
    a_row_has_one_claim_and_only_its_holder_writes,
    an_ending_is_stored_with_its_event_and_its_webhook_and_erased_with_them,
    an_event_is_stored_once_though_its_write_is_repeated,
    pruning_spares_what_is_active_or_owed,
    a_refused_write_harms_no_other_of_its_batch,
    a_panic_harms_no_other_write_of_its_batch,
    a_plan_goes_with_the_last_job_that_uses_it,
    more_claims_than_one_commit_takes_are_all_freed,
    a_wrong_statement_is_no_outage,
);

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

async fn a_key_registers_one_job(store: Arc<Store>) {
    let jobs = [json!({}), json!({}), json!({"metadata": 1})].map(|fields| new_job(&store, fields, Some("key")));
    let results = register(&store, jobs.into()).await;
    let [(first, Registered::Created), (_, Registered::Repeat(repeated)), (_, Registered::Conflict)] = results[..]
    else {
        panic!("the results are not those of a new job, a repeat and a conflict");
    };
    assert_eq!(repeated, first);
    assert_eq!(claim_all::<StoredJob>(&store, lane(), Claim(1)).await.len(), 1);
    assert!(store.jobs().find("another", first).await.unwrap().is_none());
}

async fn a_row_has_one_claim_and_only_its_holder_writes(store: Arc<Store>) {
    let id = add(&store, json!({})).await;
    assert_eq!(claim_all::<StoredJob>(&store, lane(), Claim(1)).await.len(), 1);
    assert!(claim_all::<StoredJob>(&store, lane(), Claim(2)).await.is_empty());
    store.queue().release(Queue::Jobs, &[(id.key, Claim(1))]).await.unwrap();
    assert_eq!(claim_all::<StoredJob>(&store, lane(), Claim(3)).await.len(), 1);
    for (claim, holds, state_after) in [(1, false, State::Polling), (3, true, State::Canceled)] {
        let write = ending(&store, id, Fence::ReleaseClaim(Claim(claim))).await;
        assert_eq!(JobWrite::run(store.jobs(), &mut [write]).await.unwrap(), [holds]);
        assert_eq!((state(&store, id).await, event_ids(&store).await.len()), (Some(state_after), usize::from(holds)));
    }
}

async fn an_ending_is_stored_with_its_event_and_its_webhook_and_erased_with_them(store: Arc<Store>) {
    let id = add(&store, with_webhook()).await;
    assert_eq!(store.jobs().erase(&[id.key], None).await.unwrap(), 0);
    assert_eq!(cancel(&store, &[id]).await, 1);
    let deliveries = store.events().deliveries(id.key).await.unwrap();
    assert_eq!(event_ids(&store).await, [deliveries[0].delivery.id()]);
    assert_eq!(deliveries[0].state, DeliveryState::Pending);

    assert_eq!(store.jobs().erase(&[id.key], None).await.unwrap(), 1);
    for table in ["jobs", "schedule", "labels", "deliveries", "events"] {
        assert_eq!(store.db.query::<i64>(&format!("SELECT count(*) FROM {table}"), &[]).await.unwrap(), [0], "{table}");
    }
}

async fn an_event_is_stored_once_though_its_write_is_repeated(store: Arc<Store>) {
    let id = add(&store, with_webhook()).await;
    claim_all::<StoredJob>(&store, lane(), Claim(1)).await;
    let mut batch = [ending(&store, id, Fence::KeepClaim(Claim(1))).await];
    batch[0].claim_deliveries(NODE, 0);
    JobWrite::run(store.jobs(), &mut batch).await.unwrap();
    batch[0].note_doubt();
    JobWrite::run(store.jobs(), &mut batch).await.unwrap();
    assert_eq!(event_ids(&store).await.len(), 1);
    // The node never heard that it had the webhook, so its claim has been given back.
    assert_eq!(claim_all::<StoredDelivery>(&store, Lane::new(TENANT, "receiver.test"), Claim(2)).await.len(), 1);
}

async fn pruning_spares_what_is_active_or_owed(store: Arc<Store>) {
    let ids = [add(&store, json!({})).await, add(&store, with_webhook()).await, add(&store, json!({})).await];
    let before = store.db.now();
    cancel(&store, &ids[..2]).await;
    assert_eq!(store.jobs().prune(Time(0), before).await.unwrap(), None);
    store.jobs().prune(Time(0), Time(i64::MAX)).await.unwrap();
    let states = [state(&store, ids[0]).await, state(&store, ids[1]).await, state(&store, ids[2]).await];
    assert_eq!(states, [None, Some(State::Canceled), Some(State::Polling)]);
}

async fn a_refused_write_harms_no_other_of_its_batch(store: Arc<Store>) {
    let ids = [add(&store, json!({})).await, add(&store, json!({})).await, add(&store, json!({})).await];
    claim_all::<StoredJob>(&store, lane(), Claim(1)).await;
    let refused = ids[1].key;
    let refusal = if store.db.is_postgres() {
        format!("ALTER TABLE events ADD CHECK (job_id <> {refused})")
    } else {
        format!(
            "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN new.job_id = {refused} BEGIN SELECT raise(ABORT, 'no'); END"
        )
    };
    script(&store, &refusal).await;
    let mut batch = Vec::new();
    for id in ids {
        batch.push(ending(&store, id, Fence::ReleaseClaim(Claim(1))).await);
    }
    let results = batcher::run_all(store.jobs(), &mut batch).await;
    assert!(matches!(results[..], [Ok(true), Err(StoreError::Rejected(_)), Ok(true)]), "{results:?}");
    assert_eq!((state(&store, ids[1]).await, event_ids(&store).await.len()), (Some(State::Polling), 2));
    assert!(store.is_healthy());
}

/// Adds a node's row, and then panics in mid-transaction if the id is negative.
struct AddNode(i64);

impl Batched for AddNode {
    type Handle = Arc<Store>;
    type Output = ();

    fn bytes(&self) -> usize {
        0
    }

    async fn run(store: &Arc<Store>, batch: &mut [AddNode]) -> Result<Vec<()>> {
        let mut tx = store.db.write().await?;
        for AddNode(id) in &*batch {
            let insert = "INSERT INTO nodes (id, expires_at, key_id, format) VALUES ($1, 0, 0, 3)";
            tx.execute(insert, &[(*id).into()]).await?;
            assert!(*id > 0, "a bug");
        }
        tx.commit().await.map(|()| vec![(); batch.len()])
    }
}

async fn a_panic_harms_no_other_write_of_its_batch(store: Arc<Store>) {
    let results = batcher::run_all(&store, &mut [AddNode(1), AddNode(-2), AddNode(3)]).await;
    assert!(matches!(results[..], [Ok(()), Err(StoreError::Rejected(_)), Ok(())]), "{results:?}");
    assert_eq!(store.db.query::<i64>("SELECT id FROM nodes ORDER BY id", &[]).await.unwrap(), [1, 3]);
}

async fn a_plan_goes_with_the_last_job_that_uses_it(store: Arc<Store>) {
    let own = |name: &str| json!({"vars": {"name": name}, "submit": {"url": "https://vendor.test/", "json": name}});
    let [first, second, other] =
        [add(&store, own("a")).await, add(&store, own("b")).await, add(&store, json!({"cookies": true})).await];
    let counts = async || store.db.query::<i64>("SELECT uses FROM plans ORDER BY uses", &[]).await.unwrap();
    assert_eq!(counts().await, [1, 2]);
    cancel(&store, &[first, second, other]).await;
    for (job, left) in [(first, &[1, 1][..]), (other, &[1]), (second, &[])] {
        store.jobs().erase(&[job.key], None).await.unwrap();
        assert_eq!(counts().await, left);
    }
    assert!(store.db.query::<i64>("SELECT job_id FROM starts", &[]).await.unwrap().is_empty());
}

async fn more_claims_than_one_commit_takes_are_all_freed(store: Arc<Store>) {
    let of_two_nodes = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 12000) \
                        INSERT INTO schedule (id, lane, queued, due_at, node, claim, progress) \
                        SELECT id, 'shop/vendor', 0, 5, 8 + id % 2, 7, $1 FROM n";
    store.db.execute(of_two_nodes, &db::sql::params![&b"sealed"[..]]).await.unwrap();
    let freed = async || store.db.query::<i64>("SELECT count(*) FROM schedule WHERE wake_at = 5", &[]).await.unwrap();
    store.queue().leave(8).await.unwrap();
    assert_eq!(freed().await, [6000]);
    assert!(store.queue().release_claims_of_dead_nodes(NODE).await.unwrap());
    assert_eq!(freed().await, [12000]);
}

async fn a_wrong_statement_is_no_outage(store: Arc<Store>) {
    for wrong in ["UPDATE jobs SET", "UPDATE jobs SET no_such_column = 1"] {
        let error = store.db.execute(wrong, &[]).await.unwrap_err();
        assert!(!error.is_transient() && store.is_healthy(), "{wrong}: {error}");
        let cause = std::error::Error::source(&error).unwrap();
        assert!(cause.is::<sqlx::Error>() || cause.is::<rusqlite::Error>());
    }
    let too_narrow = store.db.query::<i64>("SELECT count(*), count(*) FROM jobs", &[]).await;
    assert!(matches!(too_narrow, Err(StoreError::Rejected(_))));
}
