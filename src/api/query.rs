//! Query strings. An unknown or empty parameter is refused: ignoring it would widen a bulk action.

use std::time::Duration;

use utoipa::IntoParams;

use super::Problem;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{DeliveryState, State};
use crate::domain::text::{excerpt, nearest};
use crate::domain::time::Time;
use crate::domain::upstream::check_name;
use crate::store::Filter;

const FILTERS: [&str; 6] = ["state", "label", "upstream", "error_code", "created_after", "delivery"];

#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Hold the reply until the job ends or this many seconds pass, at most 300.
    #[param(minimum = 0, maximum = 300)]
    wait: Option<f64>,
}

#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FilterQuery {
    state: Option<State>,
    /// `name:value`. Repeat it for jobs that have several.
    label: Option<Vec<String>>,
    /// The upstream's name.
    upstream: Option<String>,
    /// Such as `max_wait`.
    error_code: Option<String>,
    /// An RFC 3339 time.
    #[param(format = DateTime)]
    created_after: Option<String>,
    /// `pending` or `failed`: the state of the job's latest webhook.
    delivery: Option<String>,
}

#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// At most 500. Default 50.
    #[param(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// Which jobs to list.
pub struct Listing {
    pub filter: Filter,
    /// The key below which the page starts.
    pub before: i64,
    pub limit: usize,
}

pub fn cursor_after(key: i64) -> String {
    format!("{key:016x}")
}

/// Calls `take` with each parameter, all of which are among `known`.
fn each(
    query: Option<&str>,
    known: &[&str],
    mut take: impl FnMut(&str, String) -> Result<(), String>,
) -> Result<(), Invalid> {
    let mut seen = Vec::new();
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        if !known.contains(&&*name) {
            let guess = nearest(&name, known.iter().copied()).unwrap_or_default();
            return Err(Invalid::new(excerpt(&name), format!("is not a parameter here; did you mean `{guess}`?")));
        }
        require(name == "label" || !seen.contains(&name), &name, "is given twice; keep one")?;
        require(name == "cursor" || !value.trim().is_empty(), &name, "is empty; give a value or leave it out")?;
        take(&name, value.into_owned()).map_err(|why| Invalid::new(&name, why))?;
        seen.push(name);
        require(seen.len() <= 40, "label", "may be given at most 32 times")?;
    }
    Ok(())
}

pub fn wait(query: Option<&str>) -> Result<Duration, Problem> {
    let mut given = WaitQuery::default();
    let take = |_: &str, value: String| {
        given.wait = value.trim().parse().ok().filter(|seconds| (0.0..=300.0).contains(seconds));
        given.wait.map(drop).ok_or_else(|| "must be a number of seconds, from 0 to 300".into())
    };
    each(query, &["wait"], take).map_err(Problem::of_query)?;
    Ok(Duration::from_secs_f64(given.wait.unwrap_or(0.0).abs()))
}

pub fn listing(query: Option<&str>) -> Result<Listing, Problem> {
    let (mut filters, mut page) = (FilterQuery::default(), PageQuery::default());
    let take = |name: &str, value: String| match name {
        "limit" => {
            page.limit = value.trim().parse().ok().filter(|limit| (1..=500).contains(limit));
            page.limit.map(drop).ok_or_else(|| "must be a whole number, from 1 to 500".into())
        }
        "cursor" => {
            page.cursor = Some(value).filter(|cursor| !cursor.is_empty());
            Ok(())
        }
        _ => filters.take(name, value),
    };
    each(query, &[&FILTERS[..], &["limit", "cursor"]].concat(), take).map_err(Problem::of_query)?;
    let before = page.cursor.map_or(Some(i64::MAX), |cursor| {
        i64::from_str_radix(&cursor, 16).ok().filter(|&key| key >= 0 && cursor_after(key) == cursor)
    });
    let before = before
        .ok_or_else(|| Problem::of_query(Invalid::new("cursor", "must be the next_cursor of an earlier page")))?;
    Ok(Listing {
        filter: filters.check().map_err(Problem::of_query)?,
        before,
        limit: page.limit.unwrap_or(50) as usize,
    })
}

/// The jobs of a bulk action, which must be narrowed by at least one filter.
pub fn selection(query: Option<&str>) -> Result<Filter, Problem> {
    let mut filters = FilterQuery::default();
    each(query, &FILTERS, |name, value| filters.take(name, value)).map_err(Problem::of_query)?;
    let filter = filters.check().map_err(Problem::of_query)?;
    if filter == Filter::default() {
        let detail = format!("say which jobs, with at least one of these in the query: {}", FILTERS.join(", "));
        return Err(Problem::new(http::StatusCode::BAD_REQUEST, "invalid_query", detail));
    }
    Ok(filter)
}

impl FilterQuery {
    fn take(&mut self, name: &str, value: String) -> Result<(), String> {
        match name {
            "state" => self.state = Some(value.parse()?),
            "label" if !value.contains(':') => return Err("must be name:value".into()),
            "label" => self.label.get_or_insert_default().push(value),
            "upstream" => self.upstream = Some(value),
            "error_code" => self.error_code = Some(value),
            "created_after" => self.created_after = Some(value),
            _ => self.delivery = Some(value),
        }
        Ok(())
    }

    fn check(self) -> Result<Filter, Invalid> {
        // An offset's `+` arrives as a space unless it was percent-encoded.
        let moment =
            |text: String| Time::parse_rfc3339(text.trim()).or_else(|| Time::parse_rfc3339(&text.replace(' ', "+")));
        let created_after = self.created_after.map(moment);
        require(
            created_after != Some(None),
            "created_after",
            "must be an RFC 3339 time, such as 2027-01-31T12:00:00Z",
        )?;
        let delivery = self.delivery.map(|text| text.parse().ok().filter(|state| *state != DeliveryState::Delivered));
        require(delivery != Some(None), "delivery", "must be pending or failed")?;
        let error_code = self.error_code.map(|text| text.parse()).transpose();
        Ok(Filter {
            state: self.state,
            labels: self.label.unwrap_or_default(),
            upstream: self.upstream.map(|name| check_name(&name, "upstream")).transpose()?,
            error_code: error_code.map_err(|why: String| Invalid::new("error_code", why))?,
            created_after: created_after.flatten(),
            delivery: delivery.flatten(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cursor_reads_back(key in 0..i64::MAX) {
            prop_assert_eq!(listing(Some(&format!("cursor={}", cursor_after(key)))).unwrap().before, key);
        }

        #[test]
        fn any_query_is_read_or_refused(query in r"((cursor|limit|wait|state|label|created_after|\PC{0,3})=([-+0-9a-f.:%]{0,18}|\PC{0,8})&){0,3}") {
            let refusals = [listing(Some(&query)).err(), selection(Some(&query)).err(), wait(Some(&query)).err()];
            prop_assert!(refusals.iter().flatten().all(|problem| problem.code == "invalid_query"));
        }
    }
}
