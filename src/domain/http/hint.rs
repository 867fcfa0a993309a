//! What an upstream's headers say about when to come back.

use std::time::{Duration, UNIX_EPOCH};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName};

use crate::base::time::Time;

const SHORTEST_HINT: f64 = 0.1;
const LONGEST_HINT: f64 = 86_400.0;
/// A reset from this number up is a moment (September 2001 or later), since no quota lasts thirty years.
const LEAST_EPOCH: f64 = 1e9;
/// A throttled reply whose quota is not spent has met some other limit, of which the quota's reset says nothing.
const LONGEST_UNSPENT_RESET: f64 = 60.0;

/// The headers that ask for a wait outright, the most trusted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WaitHeader {
    RetryAfterMs,
    PrefixedRetryAfterMs,
    RetryAfter,
    PollInterval,
}

/// The headers that say when a quota resets, the most trusted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ResetHeader {
    RateLimit,
    RateLimitReset,
    PrefixedReset,
    /// The reset of one of several quotas, such as `x-ratelimit-reset-tokens`. It counts only if that one is spent.
    OneOfSeveral,
}

struct Reset {
    header: ResetHeader,
    seconds: f64,
    /// What is left of the quota, if the reply says.
    remaining: Option<f64>,
}

/// The seconds that the upstream asks to be left alone for. A hint that is zero, negative, past or unreadable gives
/// way to the next. The reset of a spent quota counts on any reply, and that of another only on a `throttled` one.
pub fn wait_hint(headers: &HeaderMap, throttled: bool, now: Time) -> Option<f64> {
    // A refusal's `Retry-After` says when the next request will pass, which may be well before the quota is full again.
    if throttled && let Some(wait) = retry_after(headers, now) {
        return Some(wait.as_secs_f64());
    }
    let resets = resets(headers, now);
    let spent = resets.iter().filter(|reset| reset.remaining == Some(0.0)).map(|reset| reset.seconds);
    let asked = asked_wait(headers, WaitHeader::PollInterval, now);
    let seconds = spent.chain(asked).reduce(f64::max).or_else(|| likeliest_reset(&resets).filter(|_| throttled))?;
    Some(seconds.clamp(SHORTEST_HINT, LONGEST_HINT))
}

/// Only what `Retry-After` and its forms in milliseconds say.
pub fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let seconds = asked_wait(headers, WaitHeader::RetryAfter, now)?;
    Some(Duration::from_secs_f64(seconds.clamp(SHORTEST_HINT, LONGEST_HINT)))
}

fn asked_wait(headers: &HeaderMap, least_trusted: WaitHeader, now: Time) -> Option<f64> {
    // One pass over the few names of a reply costs less than hashing each name that might be there.
    let waits = headers.iter().filter_map(|(name, value)| {
        let header = match name.as_str() {
            "retry-after-ms" => WaitHeader::RetryAfterMs,
            "x-ms-retry-after-ms" => WaitHeader::PrefixedRetryAfterMs,
            "retry-after" => WaitHeader::RetryAfter,
            "x-poll-interval" => WaitHeader::PollInterval,
            _ => return None,
        };
        let text = value.to_str().ok()?.trim();
        let seconds = match header {
            WaitHeader::RetryAfterMs | WaitHeader::PrefixedRetryAfterMs => leading_number(text)? / 1000.0,
            WaitHeader::RetryAfter | WaitHeader::PollInterval => wait_in(text, upstream_clock(headers, now))?,
        };
        (seconds > 0.0 && header <= least_trusted).then_some((header, seconds))
    });
    // Of several values of one header, only the longest undercuts none.
    waits.min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1))).map(|(_, seconds)| seconds)
}

/// For a throttled reply that shows no spent quota: the first reset that the most trusted header gives.
fn likeliest_reset(resets: &[Reset]) -> Option<f64> {
    let candidates = resets.iter().filter(|reset| reset.header != ResetHeader::OneOfSeveral);
    let reset = candidates.min_by(|a, b| a.header.cmp(&b.header).then(a.seconds.total_cmp(&b.seconds)))?;
    Some(if reset.remaining.is_some() { reset.seconds.min(LONGEST_UNSPENT_RESET) } else { reset.seconds })
}

