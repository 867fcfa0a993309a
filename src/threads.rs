//! Which threads do what. Requests to upstreams get half of the cores, and the API and webhooks the other half.
//!
//! A flood on either side then cannot delay the other, and a poll's data stays in the cache of one core. Those
//! threads keep time, so work that may take long leaves them: see [`heavy`] and [`run_job_code`].

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::expression::{if_quick, with_one_budget};

/// Work on fewer bytes takes a few milliseconds at most.
const HEAVY_BYTES: usize = 512 * 1024;

static HALF_OF_THE_CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2));

/// One permit for each thread that may be doing costly work.
static POOL: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*HALF_OF_THE_CORES));

/// Each owner queues here first, so that one with much costly work has only a little of it ahead of anyone else's.
static OWNERS: LazyLock<Mutex<HashMap<String, Weak<Semaphore>>>> = LazyLock::new(Mutex::default);

pub fn runtime(name: &str) -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(*HALF_OF_THE_CORES).thread_name(name).enable_all().build()
}

/// Does work on that many bytes. If they are many, the thread's other tasks move to another meanwhile.
pub fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > HEAVY_BYTES { tokio::task::block_in_place(work) } else { work() }
}

/// Runs code that compiles or evaluates a job's expressions over `bytes` of input, under one budget.
///
/// Nearly all such work is quick, and is done on the spot. Work that turns out to be costly is stopped and run again on
/// the pool, so `work` must change nothing outside its result. `owner` is the tenant or lane whose turn it waits in.
pub async fn run_job_code<T>(owner: &str, bytes: usize, mut work: impl FnMut() -> T) -> T {
    match heavy(bytes, || if_quick(bytes, || with_one_budget(&mut work))) {
        Some(result) => result,
        None => Box::pin(run_on_pool(owner, || with_one_budget(work))).await,
    }
}

/// Waits for a place on the pool, and then does the work while this thread's other tasks move to another.
pub async fn run_on_pool<T>(owner: &str, work: impl FnOnce() -> T) -> T {
    let queue = queue_of(owner);
    let _turn = queue.acquire().await;
    let _place = POOL.acquire().await;
    tokio::task::block_in_place(work)
}

fn queue_of(owner: &str) -> Arc<Semaphore> {
    let mut owners = OWNERS.lock().unwrap_or_else(PoisonError::into_inner);
    owners.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
        owners.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(Semaphore::new(*HALF_OF_THE_CORES));
        owners.insert(owner.to_owned(), Arc::downgrade(&queue));
        queue
    })
}
