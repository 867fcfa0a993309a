//! This node's part in learned pacing: it gathers what its polls show, and keeps a forecast for each kind in use.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::durations::{Forecast, JobKind, Observation, Sample};
use crate::store::{Result, Store};

/// A forecast is checked against the database when it is used and is older than this.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// Each takes about 50 KiB at most. Past this many, the half that was used least lately is dropped.
const KINDS_IN_MEMORY: usize = 512;
/// Bounds the writes of one pass, however many kinds there are.
const SAVES_IN_A_PASS: usize = 100;

pub struct Kinds {
    store: Arc<Store>,
    clock: Clock,
    in_use: Mutex<HashMap<JobKind, KindInUse>>,
}

struct KindInUse {
    used_at: Instant,
    unsaved: Sample,
    /// When the first ending in `unsaved` was seen. Only endings cause a write; running jobs go along with them.
    unsaved_since: Option<Instant>,
    /// Locked while it is loaded, so that many polls share one load.
    loaded: Arc<tokio::sync::Mutex<LoadedForecast>>,
}

#[derive(Default)]
struct LoadedForecast {
    checked_at: Option<Instant>,
    changed_at: Time,
    forecast: Option<Arc<Forecast>>,
}

impl Kinds {
    pub fn new(store: Arc<Store>, clock: Clock) -> Kinds {
        Kinds { store, clock, in_use: Mutex::default() }
    }

    /// If the database cannot be read, the last forecast stands.
    pub async fn forecast(&self, kind: &JobKind) -> Option<Arc<Forecast>> {
        let loaded = self.with(kind, |in_use| in_use.loaded.clone());
        let mut loaded = loaded.lock().await;
        if loaded.checked_at.is_none_or(|at| at.elapsed() > FRESH_FOR) {
            if let Ok(Some((sample, changed_at))) =
                self.store.upstreams().sample_if_changed(kind, loaded.changed_at).await
            {
                loaded.forecast = Forecast::of_sample(&sample).map(Arc::new);
                loaded.changed_at = changed_at;
            }
            loaded.checked_at = Some(Instant::now());
        }
        loaded.forecast.clone()
    }

    pub fn observe(&self, kind: &JobKind, observation: Observation) {
        self.with(kind, |in_use| {
            in_use.unsaved.add(observation);
            if observation.by.is_some() {
                in_use.unsaved_since.get_or_insert_with(Instant::now);
            }
        });
    }

    /// Stores what has been seen of the kinds that have had an ending, those that have waited longest first.
    pub async fn save(&self) -> Result<()> {
        let mut waiting: Vec<(Instant, JobKind)> = (crate::lock(&self.in_use).iter())
            .filter_map(|(kind, in_use)| Some((in_use.unsaved_since?, kind.clone())))
            .collect();
        waiting.sort_by_key(|(since, _)| *since);
        for (since, kind) in waiting.into_iter().take(SAVES_IN_A_PASS) {
            let seen = self.with(&kind, |in_use| {
                in_use.unsaved_since = None;
                std::mem::take(&mut in_use.unsaved)
            });
            if let Err(error) = self.store.upstreams().add_to_sample(&kind, &seen, self.clock.now()).await {
                self.with(&kind, |in_use| {
                    in_use.unsaved.merge(&seen);
                    in_use.unsaved_since = Some(since);
                });
                return Err(error);
            }
        }
        Ok(())
    }

    fn with<T>(&self, kind: &JobKind, work: impl FnOnce(&mut KindInUse) -> T) -> T {
        let mut kinds = crate::lock(&self.in_use);
        let used_at = Instant::now();
        if kinds.len() >= KINDS_IN_MEMORY && !kinds.contains_key(kind) {
            let mut uses: Vec<Instant> = kinds.values().map(|in_use| in_use.used_at).collect();
            let median_use = *uses.select_nth_unstable(KINDS_IN_MEMORY / 2).1;
            kinds.retain(|_, in_use| in_use.used_at > median_use);
        }
        let new = || KindInUse { used_at, unsaved: Sample::default(), unsaved_since: None, loaded: Arc::default() };
        let in_use = kinds.entry(kind.clone()).or_insert_with(new);
        in_use.used_at = used_at;
        work(in_use)
    }
}
