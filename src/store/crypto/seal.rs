//! Encrypts what the database must not show.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Result, StoreError};

/// 32 random bytes, written in hex.
#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    pub fn generate() -> SecretKey {
        SecretKey(rand::random())
    }

    pub fn parse(text: &str) -> Option<SecretKey> {
        let digits = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        hex::FromHex::from_hex(digits).ok().map(SecretKey)
    }

    pub fn expose(&self) -> String {
        hex::encode(self.0)
    }

    pub(in crate::store) fn derive(&self, purpose: &str) -> SecretKey {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), purpose.as_bytes());
        SecretKey(derived.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

/// Seals and opens with one secret key.
pub struct Cipher {
    /// Tells keys apart, and gives nothing of the key away.
    pub key_id: i64,
    /// GCM-SIV, because a busy service soon draws more random nonces than plain GCM allows one key.
    key: LessSafeKey,
}

impl Cipher {
    pub fn new(secret: &SecretKey) -> Cipher {
        let key = UnboundKey::new(&AES_256_GCM_SIV, &secret.derive("seal").0).expect("the key has 32 bytes");
        let id_bytes = *secret.derive("id").0.first_chunk().expect("the key has 32 bytes");
        Cipher { key_id: i64::from_be_bytes(id_bytes), key: LessSafeKey::new(key) }
    }

    /// The bytes encrypted, then the tag, then the nonce.
    pub fn seal(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        (self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes))
            .expect("the value is far below the cipher's size limit");
        bytes.extend(nonce);
        bytes
    }

    /// `None` if the value is damaged, or was sealed with another key.
    pub fn open(&self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (bytes, nonce) = sealed.split_last_chunk_mut()?;
        let length = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), bytes).ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }
}

/// Seals with the current key, and opens with that or an old one.
pub struct Sealer {
    pub current: Cipher,
    old: Vec<Cipher>,
    digests: hmac::Key,
}

impl Sealer {
    pub fn new(current: Cipher, old: Vec<Cipher>, digest_key: &SecretKey) -> Sealer {
        Sealer { current, old, digests: hmac::Key::new(hmac::HMAC_SHA256, &digest_key.0) }
    }

    /// Seals the value's JSON.
    pub fn seal(&self, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(768);
        serde_json::to_writer(&mut bytes, value).expect("stored types have string keys");
        self.current.seal(bytes)
    }

    pub fn open<T: DeserializeOwned>(&self, sealed: Vec<u8>) -> Result<T> {
        // serde's message could quote a secret.
        serde_json::from_slice(&self.open_bytes(sealed)?)
            .map_err(|_| StoreError::rejected("a sealed value has a form that this version cannot read"))
    }

    pub fn open_bytes(&self, sealed: Vec<u8>) -> Result<Vec<u8>> {
        // A try that fails spoils the bytes, so a copy is needed, but only while there are old keys.
        let plain = match self.old.is_empty() {
            true => self.current.open(sealed),
            false => self.current.open(sealed.clone()).or_else(|| self.open_with_old_key(&sealed)),
        };
        plain.ok_or_else(|| StoreError::rejected("a sealed value is damaged, or was sealed with another key"))
    }

    pub fn open_with_old_key(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.old.iter().find_map(|cipher| cipher.open(sealed.to_vec()))
    }

    /// For looking a value up, within a tenant, without storing it.
    pub fn digest(&self, tenant: &str, value: &[u8]) -> Vec<u8> {
        hmac::sign(&self.digests, &[tenant.as_bytes(), b"/", value].concat()).as_ref()[..16].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealer(current: &SecretKey, old: &[&SecretKey]) -> Sealer {
        Sealer::new(Cipher::new(current), old.iter().copied().map(Cipher::new).collect(), current)
    }

    #[test]
    fn only_the_same_key_opens_an_unchanged_value() {
        let key = SecretKey::generate();
        let other = SecretKey::generate();
        let sealed = sealer(&key, &[]).seal(&"a secret");
        let same = sealer(&SecretKey::parse(&format!(" {}\r\n", key.expose().to_uppercase())).unwrap(), &[]);
        assert_eq!(same.open::<String>(sealed.clone()).unwrap(), "a secret");
        assert_eq!(sealer(&other, &[&other, &key]).open::<String>(sealed.clone()).unwrap(), "a secret");
        assert!(sealer(&other, &[]).open::<String>(sealed.clone()).is_err());
        assert!(same.open::<String>(sealed[1..].to_vec()).is_err() && same.open::<String>(Vec::new()).is_err());
        assert!(SecretKey::parse(&key.expose()[1..]).is_none() && SecretKey::parse("hunter2").is_none());
    }
}
