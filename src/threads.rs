//! Which threads do what. Requests to upstreams get half of the cores, and the API and webhooks the other half.
//!
//! A flood on either side then cannot delay the other, and a poll's data stays in the cache of one core.

use tokio::runtime::{Builder, Runtime};

/// Work on fewer bytes takes a few milliseconds at most.
const HEAVY_BYTES: usize = 512 * 1024;

pub fn runtime(name: &str) -> std::io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread().worker_threads(cores.div_ceil(2)).thread_name(name).enable_all().build()
}

/// Does work on that many bytes. If they are many, the thread's other tasks move to another meanwhile.
pub fn heavy<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > HEAVY_BYTES { tokio::task::block_in_place(work) } else { work() }
}
