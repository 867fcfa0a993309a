"""The pollers that are compared, and the workloads that they run."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from .processes import PROGRAMS, ROOT, TARGET, Broken, Child, cpu_seconds, machine_cpu_seconds, process, scratch
from .servers import API_KEY, Engine, Mock, Polld, start_database, start_polld

BARE, GRAPHILE = "bare loop", "Graphile Worker"
SQLITE, POSTGRES, SQLITE_OVER_TLS = "polld on SQLite", "polld on Postgres", "polld on SQLite, over TLS"
# By their names in --pollers.
POLLERS = {"sqlite": SQLITE, "postgres": POSTGRES, "graphile": GRAPHILE, "bare": BARE, "tls": SQLITE_OVER_TLS}
POLLD_ENGINES: dict[str, Engine] = {SQLITE: "SQLite", POSTGRES: "Postgres"}
POLLS_A_JOB = 10

# A plain job is a URL to poll and a webhook. A typical one has a submit and a download too.
Shape = Literal["plain", "typical", "typical over TLS"]


@dataclass
class Poller:
    processes: list[Child]
    # Takes a prefix for the jobs' names, how many jobs, the polls that each needs, and their interval.
    register: Callable[[str, int, int, float], object]


def polld_poller(polld: Polld, mock: Mock, shape: Shape = "plain") -> Poller:
    job = mock.job if shape == "plain" else partial(mock.typical_job, over_tls=shape == "typical over TLS")

    def register(prefix: str, jobs: int, polls: int, interval: float) -> None:
        polld.register(job(f"{prefix}{n}", polls, interval) for n in range(jobs))

    return Poller(polld.processes(), register)


def piped_poller(child: Child, database_server: Child | None = None) -> Poller:
    def register(*batch: object) -> None:
        assert child.stdin
        child.stdin.write(" ".join(map(str, batch)).encode() + b"\n")
        child.stdin.flush()

    return Poller([child, database_server] if database_server else [child], register)


@contextmanager
def start_poller(name: str, mock: Mock, shape: Shape) -> Iterator[Poller]:
    with ExitStack() as stack:
        if name == BARE:
            yield piped_poller(stack.enter_context(process("bare", PROGRAMS / "bare", mock.url)))
        elif name == GRAPHILE:
            subprocess.run([ROOT / "bench/graphile/install"], check=True)
            database, folder = stack.enter_context(start_database("Postgres")), TARGET / "graphile"
            peer = process("graphile", folder / "node", folder / "peer.mts", database.url, mock.url, API_KEY)
            yield piped_poller(stack.enter_context(peer), database.server)
        else:
            certificate = stack.enter_context(scratch()) / "mock.pem"
            certificate.write_text(mock.certificate())
            polld = stack.enter_context(start_polld(POLLD_ENGINES[name], "--ca-file", str(certificate)))
            yield polld_poller(polld, mock, shape)


@dataclass
class Run:
    polls_per_second: float
    # Submits, polls, downloads and webhooks.
    requests_per_second: float
    cpu_us_per_poll: float
    cpu_us_per_request: float
    late_p50_ms: float
    late_p99_ms: float
    hook_p99_ms: float
    repeats: int
    other_cores: float


def run_workload(poller: Poller, mock: Mock, jobs: int, interval: float) -> Run:
    """After a warm-up, registers the jobs in one burst, and measures from then to the last webhook."""

    def clocks() -> tuple[float, float, float]:
        harness = cpu_seconds([mock.child]) + time.process_time()
        return cpu_seconds(poller.processes), harness, machine_cpu_seconds()

    mock.reset()
    poller.register("warm", 20, 3, 0.1)
    mock.wait_for("hooks", 20, seconds=60)
    time.sleep(0.3)

    before = clocks()
    mock.reset()
    poller.register("job", jobs, POLLS_A_JOB, interval)
    mock.wait_for("hooks", jobs, seconds=600)
    poller_cpu, harness_cpu, machine_cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    time.sleep(interval + 0.2)  # Lets stray polls and second webhooks show.

    counts, timings = mock.counts(), mock.timings()
    if (counts["submits"], counts["downloads"]) not in ((0, 0), (jobs, jobs)) or counts["polls"] < jobs * POLLS_A_JOB:
        raise Broken(f"{jobs} jobs ended without their work: {counts}")
    requests = sum(counts[kind] for kind in ("submits", "polls", "downloads", "hooks"))
    seconds = timings["seconds_to_last_hook"]
    return Run(
        polls_per_second=counts["polls"] / seconds,
        requests_per_second=requests / seconds,
        cpu_us_per_poll=poller_cpu / counts["polls"] * 1e6,
        cpu_us_per_request=poller_cpu / requests * 1e6,
        late_p50_ms=timings["gap_ms"]["p50"] - interval * 1e3,
        late_p99_ms=timings["gap_ms"]["p99"] - interval * 1e3,
        hook_p99_ms=timings["hook_ms"]["p99"],
        repeats=counts["repeats"],
        other_cores=max(0, machine_cpu - poller_cpu - harness_cpu) / seconds,
    )
