//! Webhook signatures, as Standard Webhooks defines them.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

const PREFIX: &str = "whsec_";

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct SigningSecret(Box<[u8]>);

impl SigningSecret {
    /// Reads `whsec_` and the base64 of 24 to 64 bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let encoded = text.trim().strip_prefix(PREFIX)?;
        let bytes = STANDARD.decode(encoded).or_else(|_| STANDARD_NO_PAD.decode(encoded)).ok()?;
        (24..=64).contains(&bytes.len()).then(|| Self(bytes.into()))
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    /// The `whsec_` form.
    pub fn expose(&self) -> String {
        format!("{PREFIX}{}", STANDARD.encode(&self.0))
    }

    /// One entry of the `webhook-signature` header.
    pub fn sign(&self, id: &str, unix_seconds: i64, body: &[u8]) -> String {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.0));
        context.update(format!("{id}.{unix_seconds}.").as_bytes());
        context.update(body);
        format!("v1,{}", STANDARD.encode(context.sign()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret_of(length: usize) -> String {
        format!("whsec_{}", STANDARD.encode(vec![0xfb; length]))
    }

    #[test]
    fn signs_as_the_reference_library_does() {
        let secret = SigningSecret::from_bytes([7; 32]);
        let body = r#"{"type":"job.succeeded","note":"größe"}"#.as_bytes();
        let reference = standardwebhooks::Webhook::new(&secret.expose()).unwrap();
        assert_eq!(secret.sign("msg_1", 1_700_000_000, body), reference.sign("msg_1", 1_700_000_000, body).unwrap());
    }

    #[test]
    fn takes_24_to_64_bytes() {
        for length in 0..80 {
            let exposed = SigningSecret::parse(&secret_of(length)).map(|secret| secret.expose());
            assert_eq!(exposed, (24..=64).contains(&length).then(|| secret_of(length)), "{length} bytes");
        }
    }

    #[test]
    fn padding_and_a_line_end_make_no_difference() {
        let clean = secret_of(32);
        for text in [clean.trim_end_matches('='), &format!("{clean}\r\n")] {
            assert_eq!(SigningSecret::parse(text).unwrap().expose(), clean);
        }
    }

    #[test]
    fn refuses_other_forms() {
        let clean = secret_of(32);
        for text in ["", "hunter2", &clean[PREFIX.len()..], &clean.replace('+', "!"), &format!("{clean}==")] {
            assert!(SigningSecret::parse(text).is_none(), "{text}");
        }
    }
}
