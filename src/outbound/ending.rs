//! Bodies that end only where their TLS connection does.
//!
//! Many servers, Python's among them, close the socket without TLS's `close_notify`. Where no length was stated, that
//! looks just like a connection that broke, and only the body itself can show that it is all there.

use http::HeaderMap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use super::faults::NO_CLOSE_NOTIFY;
use crate::domain::http::answer::Fault;
use crate::formats::reply::{decode, json_in};
use crate::formats::xml;

/// What a reply's head says about the end of its body.
#[derive(Clone, Copy)]
pub struct BodyEnding {
    is_marked: bool,
    code: u16,
}

impl BodyEnding {
    pub fn of(code: u16, headers: &HeaderMap) -> BodyEnding {
        let is_marked = headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING);
        BodyEnding { is_marked, code }
    }

    /// Passes on the fault that stopped the reading, unless that was only the end of the body.
    pub fn forgive(self, fault: Fault, received: &[u8]) -> Result<(), Fault> {
        let may_be_the_end = !self.is_marked && fault.message().ends_with(NO_CLOSE_NOTIFY);
        // A refusal or a bare acceptance says what matters in its head.
        let head_suffices = self.code >= 300 || (self.code == 202 && received.is_empty());
        let is_usable = || head_suffices || crate::threads::heavy(received.len(), || is_whole_document(received));
        if may_be_the_end && is_usable() { Ok(()) } else { Err(fault) }
    }
}

fn is_whole_document(bytes: &[u8]) -> bool {
    let text = decode(bytes, None);
    match text.trim_start().chars().next() {
        Some('{' | '[' | '"') => json_in(&bytes.to_vec().into(), None).is_some(),
        Some('<') => xml::to_json(&text).is_some(),
        // A number, a word or a table that was cut short still looks like one.
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_beginning_of_a_document_is_taken_for_the_whole() {
        for document in [r#"{"a": [1, {"b": "}"}]}"#, "[[1], [2]]", "<?xml version='1.0'?><a><a/><a>1</a></a>"] {
            assert!(is_whole_document(document.as_bytes()), "{document}");
            assert!((0..document.len()).all(|length| !is_whole_document(&document.as_bytes()[..length])), "{document}");
        }
        assert!(!is_whole_document(b"12") && !is_whole_document(b"a,b\n1,2\n"));
    }
}
