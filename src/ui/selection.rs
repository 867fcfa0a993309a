//! Which jobs a page is about: the parameters of `GET /v1/jobs`, as people type them.

use jiff::civil::DateTime;
use url::form_urlencoded;

use crate::base::text::excerpt;
use crate::base::time::Time;
use crate::domain::input::Invalid;
use crate::service::WantedPage;
use crate::web::{Problem, link, query};

const PAGING: [&str; 2] = ["cursor", "limit"];

fn is_time(name: &str) -> bool {
    matches!(name, "created_after" | "created_before" | "finished_after")
}

/// People leave leading zeros out, which ISO 8601 does not allow.
fn typed_time(text: &str) -> Option<DateTime> {
    let forms = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"];
    let text = text.trim_end_matches("UTC").trim_end();
    text.parse().ok().or_else(|| forms.into_iter().find_map(|form| DateTime::strptime(form, text).ok()))
}

#[derive(Clone, Default, PartialEq)]
pub struct PageFilters(Vec<(String, String)>);

impl PageFilters {
    /// A form sends its empty fields too, which the API would refuse.
    pub fn parse(query: &str) -> PageFilters {
        let given = form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.trim().is_empty());
        let mut selection = PageFilters(given.map(|(name, value)| (name.into(), value.into())).collect());
        for (_, value) in selection.0.iter_mut().filter(|(name, _)| is_time(name)) {
            // The dashboard shows times in UTC, so that is what a date or a time with no offset means.
            if let (None, Some(time)) = (Time::parse_rfc3339(value.trim()), typed_time(value.trim())) {
                *value = format!("{time}Z");
            }
        }
        selection
    }

    pub fn listing(&self) -> Result<WantedPage, Problem> {
        query::listing(Some(&self.query())).map_err(|problem| match problem.field.as_deref() {
            Some(name) if is_time(name) => {
                let forms = "must be one date or time in UTC, such as 2027-01-31 or 2027-01-31 9:30";
                Problem::of_query(Invalid::new(name, forms))
            }
            _ => problem,
        })
    }

    /// Without the spaces around the names and values of its labels.
    pub fn with_labels_trimmed(&self) -> PageFilters {
        let mut selection = self.clone();
        for (_, label) in selection.0.iter_mut().filter(|(name, _)| name == "label") {
            if let Some((name, value)) = label.split_once(':') {
                *label = format!("{}:{}", name.trim(), value.trim());
            }
        }
        selection
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Whether the parameter is that word, or a list that has it.
    pub fn has(&self, name: &str, word: &str) -> bool {
        self.all(name).flat_map(|list| list.split(',')).any(|given| given.trim().eq_ignore_ascii_case(word))
    }

    /// From the first page again.
    pub fn without(&self, name: &str) -> PageFilters {
        PageFilters(self.0.iter().filter(|(given, _)| given != name && given != "cursor").cloned().collect())
    }

    pub fn without_paging(&self) -> PageFilters {
        PageFilters(self.0.iter().filter(|(given, _)| !PAGING.contains(&given.as_str())).cloned().collect())
    }

    pub fn with(&self, name: &str, value: &str) -> PageFilters {
        let mut selection = self.without(name);
        selection.0.push((name.into(), value.into()));
        selection
    }

    /// Beside the labels that it has.
    pub fn with_label(&self, name: &str, value: &str) -> PageFilters {
        let label = ("label".to_owned(), format!("{}:{value}", name.replace(':', r"\:")));
        let mut selection = self.without("cursor");
        if !selection.0.contains(&label) {
            selection.0.push(label);
        }
        selection
    }

    /// Its filters, for a question.
    pub fn in_words(&self) -> String {
        let filters = self.without_paging().0.into_iter();
        let filters: Vec<_> =
            filters.map(|(name, value)| format!("{} “{}”", name.replace('_', " "), excerpt(&value))).collect();
        filters.join(", ")
    }

    pub fn query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    pub fn url(&self) -> String {
        if self.0.is_empty() { link("/ui") } else { link(format!("/ui?{}", self.query())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_with_no_offset_is_in_utc() {
        for (typed, meant) in [
            ("2027-01-31", "2027-01-31T00:00:00Z"),
            ("+2027-01-31+09:30+", "2027-01-31T09:30:00Z"),
            ("2027-01-31T09:30:00%2B02:00", "2027-01-31T09:30:00+02:00"),
            ("2027-1-5+9:30+UTC", "2027-01-05T09:30:00Z"),
            ("yesterday", "yesterday"),
        ] {
            assert_eq!(PageFilters::parse(&format!("finished_after={typed}")).get("finished_after"), Some(meant));
        }
    }
}
