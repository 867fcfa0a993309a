//! The checks of a node's start: that it can write its storage, and that this is the one its database refers to.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::BlobStore;
use super::objects::Space;
use crate::base::time::Time;
use crate::storage::Storage;
use crate::store::db::sql::params;
use crate::store::{OpenError, Result};

/// A node that has checked its storage this lately may be running, though it has no lease yet.
const START_TIME: Duration = Duration::from_secs(15);
const MARKER_TEXT: &[u8] =
    b"The objects beside this one belong to a polld database. Back them up and move them with it.\n";

/// The storage that the database names.
struct Agreed {
    id: i64,
    url: String,
    /// Whether it has chunks, or another node may put some there.
    is_in_use: bool,
}

impl BlobStore {
    /// For a node that has no storage.
    pub async fn check_no_storage_is_needed(&self) -> Result<(), OpenError> {
        match self.agreed_storage().await?.filter(|agreed| agreed.is_in_use) {
            Some(Agreed { url, .. }) => Err(OpenError(format!(
                "this database keeps parts and files in {url}; start polld with --storage-url, as its other nodes are"
            ))),
            None => Ok(()),
        }
    }

    /// From now on large blobs go to this storage. `url` is what the operator calls it.
    pub async fn attach(&self, url: &str, mut storage: Storage) -> Result<(), OpenError> {
        let unwritable = |error: io::Error| OpenError(format!("--storage-url {url} cannot be written: {error}"));
        let space = loop {
            let agreed = self.agreed_storage().await?;
            if let Some(agreed) = &agreed {
                let space = Space::new(storage, agreed.id);
                if space.storage.has(&space.marker()).await.map_err(unwritable)? {
                    space.try_writing().await.map_err(unwritable)?;
                    if self.agree_on(agreed.id, url, Some(agreed.id)).await? {
                        break space;
                    }
                } else if agreed.is_in_use {
                    return Err(OpenError(format!(
                        "--storage-url {url} lacks {}, so it is not the storage that this database uses, last seen at \
                         {}; give every node the same storage, or copy all of that one here",
                        space.marker(),
                        agreed.url
                    )));
                }
                storage = space.storage;
            }
            let id = rand::random();
            let space = Space::new(storage, id);
            space.storage.put(&space.marker(), Bytes::from_static(MARKER_TEXT)).await.map_err(unwritable)?;
            space.try_writing().await.map_err(unwritable)?;
            if self.agree_on(id, url, agreed.map(|agreed| agreed.id)).await? {
                break space;
            }
            // Another node that starts just now was first.
            space.storage.delete(&space.marker()).await.ok();
            storage = space.storage;
        };
        self.objects.space.set(space).map_err(|_| OpenError("there is a storage already".into()))
    }

    async fn agreed_storage(&self) -> Result<Option<Agreed>> {
        let mut tx = self.db.read().await?;
        let row: Option<(i64, String, Time)> =
            tx.query_optional("SELECT id, url, checked_at FROM storage", &[]).await?;
        let Some((id, url, checked_at)) = row else { return tx.commit().await.map(|()| None) };
        let now = self.db.now();
        let has_peers = tx.is_shared()
            && (checked_at + START_TIME > now
                || tx.exists("SELECT 1 FROM nodes WHERE expires_at > $1", &params![now]).await?);
        let has_chunks = tx.exists("SELECT 1 FROM blob_chunks WHERE object IS NOT NULL LIMIT 1", &[]).await?;
        tx.commit().await.map(|()| Some(Agreed { id, url, is_in_use: has_peers || has_chunks }))
    }

    /// False if the database no longer names the storage `replaced`.
    async fn agree_on(&self, id: i64, url: &str, replaced: Option<i64>) -> Result<bool> {
        let sql = "INSERT INTO storage (only_row, id, url, checked_at) VALUES (1, $1, $2, $3) ON CONFLICT (only_row) \
                   DO UPDATE SET id = excluded.id, url = excluded.url, checked_at = excluded.checked_at \
                   WHERE storage.id = $4";
        Ok(self.db.execute(sql, &params![id, url, self.db.now(), replaced]).await? > 0)
    }
}
