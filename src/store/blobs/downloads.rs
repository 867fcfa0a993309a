//! Downloads that are under way or have broken off. Each is a blob of its job, until a part names it or the run ends.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::write::{DownloadClaim, StagedChunk};
use super::{Blob, BlobStore, BlobWriter, RELEASED};
use crate::base::time::Time;
use crate::domain::job::stage::{DownloadKey, PartKey};
use crate::domain::view::DownloadingView;
use crate::store::db::sql::{Rows, Tx, params};
use crate::store::{Claim, Result, from_json, to_json};

/// A download that has stored nothing for this many seconds stands still.
const STALLED_AFTER: f64 = 10.0;

/// How a download was getting on when its latest chunk was stored.
#[derive(Serialize, Deserialize)]
pub struct Speed {
    pub at: Time,
    pub total_bytes: Option<u64>,
    pub bytes_per_second: u64,
}

impl BlobWriter {
    pub fn for_download(tenant: &str, job: i64, claim: Claim, key: PartKey) -> BlobWriter {
        let PartKey { download: DownloadKey { entry, item }, page } = key;
        BlobWriter::of_run(tenant, DownloadClaim { job, claim, page: format!("{entry}/{item}/{page}") })
    }

    pub fn for_kept_reply(tenant: &str, job: i64, claim: Claim) -> BlobWriter {
        BlobWriter::of_run(tenant, DownloadClaim { job, claim, page: "poll".into() })
    }

    fn of_run(tenant: &str, downloader: DownloadClaim) -> BlobWriter {
        let blob = Blob { id: rand::random(), size: 0, key: None };
        BlobWriter { blob, chunks: 0, has_row: false, tenant: tenant.to_owned(), download: Some(downloader) }
    }
}

impl BlobStore {
    /// Why no download should begin now. One that is known to be large `needs_storage`.
    pub fn obstacle(&self, needs_storage: bool) -> Option<&'static str> {
        self.objects.obstacle(needs_storage)
    }

    /// Finds out whether an obstacle has come or gone.
    pub async fn check_room(&self) {
        self.objects.check_disks().await.ok();
        self.objects.check_storage().await;
    }

    /// Makes a staged chunk a part of the download. With a `checkpoint`, a later try can go on from its end.
    ///
    /// It may be tried again after an error. False if the job has been taken away.
    pub async fn commit(
        &self,
        writer: &mut BlobWriter,
        chunk: &StagedChunk,
        speed: &Speed,
        checkpoint: Option<&(impl Serialize + Sync)>,
    ) -> Result<bool> {
        let checkpoint = checkpoint.map(|checkpoint| self.sealer.seal(checkpoint));
        self.commit_with(writer, chunk, Some(&to_json(speed)), checkpoint.as_ref()).await
    }

    /// What an earlier try has stored of the page that `fresh` is for, if that left a checkpoint.
    pub async fn unfinished<T: DeserializeOwned>(&self, fresh: BlobWriter) -> Result<Option<(BlobWriter, T)>> {
        let Some(DownloadClaim { job, page, .. }) = &fresh.download else { return Ok(None) };
        let sql = "SELECT id, size, (SELECT count(*) FROM blob_chunks WHERE blob_id = blobs.id), checkpoint FROM blobs \
                   WHERE job_id = $1 AND download = $2 AND checkpoint IS NOT NULL";
        let row: Option<(i64, i64, i64, Vec<u8>)> = self.db.query_optional(sql, &params![*job, page]).await?;
        let Some((id, size, chunks, sealed)) = row else { return Ok(None) };
        let blob = Blob { id, size: size as u64, key: None };
        // A database that has been restored may name objects that have since been deleted.
        if self.open(blob).await.is_err_and(|error| !error.is_transient()) {
            return Ok(None);
        }
        Ok(self
            .sealer
            .open(sealed)
            .ok()
            .map(|checkpoint| (BlobWriter { blob, chunks, has_row: true, ..fresh }, checkpoint)))
    }
}

/// For jobs whose run has ended.
pub async fn release_unfinished(tx: &mut Tx<'_>, jobs: &Rows<'_>) -> Result<()> {
    let sql = format!("UPDATE blobs SET {RELEASED} WHERE job_id IN (SELECT id FROM v) AND download IS NOT NULL");
    tx.execute_batch(jobs, &sql).await.map(drop)
}

/// The sum of the job's unfinished downloads, if it has any.
pub async fn downloading(tx: &mut Tx<'_>, job: i64, now: Time) -> Result<Option<DownloadingView>> {
    let sql = "SELECT size, speed FROM blobs WHERE job_id = $1 AND speed IS NOT NULL";
    let rows: Vec<(i64, String)> = tx.query(sql, &params![job]).await?;
    let (mut bytes, mut total_bytes, mut bytes_per_second) = (0, Some(0), 0);
    for (size, speed) in &rows {
        let speed: Speed = from_json(speed)?;
        bytes += *size as u64;
        total_bytes = total_bytes.zip(speed.total_bytes).map(|(sum, total)| sum + total);
        if now.since(speed.at) < STALLED_AFTER {
            bytes_per_second += speed.bytes_per_second;
        }
    }
    Ok((!rows.is_empty()).then(|| DownloadingView::new(bytes, total_bytes, bytes_per_second)))
}
