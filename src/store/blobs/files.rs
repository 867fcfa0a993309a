//! Uploaded files. Each is a row and a sealed blob, whose key is in the row's sealed description.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Blob, BlobStore, BlobWriter, keep, release};
use crate::base::time::Time;
use crate::domain::http::file::FileInfo;
use crate::store::Result;
use crate::store::db::sql::{Rows, Tx, params};

/// Whether the file `f` is named by a job that is active, or that ended at `$2` or later.
const IS_NAMED: &str = "EXISTS (SELECT 1 FROM job_files n CROSS JOIN jobs j WHERE n.file_id = f.id AND j.id = n.job_id \
                        AND (j.finished_at IS NULL OR j.finished_at >= $2))";

#[derive(Serialize, Deserialize)]
struct Description {
    info: FileInfo,
    key: Option<[u8; 32]>,
}

pub struct StoredFile {
    pub info: FileInfo,
    pub blob: Blob,
}

pub enum FileDeletion {
    Deleted,
    NotFound,
    InUse,
}

impl BlobStore {
    /// Makes a file of all that has been written.
    pub async fn add_file(&self, writer: &BlobWriter, info: FileInfo) -> Result<()> {
        let _turn = self.turn_of(writer).await?;
        let (id, Blob { id: blob, key, .. }) = (info.id.clone(), writer.blob);
        let description = self.sealer.seal(&Description { info, key });
        let mut tx = self.db.write().await?;
        if writer.has_row {
            keep(&mut tx, &[(blob, None)]).await?;
        }
        let sql = "INSERT INTO files (id, tenant, uploaded_at, blob_id, description) VALUES ($1, $2, $3, $4, $5)";
        tx.execute(sql, &params![&id, &writer.tenant, self.db.now(), blob, &description]).await?;
        tx.commit().await
    }

    pub async fn file(&self, tenant: &str, id: &str) -> Result<Option<StoredFile>> {
        let sql = "SELECT blob_id, description FROM files WHERE id = $1 AND tenant = $2";
        let row: Option<(i64, Vec<u8>)> = self.db.query_optional(sql, &params![id, tenant]).await?;
        let Some((id, sealed)) = row else { return Ok(None) };
        let Description { info, key } = self.sealer.open(sealed)?;
        Ok(Some(StoredFile { blob: Blob { id, size: info.size, key }, info }))
    }

    pub async fn delete_file(&self, tenant: &str, id: &str) -> Result<FileDeletion> {
        self.delete_file_unless_named_since(tenant, id, Time(i64::MAX)).await
    }

    async fn delete_file_unless_named_since(&self, tenant: &str, id: &str, since: Time) -> Result<FileDeletion> {
        let mut tx = self.db.write().await?;
        // The lock comes first and by itself, so that the next statement sees any job that was registered meanwhile.
        let lock = format!("SELECT blob_id FROM files WHERE id = $1 AND tenant = $2 {}", tx.locking("FOR UPDATE"));
        let Some(blob) = tx.query_optional::<i64>(&lock, &params![id, tenant]).await? else {
            return Ok(FileDeletion::NotFound);
        };
        if tx.exists(&format!("SELECT 1 FROM files f WHERE f.id = $1 AND {IS_NAMED}"), &params![id, since]).await? {
            return Ok(FileDeletion::InUse);
        }
        tx.execute("DELETE FROM files WHERE id = $1", &params![id]).await?;
        release(&mut tx, &Rows::ids([blob])).await?;
        tx.commit().await.map(|()| FileDeletion::Deleted)
    }

    /// Deletes the files that were neither uploaded nor used since `until`.
    pub async fn prune_files(&self, until: Time) -> Result<()> {
        let expired = format!("SELECT tenant, id FROM files f WHERE uploaded_at < $1 AND NOT {IS_NAMED}");
        for (tenant, id) in self.db.query::<(String, String)>(&expired, &params![until, until]).await? {
            self.delete_file_unless_named_since(&tenant, &id, until).await?;
        }
        Ok(())
    }
}

/// Keeps these files from being deleted until the transaction ends. Gives those of them that are still there.
pub async fn lock_ready(tx: &mut Tx<'_>, ids: &[&str]) -> Result<HashSet<String>> {
    let sql = format!("SELECT f.id FROM v CROSS JOIN files f WHERE f.id = v.id {}", tx.locking("FOR SHARE OF f"));
    tx.query_batch(&Rows::new("id", ids.iter().map(|id| params![*id])), &sql).await.map(HashSet::from_iter)
}

/// Notes which job names which file.
pub async fn note_uses(tx: &mut Tx<'_>, uses: &[(i64, &str)]) -> Result<()> {
    let rows = Rows::new("job_id, file_id", uses.iter().map(|(job, file)| params![*job, *file]));
    let sql = "INSERT INTO job_files (job_id, file_id) SELECT * FROM v WHERE true ON CONFLICT DO NOTHING";
    tx.execute_batch(&rows, sql).await.map(drop)
}
