//! Erasing the blobs that have been released or have expired, and the objects that no row names.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::objects::unreachable_storage;
use super::{BlobStore, RELEASED};
use crate::store::Result;
use crate::store::db::sql::{Rows, params};

const BLOBS_AT_ONCE: i64 = 100;
/// One transaction erases at most this many, so that it never holds the writer up for long.
const CHUNKS_AT_ONCE: i64 = 32;
const REQUESTS_AT_ONCE: usize = 8;
const LOOKUPS_AT_ONCE: usize = 1000;
/// A younger object may be about to get its row.
const ORPHANED_AFTER: Duration = Duration::from_secs(24 * 3600);

impl BlobStore {
    pub async fn erase_released(&self) -> Result<()> {
        self.release_expired().await?;
        let next = format!("SELECT id FROM blobs WHERE erase_at = 0 AND id >= $1 ORDER BY id LIMIT {BLOBS_AT_ONCE}");
        let (mut from, mut outcome) = (i64::MIN, Ok(()));
        loop {
            let blobs: Vec<i64> = self.db.query(&next, &params![from]).await?;
            let Some(last) = blobs.last() else { return outcome };
            self.erase_chunks(&blobs).await?;
            // While the storage is away, what is in the database is still erased.
            if outcome.is_ok() {
                outcome = self.erase_objects_and_rows(&blobs).await;
            }
            let Some(after) = last.checked_add(1) else { return outcome };
            from = after;
        }
    }

    async fn release_expired(&self) -> Result<()> {
        let (expired, now) = ("erase_at > 0 AND erase_at <= $1", params![self.db.now()]);
        // Most passes find nothing, and need not hold up the writer to learn that.
        if !self.db.query::<i64>(&format!("SELECT id FROM blobs WHERE {expired} LIMIT 1"), &now).await?.is_empty() {
            self.db.execute(&format!("UPDATE blobs SET {RELEASED} WHERE {expired}"), &now).await?;
        }
        Ok(())
    }

    async fn erase_chunks(&self, blobs: &[i64]) -> Result<()> {
        let sql = format!(
            "DELETE FROM blob_chunks WHERE (blob_id, number) IN \
             (SELECT c.blob_id, c.number FROM v CROSS JOIN blob_chunks c WHERE c.blob_id = v.id LIMIT {CHUNKS_AT_ONCE})"
        );
        let blobs = Rows::ids(blobs.iter().copied());
        loop {
            let mut tx = self.db.write().await?;
            let erased = tx.execute_batch(&blobs, &sql).await?;
            tx.commit().await?;
            if erased < CHUNKS_AT_ONCE as u64 {
                return Ok(());
            }
        }
    }

    async fn erase_objects_and_rows(&self, blobs: &[i64]) -> Result<()> {
        if let Some(space) = self.objects.space.get() {
            let erase = |blob: i64| async move { space.storage.delete_group(&space.group(blob)).await };
            let erasing = stream::iter(blobs.to_vec()).map(Ok).try_for_each_concurrent(REQUESTS_AT_ONCE, erase);
            erasing.await.map_err(unreachable_storage)?;
            // A volume that is away looks just like one that has no such objects.
            if !space.storage.has(&space.marker()).await.map_err(unreachable_storage)? {
                return Err(unreachable_storage(std::io::Error::other(format!("{} is missing", space.marker()))));
            }
        }
        // Another node may be erasing the same blob, and not be done with its chunks.
        let sql = "DELETE FROM blobs WHERE id IN (SELECT id FROM v) \
                   AND NOT EXISTS (SELECT 1 FROM blob_chunks WHERE blob_id = blobs.id)";
        let mut tx = self.db.write().await?;
        tx.execute_batch(&Rows::ids(blobs.iter().copied()), sql).await?;
        tx.commit().await
    }

    /// Lists the whole storage. A crash between an object and its row leaves an orphan, as does a restored database.
    pub async fn erase_orphans(&self) -> Result<()> {
        let Some(space) = self.objects.space.get() else { return Ok(()) };
        let long_ago = SystemTime::now() - ORPHANED_AFTER;
        let mut batches = space.storage.list(&space.root).chunks(LOOKUPS_AT_ONCE);
        while let Some(batch) = batches.next().await {
            let mut old = Vec::new();
            for listed in batch {
                let listed = listed.map_err(unreachable_storage)?;
                let object = space.object_named(&listed.name).filter(|_| listed.written_at < long_ago);
                old.extend(object.map(|object| (object, listed.name)));
            }
            let objects: Vec<i64> = old.iter().map(|(object, _)| *object).collect();
            let orphans = self.unnamed_objects(&objects).await?;
            for (object, name) in old {
                if orphans.contains(&object) {
                    space.storage.delete(&name).await.map_err(unreachable_storage)?;
                }
            }
        }
        Ok(())
    }

    /// Those of the objects that no chunk names.
    pub(super) async fn unnamed_objects(&self, objects: &[i64]) -> Result<HashSet<i64>> {
        let sql = "SELECT id FROM v WHERE NOT EXISTS (SELECT 1 FROM blob_chunks c WHERE c.object = v.id)";
        let mut tx = self.db.read().await?;
        let unnamed = tx.query_batch::<i64>(&Rows::ids(objects.iter().copied()), sql).await?;
        tx.commit().await.map(|()| unnamed.into_iter().collect())
    }
}
