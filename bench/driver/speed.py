"""How fast and how punctually jobs are polled, and how fast they are registered."""

from collections.abc import Sequence
from statistics import median

from .pollers import BARE, POSTGRES, PROCRASTINATE, SQLITE, Run, run_workload, start_poller
from .processes import Broken
from .report import Figure, Figures, Settings, median_of
from .servers import BATCH, load, start_mock, start_polld

CHURN_INTERVAL = 0.1
# Enough to keep each poller busy for about ten seconds.
CHURN_JOBS = {BARE: 40_000, SQLITE: 20_000, POSTGRES: 10_000, PROCRASTINATE: 700}


def take_turns(jobs: dict[str, int], interval: float, repeat: int) -> dict[str, list[Run]]:
    """Runs the pollers in turn, each from a fresh start, so that a slow minute does not fall on one alone."""
    runs: dict[str, list[Run]] = {name: [] for name in jobs}
    for turn in range(repeat):
        for name, count in jobs.items():
            if name == PROCRASTINATE and turn > 0:  # No target rests on it.
                continue
            with start_mock() as mock, start_poller(name, mock) as poller:
                runs[name].append(run_workload(poller, mock, count, interval))
    return runs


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
    """Polls a second at saturation: the bare loop, polld on each database, and Procrastinate."""
    jobs = {name: settings.size(count, count // 50) for name, count in CHURN_JOBS.items()}
    runs = take_turns(jobs, CHURN_INTERVAL, settings.repeat)
    for name in runs:
        yield from describe(name, runs[name])
    rate = {name: median(run.polls_per_second for run in runs[name]) for name in runs}
    for name, least in ((SQLITE, 50), (POSTGRES, 25)):
        yield Figure(f"{name}: share of the bare loop's rate", 100 * rate[name] / rate[BARE], "%", at_least=least)
        yield Figure(f"{name}: rate against Procrastinate's", rate[name] / rate[PROCRASTINATE], "times")


def punctual(settings: Settings) -> Figures:
    """Lateness of 1,000 jobs that poll once a second."""
    jobs = dict.fromkeys((BARE, SQLITE, POSTGRES), settings.size(1000, 50))
    runs = take_turns(jobs, 0.2 if settings.quick else 1, settings.repeat)
    yield from describe(BARE, runs[BARE])
    bare_p99_ms = median(run.late_p99_ms for run in runs[BARE])
    for name in (SQLITE, POSTGRES):
        yield from describe(name, runs[name], p50_ms=10, p99_ms=2 * bare_p99_ms, hook_ms=100)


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
