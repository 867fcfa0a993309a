//! Finds the upstream's own words in a reply: why it refused or failed, and its id for the request.

use super::detect::is_web_page;
use super::vocabulary::says_all_is_well;
use crate::base::text::clean;
use crate::formats::json::{Json, Kind};
use crate::formats::reply::Reply;

/// A quote stands between these, so that it can be left out of the log: an upstream may repeat a secret in it.
const OPEN: char = '“';
const CLOSE: char = '”';

/// Leaves room in a message of 1 KiB for what polld has to say after it.
const MAX_QUOTE_BYTES: usize = 500;
const MAX_TEXTS: usize = 3;
const MAX_DEPTH: usize = 5;
/// Members and items that are looked at in all, however large the reply is.
const MAX_VISITS: usize = 400;
const MAX_REQUEST_ID_BYTES: usize = 128;

/// `own`, followed by the upstream's reason if the reply has one that is more than a word which `own` has quoted.
pub fn with_quote(own: &str, reply: &Reply) -> String {
    match reason_in(reply).filter(|reason| !own.contains(&format!("\"{reason}\""))) {
        Some(reason) => format!("{own}: {OPEN}{reason}{CLOSE}"),
        None => own.to_owned(),
    }
}

/// A message as the log may have it.
pub fn without_quotes(message: &str) -> String {
    let mut pieces = message.split(OPEN);
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for quoted in pieces {
        kept.extend(["…", quoted.split_once(CLOSE).map_or("", |(_, after)| after)]);
    }
    kept
}

pub fn reason_in(reply: &Reply) -> Option<String> {
    let is_page = is_web_page(reply);
    let reason = match reply.json().or_else(|| reply.xml().filter(|_| !is_page)) {
        Some(tree) => Search { visits: 0 }.reason(tree)?,
        None if is_page => page_title(&reply.text())?,
        None => plain_text(&reply.text())?,
    };
    let start = &reason[..reason.floor_char_boundary(2 * MAX_QUOTE_BYTES)];
    let mut quote = clean(&start.split_whitespace().collect::<Vec<_>>().join(" ").replace([OPEN, CLOSE], "\""));
    if quote.len() > MAX_QUOTE_BYTES {
        quote.truncate(quote.floor_char_boundary(MAX_QUOTE_BYTES));
        quote.push('…');
    }
    Some(quote).filter(|quote| is_reason(quote))
}

/// Whether a member that is named for errors, at any depth, has something to say.
pub fn tells_of_error(tree: &Json) -> bool {
    Search { visits: 0 }.under(tree, Field::Error, 0).is_some()
}

/// An envelope's `"message": "success"` is about the request, and explains no failure.
fn is_reason(text: &str) -> bool {
    !text.is_empty() && !says_all_is_well(text)
}

fn page_title(page: &str) -> Option<String> {
    let head = &page[..page.floor_char_boundary(4096)];
    let start = head.to_ascii_lowercase().find("<title>")? + "<title>".len();
    Some(head[start..].split('<').next()?.to_owned())
}

/// A body that is short and printable is taken to be a message.
fn plain_text(text: &str) -> Option<String> {
    let is_printable = |character: char| {
        character != char::REPLACEMENT_CHARACTER && (character.is_whitespace() || !character.is_control())
    };
    (text.len() <= 4 * MAX_QUOTE_BYTES && text.chars().all(is_printable)).then(|| text.to_owned())
}

/// The kinds of member that may hold a reason, the likeliest first.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Error,
    Message,
    /// Where APIs with no member for errors put the exception: the place of the result.
    Result,
}

fn field_named(name: &str) -> Option<Field> {
    let name: String =
        name.chars().take(64).filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_about_errors = ["error", "failure", "exception"].iter().any(|word| name.contains(word))
        || ["err", "fault", "faultstring", "issue", "cause"].contains(&name.as_str());
    if ends_with(&["id", "url", "uri", "count", "type", "code", "at", "path", "file", "key", "token"]) {
        None
    } else if is_about_errors {
        Some(Field::Error)
    } else if ends_with(&["message", "messages", "msg", "reason", "detail", "details", "diagnostics", "statustext"])
        || ["description", "title", "statusdescription"].contains(&name.as_str())
    {
        Some(Field::Message)
    } else {
        ["result", "output", "traceback"].contains(&name.as_str()).then_some(Field::Result)
    }
}

struct Search {
    visits: usize,
}

impl Search {
    fn reason(&mut self, tree: &Json) -> Option<String> {
        [Field::Error, Field::Message, Field::Result].into_iter().find_map(|wanted| {
            self.visits = 0;
            self.under(tree, wanted, 0)
        })
    }

    /// The texts of the first object, at any depth, that has a member of the wanted kind with some text in it.
    fn under(&mut self, value: &Json, wanted: Field, depth: usize) -> Option<String> {
        match value.kind() {
            Kind::String if depth == 0 => return self.text(value, depth),
            _ if depth > MAX_DEPTH => return None,
            Kind::Array => return self.under(&value.items().next()?, wanted, depth + 1),
            _ => {}
        }
        let members = self.members(value);
        let mut texts = Vec::new();
        for (_, member) in members.iter().filter(|(field, _)| *field == Some(wanted)) {
            texts.extend(self.text(member, depth + 1));
        }
        if texts.is_empty() {
            return members.iter().find_map(|(_, member)| self.under(member, wanted, depth + 1));
        }
        // An `error` is often only a code or a title, with the explanation in a message beside it.
        for (_, member) in members.iter().filter(|(field, _)| wanted == Field::Error && *field == Some(Field::Message))
        {
            texts.extend(self.text(member, depth + 1));
        }
        Some(joined(texts))
    }

