//! Sends a job's request with its credential, and reads the reply.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::open_files::OpenFiles;
use super::reading::read_whole;
use crate::base::trace::TRACEPARENT;
use crate::clock::Clock;
use crate::domain::http::answer::{Answer, Auth, Fault};
use crate::domain::http::exchange::ByteLimits;
use crate::domain::spec::{JobSpec, Outgoing};
use crate::engine::budget::memory::MemoryPermit;
use crate::engine::credentials::secrets::{Authorization, Secrets};
use crate::formats::reply::Reply;
use crate::metrics::Metrics;
use crate::outbound::{Incoming, Outbound};
use crate::store::Store;

/// What a request needs from the database and from a token endpoint.
pub struct Attachments {
    pub authorization: Option<Authorization>,
    files: OpenFiles,
}

pub struct Sender {
    pub store: Arc<Store>,
    pub outbound: Arc<Outbound>,
    pub secrets: Arc<Secrets>,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub limits: ByteLimits,
}

impl Sender {
    pub async fn attachments(&self, tenant: &str, spec: &JobSpec, request: &Outgoing) -> Result<Attachments, Fault> {
        let files = match request.body.as_ref().filter(|body| body.is_upload()) {
            Some(upload) => Box::pin(OpenFiles::open(&self.store, tenant, upload)).await?,
            None => OpenFiles::default(),
        };
        Ok(Attachments { authorization: self.secrets.authorize(tenant, spec.credential.as_deref()).await?, files })
    }

    /// Gives the reply once its head has come.
    pub async fn open(&self, tenant: &str, request: &Outgoing, attachments: &Attachments) -> Result<Incoming, Fault> {
        let span = self.metrics.traces.begin_request(request.trace, self.clock.now());
        let traced = span.header().map(|header| {
            let mut traced = request.clone();
            traced.headers.entry(TRACEPARENT).or_insert(header);
            Box::new(traced)
        });
        let request = traced.as_deref().unwrap_or(request);
        let authorization = attachments.authorization.as_ref();
        let began = Instant::now();
        let incoming = self
            .outbound
            .open(tenant, request, authorization.map(Authorization::authority), &attachments.files, &self.clock)
            .await;
        self.metrics.upstream_latency.observe(began.elapsed().as_secs_f64());
        let code = incoming.as_ref().ok().map(|incoming| incoming.head.code);
        span.end(request.phase.as_str(), &request.method, &request.url, code, self.clock.now());
        let mut incoming = incoming?;
        let bore_credential = matches!(incoming.auth, Auth::Credential | Auth::Token { .. });
        let may_be_refused =
            |sent: &&Authorization| sent.authority().credential.may_be_refused_with(incoming.head.code);
        if let Some(refused) = authorization.filter(|_| bore_credential).filter(may_be_refused) {
            refused.drop_token();
            // Asked for a token too, so that the next try has the credential as it is stored now.
            if Box::pin(self.secrets.is_replaced(refused)).await && incoming.auth == Auth::Credential {
                incoming.auth = Auth::Outdated;
            }
        }
        Ok(incoming)
    }

    /// Gives the whole reply, whose bytes `memory` then covers.
    pub async fn exchange(
        &self,
        tenant: &str,
        request: &Outgoing,
        attachments: &Attachments,
        memory: &mut MemoryPermit,
    ) -> Result<Answer, Fault> {
        let Incoming { head, method, url, after_303, auth, cookies } = self.open(tenant, request, attachments).await?;
        let (bytes, cut) = match read_whole(head.body, head.ending, self.limits, memory).await {
            // A refusal says what matters in its head, and so may the reply to a request that cannot be repeated.
            Err(Fault::Broken(why)) if request.goes_at_most_once || matches!(head.code, 429 | 503) => {
                (Bytes::new(), Some(why))
            }
            read => (read?, None),
        };
        let size = bytes.len() as u64;
        let reply = Arc::new(Reply::new(method, head.code, head.headers, bytes, url));
        Ok(Answer { reply, size, after_303, auth, cut, cookies })
    }
}
