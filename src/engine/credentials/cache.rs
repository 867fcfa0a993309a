//! Values that are loaded once for all who want them at the same time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const UNUSED_AFTER: Duration = Duration::from_secs(2 * 3600);

/// A value with the time at which its load began. It is locked while it is loaded.
type CacheEntry<T> = Arc<tokio::sync::Mutex<Option<(Instant, T)>>>;

/// Beside each entry is the time when it was last asked for, so that idle entries can be dropped.
pub struct Cache<T>(Mutex<HashMap<String, (Instant, CacheEntry<T>)>>);

impl<T: Clone> Cache<T> {
    pub fn new() -> Cache<T> {
        Cache(Mutex::default())
    }

    /// The value as it was at most `max_age` ago. If the one in memory is older, `load` is given it and gets another.
    pub async fn get<E, F: Future<Output = Result<T, E>>>(
        &self,
        key: &str,
        max_age: Duration,
        load: impl FnOnce(Option<T>) -> F,
    ) -> Result<T, E> {
        let asked_at = Instant::now();
        let entry = self.entry(key, asked_at);
        let mut held = entry.lock().await;
        if let Some((_, value)) = held.as_ref().filter(|(loaded_at, _)| *loaded_at + max_age > asked_at) {
            return Ok(value.clone());
        }
        let began = Instant::now();
        let value = Box::pin(load(held.as_ref().map(|(_, old)| old.clone()))).await?;
        *held = Some((began, value.clone()));
        Ok(value)
    }

    /// A load that is under way is forgotten too.
    pub fn forget(&self, key: &str) {
        crate::lock(&self.0).remove(key);
    }

    fn entry(&self, key: &str, now: Instant) -> CacheEntry<T> {
        let mut entries = crate::lock(&self.0);
        if let Some((used_at, entry)) = entries.get_mut(key) {
            *used_at = now;
            return entry.clone();
        }
        entries.retain(|_, (used_at, _)| now.duration_since(*used_at) < UNUSED_AFTER);
        entries.entry(key.to_owned()).or_insert((now, CacheEntry::default())).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// Each load takes a while, and gives its own number.
    async fn get(cache: &Cache<u32>, max_age: Duration, loads: &Cell<u32>) -> u32 {
        let load = |_| async {
            let number = loads.get() + 1;
            loads.set(number);
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, ()>(number)
        };
        cache.get("key", max_age, load).await.unwrap()
    }

    #[tokio::test]
    async fn a_crowd_shares_one_load() {
        let (cache, loads) = (Cache::new(), Cell::new(0));
        assert_eq!(join_all((0..20).map(|_| get(&cache, LONG, &loads))).await, [1; 20]);
        assert_eq!(loads.get(), 1);
    }

    #[tokio::test]
    async fn nobody_gets_a_value_whose_load_began_too_long_before_they_asked() {
        let (cache, loads) = (Cache::new(), Cell::new(0));
        get(&cache, LONG, &loads).await;
        let crowd = join_all((0..4).map(|_| get(&cache, Duration::ZERO, &loads))).await;
        assert_eq!(crowd, [2, 3, 3, 3]);
    }

    #[tokio::test]
    async fn a_load_that_is_under_way_is_forgotten() {
        let (cache, loads) = (Cache::new(), Cell::new(0));
        tokio::join!(biased; get(&cache, LONG, &loads), async { cache.forget("key") });
        assert_eq!(get(&cache, LONG, &loads).await, 2);
    }

    #[tokio::test]
    async fn a_failed_load_leaves_the_old_value_for_the_next() {
        let cache = Cache::new();
        assert_eq!(cache.get("key", LONG, |_| async { Ok::<_, ()>(1) }).await, Ok(1));
        assert_eq!(cache.get("key", Duration::ZERO, |_| async { Err(()) }).await, Err(()));
        assert_eq!(cache.get("key", Duration::ZERO, |old| async move { old.ok_or(()) }).await, Ok(1));
    }
}
