//! The cookies of a job that has `cookies: true`. They expire by the system's clock, also in a preview.

use std::sync::Arc;

use cookie_store::Cookie;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

/// The least that RFC 6265 asks a browser to keep of one cookie, and for one site.
const MAX_COOKIE_BYTES: usize = 4096;
const MAX_COOKIES: usize = 50;
/// The jar is written with each of the job's steps. Servers refuse a longer header anyway.
const MAX_JAR_BYTES: usize = 16 * 1024;

/// Cookies in the order in which they were first set.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CookieJar(Option<Arc<[Cookie<'static>]>>);

/// What replies have set, in order. An expired cookie here removes its namesake.
#[derive(Clone, Default)]
pub struct SetCookies(Vec<Cookie<'static>>);

impl SetCookies {
    /// Adds those of a reply from `url`. One that is malformed, too large or for another site is ignored.
    pub fn read(&mut self, headers: &HeaderMap, url: &Url) {
        let lines = headers.get_all(SET_COOKIE).iter().filter(|line| line.len() <= MAX_COOKIE_BYTES);
        let lines = lines.filter_map(|line| String::from_utf8(line.as_bytes().to_vec()).ok());
        self.0.extend(lines.filter_map(|line| Cookie::parse(line, url).ok()));
    }
}

impl CookieJar {
    pub fn is_empty(&self) -> bool {
        self.cookies().is_empty()
    }

    fn cookies(&self) -> &[Cookie<'static>] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Past the limits, the oldest cookies go.
    pub fn update(&mut self, set: &SetCookies) {
        if set.0.is_empty() {
            return;
        }
        let identity =
            |cookie: &Cookie| (String::from(&cookie.domain), String::from(&cookie.path), cookie.name().to_owned());
        let mut cookies = self.cookies().to_vec();
        for new in &set.0 {
            match cookies.iter_mut().find(|old| old.name() == new.name() && identity(old) == identity(new)) {
                Some(old) => *old = new.clone(),
                None => cookies.push(new.clone()),
            }
        }
        cookies.retain(|cookie| !cookie.is_expired());
        let mut bytes = 0;
        let newest = cookies.iter().rev().take(MAX_COOKIES).take_while(|cookie| {
            bytes += cookie.to_string().len();
            bytes <= MAX_JAR_BYTES
        });
        let first_kept = cookies.len() - newest.count();
        self.0 = Some(cookies[first_kept..].into());
    }

    /// Adds the cookies that are for `url` to any `Cookie` header of the job's own, in place of their namesakes there.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let mut cookies: Vec<_> = self.cookies().iter().filter(|one| one.matches(url) && !one.is_expired()).collect();
        if cookies.is_empty() {
            return;
        }
        cookies.sort_by_key(|cookie| std::cmp::Reverse(cookie.path.len()));
        let given = headers.get(COOKIE).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
        let given = cookie::Cookie::split_parse(given).filter_map(Result::ok);
        let given = given.filter(|own| cookies.iter().all(|cookie| cookie.name() != own.name()));
        let pairs = cookies.iter().map(|cookie| cookie.stripped().to_string()).chain(given.map(|own| own.to_string()));
        if let Ok(value) = HeaderValue::try_from(pairs.collect::<Vec<_>>().join("; ").into_bytes()) {
            headers.insert(COOKIE, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A jar that has been set these from `https://api.site.test/v1/login`, and has been through storage.
    fn jar(lines: &[impl AsRef<str>]) -> CookieJar {
        let headers = lines.iter().map(|line| (SET_COOKIE, line.as_ref().parse().unwrap())).collect();
        let (mut set, mut jar) = (SetCookies::default(), CookieJar::default());
        set.read(&headers, &"https://api.site.test/v1/login".parse().unwrap());
        jar.update(&set);
        serde_json::from_str(&serde_json::to_string(&jar).unwrap()).unwrap()
    }

    fn sent(jar: &CookieJar, url: &str, own: Option<&str>) -> String {
        let mut headers = own.into_iter().map(|own| (COOKIE, own.parse().unwrap())).collect();
        jar.add_to(&mut headers, &url.parse().unwrap());
        headers.get(COOKIE).map_or("", |value| value.to_str().unwrap()).to_owned()
    }

    #[test]
    fn cookies_go_where_a_browser_would_send_them() {
        let jar = jar(&[
            "root=old; Path=/",
            "near=\"a%20b\"; HttpOnly",
            "wide=1; Domain=site.test; Path=/; Secure; Max-Age=99999999999999999999",
            "foreign=1; Domain=other.test; Path=/",
            "gone=1; Path=/",
            "gone=; Path=/; Max-Age=0",
            "stale=1; Path=/; Expires=Wed, 21 Oct 2015 07:28:00 GMT",
            "root=new; Path=/",
            "no value",
        ]);
        for (url, expected) in [
            ("https://api.site.test/v1/jobs", "near=\"a%20b\"; root=new; wide=1"),
            ("http://api.site.test/v10", "root=new"),
            ("https://files.site.test/", "wide=1"),
            ("https://other.test/", ""),
        ] {
            assert_eq!(sent(&jar, url, None), expected, "{url}");
        }
        assert_eq!(sent(&jar, "http://api.site.test/", Some("own=1; root=first")), "root=new; own=1");
    }

    #[test]
    fn a_full_jar_keeps_the_newest() {
        let of_size = |size: usize| jar(&Vec::from_iter((0..80).map(|n| format!("c{n}={}", "x".repeat(size)))));
        assert_eq!([1, 4000, 5000].map(|size| of_size(size).cookies().len()), [50, 4, 0]);
        assert_eq!(of_size(1).cookies()[0].name(), "c30");
    }
}
