//! Reads a job's stored parts back, for an `output` that names `parts`.

use std::sync::Arc;

use super::download::unpack;
use super::state::{Interruption, JobRun};
use crate::domain::job::{PARTS_IN_OUTPUT, READABLE_PART_BYTES};
use crate::expression::ScopePart;
use crate::formats::reply::starts_as_gzip;
use crate::store::Fence;

impl JobRun<'_> {
    /// The bodies share one limit, in their order. One that does not fit in what is left of it is not read.
    pub async fn end_with_parts(&mut self) -> Result<(), Interruption> {
        // A resumed job's parts may still have to change places with those of its last run.
        if !self.unsaved.parts_moves.is_empty() {
            self.save(Fence::KeepClaim, None).await?;
        }
        // Those who hold the memory may be waiting for a slot.
        self.slot = None;
        let (blobs, held) = (self.runner.store.blobs(), self.held_bytes());
        let (mut parts, mut read) = (Vec::new(), 0);
        for (part, stored) in blobs.first_parts(self.context.row.key, PARTS_IN_OUTPUT).await? {
            let (size, room) = (stored.part.size, READABLE_PART_BYTES - read as u64);
            let (mut body, mut is_gzip) = (None, false);
            if size <= room {
                let with_file = held + read + size as usize;
                self.memory.grow_to(with_file).await;
                let file = blobs.read_whole_part(stored).await?;
                is_gzip = starts_as_gzip(&file);
                body = if is_gzip { Box::pin(unpack(file, &mut self.memory, with_file)).await } else { Some(file) };
            }
            let body = body.filter(|body| body.len() as u64 <= room);
            read += body.as_ref().map_or(0, |body| body.len());
            parts.push(ScopePart { reply: Arc::new(part.reply.as_part(body, is_gzip)), ..part });
        }
        let now = self.runner.clock.now();
        let effects = self.run_job_code(read, |job| job.give_parts(parts.clone(), now)).await;
        self.unsaved.extend(effects);
        Ok(())
    }
}
