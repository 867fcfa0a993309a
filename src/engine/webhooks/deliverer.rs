//! Sends deliveries: webhooks, signed as Standard Webhooks says, and the requests of jobs' `notify`.

use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};

use crate::base::text::{clean, shown_url};
use crate::base::time::Time;
use crate::base::trace::{JobTrace, TRACEPARENT};
use crate::clock::Clock;
use crate::domain::events::delivery::{Attempt, Delivery, Receiver};
use crate::domain::events::target::OwnRequest;
use crate::domain::http::answer::{Auth, Fault};
use crate::domain::http::exchange::HopRequest;
use crate::domain::http::file::Payload;
use crate::domain::http::hint::wait_hint;
use crate::domain::keywords::{DeliveryState, ErrorCode};
use crate::domain::pacing::Signal;
use crate::engine::credentials::secrets::{Authorization, Secrets};
use crate::engine::scheduler::{AfterRun, RequestSlot, RunContext, Worker};
use crate::metrics::Metrics;
use crate::outbound::{Outbound, ReplyHead};
use crate::store::{Batcher, DeliveryWrite, Result, Store, StoreError, StoredDelivery};
use crate::traces::RequestSpan;

/// A reply's body is read only so that its connection can be used again.
const DRAIN_BYTES: usize = 16 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(100);

pub struct Deliverer {
    pub store: Arc<Store>,
    /// How long a receiver has to answer one try.
    pub timeout: Duration,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub outbound: Arc<Outbound>,
    pub secrets: Arc<Secrets>,
    pub recorder: Batcher<DeliveryWrite>,
}

impl Worker for Deliverer {
    type Stored = StoredDelivery;
    type Item = StoredDelivery;

    async fn run(
        self: &Arc<Self>,
        stored: StoredDelivery,
        context: RunContext<Self>,
        slot: RequestSlot<Self>,
    ) -> AfterRun<StoredDelivery> {
        let tried = self.try_once(&stored, context.lane.tenant()).await;
        // Each webhook backs off by its own schedule, so a receiver's lane is never paused.
        slot.finish(Signal::Answered);
        match tried {
            Ok((delivery, state, due)) => self.record(context, state, due, Some(delivery)).await,
            Err(error) => {
                tracing::error!(job_id = stored.job_id.map(tracing::field::display), %error, "a stored webhook cannot be read");
                self.mark_failed(context).await;
            }
        }
        AfterRun::ClaimGone
    }

    fn unrecorded_outcomes(&self) -> usize {
        self.recorder.pending()
    }

    async fn mark_failed(&self, context: RunContext<Self>) {
        self.record(context, DeliveryState::Failed, None, None).await;
    }
}

impl Deliverer {
    async fn try_once(&self, stored: &StoredDelivery, tenant: &str) -> Result<(Delivery, DeliveryState, Option<Time>)> {
        let (mut delivery, target) = (stored.delivery.clone(), self.store.events().unseal_target(stored)?);
        let receiver = Receiver::new(&target.fields).map_err(|invalid| StoreError::rejected(invalid.to_string()))?;
        let at = self.clock.now();
        let sent = match target.request {
            Some(own) => Box::pin(self.send_own_request(tenant, &receiver, own)).await,
            None => {
                let trace = |(job_id, run)| JobTrace { job_id, run, parent: target.trace_parent };
                self.send_webhook(tenant, &receiver, stored, stored.job_id.zip(target.run).map(trace)).await?
            }
        };
        let (code, error, hint) = match sent {
            Ok(ReplyHead { code, headers, body, .. }) => {
                tokio::time::timeout(DRAIN_TIME, body.read_some(DRAIN_BYTES)).await.ok();
                (Some(code), None, wait_hint(&headers, false, self.clock.now()))
            }
            Err(Fault::Fatal(failure)) => {
                delivery.exhaust();
                (None, Some(format!("{}: {}", failure.code, failure.message)), None)
            }
            Err(fault) => (None, Some(clean(fault.message())), None),
        };
        let (state, delay) =
            delivery.note(Attempt { at, code, error: error.clone() }, hint, &receiver, &mut rand::rng());
        self.metrics.webhook_tries.get_or_create(&[("state", state.as_str())]).inc();
        if state != DeliveryState::Delivered {
            let job_id = stored.job_id.map(tracing::field::display);
            let url = match delivery.notify {
                // Such a receiver often has its secret in the path.
                Some(_) => receiver.url.origin().ascii_serialization(),
                None => shown_url(&receiver.url),
            };
            tracing::warn!(
                job_id,
                tenant,
                webhook_id = delivery.id(),
                url,
                code,
                reason = error,
                delay,
                state = state.as_str(),
                "webhook not delivered"
            );
        }
        Ok((delivery, state, delay.map(|delay| self.clock.now().plus(delay))))
    }

