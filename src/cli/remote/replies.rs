//! What the commands read of a server's replies. Other fields are ignored, since a later server may send more.

use std::ops::Deref;

use indexmap::IndexMap;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::base::id::JobId;
use crate::base::text::{clean, excerpt};
use crate::base::time::Time;
use crate::cli::console::describe_transfer;
use crate::domain::keywords::{Outcome, Phase, State, Verdict};
use crate::formats::json::Json;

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

#[derive(Clone, Copy)]
pub struct Moment(pub Time);

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = Time::parse_rfc3339(&String::deserialize(deserializer)?);
        time.map(Moment).ok_or_else(|| de::Error::custom("a time is not RFC 3339"))
    }
}

/// An id becomes the name of a folder, so nothing else may pass for one.
fn job_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<JobId, D::Error> {
    JobId::parse(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("a job's id is not one"))
}

#[derive(Default, Deserialize)]
pub struct Problem {
    #[serde(default)]
    pub code: String,
    #[serde(default)]
    pub field: String,
    pub detail: String,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub struct Page<T> {
    pub items: Vec<Received<T>>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
pub struct Job {
    #[serde(deserialize_with = "job_id")]
    pub id: JobId,
    pub state: State,
    pub outcome: Option<Outcome>,
    pub error: Option<JobError>,
    pub remote_id: Option<String>,
    pub last_status: Option<String>,
    pub progress: Option<Json>,
    pub output: Option<Json>,
    pub retrying: Option<Retrying>,
    pub downloading: Option<Downloading>,
    pub attempts: u32,
    pub elapsed: f64,
    pub run: u32,
    pub response: Option<Response>,
    #[serde(default)]
    pub parts: Vec<Part>,
    pub part_count: Option<u32>,
    pub upstream: String,
    pub group: Option<String>,
    #[serde(default)]
    pub labels: IndexMap<String, String>,
    pub metadata: Option<Json>,
    pub next_poll_at: Option<Moment>,
    pub finished_at: Option<Moment>,
    /// Only in the reply to a registration.
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

impl Job {
    /// The most telling thing that is known of the job, in a few words.
    pub fn latest(&self) -> String {
        if let Some(error) = &self.error {
            return excerpt(&format!("{}: {}", error.code, error.message));
        }
        if let Some(retrying) = &self.retrying {
            return excerpt(&format!("retrying: {}", retrying.reason));
        }
        if let Some(Downloading { bytes, total_bytes, bytes_per_second }) = self.downloading {
            return describe_transfer(bytes, total_bytes, bytes_per_second);
        }
        let progress = self.progress.as_ref().map(Json::text);
        excerpt(&[self.last_status.as_deref(), progress].into_iter().flatten().collect::<Vec<_>>().join(" "))
    }

    pub fn line(&self) -> String {
        format!("{}  {:<10}  {}", self.id, self.state.as_str(), self.latest()).trim_end().into()
    }
}

#[derive(Deserialize)]
pub struct Downloading {
    bytes: u64,
    total_bytes: Option<u64>,
    bytes_per_second: u64,
}

#[derive(Deserialize)]
pub struct JobError {
    pub code: String,
    pub message: String,
}

#[derive(Deserialize)]
pub struct Retrying {
    pub since: Moment,
    pub reason: String,
}

#[derive(Deserialize)]
pub struct Response {
    pub code: u16,
    pub content_type: Option<String>,
    pub size: u64,
}

#[derive(Deserialize)]
pub struct Part {
    pub index: u32,
    pub name: String,
    pub filename: String,
    pub size: u64,
}

#[derive(Deserialize)]
pub struct Warning {
    pub field: String,
    pub message: String,
}

#[derive(Deserialize)]
pub struct Step {
    pub at: Moment,
    pub phase: Phase,
    pub url: String,
    pub code: Option<u16>,
    pub verdict: Verdict,
    pub delay: Option<f64>,
    pub reason: String,
}

#[derive(Deserialize)]
pub struct Summary {
    pub total: u64,
    pub active: u64,
    pub states: IndexMap<String, u64>,
}

#[derive(Deserialize)]
pub struct Group {
    pub name: String,
    pub size: u64,
    pub registered: u64,
    pub ended: u64,
    pub states: IndexMap<String, u64>,
    pub finished_at: Option<Moment>,
}

impl Group {
    pub fn line(&self) -> String {
        let mut facts = vec![format!("group {}: {} of {} ended", self.name, self.ended, self.size)];
        facts.extend(self.states.iter().map(|(state, count)| format!("{count} {state}")));
        if self.registered < self.size {
            facts.push(format!("{} yet to be added", self.size - self.registered));
        }
        clean(&facts.join(", "))
    }
}

#[derive(Deserialize)]
pub struct Event {
    pub cursor: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub timestamp: Moment,
    data: Box<RawValue>,
}

impl Event {
    /// `None` if the event is about something else.
    pub fn subject<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.data.get()).ok()
    }
}
