//! Turns the HTTP client's errors into faults whose words are safe to show.

use std::error::Error;

use super::resolver::Blocked;
use crate::domain::http::answer::Fault;
use crate::domain::keywords::ErrorCode;
use crate::domain::spec::BLOCKED;

pub const NO_CLOSE_NOTIFY: &str = "the server closed the connection without TLS's close_notify";
const USE_A_PROXY: &str = "reach it through a reverse proxy that does";

pub fn blocked(host: &str) -> Fault {
    Fault::Fatal(ErrorCode::BlockedAddress.because(format!("{host} {BLOCKED}")))
}

fn causes(error: &dyn Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// The client's own message holds the URL, and with it perhaps a secret.
pub fn root_cause(error: &reqwest::Error) -> String {
    in_plain_words(causes(error).last().map_or_else(|| "no reason is known".into(), ToString::to_string))
}

fn in_plain_words(cause: String) -> String {
    if cause.contains("without sending TLS close_notify") { NO_CLOSE_NOTIFY.into() } else { cause }
}

pub fn fault_of(error: reqwest::Error) -> Fault {
    let cause = root_cause(&error);
    match causes(&error).find_map(|cause| cause.downcast_ref::<Blocked>()) {
        Some(Blocked(host)) => blocked(host),
        None if error.is_connect() && !wants_client_certificate(&cause) => {
            let advice = handshake_advice(&cause).map(|advice| format!("; {advice}"));
            Fault::NotConnected(format!("could not connect: {cause}{}", advice.unwrap_or_default()))
        }
        None if error.is_builder() => unsendable(),
        None => fault_after_connecting(&cause),
    }
}

pub fn broken(error: &hyper::Error) -> Fault {
    let cause = causes(error).last().map_or_else(|| error.to_string(), ToString::to_string);
    fault_after_connecting(&in_plain_words(cause))
}

pub fn unsendable() -> Fault {
    Fault::Fatal(ErrorCode::HttpError.because("the URL cannot be sent as it is"))
}

fn fault_after_connecting(cause: &str) -> Fault {
    // In TLS 1.3 this comes after the handshake, but still before the server has read any of the request.
    if wants_client_certificate(cause) {
        Fault::NotConnected(format!(
            "could not connect: the server needs a client certificate ({cause}), which polld does not send; {USE_A_PROXY}"
        ))
    } else if is_not_http1(cause) {
        Fault::Broken(format!(
            "the reply is not HTTP/1.1 ({cause}); if the server needs HTTP/2, which polld does not speak, {USE_A_PROXY}"
        ))
    } else {
        Fault::Broken(format!("the connection broke: {cause}"))
    }
}

fn wants_client_certificate(cause: &str) -> bool {
    matches!(cause.strip_prefix("received fatal alert: "), Some("CertificateRequired" | "BadCertificate"))
}

/// A server of HTTP/2 begins with a binary frame, which may come even before the request has left.
fn is_not_http1(cause: &str) -> bool {
    cause.contains("invalid HTTP version") || cause.contains("unexpected message")
}

/// The text is matched because the TLS library gives these causes no type that a caller could test for.
fn handshake_advice(cause: &str) -> Option<String> {
    let reissue = "issue it again with `openssl req -x509 … -addext basicConstraints=critical,CA:FALSE -addext \
                   subjectAltName=DNS:HOST`, and give that to --ca-file";
    if cause.contains("CaUsedAsEndEntity") {
        Some(format!("the server's self-signed certificate is marked as an authority: {reissue}"))
    } else if cause.contains("UnsupportedCertVersion") {
        Some(format!("the server's certificate is X.509 version 1: {reissue}"))
    } else if cause.contains("UnknownIssuer") {
        Some("give the server's self-signed certificate, or the authority that signed it, to --ca-file".into())
    } else if cause.contains("NoApplicationProtocol") {
        Some(format!("the server needs HTTP/2, which polld does not speak; {USE_A_PROXY}"))
    } else if cause.contains("HandshakeFailure") {
        Some("the server needs a client certificate, which polld does not send, or has only outdated ciphers".into())
    } else {
        None
    }
}
