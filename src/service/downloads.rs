//! The bytes of an ended job's result and parts.

use std::io;
use std::ops::Range;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::{Error, NO_SUCH_JOB, Service};
use crate::base::id::JobId;
use crate::domain::job::part_name;
use crate::formats::filename;
use crate::store::{BlobStore, StoredPart};
use crate::tenants::{Permission, Principal};

/// Stored bytes that came from an upstream.
pub struct StoredBody {
    pub filename: String,
    pub content_type: Option<String>,
    /// A content coding that the bytes are still in.
    pub coding: Option<String>,
    pub size: u64,
    /// Letters, digits and hyphens, which change if a resume changes the bytes.
    pub version: String,
    source: BytesSource,
}

enum BytesSource {
    Result(Bytes),
    Part(BlobStore, Box<StoredPart>),
}

impl StoredBody {
    /// `range` must lie within the size.
    pub fn read(self, range: Range<u64>) -> BoxStream<'static, io::Result<Bytes>> {
        match self.source {
            BytesSource::Result(body) => {
                stream::iter([Ok(body.slice(range.start as usize..range.end as usize))]).boxed()
            }
            BytesSource::Part(blobs, part) => blobs.read_part(*part, range).map_err(io::Error::other).boxed(),
        }
    }

    /// Frees a part's room in the storage as it goes, so the part cannot be read again. For a scratch database only.
    pub fn drain(self) -> BoxStream<'static, io::Result<Bytes>> {
        match self.source {
            BytesSource::Result(body) => stream::iter([Ok(body)]).boxed(),
            BytesSource::Part(blobs, part) => blobs.drain_part(*part).map_err(io::Error::other).boxed(),
        }
    }

    pub fn read_all(self) -> BoxStream<'static, io::Result<Bytes>> {
        let size = self.size;
        self.read(0..size)
    }
}

impl Service {
    /// The body of an ended job's last reply.
    pub async fn result(&self, caller: &Principal, id: JobId) -> Result<StoredBody, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let (progress, body) = self.store.jobs().result(tenant, id).await?.ok_or(NO_SUCH_JOB)?;
        let state = progress.state();
        if !state.has_ended() {
            return Err(Error::Conflict(format!(
                "the job is still {state}; wait for it with GET /v1/jobs/{id}?wait=60"
            )));
        }
        let response = progress.response.ok_or(Error::NotFound("result: nothing ever answered this job"))?;
        Ok(StoredBody {
            filename: filename::of_result(&id.to_string(), response.content_type.as_deref()),
            content_type: response.content_type,
            coding: response.coding,
            size: body.len() as u64,
            version: hex::encode(&digest(&SHA256, &body).as_ref()[..16]),
            source: BytesSource::Result(body),
        })
    }

    /// One of an ended job's parts.
    pub async fn part(&self, caller: &Principal, id: JobId, index: u32) -> Result<StoredBody, Error> {
        let tenant = caller.tenant_for(Permission::Read)?;
        let find = || self.store.blobs().part_of_ended_job(&self.first_parts, tenant, id, index);
        let stored = match find().await? {
            Some(stored) => stored,
            None => {
                let state = self.details(caller, id).await?.state;
                if !state.has_ended() {
                    return Err(Error::Conflict(format!(
                        "the job is still {state}, so its parts are not numbered yet"
                    )));
                }
                // It may have ended since the first look.
                find().await?.ok_or(Error::NotFound("part"))?
            }
        };
        Ok(StoredBody {
            filename: part_name::of_part(index, &stored.part),
            content_type: stored.part.content_type.clone(),
            coding: stored.part.coding.clone(),
            size: stored.part.size,
            // Each part that is stored has a random id.
            version: format!("{:x}-{index}-{:x}", id.key, stored.bytes.blob_id),
            source: BytesSource::Part(self.store.blobs().clone(), Box::new(stored)),
        })
    }
}