    async fn send_webhook(
        &self,
        tenant: &str,
        receiver: &Receiver,
        stored: &StoredDelivery,
        trace: Option<JobTrace>,
    ) -> Result<Result<ReplyHead, Fault>> {
        let mut headers = self.signed_headers(&stored.delivery, receiver, &stored.body, tenant).await?;
        let span = trace.map(|trace| self.metrics.traces.begin_request(trace, self.clock.now()));
        if let Some(header) = span.as_ref().and_then(RequestSpan::header) {
            headers.entry(TRACEPARENT).or_insert(header);
        }
        let (url, body) = (receiver.url.clone(), Some(Payload::Bytes(stored.body.clone())));
        let request = HopRequest { method: Method::POST, url, headers, body, auth: Auth::Own };
        let sent = self.outbound.deliver(tenant, request, self.timeout).await;
        if let Some(span) = span {
            span.end(
                "webhook",
                &Method::POST,
                &receiver.url,
                sent.as_ref().ok().map(|head| head.code),
                self.clock.now(),
            );
        }
        Ok(sent)
    }

    /// The credential is applied anew for each try, since tokens and signatures expire.
    async fn send_own_request(&self, tenant: &str, receiver: &Receiver, own: OwnRequest) -> Result<ReplyHead, Fault> {
        let mut request = HopRequest {
            method: own.method.parse().unwrap_or(Method::POST),
            url: receiver.url.clone(),
            headers: receiver.headers.clone(),
            body: own.body.map(|text| Payload::Bytes(text.into())),
            auth: Auth::Own,
        };
        request.state_empty_body();
        let authorization = self.secrets.authorize(tenant, own.credential.as_deref()).await?;
        if let Some(authority) = authorization.as_ref().map(Authorization::authority) {
            if !authority.credential.origins.contains(&request.url.origin()) {
                let why = "the request's origin is not among those of its credential; add it, then redeliver";
                return Err(Fault::Fatal(ErrorCode::CredentialError.because(why)));
            }
            authority.authorize(&mut request, self.clock.now()).map_err(Fault::Fatal)?;
        }
        let head =
            self.outbound.deliver(tenant, request, own.timeout.map_or(self.timeout, Duration::from_secs_f64)).await?;
        if let Some(refused) = authorization.filter(|sent| sent.authority().credential.may_be_refused_with(head.code)) {
            refused.drop_token();
        }
        Ok(head)
    }

    async fn signed_headers(
        &self,
        delivery: &Delivery,
        receiver: &Receiver,
        body: &[u8],
        tenant: &str,
    ) -> Result<HeaderMap> {
        let secrets = match &receiver.secret {
            Some(own) => Arc::from([own.clone()]),
            None => self.secrets.signing(tenant).await?,
        };
        let timestamp = self.clock.now().unix_seconds();
        let signatures: Vec<_> =
            secrets.iter().map(|secret| secret.sign(&delivery.event_id, timestamp, body)).collect();
        let mut headers = receiver.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("webhook-timestamp", timestamp.into());
        for (name, value) in [("webhook-id", &delivery.event_id), ("webhook-signature", &signatures.join(" "))] {
            headers.insert(name, HeaderValue::try_from(value).expect("ids and base64 are ASCII"));
        }
        Ok(headers)
    }

    async fn record(
        &self,
        context: RunContext<Self>,
        state: DeliveryState,
        due: Option<Time>,
        delivery: Option<Delivery>,
    ) {
        let write =
            DeliveryWrite { key: context.row.key, claim: context.row.claim, lane: context.lane, state, due, delivery };
        if let (_, Err(error)) = self.recorder.run_with_retries(write).await {
            tracing::error!(%error, "a webhook's try cannot be stored; it is sent again at the next start of polld");
        }
    }
}