fn resets(headers: &HeaderMap, now: Time) -> Vec<Reset> {
    let mut resets = Vec::new();
    for (name, value) in headers {
        let header = match name.as_str() {
            "ratelimit" => ResetHeader::RateLimit,
            "ratelimit-reset" => ResetHeader::RateLimitReset,
            "x-ratelimit-reset" | "x-rate-limit-reset" => ResetHeader::PrefixedReset,
            name if is_quota_header(name, "reset") => ResetHeader::OneOfSeveral,
            _ => continue,
        };
        let text = value.to_str().unwrap_or_default().trim();
        if header == ResetHeader::RateLimit {
            resets.extend(rate_limit_resets(text));
            continue;
        }
        let clock = upstream_clock(headers, now);
        let reset = |text: &str, remaining| Some(Reset { header, seconds: reset_in(text.trim(), clock)?, remaining });
        match remaining_for(headers, name, header) {
            // Several quotas in one pair of headers: `1, 900` and `0, 5000`.
            Some(remaining) if remaining.contains(',') && leading_number(text).is_some() => {
                let quotas = text.split(',').zip(remaining.split(','));
                resets.extend(quotas.filter_map(|(text, remaining)| reset(text, leading_number(remaining))));
            }
            remaining => resets.extend(reset(text, remaining.and_then(leading_number))),
        }
    }
    resets.retain(|reset| reset.seconds > 0.0);
    resets
}

/// The header that says what is left of the quota whose reset is in `name`.
fn remaining_for<'a>(headers: &'a HeaderMap, name: &HeaderName, header: ResetHeader) -> Option<&'a str> {
    let in_another_spelling = || {
        let spellings = ["ratelimit-remaining", "x-ratelimit-remaining", "x-rate-limit-remaining"];
        spellings.into_iter().find_map(|name| headers.get(name)).filter(|_| header != ResetHeader::OneOfSeveral)
    };
    headers.get(name.as_str().replace("reset", "remaining")).or_else(in_another_spelling)?.to_str().ok()
}

/// Whether the reply is a 429, or a 403 that carries `Retry-After` or a remaining quota of 0.
pub fn says_throttled(code: u16, headers: &HeaderMap) -> bool {
    code == 429 || (code == 403 && (headers.contains_key(RETRY_AFTER) || has_spent_quota(headers)))
}

fn has_spent_quota(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| {
        let text = value.to_str().unwrap_or_default();
        match name.as_str() {
            "ratelimit" => parameters(text, ["r", "remaining"]).any(|left| left == 0.0),
            name => is_quota_header(name, "remaining") && text.split(',').any(|left| leading_number(left) == Some(0.0)),
        }
    })
}

fn is_quota_header(name: &str, word: &str) -> bool {
    (name.contains("ratelimit-") || name.contains("rate-limit-")) && name.split('-').any(|part| part == word)
}

/// Dates are read against the reply's own `Date`, since the upstream's clock may differ from ours.
fn upstream_clock(headers: &HeaderMap, now: Time) -> Time {
    headers.get(DATE).and_then(|date| moment(date.to_str().ok()?.trim())).unwrap_or(now)
}

/// Reads seconds, a duration such as `6m0s`, or a date.
fn wait_in(text: &str, clock: Time) -> Option<f64> {
    let duration = || Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64());
    leading_number(text).or_else(duration).or_else(|| Some(moment(text)?.since(clock)))
}

/// A reset may also be in epoch seconds or milliseconds.
fn reset_in(text: &str, clock: Time) -> Option<f64> {
    match leading_number(text) {
        Some(epoch) if epoch >= LEAST_EPOCH => {
            let seconds = if epoch >= LEAST_EPOCH * 1000.0 { epoch / 1000.0 } else { epoch };
            Some(seconds - clock.0 as f64 / 1e6)
        }
        _ => wait_in(text, clock),
    }
}

/// A number, which a proxy may have joined to a repeat of the header, or a draft followed with parameters.
fn leading_number(text: &str) -> Option<f64> {
    let number = text.split([',', ';']).next()?.trim();
    // Digits alone keep out `inf` and `NaN`.
    number.bytes().any(|byte| byte.is_ascii_digit()).then(|| number.parse().ok())?
}

fn moment(text: &str) -> Option<Time> {
    if let Ok(date) = httpdate::parse_http_date(text) {
        return Some(Time(date.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()?));
    }
    // Some servers write the date as mail does: with an offset, or a day of one digit.
    let lenient = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    Time::parse_rfc3339(text).or_else(|| Some(Time(lenient.parse_timestamp(text).ok()?.as_microsecond())))
}

/// The quotas in `"burst";r=0;t=2, "daily";r=900;t=5000`. Earlier drafts wrote one as `limit=10, remaining=0, reset=2`.
fn rate_limit_resets(text: &str) -> impl Iterator<Item = Reset> {
    let is_earlier_draft = !text.contains(';');
    text.split(move |letter| letter == ',' && !is_earlier_draft).filter_map(|quota| {
        let seconds = parameters(quota, ["t", "reset"]).next()?;
        Some(Reset { header: ResetHeader::RateLimit, seconds, remaining: parameters(quota, ["r", "remaining"]).next() })
    })
}

