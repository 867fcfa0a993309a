//! Deliveries: where one goes, and what follows each try.

use http::{HeaderMap, header::AUTHORIZATION};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::signature::SigningSecret;
use crate::base::time::Time;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{DeliveryState, EventType};
use crate::domain::spec::headers::literal_headers;
use crate::domain::spec::wire::WebhookFields;
use crate::domain::spec::{LEAST_WAIT, link};
use crate::domain::view::Stamp;

const HOUR: f64 = 3600.0;
const DEFAULT_SCHEDULE: [f64; 9] =
    [5.0, 300.0, 1800.0, 2.0 * HOUR, 5.0 * HOUR, 10.0 * HOUR, 14.0 * HOUR, 20.0 * HOUR, 24.0 * HOUR];
const MAX_DELAYS: usize = 20;
const ATTEMPTS_KEPT: usize = 100;

pub struct Receiver {
    pub url: Url,
    pub headers: HeaderMap,
    pub secret: Option<SigningSecret>,
    schedule: Option<Vec<f64>>,
}

impl Receiver {
    pub fn new(fields: &WebhookFields) -> Result<Receiver, Invalid> {
        let url = fields.url.as_deref().ok_or_else(|| Invalid::new("url", "is required"))?;
        let mut url = link::absolute(url).map_err(|why| Invalid::new("url", why))?;
        let mut headers = literal_headers(&fields.headers, "headers")?;
        if let Some(basic) = link::take_basic(&mut url) {
            headers.entry(AUTHORIZATION).or_insert(basic);
        }
        let secret = fields.secret.as_deref().map(|text| SigningSecret::parse(text.trim()));
        require(!matches!(secret, Some(None)), "secret", "must be whsec_ and then the base64 of 24 to 64 bytes")?;
        check_schedule(fields.retry_schedule.as_deref(), "retry_schedule")?;
        Ok(Receiver { url, headers, secret: secret.flatten(), schedule: fields.retry_schedule.clone() })
    }
}

pub fn check_schedule(delays: Option<&[f64]>, field: &str) -> Result<(), Invalid> {
    let delays = delays.unwrap_or_default();
    require(delays.len() <= MAX_DELAYS, field, "may list at most 20 delays")?;
    match delays.iter().position(|delay| !(LEAST_WAIT..=24.0 * HOUR).contains(delay)) {
        Some(index) => Err(Invalid::new(format!("{field}[{index}]"), "must be from 0.1 to 86400 (seconds)")),
        None => Ok(()),
    }
}

/// One of an event's messages, and how sending it has gone.
#[derive(Clone)]
pub struct Delivery {
    pub event_id: String,
    pub kind: EventType,
    /// The index of its entry in the job's `notify`. A webhook has none.
    pub notify: Option<u32>,
    /// Failed tries since the schedule last began.
    pub failures: usize,
    pub attempts: Vec<Attempt>,
}

pub struct DeliveryRecord {
    pub delivery: Delivery,
    pub state: DeliveryState,
    pub due: Option<Time>,
}

impl DeliveryRecord {
    /// For good, or so far.
    pub fn has_failed(&self) -> bool {
        self.state == DeliveryState::Failed || (self.state == DeliveryState::Pending && self.delivery.failures > 0)
    }
}

/// This is a stored format.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Time,
    pub code: Option<u16>,
    pub error: Option<String>,
}

impl Delivery {
    pub fn new(event_id: String, kind: EventType) -> Delivery {
        Delivery { event_id, kind, notify: None, failures: 0, attempts: Vec::new() }
    }

    pub fn id(&self) -> String {
        match self.notify {
            Some(index) => format!("{}_notify_{index}", self.event_id),
            None => self.event_id.clone(),
        }
    }

    /// Leaves no further try on the schedule.
    pub fn exhaust(&mut self) {
        self.failures = MAX_DELAYS;
    }

    /// Notes a try, and gives the delivery's state and the delay before the next one.
    pub fn note(
        &mut self,
        attempt: Attempt,
        hint: Option<f64>,
        receiver: &Receiver,
        rng: &mut impl Rng,
    ) -> (DeliveryState, Option<f64>) {
        let code = attempt.code;
        self.attempts.drain(..(self.attempts.len() + 1).saturating_sub(ATTEMPTS_KEPT));
        self.attempts.push(attempt);
        let scheduled = match &receiver.schedule {
            Some(delays) => delays.get(self.failures).copied(),
            None => DEFAULT_SCHEDULE.get(self.failures).map(|delay| delay * rng.random_range(0.9..1.1)),
        };
        match (code, scheduled) {
            (Some(200..300), _) => (DeliveryState::Delivered, None),
            (Some(410), _) | (_, None) => (DeliveryState::Failed, None),
            (_, Some(delay)) => {
                self.failures += 1;
                (DeliveryState::Pending, Some(delay.max(hint.unwrap_or(0.0))))
            }
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Delivery)]
pub struct DeliveryView {
    /// For a webhook, that of its event, which is sent as `webhook-id`.
    pub id: String,
    #[serde(rename = "type")]
    #[schema(example = "job.succeeded")]
    pub kind: String,
    /// The index of its entry in the job's `notify`. A webhook has none.
    pub notify: Option<u32>,
    pub state: DeliveryState,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Stamp>,
    pub attempts: Vec<AttemptView>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = DeliveryAttempt)]
pub struct AttemptView {
    #[schema(value_type = String, format = DateTime)]
    pub at: Stamp,
    /// The receiver's HTTP code.
    pub code: Option<u16>,
    /// Why there was no reply.
    pub error: Option<String>,
}

impl From<DeliveryRecord> for DeliveryView {
    fn from(DeliveryRecord { delivery, state, due }: DeliveryRecord) -> DeliveryView {
        let view = |Attempt { at, code, error }| AttemptView { at: Stamp(at), code, error };
        DeliveryView {
            id: delivery.id(),
            kind: delivery.kind.to_string(),
            notify: delivery.notify,
            state,
            next_attempt_at: due.map(Stamp),
            attempts: delivery.attempts.into_iter().map(view).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_default_schedule_gives_ten_tries_over_three_days() {
        let fields = WebhookFields { url: Some("https://me.example".into()), ..Default::default() };
        let receiver = Receiver::new(&fields).unwrap();
        let rng = &mut rand::rngs::StdRng::seed_from_u64(1);
        let mut delivery = Delivery::new("msg_1".into(), EventType::JobSucceeded);
        let refused = || Attempt { at: Time(0), code: Some(500), error: None };
        for planned in [5.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 50_400.0, 72_000.0, 86_400.0] {
            let (state, delay) = delivery.note(refused(), None, &receiver, rng);
            assert!(state == DeliveryState::Pending && (0.9..=1.1).contains(&(delay.unwrap() / planned)));
        }
        assert_eq!(delivery.note(refused(), Some(1.0), &receiver, rng), (DeliveryState::Failed, None));
        assert_eq!(delivery.attempts.len(), 10);
    }
}
