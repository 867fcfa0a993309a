//! The stored form of an upstream's limits.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::domain::upstream::Limits;
use crate::store::db::row::{FromRow, Row};
use crate::store::{Result, StoreError, from_json, to_json};

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredLimits {
    requests_per_second: Option<f64>,
    max_concurrent: Option<u32>,
    max_active_jobs: Option<u32>,
    paused: Option<bool>,
    queueing_since: Option<Time>,
}

/// What stands in for limits that cannot be read. They may have guarded a quota or paid work, so nothing is sent.
pub const UNREADABLE: Limits = Limits {
    requests_per_second: None,
    max_concurrent: None,
    max_active_jobs: None,
    paused: true,
    queueing_since: None,
};

/// The column `limits`, whose damage fails no statement.
pub struct LimitsColumn(pub Result<Limits>);

impl FromRow for LimitsColumn {
    fn from_row(row: &mut Row) -> Result<LimitsColumn> {
        Ok(LimitsColumn(row.read::<String>().and_then(|text| decode(&text))))
    }
}

pub fn encode(limits: &Limits) -> String {
    let Limits { requests_per_second, max_concurrent, max_active_jobs, paused, queueing_since } = *limits;
    let paused = paused.then_some(true);
    to_json(&StoredLimits { requests_per_second, max_concurrent, max_active_jobs, paused, queueing_since })
}

fn decode(text: &str) -> Result<Limits> {
    let StoredLimits { requests_per_second, max_concurrent, max_active_jobs, paused, queueing_since } =
        from_json(text)?;
    let paused = paused.unwrap_or(false);
    let limits = Limits { requests_per_second, max_concurrent, max_active_jobs, paused, queueing_since };
    limits.check().map_err(|invalid| StoreError::rejected(invalid.to_string()))?;
    Ok(limits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_are_ignored_and_damage_is_noticed() {
        let limits = Limits { max_active_jobs: Some(5), ..Limits::default() };
        assert_eq!(encode(&limits), r#"{"max_active_jobs":5}"#);
        assert_eq!(decode(r#"{"version":1,"max_active_jobs":5,"paused":false,"burst":[3]}"#).unwrap(), limits);
        for damaged in ["", "{\"paused\":", r#"{"max_concurrent":"a"}"#, r#"{"requests_per_second":0}"#] {
            assert!(decode(damaged).is_err(), "{damaged}");
        }
    }
}
