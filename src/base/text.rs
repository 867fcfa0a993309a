//! Makes outside text and URLs fit to be shown and logged.

mod suggest;

use url::{Position, Url};

pub use self::suggest::suggest;

const MAX_SHOWN_BYTES: usize = 1024;

/// At most 1 KiB, with nothing that a terminal or a log reader would act on.
pub fn clean(text: &str) -> String {
    if text.len() <= MAX_SHOWN_BYTES && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len().min(MAX_SHOWN_BYTES));
    for character in text.chars() {
        let character = match character {
            '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
            other if other.is_control() => char::REPLACEMENT_CHARACTER,
            other => other,
        };
        if shown.len() + character.len_utf8() > MAX_SHOWN_BYTES {
            break;
        }
        shown.push(character);
    }
    shown
}

/// The start of `text`, for quoting inside a message that has more to say after it.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => clean(&text[..end]) + "…",
        None => clean(text),
    }
}

/// The URL without user, password or fragment, and with `***` for each query value that is not empty.
pub fn shown_url(url: &Url) -> String {
    let mut shown = [url.scheme(), "://", &url[Position::BeforeHost..Position::AfterPath]].concat();
    // A query item with no `=` is itself a value.
    let items = url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|item| item.split_once('='));
    for (index, (name, value)) in items.enumerate() {
        shown.extend([if index == 0 { "?" } else { "&" }, name, if value.is_empty() { "=" } else { "=***" }]);
    }
    shown.truncate(shown.floor_char_boundary(2 * MAX_SHOWN_BYTES));
    shown
}

/// `host:port`, or the host alone for the scheme's default port.
pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaned_text_is_short_and_inert() {
        assert_eq!(clean("a\x1b[2J\0\r\nb"), "a\u{fffd}[2J\u{fffd}  b");
        assert_eq!(clean(&"€".repeat(500)).len(), 1023);
    }

    #[test]
    fn shown_urls_hold_no_secret() {
        for (url, shown) in [
            ("https://me:pw@a.example:8443/x/y?key=s&n=#frag", "https://a.example:8443/x/y?key=***&n="),
            ("http://a.example/?bare-token", "http://a.example/"),
            ("http://[::1]:80/a", "http://[::1]/a"),
        ] {
            assert_eq!(shown_url(&url.parse().unwrap()), shown);
        }
    }
}
