//! Query strings. An unknown or empty parameter is refused: ignoring it would widen a bulk action.

use std::str::FromStr;
use std::time::Duration;

use indexmap::IndexSet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::Problem;
use crate::base::text::{excerpt, suggest};
use crate::base::time::Time;
use crate::domain::events::group::GroupCursor;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::State;
use crate::domain::label::Label;
use crate::domain::upstream::check_name;
use crate::service::{Filter, UpstreamListing, WantedPage};

/// In the filter `state`, every state that is no ending.
pub const ACTIVE: &str = "active";

const MAX_WAIT_SECONDS: f64 = 300.0;
const MAX_LABELS: usize = 40;
const MAX_UPSTREAMS_PER_PAGE: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Hold the reply until the job or the group ends or this many seconds pass, at most 300.
    #[param(value_type = Option<f64>, minimum = 0, maximum = 300)]
    wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FilterQuery {
    /// One or more states, with commas. `active` stands for all that have not ended.
    #[param(example = "failed,timed_out")]
    state: Option<String>,
    /// `name:value`. Repeat it for jobs that have several. A colon within the name is written `\:`.
    label: Option<Vec<String>>,
    /// The upstream's name.
    upstream: Option<String>,
    /// Such as `max_wait`.
    error_code: Option<String>,
    /// An RFC 3339 time.
    #[param(format = DateTime)]
    created_after: Option<String>,
    /// An RFC 3339 time.
    #[param(format = DateTime)]
    created_before: Option<String>,
    /// An RFC 3339 time.
    #[param(format = DateTime)]
    finished_after: Option<String>,
    /// The upstream's own id for the job.
    remote_id: Option<String>,
    group: Option<String>,
    /// Only `true`: active jobs whose latest request was transient or throttled.
    #[param(value_type = Option<bool>)]
    retrying: Option<String>,
    /// The webhook of the job's present ending is `pending`, `failed`, or `failing` (pending after a failed try, or failed).
    delivery: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// At most 500. Default 50.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 500)]
    limit: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UpstreamPageQuery {
    /// At most 1000, which is the default.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<String>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// The names of the parameters that `T` declares in the OpenAPI document.
pub fn names<T: IntoParams>() -> Vec<String> {
    T::into_params(|| None).into_iter().map(|parameter| parameter.name).collect()
}

/// A query whose parameters are all known and have values. Several structs may each read their own from it.
pub struct Query<'a>(&'a str);

impl Query<'_> {
    pub fn new<'a>(text: Option<&'a str>, known: &[String]) -> Result<Query<'a>, Problem> {
        let text = text.unwrap_or_default();
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            if !known.iter().any(|known| *known == name) {
                let mend = suggest(&name, known.iter().map(String::as_str));
                return Err(refuse(&excerpt(&name), &format!("is not a parameter here; {mend}")));
            }
            // A loop over pages may start with an empty cursor.
            if value.trim().is_empty() && name != "cursor" {
                return Err(refuse(&name, "is empty; give a value or leave it out"));
            }
        }
        Ok(Query(text))
    }

    /// The fields of `T` must be text or lists of text, so that only a repeated parameter can fail here.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(self.0.as_bytes()))
            .map_err(|error| refuse(&error.path().to_string(), "is given twice; keep one"))
    }
}

fn refuse(name: &str, why: &str) -> Problem {
    Problem::of_query(Invalid::new(name, why))
}

pub fn cursor_after(key: i64) -> String {
    format!("{key:016x}")
}

pub fn wait(query: Option<&str>) -> Result<Duration, Problem> {
    // Most registrations have no query, and are spared the work of listing the known names.
    if query.is_none() {
        return Ok(Duration::ZERO);
    }
    patience(Query::new(query, &names::<WaitQuery>())?.read::<WaitQuery>()?.wait.as_deref())
}

pub fn listing(query: Option<&str>) -> Result<WantedPage, Problem> {
    let query = Query::new(query, &[names::<FilterQuery>(), names::<PageQuery>()].concat())?;
    let page: PageQuery = query.read()?;
    let filter = query.read::<FilterQuery>()?.filter().map_err(Problem::of_query)?;
    Ok(WantedPage {
        filter,
        before: page.before()?,
        limit: limit(page.limit.as_deref(), 50, 500).map_err(Problem::of_query)?,
    })
}

