//! An example of a webhook receiver: it believes nothing until the signature and the time are right.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;

use crate::domain::events::signature::SigningSecret;
use crate::formats::json::Json;
use crate::service::Service;
use crate::tenants::Principal;

const TOLERANCE_SECONDS: u64 = 300;

pub struct VerifiedWebhook {
    pub kind: String,
    pub job_id: String,
}

/// A verified event, or why a request was refused.
pub type Verification = Result<VerifiedWebhook, &'static str>;

struct DemoReceiver {
    service: Arc<Service>,
    tenants: Vec<String>,
    received: UnboundedSender<Verification>,
}

pub fn router(service: Arc<Service>, tenants: Vec<String>, received: UnboundedSender<Verification>) -> Router {
    Router::new().route("/webhook", post(receive)).with_state(Arc::new(DemoReceiver { service, tenants, received }))
}

async fn receive(State(receiver): State<Arc<DemoReceiver>>, headers: HeaderMap, body: Bytes) -> StatusCode {
    let mut secrets = Vec::new();
    for tenant in &receiver.tenants {
        secrets.extend(receiver.service.signing_secrets(&Principal::trusted(tenant)).await.unwrap_or_default());
    }
    let received = verify(&secrets, &headers, body, receiver.service.clock.now().unix_seconds());
    let status = if received.is_ok() { StatusCode::NO_CONTENT } else { StatusCode::UNAUTHORIZED };
    receiver.received.send(received).ok();
    status
}

fn verify(secrets: &[SigningSecret], headers: &HeaderMap, body: Bytes, now: i64) -> Verification {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).ok_or("it lacks a webhook header");
    let (id, signatures) = (header("webhook-id")?, header("webhook-signature")?);
    let sent = header("webhook-timestamp")?.parse::<i64>().ok().filter(|sent| sent.abs_diff(now) <= TOLERANCE_SECONDS);
    let sent = sent.ok_or("its timestamp is not of the last five minutes")?;
    let is_given = |expected: String| {
        signatures.split(' ').any(|given| verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok())
    };
    if !secrets.iter().map(|secret| secret.sign(id, sent, &body)).any(is_given) {
        return Err("its signature does not match the tenant's secret");
    }
    let read = |event: Json| {
        let (kind, job_id) = (event.get("type")?, event.get("data")?.get("id")?);
        Some(VerifiedWebhook { kind: kind.as_str()?.into(), job_id: job_id.as_str()?.into() })
    };
    Json::parse(body).and_then(read).ok_or("its body is not an event")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_and_untouched_webhook_verifies() {
        const BODY: &str = r#"{"type":"job.failed","data":{"id":"j"}}"#;
        let secret = SigningSecret::from_bytes([1; 32]);
        let signatures = format!("v1,other {}", secret.sign("msg_1", 1000, BODY.as_bytes()));
        let headers = [("webhook-id", "msg_1"), ("webhook-timestamp", "1000"), ("webhook-signature", &signatures)];
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let check = |secret: &SigningSecret, body: &str, now| {
            verify(std::slice::from_ref(secret), &headers, body.to_owned().into(), now).map(|event| event.kind)
        };
        assert_eq!(check(&secret, BODY, 1300).unwrap(), "job.failed");
        assert!(check(&secret, BODY, 1301).is_err());
        assert!(check(&secret, &BODY.replace("failed", "succeeded"), 1000).is_err());
        assert!(check(&SigningSecret::from_bytes([2; 32]), BODY, 1000).is_err());
    }
}
