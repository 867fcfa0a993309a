//! URLs: reading them, appending to a base, and taking the user and password out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use url::{Origin, Position, Url};

const MAX_URL_BYTES: usize = 60_000;

fn checked(parsed: Result<Url, url::ParseError>) -> Result<Url, String> {
    match parsed {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => Err("must be an http:// or https:// URL".into()),
        Ok(url) if url.as_str().len() > MAX_URL_BYTES => Err(format!("is longer than {MAX_URL_BYTES} bytes")),
        Ok(url) => Ok(url),
        Err(url::ParseError::RelativeUrlWithoutBase) => Err("must start with http:// or https://".into()),
        Err(error) => Err(format!("is not a URL: {error}")),
    }
}

pub fn absolute(text: &str) -> Result<Url, String> {
    checked(Url::parse(text.trim()))
}

/// A link as a browser would follow it from `page`.
pub fn follow(page: Option<&Url>, link: &str) -> Result<Url, String> {
    if link.trim().is_empty() {
        return Err("is empty".into());
    }
    checked(Url::options().base_url(page).parse(link.trim()))
}

pub fn has_scheme(text: &str) -> bool {
    let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    text.trim_start().split_once("://").is_some_and(|(scheme, _)| !scheme.is_empty() && is_scheme(scheme))
}

/// `text` itself if it has a scheme; otherwise appended to the base's path, whose query is kept.
pub fn append(base: Option<&Url>, text: &str) -> Result<Url, String> {
    let text = text.trim();
    if has_scheme(text) {
        return absolute(text);
    }
    let base = base.ok_or("must start with http:// or https://, or the job needs a base_url")?;
    if text.is_empty() && base.fragment().is_none() {
        return Ok(base.clone());
    }
    let stem = &base[..Position::AfterPath];
    let mut url = if text.is_empty() || text.starts_with('?') {
        absolute(&format!("{stem}{text}"))
    } else {
        absolute(&format!("{}/{}", stem.trim_end_matches('/'), text.trim_start_matches('/')))
    }?;
    if let Some(shared) = base.query() {
        let query = url.query().map_or_else(|| shared.to_owned(), |own| format!("{shared}&{own}"));
        url.set_query(Some(&query));
    }
    Ok(url)
}

/// The URL up to its path, if `prefix` spells out the whole of its origin.
pub fn written_root(prefix: &str) -> Option<Url> {
    let (scheme, rest) = prefix.split_once("://")?;
    absolute(&format!("{scheme}://{}", &rest[..rest.find(['/', '?', '#'])?])).ok()
}

/// An entry of `trusted_origins` or of a credential's `origins`.
pub fn origin(text: &str) -> Result<Origin, String> {
    let url = absolute(text)?;
    if url.host_str().is_some_and(|host| host.contains('*')) {
        return Err("takes no wildcard; list each origin".into());
    }
    Ok(url.origin())
}

/// Whether the link carries its own authority in its query, as those of object stores and CDNs do.
pub fn is_signed(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| {
        let name = name.to_ascii_lowercase();
        name.ends_with("signature") || ["sig", "token", "__token__", "jwt", "hmac", "auth_key"].contains(&name.as_str())
    })
}

/// Removes `user:password@` and gives it as an `Authorization` value.
pub fn take_basic(url: &mut Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_password(None).and(url.set_username("")).ok()?;
    basic(&percent_decode_str(&pair).collect::<Vec<u8>>())
}

pub fn basic(user_and_password: &[u8]) -> Option<HeaderValue> {
    HeaderValue::try_from(format!("Basic {}", STANDARD.encode(user_and_password))).ok()
}

/// Adds `pairs` to the query, in place of any items of the same names.
pub fn set_query(url: &mut Url, pairs: &[(String, String)]) {
    if pairs.is_empty() {
        return;
    }
    let is_replaced = |item: &str| {
        url::form_urlencoded::parse(item.as_bytes()).any(|(name, _)| pairs.iter().any(|(given, _)| *given == name))
    };
    // The other items keep their exact spelling, which a signature may cover.
    let own = url.query().unwrap_or_default().split('&').filter(|item| !item.is_empty() && !is_replaced(item));
    let own = own.collect::<Vec<_>>().join("&");
    url.set_query(Some(&own));
    url.query_pairs_mut().extend_pairs(pairs);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn text_without_a_scheme_goes_under_the_base() {
        for (base, text, joined) in [
            ("https://a.example/v1", "jobs", "https://a.example/v1/jobs"),
            ("https://a.example/v1/", " /jobs?x=1 ", "https://a.example/v1/jobs?x=1"),
            ("https://a.example/v1?key=k", "op:cancel?x=1", "https://a.example/v1/op:cancel?key=k&x=1"),
            ("https://a.example/v1", "//b.example/x", "https://a.example/v1/b.example/x"),
            ("https://a.example/v1", "go?to=http://b.example", "https://a.example/v1/go?to=http://b.example"),
            ("https://a.example/v1", "HTTP://B.example", "http://b.example/"),
        ] {
            assert_eq!(append(Some(&base.parse().unwrap()), text).unwrap().as_str(), joined);
        }
        assert!(append(None, "jobs").is_err() && append(None, "ftp://a.example/x").is_err());
    }

    #[test]
    fn an_origin_counts_as_written_only_when_it_is_whole() {
        assert_eq!(written_root("https://a.example:8/x/").unwrap().as_str(), "https://a.example:8/");
        assert_eq!(written_root("https://a.example"), None);
    }

    #[test]
    fn added_query_items_replace_their_namesakes_only() {
        let mut url = absolute("https://a.example/?sig=a%2Fb+c&page=1").unwrap();
        set_query(&mut url, &[("page".into(), "2&x".into())]);
        assert_eq!(url.query(), Some("sig=a%2Fb+c&page=2%26x"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn appending_never_leaves_the_base_origin(text in r"([/\\@:?#.%\t a-c]|\PC){0,24}") {
            let base = absolute("https://a.example/v1").unwrap();
            if let (false, Ok(url)) = (has_scheme(&text), append(Some(&base), &text)) {
                prop_assert_eq!(url.origin(), base.origin());
            }
            if let Ok(url) = follow(Some(&base), &text) {
                prop_assert!(url.has_host());
            }
        }
    }
}
