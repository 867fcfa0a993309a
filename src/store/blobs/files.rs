//! Uploaded files, which go in and come out in chunks.
//!
//! A file's row is there from its first byte until its last chunk is erased, so that whatever a crash leaves can be
//! found. Only a row that is `ready` is a file to callers and jobs. Each file is sealed with a key of its own, which is
//! in its sealed row; a change of the secret key therefore rewrites no chunk.

use std::collections::HashSet;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::domain::http::file::FileInfo;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Result, Store, StoreError};

/// An upload that has stored nothing for this long is taken to have died with its node.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// One transaction erases at most this many.
const ERASED_AT_ONCE: i64 = 32;

/// Whether the file `f` is named by a job that is active, or that ended at `$2` or later.
const IS_NAMED: &str = "EXISTS (SELECT 1 FROM job_files n CROSS JOIN jobs j WHERE n.file_id = f.id AND j.id = n.job_id \
                        AND (j.finished_at IS NULL OR j.finished_at >= $2))";

/// What is sealed in the row of a file that is ready.
#[derive(Serialize, Deserialize)]
pub struct StoredFile {
    pub info: FileInfo,
    pub chunks: i64,
    key: [u8; 32],
}

/// A file that is being uploaded.
pub struct FileWriter {
    pub id: String,
    tenant: String,
    chunks: i64,
    key: [u8; 32],
}

pub enum FileDeletion {
    Deleted,
    NotFound,
    InUse,
}

fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key).expect("the key has 32 bytes"))
}

