//! Building jobs, and reading what comes back.

use serde_json::{Value, json};

pub trait Json {
    /// A copy with `fields` laid over it: objects merge, anything else replaces.
    fn with(&self, fields: Value) -> Value;
    fn text(&self) -> &str;
    fn number(&self) -> f64;
    fn list(&self) -> &[Value];
    fn id(&self) -> String;
}

impl Json for Value {
    fn with(&self, fields: Value) -> Value {
        match (self, fields) {
            (Value::Object(base), Value::Object(fields)) => {
                let mut merged = base.clone();
                merged.extend(fields.into_iter().map(|(name, value)| (name.clone(), self[&name].with(value))));
                Value::Object(merged)
            }
            (_, replacement) => replacement,
        }
    }

    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("{self} is not text") };
        text
    }

    #[track_caller]
    fn number(&self) -> f64 {
        let Some(number) = self.as_f64() else { panic!("{self} is not a number") };
        number
    }

    #[track_caller]
    fn list(&self) -> &[Value] {
        let Some(list) = self.as_array() else { panic!("{self} is not a list") };
        list
    }

    #[track_caller]
    fn id(&self) -> String {
        self["id"].text().to_owned()
    }
}

/// A job that polls and retries every 0.1 s, unless `fields` say otherwise.
pub fn job(fields: Value) -> Value {
    let retry = json!({"base_delay_seconds": 0.1, "max_delay_seconds": 0.1, "jitter": false});
    every(0.1).with(json!({"retry": retry})).with(fields)
}

/// A quick [`job`] that only polls this URL.
pub fn polling(url: impl AsRef<str>) -> Value {
    job(json!({"poll": {"url": url.as_ref()}}))
}

/// The fields of a job that polls at a steady interval.
pub fn every(seconds: f64) -> Value {
    json!({"strategy": {"initial_interval": seconds, "max_interval": seconds, "jitter": false}})
}

/// One field of each item, as a list.
pub fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

/// How a job or a preview ended: its error code, which must suit its state, or else the state.
#[track_caller]
pub fn ending(job: &Value) -> &str {
    let Some(code) = job["error"]["code"].as_str() else { return job["state"].text() };
    let state = match code {
        "max_wait" | "max_attempts" | "gave_up" => "timed_out",
        "upstream_canceled" | "canceled_by_client" => "canceled",
        _ => "failed",
    };
    assert_eq!(job["state"], state, "{job}");
    code
}

/// Objects may have more fields than `expected`; null stands for an absent one; numbers agree to a millisecond.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    if let Some(difference) = first_difference(actual, &expected) {
        panic!("at ${difference}\nin {actual}");
    }
}

fn first_difference(actual: &Value, expected: &Value) -> Option<String> {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .find_map(|(name, value)| first_difference(&actual[name], value).map(|rest| format!(".{name}{rest}"))),
        (Value::Array(items), Value::Array(wanted)) if items.len() == wanted.len() => {
            (0..items.len()).find_map(|i| first_difference(&items[i], &wanted[i]).map(|rest| format!("[{i}]{rest}")))
        }
        (Value::Number(_), Value::Number(_)) if (actual.number() - expected.number()).abs() < 0.0015 => None,
        _ => (actual != expected).then(|| format!(": found {actual}, expected {expected}")),
    }
}
