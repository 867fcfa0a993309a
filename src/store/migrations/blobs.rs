//! Moves the chunks of parts and of files into blobs, and gives each part its SHA-256.
//!
//! Each page deletes what it has copied, so the database can use that space for the next.

use aws_lc_rs::digest::{Context, SHA256};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::page::RowPage;
use crate::store::crypto::seal::Sealer;
use crate::store::db::sql::{Tx, params};
use crate::store::{Result, from_json, to_json, to_raw_json};

pub const BYTES_OF_FILE: &str = "(SELECT sum(length(data)) FROM file_chunks WHERE file_id = files.id)";

pub async fn convert_parts(tx: &mut Tx<'_>, _: &Sealer, page: &RowPage) -> Result<()> {
    let keys = "SELECT job_id, entry, item, page FROM parts WHERE job_id > $1 AND job_id <= $2";
    for key in tx.query(keys, &page.bounds()).await? {
        add_digest(tx, key).await?;
    }
    let with_chunks = "p.job_id > $1 AND p.job_id <= $2 AND p.chunks > 0";
    let blobs = format!(
        "INSERT INTO blobs (id, tenant, job_id, size) SELECT p.blob_id, j.tenant, j.id, p.size - length(p.tail) \
         FROM parts p CROSS JOIN jobs j WHERE {with_chunks} AND j.id = p.job_id"
    );
    let chunks = format!(
        "INSERT INTO blob_chunks (blob_id, number, size, data) SELECT c.upload, c.number, length(c.data), c.data \
         FROM parts p CROSS JOIN chunks c WHERE {with_chunks} AND c.job_id = p.job_id AND c.upload = p.blob_id"
    );
    for sql in [&blobs, &chunks, "DELETE FROM chunks WHERE job_id > $1 AND job_id <= $2"] {
        tx.execute(sql, &page.bounds()).await?;
    }
    Ok(())
}

/// One job's parts may be far more than fits in memory, so they are read a chunk at a time.
async fn add_digest(tx: &mut Tx<'_>, (job, entry, item, page): (i64, i64, i64, i64)) -> Result<()> {
    const KEY: &str = "job_id = $1 AND entry = $2 AND item = $3 AND page = $4";
    let read = format!("SELECT description, blob_id, chunks, tail FROM parts WHERE {KEY}");
    let (description, upload, chunks, tail): (String, i64, i64, Vec<u8>) =
        tx.query_one(&read, &params![job, entry, item, page]).await?;
    let Ok(mut description) = from_json::<IndexMap<String, Box<RawValue>>>(&description) else { return Ok(()) };
    let mut digest = Context::new(&SHA256);
    for number in 0..chunks {
        let sql = "SELECT data FROM chunks WHERE job_id = $1 AND upload = $2 AND number = $3";
        let Some(chunk) = tx.query_optional::<Vec<u8>>(sql, &params![job, upload, number]).await? else {
            return Ok(());
        };
        digest.update(&chunk);
    }
    digest.update(&tail);
    description.insert("sha256".into(), to_raw_json(&hex::encode(digest.finish())));
    let write = format!("UPDATE parts SET description = $5 WHERE {KEY}");
    tx.execute(&write, &params![job, entry, item, page, &to_json(&description)]).await.map(drop)
}

/// The chunks stay sealed as they are, each with its tag of 16 bytes.
pub async fn convert_files(tx: &mut Tx<'_>, _: &Sealer, page: &RowPage) -> Result<()> {
    let blob = "INSERT INTO blobs (id, tenant, size) SELECT $2, tenant, \
                (SELECT coalesce(sum(length(data) - 16), 0) FROM file_chunks WHERE file_id = $1) FROM files WHERE id = $1";
    let chunks = "INSERT INTO blob_chunks (blob_id, number, size, data) \
                  SELECT $2, number, length(data) - 16, data FROM file_chunks WHERE file_id = $1";
    for file in tx.query::<String>("SELECT id FROM files WHERE id > $1 AND id <= $2", &page.bounds()).await? {
        let blob_id: i64 = rand::random();
        for sql in [blob, chunks, "UPDATE files SET blob_id = $2 WHERE id = $1"] {
            tx.execute(sql, &params![&file, blob_id]).await?;
        }
    }
    tx.execute("DELETE FROM file_chunks WHERE file_id > $1 AND file_id <= $2", &page.bounds()).await.map(drop)
}
