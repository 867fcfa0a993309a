//! Reading what the messages of a job's ending show of its result, before that ending is written.
//!
//! No lock is needed: if the job changes meanwhile, the write of the ending is refused.

use super::{JobStore, replies};
use crate::domain::events::message::Message;
use crate::domain::job::messages::{LackingResult, StoredResult};
use crate::domain::job::{Effects, Job};
use crate::domain::links::LONGEST_LIFE;
use crate::domain::view::MAX_INLINE_BYTES;
use crate::store::blobs::parts;
use crate::store::crypto::SecretStore;
use crate::store::{Batched, Result};
use crate::threads::run_job_code;

pub struct ResultRead {
    job: i64,
    lacking: LackingResult,
}

impl ResultRead {
    /// `None` if nothing need be read.
    pub fn of(job: &Job, effects: &Effects) -> Option<ResultRead> {
        Some(ResultRead { job: job.id.key, lacking: job.lacking_result(effects)? })
    }
}

impl Batched for ResultRead {
    type Handle = JobStore;
    type Output = StoredResult;

    fn bytes(&self) -> usize {
        MAX_INLINE_BYTES as usize
    }

    async fn run(store: &JobStore, batch: &mut [Self]) -> Result<Vec<StoredResult>> {
        let mut tx = store.db.read().await?;
        let mut results = Vec::new();
        for ResultRead { job, lacking } in &*batch {
            let mut result = StoredResult::default();
            if let Some(kind) = lacking.body {
                result.body = Some(replies::body(&mut tx, &store.sealer, *job, kind).await?);
            }
            if lacking.shown_parts {
                result.parts = parts::describe_first(&mut tx, *job, lacking.hidden_parts).await?;
            }
            results.push(result);
        }
        tx.commit().await.map(|()| results)
    }
}

impl JobStore {
    /// Has the job render the messages of the event among the effects. `read` is the answer to their `ResultRead`.
    pub async fn messages(
        &self,
        tenant: &str,
        job: &Job,
        effects: &Effects,
        read: Option<Result<StoredResult>>,
    ) -> Vec<Message> {
        // A damaged reply or part must not keep its job from ending, or its ending from being told.
        let stored = read.transpose().unwrap_or_else(|error| {
            tracing::error!(job_id = %job.id, %error, "a job's result cannot be read, so its messages lack it");
            None
        });
        let stored = stored.unwrap_or_default();
        let secrets =
            SecretStore { db: self.db.clone(), sealer: self.sealer.clone(), public_url: self.public_url.clone() };
        let render =
            || job.messages(effects, &stored, &self.public_url, |view| secrets.links(tenant, view, LONGEST_LIFE));
        let messages = if job.spec.notify.is_empty() { render() } else { run_job_code(tenant, 0, render).await };
        for unrendered in messages.iter().filter(|message| message.target.is_err()) {
            tracing::warn!(job_id = %job.id, notify = unrendered.notify, "a request of notify cannot be rendered");
        }
        messages
    }

    /// The same, with a read of its own.
    pub async fn read_and_render(&self, tenant: &str, job: &Job, effects: &Effects) -> Result<Vec<Message>> {
        let read = match ResultRead::of(job, effects) {
            Some(read) => match ResultRead::run(self, &mut [read]).await {
                Err(error) if error.is_transient() => return Err(error),
                read => Some(read.map(|mut results| results.remove(0))),
            },
            None => None,
        };
        Ok(self.messages(tenant, job, effects, read).await)
    }
}
