//! What one bad statement does to those around it.

use super::*;

on_both_databases!(
    a_refused_write_harms_no_other_of_its_batch,
    a_panic_harms_no_other_write_of_its_batch,
    a_wrong_statement_is_no_outage
);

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
