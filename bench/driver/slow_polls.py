"""What a poll costs at the pace of most real jobs, which are loaded afresh for each."""

import time

from .pollers import POLLD_ENGINES
from .processes import Broken, cpu_seconds, machine_cpu_seconds
from .report import Figure, Figures, Settings
from .servers import MORE_POLLS_THAN_ANY_RUN, Mock, Polld, start_mock, start_polld

ROUNDS = 2
# Jobs that are registered together poll together and share their commits, which would flatter polld.
JOBS_A_REGISTRATION = 10


def register_evenly(polld: Polld, mock: Mock, jobs: int, interval: float) -> None:
    """Takes one interval, so that the polls then come at a steady rate."""
    start = time.monotonic()
    for first in range(0, jobs, JOBS_A_REGISTRATION):
        time.sleep(max(0, start + interval * first / jobs - time.monotonic()))
        names = (f"job{first + n}" for n in range(JOBS_A_REGISTRATION))
        polld.register(mock.typical_job(name, MORE_POLLS_THAN_ANY_RUN, interval) for name in names)


def measure(name: str, jobs: int, interval: float) -> Figures:
    with start_mock() as mock, start_polld(POLLD_ENGINES[name]) as polld:

        def clocks() -> tuple[float, ...]:
            harness = cpu_seconds([mock.child]) + time.process_time()
            own = cpu_seconds(polld.processes())
            return time.monotonic(), mock.counts()["polls"], own, machine_cpu_seconds() - own - harness

        register_evenly(polld, mock, jobs, interval)
        mock.wait_for("polls", jobs)
        before = clocks()
        time.sleep(ROUNDS * interval)
        seconds, polls, cpu, others_cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    if not polls:
        raise Broken(f"{name} made no poll in {seconds:.0f} s")
    yield Figure(f"{name}: CPU a poll", cpu / polls * 1e6, "µs")
    # A poller that falls behind makes larger batches, and so seems cheaper.
    yield Figure(f"{name}: rate", polls / seconds, "polls/s", at_least=0.95 * jobs / interval)
    yield Figure(f"{name}: CPU used by others", max(0, others_cpu) / seconds, "cores")


def slow_polls(settings: Settings) -> Figures:
    """CPU a poll for 30,000 typical jobs that are polled 30 s apart. Once on each database, for 95 s."""
    for name in settings.chosen(POLLD_ENGINES):
        yield from measure(name, jobs=settings.size(30_000, 200), interval=settings.size(30, 3))
