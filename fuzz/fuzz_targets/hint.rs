//! Whatever the headers say, a hint is between 0.1 s and a day. The input is one value a line.

#![no_main]

use http::{HeaderMap, HeaderValue};
use polld_fuzz::base::time::Time;
use polld_fuzz::hint::{says_throttled, wait_hint};

const NAMES: [&str; 10] = [
    "retry-after",
    "date",
    "retry-after-ms",
    "x-poll-interval",
    "ratelimit",
    "ratelimit-reset",
    "x-ratelimit-reset",
    "x-ratelimit-remaining",
    "x-ratelimit-reset-tokens",
    "x-ratelimit-remaining-tokens",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut headers = HeaderMap::new();
    for (name, line) in NAMES.into_iter().zip(input.split(|byte| *byte == b'\n')) {
        if let Ok(value) = HeaderValue::from_bytes(line) {
            headers.insert(name, value);
        }
    }
    let hint = wait_hint(
        &headers,
        says_throttled(403, &headers) || input.len().is_multiple_of(2),
        Time(1_800_000_000_000_000),
    );
    assert!(hint.is_none_or(|seconds| (0.1..=86_400.0).contains(&seconds)), "{hint:?}");
});
