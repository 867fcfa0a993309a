//! Signs a credential's JWTs.

use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RsaKeyPair};
use base64::Engine;
use indexmap::IndexMap;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use super::Token;
use super::stored::{JwtAlgorithm, JwtKey};
use crate::base::time::Time;
use crate::domain::input::Invalid;

pub struct JwtSigner {
    key: EncodingKey,
    header: Box<Header>,
    claims: IndexMap<String, serde_json::Value>,
    pub(super) algorithm: JwtAlgorithm,
    pub(super) lifetime: Duration,
}

impl JwtSigner {
    pub(super) fn new(jwt: &JwtKey) -> Result<JwtSigner, Invalid> {
        let der = PrivateKeyDer::from_pem_slice(jwt.private_key.trim_start_matches(|c: char| c != '-').as_bytes()).ok();
        let (algorithm, key, mend) = match jwt.algorithm {
            JwtAlgorithm::Rs256 => (
                Algorithm::RS256,
                der.and_then(rsa_key),
                "must be an RSA private key of at least 2048 bits, as PEM with no passphrase; for a P-256 key, set \
                 algorithm to ES256",
            ),
            JwtAlgorithm::Es256 => {
                (Algorithm::ES256, der.and_then(p256_key), "must be a P-256 private key, as PEM with no passphrase")
            }
            JwtAlgorithm::Hs256 => {
                (Algorithm::HS256, EncodingKey::from_secret(jwt.private_key.as_bytes()).ok(), "cannot sign")
            }
        };
        let bad_key = || Invalid::new("jwt.private_key", mend);
        let signer = JwtSigner {
            key: key.ok_or_else(bad_key)?,
            header: Box::new(Header { kid: jwt.key_id.clone(), ..Header::new(algorithm) }),
            claims: jwt.claims.clone(),
            algorithm: jwt.algorithm,
            lifetime: Duration::from_secs(jwt.lifetime.into()),
        };
        // Some keys parse, and fail only when they sign.
        signer.sign(Time(0), 0).ok_or_else(bad_key)?;
        Ok(signer)
    }

    /// `id` is a random number, for servers that take each `jti` only once.
    pub fn sign(&self, now: Time, id: u128) -> Option<Token> {
        let issued_at = now.unix_seconds();
        let mut claims = self.claims.clone();
        claims.entry("jti".into()).or_insert_with(|| format!("{id:032x}").into());
        claims.insert("iat".into(), issued_at.into());
        claims.insert("exp".into(), (issued_at + self.lifetime.as_secs() as i64).into());
        let jwt = jsonwebtoken::encode(&self.header, &claims, &self.key).ok()?;
        let mut token = Token::new(&jwt, Time(0).plus(issued_at as f64), self.lifetime)?;
        // The claim is in whole seconds, and would make a token that was signed after a 401 look older than it.
        token.issued_at = now;
        Some(token)
    }

    pub(super) fn key_id(&self) -> Option<&str> {
        self.header.kid.as_deref()
    }
}

fn rsa_key(der: PrivateKeyDer) -> Option<EncodingKey> {
    let PrivateKeyDer::Pkcs8(pkcs8) = &der else { return Some(EncodingKey::from_rsa_der(der.secret_der())) };
    // The signer's own reader of PKCS#8 recurses without a limit, so it gets the key only as aws-lc has written it anew.
    let rewritten = RsaKeyPair::from_pkcs8(pkcs8.secret_pkcs8_der()).ok()?.as_der().ok()?;
    let body = base64::engine::general_purpose::STANDARD.encode(rewritten.as_ref());
    EncodingKey::from_rsa_pem(format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----").as_bytes()).ok()
}

fn p256_key(der: PrivateKeyDer) -> Option<EncodingKey> {
    let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_der()).ok()?;
    Some(EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref()))
}
