//! Sharing transactions: whatever has gathered while one ran goes into the next.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Result, StoreError};

const MAX_BATCH_ITEMS: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// With this many items about, a transaction waits for more to share its fixed cost.
const BUSY_ITEMS: usize = 16;
/// It waits in steps of this length, and only for as long as each brings more.
const LINGER_STEP: Duration = Duration::from_millis(2);
/// It takes one more step for each such time that it has been busy, so that a short burst is not held up.
const BUSY_TIME_PER_STEP: Duration = Duration::from_millis(200);

/// A write or a read that can share a transaction with others of its kind.
pub trait Batched: Sized + Send + Sync + 'static {
    /// The handle of the folder that it belongs to.
    type Handle: Send + Sync + 'static;
    type Output: Send;

    /// The most steps that a transaction waits while it is busy.
    const MOST_LINGER_STEPS: u32 = 1;
    /// The least time between the starts of two transactions, for items that nobody is waiting for.
    const SPACING: Duration = Duration::ZERO;

    fn bytes(&self) -> usize;

    /// Gives one output for each item, in order.
    fn run(store: &Self::Handle, batch: &mut [Self]) -> impl Future<Output = Result<Vec<Self::Output>>> + Send;
}

type OutputSender<T> = oneshot::Sender<(T, Result<<T as Batched>::Output>)>;

/// Each caller waits for its own item, so the queue is no longer than the callers are many.
pub struct Batcher<T: Batched> {
    queue: mpsc::UnboundedSender<(T, OutputSender<T>)>,
    pending: Arc<AtomicUsize>,
}

impl<T: Batched> Batcher<T> {
    pub fn start(store: T::Handle) -> Batcher<T> {
        let (sender, mut queue) = mpsc::unbounded_channel::<(T, OutputSender<T>)>();
        let batcher = Batcher { queue: sender, pending: Arc::default() };
        let pending = batcher.pending.clone();
        tokio::spawn(async move {
            let (mut busy_since, mut next_start) = (None::<Instant>, Instant::now());
            while let Some((first, reply)) = queue.recv().await {
                if let Some(since) = busy_since {
                    let steps = 1 + since.elapsed().div_duration_f32(BUSY_TIME_PER_STEP) as u32;
                    linger(&queue, steps.min(T::MOST_LINGER_STEPS)).await;
                }
                if Instant::now() < next_start && queue.len() < MAX_BATCH_ITEMS {
                    sleep_until(next_start).await;
                }
                next_start = Instant::now() + T::SPACING;
                let mut bytes = first.bytes();
                let (mut batch, mut replies) = (vec![first], vec![reply]);
                while batch.len() < MAX_BATCH_ITEMS
                    && bytes < MAX_BATCH_BYTES
                    && let Ok((item, reply)) = queue.try_recv()
                {
                    bytes += item.bytes();
                    batch.push(item);
                    replies.push(reply);
                }
                let results = run_all(&store, &mut batch).await;
                let is_busy = pending.fetch_sub(batch.len(), Relaxed) >= BUSY_ITEMS;
                busy_since = is_busy.then(|| busy_since.unwrap_or_else(Instant::now));
                for (reply, answer) in replies.into_iter().zip(batch.into_iter().zip(results)) {
                    reply.send(answer).ok();
                }
            }
        });
        batcher
    }

    pub fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }

    /// Gives the item back with the result, once that is durable.
    pub async fn run(&self, item: T) -> (T, Result<T::Output>) {
        let (reply, answer) = oneshot::channel();
        self.pending.fetch_add(1, Relaxed);
        self.queue.send((item, reply)).ok();
        match answer.await {
            Ok(answer) => answer,
            // The runtime is shutting down, and takes this task with it.
            Err(_) => std::future::pending().await,
        }
    }

    /// Waits out an outage of the database.
    pub async fn run_with_retries(&self, mut item: T) -> (T, Result<T::Output>) {
        loop {
            match self.run(item).await {
                (same, Err(StoreError::Unavailable(_))) => item = same,
                answer => return answer,
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
}

async fn linger<T>(queue: &mpsc::UnboundedReceiver<T>, most_steps: u32) {
    let mut gathered = None;
    for _ in 0..most_steps {
        if queue.len() >= MAX_BATCH_ITEMS / 2 || gathered.replace(queue.len()) == Some(queue.len()) {
            return;
        }
        sleep(LINGER_STEP).await;
    }
}

pub(super) async fn run_all<T: Batched>(store: &T::Handle, batch: &mut [T]) -> Vec<Result<T::Output>> {
    match try_run(store, batch).await {
        Ok(outputs) => outputs.into_iter().map(Ok).collect(),
        Err(error) if error.is_transient() || batch.len() == 1 => batch.iter().map(|_| Err(error.clone())).collect(),
        // One bad item must not harm the others.
        Err(_) => {
            let mut results = Vec::new();
            for item in batch.chunks_mut(1) {
                results.push(try_run(store, item).await.map(|mut outputs| outputs.remove(0)));
            }
            results
        }
    }
}

async fn try_run<T: Batched>(store: &T::Handle, batch: &mut [T]) -> Result<Vec<T::Output>> {
    let outcome = AssertUnwindSafe(T::run(store, batch)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(StoreError::Rejected("a bug in polld stopped the transaction".into())))
}