/// The number is unique under the file's own key, and ties each chunk to its place.
fn nonce(number: i64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[4..].copy_from_slice(&number.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn abandoned() -> StoreError {
    StoreError::rejected("the upload stood still for so long that it was erased")
}

impl Store {
    pub async fn begin_file(&self, tenant: &str, id: String) -> Result<FileWriter> {
        let _turn = self.db.upload_turns.take(tenant).await?;
        let sql = "INSERT INTO files (id, tenant, state, changed_at) VALUES ($1, $2, 'uploading', $3)";
        self.db.execute(sql, &params![&id, tenant, self.db.now()]).await?;
        Ok(FileWriter { id, tenant: tenant.to_owned(), chunks: 0, key: rand::random() })
    }

    pub async fn append_to_file(&self, file: &mut FileWriter, mut chunk: Vec<u8>) -> Result<()> {
        let _turn = self.db.upload_turns.take(&file.tenant).await?;
        let sealing = cipher(&file.key).seal_in_place_append_tag(nonce(file.chunks), Aad::empty(), &mut chunk);
        sealing.expect("a chunk is far below the cipher's size limit");
        let mut tx = self.db.write().await?;
        let touch = "UPDATE files SET changed_at = $2 WHERE id = $1 AND state = 'uploading'";
        if tx.execute(touch, &params![&file.id, self.db.now()]).await? == 0 {
            return Err(abandoned());
        }
        let insert = "INSERT INTO file_chunks (file_id, number, data) VALUES ($1, $2, $3)";
        tx.execute(insert, &params![&file.id, file.chunks, &chunk]).await?;
        tx.commit().await?;
        file.chunks += 1;
        Ok(())
    }

    pub async fn finish_file(&self, file: &FileWriter, info: FileInfo) -> Result<()> {
        let _turn = self.db.upload_turns.take(&file.tenant).await?;
        let description = self.sealer.seal(&StoredFile { info, chunks: file.chunks, key: file.key });
        let sql = "UPDATE files SET state = 'ready', description = $2, changed_at = $3 \
                   WHERE id = $1 AND state = 'uploading'";
        let finished = self.db.execute(sql, &params![&file.id, &description, self.db.now()]).await?;
        if finished == 0 { Err(abandoned()) } else { Ok(()) }
    }

    pub async fn abandon_file(&self, file: FileWriter) -> Result<()> {
        let _turn = self.db.upload_turns.take(&file.tenant).await?;
        self.db.execute("UPDATE files SET state = 'erasing' WHERE id = $1", &params![&file.id]).await?;
        self.erase_file(&file.id).await
    }

    pub async fn file(&self, tenant: &str, id: &str) -> Result<Option<StoredFile>> {
        let sql = "SELECT description FROM files WHERE id = $1 AND tenant = $2 AND state = 'ready'";
        self.db.query_optional(sql, &params![id, tenant]).await?.map(|sealed| self.sealer.open(sealed)).transpose()
    }

    pub async fn file_chunk(&self, file: &StoredFile, number: i64) -> Result<Bytes> {
        let sql = "SELECT data FROM file_chunks WHERE file_id = $1 AND number = $2";
        let chunk: Option<Vec<u8>> = self.db.query_optional(sql, &params![&file.info.id, number]).await?;
        let mut chunk = chunk.ok_or_else(|| StoreError::rejected("the file was erased while it was read"))?;
        let opened = cipher(&file.key).open_in_place(nonce(number), Aad::empty(), &mut chunk);
        let length = opened.map_err(|_| StoreError::rejected("a chunk of the file is damaged"))?.len();
        chunk.truncate(length);
        Ok(chunk.into())
    }

    pub async fn delete_file(&self, tenant: &str, id: &str) -> Result<FileDeletion> {
        self.delete_file_unless_named_since(tenant, id, Time(i64::MAX)).await
    }

    async fn delete_file_unless_named_since(&self, tenant: &str, id: &str, since: Time) -> Result<FileDeletion> {
        let mut tx = self.db.write().await?;
        // The lock comes first and by itself, so that the next statement sees any job that was registered meanwhile.
        let lock = "UPDATE files SET state = 'erasing' WHERE id = $1 AND tenant = $2 AND state = 'ready'";
        if tx.execute(lock, &params![id, tenant]).await? == 0 {
            return Ok(FileDeletion::NotFound);
        }
        if tx.exists(&format!("SELECT 1 FROM files f WHERE f.id = $1 AND {IS_NAMED}"), &params![id, since]).await? {
            return Ok(FileDeletion::InUse);
        }
        tx.commit().await?;
        self.erase_file(id).await?;
        Ok(FileDeletion::Deleted)
    }

    /// Erases the files that were neither uploaded nor used since `until`, and what crashes have left of others.
    pub async fn prune_files(&self, until: Time) -> Result<()> {
        let expired = format!("SELECT tenant, id FROM files f WHERE state = $1 AND changed_at < $2 AND NOT {IS_NAMED}");
        for (tenant, id) in self.db.query::<(String, String)>(&expired, &params!["ready", until]).await? {
            self.delete_file_unless_named_since(&tenant, &id, until).await?;
        }
        let long_ago = self.db.now().plus(-ABANDONED_AFTER.as_secs_f64());
        let left_over = "SELECT id FROM files WHERE state = 'erasing' OR (state = 'uploading' AND changed_at < $1)";
        for id in self.db.query::<String>(left_over, &params![long_ago]).await? {
            let mark = "UPDATE files SET state = 'erasing' WHERE id = $1 AND state <> 'ready'";
            if self.db.execute(mark, &params![&id]).await? > 0 {
                self.erase_file(&id).await?;
            }
        }
        Ok(())
    }

    /// The file must be marked as `erasing`.
    async fn erase_file(&self, id: &str) -> Result<()> {
        let some_chunks = "DELETE FROM file_chunks WHERE file_id = $1 \
                           AND number < (SELECT min(number) FROM file_chunks WHERE file_id = $1) + $2";
        while self.db.execute(some_chunks, &params![id, ERASED_AT_ONCE]).await? > 0 {}
        // Another node may be erasing the same file, and not be done yet.
        let row = "DELETE FROM files WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM file_chunks WHERE file_id = $1)";
        self.db.execute(row, &params![id]).await.map(drop)
    }
}

/// Keeps these files from being deleted until the transaction ends. Gives those of them that are still there.
pub async fn lock_ready(tx: &mut Tx<'_>, ids: &[&str]) -> Result<HashSet<String>> {
    let locking = tx.locking("FOR SHARE OF f");
    let sql = format!("SELECT f.id FROM v CROSS JOIN files f WHERE f.id = v.id AND f.state = 'ready' {locking}");
    tx.query_batch(&Rows::new("id", ids.iter().map(|id| params![*id])), &sql).await.map(HashSet::from_iter)
}

/// Notes which job names which file.
pub async fn note_uses(tx: &mut Tx<'_>, uses: &[(i64, &str)]) -> Result<()> {
    let rows = Rows::new("job_id, file_id", uses.iter().map(|(job, file)| params![*job, *file]));
    let sql = "INSERT INTO job_files (job_id, file_id) SELECT * FROM v WHERE true ON CONFLICT DO NOTHING";
    tx.execute_batch(&rows, sql).await.map(drop)
}
