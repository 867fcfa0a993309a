"""What a million waiting jobs cost, against ten thousand and against none."""

import signal
import time
from datetime import UTC, datetime
from statistics import median

from .pollers import polld_poller, run_workload
from .processes import Broken, cpu_seconds, peak_resident_mib, resident_mib, wait_until
from .report import Figure, Figures, Settings, median_of
from .servers import BATCH, DAY, Engine, Json, Mock, Polld, load, start_mock, start_polld
from .speed import CHURN_INTERVAL

PAGE = 50
RARE_JOBS = 60
MOST_MIB = 150


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def rare_job(mock: Mock, n: int) -> Json:
    """Times out at its first poll, and its webhook stays pending."""
    webhook = {"url": f"{mock.url}/code/500", "retry_schedule": [DAY]}
    job = mock.job(f"rare{n}", polls=100, max_attempts=1)
    return job | {"webhook": webhook, "upstream": "rare", "labels": {"team": "rare"}}


def fill(polld: Polld, mock: Mock, waiting: int, failing_a_batch: int) -> dict[str, list[str]]:
    """Registers the jobs, and returns the URLs to time, by name.

    The rare jobs are the oldest, so a list that scans from the newest has to pass all the others.
    Jobs that fail, webhook and all, are spread among the waiting ones to give the filters on endings a common value.
    """
    common = {"upstream": "common", "labels": {"team": "common"}}
    failing = {
        "poll": {"url": f"{mock.url}/code/400"},
        "webhook": {"url": f"{mock.url}/code/410"},
        "upstream": "failing",
    }
    before_all = now()
    polld.register(rare_job(mock, n) for n in range(RARE_JOBS))
    ids: list[str] = []
    for start in range(0, waiting, BATCH):
        ids += polld.register(mock.waiting_job(f"wait{n}") | common for n in range(start, start + BATCH))[::100]
        polld.register([failing] * failing_a_batch)
    before_newest = now()
    time.sleep(0.01)
    polld.register(mock.waiting_job(f"new{n}") for n in range(RARE_JOBS))
    wait_until("the rare jobs to end", lambda: not polld.has_jobs("upstream=rare&state=polling"), step=0.5)
    wait_until("the failing jobs to end", lambda: not polld.has_jobs("upstream=failing&state=polling"), step=0.5)
    wait_until("their webhooks to fail", lambda: not polld.has_jobs("upstream=failing&delivery=pending"), step=0.5)

    filters = {
        "state": ("polling", "timed_out"),
        "label": ("team:common", "team:rare"),
        "upstream": ("common", "rare"),
        "error_code": ("http_error", "max_attempts"),
        "created_after": (before_all, before_newest),
        "delivery": ("failed", "pending"),
    }
    urls = {"get": [f"{polld.url}/v1/jobs/{job}" for job in ids], "list": [f"{polld.url}/v1/jobs"]}
    for name, values in filters.items():
        for kind, value in zip(("common", "rare"), values, strict=True):
            urls[f"list by {name}, {kind} value"] = [f"{polld.url}/v1/jobs?{name}={value}"]
    return urls


def read_ms(name: str, urls: list[str]) -> float:
    seen = load(urls, seconds=0.1)
    if seen["jobs"] != seen["requests"] * (1 if name == "get" else PAGE):
        raise Broken(f"{name}: {seen['requests']} replies held {seen['jobs']} jobs")
    return float(seen["latency_ms"]["p50"])


def compare_reads(small: dict[str, list[str]], large: dict[str, list[str]], repeat: int) -> Figures:
    for name, small_urls in small.items():
        turns = [(read_ms(name, small_urls), read_ms(name, large[name])) for _ in range(repeat)]
        small_ms, large_ms = zip(*turns, strict=True)
        yield median_of(f"{name}: small database", small_ms, "ms")
        yield median_of(f"{name}: large database", large_ms, "ms", at_most=3 * median(small_ms))


def compare_churn(settings: Settings, engine: Engine, polld: Polld, mock: Mock) -> Figures:
    jobs, empty_rates, large_rates = settings.size(10_000, 200), [], []
    for _ in range(settings.repeat):
        with start_polld(engine) as empty:
            empty_rates.append(run_workload(polld_poller(empty, mock), mock, jobs, CHURN_INTERVAL).polls_per_second)
        large_rates.append(run_workload(polld_poller(polld, mock), mock, jobs, CHURN_INTERVAL).polls_per_second)
    yield median_of("churn: empty database", empty_rates, "polls/s")
    yield median_of("churn: large database", large_rates, "polls/s")
    yield Figure("churn: share kept", 100 * median(large_rates) / median(empty_rates), "%", at_least=80)


def measure(settings: Settings, engine: Engine) -> Figures:
    few, many, failing_a_batch = settings.size(10_000, 1000), settings.size(1_000_000, 3000), settings.size(10, PAGE)
    yield Figure("waiting jobs: small database", few)
    yield Figure("waiting jobs: large database", many)
    with start_mock() as mock, start_polld(engine) as polld:
        large_urls = fill(polld, mock, many, failing_a_batch)
        yield Figure("database size", polld.database.size_mib(), "MiB")
        yield Figure("resident after registering", resident_mib(polld.child), "MiB", at_most=MOST_MIB)
        with start_polld(engine) as small:
            yield from compare_reads(fill(small, mock, few, failing_a_batch), large_urls, settings.repeat)

        polld.stop(signal.SIGTERM)
        yield Figure("ready after a restart", polld.start(), "s", at_most=2)
        time.sleep(1)
        idle_seconds, before = settings.size(10, 1), cpu_seconds([polld.child])
        time.sleep(idle_seconds)
        yield Figure(
            "idle CPU, of one core", 100 * (cpu_seconds([polld.child]) - before) / idle_seconds, "%", at_most=1
        )
        yield Figure("resident while idle", resident_mib(polld.child), "MiB", at_most=MOST_MIB)

        yield from compare_churn(settings, engine, polld, mock)
        yield Figure("peak resident under churn", peak_resident_mib(polld.child), "MiB", at_most=MOST_MIB)


def million(settings: Settings) -> Figures:
    """1,000,000 waiting jobs on SQLite: memory, reads, start, idle CPU and churn."""
    return measure(settings, "SQLite")


def million_postgres(settings: Settings) -> Figures:
    """The same on Postgres. Memory and idle CPU are polld's own."""
    return measure(settings, "Postgres")
