//! Runs jobs and delivers webhooks in the background.

mod background;
mod budget;
mod credentials;
mod feeds;
mod kinds;
mod lease;
mod notices;
mod retry;
mod run;
mod scheduler;
mod waiters;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::background::{
    BackgroundService, CheckRoom, DiscoverDueLanes, EraseBlobs, EraseOrphans, FindQueues, FinishNewCaps,
    ForgetIdleUpstreams, NewCaps, PruneJobs, QueueWatch, RefreshUpstreams, RenewLease, SaveKinds, StartQueuedJobs,
    TakeOverFromDeadNodes, WakeWaiters,
};
pub use self::budget::memory::{MemoryBudget, MemoryPermit, MemoryUse};
use self::credentials::secrets::Secrets;
use self::feeds::Feeds;
pub use self::feeds::Tail;
use self::kinds::Kinds;
use self::lease::Lease;
use self::notices::NoticeRouter;
use self::run::runner::Runner;
use self::run::sender::Sender;
use self::scheduler::{Driver, DriverParts};
use self::waiters::Waiters;
use self::webhooks::deliverer::Deliverer;
use crate::base::time::Time;
use crate::clock::Clock;
use crate::domain::http::exchange::ByteLimits;
use crate::metrics::Metrics;
use crate::outbound::Outbound;
use crate::store::{Batcher, Notices, OpenError, Result, Store};

/// How long a node that stops has, after the drain, to give its claims back.
const HAND_OVER: Duration = Duration::from_millis(1500);

pub struct EngineSettings {
    pub lease: Duration,
    pub retention: Duration,
    pub webhook_timeout: Duration,
    /// How long requests in flight get to finish and be stored, once the node is told to stop.
    pub drain_timeout: Duration,
    pub max_concurrent: usize,
    pub has_several_tenants: bool,
    pub limits: ByteLimits,
}

pub struct Engine {
    pub secrets: Arc<Secrets>,
    pub memory: MemoryBudget,
    pub waiters: Arc<Waiters>,
    pub feeds: Arc<Feeds>,
    /// Cancelled when the node begins to drain.
    pub stopping: CancellationToken,
    store: Arc<Store>,
    lease: Arc<Lease>,
    kinds: Arc<Kinds>,
    schedulers: TaskTracker,
    drain_timeout: Duration,
    stopped: CancellationToken,
}

