//! Encrypts what the database must not show.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Result, StoreError};

/// 32 random bytes, written in hex.
#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    pub fn generate() -> SecretKey {
        SecretKey(rand::random())
    }

    pub fn parse(text: &str) -> Option<SecretKey> {
        let digits: Vec<u32> = text
            .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
            .chars()
            .map(|c| c.to_digit(16))
            .collect::<Option<_>>()?;
        let (pairs, []) = digits.as_chunks() else { return None };
        pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect::<Vec<_>>().try_into().ok().map(SecretKey)
    }

    pub fn expose(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

pub struct Sealer {
    /// GCM-SIV, because a busy service soon draws more random nonces than plain GCM allows one key.
    cipher: LessSafeKey,
    digests: hmac::Key,
}

impl Sealer {
    pub fn new(key: &SecretKey) -> Sealer {
        let derive = |purpose: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.0), purpose.as_bytes());
        let cipher = UnboundKey::new(&AES_256_GCM_SIV, derive("seal").as_ref()).expect("SHA-256 gives 32 bytes");
        Sealer {
            cipher: LessSafeKey::new(cipher),
            digests: hmac::Key::new(hmac::HMAC_SHA256, derive("digest").as_ref()),
        }
    }

    /// The value's JSON encrypted, then the tag, then the nonce.
    pub fn seal(&self, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(768);
        serde_json::to_writer(&mut bytes, value).expect("stored types have string keys");
        let nonce: [u8; NONCE_LEN] = rand::random();
        (self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes))
            .expect("the value is far below the cipher's size limit");
        bytes.extend(nonce);
        bytes
    }

    pub fn open<T: DeserializeOwned>(&self, mut sealed: Vec<u8>) -> Result<T> {
        let damaged = || StoreError::Rejected("a sealed value is damaged, or was sealed with another key".into());
        let (bytes, nonce) = sealed.split_last_chunk_mut().ok_or_else(damaged)?;
        let plain = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), bytes);
        // serde's message could quote a secret.
        serde_json::from_slice(plain.map_err(|_| damaged())?)
            .map_err(|_| StoreError::Rejected("a sealed value has a form that this version cannot read".into()))
    }

    /// For looking a value up, within a tenant, without storing it.
    pub fn digest(&self, tenant: &str, value: &[u8]) -> Vec<u8> {
        hmac::sign(&self.digests, &[tenant.as_bytes(), b"/", value].concat()).as_ref()[..16].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_opens_an_unchanged_value() {
        let key = SecretKey::generate();
        let sealed = Sealer::new(&key).seal(&"a secret");
        let same = Sealer::new(&SecretKey::parse(&format!(" {}\r\n", key.expose().to_uppercase())).unwrap());
        assert_eq!(same.open::<String>(sealed.clone()).unwrap(), "a secret");
        assert!(Sealer::new(&SecretKey::generate()).open::<String>(sealed.clone()).is_err());
        assert!(same.open::<String>(sealed[1..].to_vec()).is_err() && same.open::<String>(Vec::new()).is_err());
        assert!(SecretKey::parse(&key.expose()[1..]).is_none() && SecretKey::parse("hunter2").is_none());
    }
}
