"""Whether a poll's cost depends on what the job was registered with."""

import time
from dataclasses import dataclass, replace
from statistics import median

from .pollers import POLLD_ENGINES
from .processes import cpu_seconds
from .report import Figure, Figures, Settings, median_of
from .servers import API_KEY, MORE_POLLS_THAN_ANY_RUN, Engine, Json, Mock, start_mock, start_polld

SMALL_BODY, LARGE_BODY = 100, 10_000_000
# A job keeps its claim between polls at the first interval, and is loaded for each poll at the second.
OFTEN, SELDOM = 0.2, 3


@dataclass(frozen=True)
class Jobs:
    count: int
    interval: float
    body_bytes: int = SMALL_BODY
    have_own_vars: bool = False

    def job(self, mock: Mock, name: str) -> Json:
        job = mock.typical_job(name, MORE_POLLS_THAN_ANY_RUN, self.interval)
        # Polls that fall together share commits. Jitter spreads them alike, however quickly the jobs were registered.
        job["strategy"]["jitter"] = True
        job["submit"]["json"]["input"] = "x" * self.body_bytes
        owner = name if self.have_own_vars else "all"
        job["vars"] = {"key": owner.ljust(len(API_KEY), "k"), "sku": owner}
        return job

    def cpu_us_per_poll(self, engine: Engine, seconds: float) -> float:
        """Measured once every job has been submitted and polled."""
        with start_mock() as mock, start_polld(engine) as polld:
            for n in range(self.count):
                polld.register([self.job(mock, f"job{n}")])
            mock.wait_for("submits", self.count)
            time.sleep(2 * SELDOM)
            cpu, polls = cpu_seconds(polld.processes()), mock.counts()["polls"]
            time.sleep(seconds)
            return (cpu_seconds(polld.processes()) - cpu) / (mock.counts()["polls"] - polls) * 1e6


def poll_cost(settings: Settings) -> Figures:
    """CPU a poll after a submit of 10 MB against 100 bytes, and with vars of each job's own against shared ones."""
    few, many, seconds = settings.size(40, 2), settings.size(4000, 50), settings.size(15, 5)
    often, seldom, crowd = Jobs(few, OFTEN), Jobs(few, SELDOM), Jobs(many, SELDOM)
    pairs = {
        "10 MB submit, 0.2 s apart": (often, replace(often, body_bytes=LARGE_BODY)),
        "10 MB submit, 3 s apart": (seldom, replace(seldom, body_bytes=LARGE_BODY)),
        "own vars, 3 s apart": (crowd, replace(crowd, have_own_vars=True)),
    }
    for engine in (POLLD_ENGINES[poller] for poller in settings.chosen(POLLD_ENGINES)):
        for name, pair in pairs.items():
            turns = [[jobs.cpu_us_per_poll(engine, seconds) for jobs in pair] for _ in range(settings.repeat)]
            plain, changed = zip(*turns, strict=True)
            yield median_of(f"{engine}, {name}: CPU a poll", changed, "µs")
            yield median_of(f"{engine}, {name}: for plain jobs", plain, "µs")
            yield Figure(f"{engine}, {name}: ratio", median(changed) / median(plain), "times", at_most=1.2)
