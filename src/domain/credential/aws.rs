//! Signature Version 4.

use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    self, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::stored::AwsKey;
use crate::base::time::Time;
use crate::domain::http::aws::is_presigned;
use crate::domain::http::exchange::HopRequest;
use crate::domain::http::file::Payload;

/// The services that sign a path as S3 does: encoded once, and with its repeated slashes.
const S3_SERVICES: [&str; 4] = ["s3", "s3-outposts", "s3-object-lambda", "s3express"];
/// Besides S3, these want the body's hash in a header.
const HASH_HEADER_SERVICES: [&str; 2] = ["glacier", "aoss"];
const ESCAPED_IN_S3_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

pub(super) fn sign(key: &AwsKey, request: &mut HopRequest, now: Time) -> Result<(), Box<dyn std::error::Error>> {
    // A server refuses a request that is signed both in its query and in a header.
    if is_presigned(&request.url) {
        return Ok(());
    }
    // Servers disagree on whether a `+` in a query is a space, and the signer takes it for one.
    let query = request.url.query().map(|query| query.replace('+', "%20"));
    request.url.set_query(query.as_deref());

    let body = match &request.body {
        None => SignableBody::Bytes(&[]),
        Some(Payload::Bytes(bytes)) => SignableBody::Bytes(bytes),
        Some(Payload::File(file)) => SignableBody::Precomputed(file.sha256.clone()),
        // Its boundary, which is in its content type too, is chosen as it is sent.
        Some(Payload::Multipart(_)) => SignableBody::UnsignedPayload,
    };
    let is_multipart = body == SignableBody::UnsignedPayload;
    let is_s3 = S3_SERVICES.contains(&key.service.as_str());
    let mut settings = SigningSettings::default();
    if is_s3 || HASH_HEADER_SERVICES.contains(&key.service.as_str()) || is_multipart {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    if is_s3 {
        // S3 checks the signature against its own encoding of the path, so that is the one to send and to sign.
        let path: Vec<u8> = percent_decode_str(request.url.path()).collect();
        request.url.set_path(&percent_encode(&path, ESCAPED_IN_S3_PATH).to_string());
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }

    let identity =
        Credentials::new(&key.access_key_id, &key.secret_access_key, key.session_token.clone(), None, "polld");
    let identity = identity.into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(&key.region)
        .name(&key.service)
        .time(UNIX_EPOCH + Duration::from_secs(now.unix_seconds().try_into()?))
        .settings(settings)
        .build()?;
    // Proxies rewrite or drop these two.
    let headers = request.headers.iter().filter(|(name, _)| **name != ACCEPT_ENCODING && **name != CONTENT_LENGTH);
    let headers = headers.filter(|(name, _)| !is_multipart || **name != CONTENT_TYPE);
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let signable = SignableRequest::new(request.method.as_str(), request.url.as_str(), headers, body)?;
    let (instructions, _) = http_request::sign(signable, &params.into())?.into_parts();
    for (name, value) in instructions.headers() {
        request.headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    Ok(())
}