fn parameters<'a>(text: &'a str, names: [&'a str; 2]) -> impl Iterator<Item = f64> + 'a {
    text.split([',', ';']).filter_map(move |parameter| {
        let (name, value) = parameter.split_once('=')?;
        names.iter().any(|wanted| name.trim().eq_ignore_ascii_case(wanted)).then(|| leading_number(value))?
    })
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Tuesday, 14 November 2023, 22:13:20 UTC.
    const NOW: Time = Time(1_700_000_000_000_000);

    /// Headers written as `name: value | name: value`.
    fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split(" | ").filter_map(|line| line.split_once(':'));
        pairs.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn hints_that_count_on_any_reply() {
        for (lines, expected) in [
            ("Retry-After: 7", 7.0),
            ("Retry-After:  2.5 ", 2.5),
            ("Retry-After: 3, 3", 3.0),
            ("Retry-After: 3 | Retry-After: 9", 9.0),
            ("Retry-After: 0.001", 0.1),
            ("Retry-After: 99999999999999999999999", 86_400.0),
            ("Retry-After: Tue, 14 Nov 2023 22:13:50 GMT", 30.0),
            ("Retry-After: Tuesday, 14-Nov-23 22:13:50 GMT", 30.0),
            ("Retry-After: Tue Nov 14 22:13:50 2023", 30.0),
            ("Retry-After: Tue, 14 Nov 2023 23:13:50 +0100", 30.0),
            ("Retry-After: 2023-11-14T22:13:50Z", 30.0),
            ("Retry-After: Sat, 01 Jan 2000 00:00:12 GMT | Date: Sat, 01 Jan 2000 00:00:00 GMT", 12.0),
            ("Retry-After: Tue, 14 Nov 2023 22:13:50 GMT | Date: yesterday", 30.0),
            ("X-Poll-Interval: 60", 60.0),
            ("X-Poll-Interval: 60 | Retry-After: 7", 7.0),
            ("Retry-After: 7 | x-ms-retry-after-ms: 1500", 1.5),
            ("Retry-After: 7 | x-ms-retry-after-ms: 1500 | retry-after-ms: 250", 0.25),
            ("retry-after-ms: 0 | Retry-After: soon | X-Poll-Interval: 4", 4.0),
            ("RateLimit: \"a\";r=5;t=30 | X-Poll-Interval: 4", 4.0),
            ("RateLimit: \"a\";r=0;t=30 | X-Poll-Interval: 4", 30.0),
            ("RateLimit: \"a\";r=0;t=30 | Retry-After: 45", 45.0),
            ("X-RateLimit-Reset: 1700000300 | X-RateLimit-Remaining: 0", 300.0),
            ("RateLimit-Reset: 300 | X-RateLimit-Remaining: 0", 300.0),
            ("X-RateLimit-Reset: 1, 5000 | X-RateLimit-Remaining: 0, 900", 1.0),
            ("X-RateLimit-Reset: 1, 5000 | X-RateLimit-Remaining: 1, 0", 5000.0),
            ("RateLimit: \"default\";r=0;t=30", 30.0),
            ("RateLimit: \"day\";r=900;t=5000, \"burst\"; r=0; t=2", 2.0),
            ("RateLimit: \"burst\";r=0;t=2, \"day\";r=0;t=5000", 5000.0),
            ("RateLimit: limit=10, remaining=0, reset=8", 8.0),
            ("x-ratelimit-reset-tokens: 6s | x-ratelimit-remaining-tokens: 0 | x-ratelimit-reset-requests: 9m", 6.0),
        ] {
            for throttled in [false, true] {
                assert_eq!(wait_hint(&headers(lines), throttled, NOW), Some(expected), "{lines}");
            }
        }
    }

    #[test]
    fn hints_that_count_only_on_a_throttled_reply() {
        for (lines, expected) in [
            ("RateLimit: \"day\";r=900;t=5000, \"burst\";r=1;t=2", 2.0),
            ("X-RateLimit-Reset: 9 | RateLimit-Reset: 5 | RateLimit: \"a\";t=3", 3.0),
            ("X-RateLimit-Reset: 9 | RateLimit-Reset: 5", 5.0),
            ("RateLimit: \"day\";r=900;t=5000", 60.0),
            ("X-RateLimit-Reset: 1700003000 | X-RateLimit-Remaining: 4000", 60.0),
            ("X-RateLimit-Reset: 20 | X-RateLimit-Remaining: 4000", 20.0),
            ("RateLimit-Reset: 1700000045", 45.0),
            ("X-RateLimit-Reset: 1700000002.5", 2.5),
            ("X-RateLimit-Reset: 1700000045000", 45.0),
            ("X-RateLimit-Reset: 1700000045 | Date: Tue, 14 Nov 2023 22:14:00 GMT", 5.0),
            ("X-RateLimit-Reset: 6m0s", 360.0),
            ("X-RateLimit-Reset: 1h2m3.5s", 3723.5),
            ("X-RateLimit-Reset: 250ms", 0.25),
            ("X-Rate-Limit-Reset: 2023-11-14T23:14:20+01:00", 60.0),
        ] {
            assert_eq!(wait_hint(&headers(lines), true, NOW), Some(expected), "{lines}");
            assert_eq!(wait_hint(&headers(lines), false, NOW), None, "{lines}");
        }
    }

    #[test]
    fn only_a_refusals_retry_after_undercuts_a_spent_quota() {
        let headers = headers("X-RateLimit-Reset: 300 | X-RateLimit-Remaining: 0 | Retry-After: 2");
        assert_eq!([true, false].map(|throttled| wait_hint(&headers, throttled, NOW)), [Some(2.0), Some(300.0)]);
    }

    #[test]
    fn useless_hints_are_ignored() {
        let values =
            ["", "0", "-5", "0s", "-3s", "NaN", "inf", "soon", "5 parsecs", "1.2.3", "s", "2001-01-01T00:00:00Z"];
        for name in ["retry-after-ms", "Retry-After", "X-Poll-Interval", "RateLimit", "X-RateLimit-Reset"] {
            for value in values {
                assert_eq!(wait_hint(&headers(&format!("{name}: {value}")), true, NOW), None, "{name}: {value}");
            }
        }
        for lines in ["", "X-RateLimit-Reset: 1699999999", "RateLimit-Policy: \"a\";q=100;w=60"] {
            assert_eq!(wait_hint(&headers(lines), true, NOW), None, "{lines}");
        }
    }

    #[test]
    fn which_replies_are_throttled() {
        for (code, lines, expected) in [
            (429, "", true),
            (403, "Retry-After: 5", true),
            (403, "X-RateLimit-Remaining: 0", true),
            (403, "X-Rate-Limit-Remaining: 0.0", true),
            (403, "RateLimit-Remaining: 0", true),
            (403, "x-ratelimit-remaining-requests: 0", true),
            (403, "acme-ratelimit-tokens-remaining: 0", true),
            (403, "RateLimit: \"day\";r=9;t=50, \"burst\";r=0;t=2", true),
            (403, "RateLimit: limit=10, remaining=0, reset=8", true),
            (403, "", false),
            (403, "X-RateLimit-Remaining: 10 | X-RateLimit-Used: 0 | X-RateLimit-Reset: 5", false),
            (403, "RateLimit: \"a\";r=10;t=0", false),
            (200, "X-RateLimit-Remaining: 0", false),
            (503, "Retry-After: 5", false),
        ] {
            assert_eq!(says_throttled(code, &headers(lines)), expected, "{code} {lines}");
        }
    }

    fn any_header() -> impl Strategy<Value = (HeaderName, HeaderValue)> {
        let names =
            vec!["retry-after-ms", "retry-after", "ratelimit", "x-ratelimit-reset", "ratelimit-remaining", "date"];
        let hint_like = "([0-9]{1,22}|[-.,;=: TZe]|[hmsrt]|ms|Tue, 14 Nov |GMT){0,8}".prop_map(String::into_bytes);
        let bytes = prop::collection::vec(prop_oneof![0x20..0x7f_u8, 0x80..=0xff_u8], 0..40);
        (prop::sample::select(names), prop_oneof![hint_like, bytes])
            .prop_map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_bytes(&value).unwrap()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_headers_give_a_hint_in_bounds_or_none(lines in prop::collection::vec(any_header(), 0..5), now: i64) {
            let headers: HeaderMap = lines.into_iter().collect();
            let hint = wait_hint(&headers, true, Time(now));
            prop_assert!(hint.is_none_or(|seconds| (0.1..=86_400.0).contains(&seconds)));
            prop_assert!(says_throttled(403, &headers) || !headers.contains_key(RETRY_AFTER));
        }

        #[test]
        fn every_form_of_one_wait_reads_the_same(seconds in 1..86_400_i64) {
            let then = NOW.plus(seconds as f64);
            for lines in [
                format!("Retry-After: {seconds}"),
                format!("retry-after-ms: {seconds}000"),
                format!("RateLimit: \"a\";r=0;t={seconds}"),
                format!("RateLimit-Reset: {}", then.unix_seconds()),
                format!("X-RateLimit-Reset: {then}"),
                format!("X-RateLimit-Reset: {}m{}s", seconds / 60, seconds % 60),
            ] {
                prop_assert_eq!(wait_hint(&headers(&lines), true, NOW), Some(seconds as f64), "{}", lines);
            }
        }
    }
}
