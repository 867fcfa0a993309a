"""How fast and how punctually jobs are polled, and how fast they are registered."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .pollers import BARE, GRAPHILE, POSTGRES, SQLITE, SQLITE_OVER_TLS, Run, Shape, run_workload, start_poller
from .processes import Broken
from .report import Figure, Figures, Settings, median_of
from .servers import BATCH, load, start_mock, start_polld

CHURN_INTERVAL = 0.1
# Enough to keep each poller busy for about ten seconds.
CHURN_JOBS = {BARE: 40_000, SQLITE: 20_000, POSTGRES: 10_000}
TYPICAL_INTERVAL = 3
# A typical job lasts 27 s at least. This many keep a poller busy for longer, so that the interval does not set the rate.
TYPICAL_JOBS = 60_000
LEAST_TIMES_GRAPHILE = {SQLITE: 1.5, POSTGRES: 1.25}
LEAST_CHURN_PERCENT_OF_BARE = {SQLITE: 50, POSTGRES: 25}


@dataclass(frozen=True)
class Workload:
    poller: str
    jobs: int
    interval: float
    shape: Shape = "plain"

    def run(self) -> Run:
        with start_mock() as mock, start_poller(self.poller, mock, self.shape) as poller:
            return run_workload(poller, mock, self.jobs, self.interval)


def take_turns(workloads: Sequence[Workload], repeat: int) -> dict[str, list[Run]]:
    """Runs the pollers in turn, each from a fresh start, so that a slow minute does not fall on one alone."""
    runs: dict[str, list[Run]] = {workload.poller: [] for workload in workloads}
    for _ in range(repeat):
        for workload in workloads:
            runs[workload.poller].append(workload.run())
    return runs


def churn_workload(poller: str, settings: Settings) -> Workload:
    return Workload(poller, settings.size(CHURN_JOBS[poller], CHURN_JOBS[poller] // 50), CHURN_INTERVAL)


def typical_workload(poller: str, settings: Settings, shape: Shape = "typical") -> Workload:
    return Workload(poller, settings.size(TYPICAL_JOBS, 300), 0.2 if settings.quick else TYPICAL_INTERVAL, shape)


def typical(settings: Settings) -> Figures:
    """Requests a second beside Graphile Worker, for jobs with a submit, polls 3 s apart and a download."""
    chosen = settings.chosen([SQLITE, POSTGRES, GRAPHILE, BARE, SQLITE_OVER_TLS])
    workloads = [typical_workload(name, settings) for name in (SQLITE, POSTGRES, GRAPHILE)]
    workloads.append(churn_workload(BARE, settings))
    runs = take_turns([workload for workload in workloads if workload.poller in chosen], settings.repeat)
    if SQLITE_OVER_TLS in chosen:  # Only once, since no target rests on it.
        runs[SQLITE_OVER_TLS] = [typical_workload(SQLITE, settings, "typical over TLS").run()]
    for name, own in runs.items():
        yield median_of(f"{name}: rate", [run.requests_per_second for run in own], "req/s")
        yield median_of(f"{name}: CPU a request", [run.cpu_us_per_request for run in own], "µs")
        yield Figure(f"{name}: repeated polls and webhooks", sum(run.repeats for run in own), at_most=0)
        yield median_of(f"{name}: CPU used by others", [run.other_cores for run in own], "cores")
    rate = {name: median(run.requests_per_second for run in own) for name, own in runs.items()}
    for name, least in LEAST_TIMES_GRAPHILE.items():
        if name in rate and GRAPHILE in rate:
            yield Figure(f"{name}: rate against Graphile's", rate[name] / rate[GRAPHILE], "times", at_least=least)
        if name in rate and BARE in rate:
            yield Figure(f"{name}: share of the bare loop's rate", 100 * rate[name] / rate[BARE], "%")


def describe(
    name: str,
    runs: Sequence[Run],
    p50_ms: float | None = None,
    p99_ms: float | None = None,
    hook_ms: float | None = None,
) -> Figures:
    """The figures of one poller's runs, with the bounds on its lateness and its webhooks where it has any."""
    yield median_of(f"{name}: rate", [run.polls_per_second for run in runs], "polls/s")
    yield median_of(f"{name}: CPU a poll", [run.cpu_us_per_poll for run in runs], "µs")
    yield median_of(f"{name}: lateness p50", [run.late_p50_ms for run in runs], "ms", at_most=p50_ms)
    yield median_of(f"{name}: lateness p99", [run.late_p99_ms for run in runs], "ms", at_most=p99_ms)
    yield median_of(f"{name}: terminal poll to webhook p99", [run.hook_p99_ms for run in runs], "ms", at_most=hook_ms)
    yield Figure(f"{name}: repeated polls and webhooks", sum(run.repeats for run in runs), at_most=0)
    yield median_of(f"{name}: CPU used by others", [run.other_cores for run in runs], "cores")


def churn(settings: Settings) -> Figures:
    """Polls a second at saturation: the bare loop, and polld on each database."""
    runs = take_turns([churn_workload(name, settings) for name in settings.chosen(CHURN_JOBS)], settings.repeat)
    for name in runs:
        yield from describe(name, runs[name])
    rate = {name: median(run.polls_per_second for run in own) for name, own in runs.items()}
    for name, least in LEAST_CHURN_PERCENT_OF_BARE.items():
        if name in rate and BARE in rate:
            yield Figure(f"{name}: share of the bare loop's rate", 100 * rate[name] / rate[BARE], "%", at_least=least)


def punctual(settings: Settings) -> Figures:
    """Lateness of 1,000 jobs that poll once a second."""
    jobs, interval = settings.size(1000, 50), 0.2 if settings.quick else 1
    chosen = settings.chosen([BARE, SQLITE, POSTGRES])
    runs = take_turns([Workload(name, jobs, interval) for name in chosen], settings.repeat)
    p99_ms = hook_ms = None
    if bare := runs.pop(BARE, None):
        yield from describe(BARE, bare)
        p99_ms = 2 * median(run.late_p99_ms for run in bare)
        hook_ms = 6 * median(run.hook_p99_ms for run in bare)
    for name, own in runs.items():
        yield from describe(name, own, p50_ms=10, p99_ms=p99_ms, hook_ms=hook_ms)


def jobs_registered_per_second(batched: bool, seconds: float) -> float:
    with start_mock() as mock, start_polld() as polld:
        if batched:
            batch = {"jobs": [mock.waiting_job(f"{{n}}-{index}") for index in range(BATCH)]}
            seen = load([f"{polld.url}/v1/jobs/batch"], seconds, connections=4, body=batch)
        else:
            seen = load([f"{polld.url}/v1/jobs"], seconds, connections=64, body=mock.waiting_job("{n}"))
    if seen["jobs"] != seen["requests"] * (BATCH if batched else 1):
        raise Broken(f"{seen['requests']} requests registered {seen['jobs']} jobs")
    return float(seen["jobs"] / seen["seconds"])


def register(settings: Settings) -> Figures:
    """Jobs registered a second on SQLite, singly and in batches."""
    for name, batched, least in (("singly, 64 connections", False, 3000), ("in batches, 4 connections", True, 20_000)):
        rates = [jobs_registered_per_second(batched, settings.size(3, 1)) for _ in range(settings.repeat)]
        yield median_of(name, rates, "jobs/s", at_least=least)