impl Engine {
    pub async fn start(
        store: Arc<Store>,
        notices: Notices,
        outbound: Arc<Outbound>,
        clock: Clock,
        metrics: Arc<Metrics>,
        settings: &EngineSettings,
    ) -> Result<Engine, OpenError> {
        // It lasts as long as the process, because it may have opened connections that the database pool shares.
        let threads = crate::threads::runtime("polld-jobs")
            .map_err(|error| OpenError(format!("cannot start threads: {error}")))?;
        let threads = &*Box::leak(Box::new(threads));
        let lease = Arc::new(Lease::take(&store, settings.lease).await?);
        let secrets = Arc::new(Secrets::new(store.clone(), outbound.clone(), clock.clone()));
        let memory = MemoryBudget::new(settings.has_several_tenants);
        let stopping = CancellationToken::new();
        let shared = DriverParts {
            store: store.clone(),
            clock: clock.clone(),
            lease: lease.clone(),
            stopping: stopping.clone(),
            max_concurrent: settings.max_concurrent,
            has_several_tenants: settings.has_several_tenants,
        };

        let recorder = Batcher::start(store.events().clone());
        let deliverer = Deliverer {
            store: store.clone(),
            timeout: settings.webhook_timeout,
            clock: clock.clone(),
            metrics: metrics.clone(),
            outbound: outbound.clone(),
            secrets: secrets.clone(),
            recorder,
        };
        let (webhooks, run_webhooks) = Driver::build(deliverer, shared.clone());
        let kinds = Arc::new(Kinds::new(store.clone(), clock.clone()));
        let runner = Runner {
            kinds: kinds.clone(),
            store: store.clone(),
            clock: clock.clone(),
            metrics: metrics.clone(),
            sender: Sender {
                store: store.clone(),
                outbound,
                secrets: secrets.clone(),
                clock: clock.clone(),
                metrics: metrics.clone(),
                limits: settings.limits,
            },
            recorder: Batcher::start(store.jobs().clone()),
            reply_reader: Batcher::start(store.jobs().clone()),
            spec_reader: Batcher::start(store.jobs().clone()),
            result_reader: Batcher::start(store.jobs().clone()),
            lease: lease.clone(),
            webhooks: webhooks.clone(),
            memory: memory.clone(),
        };
        let (jobs, run_jobs) = Driver::build(runner, shared);

        let new_caps = NewCaps::default();
        let mut refresh_upstreams = RefreshUpstreams {
            store: store.clone(),
            clock: clock.clone(),
            lease: lease.clone(),
            jobs: jobs.clone(),
            new_caps: new_caps.clone(),
            read_until: Time(0),
        };
        // Pauses and limits are known before anything is claimed.
        refresh_upstreams.run_once().await?;
        let schedulers = TaskTracker::new();
        schedulers.spawn_on(abort_on_panic(run_jobs), threads.handle());
        schedulers.spawn(abort_on_panic(run_webhooks));
        schedulers.close();

        let waiters = Arc::new(Waiters::default());
        let queues = Arc::new(QueueWatch::default());
        let discovery_is_needed = Arc::new(Notify::new());
        discovery_is_needed.notify_one();
        let engine = Engine {
            memory,
            secrets,
            waiters: waiters.clone(),
            feeds: Arc::default(),
            stopping,
            store: store.clone(),
            lease: lease.clone(),
            kinds: kinds.clone(),
            schedulers,
            drain_timeout: settings.drain_timeout,
            stopped: CancellationToken::new(),
        };
        let router = NoticeRouter {
            jobs: jobs.clone(),
            webhooks: webhooks.clone(),
            waiters: waiters.clone(),
            feeds: engine.feeds.clone(),
            metrics: metrics.clone(),
            queues: queues.clone(),
        };
        // It outlasts the engine, since callers can end jobs until the last of them has been answered.
        tokio::spawn(abort_on_panic(router.run(notices)));
        engine.spawn(engine.feeds.clone().keep_following(store.clone()));
        engine.keep_running(RenewLease { store: store.clone(), lease: lease.clone() });
        engine.keep_running(TakeOverFromDeadNodes {
            store: store.clone(),
            lease: lease.clone(),
            discovery_is_needed: discovery_is_needed.clone(),
        });
        engine.keep_running(DiscoverDueLanes {
            store: store.clone(),
            clock: clock.clone(),
            lease: lease.clone(),
            jobs,
            webhooks,
            is_needed: discovery_is_needed,
        });
        engine.keep_running(refresh_upstreams);
        engine.keep_running(FinishNewCaps { store: store.clone(), clock: clock.clone(), new_caps });
        engine.keep_running(FindQueues { store: store.clone(), lease: lease.clone(), watch: queues.clone() });
        engine.keep_running(StartQueuedJobs { store: store.clone(), watch: queues });
        engine.keep_running(WakeWaiters { store: store.clone(), lease, waiters });
        engine.keep_running(PruneJobs { store: store.clone(), clock, retention: settings.retention });
        engine.keep_running(CheckRoom(store.blobs().clone()));
        engine.keep_running(EraseBlobs(store.blobs().clone()));
        engine.keep_running(EraseOrphans { blobs: store.blobs().clone(), next_wait: Duration::ZERO });
        engine.keep_running(SaveKinds { kinds });
        engine.keep_running(ForgetIdleUpstreams { store });
        Ok(engine)
    }

    fn keep_running(&self, service: impl BackgroundService) {
        self.spawn(background::keep_running(service));
    }

    /// Runs the task until the engine has stopped.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(abort_on_panic(task)));
    }

    pub fn is_ready(&self) -> bool {
        !self.stopping.is_cancelled() && self.lease.status().is_valid && self.store.is_healthy()
    }

    /// Starts nothing more, lets what is in flight finish, and hands the rest to whoever comes next.
    pub async fn stop(&self) {
        self.stopping.cancel();
        let drained = async {
            self.schedulers.wait().await;
            self.secrets.finish_renewals().await;
        };
        if timeout(self.drain_timeout, drained).await.is_err() {
            tracing::warn!("some requests did not finish in time; their jobs go on from their last stored step");
        }
        self.stopped.cancel();
        timeout(HAND_OVER, join(self.store.queue().leave(self.lease.node), self.kinds.save())).await.ok();
    }
}

/// A node that has lost one of its loops would keep its lease and do no work. Dying lets the work be taken over.
async fn abort_on_panic(task: impl Future<Output = ()>) {
    if futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)).await.is_err() {
        std::process::abort();
    }
}