pub fn filter(query: Option<&str>) -> Result<Filter, Problem> {
    Query::new(query, &names::<FilterQuery>())?.read::<FilterQuery>()?.filter().map_err(Problem::of_query)
}

/// Where a page of groups starts, and how many it may have.
pub fn group_listing(query: Option<&str>) -> Result<(GroupCursor, usize), Problem> {
    let page: PageQuery = Query::new(query, &names::<PageQuery>())?.read()?;
    let cursor = page.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    let before = cursor.map_or(Some(GroupCursor::START), GroupCursor::parse).ok_or_else(bad_cursor)?;
    Ok((before, limit(page.limit.as_deref(), 50, 500).map_err(Problem::of_query)?))
}

pub fn cursor_after_upstream(name: &str) -> String {
    hex::encode(name)
}

pub fn upstream_listing(query: Option<&str>) -> Result<UpstreamListing, Problem> {
    let UpstreamPageQuery { limit, cursor } = Query::new(query, &names::<UpstreamPageQuery>())?.read()?;
    let after = hex::decode(cursor.unwrap_or_default()).ok().and_then(|name| String::from_utf8(name).ok());
    let after = after.filter(|name| !name.contains(char::is_control)).ok_or_else(bad_cursor)?;
    let limit =
        self::limit(limit.as_deref(), MAX_UPSTREAMS_PER_PAGE, MAX_UPSTREAMS_PER_PAGE).map_err(Problem::of_query)?;
    Ok(UpstreamListing { after, limit })
}

fn bad_cursor() -> Problem {
    refuse("cursor", "must be the next_cursor of an earlier page")
}

/// The jobs of a bulk action, which must be narrowed by at least one filter.
pub fn selection(query: &Query) -> Result<Filter, Problem> {
    let filter = query.read::<FilterQuery>()?.filter().map_err(Problem::of_query)?;
    if filter == Filter::default() {
        let detail =
            format!("say which jobs, with at least one of these in the query: {}", names::<FilterQuery>().join(", "));
        return Err(Problem::new(http::StatusCode::BAD_REQUEST, "invalid_query", detail));
    }
    Ok(filter)
}

/// The parameter `wait`.
pub fn patience(text: Option<&str>) -> Result<Duration, Problem> {
    let Some(text) = text else { return Ok(Duration::ZERO) };
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_WAIT_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| refuse("wait", "must be a number of seconds, from 0 to 300"))
}

pub fn limit(text: Option<&str>, default: usize, most: usize) -> Result<usize, Invalid> {
    let Some(text) = text else { return Ok(default) };
    let limit = text.trim().parse().ok().filter(|limit| (1..=most).contains(limit));
    limit.ok_or_else(|| Invalid::new("limit", format!("must be a whole number, from 1 to {most}")))
}

impl PageQuery {
    fn before(&self) -> Result<i64, Problem> {
        let Some(cursor) = self.cursor.as_deref().filter(|cursor| !cursor.is_empty()) else { return Ok(i64::MAX) };
        let key = i64::from_str_radix(cursor, 16).ok().filter(|&key| key >= 0 && cursor_after(key) == cursor);
        key.ok_or_else(bad_cursor)
    }
}

impl FilterQuery {
    pub fn filter(self) -> Result<Filter, Invalid> {
        let is_true = |text: &String| text.trim().eq_ignore_ascii_case("true");
        require(self.retrying.as_ref().is_none_or(is_true), "retrying", "must be true; leave it out for all jobs")?;
        Ok(Filter {
            states: states(self.state)?,
            labels: labels(self.label)?,
            upstream: self.upstream.map(|name| check_name(&name, "upstream")).transpose()?,
            error_code: parsed(self.error_code, "error_code")?,
            remote_id: self.remote_id.map(|id| id.trim().to_owned()),
            group: self.group.map(|name| check_name(&name, "group")).transpose()?,
            created_after: moment(self.created_after, "created_after")?,
            created_before: moment(self.created_before, "created_before")?,
            finished_after: moment(self.finished_after, "finished_after")?,
            not_finished_since: None,
            only_retrying: self.retrying.is_some(),
            delivery: parsed(self.delivery, "delivery")?,
        })
    }
}

