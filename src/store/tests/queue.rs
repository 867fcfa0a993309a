//! Claims, and the nodes that hold them.

use super::*;

on_both_databases!(
    a_row_has_one_claim_and_only_its_holder_writes,
    a_claim_takes_the_earliest_rows_and_tells_of_the_next,
    a_row_is_read_again_only_under_its_claim,
    a_node_keeps_its_claims_for_as_long_as_its_row,
    more_claims_than_one_commit_takes_are_all_freed
);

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

async fn a_claim_takes_the_earliest_rows_and_tells_of_the_next(store: Arc<Store>) {
    let mut ids = Vec::new();
    for delay in [300, 100, 200, 9000] {
        ids.push(add(&store, json!({"strategy": {"initial_delay": delay, "max_wait": null}})).await);
    }
    let priority = store.jobs().load(TENANT, ids[0]).await.unwrap().unwrap().job.priority();
    let now = store.db.now();
    for (claim, taken, next_within) in [(1, vec![ids[1].key, ids[2].key], 300.0), (2, vec![ids[0].key], 9000.0)] {
        let order = ClaimOrder { lane: lane(), priority, count: 2, bytes: usize::MAX, due_by: now.plus(1000.0) };
        let claimed = store.queue().claim::<StoredJob>(&[order], NODE, Claim(claim)).await.unwrap().remove(0);
        assert_eq!(claimed.rows.iter().map(|(key, ..)| *key).collect::<Vec<_>>(), taken);
        assert!(claimed.next_due.is_some_and(|due| due > now && due <= now.plus(next_within + 1.0)));
    }
}

async fn a_row_is_read_again_only_under_its_claim(store: Arc<Store>) {
    let id = add(&store, json!({})).await;
    claim_all::<StoredJob>(&store, lane(), Claim(1)).await;
    let is_read = async |claim| {
        store.queue().read_claimed::<StoredJob>(&[(id.key, claim)]).await.unwrap().contains_key(&(id.key, claim))
    };
    assert!(is_read(Claim(1)).await && !is_read(Claim(2)).await);
    cancel(&store, &[id]).await;
    assert!(!is_read(Claim(1)).await);
}

async fn a_node_keeps_its_claims_for_as_long_as_its_row(store: Arc<Store>) {
    let (queue, other, hour) = (store.queue(), NODE + 1, std::time::Duration::from_secs(3600));
    add(&store, json!({})).await;
    assert!(!queue.heartbeat(NODE, hour).await.unwrap().has_peers);
    claim_all::<StoredJob>(&store, lane(), Claim(1)).await;
    assert!(queue.heartbeat(other, hour).await.unwrap().has_peers);
    assert!(!queue.release_claims_of_dead_nodes(other).await.unwrap());

    script(&store, &format!("UPDATE nodes SET expires_at = 0 WHERE id = {NODE}")).await;
    assert!(queue.release_claims_of_dead_nodes(other).await.unwrap());
    assert!(!queue.heartbeat(NODE, hour).await.unwrap().was_known);
    assert_eq!(claim_all::<StoredJob>(&store, lane(), Claim(2)).await.len(), 1);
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
