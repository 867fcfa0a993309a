//! The values that a job writes into the queries of its requests. They are masked wherever the job is shown.

use std::sync::LazyLock;

use regex::Regex;

use super::exposure::is_notify;
use super::wire::JobRequest;
use crate::domain::input::scalar_text;
use crate::expression::{Form, Template};
use crate::formats::json::Kind;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{(.*?)\}\}").expect("it is valid"));

/// An item with no `=` is itself a value.
pub fn values_in(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').map(|item| item.split_once('=').map_or(item, |(_, value)| value))
}

/// Where the query of a URL's template begins. A `&` after a value may add to the query that the value brings.
pub(super) fn query_start(url: &str) -> Option<usize> {
    let adds_to_value = |at: usize| url[..at].rfind("}}") > url[..at].rfind("{{");
    url.match_indices(['?', '&']).find(|(at, mark)| *mark == "?" || adds_to_value(*at)).map(|(at, _)| at)
}

/// The template with a `&` for each value that it works out. The strings in its expressions stay.
fn fixed_text(template: &str) -> String {
    let strings_of = |found: &regex::Captures| {
        let strings = found[1].split(['\'', '"']).skip(1).step_by(2);
        strings.fold("&".to_owned(), |text, string| text + string + "&")
    };
    PLACEHOLDER.replace_all(template, strings_of).into()
}

impl JobRequest {
    /// Each after its field. What a var or a reply puts there is left out.
    pub fn written_query_values(&self) -> Vec<(String, String)> {
        let lets = self.lets();
        let with_lets = |text: &str| match lets.compile(text, Form::Template, Template::shared) {
            Ok(template) => template.source().to_owned(),
            Err(_) => text.to_owned(),
        };
        let requests = self.all_requests().into_iter().filter(|(field, _)| !is_notify(field));
        let (mut urls, mut values) = (vec![("base_url".to_owned(), &self.base_url)], Vec::new());
        for (field, request) in requests {
            urls.push((format!("{field}.url"), &request.url));
            for (name, value) in
                request.query.iter().flatten().filter_map(|(name, value)| Some((name, value.as_ref()?)))
            {
                let items = if value.kind() == Kind::Array { value.items().collect() } else { vec![value.clone()] };
                for text in items.iter().filter_map(scalar_text).map(|text| fixed_text(&with_lets(&text))) {
                    values.extend(text.split('&').map(|piece| (format!("{field}.query.{name}"), piece.to_owned())));
                }
            }
        }
        for (field, url) in urls {
            let mut url = with_lets(url.as_deref().unwrap_or_default());
            if let Some(at) = query_start(&url) {
                url.replace_range(at..=at, "?");
            }
            let url = fixed_text(&url);
            let (_, query) = url.split_once('?').unwrap_or_default();
            values.extend(values_in(query).map(|value| (field.clone(), value.to_owned())));
        }
        values.retain(|(_, value)| !value.is_empty());
        values
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_query_has_the_values_that_the_job_itself_writes() {
        for (job, expected) in [
            (json!({"base_url": "https://a.example/v1?k=S&bare"}), &["base_url S", "base_url bare"][..]),
            (json!({"poll": {"url": "jobs/{{ body['id'] }}?at={{ body.next }}&k=S"}}), &["poll.url S"]),
            (json!({"poll": {"query": {"a": ["S", 7], "b": "{{ vars.b }}"}}}), &["poll.query.a S", "poll.query.a 7"]),
            (json!({"let": {"u": "'https://a.example/?k=S'"}, "submit": {"url": "{{ let.u }}"}}), &["submit.url S"]),
            (json!({"poll": {"url": "{{ submit.body.link }}&k=S"}}), &["poll.url S"]),
            (json!({"poll": {"url": "a&b=c/{{ remote_id }}/d=e"}}), &[]),
            (json!({"notify": [{"request": {"url": "https://a.example/?k=S"}}]}), &[]),
        ] {
            let request: JobRequest = serde_json::from_str(&job.to_string()).unwrap();
            let found: Vec<_> =
                request.written_query_values().into_iter().map(|(at, value)| at + " " + &value).collect();
            assert_eq!(found, expected, "{job}");
        }
    }
}