fn states(text: Option<String>) -> Result<Vec<State>, Invalid> {
    let mut states = IndexSet::new();
    for word in text.iter().flat_map(|text| text.split(',')) {
        if word.trim().eq_ignore_ascii_case(ACTIVE) {
            states.extend(State::ALL.iter().copied().filter(|state| !state.has_ended()));
        } else {
            states.insert(word.parse().map_err(|why| Invalid::new("state", format!("{why}, {ACTIVE}")))?);
        }
    }
    Ok(states.into_iter().collect())
}

pub fn parsed<T: FromStr<Err = String>>(text: Option<String>, name: &str) -> Result<Option<T>, Invalid> {
    text.map(|text| text.parse().map_err(|why| Invalid::new(name, why))).transpose()
}

/// A value that is given twice is there once.
pub fn comma_list<T: FromStr<Err = String> + PartialEq>(text: Option<String>, name: &str) -> Result<Vec<T>, Invalid> {
    let mut values = Vec::new();
    for word in text.iter().flat_map(|text| text.split(',')) {
        let value = word.parse().map_err(|why| Invalid::new(name, why))?;
        if !values.contains(&value) {
            values.push(value);
        }
    }
    Ok(values)
}

/// A parameter that is false unless it is given.
pub fn switch(text: Option<String>, name: &str) -> Result<bool, Problem> {
    let read = |text: String| text.trim().to_ascii_lowercase().parse();
    text.map_or(Ok(false), read).map_err(|_| refuse(name, "must be true or false"))
}

pub fn labels(texts: Option<Vec<String>>) -> Result<Vec<Label>, Invalid> {
    let texts = texts.unwrap_or_default();
    require(texts.len() <= MAX_LABELS, "label", "may be given at most 40 times")?;
    texts.iter().map(|text| text.parse().map_err(|why: String| Invalid::new("label", why))).collect()
}

fn moment(text: Option<String>, name: &str) -> Result<Option<Time>, Invalid> {
    let Some(text) = text else { return Ok(None) };
    // An offset's `+` arrives as a space unless it was percent-encoded.
    let time = Time::parse_rfc3339(text.trim()).or_else(|| Time::parse_rfc3339(&text.replace(' ', "+")));
    time.map(Some).ok_or_else(|| Invalid::new(name, "must be an RFC 3339 time, such as 2027-01-31T12:00:00Z"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_refusal_names_its_parameter() {
        for (query, said) in [
            ("state=failed&limit=1&state=failed", "state: is given twice"),
            ("stat=failed", "stat: is not a parameter here; did you mean `state`?"),
            ("upstream=+", "upstream: is empty"),
            ("label=a:b&label=c", "label: must be name:value"),
        ] {
            let detail = listing(Some(query)).err().unwrap().detail;
            assert!(detail.starts_with(said), "{query}: {detail}");
        }
        let read = listing(Some("label=a:b&cursor=&limit=+7&label=c:d%26e")).unwrap();
        assert_eq!((read.filter.labels, read.limit), (vec!["a:b".parse().unwrap(), "c:d&e".parse().unwrap()], 7));
        assert_eq!(wait(Some("wait=-0")).unwrap(), Duration::ZERO);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cursor_reads_back(key in 0..i64::MAX) {
            prop_assert_eq!(listing(Some(&format!("cursor={}", cursor_after(key)))).unwrap().before, key);
        }

        #[test]
        fn any_query_is_read_or_refused(query in r"((cursor|limit|wait|state|label|created_after|\PC{0,3})=([-+0-9a-f.:%]{0,18}|\PC{0,8})&){0,3}") {
            let refusals = [listing(Some(&query)).err(), Query::new(Some(&query), &names::<FilterQuery>()).and_then(|query| selection(&query)).err(), wait(Some(&query)).err()];
            prop_assert!(refusals.iter().flatten().all(|problem| problem.code == "invalid_query"));
        }
    }
}
