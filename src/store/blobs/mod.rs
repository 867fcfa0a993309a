//! Bytes that are too many to hold in memory: large parts, uploaded files and large start bodies.
//!
//! A blob is a row and a run of chunks. Each chunk is a row too, whose bytes are in it or in an object of the operator's
//! storage. Four rules make a crash at any moment harmless:
//!
//! 1. A blob has its row before its first object, so that all of its objects can be found.
//! 2. An object is whole before a chunk's row names it, and is never written again.
//! 3. Whatever names a blob calls [`keep`] in the same transaction. An upload that nothing keeps expires.
//! 4. Whatever stops naming it calls [`release`]. The blob is then erased in the background: chunks, objects, row.

mod attach;
mod collect;
mod downloads;
pub mod ended_parts;
pub mod files;
mod objects;
pub mod parts;
mod read;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

pub use self::downloads::{Speed, downloading, release_unfinished};
use self::objects::Objects;
pub use self::read::Chunk;
pub use self::write::BlobWriter;
use crate::store::Result;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::db::transactions::{Access, Db};

/// Bytes up to this many stay in the database, even where there is a storage.
pub const SMALL_BYTES: usize = 256 * 1024;

/// The condition that a row of `blobs` is not being erased.
const IS_LIVE: &str = "coalesce(blobs.erase_at, 1) > 0";
/// The assignments that hand a row of `blobs` over for erasing.
const RELEASED: &str = "erase_at = 0, job_id = NULL, download = NULL, speed = NULL, checkpoint = NULL";

/// All that is needed to read a blob. One with a key may be stored only inside a sealed value.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blob {
    pub id: i64,
    pub size: u64,
    /// Each sealed blob has a key of its own, so a change of the secret key rewrites no chunk.
    key: Option<[u8; 32]>,
}

impl Blob {
    /// The cipher and the nonce of that chunk. Its number is unique under the key, and ties it to its place.
    fn seal_of(&self, number: i64) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&AES_256_GCM_SIV, &self.key?).expect("the key has 32 bytes");
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&number.to_be_bytes());
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce)))
    }
}

/// Cheap to clone, for reads and writes that outlast their caller.
#[derive(Clone)]
pub struct BlobStore {
    db: Arc<Db>,
    sealer: Arc<Sealer>,
    objects: Arc<Objects>,
}

impl BlobStore {
    /// Downloads wait while the disk of `database_file`, or of the storage, has less than `min_free_bytes` free.
    pub(super) fn new(
        db: Arc<Db>,
        sealer: Arc<Sealer>,
        database_file: Option<PathBuf>,
        min_free_bytes: u64,
    ) -> BlobStore {
        let database_folder = database_file.and_then(|file| Some(file.parent()?.into()));
        BlobStore { db, sealer, objects: Arc::new(Objects::new(database_folder, min_free_bytes)) }
    }

    /// The bytes of the tenant's results, parts, files and start bodies. It reads a row for each of its jobs.
    pub async fn stored_bytes(&self, tenant: &str) -> Result<u64> {
        let of_jobs = |table: &str, job: &str, column: &str| {
            format!(
                "(SELECT coalesce(sum(length(t.{column})), 0) FROM jobs j CROSS JOIN {table} t \
                 WHERE j.tenant = $1 AND t.{job} = j.id)"
            )
        };
        let sizes = [
            format!("(SELECT coalesce(sum(size), 0) FROM blobs WHERE tenant = $1 AND {IS_LIVE})"),
            of_jobs("parts", "job_id", "tail"),
            of_jobs("replies", "job_id", "body"),
            of_jobs("replies", "job_id", "sealed_body"),
            of_jobs("schedule", "id", "reply_body"),
            of_jobs("starts", "job_id", "sealed"),
        ];
        let sql = format!("SELECT CAST({} AS bigint)", sizes.join(" + "));
        Ok(self.db.query_as::<i64>(Access::Search, &sql, &params![tenant]).await?.pop().unwrap_or(0) as u64)
    }
}

/// Keeps each blob until it is released, or its job is erased. It fails if one has expired.
pub async fn keep(tx: &mut Tx<'_>, blobs_and_jobs: &[(i64, Option<i64>)]) -> Result<()> {
    let rows = Rows::new("id, job_id", blobs_and_jobs.iter().map(|(blob, job)| params![*blob, *job]));
    let sql = format!(
        "UPDATE blobs SET job_id = v.job_id, erase_at = NULL, download = NULL, speed = NULL, checkpoint = NULL \
         FROM v WHERE blobs.id = v.id AND {IS_LIVE}"
    );
    let are_all_kept = tx.execute_batch(&rows, &sql).await? == blobs_and_jobs.len() as u64;
    are_all_kept.then_some(()).ok_or_else(write::abandoned)
}

pub async fn release(tx: &mut Tx<'_>, blobs: &Rows<'_>) -> Result<()> {
    tx.execute_batch(blobs, &format!("UPDATE blobs SET {RELEASED} WHERE id IN (SELECT id FROM v)")).await.map(drop)
}

pub async fn release_of_jobs(tx: &mut Tx<'_>, jobs: &Rows<'_>) -> Result<()> {
    tx.execute_batch(jobs, &format!("UPDATE blobs SET {RELEASED} WHERE job_id IN (SELECT id FROM v)")).await.map(drop)
}
