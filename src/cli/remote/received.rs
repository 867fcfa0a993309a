//! What a server has sent, kept as it came, since `--json` prints the fields of a later server too.

use std::ops::Deref;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A value, with the JSON that it was read from.
pub struct Received<T> {
    value: T,
    json: Box<RawValue>,
}

impl<T> Received<T> {
    pub fn json(&self) -> &str {
        self.json.get()
    }
}

impl<T> Deref for Received<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Received<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Received { value: serde_json::from_str(json.get()).map_err(de::Error::custom)?, json })
    }
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub struct ReceivedPage<T> {
    pub items: Vec<Received<T>>,
    pub next_cursor: Option<String>,
}