    /// What a member of one of those kinds holds.
    fn text(&mut self, value: &Json, depth: usize) -> Option<String> {
        let texts: Vec<String> = match value.kind() {
            Kind::String => return Some(value.as_str()?.trim().to_owned()).filter(|text| is_reason(text)),
            _ if depth > MAX_DEPTH => return None,
            Kind::Array => value.items().take(MAX_TEXTS).filter_map(|item| self.text(&item, depth + 1)).collect(),
            _ => {
                let members = self.members(value).into_iter().filter(|(field, _)| field.is_some());
                let texts: Vec<_> = members.filter_map(|(_, member)| self.text(&member, depth + 1)).collect();
                // An XML element with attributes has its text here, and some errors are only a code.
                let last_resort = || {
                    ["#text", "text", "code", "type"]
                        .into_iter()
                        .find_map(|name| Some(value.get(name)?.as_str()?.into_owned()).filter(|text| is_reason(text)))
                };
                if texts.is_empty() { last_resort().into_iter().collect() } else { texts }
            }
        };
        (!texts.is_empty()).then(|| joined(texts))
    }

    fn members(&mut self, object: &Json) -> Vec<(Option<Field>, Json)> {
        let members = object.members().take(MAX_VISITS.saturating_sub(self.visits));
        let members: Vec<_> = members.map(|(name, member)| (field_named(&name), member)).collect();
        self.visits += members.len();
        members
    }
}

fn joined(texts: Vec<String>) -> String {
    let mut distinct: Vec<String> = Vec::new();
    for text in texts {
        if distinct.len() < MAX_TEXTS && !distinct.iter().any(|earlier| earlier.contains(&text)) {
            distinct.push(text);
        }
    }
    distinct.join("; ")
}

/// The id that a vendor's support would ask for.
pub fn request_id(reply: &Reply) -> Option<String> {
    let is_usual = |name: &str| ["request-id", "requestid", "correlation-id"].iter().any(|usual| name.ends_with(usual));
    let name = reply.headers.keys().find(|name| is_usual(name.as_str()))?;
    reply.header(name.as_str()).filter(|id| id.len() <= MAX_REQUEST_ID_BYTES).map(clean)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(body: &str) -> Option<String> {
        let url = "https://a.example".parse().unwrap();
        reason_in(&Reply::new(http::Method::GET, 400, http::HeaderMap::new(), body.to_owned().into(), url))
    }

    #[test]
    fn the_reason_is_found_in_the_usual_places() {
        for (body, expected) in [
            (r#"{"error": "no room"}"#, "no room"),
            (r#"{"error": {"code": 7, "message": "no room"}}"#, "no room"),
            (r#"{"error": {"code": "NoRoom"}}"#, "NoRoom"),
            (r#"{"error": "Bad Request", "message": "no room"}"#, "Bad Request; no room"),
            (r#"{"error": "invalid_grant", "error_description": "no room"}"#, "invalid_grant; no room"),
            (r#"{"errors": [{"detail": "no room"}, {"detail": "no time"}]}"#, "no room; no time"),
            (r#"{"title": "Full", "detail": "no room", "type": "about:blank"}"#, "Full; no room"),
            (r#"{"detail": [{"loc": ["body"], "msg": "no room"}]}"#, "no room"),
            (r#"{"title": "my report", "job": {"state": "failed", "FailureReason": "no room"}}"#, "no room"),
            (r#"{"status": {"state": "DONE", "errorResult": {"message": "no room"}}}"#, "no room"),
            (r#"{"issue": [{"severity": "error", "diagnostics": "no room"}]}"#, "no room"),
            (r#"{"state": "FAILURE", "result": "OSError('no room')"}"#, "OSError('no room')"),
            (r#"[{"errorCode": "FULL", "message": "no room"}]"#, "no room"),
            (r#"{"error": null, "error_file_id": "f", "message": "no\n  room"}"#, "no room"),
            (r#""no room""#, "no room"),
            ("<Error><Code>Full</Code><Message>no room</Message></Error>", "no room"),
            ("<!doctype html><TITLE>Sign in</TITLE><p>…", "Sign in"),
            ("ERROR_NO_ROOM\r\n", "ERROR_NO_ROOM"),
        ] {
            assert_eq!(reason(body).as_deref(), Some(expected), "{body}");
        }
        for body in ["", "{}", r#"{"status": "failed", "errors": [], "error_count": 3}"#, "\0\u{1}binary"] {
            assert_eq!(reason(body), None, "{body}");
        }
    }

    #[test]
    fn a_quote_is_short_and_stays_out_of_the_log() {
        let quoted =
            format!("HTTP 401: {OPEN}{}{CLOSE}; resume", reason(&"the key ”k3y” is bad. ".repeat(60)).unwrap());
        assert!(quoted.len() < 600 && quoted.contains("k3y"));
        assert_eq!(without_quotes(&quoted), "HTTP 401: …; resume");
        assert_eq!(without_quotes(&quoted[..40]), "HTTP 401: …");
    }
}
