//! Storing jobs, reading them back and erasing them.

use super::*;
use crate::domain::http::answer::{Answer, Exchange};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::job::{Inputs, Task};
use crate::domain::keywords::DeliveryState;
use crate::domain::spec::CompiledPlan;
use crate::formats::reply::Reply;

on_both_databases!(
    a_key_registers_one_job,
    an_ending_is_stored_with_its_event_and_its_webhook_and_erased_with_them,
    an_event_is_stored_once_though_its_write_is_repeated,
    pruning_spares_what_is_active_or_owed,
    a_plan_goes_with_the_last_job_that_uses_it,
    jobs_that_have_yet_to_start_share_their_compiled_plan,
    a_pending_reply_is_read_back_and_counted_wherever_it_is_kept,
    a_selection_has_only_its_tenants_jobs_that_match_all_of_it
);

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

async fn jobs_that_have_yet_to_start_share_their_compiled_plan(store: Arc<Store>) {
    for name in ["a", "b"] {
        add(&store, json!({"submit": {"url": format!("https://vendor.test/{name}")}})).await;
    }
    let (reader, mut jobs) = (Batcher::start(store.jobs().clone()), Vec::new());
    for stored in claim_all::<StoredJob>(&store, lane(), Claim(1)).await {
        jobs.push(store.jobs().unseal(&reader, stored, &lane()).await.unwrap().0);
    }
    assert!(std::ptr::eq::<CompiledPlan>(&**jobs[0].spec, &**jobs[1].spec));
    let mut urls: Vec<_> = jobs.iter_mut().map(|job| job.request(Task::Start(0), Time(0)).unwrap().url).collect();
    urls.sort();
    assert_eq!([urls[0].path(), urls[1].path()], ["/a", "/b"]);
}

/// A worker's write of a poll that has got this reply.
async fn record_poll(store: &Store, id: JobId, body: &str) {
    let (mut job, now) = (store.jobs().load(TENANT, id).await.unwrap().unwrap().job, store.db.now());
    let request = job.request(Task::Poll, now).unwrap();
    let reply = Reply::new(http::Method::GET, 200, Default::default(), body.to_owned().into(), request.url.clone());
    let exchange = Exchange::new(&request, now, Ok(Answer::plain(reply.into())));
    let limits = ByteLimits { reply: u64::MAX, parts: u64::MAX };
    let decision =
        job.decide(Task::Poll, &exchange, &mut Inputs { now, rng: &mut rand::rng(), limits, forecast: None });
    let fence = Fence::KeepClaim(Claim(1));
    let write = store.jobs().job_write(&mut job, decision.effects, Vec::new(), &lane(), fence, None, None);
    assert_eq!(JobWrite::run(store.jobs(), &mut [write]).await.unwrap(), [true]);
}

async fn a_pending_reply_is_read_back_and_counted_wherever_it_is_kept(store: Arc<Store>) {
    let id = add(&store, json!({})).await;
    claim_all::<StoredJob>(&store, lane(), Claim(1)).await;
    for size in [500, 5000, 600] {
        let body = json!({"status": "running", "filler": "x".repeat(size)}).to_string();
        record_poll(&store, id, &body).await;
        let shown = store.jobs().view(TENANT, id).await.unwrap().unwrap().response.unwrap();
        assert_eq!(shown.json.unwrap().text(), body);
        assert!(store.blobs().stored_bytes(TENANT).await.unwrap() >= body.len() as u64, "{size}");
    }
    assert_eq!(store.jobs().history(TENANT, id).await.unwrap().unwrap().len(), 3);
    assert_eq!(store.blobs().stored_bytes("another").await.unwrap(), 0);
}

async fn a_selection_has_only_its_tenants_jobs_that_match_all_of_it(store: Arc<Store>) {
    let mut ids = Vec::new();
    for team in ["a", "a", "b"] {
        ids.push(add(&store, json!({"labels": {"team": team}})).await);
    }
    cancel(&store, &ids[1..]).await;
    let team = || vec!["team:a".parse().unwrap()];
    for (tenant, labels, states, expected) in [
        (TENANT, team(), vec![], &ids[..2]),
        (TENANT, vec![], vec![State::Canceled], &ids[1..]),
        (TENANT, team(), vec![State::Canceled], &ids[1..2]),
        ("another", vec![], vec![], &[]),
    ] {
        let selection = Selection { tenant, filter: &Filter { labels, states, ..Filter::default() } };
        let mut newest_first: Vec<_> = expected.iter().map(|id| id.key).collect();
        newest_first.sort_by(|one, other| other.cmp(one));
        assert_eq!(store.search().list_keys(selection, i64::MAX, 10).await.unwrap(), newest_first);
        let counts = store.search().count_by_state(Some(selection)).await.unwrap();
        assert_eq!(counts.iter().map(|(_, count)| *count as usize).sum::<usize>(), expected.len());
    }
}
