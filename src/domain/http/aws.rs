//! Knowing AWS's presigned links, and its refusals of a key.

use url::Url;

use crate::domain::input::scalar_text;
use crate::formats::reply::Reply;

/// The codes with which AWS's services say that a key is unknown, has expired or has another secret. `AccessDenied` is
/// not among them: it is about what a good key may do.
const KEY_REFUSALS: [&str; 9] = [
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
    "UnrecognizedClientException",
];

/// By Version 4, by S3's older Version 2, or for CloudFront.
pub fn is_presigned(url: &Url) -> bool {
    let has = |wanted: &str| url.query_pairs().any(|(name, _)| name.eq_ignore_ascii_case(wanted));
    has("X-Amz-Signature") || (has("Signature") && (has("AWSAccessKeyId") || has("Key-Pair-Id")))
}

/// A presigned link bears someone else's key, so its refusal says nothing of the credential's.
pub fn refuses_key(reply: &Reply) -> bool {
    matches!(reply.code, 400 | 403)
        && !is_presigned(&reply.url)
        && error_code(reply).is_some_and(|code| code.split(['#', ':']).any(|word| KEY_REFUSALS.contains(&word)))
}

/// Each of AWS's protocols has its own place for it. It may have a namespace before a `#`, and a URL after a `:`.
fn error_code(reply: &Reply) -> Option<String> {
    let in_json = || {
        let body = reply.json()?;
        scalar_text(&body.get("__type").or_else(|| body.get("Error")?.get("Code"))?)
    };
    let in_xml = || Some(reply.text().split_once("<Code>")?.1.split_once("</Code>")?.0.to_owned());
    reply.header("x-amzn-errortype").map(str::to_owned).or_else(in_json).or_else(in_xml)
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderName, HeaderValue, Method};

    use super::*;

    fn url(query: &str) -> Url {
        Url::parse(&format!("https://aws.test/?{query}")).unwrap()
    }

    #[test]
    fn a_link_is_presigned_in_any_of_its_forms() {
        for query in ["x-amz-signature=a", "AWSAccessKeyId=k&Expires=9&Signature=a", "Signature=a&Key-Pair-Id=k"] {
            assert!(is_presigned(&url(query)), "{query}");
        }
        for query in ["", "Signature=of-the-artist", "AWSAccessKeyId=k"] {
            assert!(!is_presigned(&url(query)), "{query}");
        }
    }

    #[test]
    fn a_refused_key_is_told_from_other_refusals_in_each_protocol() {
        let expired = "<Error><Code>ExpiredToken</Code></Error>";
        for (code, query, error_type, body, is_about_key) in [
            (400, "", "", expired, true),
            (403, "", "", "<ErrorResponse><Error><Code>InvalidClientTokenId</Code></Error></ErrorResponse>", true),
            (403, "", "", r#"{"Error": {"Code": "SignatureDoesNotMatch"}}"#, true),
            (400, "", "", r#"{"__type": "com.example.service#UnrecognizedClientException"}"#, true),
            (403, "", "InvalidSignatureException:http://aws.test/", "{}", true),
            (403, "", "", "<Error><Code>AccessDenied</Code><Key>ExpiredToken</Key></Error>", false),
            (400, "", "", r#"{"__type": "ValidationException", "message": "InvalidToken"}"#, false),
            (400, "X-Amz-Signature=a", "", expired, false),
            (200, "", "", expired, false),
        ] {
            let header = (HeaderName::from_static("x-amzn-errortype"), HeaderValue::from_static(error_type));
            let reply = Reply::new(Method::GET, code, HeaderMap::from_iter([header]), body.into(), url(query));
            assert_eq!(refuses_key(&reply), is_about_key, "{code} {query} {error_type} {body}");
        }
    }
}
